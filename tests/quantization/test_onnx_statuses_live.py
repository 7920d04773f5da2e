import numpy as np
import onnx
import onnxruntime
import openvino as ov
import pytest

from netron_export import diff, summarize
from tests import onnx_zoo
from tests.onnx_zoo import MICROSOFT, Net


def facts(model, *keys):
    found = summarize(model).to_dict()
    return tuple(found[key] for key in keys)


def n_bits(model, **options):
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantizer = MatMulNBitsQuantizer(model, block_size=16, **options)
    quantizer.process()
    return quantizer.model.model


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
@pytest.mark.parametrize("is_optimized", [False, True])
def test_static_quantization_keeps_the_parameters_and_marks_the_add(form, is_optimized, tmp_path):
    model = onnx_zoo.static(onnx_zoo.residual(), tmp_path, form)
    if is_optimized:
        options = onnxruntime.SessionOptions()
        model = options.optimized_model_filepath = str(tmp_path / "optimized.onnx")
        onnxruntime.InferenceSession(str(tmp_path / "static.onnx"), options)
    statuses, parameters, activations = facts(model, "statuses", "parameters", "activations")
    assert (statuses, parameters) == ({"W8A8": 3}, 54)
    assert [(found["type"].removeprefix("QLinear"), found["activation_bits"]) for found in activations] == [("Add", 8)]


def test_dynamic_quantization_marks_nothing_but_the_layers(tmp_path):
    model = onnx_zoo.dynamic(onnx_zoo.gemms(), tmp_path)
    assert facts(model, "statuses", "parameters", "activations") == ({"W8A8": 2}, 96 + 12 + 48 + 4, [])


@pytest.mark.newest
@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("is_symmetric", [True, False])
def test_matmul_n_bits_has_its_width_symmetry_and_scale_bytes(bits, is_symmetric):
    model = n_bits(onnx_zoo.mlp(), bits=bits, is_symmetric=is_symmetric)
    stored = sum(onnx.numpy_helper.to_array(tensor).nbytes for tensor in model.graph.initializer)
    assert facts(model, "statuses", "parameters", "total_bytes") == ({f"W{bits} g16": 2}, 64 * 96 + 96 * 8, stored)
    assert {layer["symmetric"] for layer in summarize(model).layers} == {is_symmetric}


@pytest.mark.newest
def test_weight_that_is_reshaped_by_a_computed_shape_keeps_its_layer(tmp_path):
    model = n_bits(onnx_zoo.mlp())
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "batch"
    onnx.save(model, tmp_path / "m.onnx")
    assert [layer["weight_bits"] for layer in summarize(ov.convert_model(tmp_path / "m.onnx")).layers] == [4, 4]


@pytest.mark.parametrize(("quant_type", "number_format"), [(0, "f4e2m1"), (1, "nf4")])
def test_bitsandbytes(quant_type, number_format):
    from onnxruntime.quantization.matmul_bnb4_quantizer import MatMulBnb4Quantizer

    quantizer = MatMulBnb4Quantizer(onnx_zoo.mlp(), quant_type, 32)
    quantizer.process()
    layers = summarize(quantizer.model.model).layers
    assert [(layer["status"], layer["number_format"], layer["parameters"]) for layer in layers] == [
        ("W4 g32", number_format, 64 * 96), ("W4 g32", number_format, 96 * 8),
    ]  # fmt: skip


@pytest.mark.parametrize("bits", [2, 4, 8])
def test_packed_experts_and_tables_count_their_numbers(bits):
    net = Net([5], input_type=onnx.TensorProto.INT64)
    x = net(
        "GatherBlockQuantized",
        net.bytes(10, 4 * bits),
        "x",
        net.floats(10, 2),
        domain=MICROSOFT,
        bits=bits,
        block_size=16,
    )
    experts = [operand for _ in "12" for operand in (net.bytes(3, 32, 4 * bits), net.floats(3, 32), "")]
    net("QMoE", x, x, *experts, domain=MICROSOFT, expert_weight_bits=bits)
    assert facts(net.model(), "statuses", "parameters") == ({f"W{bits}": 1, f"W{bits} g16": 1}, 320 + 2 * 3 * 32 * 32)


@pytest.mark.parametrize("bits", [3, 4, 6])
@pytest.mark.parametrize("style", ["Clip", "QONNX"])
def test_width_that_a_constant_states(bits, style):
    net, scale = Net([1, 8]), np.float32(0.1)

    def narrowed(tensor):
        if style == "QONNX":
            return net("Quant", tensor, scale, np.float32(0), np.float32(bits), domain="qonnx.custom_op.general")
        bounds = np.int8(-(1 << bits - 1)), np.int8((1 << bits - 1) - 1)
        return net(
            "DequantizeLinear",
            net("Clip", net("QuantizeLinear", tensor, scale, np.int8(0)), *bounds),
            scale,
            np.int8(0),
        )

    net("MatMul", narrowed("x"), narrowed(net.floats(8, 4)))
    assert facts(net.model(), "statuses", "activations") == ({f"W{bits}A{bits}": 1}, [])


def test_attention_has_weights_only_in_the_runtimes_domain():
    net = Net([1, 4, 4])
    net("Attention", "x", "x", "x", net.floats(4, 4))
    net("Attention", "x", net.floats(4, 12), net.floats(12), name="fused", domain=MICROSOFT, num_heads=1)
    assert [(layer["name"], layer["status"]) for layer in summarize(net.model()).layers] == [("fused", "float")]


@pytest.mark.parametrize(("op_type", "domain"), [("MatMul", "com.example"), ("MatMulFpQ4", MICROSOFT)])
def test_operator_that_we_cannot_read_is_unknown(op_type, domain):
    net = Net([1, 8])
    net(op_type, "x", net.bytes(8, 8), name="odd", domain=domain)
    assert facts(net.model(), "statuses", "float_layers", "unknown_layers") == ({"unknown": 1}, [], ["odd"])


@pytest.mark.parametrize("flow", ["QDQ", "QOperator", "dynamic"])
def test_other_weights_and_another_calibration_give_the_same_bytes(flow, export, tmp_path):
    def quantized(seed):
        model = onnx_zoo.residual(seed)
        if flow == "dynamic":
            return onnx_zoo.dynamic(model, tmp_path)
        return onnx_zoo.static(model, tmp_path, flow, onnx_zoo.samples(model, seed))

    assert len({export(quantized(seed), include_fq_params=True).read_bytes() for seed in range(4)}) == 1


def test_diff_and_summary_agree_on_what_has_no_weights(tmp_path):
    quantized = onnx_zoo.static(onnx_zoo.residual(), tmp_path)
    changes = {entry["name"]: entry["changes"] for entry in diff(onnx_zoo.residual(), quantized).changed}
    assert changes["sum"] == [{"what": "quantization", "before": "float", "after": "A8"}]
    assert "both" not in changes
