"""The layouts of quantized safetensors files. Each has a layer of 192 inputs and 64 outputs."""

import json
import subprocess
import sys

import pytest
import torch
from safetensors.numpy import save_file
from safetensors.torch import save_file as save_torch

from netron_export import ExportError, check, diff, summarize
from tests.readers.checkpoint.files import AWQ, gptq, write_safetensors, zeros

pytestmark = pytest.mark.newest


def status_of(folder):
    """Return the layer's status, once its weights and the file's bytes are seen to be counted."""
    facts = summarize(folder).to_dict()
    [layer], content = facts["layers"], (folder / "model.safetensors").read_bytes()
    assert facts["total_bytes"] == len(content) - 8 - int.from_bytes(content[:8], "little")
    assert layer["name"].removesuffix(".W_q") == "fc"
    assert layer["status"] == "unknown" or layer["parameters"] == 192 * 64
    return layer["status"]


def method(name, **settings):
    return {"quantization_config": {"quant_method": name, **settings}}


@pytest.mark.parametrize(
    ("layer", "config", "status"),
    [
        ({"weight": zeros("f2", 64, 192), "bias": zeros("f2", 64)}, None, "float"),
        (gptq(4, 32), method("gptq", bits=4, group_size=32), "W4 g32"),
        (gptq(3, 64), None, "W3 g64"),
        (gptq(4, 128), method("gptq", bits=4, group_size=128), "W4 g128"),
        (gptq(8, 192), method("gptq", bits=4, group_size=-1), "W8"),
        (AWQ, method("awq", bits=4, group_size=64, version="gemm"), "W4 g64"),
        (AWQ, method("awq", version="gemv"), "unknown"),
        (gptq(4, 32), method("someone's"), "unknown"),
        ({"W_q": zeros("u1", 32, 192), "scale": zeros("f2", 64, 1)}, method("hqq"), "unknown"),
        ({"weight": zeros("i1", 64, 192), "weight_scale": zeros("f2", 64, 1)}, None, "unknown"),
        ({"weight": zeros("u4", 64, 24), "scales": zeros("f2", 64, 3)}, {"quantization": {"bits": 4}}, "unknown"),
    ],
)
def test_gptq_awq_and_what_fits_no_layout(layer, config, status, tmp_path):
    assert status_of(write_safetensors(tmp_path, layer, config)) == status
    assert bool(check(tmp_path, no_float=True)) == status.startswith("W")


