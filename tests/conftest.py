import itertools
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import netron_export
from netron_export import options, readers
from netron_export.graph.invariants import broken_invariants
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
FRAMEWORKS = {"nncf", "openvino", "onnx", "torch", "tvm", "playwright"}
STEPS = {
    readers: ["read"],
    options: [
        "fold_weights",
        "mark_quantized_inputs",
        "unfolded",
        "drop_ranges",
        "select",
        "group_nodes",
        "relabelled",
    ],
}


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="leave out the files *_live.py and the tests marked slow")


def pytest_ignore_collect(collection_path, config):
    return (config.getoption("quick") and collection_path.stem.endswith("_live")) or None


def pytest_collection_modifyitems(config, items):
    if config.getoption("quick"):
        items[:] = [item for item in items if not item.get_closest_marker("slow")]


@pytest.fixture(scope="session", autouse=True)
def quick_tests_load_no_framework(pytestconfig):
    yield
    if pytestconfig.getoption("quick"):
        assert sorted(FRAMEWORKS & set(sys.modules)) == []


@pytest.fixture(scope="session", autouse=True)
def invariants_hold_after_every_reader_and_pass():
    def checked(step):
        def run(*arguments, **keywords):
            graph = step(*arguments, **keywords)
            assert broken_invariants(graph) == [], f"after {step.__name__}"
            return graph

        return run

    with pytest.MonkeyPatch.context() as patch:
        for module, names in STEPS.items():
            for name in names:
                patch.setattr(module, name, checked(getattr(module, name)))
        yield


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
    from tests.netron.browser import chromium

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
