import os
import pty
import subprocess
import sys

import pytest

from tests import saved
from tests.graphs import Sketch, chain, ir_text, stack


@pytest.fixture
def model(tmp_path):
    (tmp_path / "model.xml").write_text(ir_text(stack(40)))
    return tmp_path / "model.xml"


def on_a_terminal(arguments, stream="stdout", **env):
    ours, theirs = pty.openpty()
    environment = {**os.environ, "TERM": "xterm", "NO_COLOR": "", **env}
    with subprocess.Popen([sys.executable, *map(str, arguments)], env=environment, **{stream: theirs}):
        os.close(theirs)
        chunks = []
        try:
            while chunk := os.read(ours, 65536):
                chunks.append(chunk)
        except OSError:  # how Linux says that the other end is closed
            pass
    os.close(ours)
    return b"".join(chunks).decode()


def test_outline_says_repeated_layers_once(command, model):
    lines = command("tree", model, "--depth", "1").stdout.splitlines()
    assert lines[2] == "├─ layers[0-39] (x40)  2 W8  f32[1,8]  6 operations, 128 parameters"
    assert len(lines) == 4
    assert "attention  1 W8" in command("tree", model).stdout


@pytest.mark.parametrize("graph", [chain(5000), stack(500)], ids=["chain", "residual"])
def test_dataflow_grows_linearly_and_stays_left(graph, export):
    lines = export(graph, ".txt").read_text("utf-8").partition("Dataflow of")[2].splitlines()
    assert len(lines) <= len(graph.edges) + 3
    assert max(line.index("%") for line in lines[1:]) < 20


def test_each_body_has_a_tree(export):
    titles = [
        line for line in export(saved.IF_IN_LOOP, ".txt").read_text("utf-8").splitlines() if line.startswith("Dataflow")
    ]
    assert titles == [f"Dataflow of {name}" for name in ("if_in_loop", "repeat: body", "choose: then", "choose: else")]


def test_colour_only_on_a_terminal_and_not_with_no_color(command, model):
    arguments = "-m", "netron_export", "tree", model
    assert "\x1b[32m" in on_a_terminal(arguments)
    assert "\x1b" not in on_a_terminal(arguments, NO_COLOR="1") + command("tree", model).stdout


def test_ascii_where_the_terminal_needs_it(command, model):
    text = command("tree", model, "--view", "both", env={"PYTHONIOENCODING": "ascii"}).stdout
    assert "|- layers" in text
    assert "\\" not in text


def test_quiet_when_the_reader_leaves(tmp_path):
    (tmp_path / "long.xml").write_text(ir_text(chain(20_000)))
    words = [sys.executable, "-m", "netron_export", "tree", tmp_path / "long.xml", "--view", "dataflow"]
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


def test_progress_shows_on_a_terminal_only():
    arguments = [
        "-c",
        "import time\nfrom netron_export.support import progress as p\nwith p.shown(): p.report('reading', 0.5); time.sleep(2)",
    ]
    assert "\rreading 50%" in on_a_terminal(arguments, "stderr")
    assert subprocess.run([sys.executable, *arguments], capture_output=True).stderr == b""


def test_outline_follows_the_data_past_the_caches_and_keeps_slow_layers_apart(export):
    add = Sketch()
    x, joined = add("x", "Parameter"), []
    for number, time in enumerate(["5", "5", "17"]):
        joined.append(add(f"layers.{number}.join", "Concat", x, shape=(2, 2), notes={"time_us": time}))
        x = add(f"layers.{number}.act", "ReLU", joined[-1])
    graph = add.end(add("__module.head/aten::tanh/Tanh", "Tanh", x))
    for number, tensor in enumerate(joined):
        add(f"layers.{number}.keep", "Assign", tensor, shape=(2, 2))
    lines = export(graph, ".txt", depth=1).read_text("utf-8").splitlines()[2:]
    assert [line.split("  ")[0][3:] for line in lines] == ["layers[0-1] (x2)", "layers[2]", "Tanh", "Result"]
    assert "f32[1,8]  3 operations, 17 us" in lines[1]
