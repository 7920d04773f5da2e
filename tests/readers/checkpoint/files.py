"""Small checkpoints. The `gguf` and `safetensors` packages write them."""

import json

import gguf
import numpy as np
from safetensors.numpy import save_file

TYPES = [kind for kind in gguf.GGMLQuantizationType if kind.name != "Q8_1"]  # which only activations have


def write_gguf(path, types, words=8, settings=None, **options):
    """Write a matrix of 8 by 256 for each name, in its type."""
    writer = gguf.GGUFWriter(path, "llama", **options)
    writer.add_token_list([f"word {number}" for number in range(words)])
    writer.add_token_scores([0.5] * words)
    writer.add_rope_freq_base((settings or {}).get("rope", 10_000.0))
    writer.add_tensor("output_norm.weight", np.ones(256, np.float32))
    for name, kind in types.items():
        block, size = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[kind]]
        content = np.zeros((8, 256 // block * size), np.uint8)
        writer.add_tensor(f"{name}.weight", content, raw_dtype=gguf.GGMLQuantizationType[kind])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def zeros(dtype, *shape):
    return np.zeros(shape, dtype)


def gptq(bits, group, inputs=192, outputs=64):
    groups = -(-inputs // group)
    packed = {"qweight": zeros("i4", inputs * bits // 32, outputs), "g_idx": zeros("i4", inputs)}
    return packed | {"qzeros": zeros("i4", groups, outputs * bits // 32), "scales": zeros("f2", groups, outputs)}


AWQ = {"qweight": zeros("i4", 192, 8), "qzeros": zeros("i4", 3, 8), "scales": zeros("f2", 3, 64)}


def write_safetensors(folder, layer, config=None):
    """Write a model whose module `fc` has these tensors."""
    folder.mkdir(exist_ok=True)
    tensors = {f"fc.{key}": value for key, value in layer.items()} | {"norm.weight": zeros("f4", 64)}
    save_file(tensors, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config or {}))
    return folder
