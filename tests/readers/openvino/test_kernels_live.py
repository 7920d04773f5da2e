"""A kernel has the precision that it computed in, and goes by its module where its name is a counter."""

import nncf
import numpy as np
import openvino as ov
import openvino.opset13 as op
import pytest

from netron_export import check, diff, load, save, summarize

SHAPE = (1, 16, 8, 8)
RANDOM = np.random.default_rng(0)
SAMPLE = RANDOM.normal(size=SHAPE).astype(np.float32)
F32 = {"INFERENCE_PRECISION_HINT": "f32"}
MODULES = ["stem", "block.bn1", "block.bn2", "block.shortcut"]


def numbers(*shape):
    return op.constant(RANDOM.normal(size=shape).astype(np.float32))


def named(node, name):
    node.set_friendly_name(name)
    return node


def convolution(data, weight=None):
    return op.convolution(data, weight or numbers(16, 16, 3, 3), [1, 1], [1, 1], [1, 1], [1, 1])


def with_norm(data, counter, norm):
    """What is left of a convolution and its batch norm after a conversion from PyTorch."""
    layer = named(convolution(data), f"Multiply_{counter}")
    return named(op.add(layer, numbers(1, 16, 1, 1)), f"__module.{norm}/aten::batch_norm/BatchNormInference")


def residual():
    x = op.parameter(SHAPE, np.float32, name="x")
    stem = named(op.relu(with_norm(x, 51, "stem.1")), "__module.stem.2/aten::relu/Relu")
    inner = named(op.relu(with_norm(stem, 52, "block.bn1")), "__module.block.act/aten::relu/Relu")
    total = op.add(with_norm(inner, 53, "block.bn2"), with_norm(stem, 54, "block.shortcut.1"))
    return ov.Model([named(total, "__module.block/aten::add/Add")], [x])


def quantized(model):
    return nncf.quantize(model, nncf.Dataset([SAMPLE]), subset_size=1)


def timed(model, config=F32):
    compiled = ov.compile_model(model, "CPU", {"PERF_COUNT": True, **config})
    compiled(SAMPLE)
    return compiled


@pytest.fixture(scope="module", params=["float", "int8"])
def model(request):
    return residual() if request.param == "float" else quantized(residual())


@pytest.mark.parametrize("form", [lambda model: model, timed], ids=["plain", "compiled"])
def test_each_convolution_has_a_module_of_its_own(model, form):
    layers = summarize(form(model)).layers
    assert {layer["name"]: layer["module"] for layer in layers}["Multiply_52"] == "block.bn1"
    assert sorted(layer["module"] for layer in layers) == sorted(MODULES)


def test_all_time_is_in_the_models_own_modules(model):
    times = summarize(timed(model)).to_dict()["time_by_module"]
    assert set(MODULES) <= set(times) <= {*MODULES, "block"}


@pytest.mark.parametrize("suffix", ["txt", "dot"])
def test_viewers_call_a_counter_by_its_module(model, suffix, tmp_path):
    save(timed(model), tmp_path / f"kernels.{suffix}", group="none")
    assert "block.bn1/Convolution" in (tmp_path / f"kernels.{suffix}").read_text()


def test_printed_module_is_a_pattern_for_its_convolution_alone():
    failures = check(residual(), no_float=True, allow="block.bn1").failures
    assert sorted(failure["name"] for failure in failures) == ["Multiply_51", "Multiply_53", "Multiply_54"]


def test_name_of_the_weight_comes_before_the_norm():
    x = op.parameter(SHAPE, np.float32, name="x")
    layer = named(convolution(x, named(numbers(16, 16, 3, 3), "self.block.conv.weight")), "Convolution_7")
    norm = named(op.add(layer, numbers(1, 16, 1, 1)), "__module.block.bn/aten::batch_norm/BatchNormInference")
    assert [layer["module"] for layer in summarize(ov.Model([norm], [x])).layers] == ["block.conv"]


def test_compiled_model_without_times_says_how_to_get_them():
    assert "PERF_COUNT" in str(summarize(ov.compile_model(residual(), "CPU", F32)))
    compiled = ov.compile_model(residual(), "CPU", {"PERF_COUNT": True, **F32})
    assert "never ran" in str(summarize(compiled))
    compiled(SAMPLE)
    assert "profile(model)" not in str(summarize(compiled))


@pytest.mark.parametrize("config", [{}, F32])
def test_deconvolution_has_the_precision_of_the_data_that_it_got(config):
    x = op.parameter(SHAPE, np.float32, name="x")
    up = op.convolution_backprop_data(op.relu(convolution(x)), numbers(16, 8, 8, 8), [4, 4])
    model = quantized(ov.Model([op.tanh(named(up, "up"))], [x]))
    compiled = timed(model, config)
    kernels = compiled.get_runtime_model().get_ops()
    [kernel] = [one for one in kernels if one.get_rt_info()["layerType"].astype(str) == "Deconvolution"]
    data = kernel.get_input_element_type(0)
    [shown] = [one for one in summarize(compiled).to_dict()["slowest"] if one["type"] == "Deconvolution"]
    assert shown["precision"] == data.get_type_name()
    assert (f"ran in {data.get_type_name()}" in str(diff(model, compiled))) == data.is_real()


def test_kernel_with_f16_weights_computes_in_f32_and_equals_its_older_export(tmp_path):
    x = op.parameter(SHAPE, np.float32, name="x")
    layer = op.matmul(op.reshape(x, [16, 64], False), numbers(64, 64), False, True)
    ov.save_model(ov.Model([named(layer, "fc")], [x]), tmp_path / "half.xml", compress_to_fp16=True)
    compiled = timed(tmp_path / "half.xml")
    older = load(compiled)
    [kernel] = [node for node in older.nodes if node.type == "FullyConnected"]
    assert kernel.notes["runtime_precision"] == "f32"
    kernel.notes["runtime_precision"] = kernel.inputs[1].precision
    older.view["recorded_by"] = "3"
    assert not diff(older, compiled)
