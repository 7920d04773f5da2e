"""The repair of a model that overflows in f16, judged by ONNX's reference evaluator, which computes in true f16."""

import copy
from dataclasses import replace

import numpy as np
import onnx
import pytest
from onnxruntime.transformers import float16

from tests import onnx_zoo
from tests.accuracy import apart, faults, judging
from tests.untried import blame


def casts_there_and_back(model):
    """Return the casts to f32 of what was just cast from f32 to f16."""
    values = onnx.shape_inference.infer_shapes(model).graph.value_info
    wide = {value.name for value in values if value.type.tensor_type.elem_type == onnx.TensorProto.FLOAT}
    casts = {node.output[0]: node for node in model.graph.node if node.op_type == "Cast"}
    narrow = {name for name, node in casts.items() if node.input[0] in wide and name not in wide}
    return [node.name for name, node in casts.items() if name in wide and node.input[0] in narrow]


def deep_overflow(blocks=24):
    """Each norm begins with a cast to f32, as in transformers. Its square overflows, and then it gives zeros."""
    net = onnx_zoo.Net([faults.ROWS, 32])
    x = net("MatMul", "x", faults.weight(net, 32, 32) * 400, name="stem")
    for _ in range(blocks):
        wide = net("Cast", x, to=onnx.TensorProto.FLOAT)
        root = net("Sqrt", net("ReduceMean", net("Mul", wide, wide), axes=[-1]))
        normed = net("Div", x, root)
        x = net("Add", x, net("MatMul", normed, faults.weight(net, 32, 32) * 100))
    model = faults.finished(net, [normed])
    return faults.Case(model, faults.normal_samples(model), faults.FLOAT16)


@pytest.mark.parametrize("build", [faults.overflowing, deep_overflow])
@pytest.mark.parametrize("keep_io_types", [True, False])
def test_advised_repair_ends_the_overflow_and_keeps_the_rest_in_f16(build, keep_io_types):
    case = build()
    half = float16.convert_float_to_float16(copy.deepcopy(case.original), keep_io_types=keep_io_types)
    report = blame(case.original, half, case.samples)
    repaired = report.repaired()
    samples = [{"x": one["x"].astype(np.float32 if keep_io_types else np.float16)} for one in case.samples]
    assert report.to_dict()["output_db"] < 3
    assert apart.decibels(case.expected, apart.run_exactly(repaired, samples)) > 40
    assert not casts_there_and_back(repaired)
    assert sum(one.data_type == onnx.TensorProto.FLOAT16 for one in repaired.graph.initializer) > 3
    judging.assert_onnx_runtime_takes_it_as_it_is(repaired)


def test_repair_has_room_for_larger_inputs_than_the_samples():
    case = faults.overflowing()
    larger = replace(case, samples=[{"x": one["x"] * 90} for one in case.samples])
    report = judging.blame(replace(case, samples=[{"x": one["x"] * 30} for one in case.samples]))
    overflowing = sum(layer["own_db"] == apart.NOT_A_NUMBER_DB for layer in report.layers)
    assert larger.output_db(report.repaired(overflowing)) < 30
    assert larger.output_db(report.repaired()) > 40


def test_overflow_in_a_sample_that_neither_searches_nor_judges_is_ended():
    calm = faults.overflowing(gain=1)
    case = replace(calm, samples=[*calm.samples * 8, {"x": calm.samples[0]["x"] * 1000}])
    report = judging.blame(case)
    assert report.to_dict()["repair_samples"] < 64 < len(case.samples)
    last = [len(case.samples) - 1]
    assert case.output_db(case.quantized, last) < 10
    assert case.output_db(report.repaired(), last) > 40


def test_encoder_of_flan_t5_is_repaired(tmp_path):
    import torch
    from transformers import AutoTokenizer, T5EncoderModel

    from tests import torch_zoo

    name = "google/flan-t5-small"
    texts = ["Why is the sky blue?", "Translate to German: the house is small.", "Rain fell all day long."]
    tokenizer = AutoTokenizer.from_pretrained(name)
    first, *unseen = [dict(tokenizer(text, return_tensors="np")) for text in texts]
    torch.onnx.export(
        torch_zoo._FirstOutput(T5EncoderModel.from_pretrained(name)).eval(),
        tuple(map(torch.from_numpy, first.values())),
        tmp_path / "encoder.onnx",
        input_names=list(first),
        dynamic_axes={key: {1: "tokens"} for key in first},
        opset_version=17,
        dynamo=False,
    )
    original = onnx.load(tmp_path / "encoder.onnx")
    half = faults.FLOAT16.run(copy.deepcopy(original), [])
    repaired, expected = blame(original, half, [first]).repaired(), apart.run_exactly(original, unseen)
    assert apart.decibels(expected, apart.run_exactly(half, unseen)) < 3
    assert apart.decibels(expected, apart.run_exactly(repaired, unseen)) > 30
    assert not casts_there_and_back(repaired)
    assert repaired.ByteSize() < 1.2 * half.ByteSize()
