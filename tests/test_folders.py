"""A folder of several models, laid out as Optimum saves a diffusion pipeline."""

import json
import shutil

import pytest

from netron_export import ExportError, check, diff, save, summarize
from tests import saved

NAMES = ["text_encoder/openvino_model", "unet/openvino_model"]


def pipeline(folder, unet=saved.DEMO_INT8):
    sources = {NAMES[0]: saved.STATEFUL, NAMES[1]: unet, "tokenizer/openvino_tokenizer": saved.AWKWARD}
    for name, source in {**sources, ".cache/model": saved.DEMO}.items():
        (folder / name).parent.mkdir(parents=True)
        shutil.copy(source, folder / f"{name}.xml")
    return folder


@pytest.fixture
def folder(tmp_path):
    return pipeline(tmp_path / "int8")


def test_summary_goes_model_by_model(folder):
    summary = summarize(folder)
    assert list(summary.to_dict()["models"]) == NAMES
    assert summary.to_dict()["models"][NAMES[1]] == summarize(saved.DEMO_INT8).to_dict()
    assert {layer["model"] for layer in summary.layers} == {NAMES[1]}
    for text in str(summary), summary._repr_html_():
        assert text.index(NAMES[0]) < text.index(NAMES[1]) < text.index("W8A8")


def test_export_is_a_folder_that_equals_its_models(folder, tmp_path, netron):
    save(folder, tmp_path / "expected")
    assert "head.fc" in netron(tmp_path / "expected" / f"{NAMES[1]}.netron.xml").names()
    assert not diff(tmp_path / "expected", folder)
    found = diff(tmp_path / "expected", pipeline(tmp_path / "float", saved.DEMO))
    assert [bool(report["changed"]) for report in found.to_dict()["models"].values()] == [False, True]
    assert "unet/openvino_model: Layers: " in repr(found)


def test_missing_model_is_noticed_also_when_one_is_left(folder, tmp_path, command):
    other = pipeline(tmp_path / "other")
    shutil.rmtree(other / "text_encoder")
    done = command("diff", folder, other, "--format", "json")
    assert done.returncode == 1
    assert [entry["name"] for entry in json.loads(done.stdout)["removed"]] == NAMES[:1]
    assert "The model was added" in str(diff(other, folder))


def test_broken_file_is_reported_and_nothing_is_written(folder, tmp_path):
    (folder / f"{NAMES[1]}.xml").write_text("")
    with pytest.raises(ExportError, match=r"unet.openvino_model\.xml: the file is empty"):
        save(folder, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_pattern_must_match_in_one_model(folder, tmp_path):
    assert check(folder, expect={"blocks.1": "W8A8"})
    assert check(folder, expect={"head": "W4"}).to_dict()["failures"] == [
        {"rule": "expect", "name": "head.fc", "found": "W8A8", "module": "head", "model": NAMES[1]}
    ]
    with pytest.raises(ExportError, match="nothing matches"):
        check(folder, expect={"blocks.9": "W8A8"})
    save(folder, tmp_path / "cut", only="blocks.1", format="dot")
    assert [path.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("*.dot")] == [f"cut/{NAMES[1]}.dot"]


def test_every_command_takes_it(folder, tmp_path, command):
    assert command(folder).stdout.startswith("wrote int8.netron-files")
    for words in (
        ["tree", folder],
        ["summary", folder],
        ["check", folder, "--no-float"],
        ["diff", folder, folder, "-o", "d"],
    ):
        done = command(*words)
        assert (done.returncode, [name in done.stdout for name in NAMES]) == (0, [True, True])
    assert len(list((tmp_path / "d").rglob("*.xml"))) == 2
    done = command(folder, "-o", "one.xml")
    assert (done.returncode, "a folder or to an .html page" in done.stderr) == (2, True)
