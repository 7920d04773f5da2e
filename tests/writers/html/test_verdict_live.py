"""Each page opens with its verdict. ``opened`` also fails a page that asks a host, or whose script fails."""

import base64
import gzip
import html
import json
import re
import shutil

import numpy as np
import openvino as ov
import pytest
from playwright.sync_api import expect

import netron_export
from netron_export import ExportError, blame, check, diff, profile, save, summarize
from netron_export.cli import main
from netron_export.graph import notes
from tests import saved, zoo
from tests.accuracy import apart, faults, language, trying
from tests.graphs import masked_stack
from tests.netron.browser import KEEP_EVAL, box, wait_for_picture
from tests.serving import shown
from tests.writers.html.test_keyboard_live import LINES
from tests.writers.html.test_page_live import fill, opened

FAULTY = "blocks.1.mlp.fc2"
HOSTILE = "</script><img src=x onerror=\"document.title='run'\">"
DATA = zoo.calibration_data()


@pytest.fixture(scope="module")
def twins():
    model = zoo.build_model(outlier=300)
    return model, zoo.quantize(model)


@pytest.fixture(scope="module")
def report(twins):
    return blame(*twins, DATA)


@pytest.fixture(scope="module")
def blame_page(report, export):
    return export(report, ".html")


def packed(path, name):
    text = re.search(f'id="{name}-0">([^<]*)<', path.read_text("utf-8"))[1]
    return gzip.decompress(base64.b64decode(text)).decode()


def timed(microseconds):
    """Two blocks of two layers."""
    graph = masked_stack(["i4", "i4"])
    layers = [node for node in graph.nodes if node.node_type == "MatMul"]
    for node, time in zip(layers, microseconds, strict=True):
        node.notes.update({notes.TIME: str(time), notes.KERNEL: "gemm", notes.PRECISION: "f32"})
    return graph


def pasted(page):
    page.evaluate("document.body.append(Object.assign(document.createElement('textarea'), {id: 'pasted'}))")
    page.locator("#pasted").focus()
    page.keyboard.press("Control+v")
    return page.locator("#pasted").input_value()


def test_blame_says_what_its_text_says_without_scrolling(browser, report, blame_page):
    [cause], facts = report.causes, report.to_dict()
    with opened(browser, blame_page) as page:
        verdict = page.locator("#verdict")
        expect(verdict.locator("h1")).to_have_text(re.compile(r"(Good|Doubtful): the output \S+ has \S+ dB.*outliers"))
        assert float(verdict.locator("h1").text_content().split()[5]) == pytest.approx(facts["output_db"], abs=0.06)
        for words in cause["evidence"], "Quantize again with", "The rule: ":
            expect(verdict.get_by_text(words)).to_be_in_viewport(ratio=1)
        for part in ".histogram", ".curve", ".copy":
            expect(verdict.locator(part)).to_be_in_viewport(ratio=1)
        assert page.locator("#key dt").all_text_contents() == ["dB", "own", "total", "A8", "W8A8"]
        assert "by itself" in verdict.locator("th", has_text="own").get_attribute("title")
        header = box(page, "stem.conv").locator(".node-item").first
        header.hover()
        assert "8-bit weights" in header.locator("title").text_content()


def test_the_advice_is_one_block_and_its_copy_repairs_the_model(browser, twins, report, blame_page):
    with opened(browser, blame_page) as page:
        page.locator("#verdict .copy").click()
        expect(page.locator("#verdict .copy")).to_have_text("Copied")
        code = pasted(page)
    again = trying.pasted(code)(twins[0], [{"image": image} for image in DATA.get_data()])
    assert blame(twins[0], again, DATA, trials=False).to_dict()["output_db"] > report.to_dict()["output_db"] + 3


def test_code_wraps_between_the_words_of_a_name(browser, blame_page):
    with opened(browser, blame_page) as page:
        page.get_by_role("button", name="1 layer in float, up to").click()
        page.add_style_tag(content="#verdict pre { max-width: 16ch; }")
        code = page.locator("#verdict pre").first
        lines = code.evaluate(LINES)
        assert len(lines) > 1
        assert {line[-1] for line in lines[:-1]} <= set("./_ ")


def test_verdict_shows_and_copies_in_a_narrow_frame_like_a_notebooks(browser, report, blame_page, tmp_path):
    source = html.escape(blame_page.read_text("utf-8"))
    frame = f'<iframe sandbox="allow-scripts allow-downloads" width="780" height="640" srcdoc="{source}"></iframe>'
    (tmp_path / "cell.html").write_text(f'<meta charset="utf-8">{frame}', "utf-8")
    with browser.new_context(offline=True, viewport={"width": 800, "height": 720}) as context:
        context.add_init_script(KEEP_EVAL)
        page = context.new_page()
        page.goto((tmp_path / "cell.html").as_uri())
        cell = page.frame_locator("iframe")
        wait_for_picture(cell)
        expect(cell.locator("#verdict h1")).to_be_in_viewport(ratio=1)
        cell.locator("#verdict .copy").first.click()
        assert pasted(page) == report.trials[0]["code"].strip()


