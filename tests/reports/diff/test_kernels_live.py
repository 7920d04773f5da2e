"""A model against its compiled form."""

import nncf
import numpy as np
import openvino as ov
import openvino.opset13 as op

from netron_export import diff, summarize
from tests import zoo

IN_F32 = {"INFERENCE_PRECISION_HINT": "f32"}


def fates(model, **config):
    found = diff(model, ov.compile_model(model, "CPU", IN_F32 | config))
    assert (found.added, found.removed) == ([], [])
    return {layer["name"]: layer["changes"][0]["after"] for layer in found.changed}


def test_layers_that_ran_as_quantized_are_no_difference():
    assert not {"stem.conv", "blocks.0.mlp.fc1", "head.fc"} & fates(zoo.demo_int8()).keys()
    assert fates(zoo.demo()) == {}


def test_layers_that_ran_in_float_are_named():
    found = fates(zoo.demo_int8(), LP_TRANSFORMS_MODE="NO")
    assert found["blocks.0.mlp.fc1"] == found["stem.conv"] == "float (ran in f32)"


def test_kernel_that_is_named_after_the_bias_is_found():
    random, x = np.random.default_rng(0), op.parameter([-1, 64], np.float32, name="x")
    product = op.matmul(x, random.normal(size=(32, 64)).astype(np.float32), False, True, name="fc")
    model = ov.Model([op.add(product, np.zeros((1, 32), np.float32), name="bias")], [x])
    data = nncf.Dataset(list(random.normal(size=(4, 1, 64)).astype(np.float32)))
    assert fates(nncf.quantize(model, data, subset_size=4, fast_bias_correction=True)) == {}


def test_compiled_model_agrees_with_its_source():
    model = zoo.compressed("INT4_ASYM")
    source, compiled = (summarize(one).to_dict() for one in (model, ov.compile_model(model, "CPU", IN_F32)))
    assert compiled["parameters"] == source["parameters"]
    assert [output["shape"] for output in compiled["outputs"]] == [output["shape"] for output in source["outputs"]]
