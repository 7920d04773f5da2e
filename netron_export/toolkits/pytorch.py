"""What PyTorch's quantizers have in common: how a model is called, and which layers stay in float."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, cast

from netron_export.backends.base import Backend
from netron_export.toolkits.base import FilteringToolkit, Quantization, Setting, left_out_words
from netron_export.toolkits.recipe import Excluded, Recipe

if TYPE_CHECKING:
    from netron_export.backends.torch.backend import TorchBackend

RUNTIME = "PyTorch"


def in_torch(backend: Backend) -> TorchBackend:
    return cast("TorchBackend", backend)


class TorchToolkit(FilteringToolkit):
    """Its recipes hold the layers that are left out as ``in_float``."""

    package = "torchao"

    def arguments(self, reference: Backend, samples: list[dict[str, Any]]) -> tuple[Any, list[Any]]:
        call = in_torch(reference).call
        return reference.model, [call.as_tuple(call.converted(sample)) for sample in samples]

    def leaving_out(self, names: Sequence[str], recipe: Recipe, models: Quantization) -> Iterator[Setting]:
        yield Setting({"in_float": Excluded(names)}, words=left_out_words(names))
