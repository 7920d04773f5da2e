"""`blame` and `tune` for GGUF files, without llama.cpp. `tests/llama` has the tests with it."""

import copy
import re

import gguf
import numpy as np
import pytest
import torch

from netron_export import ExportError, blame, tune
from netron_export.cli import main
from tests import gguf_zoo

pytestmark = pytest.mark.newest
PASSAGES = [{"input_ids": row} for row in np.random.default_rng(0).integers(0, 320, (12, 1, 48))]


@pytest.fixture(autouse=True)
def without_llama_cpp(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "text.txt").write_text(gguf_zoo.TEXT, "utf-8")


def twins(architecture="llama", **options):
    model, tokenizer = gguf_zoo.tiny(architecture)
    gguf_zoo.write(model, tokenizer, "f16.gguf")
    gguf_zoo.write(model, tokenizer, "q4.gguf", lambda name: "Q4_0", **options)
    return "f16.gguf", "q4.gguf"


def divergence(model, names):
    """Return the KL divergence of a model in which these modules are rounded to Q4_0."""
    rounded = copy.deepcopy(model)
    for name in names:
        layer = rounded.get_submodule(name)
        weight = layer.weight.data.T if type(layer).__name__ == "Conv1D" else layer.weight.data
        kind = gguf.GGMLQuantizationType.Q4_0
        weight.copy_(torch.from_numpy(gguf.dequantize(gguf.quantize(weight.contiguous().numpy(), kind), kind)))
    tokens = torch.from_numpy(np.concatenate([one["input_ids"] for one in PASSAGES]))
    with torch.no_grad():
        wanted, given = (one(tokens).logits.double().log_softmax(-1) for one in (model, rounded))
    return float((wanted.exp() * (wanted - given)).sum(-1).mean())


@pytest.mark.parametrize("architecture", ["llama", "gpt2"])
def test_the_figure_and_each_tensors_estimate_are_those_of_rounding_the_module(architecture):
    model, _ = gguf_zoo.tiny(architecture)
    facts = blame(*twins(architecture), PASSAGES, metric="kl").to_dict()
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[architecture.upper()], 3)
    matrices = [name.removesuffix(".weight") for name, one in model.named_parameters() if one.ndim == 2]
    modules = {names.get_name(name): name for name in matrices if not name.endswith("wpe")}
    assert facts["metric"]["value"] == pytest.approx(divergence(model, modules.values()), rel=0.03)
    assert facts["not_measured"] == [] and {layer["name"] for layer in facts["layers"]} == set(modules)
    for layer in facts["layers"]:
        assert 0.5 < layer["estimated_kl"] / divergence(model, [modules[layer["name"]]]) < 2, layer
    assert "llama-quantize is not installed" in facts["advice"]["caveat"]


def test_the_reference_may_be_the_hugging_face_model_and_the_file_may_be_shards(tmp_path):
    model, _ = gguf_zoo.tiny()
    expected = blame(*twins(), PASSAGES).to_dict()
    model.save_pretrained("hf")
    (tmp_path / "hf" / "onnx").mkdir()
    (tmp_path / "hf" / "onnx" / "model.onnx").touch()
    twins(split_max_tensors=16)
    for reference in "hf", model:
        facts = blame(reference, "q4-00002-of-00002.gguf", PASSAGES).to_dict()
        assert facts["kl"] == pytest.approx(expected["kl"], rel=0.01)
        assert facts["layers"][0]["name"] == expected["layers"][0]["name"] in gguf_zoo.LOUD
    assert all(parameter.grad is None and parameter.requires_grad for parameter in model.parameters())


def test_the_command_takes_text_and_gates_and_draws(capsys):
    words = ["blame", *twins(), "--data", "text.txt", "--metric", "kl"]
    assert main([*words, "--threshold", "1"]) == 0
    assert main([*words, "--threshold", "0.0001", "-o", "page.html"]) == 1
    assert re.search(r"(?s)in passages of 128 tokens.*Worst of 23 quantized tensors.*Q4_0", capsys.readouterr().out)
    assert main([*words, "--repaired", "mixed.gguf"]) == 2 and "Run tune" in capsys.readouterr().err


def test_strangers_are_refused():
    plain, rounded = twins()
    model, tokenizer = copy.deepcopy(gguf_zoo.tiny())
    model.model.norm.weight.data *= 1.1
    cases = {
        "the first is the quantized one": (rounded, plain),
        "output_norm.weight is not quantized, and differs": (gguf_zoo.write(model, tokenizer, "other.gguf"), rounded),
    }
    for words, models in cases.items():
        with pytest.raises(ExportError, match=words):
            blame(*models, PASSAGES)
    with pytest.raises(ExportError, match="quantized already"):
        tune(rounded, PASSAGES, size="1MB")


def test_without_the_program_the_list_is_written_and_one_line_says_what_to_install(tmp_path, capsys):
    plain, rounded = twins()
    size = int((tmp_path / rounded).stat().st_size * 1.15)
    words = ["tune", plain, "--data", "text.txt", "--size", str(size), "--save", "mixed.gguf"]
    capsys.readouterr()
    assert main(words) == 2 and not (tmp_path / "mixed.gguf").exists()
    [line] = capsys.readouterr().err.splitlines()
    assert "conda install" in line and "--tensor-type-file mixed.types.txt f16.gguf mixed.gguf" in line

    entries = [entry.split("=") for entry in (tmp_path / "mixed.types.txt").read_text().split()]
    mixed = gguf_zoo.write(
        *gguf_zoo.tiny(),
        tmp_path / "mixed.gguf",
        lambda name: next(kind for rule, kind in entries if re.search(rule, name)).upper(),
    )
    before, after = (blame(plain, one, PASSAGES, trials=False).to_dict()["kl"] for one in (rounded, mixed))
    assert mixed.stat().st_size <= size and after < before / 2

    (tmp_path / "mixed.types.txt").write_text("my notes")
    assert main(words) == 2 and (tmp_path / "mixed.types.txt").read_text() == "my notes"
