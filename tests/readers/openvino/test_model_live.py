import numpy as np
import openvino as ov
import openvino.opset13 as op
import pytest

from netron_export import load, summarize
from tests import zoo
from tests.graphs import rows

MODELS = [zoo.demo_int8, zoo.if_in_loop, zoo.recurrent, zoo.stateful, zoo.awkward]


@pytest.fixture(params=["model", "file"])
def source(request, tmp_path):
    """Each test holds for an ov.Model and for its IR file alike."""
    return lambda model: model if request.param == "model" else zoo.saved(model, tmp_path)


def test_wiring_is_exact(source, draw):
    picture = draw(source(zoo.awkward()))
    assert len(picture["split"]["outputs"]) == 3
    first, _, third = (tensor["id"] for tensor in picture["split"]["outputs"])
    add, concat = (node for node in picture.nodes if node["type"] in ("Add", "Concat"))
    assert [tensor["id"] for tensor in add["inputs"]] == [first, first]
    assert [tensor["id"] for tensor in concat["inputs"]] == [add["outputs"][0]["id"], third]


def test_what_netron_cannot_show_in_place_is_in_an_attribute(source, draw):
    picture = draw(source(zoo.awkward()))
    assert picture["split"]["attrs"]["input_0_type"] == "f32[1..512,9]"
    assert picture["any_relu"]["attrs"]["output_0_type"] == "f16[...]"
    assert picture["clamp"]["attrs"] == {"min_value": "-0.5", "max_value": "0.5"}


@pytest.mark.parametrize(
    ("stored", "shown"),
    [
        ("u4", "uint4"),
        ("nf4", "nfloat4"),
        ("f8e5m2", "float8e5m2"),
        ("u1", "bit"),
        ("bf16", "bfloat16"),
        pytest.param("u3", "unspecified", marks=pytest.mark.newest),
    ],
)
def test_weight_row_has_its_true_type(source, draw, stored, shown):
    x, weight = zoo.parameter("x"), op.constant(ov.Tensor(getattr(ov.Type, stored), [8, 8]))
    layer = draw(source(ov.Model([op.matmul(x, op.convert(weight, "f32"), False, False, name="fc")], [x])))["fc"]
    assert rows(layer) == [f"{shown}[8,8]"]
    assert layer["attrs"].get("input_1_type") == ("u3[8,8]" if stored == "u3" else None)


def test_own_attributes_and_steering_values_are_shown(source, draw):
    picture = draw(source(zoo.demo_int8()))
    assert picture["stem.conv"]["attrs"]["strides"] == "4, 4"
    assert picture["stem.flatten"]["attrs"]["shape"] == "[0,32,16]"
    assert picture["stem.tokens"]["attrs"]["order"] == "[0,2,1]"
    assert {node["attrs"]["levels"] for node in picture.nodes if node["type"] == "FakeQuantize"} == {"256"}


def test_if_inside_a_loop_unfolds_to_both_branches(source, draw):
    loop = draw(source(zoo.if_in_loop()))["repeat"]
    choose = loop["body"]["choose"]
    assert (loop["attrs"]["kind"], choose["attrs"]["kind"]) == ("Loop", "If")
    assert choose["body"]["then"]["body"]["then_op"]["type"] == "ReLU"
    assert choose["body"]["else"]["body"]["else_op"]["type"] == "Tanh"
    assert loop["body"]["next_state"]["attrs"]["back_edge_to"] == "state"
    assert loop["body"]["go_on"]["attrs"]["purpose"] == "execution condition"


def test_tensor_iterator_names_its_slicing(source, draw):
    body = draw(source(zoo.recurrent()))["rnn"]["body"]
    assert body["item"]["attrs"]["slicing"] == "sliced along axis 1, start 0, end -1, stride 1, part_size 1"
    assert body["new_hidden"]["attrs"]["to_output"] == "0,1"
    assert body.connections()["mix", "squash"] == 1


def test_state_shows_its_variable(source, draw):
    picture = draw(source(zoo.stateful()))
    assert picture["read"]["attrs"]["variable_id"] == picture["write"]["attrs"]["variable_id"] == "memory"


@pytest.mark.parametrize("build", MODELS)
def test_reading_does_not_change_the_model(build, tmp_path, export):
    model = build()
    before = [(node.get_friendly_name(), str(node), sorted(node.get_rt_info())) for node in model.get_ordered_ops()]
    export(model)
    assert [
        (node.get_friendly_name(), str(node), sorted(node.get_rt_info())) for node in model.get_ordered_ops()
    ] == before


@pytest.fixture(scope="module")
def compiled():
    model = ov.Core().compile_model(zoo.demo_int8(), "CPU", {"PERF_COUNT": True, "INFERENCE_PRECISION_HINT": "f32"})
    model(np.ones((64, 3, 16, 16), np.float32))
    return model


@pytest.mark.parametrize("is_saved", [False, True])
def test_compiled_model_shows_kernels_and_adds_up_their_time(compiled, is_saved, draw, tmp_path):
    runtime = compiled.get_runtime_model()
    ov.serialize(runtime, tmp_path / "runtime.xml")
    facts = {n.get_friendly_name(): {k: v.astype(str) for k, v in n.get_rt_info().items()} for n in runtime.get_ops()}
    picture = draw(tmp_path / "runtime.xml" if is_saved else compiled, group=lambda node: "all")
    kernel, told = picture["stem.conv"], facts["stem.conv"]
    assert (kernel["type"], kernel["attrs"]["runtime_precision"]) == ("Convolution", told["runtimePrecision"])
    assert (kernel["attrs"]["kernel"], kernel["attrs"]["original_layers"]) == (
        told["primitiveType"],
        told["originalLayersNames"],
    )
    times = [facts[name]["execTimeMcs"] for name in picture.groups["all"].names()]
    assert int(picture["all"]["attrs"]["time_us"]) == sum(int(time) for time in times if time.isdigit()) > 0


@pytest.mark.parametrize("ignored", [[], ["blocks.1.mlp.fc1", "blocks.1.mlp.fc2"]])
def test_statuses_agree_with_the_cpu_plugin(ignored):
    import nncf

    model = zoo.quantize(ignored_scope=nncf.IgnoredScope(names=ignored))
    runtime = ov.Core().compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"}).get_runtime_model()
    precisions = {
        layer.partition("/")[0]: kernel.get_rt_info()["runtimePrecision"].astype(str)
        for kernel in runtime.get_ops()
        if kernel.get_rt_info()["layerType"].astype(str) in ("Convolution", "FullyConnected", "MatMul")
        for layer in kernel.get_rt_info()["originalLayersNames"].astype(str).split(",")
    }
    summary = summarize(model)
    assert summary.to_dict()["float_layers"] == ignored
    assert [layer["activation_bits"] == 8 for layer in summary.layers] == [
        precisions[layer["name"]] in ("u8", "i8") for layer in summary.layers
    ]


def test_affinity_gives_partitions(draw):
    model = zoo.build_model()
    for node in model.get_ops():
        node.get_rt_info()["affinity"] = "NPU" if node.get_friendly_name().startswith("blocks.0") else "CPU"
    picture = draw(model)
    assert [picture[f"partition {number}"]["attrs"]["backend"] for number in range(3)] == ["CPU", "NPU", "CPU"]
    assert "blocks.0.mlp.fc1" in picture.groups["partition 1"].names()


def test_callback_gets_the_models_own_node():
    assert all(isinstance(node.source, ov.Node) for node in load(zoo.demo()).nodes)
