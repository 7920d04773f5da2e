"""Chooses a type for each tensor of a GGUF file, and has ``llama-quantize`` make that file, which is then measured."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import accumulate
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from netron_export.accuracy.findings import TrialResult
from netron_export.accuracy.repair.source import weight_bytes
from netron_export.accuracy.repair.upgrades import Option, upgrades
from netron_export.accuracy.trials.runner import Measured, Runner
from netron_export.backends.network import Network
from netron_export.backends.transformers.backend import TransformersBackend
from netron_export.backends.transformers.gguf_files import GgufFile
from netron_export.backends.transformers.sensitivity import Sensitivity, by_tensor_name
from netron_export.errors import ExportError
from netron_export.graph.desc import GraphDesc
from netron_export.readers.checkpoint.gguf import TensorType
from netron_export.samples.inputs import Array, Sample, np
from netron_export.support import progress
from netron_export.toolkits.llama_cpp import BY_NAME, INSTALL, PROGRAM, Command, LlamaCpp, Mix, rounded_rows

_ROWS, _MOST_TOKENS = 64, 2048
_MOST_UNKNOWN = 0.1
_ADDED_SETTINGS = 1024  # bytes, with which the program records its work


def within_tokens(samples: Sequence[Sample], most: int = _MOST_TOKENS) -> list[Sample]:
    """Return samples from all over the data, with about so many tokens."""
    stride = math.ceil(sum(sample["input_ids"].size for sample in samples) / most)
    return list(samples[::stride])


def _drawn_rows(values: Array, sensitivity: Sensitivity) -> tuple[Array, Sensitivity]:
    """Return a few rows that stand for a matrix. One that is likelier to be drawn weighs as much less."""
    likely = sensitivity.rows * np.einsum("rc,rc->r", values, values)
    if len(values) <= _ROWS or not 0 < likely.sum() < math.inf:
        return np.ascontiguousarray(values[:_ROWS]), sensitivity._replace(rows=sensitivity.rows[:_ROWS])
    shares = likely / likely.sum()
    rows, counts = np.unique(np.searchsorted(shares.cumsum(), (np.arange(_ROWS) + 0.5) / _ROWS), return_counts=True)
    if len(rows) == 1:  # the program takes one row for a vector, and leaves it alone
        rows, counts = rows.repeat(2), counts.repeat(2) / 2
    return values[rows], sensitivity._replace(rows=sensitivity.rows[rows] * counts / (_ROWS * shares[rows]))


class MixTrial(NamedTuple):
    command: Command
    file: Path | None = None
    graph: GraphDesc | None = None
    measured: Measured | None = None
    bytes: int = 0
    """Of its weights."""
    error: str = ""

    @property
    def result(self) -> TrialResult:
        counts = Counter(kind.name for kind in self.command.mix.values())
        setting = "a mix of " + ", ".join(f"{count} {name}" for name, count in counts.most_common())
        figures, size = (self.measured.figures, self.bytes) if self.measured else (None, None)
        return TrialResult(setting, self.command.code(), figures, size, self.error, False, [], False, False)


def float_file(reference: TransformersBackend) -> GgufFile:
    if reference.file is None:
        raise ExportError(f"{PROGRAM} needs the float model as a GGUF file. Convert it with convert_hf_to_gguf.py.")
    if any(tensor.type and tensor.type.bits for tensor in reference.file.tensors.values()):
        raise ExportError(f"{reference.model} is quantized already. Pass the F16, BF16 or F32 file.")
    return reference.file


class Mixer:
    """The mixes from the smallest to the most exact, by their estimated KL divergence."""

    def __init__(
        self, reference: TransformersBackend, sensitivities: Mapping[str, Sensitivity], imatrix: Path | None = None
    ) -> None:
        self.file, self.imatrix = float_file(reference), imatrix
        self.scratch = TemporaryDirectory(prefix="netron-export-", ignore_cleanup_errors=True)
        """It holds the trials' files, and is removed with this object."""
        rows, weights = {}, {}
        for name, parameter in by_tensor_name(reference).items():
            if parameter.own_name in sensitivities:
                rows[name], weights[name] = _drawn_rows(parameter.values, sensitivities[parameter.own_name])
        options: dict[str, list[Option[TensorType]]] = {}
        for name, kind, rounded in rounded_rows(self.file, rows, imatrix):
            options.setdefault(name, []).append(self._option(name, kind, weights[name].effect(rounded - rows[name])))
        self._kept = self._left_as_they_are(options, rows)
        for name, of_tensor in options.items():
            of_tensor.append(self._option(name, self._half_type(name), 0.0))
        self._starts = {name: min(some, key=lambda one: (one.bytes, one.loss)) for name, some in options.items()}
        better = {name: [one for one in options[name] if one.loss < start.loss] for name, start in self._starts.items()}
        self._steps = upgrades(self._starts, better)
        self.smallest = self.file.bytes + _ADDED_SETTINGS
        """The bytes of the first mix's file."""
        self.smallest += sum(start.bytes - self.file.tensors[name].bytes for name, start in self._starts.items())
        gains = [before.loss - after.loss for _, before, after in self._steps]
        self.losses = list(accumulate(reversed(gains), initial=0.0))[::-1]
        """After no step, after the first, and so on."""

    def _half_type(self, name: str) -> TensorType:
        return BY_NAME["BF16" if self.file.tensors[name].type == BY_NAME["BF16"] else "F16"]

    def _option(self, name: str, kind: TensorType, loss: float) -> Option[TensorType]:
        size = kind.bytes_for(math.prod(self.file.tensors[name].shape))
        return Option(kind, size + -size % self.file.header.alignment, loss)

    def _left_as_they_are(self, chosen: Mapping[str, object], known: Mapping[str, object]) -> Mix:
        """Return the matrices for which no type is chosen. The program would give them its default."""
        others = [one for one in self.file.tensors.values() if len(one.shape) > 1 and one.name not in chosen]
        unknown = [one for one in others if one.name not in known]
        if sum(one.bytes for one in unknown) > _MOST_UNKNOWN * self.file.bytes:
            largest = max(unknown, key=lambda one: one.bytes).name
            raise ExportError(f"the effect of {largest} cannot be estimated. Pass a dense model, without experts.")
        if not chosen:
            raise ExportError(f"{PROGRAM} has no type for this model. Pass one whose rows are a multiple of 32 long.")
        return {one.name: one.type for one in others if one.type}

    def _mix(self, forms: Mapping[str, Option[TensorType]]) -> Mix:
        return {**{name: option.form for name, option in forms.items()}, **self._kept}

    def after(self, count: int) -> Mix:
        return self._mix(self._starts | {name: option for name, _, option in self._steps[:count]})

    def within(self, size: int) -> Mix:
        """Return the best mix whose file has at most so many bytes. Where a step is too large, later ones may fit."""
        forms, room = dict(self._starts), size - self.smallest
        for name, _, option in self._steps:
            if (cost := option.bytes - forms[name].bytes) <= room:
                forms[name], room = option, room - cost
        return self._mix(forms)

    def tried(self, mix: Mix, runner: Runner) -> MixTrial:
        trial = MixTrial(Command(self.file.shards[0], mix, self.imatrix))
        if not LlamaCpp().is_installed():
            return trial._replace(error=f"{PROGRAM} is not installed. Install llama.cpp: {INSTALL}")
        folder = Path(self.scratch.name)
        path = folder / f"{len(list(folder.glob('*.txt')))}.gguf"
        progress.report(f"running {PROGRAM}")
        try:
            trial.command.run(path)
            made = GgufFile(path).tensors
            if other := next((name for name in mix if made[name].type != mix[name]), None):
                raise ExportError(f"{PROGRAM} gave {other} another type than it was told. Install a newer: {INSTALL}")
            candidate = TransformersBackend(path, runner.data)
            progress.report("measuring the mix")
            measured = runner.measure(candidate)
        except ExportError as error:
            return trial._replace(error=str(error))
        candidate.graph.name = "mixed"
        return MixTrial(trial.command, path, candidate.graph, measured, weight_bytes(Network(candidate)))
