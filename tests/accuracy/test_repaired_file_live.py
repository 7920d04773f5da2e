"""The repaired model and its file: what it weighs, what it gives, and that it never replaces an input."""

import os

import numpy as np
import onnx
import pytest

import netron_export
from netron_export import cli
from tests.accuracy import faults, judging
from tests.accuracy.judging import agree, blamed, each_case

BOTH_KINDS = ["gemm_qdq", "int4_openvino"]


@pytest.fixture
def run(capsys):
    """Run `netron-export blame` in this process, and return its exit code, its output and its complaints."""

    def run(*words):
        capsys.readouterr()
        return cli.main(["blame", *map(str, words)]), *capsys.readouterr()

    return run


def written(case, folder):
    """Write both models and the samples, and return the words that name them."""
    stacked = {key: np.stack([sample[key] for sample in case.samples]) for key in case.samples[0]}
    np.savez(folder / "samples.npz", **stacked)
    original, quantized = judging.save(case.original, folder / "float"), judging.save(case.quantized, folder / "small")
    return [original, quantized, "--data", folder / "samples.npz"]


def advice(name):
    return blamed(name).to_dict()["advice"]


def total_bytes(model):
    return netron_export.summarize(model).to_dict()["total_bytes"]


def quantized_layers(model):
    summary = netron_export.summarize(model).to_dict()
    return len(summary["layers"]) - len(summary["float_layers"])


def test_quantize_dynamic_is_told_the_name_that_it_gives_a_gemm():
    assert blamed("gemm_dynamic").names(1) == ["fc3_MatMul"]


@each_case(faults.CASES)
def test_advice_never_undoes_the_quantization(name):
    case, found = faults.case(name), blamed(name)
    assert 0 <= advice(name)["count"] <= len(found.repair)
    if "f16" in name or "overflow" in name:  # f16 is float to the summary, so only the size tells
        assert total_bytes(found.repaired()) < total_bytes(case.original)
    else:
        assert quantized_layers(found.repaired()) > 0


@each_case(sorted(faults.CASES.keys() - {"qgemm_alpha_bias"}))  # the summary leaves out a QGemm's integer bias
def test_bytes_are_those_that_the_summary_counts(name):
    found = blamed(name)
    assert found.to_dict()["bytes"] == total_bytes(faults.case(name).quantized)
    for count in judging.telling_counts(found):
        assert found.repair[count - 1]["bytes"] == total_bytes(found.repaired(count)), f"with {count} in float"


# --repaired


@each_case(BOTH_KINDS)
@pytest.mark.parametrize("count", [None, 2])
def test_repaired_file_has_the_given_count_or_follows_the_advice(name, count, run, tmp_path):
    case, found = faults.case(name), blamed(name)
    words = written(case, tmp_path)
    target = words[1].with_stem("repaired")
    status, _, complaints = run(*words, "--repaired", target, *["--count", count] * bool(count))
    assert status == 0, complaints

    step = found.repair[(count or advice(name)["count"]) - 1]
    assert agree(step["output_db"], case.output_db(judging.read(target), judging.held_out(case)))
    assert total_bytes(target) == step["bytes"]


@each_case(BOTH_KINDS)
def test_repaired_file_of_the_other_kind_is_refused(name, run, tmp_path):
    words = written(faults.case(name), tmp_path)
    before = judging.contents(tmp_path)
    other = ".onnx" if faults.case(name).is_openvino else ".xml"
    assert_refused(run(*words, "--repaired", tmp_path / f"repaired{other}"))
    assert judging.contents(tmp_path) == before


def assert_refused(answer):
    status, _, complaints = answer
    assert status == cli.FAILED
    assert "Traceback" not in complaints
    assert complaints.splitlines()[-1].startswith("netron-export: ")


@pytest.mark.parametrize(
    ("name", "target"),
    [
        *[("gemm_qdq", target) for target in ("float.onnx", "small.onnx", "samples.npz")],
        *[("int4_openvino", target) for target in ("float.xml", "small.xml", "float.bin", "small.bin", "samples.npz")],
    ],
)
def test_repaired_file_never_replaces_an_input(name, target, run, tmp_path):
    words = written(faults.case(name), tmp_path)
    before = judging.contents(tmp_path)
    assert_refused(run(*words, "--repaired", tmp_path / target))
    assert judging.contents(tmp_path) == before


@pytest.mark.parametrize("link", [os.symlink, os.link], ids=["symbolic", "hard"])
@pytest.mark.parametrize(
    ("name", "linked", "target"),
    [("gemm_qdq", "small.onnx", "repaired.onnx"), ("int4_openvino", "small.bin", "repaired.xml")],
)
def test_input_stays_whole_when_the_repaired_file_or_its_weights_link_to_it(name, linked, target, link, run, tmp_path):
    words = written(faults.case(name), tmp_path)
    before = judging.contents(tmp_path)
    link(tmp_path / linked, (tmp_path / linked).with_stem("repaired"))
    _, _, complaints = run(*words, "--repaired", tmp_path / target)
    assert "Traceback" not in complaints
    assert before.items() <= judging.contents(tmp_path).items()


def with_external_data(words, location):
    onnx.save(onnx.load(words[1]), words[1], save_as_external_data=True, location=location, size_threshold=256)


def test_repaired_file_never_replaces_external_data(run, tmp_path):
    words = written(faults.case("gemm_qdq"), tmp_path)
    with_external_data(words, "weights.onnx")
    before = judging.contents(tmp_path)
    assert_refused(run(*words, "--repaired", tmp_path / "weights.onnx"))
    assert judging.contents(tmp_path) == before


@pytest.mark.parametrize("location", ["repaired.onnx.data", "repaired.onnx_data"])
def test_weights_of_the_repaired_file_never_replace_external_data(location, run, tmp_path):
    words = written(faults.case("gemm_qdq"), tmp_path)
    with_external_data(words, location)
    before = judging.contents(tmp_path)
    _, _, complaints = run(*words, "--repaired", tmp_path / "repaired.onnx")
    assert "Traceback" not in complaints
    assert before.items() <= judging.contents(tmp_path).items()


def test_repaired_file_in_another_folder_needs_no_external_data_of_the_inputs(run, tmp_path, tmp_path_factory):
    case, target = faults.case("gemm_qdq"), tmp_path_factory.mktemp("elsewhere") / "repaired.onnx"
    words = written(case, tmp_path)
    with_external_data(words, "small.data")
    status, _, complaints = run(*words, "--repaired", target, "--count", 1)
    assert status == 0, complaints

    (tmp_path / "small.data").unlink()
    measured = case.output_db(judging.read(target), judging.held_out(case))
    assert agree(blamed("gemm_qdq").repair[0]["output_db"], measured)
