"""Trials with NNCF. Their code is pasted and run, and what it makes is measured without the package."""

import copy
import os
import subprocess
import sys
from dataclasses import replace

import nncf
import numpy as np
import openvino as ov
import openvino.opset13 as op
import pytest
import torch
from nncf.quantization.advanced_parameters import AdvancedSmoothQuantParameters, QuantizationParameters
from nncf.quantization.range_estimator import RangeEstimatorParametersSet

import netron_export
from netron_export import backends
from netron_export.accuracy.analysis import Analysis
from netron_export.toolkits.base import ANY_CAUSE, Fault
from netron_export.toolkits.nncf import CompressWeights, Quantize
from netron_export.toolkits.recipe import merged
from tests import onnx_zoo
from tests.accuracy import apart, faults, judging, trying

MODES = nncf.CompressWeightsMode
ONE_SCALE = QuantizationParameters(per_channel=False)


class Recovered:
    """A case's recipe, as its quantized model tells it."""

    def __init__(self, case, quantized=None):
        analysis = Analysis(case.original, quantized or case.quantized, case.samples, "db")
        self.case, self.toolkit, self.models = case, analysis.trial_toolkit, analysis.quantization
        self.recipe = self.toolkit.recipe(self.models)

    def code(self, *settings):
        recipe = self.recipe
        for setting in settings:
            recipe = merged(recipe, setting.arguments)
        return self.toolkit.code(recipe)

    def run(self, *settings):
        return trying.pasted(self.code(*settings))(self.case.original, self.case.samples)

    def settings(self, cause, names=()):
        settings = self.toolkit.settings(Fault(cause, names, self.models.layers), self.recipe, self.models)
        return [setting for setting in settings if setting.arguments]

    def leaving_out(self, *names):
        [setting] = self.toolkit.leaving_out(names, self.recipe, self.models)
        return setting


def stack(width=64, layers=4):
    net, x = onnx_zoo.Net([faults.ROWS, width]), "x"
    for number in range(layers):
        x = net("Tanh", net("MatMul", x, faults.weight(net, width, width), name=f"fc{number}"), name=f"act{number}")
    model = faults.finished(net, [x], opset=21)
    return faults.Case(model, faults.normal_samples(model), faults.NNCF)


def quantized(**options):
    return faults.for_openvino(stack(), **options)


def compressed(width=64, **options):
    return faults.for_openvino(stack(width), faults.COMPRESS, **options)


def with_data(**options):
    return compressed(mode=MODES.INT4_SYM, group_size=32, dataset=nncf.Dataset(stack().samples), **options)


def in_onnx(toolkit, **options):
    return replace(stack(), toolkit=toolkit, options=options)


def advanced(**keywords):
    return {"advanced_parameters": nncf.AdvancedQuantizationParameters(**keywords)}


def weight_types(model):
    """Return how each product of an OpenVINO model stores its weight."""
    types = {}
    for node in model.get_ordered_ops():
        if node.get_type_name() == "MatMul":
            source = node.input_value(1).get_node()
            while source.get_type_name() != "Constant":
                source = source.input_value(0).get_node()
            types[node.get_friendly_name()] = source.get_element_type().get_type_name()
    return types


