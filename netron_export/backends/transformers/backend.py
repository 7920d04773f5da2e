"""A causal language model in f32, with its weights as they come out of their quantization."""

from __future__ import annotations

import copy
import io
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stderr
from functools import cached_property
from pathlib import Path
from typing import Any

from netron_export import readers
from netron_export.backends.base import Optimization, Program, does_not_run
from netron_export.backends.network import Tensor
from netron_export.backends.transformers.gguf_files import GgufFile, chunks_of
from netron_export.errors import EditError, ExportError, first_line, require
from netron_export.graph.desc import GraphDesc
from netron_export.samples import Data
from netron_export.samples.inputs import Array, Input, np
from netron_export.support import output, progress

PURPOSE = "running a GGUF or safetensors model"
_MOST_COPIED_BYTES = 3_000_000_000
_MASK = "attention_mask"

torch = require("torch", PURPOSE)
transformers = require("transformers", PURPOSE)


@contextmanager
def _quiet() -> Iterator[None]:
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()
    try:
        with output.without_native_stderr(), redirect_stderr(io.StringIO()):
            yield
    finally:
        transformers.logging.set_verbosity(verbosity)


def _from_pretrained(path: Path, label: Path, sizes: Mapping[str, int] | None = None) -> Any:
    """``sizes`` are those of a GGUF file that Transformers would not find in it."""
    options: dict[str, Any] = {"trust_remote_code": False, "local_files_only": True}
    progress.report(f"loading {label.name}")
    try:
        with _quiet():
            if sizes:
                options["gguf_file"] = path.name
                options["config"] = transformers.AutoConfig.from_pretrained(path.parent, **options)
                options["config"].update(sizes)
                if hasattr(transformers, "GgufConfig"):  # it would fetch kernels from the hub
                    options["quantization_config"] = transformers.GgufConfig(dequantize=True)
            else:
                options["use_safetensors"] = True
            module, found = transformers.AutoModelForCausalLM.from_pretrained(
                path.parent, dtype=torch.float32, output_loading_info=True, **options
            )
    except Exception as error:  # each architecture has errors of its own
        cause = "it needs the repository's own code, which is never run" if "remote_code" in str(error) else ""
        fix = "Pass a causal language model that it knows"
        raise ExportError(f"{label}: Transformers cannot load it ({cause or first_line(error)}). {fix}.") from error
    if lacking := sorted(found["missing_keys"]):
        raise ExportError(f"{label}: as a causal language model it lacks {lacking[0]}. Pass the whole of such a model.")
    return module


def _from_gguf(file: GgufFile) -> Any:
    """Transformers takes no shards, and spends most of a small model's time on its vocabulary. A copy has neither."""
    for package in "gguf", "accelerate":
        require(package, PURPOSE)
    path, table = file.shards[0], file.tensors.get("token_embd.weight")
    if table is None:
        raise ExportError(f"{path}: it has no table of tokens. Pass a causal language model.")
    tensors, sizes = list(map(file.stored, file.tensors)), {"vocab_size": table.shape[0]}
    if positions := file.tensors.get("position_embd.weight"):
        sizes["max_position_embeddings"] = positions.shape[0]
    if len(file.shards) == 1 and file.bytes > _MOST_COPIED_BYTES:
        return _from_pretrained(path, path, sizes)
    with output.scratch_folder() as folder:
        file.write(folder / "model.gguf", tensors, without=("tokenizer.",))
        return _from_pretrained(folder / "model.gguf", path, sizes)


def _has_masks(data: Data | None) -> bool:
    if data is None or data.prepared_by:
        return False
    with data.example() as (sample, _):
        return hasattr(sample, "keys") and _MASK in list(sample.keys())


class TransformersBackend:
    """It runs the whole model alone: a checkpoint has no graph whose tensors could be read."""

    runtime = "Transformers"
    optimizations: Sequence[Optimization] = ()
    outputs: Sequence[Sequence[str]] = (("logits",),)

    def __init__(self, source: Any, data: Data | None) -> None:
        """``source`` is a file, or a ``PreTrainedModel``."""
        self.model = source
        is_file = isinstance(source, Path)
        self.graph: GraphDesc = readers.read(source) if is_file else GraphDesc([], [])
        self.file = GgufFile(source) if is_file and source.suffix.lower() == ".gguf" else None
        self.inputs = [
            Input([name], np.dtype(np.int64), (1, -1)) for name in ["input_ids", *[_MASK] * _has_masks(data)]
        ]

    @cached_property
    def module(self) -> Any:
        if not isinstance(self.model, Path):
            return copy.deepcopy(self.model).to("cpu", torch.float32).eval()
        return _from_gguf(self.file) if self.file else _from_pretrained(self.model, self.model)

    def unload(self) -> None:
        """Give the weights' memory back. They are loaded again if they are needed."""
        vars(self).pop("module", None)

    def logits(self, sample: Mapping[str, Array]) -> Any:
        module, tensors = self.module, {name: torch.from_numpy(np.array(array)) for name, array in sample.items()}
        try:
            return module(**tensors, use_cache=False).logits
        except (RuntimeError, IndexError, ValueError) as error:
            raise does_not_run(first_line(error)) from error

    def compile(self, tensors: Sequence[Tensor] = (), disabled: Collection[Optimization] = ()) -> Program:
        if tensors:
            raise EditError("a checkpoint has no graph")

        def run(sample: Mapping[str, Array]) -> list[Array]:
            with torch.no_grad():
                return [self.logits(sample).numpy()]

        return run

    def save(self, path: Path) -> None:
        output.write_together({path: chunks_of(self.model, 0, self.model.stat().st_size)})
