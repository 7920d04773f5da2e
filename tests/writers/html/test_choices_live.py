"""The judgement, the plot of sizes, and all that the page prints for pasting. The window is 800 px wide."""

import re
import shlex
from contextlib import contextmanager

import numpy as np
import onnx
import pytest
from playwright.sync_api import expect

from netron_export import blame, diff, save, summarize, tune
from netron_export.cli import main
from netron_export.graph import notes
from tests import onnx_zoo, torch_zoo
from tests.accuracy import faults, judging, language, trying
from tests.graphs import masked_stack
from tests.readers.checkpoint.files import write_gguf
from tests.writers.html.test_page_live import DOWN, STACK, opened
from tests.writers.html.test_verdict_live import timed


@pytest.fixture
def narrow(browser, export):
    @contextmanager
    def open_page(source, **options):
        path = source if getattr(source, "suffix", "") == ".html" else export(source, ".html", **options)
        with opened(browser, path) as page:
            page.set_viewport_size({"width": 800, "height": 800})
            expect(page.locator("#verdict h1")).to_be_in_viewport(ratio=1)
            expect(page.locator("#verdict").get_by_text("The rule")).to_be_in_viewport(ratio=1)
            assert page.locator("#summary").evaluate("side => side.scrollWidth <= side.clientWidth")
            yield page

    return open_page


def rows_by_keyboard(page):
    """Yield the cells and the code of each row of the table, which the arrows go through."""
    page.locator('.rows [aria-pressed="true"]').focus()
    page.keyboard.press("Home")
    for _ in range(page.locator(".rows tr").count()):
        cells = page.locator('.rows tr:has([aria-pressed="true"]:focus) td').all_text_contents()
        yield *cells, "".join(page.locator(".chosen-code pre").all_text_contents())
        page.keyboard.press("ArrowDown")


def test_each_size_on_the_curve_gives_that_points_model(narrow):
    original, int4, int8 = language.twins("openvino")
    report = blame(original, int4, language.SAMPLES, metric="kl", fallback=int8, trials=False)
    with narrow(report) as page:
        rows = [row for row in rows_by_keyboard(page) if "fallback" in row[2]]
    steps = [step for step in report.repair if step["measured"]]
    assert len(rows) == len(steps) > 12
    for at, ((_, size, _, code), step) in enumerate(zip(rows, steps, strict=True)):
        exec(code, scope := {"report": report})
        assert size.replace(" ", "") in code
        best = min(steps[: at + 1], key=lambda one: one["value"])
        assert summarize(scope["repaired"]).to_dict()["total_bytes"] == best["bytes"] <= step["bytes"]


