"""How quantizers lay a weight out over several tensors of a safetensors file.

Each layout returns the weight, or ``None`` if the tensors do not fit it. What fits none is unknown.
"""

from __future__ import annotations

import math
import re
import struct
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from netron_export.errors import ExportError
from netron_export.graph.dtypes import is_float, width
from netron_export.graph.scheme import Scheme, format_of
from netron_export.readers.checkpoint.modules import Weight
from netron_export.readers.checkpoint.shelf import json_object

# A tensor's name is its module's, and then its key in that module.
_KEY = re.compile(r"(?:^|\.)(weight\.(?:absmax|quant_map|nested_absmax|nested_quant_map|quant_state\.\w+)|[^.]*)\Z")
_OF_QUANTIZERS = re.compile(
    r"(?i)qweight|qzeros|scales|biases|g_idx|SCB|scale_(weight|input)|weight[._].*|(input|output)_(.*scale|zero_point).*"
)
_OF_PYTORCH = re.compile(r"weight_([guv]|orig|(ih|hh|hr)\w*)")  # of weight norms and recurrent layers
_MOST_REPEATS, _LONGEST_MATCHED = 4, 200


class Tensor(NamedTuple):
    name: str
    precision: str
    shape: tuple[int, ...]
    content: bytes
    bytes: int


def is_read_whole(name: str) -> bool:
    """Return whether a tensor holds facts of the layout, and no learned value."""
    return name.endswith(".weight_shape") or ".quant_state.bitsandbytes__" in name


class Config(dict[str, Any]):
    """The settings of a quantizer, in which any value may be of any type."""

    def count(self, key: str) -> int:
        value = self.get(key)
        return value if type(value) is int and value > 0 else 0

    def part(self, key: str) -> Config:
        value = self.get(key)
        return Config(value if isinstance(value, dict) else {})

    def truth(self, key: str) -> bool | None:
        value = self.get(key)
        return value if isinstance(value, bool) else None

    def texts(self, key: str) -> list[str]:
        value = self.get(key)
        return [one for one in value if isinstance(one, str)] if isinstance(value, list) else []

    def is_of(self, *methods: str) -> bool:
        """Return whether it names one of these methods, or none."""
        return str(self.get("quant_method") or methods[0]).lower() in methods


class _Module(NamedTuple):
    name: str
    tensors: Mapping[str, Tensor]
    config: Config

    def matrix(self, key: str, *precisions: str) -> Tensor | None:
        found = self.tensors.get(key)
        is_matrix = found and len(found.shape) >= 2 and all(found.shape)
        return found if found and is_matrix and (not precisions or found.precision in precisions) else None

    def first(self, *keys: str) -> Tensor | None:
        return next((self.tensors[key] for key in keys if key in self.tensors), None)


def _group_size(shape: tuple[int, ...], scales: Tensor, stated: int = 0) -> int:
    """Return the weights that share a scale, or 0 for a whole row. A row's last group may not be full."""
    count, rows = math.prod(scales.shape), math.prod(shape[:-1])
    if count in (0, 1, rows):
        return 0
    return stated if stated and count == rows * math.ceil(shape[-1] / stated) else math.prod(shape) // count


def _weight(
    stored: Tensor,
    precision: str,
    shape: tuple[int, ...],
    scales: Tensor,
    origin: str,
    group: int,
    symmetric: bool | None,
) -> Weight:
    scheme = Scheme(
        bits=width(precision),
        stored_as=precision,
        number_format=format_of(precision),
        group_size=group,
        per_tensor=math.prod(scales.shape) == 1,
        scale_type=scales.precision,
        origin=origin,
        symmetric=symmetric,
    )
    return Weight(stored.name, precision, shape, 0, scheme)


def _gptq_or_awq(module: _Module) -> Weight | None:
    """GPTQ packs along the inputs, and AWQ along the outputs. Both pack the zero points along the outputs."""
    config, packed, scales = module.config, module.matrix("qweight", "i32"), module.matrix("scales")
    zeros = module.matrix("qzeros", "i32")
    if not (packed and scales and zeros and config.is_of("gptq", "awq", "auto-round", "auto_round")):
        return None
    outputs = scales.shape[-1]
    bits, is_gptq = 32 * zeros.shape[-1] // outputs, packed.shape[-1] == outputs
    if bits not in range(2, 9) or zeros.shape[0] != scales.shape[0] or str(config.get("version")).lower() == "gemv":
        return None
    if not is_gptq and packed.shape[-1] != zeros.shape[-1]:
        return None
    inputs = packed.shape[0] * 32 // bits if is_gptq else packed.shape[0]
    has_zero_point = config.truth("zero_point")
    symmetric = config.truth("sym") if "sym" in config or has_zero_point is None else not has_zero_point
    origin, group = "GPTQ" if is_gptq else "AWQ", _group_size((outputs, inputs), scales, config.count("group_size"))
    return _weight(packed, f"u{bits}", (outputs, inputs), scales, origin, group, symmetric=symmetric)