def test_chosen_layer_shows_its_samples_against_the_quantizers_range(browser, twins, blame_page):
    [layer] = [node for node in twins[0].get_ops() if node.get_friendly_name() == FAULTY]
    inner = ov.Model([layer.input_value(0)], twins[0].get_parameters()).clone()
    largest = max(np.max(outputs) for outputs in apart.run_exactly(inner, list(DATA.get_data())))
    with opened(browser, blame_page) as page:
        expect(page.locator("#chosen")).to_be_hidden()
        page.locator("#verdict .layer", has_text=FAULTY).first.click()
        expect(page.locator("#chosen .histogram")).to_be_in_viewport(ratio=1)
        [shown] = re.findall(r"to (\S+)\. The quantizer covers", page.locator("#chosen").text_content())
        assert largest <= float(shown) <= 1.1 * largest  # two digits, rounded outwards
        assert page.locator("#chosen .covered").bounding_box()["width"] > 20
        box(page, "blocks.1.mlp.act").locator(".node-item").first.click()
        expect(page.locator("#chosen")).to_contain_text("No range to show")


def test_calibrated_values_are_in_the_verdict_alone(report, blame_page, export):
    span = dict(json.loads(packed(blame_page, "facts"))["verdict"]["details"])[FAULTY]["histogram"]
    numbers = [repr(span[end])[:6] for end in ("low", "high", "samples_high")]
    picture = export(report.to_graph(), ".html")
    assert packed(blame_page, "graph") == packed(picture, "graph")
    texts = [packed(picture, "graph"), packed(picture, "facts")]
    for suffix in ".xml", ".txt", ".dot", ".json":
        texts.append(export(report, suffix).read_text("utf-8"))
        assert texts[-1] == export(report.to_graph(), suffix).read_text("utf-8")
    assert [number for number in numbers if any(number in text for text in texts)] == []


def test_language_model_has_its_metric_and_a_curve_over_sizes(browser, export):
    original, quantized, fallback = language.twins(language.KINDS[0])
    report = blame(original, quantized, language.SAMPLES, metric="kl", fallback=fallback)
    with opened(browser, export(report, ".html")) as page:
        expect(page.locator("#verdict h1")).to_contain_text(f"kl {report.to_dict()['metric']['value']:.3g}")
        assert page.locator("#verdict .mark.repair").count() == sum(step["measured"] for step in report.repair)
        expect(page.locator("#verdict")).to_contain_text("the fallback, the model with more bits that you gave")
        expect(page.locator('#verdict [aria-pressed="true"]')).to_contain_text(
            re.compile("advised: .* from the fallback")
        )
        assert {"W4", "g16"} <= set(page.locator("#key dt").all_text_contents())
        page.locator("#verdict table .layer").first.click()
        expect(page.locator("#chosen")).to_contain_text("only its weights are quantized")


def test_headline_has_the_deployed_figure_where_that_is_another(export):
    case = faults.case("saturating_openvino")
    report = blame(case.original, case.quantized, case.samples)
    facts, verdict = report.to_dict(), json.loads(packed(export(report, ".html"), "facts"))["verdict"]
    is_worse_here = facts["deployed_db"] < min(facts["output_db"], 40) - 3
    assert ("as OpenVINO runs it here" in verdict["headline"]) == is_worse_here


def test_hostile_names_stay_text(browser, export):
    model = zoo.build_model(outlier=300)
    model.set_friendly_name(HOSTILE)
    for node in model.get_ops():
        if node.get_friendly_name() == FAULTY:
            node.set_friendly_name(HOSTILE)
    with opened(browser, export(blame(model, zoo.quantize(model), DATA), ".html")) as page:
        page.locator("#verdict .layer").first.click()
        expect(page.locator("#chosen .histogram")).to_be_visible()
        assert HOSTILE in page.locator("#verdict .rows").text_content()
        assert (page.locator(":is(#summary, #chosen) img").count(), page.title()) == (0, HOSTILE)


def test_page_of_32_blocks_is_under_a_megabyte(export):
    model = zoo.build_model(blocks=32, outlier=300)
    assert export(blame(model, zoo.quantize(model), DATA, trials=False), ".html").stat().st_size < 1_000_000


def test_profile_opens_with_its_total_and_where_it_ran(browser, twins, export):
    kernels = profile(twins[1], DATA)
    facts = summarize(kernels).to_dict()
    with opened(browser, export(kernels, ".html")) as page:
        expect(page.locator("#verdict h1")).to_contain_text(f"Time: {facts['time_us']:,} us in kernels, ")
        types = list(facts["time_by_type"])  # how many there are depends on the processor
        rest = [f"{len(types[6:])} more"] if types[6:] else []
        for words in facts["profile"]["runtime"], facts["profile"]["device"], *types[:6], *rest:
            expect(page.locator("#verdict")).to_contain_text(words)


