import compileall
import gc
import itertools
import os
import re
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import netron_export
from netron_export import readers
from netron_export.graph.invariants import broken_invariants
from netron_export.pipeline import options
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

# The test files that name one of these words share cached models, and so run in one worker.
SHARING = {"torch": r"\b(torch_zoo|pytorch|programs)\b", "faults": r"\b(faults|judging)\b"}


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="leave out the files *_live.py and the tests marked slow")


def pytest_configure(config):
    # The frameworks hold millions of objects, and each full collection visits them all.
    gc.set_threshold(50_000, 20, 100)
    if worker := getattr(config, "workerinput", None):
        keep_to_own_cores(int(worker["workerid"].removeprefix("gw")), worker["workercount"])
    else:
        # Under PYTHONDONTWRITEBYTECODE, each command that a test starts would compile the package anew.
        compileall.compile_dir(ROOT / "netron_export", quiet=2)


def keep_to_own_cores(worker, workers):
    """Give a worker and its children their share of the cores. Thread pools that share a core spin against each other."""
    count = max(1, os.cpu_count() // workers)
    if sys.platform == "linux":
        cores = sorted(os.sched_getaffinity(0))
        own = cores[worker % len(cores) :: workers]
        os.sched_setaffinity(0, own)
        count = len(own)
    for pool in "OMP", "MKL", "OPENBLAS", "ORT_INTRA_OP":
        os.environ[f"{pool}_NUM_THREADS"] = str(count)


@cache
def worker_group(path):
    """Return the name of the tests that run in one worker with those of this file."""
    text = path.read_text("utf-8")
    return next((group for group, words in SHARING.items() if re.search(words, text)), path.stem)


def pytest_ignore_collect(collection_path, config):
    return (config.getoption("quick") and collection_path.stem.endswith("_live")) or None


@pytest.hookimpl(tryfirst=True)  # xdist reads the groups in the same hook
def pytest_collection_modifyitems(config, items):
    for item in items:
        if not item.get_closest_marker("any_worker"):
            item.add_marker(pytest.mark.xdist_group(worker_group(item.path)))
    if config.getoption("quick"):
        items[:] = [item for item in items if not item.get_closest_marker("slow")]


def pytest_collection_finish():
    gc.freeze()  # what was imported stays, so no collection need visit it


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
