"""The trials of ONNX Runtime's quantizers: the printed code is pasted and run, and its model is measured apart."""

import copy
import os
import tempfile
from dataclasses import replace

import numpy as np
import onnx
import pytest
from onnxruntime.quantization import QuantFormat, QuantType

import netron_export
from netron_export import backends
from netron_export.accuracy.analysis import Analysis
from netron_export.toolkits import onnxruntime as toolkits
from netron_export.toolkits.base import NARROWED, Fault
from netron_export.toolkits.recipe import merged
from tests import onnx_zoo
from tests.accuracy import faults, judging, trying

newest = pytest.mark.newest
HOSTILE = "fc3\"'\n]); raise SystemExit # \\ {folder}"


def varied(name, toolkit=None, **options):
    case = faults.case(name)
    return replace(case, toolkit=toolkit or case.toolkit, options={**case.options, **options})


def with_algorithm(name, **arguments):
    from onnxruntime.quantization import matmul_nbits_quantizer

    return varied("nbits", algo_config=getattr(matmul_nbits_quantizer, name)(**arguments))


def odd_columns(**options):
    """No block size divides the 80 rows of its weights, and its ReduceMean changes with the opset."""
    net = onnx_zoo.Net([faults.ROWS, 80])
    x = net("MatMul", "x", faults.weight(net, 80, 80), name="fc0")
    x = net("Sub", x, net("ReduceMean", x, name="mean", axes=[-1]), name="centered")
    model = faults.finished(net, [net("MatMul", x, faults.weight(net, 80, 80), name="fc1")])
    return faults.Case(model, faults.normal_samples(model), faults.NBITS, {"block_size": 128, **options})


def recovered(case):
    analysis = Analysis(case.original, case.quantized, case.samples, "db")
    toolkit = analysis.trial_toolkit
    return toolkit, toolkit.recipe(analysis.quantization), analysis.quantization


def made_by(code, case):
    before = case.original.SerializeToString()
    model = trying.pasted(code)(case.original, case.samples)
    assert case.original.SerializeToString() == before
    return model


def changed(case, cause, mostly=""):
    """Return the model of each setting against a cause, by the setting's words."""
    toolkit, recipe, models = recovered(case)
    settings = toolkit.settings(Fault(cause, [], models.layers, mostly), recipe, models)
    return {one.text: made_by(toolkit.code(merged(recipe, one.arguments)), case) for one in settings}


def operators(model):
    return sorted(node.op_type for node in model.graph.node)


def blamed(case):
    return netron_export.blame(case.original, case.quantized, case.samples).to_dict()