def _bitsandbytes(module: _Module) -> Weight | None:
    stored = module.first("weight")
    if stored and stored.precision == "i8" and module.matrix("weight") and (scales := module.first("SCB")):
        # LLM.int8() rounds its input in each run, but for the columns of outliers.
        return _weight(stored, "i8", stored.shape, scales, "bitsandbytes", 0, symmetric=True)._replace(input_bits=8)
    state = module.first("weight.quant_state.bitsandbytes__nf4", "weight.quant_state.bitsandbytes__fp4")
    if not (stored and state and (scales := module.first("weight.absmax"))):
        return None
    try:
        facts = Config(json_object(state.content, "a state"))
    except ExportError:
        return None
    shape = facts.get("shape")
    if not (isinstance(shape, list) and shape and all(type(size) is int and size > 0 for size in shape[:9])):
        return None
    if len(shape) > 8 or (math.prod(shape) + 1) // 2 != stored.bytes:
        return None
    precision, block = "nf4" if state.name.endswith("nf4") else "f4e2m1", facts.count("blocksize")
    return _weight(stored, precision, tuple(shape), scales, "bitsandbytes", block, symmetric=True)


def _is_target(target: str, name: str) -> bool | None:
    """Return None for a pattern that could take very long to match."""
    if not target.startswith("re:"):
        return target == name
    repeats = len(re.findall(r"[*+{]|\)\?", target))
    if re.search(r"\)[*+{]", target) or repeats > _MOST_REPEATS or max(len(name), len(target)) > _LONGEST_MATCHED:
        return None
    try:
        return re.match(target.removeprefix("re:"), name) is not None
    except (re.error, OverflowError, RecursionError, Warning):
        return None


def _group_of(module: _Module) -> Config | None:
    """Return the settings of compressed-tensors for a module: those for its name, or else those for a class."""
    groups = [module.config.part("config_groups").part(key) for key in module.config.part("config_groups")]
    for by_pattern in False, True:
        for group in groups:
            targets = [target for target in group.texts("targets") if target.startswith("re:") == by_pattern]
            answers = [_is_target(target, module.name) for target in targets]
            if any(answers) or None in answers:
                return group if any(answers) else None
    for_classes = [group for group in groups if any(map(re.compile(r"[A-Z]\w*").fullmatch, group.texts("targets")))]
    return for_classes[0] if len(for_classes) == 1 else None


def _compressed_tensors(module: _Module) -> Weight | None:
    group, scales = _group_of(module), module.first("weight_scale")
    stored = module.matrix("weight_packed", "i32", "u8") or module.matrix("weight", "i8", "f8e4m3", "f8e5m2")
    if not (group and scales and stored and module.config.is_of("compressed-tensors", "compressed_tensors")):
        return None
    weights, inputs = group.part("weights"), group.part("input_activations")
    bits, precision, shape = weights.count("num_bits"), stored.precision, stored.shape
    if bits not in range(1, 9):
        return None
    if stored.name.endswith("_packed"):
        precision = "f4e2m1" if (weights.get("type"), bits) == ("float", 4) else f"i{bits}"
        shape = *shape[:-1], shape[-1] * width(stored.precision) // bits
        if (told := module.first("weight_shape")) and told.precision == "i64" and len(told.content) == 16:
            rows, columns = struct.unpack("<2q", told.content)
            if (rows, math.ceil(columns * bits / 32)) != stored.shape:
                return None
            shape = rows, columns
    size, symmetric = _group_size(shape, scales, weights.count("group_size")), weights.truth("symmetric")
    weight = _weight(stored, precision, shape, scales, "compressed-tensors", size, symmetric=symmetric)
    assert weight.scheme is not None
    return weight._replace(
        scheme=replace(weight.scheme, bits=bits),
        input_bits=min(inputs.count("num_bits"), 32),
        has_input_scale=not inputs.get("dynamic"),
    )