RECORDED = {
    "defaults": quantized,
    "transformer": lambda: quantized(
        model_type=nncf.ModelType.TRANSFORMER,
        preset=nncf.QuantizationPreset.PERFORMANCE,
        **advanced(smooth_quant_alphas=AdvancedSmoothQuantParameters(matmul=0.3)),
    ),
    "advanced": lambda: quantized(
        target_device=nncf.TargetDevice.CPU,
        fast_bias_correction=False,
        **advanced(
            overflow_fix=nncf.OverflowFix.ENABLE,
            weights_quantization_params=ONE_SCALE,
            activations_range_estimator_params=RangeEstimatorParametersSet.MEAN_QUANTILE,
        ),
    ),
    "scope": lambda: quantized(
        ignored_scope=nncf.IgnoredScope(
            names=["fc0", "gone"], patterns=["fc[1]"], subgraphs=[nncf.Subgraph(["fc3"], ["fc3"])], validate=False
        )
    ),
    "int8": compressed,
    "int8_sym": lambda: compressed(mode=MODES.INT8_SYM, ignored_scope=nncf.IgnoredScope(names=["fc1"])),
    "nf4": lambda: compressed(mode=MODES.NF4, group_size=-1, ratio=0.5, backup_mode=nncf.BackupMode.NONE),
    "ratio_by_data": lambda: with_data(ratio=0.5),
    "scale_estimation": lambda: with_data(scale_estimation=True, all_layers=True),
}
SHOWN = {
    "onnx": lambda: in_onnx(faults.NNCF),
    "onnx_mixed": lambda: in_onnx(
        faults.NNCF,
        preset=nncf.QuantizationPreset.MIXED,
        ignored_scope=nncf.IgnoredScope(names=["fc2"]),
        **advanced(overflow_fix=nncf.OverflowFix.ENABLE, weights_quantization_params=ONE_SCALE),
    ),
    "onnx_int8": lambda: in_onnx(faults.COMPRESS),
    "onnx_ratio": lambda: in_onnx(faults.COMPRESS, mode=MODES.INT4_SYM, group_size=32, ratio=0.7),
    "onnx_all_layers": lambda: in_onnx(faults.COMPRESS, **faults.INT4),
}


@pytest.mark.parametrize("name", [*RECORDED, *[pytest.param(name, marks=pytest.mark.newest) for name in SHOWN]])
def test_recovered_recipe_makes_the_same_model_and_leaves_the_float_one(name):
    case = {**RECORDED, **SHOWN}[name]()
    before, users = case.expected, apart.run_exactly(case.quantized, case.samples)
    again = Recovered(case).run()
    np.testing.assert_array_equal(apart.run_exactly(again, case.samples), users)
    np.testing.assert_array_equal(apart.run_exactly(case.original, case.samples), before)


def test_recipe_holds_only_what_differs_from_the_defaults():
    assert Recovered(quantized(**advanced())).recipe == Recovered(compressed()).recipe == {}
    assert set(Recovered(compressed(128, mode=MODES.INT4_SYM)).recipe) == {"mode"}
    assert set(Recovered(with_data(ratio=0.5)).recipe) == {"mode", "group_size", "ratio", "dataset"}


@pytest.mark.parametrize("build", [quantized, lambda: compressed(**faults.INT4)])
def test_model_without_its_record_gets_a_stand_in(build):
    case = build()
    model = case.quantized.clone()
    bare = ov.Model(model.get_results(), model.get_parameters())
    for number, node in enumerate(bare.get_ops()):
        if "fq_" in node.get_friendly_name():
            node.set_friendly_name(f"other{number}")
    assert not bare.has_rt_info("nncf")
    assert case.output_db(Recovered(case, bare).run()) == pytest.approx(case.output_db(model), abs=0.1)


def test_record_is_never_evaluated(tmp_path):
    canary, cache = tmp_path / "canary", tmp_path / "cache"
    call = f"open({str(canary)!r}, 'w')"
    name = f'fc0\']), x={call}) #\n"""\nARGUMENTS\n'
    case = compressed(**faults.INT4)
    record = {
        "ratio": call,
        "backup_mode": f"none, x={call}",
        "sensitivity_metric": "(" * 5000,
        "awq": "-" * 100_000 + "1",
        "unheard_of": "True",
        "advanced_parameters": f"{{'statistics_path': {str(cache)!r}, 'codebook': {call}, {call!r}: 1, **{call}, "
        "'min_adjusted_group_size': 16}",
        "ignored_scope": {"names": repr([name]), "types": f"[{call}]", "subgraphs": "[1, {[]: 2}, {'inputs': 3}]"},
    }
    model = ov.Model(case.quantized.get_results(), case.quantized.get_parameters())
    for key, text in {"mode": "int4_asym", "group_size": "32", "all_layers": "True", **record}.items():
        for path, value in (
            {(key, inner): text[inner] for inner in text} if key == "ignored_scope" else {(key,): text}
        ).items():
            model.set_rt_info(value, ["nncf", "weight_compression", *path])
    found = Recovered(case, model)
    assert set(found.recipe) == {"mode", "group_size", "all_layers", "advanced_parameters", "ignored_scope"}
    assert found.recipe["advanced_parameters"].keywords == {"min_adjusted_group_size": 16}
    assert found.recipe["ignored_scope"].keywords["names"] == (name,)
    assert weight_types(found.run()) == weight_types(case.quantized)
    assert list(tmp_path.iterdir()) == []


