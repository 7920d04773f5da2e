"""What `diff` and `check` make of a model's numbers. Each fault stands beside a sound model that passes."""

import os
import shutil

import numpy as np
import onnx
import openvino as ov
import pytest
from onnx import TensorProto, helper, numpy_helper
from openvino import opset13

from netron_export import ExportError, check, diff
from tests import onnx_zoo, saved

FORMS = "onnx in memory", "onnx", "external", "ov in memory", "ir", "ir in f16"


def model_of(*steps, **constants):
    """Each step is a type, its inputs and its output. The input is `x`, and the output `y`."""
    nodes = [helper.make_node(kind, inputs, [output], name=output) for kind, *inputs, output in map(str.split, steps)]
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [8, 8]) for name in "xy")
    stored = [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()]
    graph = helper.make_graph(nodes, "model", [x], [y], stored)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def weights(seed=0, odd=None):
    numbers = np.random.default_rng(seed).normal(size=(8, 8)).astype("f4")
    if odd is not None:
        numbers[5, 3] = odd
    return numbers


def dequantized(scale, dead_column=False):
    numbers = (weights() * 40).astype("i1")
    if dead_column:
        numbers[:, 2] = 0
    return model_of("DequantizeLinear q s w", "MatMul x w y", q=numbers, s=np.float32(scale))


@pytest.fixture(params=FORMS)
def stored(request, tmp_path):
    def store(model, name):
        path = tmp_path / f"{name}.onnx"
        if request.param == "onnx in memory":
            return model
        is_external = request.param == "external"
        onnx.save(model, path, save_as_external_data=is_external, location=f"{name}.data", size_threshold=64)
        if request.param in ("onnx", "external"):
            return path
        if request.param == "ov in memory":
            return ov.Core().read_model(path)
        ov.save_model(ov.Core().read_model(path), path.with_suffix(".xml"), compress_to_fp16="f16" in request.param)
        return path.with_suffix(".xml")

    return store


@pytest.mark.parametrize("kind", ["Add", "Sub", "Mul", "Div"])
def test_round_scalar_is_a_setting_and_a_learned_one_is_not(kind, stored, export):
    eighth, eight, learned, retrained = (
        stored(model_of(f"{kind} x c y", c=np.float32(number)), f"m{at}")
        for at, number in enumerate([0.125, 8, 0.7312345, 0.6871234])
    )
    assert "0.125 → 8" in str(diff(export(eighth), eight))
    assert not diff(export(eighth), eighth)
    assert not diff(export(learned), retrained)
    assert "0.73" not in export(learned).read_text()


def test_round_scales_and_zero_points_of_a_written_out_quantizer_are_no_settings(export):
    def calibrated(scale, zero):
        steps = "Div x s a", "Round a b", "Add b z c", "Cast c d", "Cast d e", "Sub e z f", "Mul f s y"
        model = model_of(*steps, s=np.float32(scale), z=np.float32(zero))
        for node, kind in zip(model.graph.node[3:5], (TensorProto.UINT8, TensorProto.FLOAT), strict=True):
            node.attribute.append(helper.make_attribute("to", kind))
        return export(model).read_bytes()

    assert calibrated(0.25, 117) == calibrated(0.125, 131)


def test_factor_of_an_inverted_mask_is_a_setting():
    old, new = (model_of("Sub one x a", "Mul a c y", one=np.float32(1), c=np.float32(c)) for c in (-10000, -1))
    assert "-10000 → -1" in str(diff(old, new))


@pytest.mark.parametrize("kind", ["f16", "bf16", "f64"])
@pytest.mark.parametrize(("odd", "found"), [(np.nan, ["NaN"]), (-np.inf, ["minus infinity"]), (-60000, [])])
def test_each_float_type_is_read_to_its_last_number(kind, odd, found):
    numbers = np.ones((8, 999), "f4")
    numbers[-1, -1] = odd
    bits = (numbers.view("u4") >> 16).astype("u2") if kind == "bf16" else numbers.astype(f"f{int(kind[1:]) // 8}")
    weight = ov.op.Constant(ov.Tensor(bits, ov.Shape([8, 999]), getattr(ov.Type, kind)))
    x = opset13.parameter([1, 8], getattr(ov.Type, kind))
    model = ov.Model([opset13.matmul(x, weight, False, False)], [x])
    assert [failure["found"] for failure in check(model, static_shapes=True).failures] == found


