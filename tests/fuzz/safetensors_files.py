"""safetensors files. An input is the header alone: its tensors are given places, and zeros to fill them."""

import json
import math
from contextlib import suppress

SUFFIX = ".safetensors"
_BYTES = {"F32": 4, "F16": 2, "I32": 4, "U32": 4, "I8": 1, "U8": 1, "F8_E4M3": 1, "I64": 8, "BOOL": 1, "NEW": 1}
_KEYS = """weight bias qweight qzeros scales g_idx SCB weight.absmax weight.quant_state.bitsandbytes__nf4 weight_packed
weight_scale weight_shape weight_scale_inv input_scale biases""".split()
_SIZES = 0, 1, 2, 4, 8, 32


def _entry(dtype, *shape):
    return {"dtype": dtype, "shape": list(shape)}


def write_seeds(corpus):
    headers = [
        {"a.qweight": _entry("I32", 4, 8), "a.qzeros": _entry("I32", 1, 1), "a.scales": _entry("F16", 1, 8)},
        {"a.0.weight": _entry("I8", 4, 8), "a.0.SCB": _entry("F32", 4), "a.1.weight": _entry("F16", 4, 8)},
        {"a.weight": _entry("F8_E4M3", 4, 8), "a.weight_scale": _entry("F32")},
    ]
    for number, header in enumerate(headers):
        (corpus / f"{number}{SUFFIX}").write_text(json.dumps(header))


def as_file(data):
    size = 0
    with suppress(ValueError, TypeError, KeyError, AttributeError, RecursionError):
        header = json.loads(data)
        for entry in header.values():
            start, size = size, size + min(abs(int(math.prod(entry["shape"]))), 100_000) * _BYTES[entry["dtype"]]
            entry.setdefault("data_offsets", [start, size])
        data = json.dumps(header).encode()
    return len(data).to_bytes(8, "little") + data + bytes(size)


def mutate(data, pick):
    try:
        header = dict(json.loads(data))
    except (ValueError, TypeError, RecursionError):
        return None
    name = f"{pick.choice(['a', 'a.0', 'a.1'])}.{pick.choice(_KEYS)}"
    name = pick.choice([name, *header])
    header[name] = _entry(pick.choice(list(_BYTES)), *pick.choices(_SIZES, k=pick.choice([0, 1, 2, 2, 2, 3])))
    return json.dumps(header).encode()