def test_ignored_scope_is_extended():
    found = Recovered(quantized(ignored_scope=nncf.IgnoredScope(names=["fc0"], patterns=["fc1"])))
    expected = {"fc0": "f32", "fc1": "f32", "fc2": "f32", "fc3": "i8"}
    assert weight_types(found.run(found.leaving_out("fc2"))) == expected
    namespace = {"nncf": nncf}
    exec(found.toolkit.exclusion_source(["fc2"], found.models), namespace)
    assert weight_types(found.case.quantize(ignored_scope=namespace["ignored_scope"])) == expected


def test_advanced_parameters_are_merged():
    found = Recovered(quantized(**advanced(weights_quantization_params=ONE_SCALE)))
    made = found.run(*found.settings("saturation"), *found.settings("calibration"))
    by_hand = advanced(
        weights_quantization_params=ONE_SCALE,
        overflow_fix=nncf.OverflowFix.ENABLE,
        activations_range_estimator_params=RangeEstimatorParametersSet.MINMAX,
    )
    assert found.case.output_db(made) == found.case.output_db(found.case.quantize(**by_hand))


def test_groups_fit_80_columns_and_8_bits_drop_the_arguments_for_4():
    case = compressed(80, mode=MODES.INT4_SYM, group_size=-1, all_layers=True, ratio=0.9, awq=True)
    found = Recovered(case)
    settings = found.settings("rounding")
    assert settings[0].arguments == {"group_size": 16}
    for setting in settings:
        assert case.output_db(found.run(setting)) > case.output_db(case.quantized), setting.text
    assert set(weight_types(found.run(*settings)).values()) == {"u8"}
    made = found.run(settings[-1], settings[0], found.leaving_out("fc0"))
    assert weight_types(made) == {"fc0": "f32", "fc1": "u8", "fc2": "u8", "fc3": "u8"}


def test_with_a_ratio_no_other_layer_takes_the_place_of_one_that_is_left_out():
    case = compressed(**faults.INT4, ratio=0.7)
    found, before = Recovered(case), weight_types(case.quantized)
    for name in before:
        assert weight_types(found.run(found.leaving_out(name))) == {**before, name: "f32"}


def test_every_setting_runs_on_a_transformer():
    case = faults.for_openvino(faults.attention(-100), model_type=nncf.ModelType.TRANSFORMER)
    found = Recovered(case)
    causes = "calibration", "per_tensor", "outliers", "mask", "mixed_ranges", "saturation", ANY_CAUSE
    settings = {setting.text: setting for cause in causes for setting in found.settings(cause, ["masked"])}
    figures = {text: case.output_db(found.run(setting)) for text, setting in settings.items()}
    assert len({figures[text] for text in ("model_type=TRANSFORMER", "MINMAX ranges", "SmoothQuant's alpha 0.5")}) == 3


def test_min_max_is_advised_where_the_mean_of_the_extremes_clips(tmp_path):
    net = onnx_zoo.Net([faults.ROWS, 32])
    model = faults.finished(net, [net("MatMul", "x", faults.weight(net, 32, 32), name="fc")])
    samples = faults.normal_samples(model)
    for loud, gain in ((0, 9), (2, 7)):
        samples[loud]["x"] *= gain
    case = faults.for_openvino(
        faults.Case(model, samples, faults.NNCF), **advanced(overflow_fix=nncf.OverflowFix.ENABLE)
    )
    best = judging.blame(case, trials=True).trials[0]
    assert "MINMAX" in best["setting"]
    made = trying.in_a_new_process(best["code"], case.original, samples, tmp_path)
    assert trying.worse_db(case, made) > trying.worse_db(case, case.quantized) + 10
    assert judging.agree(best["output_db"], case.output_db(made))


