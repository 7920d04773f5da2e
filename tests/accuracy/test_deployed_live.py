"""Does what "Turn that off with ..." says, with the real runtime, and measures the result."""

import ast
import re

import onnxruntime
import openvino as ov
import pytest

from tests import onnx_zoo
from tests.accuracy import apart, faults, judging


def printed_settings(report):
    return re.findall(r"Turn that off with (.*)\.$", str(report), re.MULTILINE)


def keywords_of(setting):
    call = ast.parse(setting, mode="eval").body
    return {keyword.arg: ast.literal_eval(keyword.value) for keyword in call.keywords}


def run_openvino(case, settings):
    config = {}
    for setting in settings:
        assert setting.startswith("compile_model(")
        config.update(keywords_of(setting)["config"])
    program = ov.Core().compile_model(case.quantized, "CPU", config=config)
    return [program(sample).to_tuple() for sample in case.samples]


def run_onnx_runtime(case, settings):
    model, options, keywords = case.quantized, onnxruntime.SessionOptions(), {}
    for setting in settings:
        if setting.startswith("MatMulNBitsQuantizer("):
            model = case.quantize(**keywords_of(setting))
        elif setting.startswith("InferenceSession("):
            keywords.update(keywords_of(setting))
        else:
            exec(setting, {"SessionOptions": options, **onnxruntime.GraphOptimizationLevel.__members__})
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"], **keywords)
    return [session.run(None, sample) for sample in case.samples]


def assert_the_settings_give_the_models_own_figure(case, report):
    """Above 40 dB all figures count alike. Where no setting is printed, the defaults must do as well."""
    run = run_openvino if case.is_openvino else run_onnx_runtime
    settings, promised = printed_settings(report), min(report.to_dict()["output_db"], 40)
    measured = min(apart.decibels(case.expected, run(case, settings)), 40)
    assert measured > promised - 3, str(report)
    if settings:
        assert measured == pytest.approx(promised, abs=judging.TOLERANCE_DB), str(report)
        assert case.deployed_db(case.quantized) < promised - 3


@judging.each_case(["outlier_inputs_openvino", "saturating", "saturating_openvino"])
def test_the_printed_settings_bring_back_the_models_own_figure(name):
    case, report = faults.case(name), judging.blamed(name)
    if case.deployed_db(case.quantized) is None:  # seen for 4-bit weights where oneDNN is held to AVX2
        assert "cannot run the model on this processor" in str(report)
    else:
        assert_the_settings_give_the_models_own_figure(case, report)


@pytest.mark.newest
def test_quantizing_with_the_printed_accuracy_level_brings_back_the_models_own_figure():
    """ONNX Runtime narrows these inputs with or without VNNI, so here a setting is always printed."""
    net = onnx_zoo.Net([faults.ROWS, 64])
    matrix = faults.weight(net, 64, 64)
    matrix[::32] = 0
    model = faults.finished(net, [net("MatMul", "x", matrix, name="fc")])
    samples = faults.normal_samples(model)
    for sample in samples:
        sample["x"][:, ::32] = 500
    case = faults.Case(model, samples, faults.NBITS, {"accuracy_level": 4})

    report = judging.blame(case)

    assert printed_settings(report) == ["MatMulNBitsQuantizer(..., accuracy_level=0)"]
    assert report.to_dict()["deployed_reason"]
    assert judging.agree(report.to_dict()["deployed_db"], case.deployed_db(case.quantized))
    assert_the_settings_give_the_models_own_figure(case, report)
