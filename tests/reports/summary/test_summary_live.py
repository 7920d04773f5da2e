import json
import logging
import re

import nncf
import numpy as np
import openvino as ov
import openvino.opset13 as op
import pytest

from netron_export import ExportError, summarize
from tests import torch_zoo, zoo
from tests.reports.summary.test_summary import statuses

BACKENDS = ["openvino", "onnx", "onnx-dynamo", "torch", "fx"]


@pytest.mark.parametrize("backend", BACKENDS)
def test_float_and_quantized_on_every_back_end(backend):
    options = torch_zoo.options_for(backend)
    assert statuses(torch_zoo.float_model(backend), **options) == {"float": torch_zoo.LAYERS}
    assert statuses(torch_zoo.quantized(backend), **options) == {"W8A8": torch_zoo.LAYERS}
    assert statuses(torch_zoo.nncf_graph(backend, torch_zoo.quantized(backend))) == {"W8A8": torch_zoo.LAYERS}


@pytest.mark.parametrize("backend", ["openvino", "onnx", "torch", "fx"])
@pytest.mark.parametrize(
    ("mode", "expected"),
    [("INT8_ASYM", {"W8": 6}), ("INT4_SYM", {"W4 g16": 5, "W8": 1}), ("INT4_ASYM", {"W4 g16": 5, "W8": 1})],
)
def test_compressed_weights_on_every_back_end(backend, mode, expected):
    assert statuses(torch_zoo.compressed(backend, mode), **torch_zoo.options_for(backend)) == expected


@pytest.mark.parametrize(
    ("mode", "options", "status", "stored", "symmetric"),
    [
        ("INT8_SYM", {}, "W8", "i8", "true"),
        ("INT8_ASYM", {}, "W8", "u8", "false"),
        ("INT4_SYM", {"group_size": -1}, "W4", "i4", "true"),
        ("INT4_ASYM", {"group_size": 32}, "W4 g32", "u4", "false"),
        ("NF4", {}, "W4 g16", "nf4", "true"),
        ("MXFP4", {"group_size": 32}, "W4 g32", "f4e2m1", "true"),
        ("FP8_E4M3", {"group_size": -1}, "FP8", "f8e4m3", "true"),
        pytest.param("CB4", {}, "W4 g16", "u4", "true", marks=pytest.mark.newest),
    ],
)
def test_scheme_is_the_one_that_was_asked_for(mode, options, status, stored, symmetric, draw):
    attrs = draw(zoo.compressed(mode, **options))["blocks.0.mlp.fc1"]["attrs"]
    assert (attrs["_quantization"], attrs["weight_type"], attrs["symmetric"]) == (status, stored, symmetric)


def test_mixed_precision_agrees_with_nncf_statistics(caplog):
    logger = logging.getLogger("nncf")
    logger.addHandler(caplog.handler)
    model = nncf.compress_weights(
        zoo.build_model(blocks=5), mode=nncf.CompressWeightsMode.INT4_ASYM, group_size=16, ratio=0.6
    )
    logger.removeHandler(caplog.handler)
    told = dict(re.findall(r"(int[48])_asym[^%]*% \((\d+) / \d+\)", caplog.text))
    assert statuses(model) == {"W4 g16": int(told["int4"]), "W8": int(told["int8"])}


def test_fp8_quantization():
    summary = summarize(zoo.quantize(mode=nncf.QuantizationMode.FP8_E4M3))
    assert summary.to_dict()["statuses"] == {"FP8": 6}
    assert {(layer["weight_bits"], layer["activation_bits"]) for layer in summary.layers} == {(8, 8)}


def test_nncf_graph_says_that_its_widths_are_assumed():
    assert "assumed" in str(summarize(zoo.build_graph(zoo.demo_int8())))
    assert "assumed" not in str(summarize(zoo.demo_int8()))


def test_parameters_and_bytes_count_a_shared_weight_once():
    x = zoo.parameter("x")
    weight = op.multiply(op.convert(op.constant(np.ones((8, 8), np.int8)), "f32"), np.ones((8, 1), np.float32))
    model = ov.Model(
        [op.add(op.matmul(op.matmul(x, weight, False, True), weight, False, True), np.ones(8, np.float32))], [x]
    )
    facts = summarize(model).to_dict()
    assert (facts["parameters"], facts["weight_bytes"], facts["scale_bytes"]) == (72, {"i8": 64, "f32": 32}, 32)


@pytest.mark.parametrize("options", [{}, {"fold": False}, {"group": "modules", "include_fq_params": True}])
def test_summary_of_an_export_has_the_same_layers(export, options):
    model = zoo.compressed("INT4_ASYM")
    assert summarize(export(model, **options)).to_dict() == summarize(model).to_dict()