def _mlx(module: _Module) -> Weight | None:
    """Its ``biases`` are offsets of the quantization. A layer may have settings of its own."""
    packed, scales = module.matrix("weight", "u32"), module.matrix("scales")
    config = Config(module.config | module.config.part(module.name))
    bits, group = config.count("bits"), config.count("group_size")
    if not (packed and scales and 0 < bits <= 8 and "quant_method" not in config):
        return None
    shape = *packed.shape[:-1], packed.shape[-1] * 32 // bits
    if scales.shape[:-1] != shape[:-1] or scales.shape[-1] * group != shape[-1]:
        return None
    precision = {"affine": f"u{bits}", "mxfp4": "f4e2m1", "nvfp4": "f4e2m1", "mxfp8": "f8e4m3"}
    if (mode := str(config.get("mode", "affine"))) not in precision:
        return None
    return _weight(packed, precision[mode], shape, scales, "MLX", group, symmetric="biases" not in module.tensors)


def _fp8(module: _Module) -> Weight | None:
    stored, config = module.matrix("weight"), module.config
    scales = module.first("weight_scale", "weight_scale_inv", "scale_weight")
    if not (stored and stored.precision.startswith("f8") and scales) or "config_groups" in config:
        return None
    block = config.get("weight_block_size")
    size = _group_size(stored.shape, scales)
    if isinstance(block, list) and len(block) == 2 and all(type(side) is int and 0 < side < 1 << 20 for side in block):
        size = block[0] * block[1]
    weight = _weight(stored, stored.precision, stored.shape, scales, "FP8", size, symmetric=True)
    is_static = module.first("input_scale", "scale_input") is not None
    is_dynamic = config.get("activation_scheme") == "dynamic" or config.get("quant_method") == "fbgemm_fp8"
    return weight._replace(input_bits=8 * (is_static or is_dynamic), has_input_scale=is_static)


_LAYOUTS: tuple[Callable[[_Module], Weight | None], ...] = _gptq_or_awq, _bitsandbytes, _compressed_tensors, _mlx, _fp8


def _plain(tensor: Tensor) -> Weight:
    """A matrix of integers or of narrow floats has scales somewhere, or is packed."""
    weight = Weight(tensor.name, tensor.precision, tensor.shape, tensor.bytes)
    is_wide = is_float(tensor.precision) and width(tensor.precision)
    return weight._replace(is_unknown=weight.is_matrix and not (is_wide or tensor.precision.startswith("complex")))


def _unread(module: _Module) -> Weight | None:
    """Return the main tensor of a module that has a quantizer's tensors, in a layout that we do not know."""
    main = module.first("qweight", "weight_packed", "weight")
    if main is None:
        return None
    is_column = main.shape[1:] == (1,)  # as bitsandbytes stores packed bytes, which it may call floats
    is_plain = is_float(main.precision) and main.name.endswith(".weight") and not is_column
    return _plain(main)._replace(is_unknown=not is_plain)


def _of_module(module: _Module) -> Iterator[Weight]:
    parts = {key for key in module.tensors if _OF_QUANTIZERS.fullmatch(key) and not _OF_PYTORCH.fullmatch(key)}
    weight = next(filter(None, (layout(module) for layout in (*_LAYOUTS, _unread))), None) if parts else None
    if weight is None:
        yield from map(_plain, module.tensors.values())
        return
    taken = {key for key, one in module.tensors.items() if key in parts or one.name == weight.name}
    yield weight._replace(bytes=sum(module.tensors[key].bytes for key in taken))
    yield from (_plain(one) for key, one in module.tensors.items() if key not in taken)


def weights_of(tensors: list[Tensor], config: Config) -> Iterator[Weight]:
    """Yield each quantized weight as one, with the bytes of all its parts, and each other tensor as it is."""
    modules: dict[str, dict[str, Tensor]] = {}
    for tensor in tensors:
        found = _KEY.search(tensor.name)
        assert found is not None
        module, key = tensor.name[: found.start()], found[1]
        if modules.setdefault(module, {}).setdefault(key, tensor) is not tensor:
            raise ExportError(f"it has two tensors of the name {tensor.name}. Write the file again.")
    for name, own in modules.items():
        yield from _of_module(_Module(name, own, config))
