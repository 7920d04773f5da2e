import pytest

from netron_export import diff, summarize
from tests import saved
from tests.graphs import Sketch


def statuses(graph):
    return {layer["name"]: layer["status"] for layer in summarize(graph).layers}


def activations(graph):
    return [found["name"] for found in summarize(graph).to_dict()["activations"]]


def decompressed(add, shape, scale_shape, precision="u4"):
    converted = add("convert", "Convert", add("w", "Const", precision=precision, shape=shape), shape=shape)
    return add("scaled", "Multiply", converted, add("s", "Const", precision="f16", shape=scale_shape), shape=shape)


def test_operator_that_we_do_not_know_is_named_and_never_float():
    add = Sketch()
    x = add("custom", "MyLinear", add("x", "Parameter"), add("w", "Const", shape=(8, 8)))
    x = add("gain", "MyNorm", x, add("g", "Const", shape=(1, 8)))
    summary = summarize(add.end(add("masked", "Add", x, add("mask", "Const", shape=(8, 8)))))
    assert [summary.to_dict()[key] for key in ("statuses", "unknown_layers", "float_layers")] == [
        {"unknown": 1},
        ["custom"],
        [],
    ]
    assert "custom  MyLinear" in str(summary)


@pytest.mark.parametrize(
    ("precision", "step"), [("f32", "MyDequantize"), ("u8", "MyDequantize"), ("f32", "Round"), ("i32", "Multiply")]
)
def test_weight_chain_that_we_do_not_know_is_unknown(precision, step):
    add = Sketch()
    weight = add("step", step, add("w", "Const", precision=precision, shape=(8, 8)), shape=(8, 8))
    assert statuses(add.end(add("fc", "MatMul", add("x", "Parameter"), weight))) == {"fc": "unknown"}


@pytest.mark.parametrize(("precision", "expected"), [("i64", {}), ("f32", {"outer": "float"})])
def test_frequencies_times_positions_is_no_layer(precision, expected):
    add = Sketch()
    positions = add("cast", "Convert", add("x", "Parameter", precision=precision))
    assert statuses(add.end(add("outer", "MatMul", add("inv", "Const", shape=(1, 16, 1)), positions))) == expected


@pytest.mark.parametrize("pick", ["Gather", "Slice"])
def test_layer_has_the_status_of_the_expert_that_is_picked_for_it(pick):
    add = Sketch()
    expert = add(
        "pick",
        pick,
        decompressed(add, (4, 8, 8), (4, 8, 1), "i8"),
        add("i", "Parameter", precision="i64"),
        shape=(-1, 8, 8),
    )
    graph = add.end(add("fc", "MatMul", add("x", "Parameter"), add("turn", "Transpose", expert, shape=(-1, 8, 8))))
    assert [(layer["name"], layer["status"], layer["parameters"]) for layer in summarize(graph).layers] == [
        ("fc", "W8", 256)
    ]


@pytest.mark.parametrize(
    ("stored", "scale", "used", "status"),
    [
        ((6, 4, 8), (6, 4, 1), (6, 32), "W4 g8"),
        ((4, 8, 6), (4, 1, 6), (32, 6), "W4 g8"),
        ((6, 4, 8), (6, 4, 1), (24, 8), "W4"),
    ],
)
def test_scale_for_each_channel_is_no_group(stored, scale, used, status):
    add = Sketch()
    weight = add("reshape", "Reshape", decompressed(add, stored, scale), shape=used)
    assert statuses(add.end(add("fc", "MatMul", add("x", "Parameter"), weight))) == {"fc": status}


def test_pixels_are_no_quantized_input():
    add = Sketch()
    x = add("cast", "Convert", add("flat", "Reshape", add("x", "Parameter", precision="u8"), precision="u8"))
    graph = add.end(add("fc", "MatMul", add("normalize", "Multiply", x), decompressed(add, (8, 8), (8, 1), "i8")))
    assert (statuses(graph), activations(graph)) == ({"fc": "W8"}, [])


def block(is_quantized):
    add = Sketch()
    x = add("x", "Parameter")
    moved = add("reshape", "Reshape", add("fq", "FakeQuantize", x, attrs={"levels": "256"}) if is_quantized else x)
    ends = add("product", "MatMul", moved, moved), add("norm", "MVN", moved), add("size", "ShapeOf", moved)
    return add.end(add("sum", "Add", add("later", "Add", *ends), moved))


def test_summary_and_diff_name_the_same_operations_without_weights():
    assert activations(block(True)) == ["product", "norm", "sum"]
    assert statuses(block(True)) == {}
    changed = diff(block(False), block(True)).changed
    assert [entry["name"] for entry in changed] == ["product", "norm", "sum"]
    assert {tuple(change.values()) for entry in changed for change in entry["changes"]} == {
        ("quantization", "float", "A8")
    }


def test_residual_additions_of_a_real_model():
    assert {"blocks.0.residual", "blocks.1.residual"} <= set(activations(saved.DEMO_INT8))


@pytest.mark.parametrize(("is_replaced", "expected"), [(False, {"fc": "float"}), (True, {})])
def test_weight_that_a_loop_carries(is_replaced, expected):
    inner = Sketch()
    kernel = inner("kernel", "Parameter", shape=(8, 8), notes={"from_input": "1", "back_edge_from": "next"})
    inner("next", "Result", inner("changed", "Tanh", kernel) if is_replaced else kernel)
    body = inner.end(inner("fc", "MatMul", inner("h", "Parameter", notes={"from_input": "0"}), kernel))
    add = Sketch()
    loop = add("loop", "Loop", add("x", "Parameter"), add("w", "Const", shape=(8, 8)), bodies={"body": body})
    assert statuses(add.end(loop)) == expected
