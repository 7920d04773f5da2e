import numpy as np
import openvino as ov
from tensorboard.summary import Writer

from netron_export import load, save
from tests import zoo
from tests.graphs import Sketch, masked_stack, named
from tests.serving import shown
from tests.writers.parsers import tensorboard_run


def scope(*titles):
    return "/".join(title.ljust(18) for title in titles)


def test_command_writes_scopes_shapes_attributes_and_values(command, tmp_path):
    assert command(zoo.saved(zoo.demo_int8(), tmp_path), "--format", "tensorboard", "-o", "runs/a").returncode == 0
    nodes = {node.name: node for node in tensorboard_run(tmp_path / "runs" / "a").Graph().node}
    layer = nodes[f"{scope('W8A8 blocks[1]', 'W8A8 mlp')}/W8A8 fc1"]
    assert [dim.size for dim in layer.attr["_output_shapes"].list.shape[0].dim] == [-1, 16, 64]
    assert (layer.attr["_quantization"].s, layer.attr["transpose_b"].s) == (b"W8A8", b"true")
    assert nodes[layer.input[1]].attr["output_types"].s == b"i8[64,32]"
    assert nodes[nodes[f"{scope('W8A8 stem')}/stem.tokens"].input[1]].attr["value"].tensor.int64_val == [0, 2, 1]


def test_bodies_are_scopes(export):
    names = {node.name for node in tensorboard_run(export(zoo.if_in_loop(), "", format="tensorboard")).Graph().node}
    assert {"repeat/step", "repeat/choose/then/then_op", "repeat/choose/else/else_op"} <= names


def test_run_keeps_its_scalars_and_shows_the_newest_graph(tmp_path):
    writer = Writer(str(tmp_path))
    for step in range(3):
        writer.add_scalar("loss", step / 2, step)
    writer.close()
    [scalars] = tmp_path.iterdir()
    before = scalars.read_bytes()
    save(zoo.demo(), tmp_path, format="tensorboard")
    save(zoo.stateful(), tmp_path, format="tensorboard")
    run = tensorboard_run(tmp_path)
    assert scalars.read_bytes() == before
    assert [event.step for event in run.Tensors("loss")] == [0, 1, 2]
    assert "sum" in {node.name for node in run.Graph().node}


def test_profiled_graph_has_the_time_of_each_layer(export):
    compiled = ov.Core().compile_model(zoo.demo(), "CPU", {"PERF_COUNT": True, "INFERENCE_PRECISION_HINT": "f32"})
    compiled(np.ones((64, 3, 16, 16), np.float32))
    run = tensorboard_run(export(compiled, "", format="tensorboard", group="none"))
    [device] = run.RunMetadata("profile").step_stats.dev_stats
    names = {node.name: node.attr["name"].s.decode() for node in run.Graph().node}
    times = {names[stats.node_name]: stats.all_end_rel_micros for stats in device.node_stats}
    assert times["stem.conv"] == int(named(load(compiled), "stem.conv").notes["time_us"])


def drawn_labels(page):
    """Without the tooltip, which has the whole name."""
    return page.locator("g.node > text.nodelabel").evaluate_all("all => all.map(text => text.firstChild?.data ?? '')")


def test_real_page_shows_float_and_the_number_of_a_mixed_group(browser, export):
    model = export(masked_stack(["i4", "i8", "f32"]), group="modules")
    with shown("-m", "netron_export", "show", model, "--viewer", "tensorboard") as (_, url):
        page = browser.new_page()
        page.goto(url)
        page.locator('g.node[data-name*="[2]"] > text.nodelabel').wait_for(timeout=90_000)
        labels = drawn_labels(page)
        for start in "W4 layers[0]", "W4+W8 layers[1]", "W4+float [2]":
            assert any(label.startswith(start) for label in labels), labels
        page.close()


def test_real_page_draws_the_graph_and_unfolds_a_group(browser, tmp_path):
    with shown("-m", "netron_export", "show", zoo.saved(zoo.demo_int8(), tmp_path), "--viewer", "tensorboard") as (
        _,
        url,
    ):
        page = browser.new_page()
        page.goto(url)
        group, inner = (
            page.locator(f'g.node[data-name="{scope("W8A8 blocks[1]")}"]'),
            page.locator(f'g.node[data-name="{scope("W8A8 blocks[1]", "W8A8 mlp")}"]'),
        )
        group.wait_for(timeout=90_000)
        assert inner.count() == 0
        group.locator(".nodeshape").first.dispatch_event("dblclick")
        inner.wait_for()
        assert any(label.startswith("W8A8 blocks[0]") for label in drawn_labels(page))
        inner.locator(".nodeshape").first.dispatch_event("dblclick")
        page.locator('g.op[data-name$="/W8A8 fc1"]').wait_for()
        assert not [label for label in drawn_labels(page) if label.startswith("W8") and "W8A8 " not in label]
        page.close()


def test_convolution_with_a_counter_for_a_name_is_labelled_as_one(export):
    add = Sketch()
    run = tensorboard_run(
        export(add.end(add("Multiply_153", "Convolution", add("x", "Parameter"))), "", format="tensorboard")
    )
    assert [node.name for node in run.Graph().node] == ["x", "Convolution", "y"]
