import copy
import json
import random
import subprocess
import sys

import nncf
import openvino as ov
import openvino.opset13 as op
import pytest

from netron_export import ExportError, diff
from tests import torch_zoo, zoo
from tests.conftest import ROOT
from tests.reports.diff.test_diff import editable, insert_after, reported, scramble


def edit(graph, pick):
    """Make one edit to a layer that carries data, and say which."""
    nodes = {node.node_id: node for node in graph.nodes}
    live = {key for key, node in nodes.items() if node.type == "Parameter"}
    for edge in graph.edges:  # a reader gives them in topological order
        live |= {edge.to_node} if edge.from_node in live else set()
    while True:
        kind, node = pick.choice(["type", "attribute", "insert", "remove", "swap"]), nodes[pick.choice(sorted(live))]
        feeds = [edge for edge in graph.edges if edge.to_node == node.node_id and edge.from_node in live]
        if not feeds or not node.outputs or node.type == "FakeQuantize":
            continue
        if kind == "type":
            node.type = "Elu"
        elif kind == "attribute":
            node.attrs["axis"] = "77"
        elif kind == "insert":
            insert_after(graph, pick.choice(feeds))
        elif kind == "remove" and len(node.inputs) == len(node.outputs) == 1:
            graph.nodes.remove(node)
            graph.edges.remove(feeds[0])
            for edge in graph.edges:
                if edge.from_node == node.node_id:
                    edge.from_node, edge.from_port = feeds[0].from_node, feeds[0].from_port
        elif kind == "swap" and len(feeds) > 1 and nodes[feeds[0].from_node].type != nodes[feeds[1].from_node].type:
            feeds[0].to_port, feeds[1].to_port = feeds[1].to_port, feeds[0].to_port
        else:
            continue
        return f"{kind} at {node.name}"


@pytest.fixture(scope="module", params=["llama", "int8", "nameless"])
def original(request):
    graph = editable(zoo.demo_int8() if request.param == "int8" else torch_zoo.llama_int4(3))
    for number, node in enumerate(graph.nodes if request.param == "nameless" else ()):
        node.name = str(number)
    return graph, request.param == "nameless"


def test_renumbering_reordering_and_counters_are_no_difference(original):
    graph, nameless = original
    for seed in range(10):
        assert not diff(graph, scramble(copy.deepcopy(graph), random.Random(seed), nameless))


def test_one_random_edit_is_found_and_stays_small(original):
    graph, nameless = original
    for seed in range(60):
        pick, edited = random.Random(seed), copy.deepcopy(graph)
        what = edit(edited, pick)
        found = diff(graph, scramble(edited, pick, nameless))
        assert 1 <= len(reported(found)) <= 3, f"seed {seed}, {what}: {found}"


CONVERT = """
import sys, torch, openvino as ov, transformers
from tests import torch_zoo, zoo
for _ in range(int(sys.argv[2])):
    zoo.build_model()  # moves OpenVINO's counters on
torch.manual_seed(int(sys.argv[2]))
config = transformers.ResNetConfig(depths=[1, 2], hidden_sizes=[16, 32], embedding_size=8)
resnet = ov.convert_model(transformers.ResNetForImageClassification(config).eval(), example_input=torch.ones(1, 3, 32, 32))
for name, model in ("resnet", resnet), ("bert", torch_zoo.convert_text_model(torch_zoo.bert(2))), ("llama", torch_zoo.llama_int4(2)):
    ov.save_model(model, f"{sys.argv[1]}/{name}{sys.argv[2]}.xml")
"""


def test_two_conversions_with_other_weights_do_not_differ(tmp_path, monkeypatch):
    """One is made in a new process and one in this, so that the counters in their names differ too."""
    subprocess.run([sys.executable, "-c", CONVERT, tmp_path, "0"], cwd=ROOT, check=True, capture_output=True)
    monkeypatch.setattr(sys, "argv", ["-c", str(tmp_path), "3"])
    exec(CONVERT, {})
    for name in "resnet", "bert", "llama":
        first, second = tmp_path / f"{name}0.xml", tmp_path / f"{name}3.xml"
        assert first.read_bytes() != second.read_bytes()
        assert not diff(first, second)
        assert not diff(first, ov.Core().read_model(second))


@pytest.mark.parametrize("build", [zoo.demo_int8, zoo.if_in_loop, zoo.recurrent, zoo.stateful, zoo.awkward])
def test_model_does_not_differ_from_its_file_or_its_export(build, tmp_path, export):
    model = build()
    path = zoo.saved(model, tmp_path)
    assert not diff(model, path)
    path.with_suffix(".bin").unlink()
    if build in (zoo.demo_int8, zoo.awkward):  # they have settings among their weights
        with pytest.raises(ExportError, match=r"not judged: .* has no \.bin"):
            diff(model, path)
    else:
        assert not diff(model, path)
    assert not diff(model, export(model, group="modules"))
    assert not diff(export(model, fold=False, include_fq_params=True), model)


