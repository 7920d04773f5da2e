"""Each cause is found where it was planted, and the advice that follows is run with the real quantizer."""

import ast
import json
import os
import re
import subprocess
import sys
from dataclasses import replace
from functools import cache, partial

import nncf
import numpy as np
import pytest
from nncf.quantization.advanced_parameters import QuantizationParameters

import netron_export
from tests import onnx_zoo, zoo
from tests.accuracy import faults, judging, trying
from tests.conftest import ROOT

ONE_SCALE = nncf.AdvancedQuantizationParameters(weights_quantization_params=QuantizationParameters(per_channel=False))


def advised(case):
    """Return the report with its trials, and the model that the code of its advice makes."""
    report = judging.blame(case, trials=True)
    advice = report.to_dict()["advice"]
    assert advice["code"], str(report)
    return report, trying.pasted(advice["code"])(case.original, case.samples)


def calibrated_on(factor, convert=lambda case: case):
    """The toolkit calibrates on samples of another size, unless it is given others."""
    case = convert(faults.sound())

    def run(model, samples, calibration_data_reader=None, calibration_dataset=None, **options):
        given = calibration_data_reader or (calibration_dataset and list(calibration_dataset.get_data()))
        return case.toolkit.run(model, given or [{"x": sample["x"] * factor} for sample in samples], **options)

    return replace(case, toolkit=replace(case.toolkit, run=run))


def joined_before_a_layer():
    """The layer after the Concat weighs the small part up again, so both parts count."""
    net = onnx_zoo.Net([faults.ROWS, 32])
    large = net("MatMul", "x", faults.weight(net, 32, 16) * 200, name="large")
    small = net("MatMul", "x", faults.weight(net, 32, 16), name="small")
    matrix = faults.weight(net, 32, 32)
    matrix[:16] = 0
    model = faults.finished(net, [net("MatMul", net("Concat", large, small, name="concat", axis=1), matrix, name="fc")])
    return faults.Case(model, faults.normal_samples(model), faults.STATIC, {"per_channel": True})


def on_onnx_with_nncf(case):
    return replace(case, toolkit=faults.NNCF, options={})


OWN = {
    "too_wide": partial(calibrated_on, 100),
    "too_wide_openvino": partial(calibrated_on, 100, faults.for_openvino),
    "too_narrow": partial(calibrated_on, 0.2),
    "too_narrow_openvino": partial(calibrated_on, 0.2, faults.for_openvino),
    "one_scale_openvino": lambda: faults.for_openvino(faults.uneven(layer="MatMul"), advanced_parameters=ONE_SCALE),
    "joined": joined_before_a_layer,
    "joined_openvino": lambda: faults.for_openvino(joined_before_a_layer()),
    "sound_dynamic": lambda: replace(faults.sound(), toolkit=faults.DYNAMIC),
    "sound_qoperator": lambda: replace(faults.sound(), options={"form": "QOperator"}),
    "sound_nbits": lambda: replace(faults.sound(), toolkit=faults.NBITS),
    "sound_nncf": lambda: on_onnx_with_nncf(faults.sound()),
    "sound_int4_openvino": lambda: faults.for_openvino(faults.sound(), faults.COMPRESS, **faults.INT4),
}
NEWEST = (*faults.NEWEST, "sound_nbits", "sound_nncf")


@cache
def studied(name):
    case = OWN[name]() if name in OWN else faults.case(name)
    return case, judging.blame(case) if name in OWN else judging.blamed(name)


def of_the_model(report):
    """Whether the kernels add a cause depends on the processor."""
    return [cause for cause in report.causes if cause["cause"] != "saturation"]


def each(*rows):
    marked = [pytest.param(*row, id=row[0], marks=[pytest.mark.newest] * (row[0] in NEWEST)) for row in rows]
    return pytest.mark.parametrize(("name", "cause", "layer"), marked)


