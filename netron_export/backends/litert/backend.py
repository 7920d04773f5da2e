"""A TFLite model, loaded in LiteRT."""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property
from importlib.metadata import version
from pathlib import Path

from netron_export.backends import network
from netron_export.backends.base import Backend, Editor, Kernels, Optimization, Program, Timer
from netron_export.backends.litert.editor import LiteRtEditor
from netron_export.backends.litert.model import PACKAGE, File, Tensor, parse, serialize
from netron_export.backends.litert.session import Session, fitted
from netron_export.backends.litert.spelling import Spelling
from netron_export.backends.rounding import fake_quantize_min_max
from netron_export.errors import ExportError
from netron_export.graph.desc import GraphDesc
from netron_export.readers import tflite
from netron_export.samples.inputs import Array, Input, Sample, np
from netron_export.support import output

_APPENDED = re.compile("_(u?int8|int16|quantized|dequant)$")
"""What quantizers add to the name of an input or an output."""
_INPUT_STEPS, _WARM_UPS = 255, 2


def _names(file: File, side: str) -> list[list[str]]:
    """Return for each of the ``inputs`` or ``outputs`` its name in the signature, and that of its tensor."""
    entries = getattr(file.signature, side, None) or ()
    found: list[list[str]] = []
    for at, tensor in zip(getattr(file.table.subgraphs[0], side) or (), getattr(file.graph, side), strict=True):
        names = [entry.name.decode(errors="replace") for entry in entries if entry.tensorIndex == at and entry.name]
        names = list(dict.fromkeys(filter(None, [*names, tensor.name, _APPENDED.sub("", tensor.name)])))
        is_own = names and all(names[0] != other[0] for other in found)
        found.append(names if is_own else [f"{side[:-1]}_{len(found)}"])
    return found


