"""The headers of safetensors files, with the settings that lie beside them."""

from __future__ import annotations

import math
import posixpath
import re
from typing import IO, Any

from netron_export.errors import ExportError
from netron_export.graph.desc import GraphDesc
from netron_export.graph.dtypes import element_type, stored_bytes, width
from netron_export.graph.limits import check_operations
from netron_export.readers.checkpoint.layouts import Config, Tensor, is_read_whole, weights_of
from netron_export.readers.checkpoint.modules import graph_of
from netron_export.readers.checkpoint.shelf import (
    MOST_JSON_BYTES,
    Shelf,
    about,
    damaged,
    json_beside,
    json_object,
    numbered_shards,
    present,
)
from netron_export.readers.files import without_shard

_MOST_READ_BYTES, _MOST_DIMS = 4096, 32
_PRECISIONS = {"F4": "f4e2m1", "C64": "complex64"}
_SHOWN = "quant_method", "bits", "group_size", "sym", "desc_act", "version", "format", "activation_scheme", "mode"


def _counts(value: Any, most: int) -> bool:
    return isinstance(value, list) and len(value) <= most and all(type(one) is int and one >= 0 for one in value)


def _tensors_in(file: IO[bytes], size: int) -> list[Tensor]:
    length = int.from_bytes(file.read(8), "little")
    if length > min(size - 8, MOST_JSON_BYTES):
        raise damaged("its header would reach past its end")
    header = json_object(file.read(length), "its header")
    header.pop("__metadata__", None)
    check_operations(len(header))
    tensors = []
    for name, entry in header.items():
        fields = entry if isinstance(entry, dict) else {}
        dtype, shape, span = fields.get("dtype"), fields.get("shape", ()), fields.get("data_offsets", ())
        if not (isinstance(dtype, str) and _counts(shape, _MOST_DIMS) and _counts(span, 2) and len(span) == 2):
            raise damaged(f"the tensor {name} has no type, shape or place")
        if not span[0] <= span[1] <= size - 8 - length or max(shape, default=0) > 8 * size:
            raise damaged(f"the tensor {name} would reach past its end")
        precision, taken = _PRECISIONS.get(dtype) or element_type(dtype.replace("_", "")), span[1] - span[0]
        if width(precision) and (stored_bytes(precision, shape) != taken or math.prod(shape) > 8 * taken):
            raise damaged(f"the bytes of {name} do not fit its shape")
        content = b""
        if is_read_whole(name) and taken <= _MOST_READ_BYTES:
            file.seek(8 + length + span[0])
            content = file.read(taken)
        tensors.append(Tensor(name, precision, tuple(shape), content, taken))
    return tensors


def _index_of(shelf: Shelf, name: str) -> dict[str, str]:
    """Return the shard of each tensor, if an index lists this file. That of a variant is ``NAME.index.fp16.json``."""
    whole = without_shard(name)
    for index in f"{whole}.index.json", re.sub(r"(\.\w+)(\.safetensors)$", r"\2.index\1.json", whole):
        shards = json_beside(shelf, index).get("weight_map") if index.endswith(".json") else None
        if isinstance(shards, dict) and name in shards.values():
            if not all(
                isinstance(one, str) and one == posixpath.basename(one.replace("\\", "/")) for one in shards.values()
            ):
                raise ExportError(f"{index} names a shard outside its folder. Save the model again.")
            return shards
    return {}


def _config(shelf: Shelf) -> Config:
    config = json_beside(shelf, "config.json")
    for holder in config, config.get("text_config"):
        for key in "quantization", "quantization_config", "compression_config":
            if isinstance(holder, dict) and isinstance(holder.get(key), dict):
                return Config(holder[key])
    return Config(json_beside(shelf, "quantize_config.json") or json_beside(shelf, "quant_config.json"))


def read(shelf: Shelf, name: str) -> GraphDesc:
    index, tensors = _index_of(shelf, name), []
    for shard in present(shelf, sorted(set(index.values()))) or numbered_shards(shelf, name):
        with about(shard, name), shelf.open(shard) as (file, size):
            tensors += _tensors_in(file, size)
    if lost := sorted(index.keys() - {tensor.name for tensor in tensors}):
        raise ExportError(
            f"its index lists {lost[0]}, which {index[lost[0]]} does not hold. Download all shards again."
        )
    config = _config(shelf)
    graph = graph_of(weights_of(tensors, config))
    for key in _SHOWN:
        if isinstance(config.get(key), str | int):
            graph.recipe[f"quantization_config/{key}"] = str(config[key])
    return graph
