import numpy as np
import openvino as ov
import openvino.opset13 as op

from tests import zoo
from tests.graphs import rows


def int8_weight(*shape):
    return op.multiply(
        op.convert(op.constant(np.ones(shape, np.int8)), "f32"), np.full((shape[0], 1), 0.123456, np.float32)
    )


def test_without_folding_every_node_is_a_box_and_the_status_stays(draw):
    model = zoo.compressed("INT4_ASYM")
    picture = draw(model, fold=False)
    assert len(picture.nodes) + len(picture.pills) == len(model.get_ops())
    assert picture["blocks.0.mlp.fc1"]["attrs"]["_quantization"] == "W4 g16"


def test_tied_weight_is_a_row_of_both_layers_and_keeps_the_operands_in_place(draw):
    tokens, weight = zoo.parameter("tokens", (1, 4), np.int64), int8_weight(16, 8)
    head = op.matmul(op.gather(weight, tokens, 0, name="embed"), weight, False, True, name="head")
    picture = draw(ov.Model([head], [tokens]))
    assert rows(picture["embed"]) == rows(picture["head"]) == ["int8[16,8]"]
    assert picture["embed"]["inputs"][1]["id"] == picture.pills[0]["id"]
    assert (picture["embed"]["attrs"]["_quantization"], picture["embed"]["attrs"]["axis"]) == ("W8", "0")


def test_constant_output_stays_a_box(draw):
    picture = draw(ov.Model([op.result(op.constant(np.ones(3, np.float32), name="c"), name="y")], []))
    assert picture.connections() == {("c", "y"): 1}


def test_arithmetic_between_weights_is_not_hidden(draw):
    x, low_rank = (
        zoo.parameter("x"),
        op.matmul(np.ones((8, 2), np.float32), np.ones((2, 8), np.float32), False, False, name="lora"),
    )
    picture = draw(ov.Model([op.matmul(x, low_rank, False, False, name="fc")], [x]))
    assert picture.connections()["lora", "fc"] == 1
    assert (picture["fc"]["attrs"]["_quantization"], picture["lora"]["attrs"].get("_quantization")) == ("float", None)


def test_range_that_is_computed_keeps_its_edge(draw):
    x = zoo.parameter("x")
    high = op.reduce_max(x, [0, 1], name="high")
    quantizer = op.fake_quantize(x, np.float32(0), high, np.float32(0), high, 256, name="fq")
    assert draw(ov.Model([quantizer], [x])).connections()["high", "fq"] == 2


def test_learned_values_never_enter_the_file(export, tmp_path):
    x = zoo.parameter("x", (1, 2))
    bias = op.add(op.convert(op.matmul(x, int8_weight(2, 2), False, True), "i32"), np.array([424242, 717171], np.int32))
    model = ov.Model([bias], [x])
    for source in model, zoo.saved(model, tmp_path):
        for suffix in ".xml", ".txt", ".dot", ".json":
            for fold in True, False:
                text = export(source, suffix, fold=fold, include_fq_params=True).read_text("utf-8")
                assert "424242" not in text
                assert "0.1234" not in text


def test_values_need_the_right_bin(draw, tmp_path):
    model = zoo.saved(zoo.demo(), tmp_path)
    weights = model.with_suffix(".bin")
    weights.write_bytes(weights.read_bytes() * 2)
    assert "order" not in draw(model)["stem.tokens"]["attrs"]
    weights.unlink()
    assert rows(draw(model)["stem.tokens"]) == ["int64[3]"]