RECIPES = {
    "static": lambda: varied("sound", activation_type=QuantType.QInt8),
    "static_by_channel": lambda: varied("gemm_qdq", per_channel=True, reduce_range=True),
    "static_unsigned": lambda: varied("gemm_qdq", weight_type=QuantType.QUInt8),
    "static_16_bits": lambda: varied(
        "sound", activation_type=QuantType.QUInt16, extra_options={"UseQDQContribOps": True}
    ),
    "static_left_out": lambda: varied("gemm_qdq", nodes_to_exclude=["fc1", "fc4"]),
    "static_concat_left_out": lambda: varied("boxes_concat", nodes_to_exclude=["concat"]),
    "static_types": lambda: varied("mask_100_in_float"),
    "static_products_and_relu": lambda: varied("sound", op_types_to_quantize=["MatMul"]),
    "static_float_outputs": lambda: varied(
        "mask_100_in_float", extra_options={"OpTypesToExcludeOutputQuantization": ["MatMul"]}
    ),
    "static_pre_processed": lambda: varied("pre_processed_batch_norm"),
    "static_nameless": lambda: varied("unnamed_qdq"),
    **{
        f"static_{key}": lambda key=key, value=value: varied("gemm_qdq", extra_options={key: value})
        for key, value in {
            "ActivationSymmetric": True,
            "CalibTensorRangeSymmetric": True,
            "QDQKeepRemovableActivations": True,
            "WeightSymmetric": False,
            "AddQDQPairToWeight": True,
            "QuantizeBias": False,
        }.items()
    },
    "qoperator": lambda: varied("opset_11_per_channel", nodes_to_exclude=["fc2"]),
    "qoperator_types": lambda: varied("boxes_concat", form="QOperator", op_types_to_quantize=["Conv"]),
    "dynamic": lambda: varied("gemm_dynamic", per_channel=True, reduce_range=True, nodes_to_exclude=["fc1_MatMul"]),
    "dynamic_unsigned": lambda: varied("tied", weight_type=QuantType.QUInt8),
    "dynamic_all_products": lambda: varied("mask_100", faults.DYNAMIC, extra_options={"MatMulConstBOnly": False}),
    "nbits": lambda: varied("nbits", block_size=16, is_symmetric=True, accuracy_level=4, nodes_to_exclude=["fc1"]),
    "nbits_8": lambda: varied("nbits", bits=8),
    "nbits_qdq": lambda: varied("nbits", quant_format=QuantFormat.QDQ),
    "nbits_table": lambda: varied("tied", faults.NBITS, op_types_to_quantize=("MatMul", "Gather")),
    "nbits_rtn": lambda: with_algorithm("RTNWeightOnlyQuantConfig"),
    "nbits_hqq": lambda: with_algorithm("HQQWeightOnlyQuantConfig", block_size=32),
    "f16": lambda: varied("fitting_f16", node_block_list=["wi1", "act1"]),
    "f16_clamped": lambda: varied("fitting_f16", max_finite_val=1.5, min_positive_val=1e-2),
}


@pytest.mark.parametrize("name", [pytest.param(name, marks=[newest] * ("nbits" in name)) for name in RECIPES])
def test_recovered_recipe_makes_the_same_model(name):
    case = RECIPES[name]()
    toolkit, recipe, _ = recovered(case)
    assert toolkit.name == case.toolkit.name
    again = made_by(toolkit.code(recipe), case)
    assert operators(again) == operators(case.quantized)
    assert case.output_db(again) == pytest.approx(case.output_db(case.quantized), abs=0.01)


def test_defaults_and_steps_that_are_not_needed_stay_out_of_the_code():
    toolkit, recipe, _ = recovered(RECIPES["static"]())
    code = toolkit.code(recipe)
    for word in ("per_channel", "QuantType", "extra_options", "nodes_to_exclude", "deepcopy", "convert_version"):
        assert word not in code


@pytest.mark.parametrize(
    ("name", "remedy"),
    [
        ("gemm_dynamic", {"per_channel": True}),
        ("unnamed_qdq", {"per_channel": True}),
        ("opset_11", {"per_channel": True}),
        ("boxes_concat", {"nodes_to_exclude": ["concat"]}),
        ("mask_10000", {"op_types_to_quantize": ["MatMul"]}),
        pytest.param("nbits", {"bits": 8}, marks=newest),
    ],
)
def test_best_trial_reaches_its_figure_and_is_as_good_as_the_known_remedy(name, remedy):
    case = faults.case(name)
    found = blamed(case)
    assert found["reproduced"]
    best = found["trials"][0]
    measured = trying.worse_db(case, made_by(best["code"], case))
    # Calibrated on all samples, it clips none of them, and may do better than on unseen ones.
    assert measured > best["output_db"] - judging.TOLERANCE_DB
    assert measured > trying.worse_db(case, case.quantized)
    assert measured > trying.worse_db(case, case.quantize(**remedy)) - 3


def test_code_against_an_overflow_runs_in_a_new_process(tmp_path):
    case = faults.case("overflow")
    best = blamed(case)["trials"][0]
    model = trying.in_a_new_process(best["code"], case.original, case.samples, tmp_path)
    onnx.checker.check_model(model)
    assert case.output_db(model) > 40
    assert model.ByteSize() < case.original.ByteSize()


