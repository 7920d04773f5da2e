"""Holds each threshold of comparing, and of the report, from both sides. The numbers are spelled out on purpose."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
from onnxruntime.quantization import QuantType

from netron_export import running
from netron_export.accuracy import masks, noise, parts, rescaling, rows, run
from netron_export.accuracy.comparison import Comparison
from netron_export.accuracy.findings import Blamed, figures_part
from netron_export.accuracy.outputs import Expected, Output
from netron_export.accuracy.twins import twins_of
from netron_export.errors import ExportError
from netron_export.graph.desc import NodeDesc
from netron_export.reports.blame import figures, words
from netron_export.running.base import Tensor
from tests import onnx_zoo
from tests.accuracy import faults


@pytest.mark.parametrize(
    ("ratio", "db"), [(0, 200), (1e-21, 200), (2e-20, 196.99), (5e19, -196.99), (1e21, -200), (math.inf, -200)]
)
def test_decibels_end_at_200(ratio, db):
    assert noise.decibels(ratio) == pytest.approx(db, abs=0.01)


@pytest.mark.parametrize(("energy", "counted"), [(15.9, 15.9), (16.1, 16), (1000, 16)])
def test_a_channel_counts_for_at_most_16_median_ones(energy, counted):
    expected = np.sqrt([1, 1, energy])
    channels = noise.ChannelNoise()
    channels.add(expected, expected + np.array([1, 0, 0]), axis=0)
    assert channels.ratio == pytest.approx(1 / (2 + counted), rel=1e-4)


@pytest.mark.parametrize(("value", "is_mask"), [(-49.9, False), (-50, True)])
def test_a_mask_begins_at_minus_50(value, is_mask):
    scores = np.array([0, value], np.float32)
    assert masks.unmasked(scores).tolist() == [True, not is_mask]
    assert (masks.masked_places(scores, [Tensor(0)], {Tensor(0): scores}) is not None) == is_mask


@pytest.mark.parametrize(("moves", "names"), [(15, ["boxes", "scores"]), (16, ["joined"])])
def test_parts_are_followed_through_16_operations(moves, names):
    net = onnx_zoo.Net([2, 2])
    x = net("Concat", net("Relu", "x", name="boxes"), net("Sigmoid", "x", name="scores"), name="joined", axis=0)
    for _ in range(moves):
        x = net("Transpose", x, perm=[1, 0])
    network = twins_of(running.runtime_for(net.model(), net.model())).original
    [output] = network.operands(network.results[0])
    assert parts.parts_of(network, output).names == names


@pytest.mark.parametrize(("squared_distance", "paired"), [(24.9, 9), (25.1, 8)])
def test_rows_are_paired_up_to_25_times_the_median_squared_distance(squared_distance, paired):
    expected = np.arange(18.0).reshape(9, 2)
    actual = expected.copy()
    actual[:, 0] += 0.01 * np.sqrt([1] * 8 + [squared_distance])
    mine, theirs = rows.paired_rows(expected, actual, is_sorted=False)
    assert mine.tolist() == theirs.tolist() == list(range(paired))


@pytest.mark.parametrize(("count", "is_paired"), [(5000, True), (5001, False)])
def test_rows_stay_in_place_beyond_25_million_distances(count, is_paired):
    expected, actual = -np.arange(5000.0)[:, None], -np.arange(float(count))[::-1, None]
    mine, theirs = rows.paired_rows(expected, actual, is_sorted=False)
    assert np.array_equal(expected[mine], actual[theirs]) == is_paired


@pytest.mark.parametrize(("chosen", "ratio", "remarks"), [(60, 0, 1), (59, 41 / 159, 0)])
def test_lone_rows_are_noise_beyond_a_quarter_of_all(chosen, ratio, remarks):
    choice, scores = rows.Choice(Tensor(0), 0, is_sorted=True), np.arange(100.0, 0, -1)
    comparison = Comparison([Output("y", Tensor(0), [-1], False, parts.Parts(["y"]), choice)])
    comparison.add([Expected(scores, None, 0)], {0: scores[:chosen]})
    assert comparison.ratio == pytest.approx(ratio)
    assert len(comparison.left_out()) == remarks


@pytest.mark.parametrize(("first", "second", "do_part"), [(20, 23, False), (20, 23.1, True), (23.1, 20, True)])
def test_figures_part_beyond_3_db(first, second, do_part):
    assert figures_part(first, second) == do_part


@pytest.mark.parametrize(("db", "do_part"), [(37, False), (36.9, True)])
def test_all_figures_from_40_db_count_alike(db, do_part):
    assert figures_part(db, 200) == do_part


@pytest.mark.parametrize(("spread", "is_moved"), [(0.0099, False), (0.0101, True)])
def test_scales_within_one_per_cent_are_rounding(spread, is_moved):
    gained = np.exp([spread, -spread])
    assert rescaling.cancel_out(gained, 1 / gained) == is_moved


@pytest.mark.parametrize(("disagreement", "is_moved"), [(0.099, True), (0.101, False)])
def test_moved_scales_may_disagree_by_a_tenth(disagreement, is_moved):
    angle = math.acos(1 - disagreement)  # two unit vectors are 2 - 2 cos apart, squared, and their squares add up to 2
    assert rescaling.cancel_out(np.exp([1, 0]), np.exp([-math.cos(angle), -math.sin(angle)])) == is_moved


def test_weights_are_unrelated_below_minus_1_db():
    def blame(db):
        models = []
        for gain in 1, 1 + 10 ** (-db / 20):
            net, x = onnx_zoo.Net([2, 8]), "x"
            for name in "fc1", "fc2":
                x = net("MatMul", x, net.floats(8, 8) * np.float32(gain), name=name)
            models.append(net.model())
        return run.find_blame(models[0], _with_rounded_weights(models[1]), onnx_zoo.samples(models[0], 1, 2))

    assert [layer.own_db for layer in blame(-0.9).layers] == pytest.approx([-0.9, -0.9], abs=0.09)
    with pytest.raises(ExportError, match="weights are unrelated"):
        blame(-1.1)


def _with_rounded_weights(model):
    return faults.DYNAMIC.run(model, [], weight_type=QuantType.QUInt8)


def test_minus_200_db_is_printed_as_no_number():
    assert figures.db_text(-200) == "NaN"
    assert "199" in figures.db_text(-199)


@pytest.mark.parametrize(("layers", "listed"), [(10, 10), (11, 10)])
def test_ten_layers_are_listed(layers, listed):
    layer = Blamed("fc", "fc", NodeDesc("0", "fc", "MatMul"), "", "W8", 20, 20)
    assert len(words.worst_layers(SimpleNamespace(layers=[layer] * layers)).rows) == listed