def saved(folder, layer, config):
    save_torch({f"fc.{key}": value.contiguous() for key, value in layer.items()}, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def test_fp8_by_tensor_and_in_blocks(tmp_path):
    weight = {"weight": torch.zeros(64, 192, dtype=torch.float8_e4m3fn)}
    config = method("fp8", activation_scheme="dynamic", weight_block_size=[128, 128])
    assert status_of(saved(tmp_path, weight | {"weight_scale_inv": torch.ones(1, 2)}, config)) == "FP8 g16384"
    assert summarize(tmp_path).layers[0]["input_range"] == "dynamic"
    scales = {"weight_scale": torch.ones(()), "input_scale": torch.ones(())}
    assert status_of(saved(tmp_path, weight | scales, method("fp8", activation_scheme="static"))) == "FP8"
    assert summarize(tmp_path).layers[0]["input_range"] == "static"


# These packages change how PyTorch and Transformers behave once they are imported, so they get a process.
QUANTIZERS = """
import json, pathlib, sys, torch
import bitsandbytes as bnb, compressed_tensors as ct, mlx.core as mx
from compressed_tensors import quantization as cq
from safetensors.torch import save_file

def folder(name, config):
    (place := pathlib.Path(sys.argv[1], name)).mkdir()
    (place / "config.json").write_text(json.dumps(config))
    return str(place / "model.safetensors")

def model(layer):
    return torch.nn.ModuleDict({"fc": layer})

for kind, nested, storage in ("nf4", True, torch.uint8), ("fp4", False, torch.bfloat16):
    layer = bnb.nn.Linear4bit(192, 64, quant_type=kind, compress_statistics=nested, quant_storage=storage)
    save_file(model(layer).to("cpu").state_dict(), folder(kind, {}))
save_file(model(bnb.nn.Linear8bitLt(192, 64, has_fp16_weights=False)).to("cpu").state_dict(), folder("int8", {}))

for name, bits, group in ("mlx", 4, 64), ("mlx_own", 6, 32):
    tensors = dict(zip(("fc.weight", "fc.scales", "fc.biases"), mx.quantize(mx.ones((64, 192)), group, bits)))
    own = {"fc": {"bits": bits, "group_size": group}} if name == "mlx_own" else {}
    mx.save_safetensors(folder(name, {"quantization": {"bits": 4, "group_size": 64, **own}}), tensors)

def scheme(targets, bits, inputs=None, **settings):
    weights = cq.QuantizationArgs(num_bits=bits, **settings)
    return cq.QuantizationScheme(targets=targets, weights=weights, input_activations=inputs)

dynamic = cq.QuantizationArgs(num_bits=8, strategy="token", dynamic=True)
for name, groups in {
    "packed": [scheme(["Linear"], 4, group_size=32)],
    "by_pattern": [scheme(["Embedding"], 4, group_size=32), scheme(["re:.*c$"], 8, group_size=64)],
    "w8a8": [scheme(["Linear"], 8, dynamic, strategy="channel")],
    "float8": [scheme(["Linear"], 8, dynamic.model_copy(update={"type": "float"}), type="float", strategy="channel")],
}.items():
    config, one = cq.QuantizationConfig(config_groups={str(at): g for at, g in enumerate(groups)}), model(torch.nn.Linear(192, 64))
    cq.apply_quantization_config(one, config)
    one["fc"].weight_scale.data.fill_(0.01)
    compressor = ct.ModelCompressor.from_pretrained_model(one)
    compressor.compress_model(one)
    file = folder(name, {"quantization_config": config.model_dump(mode="json")})
    save_file({key: value.contiguous() for key, value in one.state_dict().items()}, file)
"""


def test_the_files_of_bitsandbytes_mlx_and_compressed_tensors(tmp_path):
    done = subprocess.run([sys.executable, "-c", QUANTIZERS, tmp_path], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert {folder.name: status_of(folder) for folder in tmp_path.iterdir()} == {
        "nf4": "W4 g64",
        "fp4": "W4 g64",
        "int8": "W8A8",
        "mlx": "W4 g64",
        "mlx_own": "W6 g32",
        "packed": "W4 g32",
        "by_pattern": "W8 g64",
        "w8a8": "W8A8",
        "float8": "FP8",
    }
    assert "nf4" in str(diff(tmp_path / "nf4", tmp_path / "fp4"))


def test_a_pattern_that_would_never_end_is_not_run(tmp_path):
    groups = {"a": {"targets": ["re:(.*)*(.*)*x"], "weights": {"num_bits": 8}}}
    layer = {"weight": zeros("i1", 64, 192), "weight_scale": zeros("f2", 64, 1)}
    assert (
        status_of(write_safetensors(tmp_path, layer, method("compressed-tensors", config_groups=groups))) == "unknown"
    )


def test_an_index_names_the_shards_and_a_layer_may_span_two(tmp_path):
    whole, folder = write_safetensors(tmp_path / "whole", gptq(4, 32)), tmp_path / "shards"
    folder.mkdir()
    tensors = {f"fc.{key}": value for key, value in gptq(4, 32).items()} | {"norm.weight": zeros("f4", 64)}
    places = {name: f"model-0000{at % 2}-of-00001.safetensors" for at, name in enumerate(tensors)}
    for shard in set(places.values()):
        save_file({name: tensors[name] for name in places if places[name] == shard}, folder / shard)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    assert not diff(whole, folder)
    (folder / "model-00000-of-00001.safetensors").unlink()
    with pytest.raises(ExportError, match=r"shard model-00000-of-00001\.safetensors is missing"):
        summarize(folder)


def test_a_damaged_file_gets_one_line(tmp_path):
    path = write_safetensors(tmp_path, gptq(4, 32)) / "model.safetensors"
    whole = path.read_bytes()
    for content in b"", whole[:-1], b"\xff" * 8 + whole[8:], whole.replace(b"[24,64]", b"[99,64]"), whole[:40]:
        path.write_bytes(content)
        with pytest.raises(ExportError, match="damaged or cut short"):
            summarize(path)