# Saving in f16 replaces these numbers by finite ones.
@pytest.mark.parametrize("stored", FORMS[:-1], indirect=True)
@pytest.mark.parametrize("odd", [np.nan, np.inf, -np.inf])
def test_weight_that_is_not_finite_fails_both_gates(odd, stored, export):
    sound, retrained, ruined = (
        stored(model_of("MatMul x w y", w=numbers), f"m{at}")
        for at, numbers in enumerate([weights(), weights(1), weights(odd=odd)])
    )
    assert str(diff(export(sound), retrained)) == "No difference in the graph"
    assert check(retrained, static_shapes=True)
    assert diff(export(sound), ruined).changed[0]["changes"][0]["what"] == "numbers"
    assert diff(ruined, ruined)
    assert [failure["rule"] for failure in check(ruined, static_shapes=True).failures] == ["sound_weights"]


def test_masks_and_open_bounds_are_no_fault(stored):
    mask, least = np.triu(np.full((8, 8), -np.inf, "f4"), 1), np.full((8, 8), np.finfo("f4").min)
    steps = "MatMul x w a", "Add a mask b", "Add b least c", "Min c top y"
    model = stored(model_of(*steps, w=weights(), mask=mask, least=least, top=np.float32(np.inf)), "masked")
    assert check(model, static_shapes=True)
    assert not diff(model, model)


@pytest.mark.parametrize("scale", [np.nan, 0, [1, 1, 0, 1, 1, 1, 1, 1]])
def test_scale_of_nan_or_zero_fails_both_gates(scale, stored):
    sound = stored(dequantized(np.full(np.shape(scale), 0.0123)), "sound")
    assert not diff(sound, stored(dequantized(np.full(np.shape(scale), 0.0345)), "recalibrated"))
    assert check(sound, no_float=True)
    ruined = stored(dequantized(scale), "ruined")
    assert diff(sound, ruined)
    assert not check(ruined, no_float=True)


def test_zero_scale_of_a_pruned_channel_is_no_fault(stored):
    assert check(stored(dequantized([1, 1, 0, 1, 1, 1, 1, 1], dead_column=True), "pruned"), no_float=True)


def test_zero_scale_of_an_activation_fails(stored):
    def quantized(scale):
        steps = "QuantizeLinear x s z q", "DequantizeLinear q s z d", "MatMul d w y"
        return stored(model_of(*steps, s=np.float32(scale), z=np.uint8(3), w=weights()), f"m{scale}")

    assert check(quantized(1), static_shapes=True)
    assert not check(quantized(0), static_shapes=True)


@pytest.mark.parametrize("per_channel", [False, True])
def test_seven_bits_are_a_part_of_the_scheme(per_channel, tmp_path, export):
    def quantized(seed, reduce_range):
        folder = tmp_path / f"{seed}{reduce_range}"
        folder.mkdir()
        return onnx_zoo.static(onnx_zoo.mlp(seed), folder, reduce_range=reduce_range, per_channel=per_channel)

    seven, eight = quantized(0, True), quantized(0, False)
    assert "7 → 8" in str(diff(export(seven), eight))
    assert diff(seven, eight, only_quantization=True)
    assert not diff(export(seven), quantized(1, True))
    assert not diff(export(eight), quantized(1, False))


