"""Runs every example: those in docstrings, and the `python` and `console` blocks of the manual."""

import doctest
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import netron_export
from tests import zoo
from tests.conftest import ROOT

pytestmark = pytest.mark.any_worker

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    """A folder with the files that the examples name, and a browser that only fetches the page."""
    zoo.saved(zoo.demo(), tmp_path)
    zoo.saved(zoo.demo_int8(), tmp_path, "model_int8")
    np.savez(tmp_path / "samples.npz", image=np.concatenate(list(zoo.calibration_data().get_data())))
    shutil.copytree(ROOT / "samples", tmp_path / "samples")
    (tmp_path / "browser.py").write_text("import sys, urllib.request\nurllib.request.urlopen(sys.argv[1]).read()")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("BROWSER", f"{sys.executable} {tmp_path / 'browser.py'} %s")
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("PYTHONIOENCODING", "utf-8")
    return tmp_path


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", page.read_text("utf-8"))


def pages_with(language):
    marks = {"executorch.md": pytest.mark.newest}
    return [
        pytest.param(page, marks=marks.get(page.name, ()), id=page.name) for page in PAGES if blocks(page, language)
    ]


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
    done = subprocess.run(
        [sys.executable, "-c", given + "\n".join(blocks(page, "python"))], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", pages_with("console"))
def test_console_blocks(page, workspace):
    for line, expected in re.findall(r"(?m)^\$ (.*)\n((?:(?!\$ ).*\n)*)", "".join(blocks(page, "console"))):
        done = subprocess.run(line, shell=True, capture_output=True, encoding="utf-8")
        assert done.returncode == 0 or (done.returncode == 1 and re.search(" (diff|check) ", line)), done.stderr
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
