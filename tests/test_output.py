import os
import signal
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from netron_export import save
from tests.graphs import chain, ir_text

OLD = '<net name="old" version="11" netron_export="1"/>'


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "model.xml").write_text(ir_text(chain(100)))
    (tmp_path / "out.xml").write_text(OLD)
    return tmp_path


def export_after(prelude, folder):
    script = f"import os, resource, signal, sys\nfrom netron_export.cli import main\n{prelude}\nsys.exit(main(['model.xml', '-o', 'out.xml']))"
    return subprocess.run([sys.executable, "-B", "-c", script], cwd=folder, capture_output=True, text=True)


def test_write_that_runs_out_of_room_leaves_the_old_file(folder):
    done = export_after("resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))", folder)
    assert (done.returncode, done.stderr.count("\n"), "Free space" in done.stderr) == (2, 1, True)
    assert sorted(os.listdir(folder)) == ["model.xml", "out.xml"]
    assert (folder / "out.xml").read_text() == OLD


@pytest.mark.parametrize(("signal_name", "code"), [("SIGINT", 130), ("SIGTERM", 143), ("SIGKILL", -signal.SIGKILL)])
def test_signal_in_mid_write_leaves_the_old_file(folder, signal_name, code):
    prelude = f"signal.signal(signal.SIGINT, signal.default_int_handler); os.fsync = lambda _: signal.raise_signal(signal.{signal_name})"
    done = export_after(prelude, folder)
    assert (done.returncode, done.stderr) == (code, "")
    assert (folder / "out.xml").read_text() == OLD
    assert signal_name == "SIGKILL" or sorted(os.listdir(folder)) == ["model.xml", "out.xml"]


def test_read_only_folder_leaves_the_old_file(folder):
    (folder / "out.xml").chmod(0o666)
    # Root may write anywhere. A first export loads every module, which the other user may not be able to read.
    prelude = "main(['model.xml', '-o', 'warm.xml']); os.chmod('.', 0o555); os.geteuid() or os.setuid(65534)"
    done = export_after(prelude, folder)
    folder.chmod(0o755)
    assert (done.returncode, "Permission denied" in done.stderr) == (2, True)
    assert "cannot write out.xml" in done.stderr
    assert (folder / "out.xml").read_text() == OLD


def test_many_exports_to_one_path_leave_one_whole_file(folder, export):
    graphs = [chain(length) for length in range(300, 308)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda graph: save(graph, folder / "out.xml"), graphs))
    assert (folder / "out.xml").read_bytes() in [export(graph).read_bytes() for graph in graphs]
    assert sorted(os.listdir(folder)) == ["model.xml", "out.xml"]


def test_symlink_is_written_through_and_modes_are_the_usual(folder):
    (folder / "link.xml").symlink_to("out.xml")
    (folder / "out.xml").chmod(0o640)
    (folder / "plain").touch()
    save(chain(1), folder / "link.xml")
    save(chain(1), folder / "new.xml")
    assert (folder / "link.xml").is_symlink()
    assert (folder / "out.xml").read_bytes() == (folder / "new.xml").read_bytes()
    assert stat.S_IMODE((folder / "out.xml").stat().st_mode) == 0o640
    assert (folder / "new.xml").stat().st_mode == (folder / "plain").stat().st_mode


@pytest.mark.parametrize("target", ["-", "/dev/stdout"])
def test_standard_output_gets_the_file_and_nothing_else(folder, command, export, target):
    assert command("model.xml", "-o", target).stdout == export(folder / "model.xml").read_text()


def test_full_standard_output_is_one_line(folder, command):
    for words in ("model.xml", "-o", "-"), ("tree", "model.xml"):
        with open("/dev/full", "w") as full:
            done = command(*words, capture_output=False, stdout=full, stderr=subprocess.PIPE)
        assert (done.returncode, done.stderr.count("\n"), "No space left" in done.stderr) == (2, 1, True)
