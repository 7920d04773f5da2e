"""Weights whose holder states their scheme: packed parameters, tensor subclasses and reference modules.

Objects are asked for what they have, so that the reader of NNCF graphs can use this without importing PyTorch.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

from netron_export.graph.desc import UNRANKED, Constant, PortDesc
from netron_export.graph.dtypes import UNKNOWN, dimension, element_type, narrow_width, stored_bytes
from netron_export.quantization.scheme import Scheme, format_of

_INT4_CLASSES = "Int4Tensor", "Int4TilePackedTo4dTensor", "Int4PlainInt32Tensor", "Int4OpaqueTensor"
_PLAIN_CLASSES = "Int8Tensor", "Float8Tensor", "IntxUnpackedToInt8Tensor"


def _type(tensor: Any) -> str:
    return element_type(str(tensor.dtype))


def _port(precision: str, tensor: Any, constant: Constant) -> PortDesc:
    return PortDesc("", precision, tuple([dimension(str(dim)) for dim in tensor.shape]), constant=constant)


def opaque_port(name: str) -> PortDesc:
    return PortDesc("", UNKNOWN, UNRANKED, constant=Constant(name, name, opaque=True))


def is_subclass(tensor: Any) -> bool:
    return hasattr(tensor, "__tensor_flatten__")


def _subclass_type(tensor: Any) -> str | None:
    kind = type(tensor).__name__
    if kind == "NF4Tensor":
        return "nf4"
    if kind in _INT4_CLASSES:
        return "u4"
    if kind in _PLAIN_CLASSES:
        return element_type(str(getattr(tensor, "target_dtype", tensor.qdata.dtype)))
    return None


def _group_size(tensor: Any) -> int:
    block = tensor.block_size
    if isinstance(block, int):
        return block
    size = math.prod(block or ())
    return 0 if size < 2 or size in (math.prod(tensor.shape[1:]), tensor.numel()) else size


def _subclass_port(name: str, tensor: Any) -> PortDesc:
    stored_as = _subclass_type(tensor)
    if stored_as is None:
        return _port(_type(tensor), tensor, Constant(name, name, opaque=True))
    inner = {key: getattr(tensor, key) for key in tensor.__tensor_flatten__()[0]}
    ranges = [part for key, part in inner.items() if key not in ("qdata", "quantized_data")]
    scheme = Scheme(
        bits=narrow_width(stored_as),
        stored_as=stored_as,
        number_format=format_of(stored_as),
        group_size=_group_size(tensor),
        symmetric=not bool(inner["zero_point"].any()) if "zero_point" in inner else None,
        scale_type=_type(inner["scale"]) if "scale" in inner else "",
        origin=type(tensor).__name__,
    )
    quantizes_input = getattr(tensor, "act_quant_kwargs", None) or getattr(tensor, "activation_quantization", None)
    overhead = sum(stored_bytes(_type(part), part.shape) for part in ranges)
    constant = Constant(name, name, overhead=overhead, scheme=scheme, input_bits=8 if quantizes_input else 0)
    return _port(stored_as, tensor, constant)


def tensor_port(name: str, tensor: Any) -> PortDesc:
    """Return a stored tensor with its true type, and the shape that its layer sees."""
    return _subclass_port(name, tensor) if is_subclass(tensor) else _port(_type(tensor), tensor, Constant(name, name))


def parameter_port(name: str, module: Any, key: str) -> PortDesc:
    """A reference module, or one in training, keeps a float weight and rounds it in each call."""
    tensor = getattr(module, key)
    rounder = getattr(module, f"{key}_fake_quant", None)
    stored_as = element_type(str(getattr(module, f"{key}_dtype", getattr(rounder, "dtype", ""))))
    if not narrow_width(stored_as):
        return tensor_port(name, tensor)
    low, high = (getattr(module, f"{key}_{end}", getattr(rounder, end, None)) for end in ("quant_min", "quant_max"))
    bits = narrow_width(stored_as) if low is None or high is None else int(high - low).bit_length()
    scheme = Scheme(bits=bits, stored_as=_type(tensor), origin=type(module).__name__)
    return _port(_type(tensor), tensor, Constant(name, name, scheme=scheme))


def is_packed(value: Any) -> bool:
    return type(value).__name__ == "ScriptObject"


def _quantized_port(name: str, tensor: Any, origin: str) -> PortDesc:
    if not tensor.is_quantized:  # packed as f16, and widened by the unpacking
        return _port("f16", tensor, Constant(name, name))
    is_per_channel = "per_channel" in str(tensor.qscheme())
    is_shifted = tensor.q_per_channel_zero_points().any() if is_per_channel else tensor.q_zero_point()
    scales = len(tensor.q_per_channel_scales()) if is_per_channel else 1
    stored_as = _type(tensor)
    scheme = Scheme(
        bits=narrow_width(stored_as), stored_as=stored_as, symmetric=not is_shifted, scale_type="f32", origin=origin
    )
    # A packed kernel multiplies integers, so it gets its input quantized or quantizes it itself.
    input_bits = 0 if origin.startswith("Embedding") else 8
    overhead = 2 * stored_bytes("f32", (scales,))
    return _port(stored_as, tensor, Constant(name, name, overhead=overhead, scheme=scheme, input_bits=input_bits))


def _unpacked(name: str, packed: Any) -> Iterator[PortDesc]:
    origin = packed._type().name()
    if origin == "CellParamsBase":
        matrices = packed.__getstate__()[0][-1]
        for at, matrix in enumerate(matrices):
            yield from _unpacked(f"{name}.{at}", matrix)
        if not matrices:
            yield opaque_port(name)
        return
    state = packed.unpack()
    weight, bias = state if isinstance(state, tuple) else (state, None)
    yield _quantized_port(f"{name}.weight", weight, origin)
    if bias is not None:
        yield tensor_port(f"{name}.bias", bias)


def packed_ports(name: str, packed: Any) -> list[PortDesc]:
    """Return each weight in one of ``torch.ao``'s packed parameters, followed by its bias."""
    try:
        return list(_unpacked(name, packed))
    except (AttributeError, RuntimeError, TypeError, ValueError):
        return [opaque_port(name)]


def module_ports(name: str, module: Any) -> dict[str, list[PortDesc]]:
    """Return the weights of a module and of those in it, by their names there."""
    found = {}
    for path, inner in module.named_modules():
        prefix = f"{path}." if path else ""
        for key, _ in inner.named_parameters(recurse=False):
            found[prefix + key] = [parameter_port(f"{name}.{prefix}{key}", inner, key)]
        for key, value in vars(inner).items():
            if is_packed(value):
                found[prefix + key] = packed_ports(f"{name}.{prefix}{key}", value)
    return found or {key: [tensor_port(f"{name}.{key}", tensor)] for key, tensor in module.named_buffers()}
