"""What joins layers without an edge, and names that differ only by a counter."""

import numpy as np
import openvino as ov
import openvino.opset13 as op
import pytest
from onnx import TensorProto, helper, numpy_helper

from netron_export import ExportError, diff

X = np.linspace(-1, 1, 16, dtype=np.float32).reshape(4, 4)


def stateful(ids, written, swap_order=False):
    x = op.parameter([4, 4], np.float32, name="x")
    first, second = (op.read_value(op.constant(X * 0), name) for name in ids)
    values = op.relu(op.add(x, first)), op.tanh(op.multiply(x, second))
    sinks = [op.assign(value, ids[at]) for value, at in zip(values, written, strict=True)]
    result = op.result(op.subtract(*values))
    return ov.Model([result], sinks[::-1] if swap_order else sinks, [x])


def second_run(model):
    request = ov.compile_model(model, "CPU").create_infer_request()
    request.infer(X)
    return request.infer(X)[0]


@pytest.mark.parametrize("ids", [("state_0", "state_1"), ("state_71", "state_94")])
def test_crossed_states_are_found_whatever_their_counters(ids, export):
    straight, crossed = stateful(("state_0", "state_1"), (0, 1)), stateful(ids, (1, 0))
    assert not np.allclose(second_run(straight), second_run(crossed))
    assert diff(straight, crossed) and diff(export(straight), crossed)
    assert not diff(export(straight), stateful(ids, (0, 1), swap_order=True))


def test_states_that_trade_names_are_found():
    assert diff(stateful(("state_0", "state_1"), (0, 1)), stateful(("state_1", "state_0"), (0, 1)))


def loop(targets):
    x = op.parameter([4, 4], np.float32, name="x")
    carried = [op.parameter([4, 4], np.float32) for _ in range(2)]
    results = [op.result(op.relu(op.add(*carried))), op.result(op.tanh(op.subtract(*carried)))]
    node = op.loop(op.constant(np.int64(3)).output(0), op.constant(True).output(0))
    node.set_function(ov.Model([*results, op.result(op.constant(True))], carried))
    node.set_special_body_ports([-1, 2])
    for parameter, at in zip(carried, targets, strict=True):
        node.set_merged_input(parameter, x.output(0), results[at].output(0))
    output = node.get_iter_value(results[0].output(0), -1)
    node.validate_and_infer_types()
    return ov.Model([output], [x])


def test_crossed_back_edges_are_found(export):
    assert not np.allclose(second_run(loop((0, 1))), second_run(loop((1, 0))))
    assert "back_edge_to" in str(diff(export(loop((0, 1))), loop((1, 0))))
    assert not diff(export(loop((0, 1))), loop((0, 1)))


def onnx_model(nodes, outputs, weights=()):
    def value(name):
        return helper.make_tensor_value_info(name, TensorProto.FLOAT, [4, 4])

    stored = [numpy_helper.from_array(X + at, name) for at, name in enumerate(weights)]
    nodes = [helper.make_node(kind, inputs, [output]) for kind, inputs, output in nodes]
    return helper.make_model(helper.make_graph(nodes, "g", [value("x")], list(map(value, outputs)), stored))


def two_outputs(*names):
    return onnx_model([("Relu", ["x"], names[0]), ("Tanh", ["x"], names[1])], sorted(names))


@pytest.mark.parametrize("stem", ["Identity_", "StatefulPartitionedCall_", "Output_"])
def test_outputs_that_differ_only_by_a_counter_cannot_trade_places(stem, export):
    assert diff(export(two_outputs(f"{stem}1", f"{stem}2")), two_outputs(f"{stem}2", f"{stem}1"))


def test_names_that_a_conversion_numbers_anew_are_no_difference():
    assert not diff(two_outputs("Result_91", "Result_92"), two_outputs("Result_92", "Result_93"))
    assert diff(two_outputs("Identity_1", "Identity_2"), two_outputs("Identity_2", "Identity_3"))


def two_layers(*weights):
    nodes = [("MatMul", ["x", weights[0]], "h"), ("MatMul", ["h", weights[1]], "y")]
    return onnx_model(nodes, ["y"], sorted(set(weights)))


def test_weights_that_trade_places_or_are_tied_are_found(export):
    expected = export(two_layers("up", "down"))
    assert "weight up → down" in str(diff(expected, two_layers("down", "up")))
    assert "uses of its weight" in str(diff(expected, two_layers("up", "up")))
    assert not diff(expected, two_layers("first", "second"))


def test_setting_that_lies_in_a_missing_bin_is_an_error(tmp_path, export):
    x = op.parameter([4, 4], np.float32, name="x")
    ov.save_model(ov.Model([op.power(x, np.float32(3))], [x]), path := tmp_path / "cube.xml", compress_to_fp16=False)
    expected = export(path)
    assert str(diff(expected, path)) == "No difference in the graph"
    path.with_suffix(".bin").unlink()
    with pytest.raises(ExportError, match=r"no \.bin"):
        diff(expected, path)