def test_json_lists_layers_with_null_for_float(command, tmp_path):
    model = zoo.saved(zoo.quantize(ignored_scope=nncf.IgnoredScope(names=["head.fc"])), tmp_path)
    facts = json.loads(command("summary", model, "--format", "json").stdout)
    assert (
        facts["layers"][0].items()
        >= {"name": "stem.conv", "type": "Convolution", "weight_bits": 8, "activation_bits": 8}.items()
    )
    assert (
        facts["layers"][-1].items()
        >= {"name": "head.fc", "type": "MatMul", "weight_bits": None, "activation_bits": None}.items()
    )
    assert facts["inputs"] == [{"name": "image", "type": "f32", "shape": [-1, 3, 16, 16]}]
    assert re.search(r"Left in float\n  head\.fc +MatMul", command("summary", model).stdout)


@pytest.mark.parametrize("backend", BACKENDS)
def test_ignored_scope_leaves_exactly_that_block_in_float(backend):
    options, model = torch_zoo.options_for(backend), torch_zoo.float_model(backend)
    scope = summarize(torch_zoo.quantized(backend), **options).ignored_scope("blocks.1")
    assert isinstance(scope, nncf.IgnoredScope)
    layers = summarize(torch_zoo.quantize(backend, model, ignored_scope=scope), **options).layers
    assert [layer["weight_bits"] for layer in layers] == [8, 8, 8, None, None, 8]
    assert [layer["activation_bits"] for layer in layers] == [8, 8, 8, None, None, 8]


def test_command_prints_the_scope_as_code(command, tmp_path):
    namespace = {"nncf": nncf}
    exec(command("summary", zoo.saved(zoo.demo_int8(), tmp_path), "--ignored-scope", "*.fc2").stdout, namespace)
    assert namespace["ignored_scope"].names == ["blocks.0.mlp.fc2", "blocks.1.mlp.fc2"]


def test_scope_that_matches_nothing_is_an_error():
    with pytest.raises(ExportError, match=r"nearest names are: blocks\.1"):
        summarize(zoo.demo()).ignored_scope("block.1")


@pytest.mark.newest
@pytest.mark.parametrize(
    ("mode", "group_size", "expected"),
    [
        ("INT4_SYM", 16, ("W4 g16", "int", "f16", True)),
        ("INT3_SYM", 16, ("W3 g16", "int", "f16", True)),
        ("INT2_SYM", 16, ("W2 g16", "int", "f16", True)),
        ("NF4", 16, ("W4 g16", "nf4", "f16", True)),
        ("FP4", 16, ("W4 g16", "f4e2m1", "f16", True)),
        ("MXFP4", 32, ("W4 g32", "f4e2m1", "f8e8m0", True)),
        ("NVFP4", 16, ("W4 g16", "f4e2m1", "f8e4m3", True)),
        ("MXFP8_E4M3", 32, ("FP8 g32", "f8e4m3", "f8e8m0", True)),
        ("CB4", 16, ("W4 g16", "codebook", "f16", True)),
    ],
)
def test_formats_and_their_scales_can_be_told_apart(mode, group_size, expected):
    layer = summarize(zoo.compressed(mode, group_size)).layers[2]
    assert tuple(layer[key] for key in ("status", "number_format", "scale_type", "symmetric")) == expected


@pytest.mark.parametrize("backend", ["openvino", "onnx", "onnx-dynamo", "torch", "fx"])
def test_one_scale_for_each_channel_is_no_group(backend):
    data = torch_zoo.dataset(backend) if backend == "torch" else None
    model = nncf.compress_weights(
        torch_zoo.float_model(backend),
        mode=nncf.CompressWeightsMode.INT4_SYM,
        group_size=-1,
        all_layers=True,
        dataset=data,
    )
    assert statuses(model, **torch_zoo.options_for(backend)) == {"W4": 5, "W8": 1}


def test_recipe_is_the_same_in_memory_and_in_the_file(tmp_path):
    model = zoo.compressed("INT4_ASYM")
    recipe = summarize(model).to_dict()["recipe"]
    assert (recipe["weight_compression"]["mode"], recipe["weight_compression"]["group_size"]) == ("int4_asym", "16")
    assert summarize(zoo.saved(model, tmp_path)).to_dict()["recipe"] == recipe


def test_other_weights_and_another_calibration_give_the_same_bytes(export, tmp_path):
    def without_counters(source):
        return re.sub(r"_\d+", "", export(source, include_fq_params=True).read_text("utf-8"))

    first, second = zoo.demo_int8(), zoo.quantize(zoo.build_model(seed=5), seed=7)
    assert without_counters(first) == without_counters(second)
    assert without_counters(zoo.saved(first, tmp_path, "a")) == without_counters(zoo.saved(second, tmp_path, "b"))
