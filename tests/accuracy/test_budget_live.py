"""Layers from a fallback, and the best model within a size."""

import re
from functools import cache

import numpy as np
import pytest

from netron_export import ExportError, check, summarize
from netron_export.cli import main
from tests.accuracy import faults, judging, language
from tests.accuracy.language import SAMPLES, UNSEEN
from tests.untried import blame

each_kind = pytest.mark.parametrize(
    "kind", [pytest.param(kind, marks=[pytest.mark.newest] * (kind in language.NEWEST)) for kind in language.KINDS]
)


@cache
def blamed(kind):
    original, quantized, fallback = language.twins(kind)
    return blame(original, quantized, SAMPLES, metric="kl", fallback=fallback)


def bytes_of(model):
    return summarize(model).to_dict()["total_bytes"]


def size_at(kind, share):
    smallest = blamed(kind).to_dict()["bytes"]
    return int(smallest + share * (blamed(kind).repair[-1]["bytes"] - smallest))


def kl_of(kind, model, samples):
    return language.kl(language.logits(language.twins(kind).original, samples), language.logits(model, samples))


def statuses(model):
    """ONNX Runtime's quantizers each append something of their own to a name."""
    return {re.sub("_(Q4|Q8|quant)$", "", layer["name"]): layer["status"] for layer in summarize(model).layers}


@each_kind
def test_every_layer_is_a_candidate(kind):
    report = blamed(kind)
    assert len(report.repair) > 3 * language.BLOCKS
    assert {step["name"] for step in report.repair} == {layer["name"] for layer in report.layers}


@each_kind
@pytest.mark.parametrize("share", [0, 0.15, 0.5, 1])
def test_model_is_within_its_size_and_uses_it(kind, share):
    size = size_at(kind, share)
    repaired = judging.read_again(blamed(kind).repaired(size=size))
    assert check(repaired, max_weights=size)
    assert bytes_of(repaired) >= size_at(kind, share - 0.12)


@each_kind
def test_forecasts_of_the_metric_and_the_bytes_are_kept(kind):
    report, held_out = blamed(kind), [sample for at, sample in enumerate(SAMPLES) if at % 3]
    for count in judging.telling_counts(report):
        step, repaired = report.repair[count - 1], judging.read_again(report.repaired(count))
        assert kl_of(kind, repaired, held_out) == pytest.approx(step["value"], rel=0.05)
        assert bytes_of(repaired) == step["bytes"]


@each_kind
def test_taken_layers_have_the_status_of_the_fallback_and_the_others_their_own(kind):
    _, own, offered = map(statuses, language.twins(kind))
    taken = [step["name"] for step in blamed(kind).repair[:5]]
    assert all(own[name] != offered[name] for name in taken)
    assert statuses(blamed(kind).repaired(5)) == own | {name: offered[name] for name in taken}


def test_size_is_spent_better_than_at_random():
    """NNCF compresses the layers that are not drawn to 4 bits, and then the others to 8."""
    original, size = language.twins("openvino").original, size_at("openvino", 0.25)
    ours = kl_of("openvino", blamed("openvino").repaired(size=size), UNSEEN)
    names = sorted(step["name"] for step in blamed("openvino").repair)
    for seed in range(3):
        drawn = np.random.default_rng(seed).permutation(names)[:9].tolist()
        scope = faults.nncf.IgnoredScope(names=drawn)
        mixed = faults.COMPRESS.run(original.clone(), [], **{**faults.INT4, "group_size": 16}, ignored_scope=scope)
        others = faults.nncf.IgnoredScope(names=sorted(set(names) - set(drawn)), validate=False)
        mixed = faults.COMPRESS.run(mixed, [], ignored_scope=others)
        assert size <= bytes_of(mixed) <= size_at("openvino", 0.5)
        assert ours < 0.7 * kl_of("openvino", mixed, UNSEEN)


