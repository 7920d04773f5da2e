"""Weights whose holder states their scheme: packed parameters, tensor subclasses and reference modules.

Objects are asked for what they have, so that the reader of NNCF graphs can use this without importing PyTorch.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING, Any

from netron_export.graph.desc import UNRANKED, Constant, PortDesc
from netron_export.graph.dtypes import INDEX_TYPES, UNKNOWN, dimension, element_type, narrow_width, stored_bytes
from netron_export.graph.scheme import Scheme, format_of

if TYPE_CHECKING:
    from torch import Tensor
    from torch.nn import Module

_INT4_CLASSES = "Int4Tensor", "Int4TilePackedTo4dTensor", "Int4PlainInt32Tensor", "Int4OpaqueTensor"
_PLAIN_CLASSES = "Int8Tensor", "Float8Tensor", "IntxUnpackedToInt8Tensor"
_PACKED_TYPES = "u8", "u4", "u2", "u1"


def _type(tensor: Tensor) -> str:
    return element_type(str(tensor.dtype))


def _port(precision: str, tensor: Tensor, constant: Constant | None = None) -> PortDesc:
    return PortDesc("", precision, tuple([dimension(str(dim)) for dim in tensor.shape]), constant=constant)


def opaque_port(name: str) -> PortDesc:
    return PortDesc("", UNKNOWN, UNRANKED, constant=Constant(name, name, opaque=True))


def is_subclass(tensor: object) -> bool:
    return hasattr(tensor, "__tensor_flatten__")


def _subclass_type(tensor: Any) -> str | None:
    kind = type(tensor).__name__
    if kind == "NF4Tensor":
        return "nf4"
    if kind in _INT4_CLASSES:
        return "u4"
    if kind in _PLAIN_CLASSES:
        return _type(tensor.qdata)
    return None


def is_zero(tensor: Any) -> bool | None:
    is_real = type(tensor).__name__ in ("Tensor", "Parameter") and not tensor.is_meta
    return not bool(tensor.any()) if is_real else None


def is_symmetric(subclass: object) -> bool | None:
    return is_zero(getattr(subclass, "zero_point", None))


def _group_size(tensor: Any) -> int:
    block = tensor.block_size
    if isinstance(block, int):
        return block
    size = math.prod(block or ())
    if size < 2 or size in (math.prod(tensor.shape[1:]), tensor.numel()):
        return 0
    return size


def _plain_parts(tensor: Any) -> Iterator[PortDesc]:
    if not is_subclass(tensor):
        yield _port(_type(tensor), tensor)
        return
    for key in tensor.__tensor_flatten__()[0]:
        yield from _plain_parts(getattr(tensor, key))


def part_bytes(part: PortDesc) -> int:
    return stored_bytes(part.precision, part.shape)


def unreadable_port(name: str, key: str, whole: PortDesc, parts: Collection[PortDesc]) -> PortDesc:
    """Return a subclass whose scheme is not known, with the bytes of its parts. The largest holds the numbers."""
    precision, overhead = whole.precision, 0
    if parts:
        numbers = max(parts, key=part_bytes)
        own = [] if numbers.precision in INDEX_TYPES else [numbers.precision]
        fitting = [one for one in (*own, *_PACKED_TYPES) if stored_bytes(one, whole.shape) <= part_bytes(numbers)]
        precision = fitting[0] if fitting else UNKNOWN
        overhead = sum(map(part_bytes, parts)) - stored_bytes(precision, whole.shape)
    return PortDesc("", precision, whole.shape, constant=Constant(name, key, overhead=overhead, opaque=True))


def _subclass_port(name: str, tensor: Any) -> PortDesc:
    stored_as = _subclass_type(tensor)
    if stored_as is None:
        return unreadable_port(name, name, _port(_type(tensor), tensor), list(_plain_parts(tensor)))
    inner = {key: getattr(tensor, key) for key in tensor.__tensor_flatten__()[0]}
    overhead = 0
    for key, part in inner.items():
        if key not in ("qdata", "quantized_data"):
            overhead += stored_bytes(_type(part), part.shape)
    # Narrower numbers may each take a whole byte.
    rounded_to = element_type(str(tensor.target_dtype)) if hasattr(tensor, "target_dtype") else stored_as
    scheme = Scheme(
        bits=narrow_width(rounded_to),
        stored_as=stored_as,
        number_format=format_of(stored_as),
        group_size=_group_size(tensor),
        symmetric=is_symmetric(tensor),
        scale_type=_type(inner["scale"]) if "scale" in inner else "",
        per_tensor="scale" in inner and inner["scale"].numel() == 1,
        origin=type(tensor).__name__,
    )
    quantizes_input = getattr(tensor, "act_quant_kwargs", None) or getattr(tensor, "activation_quantization", None)
    constant = Constant(name, name, overhead=overhead, scheme=scheme, input_bits=8 if quantizes_input else 0)
    constant.has_input_scale = "act_quant_scale" in inner or "act_scale" in inner
    return _port(stored_as, tensor, constant)


def tensor_port(name: str, tensor: Any) -> PortDesc:
    """Return a stored tensor with its true type, and the shape that its layer sees."""
    if is_subclass(tensor):
        return _subclass_port(name, tensor)
    return _port(_type(tensor), tensor, Constant(name, name))


def parameter_port(name: str, module: Module, key: str) -> PortDesc:
    """A reference module, or one in training, keeps a float weight and rounds it in each call."""
    tensor = getattr(module, key)
    rounder = getattr(module, f"{key}_fake_quant", None)
    stored_as = element_type(str(getattr(module, f"{key}_dtype", getattr(rounder, "dtype", ""))))
    if not narrow_width(stored_as):
        return tensor_port(name, tensor)
    low = getattr(module, f"{key}_quant_min", getattr(rounder, "quant_min", None))
    high = getattr(module, f"{key}_quant_max", getattr(rounder, "quant_max", None))
    bits = narrow_width(stored_as)
    if low is not None and high is not None:
        bits = int(high - low).bit_length()
    scheme = Scheme(bits=bits, stored_as=_type(tensor), origin=type(module).__name__)
    return _port(_type(tensor), tensor, Constant(name, name, scheme=scheme))


def is_packed(value: object) -> bool:
    return type(value).__name__ == "ScriptObject"


def _quantized_port(name: str, tensor: Tensor, origin: str) -> PortDesc:
    if not tensor.is_quantized:  # packed as f16, and widened by the unpacking
        return _port("f16", tensor, Constant(name, name))
    if "per_channel" in str(tensor.qscheme()):
        is_shifted = bool(tensor.q_per_channel_zero_points().any())
        scales = len(tensor.q_per_channel_scales())
    else:
        is_shifted = bool(tensor.q_zero_point())
        scales = 1
    stored_as = _type(tensor)
    scheme = Scheme(
        bits=narrow_width(stored_as),
        stored_as=stored_as,
        symmetric=not is_shifted,
        scale_type="f32",
        per_tensor=scales == 1,
        origin=origin,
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


def module_ports(name: str, module: Module) -> dict[str, list[PortDesc]]:
    """Return the weights of a module and of those in it, by their names there."""
    ports = {}
    is_static = not any(".dynamic." in type(inner).__module__ for inner in module.modules())
    for path, inner in module.named_modules():
        prefix = f"{path}." if path else ""
        for key, _ in inner.named_parameters(recurse=False):
            ports[prefix + key] = [parameter_port(f"{name}.{prefix}{key}", inner, key)]
        for key, value in vars(inner).items():
            if is_packed(value):
                ports[prefix + key] = packed_ports(f"{name}.{prefix}{key}", value)
                for port in ports[prefix + key]:
                    if port.constant:
                        port.constant.has_input_scale = is_static
    if not ports:
        for key, tensor in module.named_buffers():
            ports[key] = [tensor_port(f"{name}.{key}", tensor)]
    return ports
