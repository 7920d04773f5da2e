import os
import re

import pytest

from netron_export import ExportError, save, save_for_netron
from netron_export.cli.arguments import parse
from tests import saved
from tests.graphs import chain, ir_text
from tests.test_output import OLD


@pytest.fixture
def model(tmp_path):
    (tmp_path / "models").mkdir()
    (tmp_path / "models" / "model.xml").write_text(ir_text(chain(3)))
    return tmp_path / "models" / "model.xml"


def test_default_output_is_in_the_current_folder(command, model, tmp_path, netron):
    for source in model, model.parent:
        done = command(source)
        assert (done.returncode, done.stderr) == (0, "")
        assert re.fullmatch(r"wrote model\.netron\.xml \(\d\.\d kB\)\n", done.stdout)
    assert netron(tmp_path / "model.netron.xml").names() == {"op0", "op1", "op2", "y"}


def test_input_is_never_overwritten(command, model, tmp_path):
    before = model.read_bytes()
    model.with_suffix(".bin").write_bytes(b"weights")
    os.link(model, tmp_path / "hard.xml")
    (tmp_path / "soft.xml").symlink_to(model)
    for words in (
        (model, "-o", model),
        (model, "-o", "hard.xml"),
        (model.parent, "-o", "soft.xml"),
        (model, "--format", "netron", "-o", "models/model.bin"),
    ):
        done = command(*words)
        assert (done.returncode, "never overwritten" in done.stderr) == (2, True)
    with model.open() as stream:
        assert command("-", "-o", model, stdin=stream).returncode == 2
    with pytest.raises(ExportError, match="never overwritten"):
        save_for_netron(str(model), model)
    assert model.read_bytes() == before


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--only", "nothing"], "nothing matches"),
        (["--group", "wrong"], "invalid choice"),
        (["--hops", "-1"], "0 or more"),
        (["--format", "jpeg"], "unknown format 'jpeg'"),
        (["--depth", "2"], "no meaning for the format netron"),
        (["-o", "out.jpeg"], "cannot tell the format"),
        (["-o", "absent/out.xml"], "Create the folder"),
        (["-o", "models", "--format", "dot"], "Name a file"),
        (["-o", ""], "Pass a file name"),
        (["--around", "a\nb\x1b[0m"], r"'a\nb\x1b[0m'"),
    ],
)
def test_failure_is_one_line_exits_2_and_leaves_the_old_file(command, model, tmp_path, words, cause):
    (tmp_path / "out.xml").write_text(OLD)
    done = command(model, "-o", "out.xml", *words)
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (2, "", 1)
    assert done.stderr.startswith("netron-export: ")
    assert cause in done.stderr
    assert (tmp_path / "out.xml").read_text() == OLD


def test_view_flags_are_the_view_options(command, tmp_path):
    model = saved.DEMO_INT8
    save(model, tmp_path / "a.xml", group="qdq", fold=False, include_fq_params=True, around="head.fc", hops=3)
    command(model, "-o", "b.xml", "--group", "qdq", "--no-fold", "--fq-params", "--around", "head.fc", "--hops", 3)
    assert (tmp_path / "a.xml").read_bytes() == (tmp_path / "b.xml").read_bytes()


def test_callback_that_raises_leaves_the_old_file(model, tmp_path):
    (tmp_path / "out.xml").write_text(OLD)
    with pytest.raises(ZeroDivisionError):
        save(model, tmp_path / "out.xml", get_attributes_fn=lambda node: 1 / 0)
    with pytest.raises(ExportError, match="returned a list"):
        save(model, tmp_path / "out.xml", get_attributes_fn=lambda node: [])
    assert (tmp_path / "out.xml").read_text() == OLD


@pytest.mark.parametrize(
    ("words", "port"),
    [
        (["--reuse-server", "m.xml"], True),
        (["--reuse-server", "8080", "m.xml"], 8080),
        (["m.xml", "--reuse-server"], True),
    ],
)
def test_reuse_server_takes_only_a_number_for_its_port(words, port):
    args = parse("show", words)
    assert (args.model, args.reuse_server) == ("m.xml", port)