@each(
    ("too_wide", "calibration", "fc0"),
    ("too_wide_openvino", "calibration", "fc0"),
    ("too_narrow", "calibration", "fc0"),
    ("too_narrow_openvino", "calibration", "fc0"),
    ("gemm_qdq", "per_tensor", "fc3"),
    ("gemm_dynamic", "per_tensor", "fc3"),
    ("qgemm_alpha", "per_tensor", "fc3"),
    ("pre_processed_batch_norm", "per_tensor", "conv3"),
    ("one_scale_openvino", "per_tensor", "fc3"),
    ("outlier_channel_nncf", "outliers", "fc2"),
    ("outlier_channel_openvino", "outliers", "fc2"),
    ("boxes_concat", "mixed_ranges", "concat"),
    ("boxes_nested", "mixed_ranges", "inner"),
    ("joined", "mixed_ranges", "concat"),
    ("joined_openvino", "mixed_ranges", "concat"),
    ("mask_10000", "mask", "softmax"),
    ("mask_lowest", "mask", "softmax"),
    ("mask_10000_openvino", "rounding", "masked"),  # this mask has a quantizer to itself, which does no harm
    ("mask_lowest_openvino", "mask", "masked"),
    ("nbits", "rounding", "fc3"),
    ("topk_sound", "rounding", "box_head"),
)
def test_planted_cause_comes_first_and_its_setting_helps(name, cause, layer):
    case, report = studied(name)
    first = of_the_model(report)[0]
    assert first["cause"] == cause, str(report)
    assert layer in first["layers"]
    assert re.search(r"\d", first["evidence"])

    tried, mended = advised(case)
    if name == "topk_sound":  # its rows must be paired before they are compared
        after = netron_export.blame(case.original, mended, case.samples, trials=False)
        assert after.to_dict()["output_db"] > report.to_dict()["output_db"] + 3
    else:
        measure = case.output_db if "That figure needs" in str(tried) else partial(trying.worse_db, case)
        assert measure(mended) > measure(case.quantized) + 6


@pytest.mark.newest
@pytest.mark.parametrize(("toolkit", "key"), [(faults.NBITS, "block_size"), (faults.COMPRESS, "group_size")])
def test_smaller_groups_help(toolkit, key):
    net = onnx_zoo.Net([faults.ROWS, 256])
    matrix = faults.weight(net, 256, 32)
    matrix[0] *= 10
    model = faults.finished(net, [net("MatMul", "x", matrix, name="fc")])
    case = faults.Case(model, faults.normal_samples(model), toolkit, {key: 256})
    if toolkit is faults.COMPRESS:
        case = faults.for_openvino(case, toolkit, **{**faults.INT4, key: 256})
    report, _ = advised(case)
    smaller = next(trial for trial in report.trials if trial["setting"].startswith(f"{key}="))
    mended = trying.pasted(smaller["code"])(case.original, case.samples)
    assert case.output_db(mended) > case.output_db(case.quantized) + 3


@each(
    ("overflow", "overflow", "wo1"),
    ("overflow_openvino", "overflow", "wo1"),
    ("outlier_channel", "outliers", "fc2"),
    ("boxes_transpose_openvino", "mixed_ranges", "concat"),
)
def test_repair_helps_against_a_cause_that_is_in_one_layer(name, cause, layer):
    case, report = studied(name)
    first = of_the_model(report)[0]
    assert (first["cause"], first["layers"][0]) == (cause, layer)
    assert case.output_db(report.repaired()) > max(case.output_db(case.quantized), 0) + 6


SOUND = "sound sound_openvino sound_dynamic sound_qoperator sound_nbits sound_nncf sound_int4_openvino awq_openvino"
SOUND += " opset_11_per_channel mask_lowest_in_float threshold_sound topk_sound_openvino"


@each(*[(name, "rounding", None) for name in SOUND.split()])
def test_sound_model_gets_no_cause_but_rounding(name, cause, layer):
    _, report = studied(name)
    expected = [cause] if report.to_dict()["output_db"] < 40 else []
    assert [one["cause"] for one in of_the_model(report)] == expected


@pytest.mark.parametrize("name", judging.on_both_runtimes("fitting_f16"))
def test_model_whose_output_is_fine_gets_no_cause(name):
    assert studied(name)[1].causes == []
    assert "Causes" not in str(studied(name)[1])


def test_mild_fault_that_makes_most_of_the_error_is_named():
    model = zoo.build_model(outlier=300)
    report = netron_export.blame(model, zoo.quantize(model), zoo.calibration_data(), trials=False)
    assert report.to_dict()["output_db"] > 30
    assert [(one["cause"], one["layers"][0]) for one in of_the_model(report)] == [("outliers", "blocks.1.mlp.fc2")]