def test_retraining_and_recalibration_are_no_difference():
    assert not diff(zoo.demo_int8(), zoo.quantize(zoo.build_model(seed=5), seed=7))


def test_swapped_inputs_are_found():
    def subtract(order):
        inputs = [zoo.parameter("input_1"), zoo.parameter("input_2")]
        return ov.Model([op.subtract(*inputs[::order], name="sub")], inputs)

    assert diff(subtract(1), subtract(-1)).changed[0]["changes"][0] == {
        "what": "input 0",
        "before": "input_1",
        "after": "input_2",
    }


def test_changed_stride_is_one_layer_although_the_shapes_follow():
    def model(stride):
        x = zoo.parameter("x", (1, 1, 8, 8))
        y = op.convolution(
            x, op.constant([[[[1.0]]]], ov.Type.f32), [stride, stride], [0, 0], [0, 0], [1, 1], name="conv"
        )
        return ov.Model([op.tanh(op.relu(op.exp(op.negative(y))))], [x])

    found = diff(model(1), model(2))
    assert reported(found) == ["conv"]
    assert "strides 1,1 → 2,2" in str(found)
    assert "4 later layers" in str(found)


def test_one_weight_from_int4_to_int8_is_found():
    def compressed(*int8):
        model = nncf.compress_weights(
            zoo.build_model(), mode=nncf.CompressWeightsMode.INT4_SYM, group_size=16, all_layers=True,
            ignored_scope=nncf.IgnoredScope(names=["stem.conv", *int8]),
        )  # fmt: skip
        return nncf.compress_weights(
            model, ignored_scope=nncf.IgnoredScope(patterns=["^(?!stem.conv|blocks.1.mlp.fc2).*"])
        )

    [change] = diff(compressed(), compressed("blocks.1.mlp.fc2")).changed
    assert (change["name"], change["changes"]) == (
        "blocks.1.mlp.fc2",
        [
            {"what": "quantization", "before": "W4 g16", "after": "W8"},
            {"what": "symmetric", "before": "true", "after": "false"},
        ],
    )


def test_change_inside_a_loop_body_is_found_and_marked(draw):
    found = diff(zoo.if_in_loop(), zoo.if_in_loop(op.multiply))
    assert found.changed == [
        {
            "name": "step",
            "type": "Multiply",
            "module": "repeat.body",
            "changes": [{"what": "type", "before": "Add", "after": "Multiply"}],
        }
    ]
    assert draw(found.to_graph())["repeat"]["body"]["step"]["header"] == "* step →Multiply"


@pytest.mark.parametrize("backend", ["openvino", "onnx", "torch", "fx"])
def test_float_against_quantized_is_a_few_lines(backend):
    options = torch_zoo.options_for(backend)
    found = diff(torch_zoo.float_model(backend), torch_zoo.quantized(backend), **options)
    assert (found.added, found.removed) == ([], [])
    assert str(found).splitlines()[1] == "6 layers: float → W8A8"


def test_report_counts_what_was_left_in_float():
    found = diff(zoo.demo(), zoo.quantize(ignored_scope=nncf.IgnoredScope(names=["head.fc"])))
    assert "5 layers: float → W8A8; 1 left in float" in str(found)


def test_many_changes_stay_in_their_marked_modules(draw):
    picture = draw(diff(torch_zoo.convert_text_model(torch_zoo.llama(18)), torch_zoo.llama_int4()).to_graph())
    assert (picture["layers[0-15]"]["title"][:14], picture["layers[3]"]["title"], picture["norm"]["title"]) == (
        "* layers[0-15]",
        "* layers[3] float→W4",
        "norm",
    )


def test_command_exits_like_diff(command, tmp_path, netron):
    before, after = zoo.saved(zoo.demo(), tmp_path, "a"), zoo.saved(zoo.demo_int8(), tmp_path, "b")
    assert [command("diff", before, other).returncode for other in (before, after, "absent.xml")] == [0, 1, 2]
    done = command("diff", before, after, "--format", "json", "-o", "diff.xml")
    assert list(json.loads(done.stdout)) == ["added", "removed", "changed"]
    assert netron(tmp_path / "diff.xml")["head.fc"]["attrs"]["change_detail"] == "float → W8A8"
    assert "float -> W8A8" in command("diff", before, after, env={"PYTHONIOENCODING": "ascii"}).stdout
    assert "never overwritten" in command("diff", before, after, "-o", after).stderr