@pytest.mark.parametrize("size", [0, 100, None])
def test_lost_external_data_is_an_error_for_gates_alone(size, tmp_path, export):
    path = tmp_path / "model.onnx"
    onnx.save(dequantized(0.1), path, save_as_external_data=True, location="model.data", size_threshold=0)
    assert check(path, no_float=True)
    if size is None:
        os.remove(tmp_path / "model.data")
    else:
        os.truncate(tmp_path / "model.data", size // 2)
    expected = export(path)
    for gate in lambda: check(path, no_float=True), lambda: diff(expected, path):
        with pytest.raises(ExportError, match="external data"):
            gate()


def test_short_bin_is_an_error_and_so_is_a_missing_one_against_settings(tmp_path, export):
    path = shutil.copy(saved.DEMO_INT8, tmp_path)
    assert not diff(path, path)
    assert "no .bin" in str(check(path, no_float=True))
    with pytest.raises(ExportError, match=r"no \.bin"):
        diff(export(saved.DEMO_INT8), path)
    (tmp_path / "demo_int8.bin").write_bytes(saved.DEMO_INT8.with_suffix(".bin").read_bytes()[:-9])
    for gate in lambda: check(path, no_float=True), lambda: diff(path, path):
        with pytest.raises(ExportError, match="cut short"):
            gate()


def test_rule_that_saw_no_layer_is_an_error_unless_all_were_allowed():
    for rule in {"no_float": True}, {"max_weights": "1MB"}:
        with pytest.raises(ExportError, match="saw no layer"):
            check(model_of("Relu x y"), **rule)
    assert check(model_of("MatMul x w y", w=weights()), no_float=True, allow="y")


def test_forbid_on_a_folded_export_is_an_error_or_the_models_answer(export):
    with pytest.raises(ExportError, match="folded"):
        check(export(saved.DEMO_INT8), forbid="Convert")
    assert not check(export(saved.DEMO_INT8, fold=False, include_fq_params=True), forbid="Convert")
    assert check(export(saved.DEMO_INT8), forbid="NonZero")


def test_diff_of_folders_compares_the_models_below_the_one_on_top(tmp_path):
    for name, kind in ("old", "Relu"), ("same", "Relu"), ("new", "Tanh"):
        (tmp_path / name / "below").mkdir(parents=True)
        onnx.save(model_of("Relu x y"), tmp_path / name / "top.onnx")
        onnx.save(model_of(f"{kind} x y"), tmp_path / name / "below" / "model.onnx")
    assert not diff(tmp_path / "old", tmp_path / "same")
    assert diff(tmp_path / "old", tmp_path / "new").models["below/model"]


def test_scalar_in_external_data_is_compared(tmp_path):
    for name, factor in ("a", 0.125), ("b", 8):
        model = model_of("Mul x c y", c=np.float32(factor))
        onnx.save(model, tmp_path / f"{name}.onnx", save_as_external_data=True, location=name, size_threshold=0)
    assert "0.125 → 8" in str(diff(tmp_path / "a.onnx", tmp_path / "b.onnx"))


@pytest.mark.parametrize("is_delegated", [False, True])
def test_scalar_in_a_pte_file_is_a_setting(is_delegated, tmp_path, export):
    import torch
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
    from executorch.exir import to_edge_transform_and_lower

    def written(factor):
        program = torch.export.export(torch.fx.symbolic_trace(lambda x: x.relu() * factor), (torch.ones(2, 8),))
        lowered = to_edge_transform_and_lower(program, partitioner=[XnnpackPartitioner()] * is_delegated)
        (tmp_path / f"{factor}.pte").write_bytes(lowered.to_executorch().buffer)
        return tmp_path / f"{factor}.pte"

    eighth = written(0.125)
    assert not diff(export(eighth), eighth)
    assert "0.125 → 8" in str(diff(export(eighth), written(8.0)))


@pytest.mark.parametrize("form", ["module", "program", "file"])
def test_numbers_of_pytorch_models(form, tmp_path):
    import torch

    class Scaled(torch.nn.Linear):
        def forward(self, x):
            return super().forward(x) * self.factor

    example = torch.ones(2, 8)

    def source(factor, odd=None):
        module = Scaled(8, 8)
        module.weight.data = torch.from_numpy(weights(odd=odd))
        module.register_buffer("factor", torch.tensor(factor))
        if form == "module":
            return module
        program = torch.export.export(module, (example,))
        if form == "program":
            return program
        torch.export.save(program, tmp_path / f"{factor}{odd}.pt2")
        return tmp_path / f"{factor}{odd}.pt2"

    sound = source(0.125)
    assert not diff(sound, source(0.125, odd=3), example_input=example)
    assert "0.125 → 8" in str(diff(sound, source(8.0), example_input=example))
    assert "NaN" in str(diff(sound, source(0.125, odd=np.nan), example_input=example))
