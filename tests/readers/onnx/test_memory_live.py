import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from netron_export import load
from tests.graphs import named

FLOAT = onnx.TensorProto.FLOAT
OPSETS = [helper.make_opsetid("", 21), helper.make_opsetid("local", 1)]
COLUMNS = 1000
# `ru_maxrss` would start from the peak of the process that runs the tests.
PEAK = """
import re, sys, netron_export
netron_export.save(sys.argv[1], sys.argv[2])
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


def weight(rows):
    return numpy_helper.from_array(np.ones((rows, COLUMNS), np.float32), "w")


def constant(**value):
    return helper.make_node("Constant", [], ["w"], **value)


def branch(nodes, stored=()):
    nodes = [*nodes, helper.make_node("Neg", ["w"], ["inner"])]
    return helper.make_graph(nodes, "branch", [], [helper.make_empty_tensor_value_info("inner")], stored)


def choice(then):
    other = branch([helper.make_node("Identity", ["x"], ["w"])])
    return helper.make_node("If", ["flag"], ["w0"], then_branch=then, else_branch=other)


def model_of(node, rows, functions=()):
    inputs = [helper.make_tensor_value_info("x", FLOAT, [rows, COLUMNS]), helper.make_tensor_value_info("flag", 9, [])]
    nodes = [node, helper.make_node("Add", [node.output[0]] * 2, ["y"], "user")]
    graph = helper.make_graph(nodes, "g", inputs, [helper.make_empty_tensor_value_info("y")])
    return helper.make_model(graph, opset_imports=OPSETS, functions=functions)


def in_function(rows):
    function = helper.make_function("local", "Weight", [], ["w"], [constant(value=weight(rows))], OPSETS)
    return model_of(helper.make_node("Weight", [], ["w0"], domain="local"), rows, [function])


def in_call(rows):
    node = constant()
    node.attribute.add(name="value", ref_attr_name="value", type=onnx.AttributeProto.TENSOR)
    function = helper.make_function("local", "Weight", [], ["w"], [node], OPSETS, ["value"])
    return model_of(helper.make_node("Weight", [], ["w0"], domain="local", value=weight(rows)), rows, [function])


def as_float_data(rows):
    tensor = onnx.TensorProto(data_type=FLOAT, dims=[rows, COLUMNS], float_data=[1.0] * (rows * COLUMNS))
    return model_of(constant(value=tensor), rows)


def as_sparse(rows):
    parts = [numpy_helper.from_array(np.arange(rows * COLUMNS // 3, dtype=kind)) for kind in (np.float32, np.int64)]
    return model_of(constant(sparse_value=helper.make_sparse_tensor(*parts, [rows, COLUMNS])), rows)


def as_vector(rows):
    return model_of(constant(value=numpy_helper.from_array(np.ones(rows * COLUMNS, np.float32))), rows)


MATRICES = {
    "constant": lambda rows: model_of(constant(value=weight(rows)), rows),
    "float_data": as_float_data,
    "sparse": as_sparse,
    "constant in a body": lambda rows: model_of(choice(branch([constant(value=weight(rows))])), rows),
    "initializer of a body": lambda rows: model_of(choice(branch([], [weight(rows)])), rows),
    "function": in_function,
    "attribute of a call": in_call,
}
PLACES = {**MATRICES, "vector": as_vector}


def peak_bytes(model, folder):
    onnx.save(model, folder / "m.onnx")
    return 1024 * int(subprocess.check_output([sys.executable, "-c", PEAK, folder / "m.onnx", folder / "m.xml"]))


@pytest.fixture(scope="module")
def baseline(tmp_path_factory):
    return peak_bytes(as_vector(1), tmp_path_factory.mktemp("tiny"))


@pytest.mark.skipif(sys.platform != "linux", reason="the peak is read from /proc")
@pytest.mark.parametrize("place", PLACES)
def test_weights_are_in_memory_only_as_the_file_and_as_the_model(place, baseline, tmp_path):
    peak = peak_bytes(PLACES[place](10_000), tmp_path)
    assert peak - baseline < 2.3 * (tmp_path / "m.onnx").stat().st_size


@pytest.mark.parametrize("place", MATRICES)
def test_types_are_inferred_from_weights_that_are_left_out(place):
    model = MATRICES[place](3)
    before = model.SerializeToString()
    user = named(load(model), "user")
    assert (user.outputs[0].precision, user.outputs[0].shape) == ("f32", (3, COLUMNS))
    assert model.SerializeToString() == before


def test_long_list_of_sizes_still_steers_inference():
    outputs = [f"part{at}" for at in range(100)]
    model = model_of(constant(value_ints=[2] * 100), 200)
    model.graph.node.append(helper.make_node("Split", ["x", "w"], outputs, "split"))
    assert {port.shape for port in named(load(model), "split").outputs} == {(2, COLUMNS)}
