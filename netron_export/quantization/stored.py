"""A stored tensor on its way to a layer."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum
from functools import lru_cache
from typing import Any

from netron_export.graph.desc import Constant, Dim, PortDesc
from netron_export.graph.dtypes import INDEX_TYPES, elements, narrow_width, stored_bytes
from netron_export.graph.scheme import Scheme, format_of
from netron_export.quantization.axes import Spread
from netron_export.quantization.order import Order

_IN_FLOAT = Scheme()
_NARROW: dict[str, Scheme] = {}


def _scheme_of_type(precision: str) -> Scheme:
    if precision not in _NARROW and (bits := narrow_width(precision)):
        _NARROW[precision] = Scheme(bits=bits, stored_as=precision, number_format=format_of(precision))
    return _NARROW.get(precision, _IN_FLOAT)


@lru_cache(maxsize=1024)
def _changed(scheme: Scheme, **facts: Any) -> Scheme:
    """A model has thousands of weights, but only a few schemes."""
    return replace(scheme, **facts)


def is_matrix(shape: Sequence[Dim]) -> bool:
    return len(shape) - shape.count(1) > 1


class Mix(Enum):
    """How a stored matrix was combined with an input."""

    MODULATED = "with a smaller one, so that the result still has the matrix's form"
    MATRIX = "with one that is as large, into a plain matrix"
    AMONG_DATA = "with one that is as large, into a tensor of another rank"


@dataclass(slots=True)
class Stored:
    """The tensor, and what the chain so far has shown of it. Each step changes a copy."""

    constant: Constant
    precision: str
    count: int
    value: tuple[int, ...] | None
    overhead: int
    scheme: Scheme
    opaque: bool = False
    """It has passed through something that we cannot read."""
    assumed: bool = False
    is_scaled: bool = False
    shared_axis: int = 0
    """The one axis along which a scale is shared, if that is not the first. A Reshape may make groups of it."""
    lookups: tuple[int, ...] = ()
    """The positions of the nodes that picked this matrix from a stack of them."""
    first_shape: Sequence[Dim] = ()
    """The one that it is stored in."""
    order: Order = ()
    scales: Spread = ()
    zero_points: Spread = ()
    mix: Mix | None = None
    shape: Sequence[Dim] | None = None
    """The true one, where the port has that of packed bytes."""

    @classmethod
    def of(cls, constant: Constant, port: PortDesc) -> Stored:
        scheme = constant.scheme or _scheme_of_type(port.precision)
        count = elements(port.shape)
        stored = cls(constant, port.precision, count, constant.value, constant.overhead, scheme, constant.opaque)
        stored.first_shape = port.shape
        return stored

    def copy(self) -> Stored:
        # `dataclasses.replace` takes five times as long, and a large model has tens of thousands of steps.
        return Stored(
            self.constant, self.precision, self.count, self.value, self.overhead, self.scheme,
            self.opaque, self.assumed, self.is_scaled, self.shared_axis, self.lookups,
            self.first_shape, self.order, self.scales, self.zero_points, self.mix,
        )  # fmt: skip

    def learn(self, **facts: Any) -> None:
        self.scheme = _changed(self.scheme, **facts)

    @property
    def bits(self) -> int:
        return self.scheme.bits

    @property
    def holds_indices(self) -> bool:
        return not self.bits and (self.precision in INDEX_TYPES or self.precision == "boolean")

    @property
    def size(self) -> int:
        """Return its bytes, with those of its own scales."""
        return stored_bytes(self.precision, (self.count,)) + self.overhead

    def row(self, port: PortDesc, show_value: bool) -> PortDesc:
        """Return a consumer's port holding this tensor, with the stored type and the shape that it sees."""
        key, value = self.constant.key, self.value
        if show_value and value is not None and len(port.shape) < 2 and elements(port.shape) == len(value):
            shape, constant = port.shape, Constant("", key, value)
        else:
            overhead = max(self.overhead, self.constant.overhead)  # an export may record scales that it has dropped
            shape, constant = (
                self.shape or port.shape,
                Constant(self.constant.name, key, None, self.scheme.bits, overhead),
            )
        row = PortDesc(port.port_id, self.precision, shape)
        row.constant = constant  # a keyword would double the cost of the call
        return row


Operands = dict[str, Stored]
"""The constant operands of a node, by port id."""
