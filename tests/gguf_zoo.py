"""GGUF files from Hugging Face models, through the `gguf` package's writer. It knows Llama and GPT-2."""

import json
from functools import cache
from pydoc_data.topics import topics

import gguf
import numpy as np

TEXT = "\n".join(" ".join(text[200:700].split()) for text in list(topics.values())[:24])
"""Running text from Python's manual."""
LOUD = "blk.1.ffn_down", "blk.2.attn_v"


@cache
def tiny(architecture="llama", width=64):
    """Return a model and its tokenizer. In the Llama, two tensors have outliers that coarsen their rounding."""
    import tokenizers
    import torch
    import transformers

    pieces = tokenizers.ByteLevelBPETokenizer()
    pieces.train_from_iterator([TEXT], vocab_size=320, special_tokens=["<|end|>"], show_progress=False)
    ends = dict.fromkeys(["bos_token", "eos_token"], "<|end|>")
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=pieces._tokenizer, **ends)
    torch.manual_seed(0)
    sizes = {"vocab_size": 320, "hidden_size": width, "num_hidden_layers": 3, "num_attention_heads": 4}
    sizes |= {
        "max_position_embeddings": 256,
        "initializer_range": width**-0.5 / 2,
        "bos_token_id": 0,
        "eos_token_id": 0,
    }
    if architecture == "gpt2":
        return transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes)).eval(), tokenizer
    config = transformers.LlamaConfig(**sizes, intermediate_size=2 * width, num_key_value_heads=2)
    model = transformers.LlamaForCausalLM(config).eval()
    for layer in model.model.layers[1].mlp.down_proj, model.model.layers[2].self_attn.v_proj:
        layer.weight.data[:, ::32] *= 12
    return model.half().float(), tokenizer


def _interleaved(weight, heads):
    """llama.cpp turns neighbouring rows of a head together, where Transformers turns its two halves."""
    order = np.arange(len(weight)).reshape(heads, 2, -1).transpose(0, 2, 1)
    return weight[order.ravel()]


def _add_settings(writer, config):
    writer.add_name("model")
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
    if config.model_type == "gpt2":
        writer.add_feed_forward_length(4 * config.hidden_size)
        writer.add_layer_norm_eps(config.layer_norm_epsilon)
        return
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    writer.add_rope_dimension_count(config.head_dim)
    writer.add_vocab_size(config.vocab_size)


def _add_tokenizer(writer, tokenizer, config):
    tokens = tokenizer.convert_ids_to_tokens(range(len(tokenizer)))
    tokens += [f"[PAD{number}]" for number in range(len(tokens), config.vocab_size)]
    special = {token.content for token in tokenizer.added_tokens_decoder.values()}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2" if config.model_type == "gpt2" else "smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if one in special else gguf.TokenType.NORMAL for one in tokens])
    writer.add_token_merges(list(map(" ".join, json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"])))
    writer.add_bos_token_id(tokenizer.bos_token_id)
    writer.add_eos_token_id(tokenizer.eos_token_id)
    writer.add_add_bos_token(False)


def write(model, tokenizer, path, type_of=lambda name: "F16", **options):
    """Write a model with each matrix in the type that `type_of` names. The package has kernels for the older types."""
    config = model.config
    architecture = gguf.MODEL_ARCH[config.model_type.upper()]
    writer = gguf.GGUFWriter(path, config.model_type, **options)
    _add_settings(writer, config)
    _add_tokenizer(writer, tokenizer, config)
    names = gguf.get_tensor_name_map(architecture, config.num_hidden_layers)
    for own, parameter in model.named_parameters():
        name, values = names.get_name(own, (".weight", ".bias")), parameter.detach().float().numpy()
        if config.model_type == "gpt2" and name.startswith("blk."):
            values = values.T
        elif name.endswith(("attn_q.weight", "attn_k.weight")):
            values = _interleaved(values, len(values) // config.head_dim)
        kind = gguf.GGMLQuantizationType[type_of(name) if values.ndim == 2 and "position" not in name else "F32"]
        writer.add_tensor(name, gguf.quantize(np.ascontiguousarray(values), kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
