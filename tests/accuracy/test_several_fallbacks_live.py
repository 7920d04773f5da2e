"""A repair from several fallbacks, and the effects of many layers from a few runs."""

import nncf
import numpy as np
import pytest

from netron_export import blame, summarize
from netron_export.accuracy.analysis import Analysis
from netron_export.accuracy.measure import perturbation
from netron_export.cli import main
from tests import zoo
from tests.accuracy import faults, language


def kl(original, model, samples=language.UNSEEN):
    return language.kl(language.logits(original, samples), language.logits(model, samples))


def size_of(model):
    return summarize(model).to_dict()["total_bytes"]


def three_widths(kind):
    if kind == "nbits":
        return language.model(), *map(language._nbits, (2, 4, 8))
    original, int4, int8 = language.twins(kind)
    options = {**faults.INT4, "mode": nncf.CompressWeightsMode.INT2_SYM, "group_size": 16}
    return original, nncf.compress_weights(original.clone(), **options), int4, int8


@pytest.mark.newest
@pytest.mark.parametrize("kind", ["openvino", "nbits"])
def test_each_layer_takes_the_width_that_gains_most_and_the_curve_is_true(kind):
    original, int2, int4, int8 = three_widths(kind)
    report = blame(original, int2, language.SAMPLES, metric="kl", fallback=[int8, int4], trials=False)
    size = size_of(int4)
    mixed = report.repaired(size=size)
    assert size_of(mixed) <= size and {layer["weight_bits"] for layer in summarize(mixed).layers} >= {2, 4, 8}
    with_one = blame(original, int2, language.SAMPLES, metric="kl", fallback=int8, trials=False).repaired(size=size)
    assert kl(original, mixed) < min(kl(original, int4), kl(original, with_one))

    judged = [sample for at, sample in enumerate(language.SAMPLES) if at % 3]
    for count, step in list(enumerate(report.repair, 1))[::9]:
        repaired = report.repaired(count)
        assert size_of(repaired) == step["bytes"]
        assert not step["measured"] or step["value"] == pytest.approx(kl(original, repaired, judged), rel=0.05)


def test_the_flag_may_be_repeated(tmp_path):
    models = three_widths("openvino")
    files = [str(zoo.saved(model, tmp_path, f"m{at}")) for at, model in enumerate(models)]
    np.savez(tmp_path / "x.npz", x=np.stack([sample["x"] for sample in language.SAMPLES]))
    words = ["--data", str(tmp_path / "x.npz"), "--fallback", files[2], "--fallback", files[3], "--no-trials"]
    words += ["--metric", "kl", "--size", str(size_of(models[2])), "--repaired", str(tmp_path / "mixed.xml")]
    assert main(["blame", *files[:2], *words]) == 0
    assert {layer["weight_bits"] for layer in summarize(tmp_path / "mixed.xml").layers} >= {2, 4, 8}


@pytest.mark.newest
@pytest.mark.parametrize(("runtime", "metric"), [("openvino", "kl"), ("onnx", "db")])
def test_a_few_runs_rank_many_layers_as_one_run_for_each_does(runtime, metric, monkeypatch):
    monkeypatch.setattr(language, "BLOCKS", 40)
    monkeypatch.setattr(language, "TOKENS", 32)
    original = language.in_openvino() if runtime == "openvino" else language.model()
    quantized = language._compressed(original).quantized if runtime == "openvino" else language._nbits(4)
    samples = [{"x": row} for row in np.random.default_rng(1).integers(0, language.WORDS, (4, 1, 32))]
    analysis = Analysis(original, quantized, samples, metric)
    arguments = analysis._pairing, analysis.measured, analysis.measured.cached, analysis._pairing.layers
    measured = np.array([score.loss for score in perturbation.layer_effects(*arguments).values()])

    monkeypatch.delattr(perturbation, "_one_by_one")
    estimated = np.array(list(perturbation.estimated_losses(*arguments).values()))
    fifth = len(measured) // 5
    assert measured[np.argsort(-estimated)[:fifth]].sum() > 0.95 * np.sort(measured)[-fifth:].sum()
    assert (
        np.corrcoef(*[np.argsort(np.argsort(one)) for one in (measured, estimated)])[0, 1] > 0.6
    )  # most are all but equal
