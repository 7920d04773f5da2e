"""Installs into a clean environment outside the checkout, with only the plain dependencies."""

import os
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile

import numpy as np
import pytest

from tests import zoo
from tests.conftest import ROOT
from tests.graphs import chain, ir_text

pytestmark = pytest.mark.newest


def run(*words, cwd=None):
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    return subprocess.run(list(map(str, words)), cwd=cwd, env=environment, capture_output=True, text=True)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A repository of the package. Its `dist` has the sdist, and the wheel that is built from that."""
    source = tmp_path_factory.mktemp("source")
    shutil.copytree(ROOT / "netron_export", source / "netron_export", ignore=shutil.ignore_patterns("__pycache__"))
    for name in "setup.cfg", "pyproject.toml", "README.md":
        shutil.copy(ROOT / name, source)
    for words in (
        ["init"],
        ["add", "."],
        ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "commit", "-m", "all"],
    ):
        subprocess.run(["git", *words], cwd=source, check=True, capture_output=True)
    built = run(sys.executable, "-m", "build", "--no-isolation", source)
    assert built.returncode == 0, built.stderr
    return source


@pytest.fixture(scope="module")
def installed(source, tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    venv.create(folder / "env")
    done = run(sys.executable, "-m", "pip", "--python", folder / "env", "install", *source.glob("dist/*.whl"))
    assert done.returncode == 0, done.stderr
    (folder / "model.xml").write_text(ir_text(chain(2)))
    return folder


def test_git_gives_the_same_wheel_as_the_sdist(source, tmp_path):
    def contents(folder):
        [path] = folder.glob("*.whl")
        with zipfile.ZipFile(path) as wheel:
            # These depend on the release of setuptools.
            names = [name for name in wheel.namelist() if not name.endswith(("/WHEEL", "/RECORD", "/METADATA"))]
            return {name: wheel.read(name) for name in names}

    done = run(sys.executable, "-m", "pip", "wheel", "--no-deps", f"git+{source.as_uri()}", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert contents(tmp_path) == contents(source / "dist")


def test_command_exports_an_ir(installed, netron):
    assert run(installed / "env/bin/netron-export", "model.xml", cwd=installed).returncode == 0
    assert netron(installed / "model.netron.xml").names() == {"op0", "op1", "y"}
    files = {path.name for path in installed.glob("env/lib/*/site-packages/netron_export/**/*")}
    assert {"py.typed", "start.js", "panel.css", "netron-licence.txt", "widget.js"} <= files


@pytest.mark.parametrize(
    ("words", "package"),
    [
        (["model.onnx"], "onnx"),
        (["model.xml", "-o", "a.svg"], "pygraphviz"),
        (["model.xml", "--format", "tensorboard"], "tensorboard"),
        (["show", "model.xml", "--viewer", "tensorboard"], "tensorboard"),
        (["show", "model.xml", "--viewer", "explorer"], "ai-edge-model-explorer"),
    ],
)
def test_missing_extra_gives_its_install_line(installed, words, package):
    (installed / "model.onnx").write_bytes(b"\x08\x08")
    done = run(installed / "env/bin/netron-export", *words, cwd=installed)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert done.stderr.endswith(f": pip install {package}\n")


def test_ignored_scope_asks_for_nncf(installed):
    script = "import netron_export; netron_export.summarize('model.xml').ignored_scope('op0')"
    assert run(installed / "env/bin/python", "-c", script, cwd=installed).stderr.endswith(": pip install nncf\n")


def test_page_and_blame_run_outside_the_checkout(installed):
    """The frameworks are lent from this environment, behind the installed package."""
    assert run(installed / "env/bin/netron-export", "model.xml", "-o", "page.html", cwd=installed).returncode == 0
    assert (installed / "page.html").stat().st_size > 100_000
    files = [zoo.saved(model, installed, name) for name, model in (("float", zoo.demo()), ("int8", zoo.demo_int8()))]
    np.savez(installed / "samples.npz", image=np.concatenate(list(zoo.calibration_data().get_data())))
    words = ["blame", *files, "--data", "samples.npz"]
    assert run(installed / "env/bin/netron-export", *words, cwd=installed).stderr.count(": pip install ") == 1
    script = (
        f"import sys, netron_export.cli as c; sys.path.append({sysconfig.get_path('purelib')!r}); sys.exit(c.main())"
    )
    assert "Worst of 9 quantized" in run(installed / "env/bin/python", "-c", script, *words, cwd=installed).stdout
