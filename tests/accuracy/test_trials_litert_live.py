"""The trials of Google's quantizer: the printed code is pasted and run, and the interpreter measures its model."""

import pytest
from ai_edge_quantizer.qtyping import QuantGranularity

import netron_export
from netron_export.accuracy.analysis import Analysis
from tests import tflite_zoo as zoo
from tests.accuracy import litert_cases as cases
from tests.accuracy.litert_cases import SAMPLES, db, twin

pytestmark = pytest.mark.newest
BY_TENSOR = QuantGranularity.TENSORWISE


@pytest.fixture
def made_by(tmp_path):
    def run(code, original):
        (tmp_path / "float.tflite").write_bytes(original)
        exec(code, namespace := {})
        model = namespace["quantize"](tmp_path / "float.tflite", SAMPLES)
        assert (tmp_path / "float.tflite").read_bytes() == original
        return model

    return run


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"float_ends": True, "activation_num_bits": 16},
        {"weight_granularity": BY_TENSOR, "in_float": ("block/add", "head/hidden")},
        {"config": "dynamic", "in_float": ("stem/conv",)},
        {"config": "dynamic", "num_bits": 4, "granularity": QuantGranularity.BLOCKWISE_32},
        {"config": "weight_only", "num_bits": 4},
    ],
    ids=str,
)
def test_the_recovered_recipe_gives_the_model_again(options, made_by):
    quantized = twin(**options, averaged=True)
    analysis = Analysis(zoo.cnn(), quantized, SAMPLES, "db")
    toolkit = analysis.toolkit
    assert toolkit.name == f"add_{options.get('config', 'static')}_config"
    assert made_by(toolkit.code(toolkit.recipe(analysis.quantization)), zoo.cnn()) == quantized


def planted(name):
    if name == "calibration":
        return zoo.cnn(), twin(widen="block/depthwise"), "calibration", "block/pointwise"
    if name == "clipping":
        return zoo.cnn(), twin(averaged=True), "calibration", None
    if name == "rounding":
        return zoo.cnn(), twin("dynamic", num_bits=4), "rounding", None
    original = cases.with_uneven_channels(name)
    return original, cases.quantized(original, "weight_only", granularity=BY_TENSOR), "per_tensor", name


@pytest.mark.parametrize("name", ["calibration", "clipping", "rounding", "block/depthwise", "head/hidden"])
def test_a_planted_fault_comes_first_and_the_advised_code_mends_it(name, made_by):
    original, quantized, cause, layer = planted(name)
    report = netron_export.blame(original, quantized, SAMPLES)
    facts = report.to_dict()
    assert facts["not_measured"] == [] and [trial for trial in report.trials if trial.get("error")] == []
    assert facts["causes"][0]["cause"] == cause
    assert layer in (None, facts["causes"][0]["layers"][0])
    assert db(original, made_by(report.trials[0]["code"], original)) > db(original, quantized) + 6


def test_a_converters_model_without_a_signature_is_tried_with_this_quantizer(made_by):
    original = cases.as_from_a_converter(zoo.cnn())
    quantized = cases.as_from_a_converter(twin(widen="block/depthwise"), b"_int8")
    report = netron_export.blame(original, quantized, SAMPLES)
    assert "does not say which toolkit made it, so the trials use" in " ".join(str(report).split())
    assert db(original, made_by(report.trials[0]["code"], original)) > db(original, quantized) + 6


def test_a_layer_is_left_out_by_its_whole_name_and_the_output_stays_integers(made_by):
    name, model = "logits\"'\n]) + (.*\\ {x}", zoo.unpacked(zoo.cnn())
    model.subgraphs[0].tensors[-1].name = name.encode()
    original = zoo.packed(model)
    analysis = Analysis(original, cases.quantized(original), SAMPLES, "db")
    toolkit, recipe = analysis.toolkit, analysis.toolkit.recipe(analysis.quantization)
    [setting] = toolkit.leaving_out([name], recipe, analysis.quantization)
    made = made_by(toolkit.code({**recipe, **setting.arguments}), original)
    assert [layer for layer, kind in cases.kernels(made).items() if kind == zoo.TYPES.FLOAT32] == [name]
    graph = zoo.unpacked(made).subgraphs[0]
    assert graph.tensors[graph.outputs[0]].type == zoo.TYPES.INT8


@pytest.mark.parametrize("threshold", [12, 30, 46])
def test_tune_meets_its_threshold(threshold, made_by):
    report = netron_export.tune(zoo.cnn(), SAMPLES, threshold=threshold)
    assert report.met and [trial for trial in report.trials if trial.get("error")] == []
    assert len(report.model) < len(zoo.cnn())
    assert netron_export.summarize(report.model).to_dict()["total_bytes"] == report.to_dict()["bytes"]
    for model in report.model, made_by(report.code, zoo.cnn()):
        assert db(zoo.cnn(), model) > threshold - 1.5  # it was judged on a third of these samples