def test_static_code_runs_in_a_new_process_and_leaves_no_file(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", scratch := tempfile.mkdtemp(dir=tmp_path))
    case = varied("pre_processed_2d")
    toolkit, recipe, _ = recovered(case)
    model = trying.in_a_new_process(toolkit.code(recipe), case.original, case.samples, tmp_path)
    assert operators(model) == operators(case.quantized)
    assert {path.name for path in tmp_path.iterdir() if path.is_file()} == {"float.onnx", "samples.pickle", "made.onnx"}
    assert not [name for name in os.listdir(scratch) if name.startswith(("tmp", "ort.", "pre."))]


def float_layers(model):
    return len(netron_export.summarize(model).to_dict()["float_layers"])


def without_worst(case):
    analysis = Analysis(case.original, case.quantized, case.samples, "db")
    toolkit, models = analysis.toolkit, analysis.quantization
    recipe = toolkit.recipe(models)
    (setting,) = toolkit.leaving_out([analysis.layers[0].toolkit_name], recipe, models)
    return made_by(toolkit.code(merged(recipe, setting.arguments)), case)


def test_leaving_out_adds_to_the_list_that_the_model_had():
    case = varied("gemm_dynamic", nodes_to_exclude=["fc1_MatMul"])
    by_hand = case.quantize(nodes_to_exclude=["fc1_MatMul", "fc3_MatMul"])
    assert case.output_db(without_worst(case)) == pytest.approx(case.output_db(by_hand), abs=0.01)


@pytest.mark.parametrize("name", ["unnamed_dynamic", "unnamed_qoperator", "unnamed_qdq"])
def test_nameless_layer_can_be_left_out(name):
    assert float_layers(without_worst(faults.case(name))) == 1


def test_name_of_a_layer_stays_text():
    model = copy.deepcopy(faults.case("opset_11").original)
    next(node for node in model.graph.node if node.name == "fc3").name = HOSTILE
    made = without_worst(replace(faults.case("opset_11"), original=model))
    assert [node.name for node in made.graph.node if node.op_type == "MatMul"] == [HOSTILE]


def test_qdq_by_channel_raises_an_old_opset():
    case = faults.uneven(layer="MatMul", opset=11)
    assert case.output_db(changed(case, "per_tensor")["per_channel=True"]) > case.output_db(case.quantized) + 6


def tiny_filter(**options):
    """One filter is so small that its bias, in units of its scale, passes 32 bits."""
    net = onnx_zoo.Net([1, 8, 6, 6])
    kernel = faults.filters(net, 8, 8)
    kernel[0] *= 1e-7
    model = faults.finished(net, [net("Conv", "x", kernel, np.full(8, 3, np.float32), name="conv")])
    return faults.Case(model, faults.normal_samples(model), faults.STATIC, {"per_channel": True, **options})


@pytest.mark.parametrize(
    ("cause", "build"),
    [
        pytest.param("bias", lambda: tiny_filter(weight_type=QuantType.QUInt8), marks=newest),
        ("lost_activation", lambda: varied("sound", extra_options={"CalibTensorRangeSymmetric": True})),
        ("clamped", lambda: varied("fitting_f16", max_finite_val=0.3)),
    ],
)
def test_every_setting_against_a_cause_mends_it(cause, build):
    case = build()
    models = changed(case, cause).values()
    assert models
    for model in models:
        assert case.output_db(model) > case.output_db(case.quantized) + 10


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_settings_against_outliers_run_in_either_format(form):
    case = varied("outlier_channel", form=form)
    dbs = {words: case.output_db(model) for words, model in changed(case, "outliers").items()}
    assert len(dbs) == 3
    assert dbs["16-bit activations"] > case.output_db(case.quantized) + 10


@pytest.mark.parametrize("name", ["saturating", "gemm_dynamic"])
def test_settings_against_saturation_deploy_as_written(name):
    case = varied(name, per_channel=True)
    models = changed(case, "saturation")
    assert len(models) == 2
    for model in models.values():
        assert judging.agree(case.deployed_db(model), case.output_db(model))


@newest
@pytest.mark.parametrize(
    "build",
    [
        odd_columns,
        lambda: varied("nbits", quant_format=QuantFormat.QDQ, block_size=64),
        lambda: with_algorithm("HQQWeightOnlyQuantConfig", block_size=64),
        lambda: with_algorithm("RTNWeightOnlyQuantConfig"),
    ],
    ids=["odd_columns", "qdq", "hqq", "rtn"],
)
def test_smaller_blocks_and_8_bits_are_heard(build):
    case = build()
    smaller, wider = changed(case, "rounding").values()
    assert float_layers(smaller) == float_layers(wider) == 0
    assert case.output_db(case.quantized) < case.output_db(smaller) < case.output_db(wider) - 10


@newest
@pytest.mark.parametrize("options", [{"accuracy_level": 4}, {"quant_format": QuantFormat.QDQ}], ids=["level", "qdq"])
def test_inputs_of_4_bit_weights_are_no_longer_narrowed(options):
    outliers = faults.case("outlier_inputs_openvino")
    net = onnx_zoo.Net([faults.ROWS, 64])
    matrix = faults.weight(net, 64, 64)
    matrix[::32] = 0
    model = faults.finished(net, [net("MatMul", "x", matrix, name="fc")])
    case = faults.Case(model, outliers.samples, faults.NBITS, {"is_symmetric": True, **options})
    (wide,) = changed(case, "outliers", NARROWED).values()
    assert judging.agree(case.deployed_db(wide), case.output_db(case.quantize(accuracy_level=0)))
    assert case.deployed_db(wide) > case.deployed_db(case.quantized) + 6


def test_quantize_static_stands_in_for_an_unknown_quantizer():
    case = faults.case("gemm_qdq")
    stranger = copy.deepcopy(case.quantized)
    stranger.producer_name = "other"
    for number, node in enumerate(stranger.graph.node):
        node.name = f"node{number}" if "Linear" in node.op_type else node.name
    best = netron_export.blame(case.original, stranger, case.samples).to_dict()["trials"][0]
    assert "quantize_static(" in best["code"]
    assert trying.worse_db(case, made_by(best["code"], case)) > trying.worse_db(case, stranger) + 6


def test_model_that_needs_external_data_comes_back_whole():
    case = faults.case("gemm_qdq")
    toolkit, recipe, _ = recovered(case)
    model = made_by(toolkit.code({**recipe, "use_external_data_format": True}), case)
    assert case.output_db(model) == pytest.approx(case.output_db(case.quantized), abs=0.01)


def starts(case):
    reference = backends.load(case.original, None)
    every = toolkits.NBits(), toolkits.Dynamic(), toolkits.Static(), toolkits.Float16()
    return {toolkit.name: toolkit.code(start.arguments) for toolkit in every for start in toolkit.starts(reference)}


@newest
def test_every_start_gives_a_smaller_model_that_works():
    case = odd_columns()
    codes = starts(case)
    assert len(codes) == 4
    for code in codes.values():
        model = made_by(code, case)
        assert model.ByteSize() < 0.6 * case.original.ByteSize()
        assert case.output_db(model) > 15


@newest
def test_4_bit_start_takes_a_large_table_too():
    net = onnx_zoo.Net([faults.ROWS], input_type=onnx.TensorProto.INT64)
    x = net("MatMul", net("Gather", net.floats(256, 64), "x", name="embed"), faults.weight(net, 64, 64), name="fc")
    model = faults.finished(net, [net("Sub", x, net("ReduceMean", x, name="mean", axes=[-1]), name="centered")])
    case = faults.Case(model, [{"x": np.arange(faults.ROWS)}], faults.NBITS)
    made = made_by(starts(case)["MatMulNBitsQuantizer"], case)
    assert made.ByteSize() < model.ByteSize() / 4
    assert case.output_db(made) > 15


def test_cnn_starts_from_static_with_its_norms_folded():
    case = faults.case("pre_processed_batch_norm")
    codes = starts(case)
    assert list(codes) == ["quantize_static", "convert_float_to_float16"]
    assert "BatchNormalization" not in operators(made_by(codes["quantize_static"], case))