@each_kind
def test_a_third_of_the_bytes_buys_most_of_the_gain(kind):
    """Spent at random, they would buy a third."""
    _, quantized, fallback = language.twins(kind)
    worst, best = kl_of(kind, quantized, UNSEEN), kl_of(kind, fallback, UNSEEN)
    assert worst - kl_of(kind, blamed(kind).repaired(size=size_at(kind, 1 / 3)), UNSEEN) > 0.7 * (worst - best)


@judging.each_case(["gemm_qdq", "outlier_channel_openvino", "gemm_dynamic", "overflow", "tied", "awq_openvino"])
def test_size_is_spent_on_float_layers_without_a_fallback(name):
    case, report = faults.case(name), judging.blamed(name)
    count = max(report.to_dict()["advice"]["count"], 1)
    size = report.repair[count - 1]["bytes"]
    repaired = judging.read_again(report.repaired(size=size))
    assert check(repaired, max_weights=size)
    assert case.output_db(repaired) > case.output_db(report.repaired(count)) - 3


@pytest.mark.parametrize("kind", ["openvino", pytest.param("nbits", marks=pytest.mark.newest)])
def test_command_shows_the_curve_and_the_map_and_its_advised_size_works(kind, tmp_path, capsys):
    original, quantized, fallback = (
        str(judging.save(model, tmp_path / name)) for name, model in language.twins(kind)._asdict().items()
    )
    np.savez(tmp_path / "samples.npz", x=np.stack([sample["x"] for sample in SAMPLES]))
    [size] = re.findall(r'repaired\(size="(.*?)"\)', str(blamed(kind)))
    target = (tmp_path / "repaired").with_suffix(".xml" if kind == "openvino" else ".onnx")
    words = ["--data", str(tmp_path / "samples.npz"), "--metric", "kl", "--fallback", fallback, "--size", size]
    assert main(["blame", original, quantized, "--no-trials", *words, "--repaired", str(target)]) == 0
    printed = capsys.readouterr().out
    assert re.search(r"Size against accuracy, with layers from the fallback.*\n.*kl.*\n.* 0 .*#{24}\n", printed)
    assert re.search(r"(?s)Precision map.*W8", printed)
    assert check(target, max_weights=size)
    assert kl_of(kind, judging.read(target), UNSEEN) < kl_of(kind, language.twins(kind).quantized, UNSEEN) / 2


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"size": 100}, "already"),
        ({"size": "large"}, "not a size"),
        ({"size": -1}, "not a size"),
        ({"size": True}, "not a size"),
        ({"size": "1MB", "count": 2}, "both"),
    ],
)
def test_bad_size_is_refused(arguments, cause):
    with pytest.raises(ExportError, match=cause):
        blamed("openvino").repaired(**arguments)


def test_each_model_of_a_folder_takes_its_own_fallback(tmp_path):
    kinds = "openvino", "tied"
    for kind in kinds:
        for folder, model in language.twins(kind)._asdict().items():
            (tmp_path / folder).mkdir(exist_ok=True)
            judging.save(model, tmp_path / folder / (kind if folder == "original" else f"{kind}_quantized"))
    data = dict.fromkeys(kinds, SAMPLES)
    report = blame(tmp_path / "original", tmp_path / "quantized", data, metric="kl", fallback=tmp_path / "fallback")
    for kind in kinds:
        assert report.models[kind].repair[-1]["bytes"] == blamed(kind).repair[-1]["bytes"]


def test_fallback_that_is_no_better_twin_is_refused():
    original, int4, int8 = language.twins("openvino")
    with pytest.raises(ExportError, match="no layer that is more precise"):
        blame(original, int8, SAMPLES, fallback=int4)
    with pytest.raises(ExportError, match="no layer that is more precise"):
        blame(original, int4, SAMPLES, fallback=int4)
    with pytest.raises(ExportError, match=r"fallback.*not twins"):
        blame(original, int4, SAMPLES, fallback=faults.case("sound_openvino").quantized)
    with pytest.raises(ExportError, match="fallback"):
        blame(original, int4, SAMPLES, fallback=language.model())