def test_starts_fit_the_model():
    def starts(model):
        reference = backends.load(model)
        return [start.text for toolkit in (Quantize(), CompressWeights()) for start in toolkit.starts(reference)]

    assert starts(stack().original) == []
    assert starts(faults.in_openvino(stack(80).original))[:2] == ["with its defaults", "INT4_ASYM in groups of 16"]
    assert starts(faults.in_openvino(stack(20).original)) == ["with its defaults", "INT8_ASYM"]
    assert starts(faults.in_openvino(faults.attention(-100).original))[0] == "model_type=TRANSFORMER"


def test_stateful_model_is_tuned():
    x = op.parameter([faults.ROWS, 64], np.float32, name="x")
    x.output(0).set_names({"x"})
    first, last = np.random.default_rng(0).normal(size=(2, 64, 64)).astype(np.float32)
    memory = op.read_value(op.constant(np.zeros((faults.ROWS, 64), np.float32)), "memory")
    total = op.add(op.matmul(x, first, False, True), memory)
    model = ov.Model([op.result(op.matmul(total, last, False, True))], [op.assign(total, "memory")], [x])
    case = faults.Case(model, stack().samples, faults.COMPRESS)
    tuning = netron_export.tune(model, case.samples, size="1MB")
    assert {trial["setting"].split()[0] for trial in tuning.trials} == {"nncf.quantize", "nncf.compress_weights"}
    assert [trial["error"] for trial in tuning.trials if trial.get("error")] == []
    made = trying.pasted(tuning.code)(model, case.samples)
    assert made.get_sinks()
    assert judging.agree(tuning.trials[0]["output_db"], trying.worse_db(case, made))


class TwoLayers(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.last = torch.nn.Linear(64, 64), torch.nn.Linear(64, 8)

    def forward(self, x):
        return self.last(self.first(x).tanh())


@pytest.mark.newest
def test_pytorch_module_is_compressed_again():
    torch.manual_seed(0)
    model, samples = TwoLayers().eval(), [(torch.randn(16, 64),) for _ in range(6)]
    options = {"mode": MODES.INT4_SYM, "group_size": 32, "dataset": nncf.Dataset(samples)}
    facts = netron_export.blame(model, nncf.compress_weights(copy.deepcopy(model), **options), samples).to_dict()
    assert (facts["advice"]["toolkit"], facts["reproduced"]) == ("nncf.compress_weights", True)
    assert [trial["error"] for trial in facts["trials"] if trial.get("error")] == []
    made = trying.pasted(facts["trials"][0]["code"])(model, samples)
    expected, actual = ([[one(*sample).detach().numpy()] for sample in samples] for one in (model, made))
    assert judging.agree(facts["trials"][0]["output_db"], apart.decibels(expected, actual))


WATCHED = """
import os, sys
import numpy, openvino, netron_export
if sys.argv[1] == "imported":
    import nncf
samples = [{"x": x} for x in numpy.load("samples.npy")]
environment = dict(os.environ)
trials = netron_export.blame("float.xml", "quantized.xml", samples).trials
print("after the trials")
assert dict(os.environ) == environment
exec(trials[0]["code"])
quantize(openvino.Core().read_model("float.xml"), samples)
"""


@pytest.mark.parametrize("nncf_is", ["imported", "new"])
def test_trials_are_silent_and_the_users_own_calls_stay_as_they_were(tmp_path, nncf_is):
    case, work, home, scratch = compressed(), tmp_path / "work", tmp_path / "home", tmp_path / "scratch"
    for folder in work, home, scratch:
        folder.mkdir()
    judging.save(case.original, work / "float")
    judging.save(case.quantized, work / "quantized")
    np.save(work / "samples.npy", [sample["x"] for sample in case.samples])
    before = judging.contents(work)
    environment = os.environ | {"HOME": str(home), "LOCALAPPDATA": str(home), "TMPDIR": str(scratch)}
    command = [sys.executable, "-c", WATCHED, nncf_is]
    run = subprocess.run(command, cwd=work, env=environment, capture_output=True, text=True, check=False)
    assert (run.returncode, run.stderr) == (0, "")
    assert run.stdout.splitlines()[0] == "after the trials"
    assert "INFO:nncf" in run.stdout
    assert judging.contents(work) == before
    assert list(scratch.iterdir()) == []
