"""What NNCF's two quantizers share: the ignored scope, and the telemetry."""

from __future__ import annotations

import logging
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from netron_export.backends.base import Backend
from netron_export.errors import opted_out
from netron_export.graph.desc import source_type, walk
from netron_export.toolkits.base import Quantization, Setting, Toolkit, ignored_scope_code, left_out_words
from netron_export.toolkits.nncf.record import ignored_scope
from netron_export.toolkits.pytorch import TorchToolkit
from netron_export.toolkits.recipe import Call, Excluded, Name, Recipe, merged, source

OPENVINO, ONNX, PYTORCH = "OpenVINO", "ONNX Runtime", "PyTorch"
PRODUCTS = "MatMul", "FullyConnected"
_QUANTIZABLE = *PRODUCTS, "Convolution", "GroupConvolution", "Gather"


def _scope(**keywords: Any) -> Recipe:
    return {"ignored_scope": Call(Name("nncf.IgnoredScope"), keywords)} if keywords else {}


def hooks_of(models: Quantization) -> set[str]:
    """Return the classes of the modules that NNCF put into a PyTorch model."""
    modules: Iterable[object] = getattr(models.candidate.model, "modules", tuple)()
    return {type(module).__name__ for module in modules if type(module).__module__.startswith("nncf.")}


class Nncf(Toolkit):
    package = "nncf"

    def _scope_of(self, record: Mapping[str, object], models: Quantization) -> Recipe:
        """Return the recorded ignored scope. Where that does not tell all, the layers in float are added."""
        scope, nodes = ignored_scope(record), list(walk(models.reference.graph))
        names = {node.name for node in nodes}
        has_names = models.reference.runtime != PYTORCH and not models.has_nameless
        if has_names and (not record or "max_drop" in record):
            left = [node.name for node in models.float_layers if node.node_type in _QUANTIZABLE and node.name in names]
            scope = merged(scope, {"names": Excluded(left)} if left else {})
        # `validate` is not recorded. Without it, NNCF refuses a rule that matches nothing.
        is_matched = names >= {*scope.get("names", ())} and {*map(source_type, nodes)} >= {*scope.get("types", ())}
        if not is_matched or "patterns" in scope or "subgraphs" in scope:
            scope["validate"] = False
        return _scope(**scope)

    def leaving_out(self, names: Sequence[str], recipe: Recipe, models: Quantization) -> Iterator[Setting]:
        # In a PyTorch model NNCF goes by the names of its own tracer.
        if names and not models.has_nameless and models.reference.runtime != PYTORCH:
            yield Setting(_scope(names=Excluded(names)), words=left_out_words(names))

    def exclusion_source(self, names: Sequence[str], models: Quantization) -> str:
        """Return the code of the model's own ignored scope, with these layers added."""
        scope = merged(self.recipe(models), _scope(names=Excluded(names)))["ignored_scope"].keywords
        others = "".join(f",\n    {key}={source(value)}" for key, value in scope.items() if key != "names")
        return ignored_scope_code(scope["names"]).removesuffix("\n)") + others + "\n)"

    def arguments(self, reference: Backend, samples: list[dict[str, Any]]) -> tuple[Any, list[Any]]:
        if reference.runtime != PYTORCH:
            return super().arguments(reference, samples)
        return TorchToolkit().arguments(reference, samples)

    @contextmanager
    def without_telemetry(self) -> Iterator[None]:
        """Opt out for the time of a trial. NNCF's own ``NNCF_CI`` counts only on import, and then for good."""
        with opted_out(), ExitStack() as stack:
            if package := sys.modules.get("openvino_telemetry"):
                with suppress(RuntimeError):  # nothing has started it
                    shared = package.Telemetry()
                    stack.callback(setattr, shared, "consent", shared.consent)
                    shared.consent = False
            if "nncf" not in sys.modules:
                stack.callback(_log_to_the_screen)
            yield


def _log_to_the_screen() -> None:
    """Give the user NNCF's log back. It keeps the ``sys.stdout`` of its import, which a trial has replaced."""
    if "nncf" in sys.modules:
        for handler in logging.getLogger("nncf").handlers:
            if isinstance(handler, logging.StreamHandler):
                handler.setStream(sys.__stdout__)