def test_a_click_near_a_point_chooses_it_and_its_flags_write_its_model(narrow, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    case = faults.case("gemm_qdq")
    files = [str(judging.save(model, tmp_path / name)) for name, model in (("a", case.original), ("b", case.quantized))]
    np.savez("x.npz", x=np.stack([sample["x"] for sample in case.samples]))
    command = ["blame", *files, "--data", "x.npz", "--no-trials"]
    assert main([*command, "-o", "page.html"]) == 0
    with narrow(tmp_path / "page.html") as page:
        assert all(re.match("Against|For ", lead) for lead in page.locator(".code > p").all_text_contents())
        mark = page.locator(".mark.repair").first
        mark.scroll_into_view_if_needed()
        frame = mark.bounding_box()
        page.mouse.click(frame["x"] - 3, frame["y"] + frame["height"] + 3)
        expect(mark).to_have_class(re.compile("chosen"))
        figure = page.locator('.rows tr:has([aria-pressed="true"]) td').first.text_content()
        flags = page.locator(".chosen-code pre").text_content()
    assert main([*command, *shlex.split(flags)]) == 0
    measured = case.output_db(onnx.load("repaired.onnx"), judging.held_out(case))
    assert measured == pytest.approx(float(figure.split()[0]), abs=1.5)


def test_each_trial_of_tune_has_its_code(narrow):
    case = faults.case("gemm_qdq")
    with narrow(tuning := tune(case.original, case.samples, threshold=60)) as page:
        expect(page.locator("#verdict h1")).to_contain_text("The goal of 60 dB is")
        rows = list(rows_by_keyboard(page))
    assert [code for *_, code in rows] == [trial["code"].strip() for trial in tuning.trials] and len(rows) > 1
    for (figure, *_, code), trial in zip(rows, tuning.trials, strict=True):
        if figure != "failed":
            made = trying.pasted(code)(case.original, case.samples)
            assert summarize(made).to_dict()["total_bytes"] == trial["bytes"]


@pytest.mark.parametrize(("step", "is_spread"), [(1, False), (10**6, True)])
def test_sizes_that_print_alike_stand_above_each_other(narrow, step, is_spread):
    case = faults.case("gemm_qdq")
    tuning = tune(case.original, case.samples, threshold=60)
    results = tuning._tuned.trials.results
    results[:] = [trial._replace(bytes=10**8 + at * step) for at, trial in enumerate(results)]
    with narrow(tuning) as page:
        places = [mark.get_attribute("transform").split()[0] for mark in page.locator(".mark").all()]
    assert len(places) > 1 and len(set(places)) == (len(places) if is_spread else 1)


def two_outputs(noise):
    """Return a model whose second output is off by a share of itself."""
    net = onnx_zoo.Net([faults.ROWS, 32])
    weight = faults.weight(net, 32, 32)
    other = weight * (1 + noise * np.random.default_rng(0).choice([-1, 1], weight.shape)).astype(np.float32)
    return faults.finished(
        net, [net("MatMul", "x", weight.T.copy(), name="sound"), net("MatMul", "x", other, name="worse")]
    )


@pytest.mark.parametrize(("noise", "grade"), [(0.01, "Good"), (0.1, "Doubtful"), (0.7, "Ruined")])
def test_the_judgement_names_the_worst_output_and_a_conversion_opens_where_it_parts(narrow, noise, grade):
    original = two_outputs(0)
    report = blame(original, two_outputs(noise), faults.normal_samples(original))
    with narrow(report) as page:
        expect(page.locator("#verdict h1")).to_contain_text(f"{grade}: the output worse_out has")
        if grade != "Good":
            expect(page.locator('.select[id="node-name-worse"]')).to_be_visible()


def test_the_card_of_a_guilty_concat_has_the_quantizer_after_it(narrow):
    net = onnx_zoo.Net([faults.ROWS, 32])
    scores = net("Sigmoid", net("MatMul", "x", faults.weight(net, 32, 8), name="scores"))
    boxes = net("MatMul", "x", 300 * faults.weight(net, 32, 8), name="boxes")
    original = faults.finished(net, [net("Concat", scores, boxes, axis=1, name="join")])
    samples = faults.normal_samples(original)
    with narrow(blame(original, faults.STATIC.run(original, samples), samples, trials=False)) as page:
        expect(page.locator("#verdict h1")).to_contain_text("mixed_ranges")
        page.locator("#verdict .layer", has_text="join").first.press("Enter")
        expect(page.locator("#chosen")).to_contain_text(re.compile(r"its output spans -\d{3,}.* covers -\d{3,}"))
        assert page.locator("#chosen .bin").count() <= 32


@pytest.mark.newest
def test_a_lowered_model_opens_with_its_float_layers_and_what_was_not_delegated(narrow, tmp_path):
    (path := tmp_path / "model.pte").write_bytes(torch_zoo.executorch_stages()["lowered"].to_executorch().buffer)
    facts = summarize(path).to_dict()
    with narrow(path) as page:
        expect(page.locator("#verdict h1")).to_contain_text(f"{len(facts['not_delegated'])} operation")
        assert set(page.locator("#verdict .layer").evaluate_all("all => all.map(one => one.title)")) <= {
            *facts["not_delegated"],
            *facts["float_layers"],
        }
        expect(page.locator("#verdict ul", has_text="Not delegated:").locator(".layer").first).to_be_in_viewport()


def test_a_model_opens_with_its_float_layers_and_a_checkpoint_with_its_map(narrow, tmp_path):
    with narrow(masked_stack(STACK)) as page:
        expect(page.locator("#verdict h1")).to_contain_text("Partly quantized: 1 of 44 layers in float")
        expect(page.locator("#verdict .layer")).to_have_attribute("title", DOWN(21))
    with narrow(write_gguf(tmp_path / "a.gguf", {"blk.0.attn_q": "Q4_K", "blk.1.attn_q": "Q6_K"})) as page:
        expect(page.locator("#verdict + section .map")).to_be_in_viewport(ratio=1)
        page.locator(".map button", has_text="Q6_K").press("Enter")
        expect(page.locator('.select[id="node-name-blk.1.attn_q"]')).to_contain_text("Q6_K")


def test_a_diff_has_both_sizes_and_links_and_shows_the_others_when_asked(narrow):
    before, after = masked_stack(["i4"] * 11), masked_stack(["i8"] * 11)
    with narrow(diff(before, after)) as page:
        sizes = re.findall(r"Weights: (\S+ k?B) before, and (\S+ k?B) after", page.locator("#verdict").text_content())
        assert [size in str(summarize(one)) for size, one in zip(*sizes, (before, after), strict=True)] == [True] * 2
        expect(page.locator("#verdict .layer")).to_have_text([f"layers.{at}.down_proj/MatMul" for at in range(3)])
        page.get_by_role("button", name="and 8 more").press("Enter")
        expect(page.locator("#verdict .layer")).to_have_count(11)
        page.keyboard.press("ArrowRight")
        page.keyboard.press("Enter")
        expect(page.locator(f'.select[id="node-name-{DOWN(4)}"]')).to_be_visible()


def test_a_profile_has_one_unit_and_plain_module_names(narrow, tmp_path):
    graph = timed([60_000, 10, 55, 25_000])
    for node in graph.nodes:
        if node.inputs and node.outputs and notes.TIME not in node.notes:
            node.notes.update({notes.TIME: "40", notes.KERNEL: "ref", notes.PRECISION: "f32"})
    save(graph, tmp_path / "page.html")
    with narrow(tmp_path / "page.html") as page:
        text = page.locator("#summary").text_content() + page.locator("#legend").text_content()
        assert "60,000 us" in text and not re.search(r"\d ?ms|shapes and masks", text)
