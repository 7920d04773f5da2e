"""The command in a pipeline, with streams that fail."""

import subprocess
import sys

import pytest

from tests import saved
from tests.graphs import chain, ir_text

COMMAND = f"'{sys.executable}' -m netron_export"
SAME, OTHER = f"'{saved.DEMO}' '{saved.DEMO}'", f"'{saved.DEMO}' '{saved.DEMO_INT8}'"


def shell(line, folder):
    script = f"{COMMAND} {line}; exit ${{PIPESTATUS[0]}}"
    return subprocess.run(["bash", "-c", script], cwd=folder, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("line", "code"),
    [
        (f"diff {OTHER} | true", 1),
        (f"check '{saved.DEMO}' --no-float | true", 1),
        (f"diff {SAME} > /dev/full 2>&1", 2),
        (f"diff {OTHER} > /dev/full", 2),
        ("--help > /dev/full", 2),
        (f"diff {SAME} >&-", 2),
        (f"diff {OTHER} 2>&-", 1),
        ("absent.xml 2>&- >&-", 2),
        ("- <&-", 2),
        (f"'{saved.DEMO}' <&- >&- 2>&-", 0),
        (f"'{saved.DEMO}' -o - >&-", 2),
    ],
)
def test_failing_stream_never_hides_or_fakes_a_verdict(line, code, tmp_path):
    done = shell(line, tmp_path)
    assert (done.returncode, len(done.stderr.splitlines()) < 2) == (code, True)


def test_difference_is_told_when_the_reader_of_the_picture_leaves(tmp_path):
    for name, length in ("a", 1000), ("b", 1001):
        (tmp_path / f"{name}.xml").write_text(ir_text(chain(length)))
    done = shell("diff a.xml b.xml -o - | head -c1", tmp_path)
    assert (done.returncode, done.stdout, done.stderr) == (1, "<", "")


def test_ctrl_c_while_the_package_loads_is_quiet():
    script = f"""
import os, signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
sys.addaudithook(lambda event, args: event == "import" and args[0] == "netron_export.graph" and os.kill(os.getpid(), signal.SIGINT))
from netron_export.cli import main
sys.exit(main(["summary", {str(saved.DEMO)!r}]))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (130, "")


def test_slip_in_a_command_is_named(command):
    assert "Did you mean `netron-export summary`?" in command("summery", saved.DEMO).stderr


def test_other_format_is_named_by_its_suffix_or_its_content(tmp_path, command):
    for name in "model.ort", "model.download":
        (tmp_path / name).write_bytes(b"\x14\0\0\0ORTM" + bytes(64))
        assert ".ort format" in command(name).stderr


@pytest.mark.parametrize(
    ("suffix", "identifier"),
    [
        (".pte", b"\x1c\0\0\0ET12"),
        (".tflite", b"\x1c\0\0\0TFL3"),
        (".gguf", b"GGUF"),
        (".safetensors", b'\x1c\0\0\0\0\0\0\0{"'),
    ],
)
def test_model_under_another_name_is_told_its_suffix(suffix, identifier, tmp_path, command):
    (tmp_path / "model.download").write_bytes(identifier + bytes(64))
    assert f"ends in {suffix}" in command("model.download").stderr
