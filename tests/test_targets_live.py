"""No command replaces a file that it read or that is not its own, and a model's files are replaced together."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import openvino as ov
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnxruntime.quantization import quantize_dynamic

from netron_export import ExportError, GraphDesc, diff, load, profile, save, summarize
from netron_export.backends.onnx import files as onnx_files
from netron_export.cli import main
from netron_export.support import output
from tests.graphs import chain
from tests.untried import blame

IRS, ONNX = "blame f.xml q.xml --data samples.npz", "blame f.onnx q.onnx --data samples.npz"


def layers(opset=17):
    random = np.random.default_rng(0)
    weights = [numpy_helper.from_array(random.normal(size=(48, 48)).astype("f4"), f"w{at}") for at in range(3)]
    nodes = [helper.make_node("MatMul", [f"x{at}", f"w{at}"], [f"x{at + 1}"], f"fc{at}") for at in range(3)]
    ends = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, 48])] for name in ("x0", "x3")]
    graph = helper.make_graph(nodes, "layers", *ends, weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=9)


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    import nncf

    folder = tmp_path_factory.mktemp("originals")
    onnx.save(layers(), folder / "f.onnx", save_as_external_data=True, location="f.weights")
    quantize_dynamic(layers(), folder / "q.onnx")
    model = ov.Core().read_model(folder / "f.onnx")
    ov.save_model(model, folder / "f.xml", compress_to_fp16=False)
    ov.save_model(model, folder / "fallback.xml")
    ov.save_model(nncf.compress_weights(model), folder / "q.xml", compress_to_fp16=False)
    np.savez(folder / "samples.npz", x0=np.random.default_rng(1).normal(size=(4, 48)).astype("f4"))
    (folder / "pom.xml").write_text("<project/>")
    (folder / "pytorch_model.bin").write_bytes(b"a checkpoint")
    return folder


@pytest.fixture(autouse=True)
def folder(originals, tmp_path, monkeypatch):
    shutil.copytree(originals, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def files():
    """ONNX Runtime keeps a ``.ses`` of its own in the temporary folder."""
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file() and path.name != ".ses"}


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (f"{IRS} --fallback fallback.xml -o fallback.xml", "is an input"),
        (f"{IRS} --fallback fallback.xml --repaired fallback.xml", "is an input"),
        ("f.onnx --format text -o f.weights", "is an input"),
        ("f.xml --profile --data samples.npz --format text -o samples.npz", "is an input"),
        (f"{IRS} --metric pom.xml:loss -o pom.xml", "is an input"),
        ("f.xml -o q.xml", "did not write it"),
        ("f.xml -o pom.xml", "did not write it"),
        ("f.xml --format html -o q.onnx", "did not write it"),
        ("diff f.xml q.xml -o fallback.xml", "did not write it"),
        (f"{IRS} --repaired pom.xml", "is no model"),
        (f"{IRS} --repaired pytorch_model.xml", "does not hold the weights"),
        (f"{IRS} -o new.xml --repaired ./new.xml", "both the picture and the model"),
        (f"{IRS} -o nowhere/page.html", "Create the folder"),
    ],
)
def test_output_is_refused_before_the_work(words, cause, capsys, monkeypatch):
    monkeypatch.setattr("netron_export.backends.load", None)
    before = files()
    assert main(words.split()) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
    assert files() == before


def test_save_keeps_the_files_behind_its_source():
    save("f.xml", "export.xml")
    before, report = files(), blame("f.onnx", "q.onnx", "samples.npz")
    for source, path, cause in [
        (blame("f.xml", "q.xml", "samples.npz"), "q.xml", "is an input"),
        (report, "f.weights", "is an input"),
        (report, "samples.npz", "is an input"),
        (diff("export.xml", "q.xml"), "export.xml", "is an input"),
        (summarize("export.xml"), "export.xml", "is an input"),
        (load("q.xml"), "q.xml", "did not write it"),
        (profile("q.xml"), "q.bin", "did not write it"),
    ]:
        with pytest.raises(ExportError, match=cause):
            save(source, path, format="netron")
    assert files() == before
    save(report, "export.xml")
    assert files() != before


@pytest.mark.parametrize("suffix", [".xml", ".html", ".txt", ".dot", ".svg", ".png", ".json"])
def test_export_replaces_an_empty_file_and_its_own_kind(suffix):
    path, seen = Path("out" + suffix), set()
    path.touch()
    for source in "f.xml", GraphDesc([], [], name='a "b"\n<c>'), diff("f.xml", "q.xml"), profile("q.xml"), chain(1):
        save(source, path)
        seen.add(path.read_bytes())
    save("f.xml", path)
    assert len(seen) == 5


def test_export_keeps_a_users_file_of_each_format():
    import pygraphviz

    drawing = pygraphviz.AGraph(string="digraph model {a -> b}")
    for suffix in "dot", "svg", "png":
        drawing.draw(f"mine.{suffix}", prog="dot")
    for suffix, text in ("html", "<!DOCTYPE html><p>"), ("txt", "app\n├─ lib\n"), ("json", '{"label":"cat"}'):
        Path(f"mine.{suffix}").write_text(text, "utf-8")
    before = files()
    for path in Path().glob("mine.*"):
        with pytest.raises(ExportError, match="did not write it"):
            save("f.xml", path)
    assert files() == before


def test_folder_of_exports_is_written_whole_or_not_at_all():
    for name in "a", "b":
        os.makedirs("models", exist_ok=True)
        shutil.copy("f.xml", f"models/{name}.xml")
    os.mkdir("out")
    shutil.copy("q.xml", "out/b.netron.xml")
    before = files()
    with pytest.raises(ExportError, match="did not write it"):
        save("models", "out")
    assert files() == before


def test_repaired_model_replaces_an_older_pair_but_no_other_weights():
    assert main(f"{IRS} --repaired r.xml --count 0".split()) == 0
    small = Path("r.bin").stat().st_size
    assert main(f"{IRS} --repaired r.xml --count 2".split()) == 0
    assert Path("r.bin").stat().st_size > small
    shutil.copy("pytorch_model.bin", "r.bin")
    assert main(f"{IRS} --repaired r.xml".split()) == 2
    assert Path("r.bin").read_bytes() == b"a checkpoint"


@pytest.mark.parametrize("is_there", [True, False])
@pytest.mark.parametrize(
    ("step", "failing"), [("fsync", 1), ("fsync", 2), ("replace", 1), ("replace", 2), ("replace", 4)]
)
def test_failure_at_any_step_leaves_the_old_pair(step, failing, is_there, monkeypatch):
    owner, calls = Path if step == "replace" else os, []
    real, stem = getattr(owner, step), "fallback" if is_there else "new"

    def fails_once(*arguments):
        calls.append(arguments)
        if len(calls) == (failing if is_there else min(failing, 2)):
            raise OSError(28, "No space left on device")
        return real(*arguments)

    before = files()
    monkeypatch.setattr(owner, step, fails_once)
    with pytest.raises(ExportError, match="No space left"):
        output.write_together({Path(f"{stem}.bin"): [b"new"], Path(f"{stem}.xml"): [b"new"]})
    assert files() == before


@pytest.mark.parametrize(
    ("prelude", "words", "code"),
    [
        ("resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))", f"{IRS} --repaired fallback.xml", 2),
        ("resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))", "summary f.onnx --profile", 2),
        ("os.fsync = lambda _: signal.raise_signal(15)", f"{IRS} --repaired fallback.xml", 128 + signal.SIGTERM),
    ],
)
def test_full_disk_and_sigterm_leave_nothing_behind(prelude, words, code):
    os.mkdir("scratch")
    script = f"import os, resource, signal, sys\nfrom netron_export.cli import main\n{prelude}\nsys.exit(main())"
    before, environment = files(), {**os.environ, "TMPDIR": os.path.abspath("scratch")}
    done = subprocess.run([sys.executable, "-Bc", script, *words.split()], env=environment, capture_output=True)
    assert (done.returncode, done.stderr.count(b"\n"), b"Free space" in done.stderr) == (code, code == 2, code == 2)
    assert files() == before


@pytest.mark.parametrize("is_prepared", [False, True])
def test_onnx_models_past_protobufs_limit_give_the_same_answer(is_prepared, monkeypatch):
    if is_prepared:  # the float model must then be fused and converted, each of which serializes it
        onnx.save(layers(opset=13), "f.onnx")
        quantized = onnx.load("q.onnx")
        helper.set_model_props(quantized, {"onnx.quant.pre_process": "onnxruntime.quant"})
        onnx.save(quantized, "q.onnx")
    expected = blame("f.onnx", "q.onnx", "samples.npz")
    assert main(f"{ONNX} --repaired small.onnx --count 2".split()) == 0
    monkeypatch.setattr(onnx_files, "LARGEST_MESSAGE", 10_000)
    assert blame("f.onnx", "q.onnx", "samples.npz").to_dict() == expected.to_dict()
    for _ in range(2):
        assert main(f"{ONNX} --repaired large.onnx --count 2".split()) == 0
    assert Path("large.onnx").stat().st_size < 10_000 < Path("large.onnx.data").stat().st_size
    assert not Path("small.onnx.data").exists()
    sample = {"x0": np.ones((1, 48), "f4")}
    small, large = (onnxruntime.InferenceSession(f"{name}.onnx").run(None, sample) for name in ("small", "large"))
    np.testing.assert_array_equal(small, large)
    assert summarize(profile("f.onnx")).to_dict()["profile"]
    Path("large.onnx").unlink()
    assert main(f"{ONNX} --repaired large.onnx".split()) == 2


def test_one_weight_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(onnx_files, "LARGEST_MESSAGE", 9_000)
    with pytest.raises(ExportError, match="'w0' alone is past the limit"):
        blame("f.onnx", "q.onnx", "samples.npz")
