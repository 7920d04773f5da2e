"""Runs every example: those in docstrings, and the `python` and `console` blocks of the manual."""

import doctest
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import openvino as ov
import pytest

import netron_export
from netron_export.cli import main
from tests import tflite_zoo, zoo
from tests.accuracy import language, litert_cases
from tests.conftest import ROOT

pytestmark = pytest.mark.any_worker

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
LLM_PAGE = ROOT / "docs" / "llm.md"


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    """A folder with the files that the examples name, and a browser that only fetches the page."""
    zoo.saved(zoo.demo(), tmp_path)
    zoo.saved(zoo.demo_int8(), tmp_path, "model_int8")
    np.savez(tmp_path / "samples.npz", image=np.concatenate(list(zoo.calibration_data().get_data())))
    (tmp_path / "model.tflite").write_bytes(tflite_zoo.cnn())
    pictures = litert_cases.SAMPLES
    np.savez(
        tmp_path / "tflite_samples.npz",
        **{name: np.concatenate([one[name] for one in pictures]) for name in pictures[0]},
    )
    shutil.copytree(ROOT / "samples", tmp_path / "samples")
    (tmp_path / "browser.py").write_text("import sys, urllib.request\nurllib.request.urlopen(sys.argv[1]).read()")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("BROWSER", f"{sys.executable} {tmp_path / 'browser.py'} %s")
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("PYTHONIOENCODING", "utf-8")
    return tmp_path


def blocks(page, syntax):
    return re.findall(rf"(?ms)^```{syntax}\n(.*?)^```", page.read_text("utf-8"))


def pages_with(syntax):
    marks = dict.fromkeys(["executorch.md", "tflite.md"], pytest.mark.newest)
    pages = [page for page in PAGES if blocks(page, syntax) and page != LLM_PAGE]
    return [pytest.param(page, marks=marks.get(page.name, ()), id=page.name) for page in pages]


def test_docstring_examples(workspace):
    script = """
import doctest, sys, netron_export as package
names, runner = {name: getattr(package, name) for name in package.__all__}, doctest.DocTestRunner(optionflags=doctest.ELLIPSIS)
for name in set(names) - {"GET_ATTRIBUTES_FN_TYPE"}:
    for test in doctest.DocTestFinder().find(names[name], name, globs=dict(names)):
        runner.run(test)
sys.exit(runner.failures or runner.tries < len(names))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("page", pages_with("python"))
def test_python_blocks(page, workspace):
    given = "from samples.demo import build_model, calibration_data\nmodel, data = build_model(), calibration_data()\n"
    script = given + "\n".join(blocks(page, "python"))
    if "show(" in script:  # its server lasts as long as its process
        done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
    else:
        exec(compile(script, page.name, "exec"), {"__name__": "__main__"})


def test_language_model_page_gives_a_better_model_within_the_size(tmp_path, monkeypatch):
    """The model is tiny, so the groups and the size shrink with it."""
    monkeypatch.chdir(tmp_path)
    model, int4, int8 = language.twins("openvino")
    smallest, largest = (netron_export.summarize(twin).to_dict()["total_bytes"] for twin in (int4, int8))
    size = (smallest + largest) // 2
    expected = language.logits(model, language.UNSEEN)

    def assert_mixed_model_is_better():
        assert smallest < netron_export.summarize("mixed.xml").to_dict()["total_bytes"] <= size
        mixed = ov.Core().read_model(Path("mixed.xml").read_bytes(), Path("mixed.bin").read_bytes())
        before, after = (language.kl(expected, language.logits(one, language.UNSEEN)) for one in (int4, mixed))
        assert after < before / 2
        for path in tmp_path.glob("mixed.*"):
            path.unlink()

    [script], [line] = blocks(LLM_PAGE, "python"), blocks(LLM_PAGE, "sh")
    script = script.replace("group_size=64", "group_size=16").replace("96MB", str(size))
    exec(script, {"model": model, "passages": language.SAMPLES})
    assert_mixed_model_is_better()

    for folder, twin in ("fp16", model), ("int4", int4), ("int8", int8):
        zoo.saved(twin, tmp_path / folder, "openvino_model")
    np.savez("passages.npz", x=np.stack([sample["x"] for sample in language.SAMPLES]))
    assert main(shlex.split(line.replace("\\\n", "").replace("96MB", str(size)))[1:]) == 0
    assert_mixed_model_is_better()


@pytest.mark.parametrize("page", pages_with("console"))
def test_console_blocks(page, workspace):
    """A command exits with 0, unless a comment after it says otherwise."""
    commands = re.findall(r"(?m)^\$ (.*)\n((?:(?!\$ ).*\n)*)", "".join(blocks(page, "console")))
    assert commands
    for line, expected in commands:
        done = subprocess.run(line, shell=True, capture_output=True, encoding="utf-8")
        stated = re.search(r"# exits with (\d)", line)
        assert done.returncode == (int(stated[1]) if stated else 0), line + done.stderr
        assert not expected or doctest.OutputChecker().check_output(expected, done.stdout, doctest.ELLIPSIS), (
            done.stdout
        )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"""(?:\]\(|src=")(?!https?:)([^)#"]+)""", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_api_page_names_every_public_name():
    text = (ROOT / "docs" / "api.md").read_text("utf-8")
    assert [name for name in netron_export.__all__ if f"`{name}" not in text] == []
