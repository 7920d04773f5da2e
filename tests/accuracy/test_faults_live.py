"""Each figure of `blame` on models with a planted fault, against runs that are made without the package."""

import copy
import re
from dataclasses import replace

import numpy as np
import pytest

import netron_export
from tests.accuracy import apart, faults, judging
from tests.accuracy.judging import agree, blamed, each_case, on_both_runtimes

ONNX = [name for name in faults.CASES if not name.endswith("openvino")]
PLANTED = [
    *on_both_runtimes("outlier_channel", "large_negative", "gemm_qdq"),
    *on_both_runtimes("topk_score", "topk_box", "threshold_score", "threshold_box"),
    *"outlier_channel_nncf gemm_dynamic opset_11 qgemm_alpha nbits int4_openvino mixed_ratio_openvino".split(),
    *"pre_processed_2d pre_processed_3d pre_processed_batch_norm shared_weight_dynamic shared_weight_qdq".split(),
]
BOXES = on_both_runtimes(*[f"boxes_{ending}" for ending in faults.ENDINGS])


def own_dbs(name):
    return {layer["name"]: layer["own_db"] for layer in blamed(name).layers}


@each_case(faults.COMPARABLE)
def test_both_figures_are_those_of_the_runtime(name):
    judging.assert_figures_are_true(faults.case(name), blamed(name))


@each_case(faults.COMPARABLE)
def test_saved_repaired_model_keeps_the_forecast(name):
    judging.assert_forecasts_are_kept(faults.case(name), blamed(name), judging.telling_counts(blamed(name)))


@each_case(["awq_openvino", *on_both_runtimes("tied"), "shared_weight_dynamic", "shared_weight_qdq"])
def test_every_step_keeps_the_forecast_where_layers_share_a_scale_or_a_weight(name):
    found = blamed(name)
    assert found.repair
    judging.assert_forecasts_are_kept(faults.case(name), found, range(1, len(found.repair) + 1))


@each_case(ONNX)
def test_repaired_onnx_model_is_valid_and_is_not_quantized_again_on_loading(name):
    for count in judging.telling_counts(blamed(name)) or [0]:
        judging.assert_onnx_runtime_takes_it_as_it_is(blamed(name).repaired(count))


@pytest.mark.newest
def test_onnx_runtime_does_quantize_a_layer_that_was_only_excluded():
    assert apart.weights_quantized_on_loading(faults.case("gemm_qdq").quantize_without(["fc3"])) == 32 * 32


@each_case(PLANTED)
def test_planted_layer_comes_first(name):
    found, guilty = blamed(name), faults.case(name).guilty
    for first in found.layers[0], found.repair[0]:
        assert first["name"].removesuffix("/WithoutBiases") in guilty  # OpenVINO's name for a Gemm's product


@each_case(["unnamed_qdq", "unnamed_qoperator", "unnamed_dynamic"])
def test_one_layer_without_a_name_is_found_and_repaired(name):
    case = faults.case(name)
    assert case.output_db(case.quantized) < 15
    assert case.output_db(blamed(name).repaired(1)) > 25


@each_case(["opset_11_per_channel", "sound", "pre_processed_2d", "pre_processed_3d", "qgemm_alpha"])
def test_sound_layers_are_not_blamed(name):
    guilty = faults.case(name).guilty
    innocent = {layer: ratio for layer, ratio in own_dbs(name).items() if layer not in guilty}
    assert len(innocent) >= 3
    assert min(innocent.values()) > 20, innocent


def test_scale_that_awq_moved_is_no_error():
    assert min(own_dbs("awq_openvino").values()) > 8


def test_order_is_judged_on_samples_that_did_not_find_it():
    facts = blamed("gemm_qdq").to_dict()
    assert (facts["samples"], facts["repair_samples"]) == (12, len(judging.held_out(faults.case("gemm_qdq"))))


@each_case(on_both_runtimes("saturating", "outlier_channel"))
def test_report_shows_the_deployed_figure_and_gives_a_reason_only_when_the_two_part(name):
    case, found = faults.case(name), blamed(name)
    written, deployed = case.output_db(case.quantized), case.deployed_db(case.quantized)
    [shown] = re.findall(r"runs it here +(-?[\d.]+)", str(found))
    assert agree(float(shown), deployed)
    they_part = abs(min(written, 40) - min(deployed, 40)) > 3
    assert (found.to_dict()["deployed_reason"] is not None) == they_part, str(found)


# A final Concat


@each_case(BOXES)
def test_each_part_of_a_final_concat_counts_on_its_own(name):
    case = faults.case(name)
    measured = case.part_dbs(case.quantized)
    claimed = [output["output_db"] for output in blamed(name).to_dict()["outputs"]]
    assert measured[0] > 40
    assert max(measured[1:]) < 1
    assert claimed == pytest.approx(measured, abs=judging.TOLERANCE_DB)


@each_case(BOXES)
def test_advised_repair_brings_back_the_scores_that_a_concat_rounded_to_zero(name):
    assert min(faults.case(name).part_dbs(blamed(name).repaired())) > 25


# Detectors


def without_ending(name):
    """Return the detector that gives all of its anchors, and so can be compared place by place."""
    broken = name.split("_")[1]
    case = faults.detector(None, None if broken == "sound" else broken)
    return faults.for_openvino(case) if name.endswith("openvino") else case


