import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml

from netron_export import save, summarize
from tests import zoo
from tests.conftest import ROOT
from tests.serving import running

pytestmark = pytest.mark.any_worker

SAMPLES = ROOT / "samples"


@pytest.fixture
def sample(monkeypatch, capsys):
    """Run a sample as a script, in this process, which has the frameworks loaded. Return what it prints."""

    def run(name, *words):
        monkeypatch.setattr(sys, "argv", [name, *map(str, words)])
        try:
            runpy.run_path(str(SAMPLES / name), run_name="__main__")
        except SystemExit as end:
            assert not end.code
        return capsys.readouterr().out

    return run


def test_demo_names_the_cause_repairs_it_and_says_how_to_open_its_files(tmp_path, netron):
    printed = subprocess.check_output([sys.executable, SAMPLES / "demo.py", tmp_path], text=True)
    assert re.search(r"Causes\n +outliers ", printed)
    assert f"netron-export show {tmp_path / 'demo.xml'}" in printed
    assert str(tmp_path / "blame.html") in printed
    assert (tmp_path / "blame.html").is_file()
    assert "blocks.1.mlp.fc2" in summarize(tmp_path / "repaired.xml").to_dict()["float_layers"]
    assert netron(tmp_path / "demo.xml")["head.fc"]["attrs"]["_quantization"] == "W8A8"


def test_resnet50_from_hugging_face(sample, tmp_path, netron):
    sample("resnet50.py", tmp_path)
    assert summarize(tmp_path / "resnet50_int8.xml").to_dict()["statuses"] == {"W8A8": 54}
    assert [node["type"] for node in netron(tmp_path / "resnet50_int8.xml").nodes].count("Convolution") == 53


@pytest.mark.newest
def test_executorch_flow_stores_three_pictures_and_a_file_that_passes_its_gate(sample, tmp_path, netron):
    printed = sample("executorch_flow.py", "--visualize=store", "--out", tmp_path)
    assert " dB" in printed
    assert "No difference in the status of 3 layers" in printed
    assert summarize(tmp_path / "model.pte").to_dict()["not_delegated"] == ["cumsum"]
    assert "conv2d" in netron(tmp_path / "quantized.xml").groups
    assert "partition 1" in netron(tmp_path / "partitioned.xml").groups
    assert netron(tmp_path / "lowered.xml")["executorch_call_delegate"]["attrs"]["backend"] == "XnnpackBackend"


@pytest.mark.newest
def test_executorch_flow_shows_three_pictures(browser):
    with running(SAMPLES / "executorch_flow.py", "--visualize=show", stdout=subprocess.PIPE, text=True) as process:
        lines = (line for line in process.stdout if line.startswith("Showing"))
        for url in [next(lines).split()[-1] for _ in range(3)]:
            page = browser.new_page()
            page.goto(url)
            page.wait_for_selector("body.default .graph-node", state="attached")
        assert process.wait(60) == 0


def test_own_labels(sample, tmp_path, netron):
    sample("own_labels.py", zoo.saved(zoo.demo(), tmp_path), tmp_path / "out.xml")
    assert netron(tmp_path / "out.xml")["stem.conv"]["attrs"]["window"] == "4x4 by 4, 4"


@pytest.mark.newest
def test_plugin_adds_a_reader_and_a_writer(tmp_path, command, netron):
    source = shutil.copytree(SAMPLES / "plugin", tmp_path / "source")
    install = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-build-isolation",
        "--no-index",
        "--target",
        tmp_path / "site",
        source,
    ]
    subprocess.run(install, check=True, capture_output=True)
    (tmp_path / "net.layers").write_text("x input\na relu x\nb add x a\ny output b\n")
    env = {"PYTHONPATH": str(tmp_path / "site")}
    assert "not an OpenVINO IR" in command("net.layers").stderr
    command("net.layers", env=env)
    assert netron(tmp_path / "net.netron.xml").connections() == dict.fromkeys(
        [("x", "a"), ("x", "b"), ("a", "b"), ("b", "y")], 1
    )
    command(zoo.saved(zoo.demo_int8(), tmp_path), "-o", "model.mmd", env=env)
    assert (tmp_path / "model.mmd").read_text().count('["MatMul W8A8"]') == 5


@pytest.mark.parametrize(
    ("build", "code", "headline"),
    [
        (zoo.demo_int8, 0, r"### Passed.*saw 6 layers.*### No difference"),
        (zoo.demo, 1, "Failed, in 6 places"),
        (lambda: zoo.quantize(zoo.build_model(3)), 1, r"### Passed.*saw 8 layers.*### Layers.* 4 added"),
    ],
)
def test_workflow_step_writes_the_artifact_and_the_job_summary(build, code, headline, tmp_path, netron):
    steps = yaml.safe_load((SAMPLES / "ci" / "topology.yml").read_text())["jobs"]["topology"]["steps"]
    shutil.copytree(SAMPLES / "ci", tmp_path / "ci")
    save(zoo.demo_int8(), tmp_path / "ci" / "expected.xml")
    (tmp_path / "build").mkdir()
    zoo.saved(build(), tmp_path / "build")
    env = {
        **os.environ,
        "GITHUB_STEP_SUMMARY": "summary.md",
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    }
    assert subprocess.run(shlex.split(steps[-3]["run"]), cwd=tmp_path, env=env).returncode == code
    assert re.search(headline, (tmp_path / "summary.md").read_text("utf-8"), re.DOTALL)
    uploaded = sorted((tmp_path / steps[-1]["with"]["path"]).iterdir())
    assert [path.name for path in uploaded] == ["diff.html", "expected.xml", "model.html"]
    assert "head.fc" in netron(uploaded[1]).names()


@pytest.mark.parametrize(("brightness", "code"), [(1, 0), (100, 1)])
def test_workflow_step_holds_the_accuracy(brightness, code, tmp_path):
    steps = yaml.safe_load((SAMPLES / "ci" / "topology.yml").read_text())["jobs"]["topology"]["steps"]
    for folder in "build", "ci", "topology":
        (tmp_path / folder).mkdir()
    model = zoo.build_model()
    zoo.saved(model, tmp_path / "build", "float")
    zoo.saved(zoo.quantize(model), tmp_path / "build")
    pictures = np.concatenate(list(zoo.calibration_data().get_data()))
    np.savez(tmp_path / "ci" / "samples.npz", image=brightness * pictures)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    env = {**os.environ, "GITHUB_STEP_SUMMARY": "summary.md", "PATH": path}
    assert subprocess.run(steps[-2]["run"], shell=True, cwd=tmp_path, env=env).returncode == code
    assert ("Passed", "Failed")[code] in (tmp_path / "summary.md").read_text("utf-8")