class LiteRtBackend:
    """It takes and gives floats, also where the model's own inputs and outputs are integers with a scale."""

    runtime = "LiteRT"
    optimizations: Sequence[Optimization] = ()
    channels_last = True

    def __init__(self, source: bytes | bytearray | Path) -> None:
        self.name, place = (source.stem, str(source)) if isinstance(source, Path) else ("model", "the model")
        try:
            self.model = source.read_bytes() if isinstance(source, Path) else bytes(source)
        except OSError as error:
            raise ExportError(f"{place}: {error.strerror or error}. Check the file.") from error
        self.stored_graph = tflite.read(self.model, self.name)  # which refuses a damaged file
        self.file = parse(self.model)
        if len({one.subgraphIndex for one in self.file.table.signatureDefs or ()} | {0}) > 1:
            raise ExportError(f"{place} has several signatures, and one set of samples fits one. Convert each alone.")
        for tensor in *self.file.graph.inputs, *self.file.graph.outputs:
            if not re.fullmatch(r"bool|float\d+|u?int(8|16|32|64)", tensor.type):
                raise ExportError(f"{place}: {tensor.name} is of the type {tensor.type}. Pass a model of numbers.")
        self._input_names, self.outputs = _names(self.file, "inputs"), _names(self.file, "outputs")
        self._is_aligned = False

    @property
    def inputs(self) -> list[Input]:
        inputs = []
        for names, tensor in zip(self._input_names, self.file.graph.inputs, strict=True):
            # A float model with integer inputs is fed as it is deployed, such as with a picture's bytes.
            dtype = "float32" if tensor.is_quantized and self.spelling.replaced else tensor.type
            inputs.append(Input(names, np.dtype(dtype), tensor.table.shapeSignature or tensor.shape))
        return inputs

    @property
    def sample_keys(self) -> list[str]:
        return [names[0] for names in self._input_names]

    def align_with(self, candidate: Backend) -> None:
        """Give both models' inputs the same names: those of the first float model that the candidate meets."""
        assert isinstance(candidate, LiteRtBackend)
        giver, taker = (candidate, self) if candidate._is_aligned else (self, candidate)
        candidate._is_aligned = True
        if len(giver.inputs) != len(taker.inputs):
            return
        left, twins = dict(enumerate(giver._input_names)), {}
        for at, names in enumerate(taker._input_names):
            if (same := next((other for other in left if set(left[other]) & set(names)), None)) is not None:
                twins[at] = left.pop(same)
        others = [at for at in range(len(taker.inputs)) if at not in twins]
        shapes = [tuple(taker.file.graph.inputs[at].shape[1:]) for at in others]
        # Without a name in common, only its shape tells which input is which.
        for at, shape in zip(others, shapes, strict=True):
            alike = [other for other in left if tuple(giver.file.graph.inputs[other].shape[1:]) == shape]
            if len(alike) == shapes.count(shape) == 1:
                twins[at] = left[alike[0]]
        taker._input_names = [twins.get(at, names) for at, names in enumerate(taker._input_names)]

    @cached_property
    def spelling(self) -> Spelling:
        return Spelling(self.file.graph)

    @cached_property
    def tensors(self) -> list[Tensor]:
        """By the numbers that the nodes of ``graph`` have for them."""
        return self.spelling.graph.tensors

    @cached_property
    def graph(self) -> GraphDesc:
        return tflite.read(serialize(self.spelling.graph), self.name)

    def taking_integers(self, run: Program) -> Program:
        """Return a program of the spelling that also takes the integers which the model itself does."""
        pairs = zip(self.sample_keys, self.file.graph.inputs, strict=True)
        quantized = {name: tensor for name, tensor in pairs if tensor.is_quantized}

        def with_floats(sample: Mapping[str, Array]) -> Sequence[Array]:
            given = {name: np.asarray(sample[name]) for name in quantized if name in sample}
            floats = {name: quantized[name].dequantize(one) for name, one in given.items() if one.dtype.kind != "f"}
            return run({**sample, **floats})

        return with_floats

    def arrays_of(self, sample: Mapping[str, Array]) -> list[Array]:
        return list(map(fitted, [sample[name] for name in self.sample_keys], self.file.graph.inputs))

    def compile(self, tensors: Sequence[network.Tensor] = (), disabled: Collection[Optimization] = ()) -> Program:
        if tensors:
            editor = self.editor()
            return editor.compile(list(map(editor.value, tensors)), is_whole=True)
        session = Session(self.model, self.file.graph)

        def run(sample: Mapping[str, Array]) -> list[Array]:
            results = zip(self.file.graph.outputs, session.run(self.arrays_of(sample)), strict=True)
            return [tensor.dequantize(array) if tensor.is_quantized else array for tensor, array in results]

        return run

    def editor(self, *others: Backend) -> Editor:
        return LiteRtEditor(self, [one for one in others if isinstance(one, LiteRtBackend) and one is not self])

    def input_quantizer(self, node: network.Node) -> Callable[[Array], Array] | None:
        """Return what a layer with a dynamic range does: it has one for each row, or for each picture."""
        if not (node.status and node.status.is_dynamic):
            return None
        is_picture = "onvolution" in node.type

        def rounded(values: Array) -> Array:
            axes = tuple(range(1, values.ndim)) if is_picture else (values.ndim - 1,)
            return fake_quantize_min_max(values, axes, _INPUT_STEPS, is_symmetric=False)

        return rounded

    def timer(self, scratch_folder: Path) -> Timer:
        return LiteRtTimer(self)

    def save(self, path: Path) -> None:
        output.write(path, self.model)


class LiteRtTimer:
    """It has the wall time alone, since the interpreter shows Python no counters."""

    def __init__(self, backend: LiteRtBackend) -> None:
        self.backend, self.source = backend, backend.stored_graph
        self.session = Session(backend.model, backend.file.graph)

    def warm_up(self, sample: Sample) -> None:
        self.arrays = dict(zip(range(len(sample)), self.backend.arrays_of(sample), strict=True))
        for _ in range(_WARM_UPS):
            self.session.run(list(self.arrays.values()))

    def run(self) -> float:
        for at, array in self.arrays.items():  # a run may reuse their memory
            self.session.interpreter.set_tensor(self.session.inputs[at], array)
        start = time.perf_counter()
        self.session.interpreter.invoke()
        return time.perf_counter() - start

    def count(self, runs: int) -> None:
        pass

    def kernels(self) -> Kernels:
        graph, remark = tflite.read(self.backend.model, self.backend.name), "LiteRT gives no times of single kernels"
        return Kernels(graph, f"LiteRT {version(PACKAGE)}", "CPU, one thread", "f32", remark)