@each_case(on_both_runtimes("threshold_sound"))
def test_rows_that_cross_a_threshold_count_by_their_share(name):
    dense = without_ending(name)
    runs = zip(dense.expected, apart.run_exactly(dense.quantized, dense.samples), strict=True)
    shares = [((mine[0] > 0.5) != (theirs[0] > 0.5)).sum() / (mine[0] > 0.5).sum() for mine, theirs in runs]
    noise = np.mean(shares) + 10 ** (-dense.output_db(dense.quantized) / 10)
    assert blamed(name).to_dict()["output_db"] == pytest.approx(-10 * np.log10(noise), abs=3)


@each_case(on_both_runtimes("topk_sound"))
def test_rows_that_only_change_places_are_no_error(name):
    dense, facts = without_ending(name), blamed(name).to_dict()
    measured = dense.output_db(dense.quantized)
    assert measured > 30
    assert facts["output_db"] == pytest.approx(measured, abs=3)  # the chosen rows are a part of all


@each_case(on_both_runtimes("topk_score", "topk_box", "threshold_score", "threshold_box"))
def test_broken_detector_is_not_called_sound(name):
    facts = blamed(name).to_dict()
    assert facts["output_db"] < 25
    assert facts["advice"]["count"] > 0


@each_case(on_both_runtimes("threshold_score"))
def test_repaired_detector_finds_about_as_many_rows_as_the_float_one(name):
    case = faults.case(name)

    def rows(model):
        return sum(len(scores) for scores, _ in apart.run_exactly(model, case.samples))

    assert rows(case.quantized) < 0.85 * rows(case.original)
    assert rows(judging.read_again(blamed(name).repaired())) == pytest.approx(rows(case.original), rel=0.05)


# Masks


@pytest.mark.parametrize("mask", ["10000", "lowest"])
def test_size_of_a_mask_that_stays_in_float_changes_no_figure(mask):
    assert own_dbs(f"mask_{mask}_in_float") == pytest.approx(own_dbs("mask_100_in_float"), abs=judging.TOLERANCE_DB)


@pytest.mark.parametrize("mask", ["10000", "lowest"])
def test_mask_does_not_hide_that_its_quantizer_flattens_the_scores(mask):
    case, found = faults.case(f"mask_{mask}"), blamed(f"mask_{mask}")
    assert case.output_db(case.quantized) < 5
    # ONNX Runtime 1.20 rounds the lowest number to minus infinity, so there the mask itself is the worst.
    worst = ("mask",) if found.to_dict()["non_finite"] else ("masked", "softmax")
    assert found.layers[0]["name"] in worst
    assert found.layers[0]["own_db"] < 10
    assert case.output_db(found.repaired()) > 20


@each_case(on_both_runtimes("large_negative"))
def test_output_far_below_zero_is_no_mask(name):
    assert max(outputs[0].max() for outputs in faults.case(name).expected) < -9_000
    assert blamed(name).to_dict()["output_db"] < 25
    assert blamed(name).to_dict()["left_out"] == []


# Half precision


@each_case(on_both_runtimes("overflow"))
def test_overflow_of_f16_is_found_where_it_begins(name):
    case, facts = faults.case(name), blamed(name).to_dict()
    assert case.output_db(case.quantized) == apart.NOT_A_NUMBER_DB
    assert facts["non_finite"] == {"model": "quantized", "name": "wo1"}


@each_case(on_both_runtimes("overflow"))
def test_advised_repair_no_longer_overflows_in_true_f16(name):
    assert faults.case(name).output_db(judging.read_again(blamed(name).repaired())) > 40


@each_case(on_both_runtimes("fitting_f16"))
def test_f16_that_fits_needs_no_repair(name):
    facts = blamed(name).to_dict()
    assert (facts["non_finite"], facts["advice"]["count"]) == (None, 0)


# The inputs


@each_case([*on_both_runtimes("outlier_channel", "overflow"), "unnamed_qoperator", "awq_openvino"])
def test_models_and_samples_are_left_unchanged(name, tmp_path):
    case = replace(faults.case(name))
    samples = copy.deepcopy(case.samples)

    def written():
        judging.save(case.original, tmp_path / "float")
        judging.save(case.quantized, tmp_path / "quantized")
        return judging.contents(tmp_path)

    before = written()
    found = judging.blame(case)
    found.repaired(len(found.repair))
    assert written() == before
    np.testing.assert_equal(case.samples, samples)


@each_case(on_both_runtimes("gemm_qdq"))
def test_one_repaired_model_does_not_change_the_next(name):
    case, found = faults.case(name), blamed(name)
    first = found.repaired(1)
    before = case.output_db(first)
    found.repaired(len(found.repair))
    assert case.output_db(first) == case.output_db(found.repaired(1)) == before
    assert agree(case.output_db(found.repaired(0)), case.output_db(case.quantized))


@pytest.mark.parametrize("count", [-1, 1.5, "2"])
def test_count_that_is_no_number_of_layers_is_refused(count):
    with pytest.raises(netron_export.ExportError, match="count"):
        blamed("gemm_qdq").repaired(count)