def test_fault_that_the_output_does_not_feel_is_no_cause():
    net = onnx_zoo.Net([faults.ROWS, 32])
    uneven = faults.weight(net, 32, 32)
    uneven[:, 0] *= 100
    faint = net("Mul", net("MatMul", "x", uneven, name="uneven"), np.float32(1e-5), name="faint")
    main = "x"
    for number in range(4):
        main = net("MatMul", main, faults.weight(net, 32, 32), name=f"fc{number}")
    model = faults.finished(net, [net("Add", main, faint, name="sum")])
    report = judging.blame(faults.Case(model, faults.normal_samples(model), faults.DYNAMIC))
    assert report.layers[0]["name"] == "uneven"
    assert [cause["cause"] for cause in of_the_model(report)] == ["rounding"]


def check_saturation(name):
    case, report = studied(name)
    loses = case.deployed_db(case.quantized) < min(case.output_db(case.quantized), 40) - 3
    assert [cause["cause"] == "saturation" for cause in report.causes[:1]].count(True) == loses, str(report)
    if not loses:
        return ""
    tried, mended = (
        advised(case) if "Quantize again" in str(judging.blame(case, trials=True)) else (report, case.quantized)
    )
    needs = "That figure needs " if tried is not report else ""
    if setting := re.search(needs + r"compile_model\(\.\.\., config=(.*?)\)", str(tried)):
        program = faults.ov.Core().compile_model(mended, "CPU", ast.literal_eval(setting[1]))
        measured = faults.apart.decibels(case.expected, [program(sample).to_tuple() for sample in case.samples])
    else:
        measured = case.deployed_db(mended)
    assert measured > case.deployed_db(case.quantized) + 6
    return tried.to_dict()["advice"]["code"]


@pytest.mark.parametrize("name", judging.on_both_runtimes("saturating"))
def test_saturation_is_named_where_this_processor_has_it(name):
    check_saturation(name)


def test_overflow_fix_helps_on_a_processor_without_vnni():
    code = f"from {__name__} import *; print(check_saturation('saturating_openvino'))"
    environment = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, cwd=ROOT, env=environment)
    assert done.returncode == 0, done.stderr
    assert "OverflowFix.ENABLE" in done.stdout


def test_figure_of_a_lone_fault_is_that_of_the_model_with_only_that_layer_quantized():
    case, report = studied("gemm_dynamic")
    alone = case.output_db(case.quantize(nodes_to_quantize=["fc3_MatMul"]))
    claimed = float(re.search(r"the output has ([\d.]+) dB", report.causes[0]["evidence"])[1])
    assert judging.agree(claimed, alone)


@pytest.mark.parametrize("name", ["too_wide", "mask_10000"])
def test_causes_lead_the_report_and_an_untried_setting_says_so(name):
    _, report = studied(name)
    text, first = str(report), report.causes[0]
    assert text.startswith(f"Causes\n  {first['cause']}")
    assert not report.to_dict()["advice"]["code"]
    assert ("not tried" in text.lower()) == ("quantize_static(" in text)
    assert "more bits" not in text
    assert max(map(len, text.partition("\n\n")[0].splitlines())) <= 120
    for other in report.to_markdown(), report._repr_html_():
        assert other.index("Causes") < other.index("Output")
    assert json.loads(report.to_json())["causes"] == report.causes


@pytest.mark.parametrize("name", judging.on_both_runtimes("too_wide"))
def test_range_holds_the_quantizer_against_the_samples(name):
    case, _ = studied(name)
    first = studied(name)[1]._analysis.ranges["fc0"]
    values = np.array([sample["x"] for sample in case.samples])
    assert (first.samples_low, first.samples_high) == pytest.approx((values.min(), values.max()), rel=0.1)
    assert (first.low, first.high) == pytest.approx((100 * values.min(), 100 * values.max()), rel=0.3)
    assert len(first.histogram) == 32
    assert 8 < np.argmax(first.histogram) < 24


def test_folder_tells_each_cause_with_its_model(tmp_path):
    case, _ = studied("too_wide_openvino")
    for side, model in ("float", case.original), ("int8", case.quantized):
        (tmp_path / side).mkdir()
        for name in "encoder", "decoder":
            zoo.saved(model, tmp_path / side, name)
    np.savez(tmp_path / "encoder.npz", x=np.array([sample["x"] for sample in case.samples]))
    report = netron_export.blame(tmp_path / "float", tmp_path / "int8", tmp_path, trials=False)
    assert ("calibration", "encoder") in [(cause["cause"], cause["model"]) for cause in report.causes]
