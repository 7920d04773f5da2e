import nncf
import numpy as np
import onnx
import openvino as ov
import openvino.opset13 as op
import pytest

from netron_export import summarize

pytestmark = pytest.mark.newest

INPUTS, OUTPUTS = 128, 64


def weight():
    return np.random.default_rng().random((INPUTS, OUTPUTS), np.float32)


def compressed(model, mode, **options):
    mode = nncf.CompressWeightsMode[mode]
    return nncf.build_graph(nncf.compress_weights(model, mode=mode, all_layers=True, **options))


def facts(graph):
    found = summarize(graph).to_dict()
    return found["statuses"], found["parameters"]


def product():
    x = op.parameter([1, INPUTS], np.float32)
    return ov.Model([op.matmul(x, op.constant(weight().T.copy(), name="w"), False, True)], [x])


@pytest.mark.parametrize("mode", ["NF4", "FP4", "FP8_E4M3", "MXFP4", "MXFP8_E4M3"])
def test_narrow_floats_that_the_graph_calls_float_are_unknown(mode):
    assert facts(compressed(product(), mode)) == ({"unknown": 1}, INPUTS * OUTPUTS)


def all_that_is_recorded(graph):
    nodes = [(node.node_type, node.metatype, node.layer_attributes) for node in graph.get_all_nodes()]
    edges = [(edge.to_node.node_type, edge.dtype, edge.tensor_shape) for edge in graph.get_all_edges()]
    return sorted(map(str, nodes + edges))


@pytest.mark.parametrize(("narrow", "wide"), [("NF4", "FP8_E4M3"), ("FP4", "FP8_E4M3"), ("MXFP4", "MXFP8_E4M3")])
def test_graph_does_not_tell_four_bit_floats_from_eight_bit_ones(narrow, wide):
    assert all_that_is_recorded(compressed(product(), narrow)) == all_that_is_recorded(compressed(product(), wide))


def test_two_scales_tell_nvfp4():
    model = nncf.compress_weights(product(), mode=nncf.CompressWeightsMode.NVFP4, all_layers=True)
    stored = {node.get_friendly_name(): node for node in model.get_ops()}
    graph = nncf.build_graph(model)
    assert facts(graph) == facts(model) == ({"W4 g16": 1}, INPUTS * OUTPUTS)
    told = summarize(graph).to_dict()
    assert told["weight_bytes"] == {"f4e2m1": stored["w"].get_byte_size()}
    assert told["scale_bytes"] == stored["w/scale"].get_byte_size() + stored["w/second_order_scale"].get_byte_size()


def test_size_of_a_codebook_gives_the_width():
    assert facts(compressed(product(), "CB4")) == ({"W4": 1}, INPUTS * OUTPUTS)


def test_matmul_nbits_is_a_layer_of_unknown_width():
    make = onnx.helper
    x, y = (make.make_tensor_value_info(name, 1, [1, size]) for name, size in (("x", INPUTS), ("y", OUTPUTS)))
    nodes = [make.make_node("MatMul", ["x", "w"], ["y"], name="product")]
    graph = make.make_graph(nodes, "g", [x], [y], [onnx.numpy_helper.from_array(weight(), "w")])
    model = make.make_model(graph, opset_imports=[make.make_opsetid("", 19), make.make_opsetid("com.microsoft", 1)])
    assert facts(compressed(model, "INT4_SYM", group_size=32)) == ({"unknown": 1}, INPUTS * OUTPUTS)
