"""`blame` and `tune` with the real `llama-quantize`, judged by `llama-perplexity`: `make test-llama`."""

import json
import re
import shlex
import subprocess
from pathlib import Path

import gguf
import pytest

from benchmarks.llama_cpp import divergence, run
from netron_export import blame, tune
from netron_export.cli import main
from tests import gguf_zoo
from tests.conftest import ROOT


@pytest.fixture(params=[("llama", 256), ("llama", 64), ("gpt2", 256)], ids=str)
def preset(request, tmp_path, monkeypatch):
    """llama.cpp's own mix, beside the F16 file and a text. Only rows of 256 suit the K types."""
    monkeypatch.chdir(tmp_path)
    Path("text.txt").write_text(gguf_zoo.TEXT, "utf-8")
    gguf_zoo.write(*gguf_zoo.tiny(*request.param), "my f16.gguf")
    run("llama-quantize", "my f16.gguf", "preset.gguf", "Q4_K_M")
    return Path("preset.gguf")


def kl(file):
    return divergence(Path("my f16.gguf"), Path(file), Path("text.txt"), context=128)


def test_tune_saves_a_better_file_within_the_size_and_its_code_makes_it_again(preset, capsys):
    size = preset.stat().st_size
    words = ["my f16.gguf", "--data", "text.txt", "--size", str(size), "--save", "mixed.gguf", "--format", "json"]
    assert main(["tune", *words, "-o", "page.html"]) == 0
    facts, saved = json.loads(capsys.readouterr().out), Path("mixed.gguf").rename("saved.gguf")
    assert saved.stat().st_size <= size and kl(saved) < kl(preset)
    assert facts["metric"]["value"] == pytest.approx(kl(saved), rel=0.35, abs=1e-4)
    assert facts["bytes"] == sum(tensor.n_bytes for tensor in gguf.GGUFReader(saved).tensors)
    subprocess.run(facts["code"], shell=True, check=True, capture_output=True)
    assert Path("mixed.gguf").read_bytes() == saved.read_bytes()


def test_blames_advice_is_a_command_that_gives_its_figure(preset):
    run("llama-quantize", "my f16.gguf", "plain.gguf", "Q5_0")
    facts = blame("my f16.gguf", "plain.gguf", "text.txt", metric="kl").to_dict()
    subprocess.run(facts["advice"]["code"], shell=True, check=True, capture_output=True)
    assert Path("mixed.gguf").stat().st_size <= Path("plain.gguf").stat().st_size and kl("mixed.gguf") < kl(
        "plain.gguf"
    )
    assert facts["trials"][0]["value"] == pytest.approx(kl("mixed.gguf"), rel=0.35, abs=1e-4)


def test_a_threshold_is_met_closely_and_an_importance_matrix_is_used(preset):
    run("llama-imatrix", "-m", "my f16.gguf", "-f", "text.txt", "-c", 128, "-o", "imatrix.gguf")
    threshold = 2 * kl(preset)
    tuning = tune("my f16.gguf", "text.txt", metric="kl", threshold=threshold, imatrix="imatrix.gguf")
    assert tuning.met and tuning.model.stat().st_size < preset.stat().st_size and kl(tuning.model) < 1.3 * threshold
    assert "--imatrix" in tuning.code and "quantize.imatrix.file" in gguf.GGUFReader(tuning.model).fields


def test_the_manuals_commands_run(preset):
    Path("my f16.gguf").rename("F16.gguf")
    size = str(preset.rename("Q4_K_M.gguf").stat().st_size)
    [lines] = re.findall(r"(?ms)^```bash\n(.*?)^```", (ROOT / "docs" / "llm.md").read_text("utf-8"))
    assert [main(shlex.split(line.replace("105MB", size))[1:]) for line in lines.splitlines()] == [0, 0]


def test_a_size_below_the_smallest_mix_is_not_met(preset):
    assert main(["tune", "my f16.gguf", "--data", "text.txt", "--size", "1kB", "--save", "mixed.gguf"]) == 1
