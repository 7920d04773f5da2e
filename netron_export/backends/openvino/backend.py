"""An OpenVINO model, loaded for the CPU."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from netron_export import ops, readers
from netron_export.backends.base import Backend, Editor, Model, Optimization, Program, Timer, does_not_run
from netron_export.backends.network import Node, Tensor
from netron_export.backends.openvino.editor import POSITION, OpenVinoEditor
from netron_export.backends.openvino.exact import (
    reason_of,
    round_halves,
    spell_quantizers,
    untie_square_weights,
    widen_pointwise_weights,
)
from netron_export.backends.openvino.timer import OpenVinoTimer
from netron_export.errors import ExportError, require
from netron_export.graph.desc import GraphDesc, rebuilt, walk
from netron_export.graph.dtypes import dimension
from netron_export.samples.inputs import Array, Input, np
from netron_export.support import output

ov = require("openvino", "running an OpenVINO model")

_CHUNK_BYTES = 1 << 24
_WIDENS = Optimization("computes f16 tensors in f32, which a GPU does not", "")
_FUSES_QUANTIZERS = Optimization("fuses quantizers wrongly", "")
_CONFUSES_WEIGHTS = Optimization("takes a tied square weight for its transpose", "")


def _option(words: str, key: str, value: object, **kind: Any) -> tuple[Optimization, dict[str, object]]:
    return Optimization(words, f"compile_model(..., config={ {key: value}!r})", **kind), {key: value}


_CONFIGS = dict(
    [
        _option("computes in 16 bits on this processor", "INFERENCE_PRECISION_HINT", "f32"),
        _option("quantizes the inputs of compressed layers", "DYNAMIC_QUANTIZATION_GROUP_SIZE", 0, input_group=32),
        _option("quantizes the attention's cache", "KV_CACHE_PRECISION", "f32"),
        _option("uses integer kernels that go wrong on this processor", "LP_TRANSFORMS_MODE", "NO", in_kernels=True),
        _option("fuses operations", "SNIPPETS_MODE", "DISABLE"),
        (_WIDENS, {}),
        (_FUSES_QUANTIZERS, {}),
        (_CONFUSES_WEIGHTS, {}),
    ]
)


def _is_export(path: Path) -> bool:
    with path.open("rb") as file:
        return b"netron_export=" in file.read(4096)


def _opened(core: Any, path: Path) -> Any:
    described = readers.read(path)  # it names what is wrong with a file better than OpenVINO does
    if _is_export(path):
        raise ExportError(f"{path}: an export has no weights and cannot run. Pass the model's own .xml, with its .bin.")
    weights = path.with_suffix(".bin")
    if not weights.is_file() and any(node.node_type == "Const" for node in walk(described)):
        raise ExportError(f"{weights}: no such file. Running a model needs the .bin with its weights beside the .xml.")
    try:
        return core.read_model(path)
    except RuntimeError as error:
        raise ExportError(
            f"{path}: OpenVINO cannot read it ({reason_of(error)}). Is the .bin whole, and its own?"
        ) from error


def _names(port: Any) -> list[str]:
    """Return the names of an input or output, the one that people use first."""
    own = port.get_node().get_friendly_name()
    return [*sorted(port.get_names(), key=lambda name: (name[0].isdigit(), name != own, len(name), name)), own]


class OpenVinoBackend:
    runtime = "OpenVINO"
    optimizations: Sequence[Optimization] = tuple(_CONFIGS)

    def __init__(self, source: Model | Path) -> None:
        self.core = ov.Core()
        self.model = _opened(self.core, source) if isinstance(source, Path) else source.clone()

    @property
    def inputs(self) -> list[Input]:
        inputs = []
        for port in self.model.inputs:
            shape = port.get_partial_shape()
            dims = None if shape.rank.is_dynamic else [dimension(dim.to_string()) for dim in shape]
            inputs.append(Input(_names(port), port.get_element_type().to_dtype(), dims))
        return inputs

    @property
    def outputs(self) -> list[list[str]]:
        return list(map(_names, self.model.outputs))

    @cached_property
    def tagged(self) -> tuple[Model, GraphDesc]:
        """A clone in which each operation knows its node, with the graph of those nodes."""
        copy = self.model.clone()
        graph = readers.read(copy)
        order = {result.get_name(): at for at, result in enumerate(copy.get_results())}
        nodes = sorted(
            graph.nodes, key=lambda node: order[node.source.get_name()] if node.node_type == ops.OUTPUT else -1
        )
        for at, node in enumerate(nodes):
            node.source.get_rt_info()[POSITION] = str(at)
        return copy, rebuilt(graph, nodes)

    @property
    def graph(self) -> GraphDesc:
        return self.tagged[1]

    def _program(self, model: Model, names: list[str], disabled: Collection[Optimization]) -> Program:
        config: dict[str, object] = {
            "ENABLE_CPU_PINNING": False
        }  # pinned threads wait for each other on a busy machine
        for optimization in disabled:
            config |= _CONFIGS[optimization]
        model = model.clone()
        if _FUSES_QUANTIZERS in disabled:
            spell_quantizers(model)
        if _CONFUSES_WEIGHTS in disabled:
            untie_square_weights(model)
        if _WIDENS in disabled:
            round_halves(model)
        if "LP_TRANSFORMS_MODE" in config:
            widen_pointwise_weights(model)
        try:
            request = self.core.compile_model(model, "CPU", config).create_infer_request()
        except RuntimeError as error:
            raise ExportError(
                f"OpenVINO cannot compile the model ({reason_of(error)}). Check that it runs on the CPU."
            ) from error
        dtypes = [port.get_element_type().to_dtype() for port in model.inputs]

        def run(sample: Mapping[str, Array]) -> list[Array]:
            try:
                request.reset_state()
                for at, name in enumerate(names):
                    request.set_input_tensor(at, ov.Tensor(np.array(sample[name], dtypes[at], order="C")))
                request.infer(share_outputs=True)
            except RuntimeError as error:
                raise does_not_run(reason_of(error)) from error
            return [tensor.data for tensor in request.output_tensors]

        return run

    def compile(self, tensors: Sequence[Tensor] = (), disabled: Collection[Optimization] = ()) -> Program:
        if not tensors:
            return self._program(self.model, [one.names[0] for one in self.inputs], disabled)
        editor = OpenVinoEditor({self: self.tagged[0]}, partial(self._program, disabled=disabled))
        return editor.compile(list(map(editor.value, tensors)), is_whole=True)

    def editor(self, *others: Backend) -> Editor:
        models: dict[Backend, Model] = {
            one: one.tagged[0] for one in (self, *others) if isinstance(one, OpenVinoBackend)
        }
        return OpenVinoEditor(models, partial(self._program, disabled=self.optimizations))

    def input_quantizer(self, node: Node) -> None:
        return None

    def timer(self, scratch_folder: Path) -> Timer:
        return OpenVinoTimer(self.core, self.model, [one.names[0] for one in self.inputs])

    def save(self, path: Path) -> None:
        with output.scratch_folder() as folder:
            scratch = folder / "model.xml"
            try:
                # By default OpenVINO would round the float weights to f16, and the model would not be the measured one.
                ov.save_model(self.model, scratch, compress_to_fp16=False)
            except RuntimeError as error:
                raise ExportError(
                    f"OpenVINO cannot save the model in {folder.parent}. {output.FREE_SCRATCH}"
                ) from error
            with scratch.with_suffix(".bin").open("rb") as weights:
                chunks = iter(partial(weights.read, _CHUNK_BYTES), b"")
                output.write_together({path.with_suffix(".bin"): chunks, path: [scratch.read_bytes()]})


def from_onnx(backend: Backend) -> OpenVinoBackend:
    with output.scratch_folder() as folder:
        backend.save(folder / "model.onnx")
        core = ov.Core()
        core.set_property({"ENABLE_MMAP": False})  # the file goes before the model does
        try:
            return OpenVinoBackend(core.read_model(folder / "model.onnx"))
        except RuntimeError as error:
            raise ExportError(
                f"OpenVINO cannot read the model ({reason_of(error)}). Run it in ONNX Runtime."
            ) from error
