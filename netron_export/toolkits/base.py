"""What a toolkit knows of one quantizer, and what it is told about the models."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from enum import Enum
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, NamedTuple

from netron_export.graph.desc import NodeDesc, has_weights, source_type, walk
from netron_export.graph.scheme import Scheme
from netron_export.toolkits.recipe import Excluded, Recipe, arguments_source, list_lines

if TYPE_CHECKING:
    from netron_export.backends.base import Backend

INPUTS, CLIPPING, NARROWED = "inputs", "clipping", "narrowed"
ANY_CAUSE = "any"
"""The cause of a fault that asks for the settings which often help, whatever was found."""
LIKE_THESE = "Calibrate on samples like these, prepared in the same way."


class Sharing(Enum):
    """Which layers must all be left out before a tensor is no longer quantized."""

    NONE = "the one that reads it"
    NEIGHBOURS = "the one that gives it, and all that read it"
    PRODUCERS = "the one that gives it"


class QuantizedLayer(NamedTuple):
    reference: NodeDesc
    candidate: NodeDesc
    status: str

    @property
    def scheme(self) -> Scheme | None:
        status = self.candidate.status
        return status.weights if status and status.weight_bits else None

    @property
    def input_bits(self) -> int:
        return self.candidate.status.activation_bits if self.candidate.status else 0

    @property
    def is_dynamic(self) -> bool:
        return bool(self.candidate.status and self.candidate.status.is_dynamic)


class Quantization(NamedTuple):
    """A float model, and what a quantizer made of it."""

    reference: Backend
    candidate: Backend
    layers: Sequence[QuantizedLayer]
    float_layers: Sequence[NodeDesc]
    """The candidate's layers whose weights were left in float."""

    def has_name(self, pattern: str) -> bool:
        return any(re.search(pattern, node.name) for node in walk(self.candidate.graph))

    def has_type(self, *types: str) -> bool:
        return any(node.node_type in types for node in walk(self.candidate.graph))

    @property
    def weighted_types(self) -> set[str]:
        """Of the quantized layers with weights, as the reference's framework spells them."""
        return {source_type(layer.reference) for layer in self.layers if has_weights(layer.reference)}

    @property
    def has_nameless(self) -> bool:
        return any(getattr(layer.reference.source, "name", None) == "" for layer in self.layers)


class Fault(NamedTuple):
    """A cause, as far as a setting depends on it."""

    cause: str
    names: Sequence[str]
    layers: Sequence[QuantizedLayer]
    mostly: str = ""
    """For ``rounding``: what makes most of the error, if that is the inputs' rounding or their clipping.

    For ``outliers``: whether it is the runtime that narrows the inputs.
    """


class Setting(NamedTuple):
    """A change to a recipe, or a recipe to start from. Without arguments, only the remark tells what to do."""

    arguments: Recipe
    remark: str = ""
    """What the user should know of it, such as its cost."""
    words: str = ""
    """What reports call it, where its arguments would be too long."""
    bits: int = 0
    """For a start: the width of its weights, by which ``tune`` tries the smallest first."""
    cause: str = ""
    """That which proposed it. The search fills it in."""

    @property
    def text(self) -> str:
        return self.words or arguments_source(self.arguments)


def ignored_scope_code(names: Sequence[str]) -> str:
    listed = "".join(f"        {name!r},\n" for name in names)
    return f"ignored_scope = nncf.IgnoredScope(\n    names=[\n{listed}    ]\n)"


class Toolkit:
    """One quantizer. As it is, it stands for one that the model does not name."""

    name: str | None = None
    package = ""
    """What must be installed to run it."""
    may_calibrate = True
    """Whether any of its recipes reads the samples. If none does, all samples can judge."""
    keyword = "ignored_scope"
    """Its argument for leaving layers out."""
    sharing = Sharing.NONE

    def is_installed(self) -> bool:
        return not self.package or find_spec(self.package.replace("-", "_")) is not None

    def made(self, models: Quantization) -> bool:
        """Return whether the candidate shows that this quantizer made it."""
        return False

    def could_make(self, models: Quantization) -> bool:
        """Return whether it makes models like a candidate of unknown origin, so that trials can use it."""
        return False

    def recipe(self, models: Quantization) -> Recipe:
        """Return the arguments that made the candidate, with the layers that were left out."""
        return {}

    def starts(self, reference: Backend) -> Iterable[Setting]:
        """Return the recipes with which ``tune`` begins for a float model, or none if it does not take that."""
        return ()

    def calibrates(self, recipe: Recipe) -> bool:
        return self.may_calibrate

    def layer_name(self, node: NodeDesc) -> str:
        """Return what the quantizer calls a layer of the reference."""
        return node.name

    def settings(self, fault: Fault, recipe: Recipe, models: Quantization) -> Iterable[Setting]:
        """Return the changes that may help against a fault, the likeliest first. Those already made are skipped."""
        if fault.cause == "saturation":
            yield Setting({}, "Give the weights 7 bits, from -64 to 63: reduce_range=True, or quant_min and quant_max.")

    def leaving_out(self, names: Sequence[str], recipe: Recipe, models: Quantization) -> Iterable[Setting]:
        """Return the change that also leaves these layers in float, or none if the quantizer cannot."""
        return [Setting({self.keyword: Excluded(names)}, words=left_out_words(names))]

    def code(self, recipe: Recipe) -> str:
        """Return the source of ``quantize(model, samples)`` with its imports. It leaves the model unchanged."""
        raise NotImplementedError

    def arguments(self, reference: Backend, samples: list[dict[str, Any]]) -> tuple[Any, list[Any]]:
        """Return the model and the samples as that function takes them."""
        return reference.model, samples

    def without_telemetry(self) -> AbstractContextManager[object]:
        return nullcontext()

    def setting_source(self, arguments: Recipe) -> str:
        return f"{self.name}(..., {arguments_source(arguments)})"

    def exclusion_source(self, names: Sequence[str], models: Quantization) -> str:
        """Return the code of the argument that leaves these layers out."""
        if self.keyword == "ignored_scope":
            return ignored_scope_code(names)
        return "\n".join(list_lines(self.keyword, names))


def left_out_words(names: Sequence[str]) -> str:
    return f"{names[0]} in float" if len(names) == 1 else f"{len(names)} layers in float"


class FilteringToolkit(Toolkit):
    """A quantizer that takes a function, which tells for each layer whether to quantize it."""

    filter_parameters: str
    filter_test: str
    """The names of the layers to leave out follow it."""
    filter_use: str
    filtered_types: tuple[str, ...]
    """Those that a new filter would quantize, unless it names them."""

    def _with_float_layers(self, names: Sequence[str], models: Quantization) -> list[str]:
        others = [self.layer_name(node) for node in models.float_layers if node.node_type in self.filtered_types]
        return list(dict.fromkeys([*names, *others]))

    def exclusion_source(self, names: Sequence[str], models: Quantization) -> str:
        lines = [f"def filter_fn({self.filter_parameters}):", f"    # {self.filter_use.format('filter_fn')}"]
        lines += ["    import torch", ""] if "torch." in self.filter_test else []
        lines += [f"    {line}" for line in list_lines("in_float", self._with_float_layers(names, models))]
        return "\n".join([*lines, f"    return {self.filter_test} in_float"])
