"""Holds each threshold of the search for a repair from both sides. The numbers are spelled out on purpose."""

from types import SimpleNamespace

import numpy as np
import pytest

from netron_export.accuracy import advice, metrics, search, trials
from netron_export.accuracy.comparison import Comparison
from netron_export.accuracy.deployed import guilty_shortcuts
from netron_export.accuracy.measure import Kept, has_room
from netron_export.accuracy.outputs import Expected, Output
from netron_export.accuracy.parts import Parts
from netron_export.running.base import Shortcut, Tensor

OUTPUTS = [Output("y", Tensor(0), [1], False, Parts(["y"]), None)]


def kept(place=0, work=1):
    """Return a sample that holds its place, and whose right output is one."""
    return Kept({"x": np.array([place])}, [Expected(np.ones(1), None, None)], work)


def places(samples):
    return [one.sample["x"].item() for one in samples]


def split(count):
    return [places(samples) for samples in trials.searched_and_judged([kept(place) for place in range(count)])]


def test_64_samples_are_kept():
    assert has_room([kept()] * 63, kept())
    assert not has_room([kept()] * 64, kept())


def test_samples_are_kept_up_to_200_million_numbers_of_work():
    assert has_room([kept(work=199_999_999)], kept(work=1))
    assert not has_room([kept(work=199_999_999)], kept(work=2))


def test_samples_are_kept_up_to_256_megabytes():
    def holding(size):
        return Kept({"x": np.broadcast_to(np.uint8(0), size)}, [], 1)

    assert has_room([holding(255_999_999)], holding(1))
    assert not has_room([holding(255_999_999)], holding(2))


@pytest.mark.parametrize(("work", "searched"), [(1, [0, 1]), (2, [0])])
def test_the_search_takes_up_to_40_million_numbers_of_work(work, searched):
    assert places(trials.searched_and_judged([kept(0, 39_999_999), kept(1, work)])[0]) == searched


def test_of_11_samples_8_are_searched_and_all_judge():
    assert split(11) == [list(range(8)), list(range(11))]


def test_of_12_samples_every_third_is_searched_and_the_others_judge():
    assert split(12) == [[0, 3, 6, 9], [1, 2, 4, 5, 7, 8, 10, 11]]


@pytest.mark.parametrize(("change_db", "batches"), [(0.099, 1), (-0.099, 1), (0.101, 2), (-0.101, 2)])
def test_samples_run_together_if_that_changes_under_a_tenth_of_a_db(change_db, batches):
    def model(inputs, in_float):
        count = len(inputs["x"])
        return {0: np.full(count, 1 + 0.1 * 10 ** ((count - 1) * change_db / 20))}

    assert len(trials.Trials(model, OUTPUTS, metrics.DB, may_batch=True).batched([kept(), kept()])) == batches


@pytest.mark.parametrize(("spoiled", "is_explained"), [(7, True), (8, False)])
def test_the_settings_of_a_runtime_are_tried_on_8_samples(spoiled, is_explained):
    shortcut, samples = Shortcut("spoils one sample", "a setting"), [kept(place) for place in range(20)]

    def deployed(without):
        return lambda sample: {0: np.ones(1) + (not without and sample["x"].item() == spoiled)}

    def compared(without):
        comparison = Comparison(OUTPUTS)
        for one in samples:
            comparison.add(one.expected, deployed(without)(one.sample))
        return comparison

    measured = SimpleNamespace(outputs=OUTPUTS, kept=samples, exact=compared([shortcut]), deployed=compared([]))
    runtime = SimpleNamespace(shortcuts=[shortcut], deployed=deployed)
    assert guilty_shortcuts(runtime, measured) == [shortcut] * is_explained


def test_the_16_worst_layers_are_tried():
    layers = [SimpleNamespace(ends=(number, number)) for number in range(17)]
    twins = SimpleNamespace(layers=layers, entries_of=lambda side, layer: [])
    assert search.groups_to_try(twins, {}, range(17)) == [{number} for number in range(16, 0, -1)]


def order_with_hidden_gain(gains, hidden_until):
    """A further layer gains 0.5, but only once so many others are in float. The noise begins at 2."""
    hidden = len(gains)

    def noise_with(in_float):
        others = in_float - {hidden}
        shows = hidden in in_float and len(others) >= hidden_until
        return 2 - sum(gains[number] for number in others) - 0.5 * shows

    return search.greedy_order([frozenset({number}) for number in range(hidden + 1)], noise_with, [1] * (hidden + 1))


@pytest.mark.parametrize(("gain", "order"), [(0.199, [0, 2, 1]), (0.201, [0, 1, 2])])
def test_all_layers_are_measured_anew_when_the_best_gains_under_a_fifth(gain, order):
    assert order_with_hidden_gain([1, gain], hidden_until=1) == order


@pytest.mark.parametrize(("hidden_until", "order"), [(2, [0, 1, 4, 2, 3]), (3, [0, 1, 2, 3, 4])])
def test_all_layers_are_measured_anew_twice_at_most(hidden_until, order):
    assert order_with_hidden_gain([0.04, 0.03, 0.02, 0.01], hidden_until) == order


@pytest.mark.parametrize(("dbs", "count"), [([10, 10.99], 0), ([10, 11.01], 1), ([10, 10, 11.99], 0)])
def test_a_layer_must_gain_1_db_to_stay_in_float(dbs, count):
    assert advice.advised_count(dbs) == count


@pytest.mark.parametrize(("db", "count"), [(38.99, 1), (39.01, 0)])
def test_a_gain_beyond_40_db_is_worth_no_layer(db, count):
    assert advice.advised_count([db, 100]) == count


@pytest.mark.parametrize(("cost", "steps"), [(500, 1), (501, 0)])
def test_a_repair_may_cost_half_of_the_saved_bytes(cost, steps):
    costs = [cost, 1000 - cost]
    twins = SimpleNamespace(layers=["fc1", "fc2"], has_weights=lambda layer: True)
    sizes = SimpleNamespace(twins=twins, bytes_with=lambda in_float: 300 + sum(costs[number] for number in in_float))
    assert advice.useful_steps(sizes, [0, 1], ends_nan=False) == steps