def test_group_has_the_legends_colour_for_its_sum(browser, export):
    """The first block has the slowest layer, and the second the larger sum."""
    with opened(browser, export(timed([60, 10, 55, 55]), ".html", group="modules")) as page:
        assert "layers.*.q_proj115 us, 64%" in page.locator("#verdict .share").all_text_contents()
        legend = page.locator("#legend span").evaluate_all(
            "all => all.map(s => [getComputedStyle(s).backgroundColor, s.textContent])"
        )
        assert dict(legend)[fill(page, "layers[0]")] == "50 us to 70 us"
        assert dict(legend)[fill(page, "layers[1]")] == "90 us to 110 us"


def test_part_of_a_profile_does_not_pass_for_the_whole(export):
    facts = json.loads(packed(export(timed([60, 10, 55, 55]), ".html", only="layers.0"), "facts"))
    assert facts["verdict"]["headline"] == "Time: 70 us in kernels, in this part of the model"


def test_diff_counts_its_changes_and_explains_both_sides(browser, export):
    changes = diff(masked_stack(["i4", "f32"]), masked_stack(["i4", "i8", "i4"]))
    with opened(browser, export(changes, ".html")) as page:
        expect(page.locator("#verdict h1")).to_have_text(str(changes).splitlines()[0])
        counts = [f"{len(changes.added)} added", f"{len(changes.changed)} changed"]
        assert page.locator("#verdict td").all_text_contents() == counts
        assert page.locator("#key dt").all_text_contents() == ["W4", "W8", "float"]


def test_timed_diff_starts_with_the_times_and_a_gap_is_named(browser, export):
    with opened(browser, export(diff(timed([10] * 4), timed([30] * 4)), ".html")) as page:
        expect(page.locator("#verdict h1")).to_contain_text("the model after is slower, and takes 3.00 times")
    old = saved.DEMO_INT8.parent.parent / "demo_int8_format_1.xml"
    with opened(browser, export(diff(old, saved.DEMO_INT8), ".html")) as page:
        expect(page.locator("#verdict")).to_contain_text("Not compared: what an export of format version 1")


@pytest.mark.parametrize("group", ["auto", "none"])
def test_empty_diff_says_so_and_has_no_colour(browser, export, group):
    with opened(browser, export(diff(saved.DEMO, saved.DEMO), ".html", group=group)) as page:
        expect(page.locator("#verdict h1")).to_have_text("No difference in the graph")
        colours = page.locator("#summary *, #legend *, .graph-node path").evaluate_all(
            "all => all.map(e => getComputedStyle(e)).flatMap(style => [style.backgroundColor, style.fill])"
        )
        channels = [re.findall(r"\d+", colour)[:3] for colour in set(colours) if colour.startswith("rgb")]
        assert [rgb for rgb in channels if len(set(rgb)) > 1] == []


def test_folders_page_tells_of_every_model(browser, export, tmp_path):
    files = {"old/a": saved.DEMO, "old/b": saved.DEMO, "old/c": saved.DEMO, "new/a": saved.DEMO}
    for name, source in (files | {"new/b": saved.DEMO_INT8}).items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        for suffix in ".xml", ".bin":
            shutil.copy(source.with_suffix(suffix), tmp_path / f"{name}{suffix}")
    with opened(browser, export(diff(tmp_path / "old", tmp_path / "new"), ".html")) as page:
        expect(page.locator("#verdict h1")).to_have_text("a: No difference in the graph")
        for words in "The model was removed", "changed":
            expect(page.locator("#verdict")).to_contain_text(words)
        page.select_option("#model-choice", "b")
        expect(page.locator("#verdict h1")).to_contain_text("b: Layers:")


def test_commands_write_the_verdict(tmp_path):
    np.savez(tmp_path / "samples.npz", image=np.concatenate(list(DATA.get_data())))
    for words, headline in (["diff"], "Layers: "), (["blame", "--data", tmp_path / "samples.npz"], ": the output"):
        main(list(map(str, [*words, saved.DEMO, saved.DEMO_INT8, "-o", tmp_path / "page.html"])))
        assert json.loads(packed(tmp_path / "page.html", "facts"))["verdict"]["headline"].count(headline)


def test_summary_is_drawn_as_its_model_and_a_check_is_refused(export, tmp_path):
    assert not diff(export(summarize(saved.DEMO_INT8)), saved.DEMO_INT8)
    for draw in netron_export.show, lambda verdict: save(verdict, tmp_path / "check.html"):
        with pytest.raises(ExportError, match="a check has no picture"):
            draw(check(saved.DEMO, no_float=True))


def test_show_serves_the_verdict(browser):
    script = "import sys; from netron_export import diff, show; show(diff(*sys.argv[1:]))"
    with shown("-c", script, saved.DEMO, saved.DEMO_INT8) as (_, url), browser.new_context() as context:
        context.add_init_script(KEEP_EVAL)
        page = context.new_page()
        page.goto(url)
        wait_for_picture(page)
        expect(page.locator("#verdict h1")).to_contain_text("Layers: ")
