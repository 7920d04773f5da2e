import itertools
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import netron_export
from tests.netron.browser import chromium
from tests.netron.loader import Loader

# Without a compiler NNCF takes its plain PyTorch quantizers, and does not spend minutes building others.
os.environ.update(OPENVINO_TELEMETRY_OPTOUT="1", NNCF_CI="1", CXX="false")
_EXTENSIONS = tempfile.TemporaryDirectory()
os.environ["TORCH_EXTENSIONS_DIR"] = _EXTENSIONS.name

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=150, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

ROOT = Path(__file__).parent.parent


@pytest.fixture(scope="session")
def netron(tmp_path_factory):
    loader = Loader(tmp_path_factory.mktemp("netron"))
    yield loader
    loader.close()


@pytest.fixture(scope="session")
def export(tmp_path_factory):
    """Export a source to a new file, and return its path."""
    folder, numbers = tmp_path_factory.mktemp("exports"), itertools.count()

    def run(source, suffix=".xml", **options):
        path = folder / f"{next(numbers)}{suffix}"
        netron_export.save(source, path, **options)
        return path

    return run


@pytest.fixture(scope="session")
def draw(netron, export):
    """Export a source, and return what Netron reads."""
    return lambda source, **options: netron(export(source, **options))


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture
def command(tmp_path):
    """Run the command in a process of its own, in the test's folder."""

    def run(*words, env=None, **options):
        options = {"capture_output": True, "encoding": "utf-8", "cwd": tmp_path, **options}
        environment = {**os.environ, "PYTHONIOENCODING": "utf-8", **(env or {})}
        return subprocess.run([sys.executable, "-m", "netron_export", *map(str, words)], env=environment, **options)

    return run
