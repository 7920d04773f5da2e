"""llama.cpp's ``llama-quantize``. Its recipe is a type for each tensor, and its code a command line."""

from __future__ import annotations

import re
import shlex
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from netron_export.backends.transformers.gguf_files import GgufFile, NewTensor
from netron_export.errors import ExportError, require
from netron_export.readers.checkpoint.gguf import TYPES, TensorType
from netron_export.samples.inputs import Array, np
from netron_export.support import output, progress
from netron_export.toolkits.base import Toolkit

PROGRAM = "llama-quantize"
INSTALL = "conda install -c conda-forge llama.cpp"
BY_NAME = {kind.name: kind for kind in TYPES.values()}
Mix = Mapping[str, TensorType]
"""By the tensor's name."""

_BASE = "Q8_0"  # the program reads the list only where the type that it is given is a quantized one
_FOR_LONG_ROWS = "Q2_K", "Q3_K", "IQ4_XS", "Q4_K", "Q5_K", "Q6_K", "Q8_0"
_FOR_OTHER_ROWS = "Q4_0", "IQ4_NL", "Q4_1", "Q5_0", "Q5_1", "Q8_0"
_IN_THE_PACKAGE = "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0"


class LlamaCpp(Toolkit):
    name, package = PROGRAM, "llama.cpp"

    def is_installed(self) -> bool:
        return shutil.which(PROGRAM) is not None


def type_list(mix: Mix) -> str:
    """Return the content of the file for ``--tensor-type-file``. The program takes each name for a pattern."""
    return "".join(f"^{re.escape(name)}$={kind.name.lower()}\n" for name, kind in mix.items())


def _joined_patterns(mix: Mix) -> Iterator[str]:
    """Yield one pattern for the tensors of all blocks that have the same role and type."""
    blocks: dict[tuple[str, TensorType], list[str]] = {}
    for name, kind in mix.items():
        found = re.fullmatch(r"blk\.([0-9]+)\.(.*)", name)
        blocks.setdefault((found[2] if found else name, kind), []).extend([found[1]] if found else [])
    for (role, kind), numbers in blocks.items():
        block = rf"blk\.({'|'.join(numbers)})\." if numbers else ""
        yield f"^{block}{re.escape(role)}$={kind.name.lower()}"


def _as_argument(path: str | Path) -> str:
    return f"./{path}" if str(path).startswith("-") else str(path)


class Command(NamedTuple):
    source: Path
    mix: Mix
    imatrix: Path | None = None

    def _parts(self, target: str | Path, list_file: Path | None) -> list[list[str]]:
        parts = [[PROGRAM, *(["--imatrix", _as_argument(self.imatrix)] if self.imatrix else [])]]
        if list_file:
            parts[0] += ["--tensor-type-file", _as_argument(list_file)]
        else:
            parts += [["--tensor-type", pattern] for pattern in _joined_patterns(self.mix)]
        return [*parts, [_as_argument(self.source), _as_argument(target), _BASE]]

    def code(self, target: str | Path = "mixed.gguf", list_file: Path | None = None) -> str:
        """Return it for a shell. Without a file that holds the list, the list is in the line."""
        return (" " if list_file else " \\\n  ").join(map(shlex.join, self._parts(target, list_file)))

    def run(self, target: Path) -> None:
        list_file = target.with_suffix(".txt")
        list_file.write_text(type_list(self.mix), "utf-8")
        words = [word for part in self._parts(target, list_file) for word in part]
        try:
            done = subprocess.run(words, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
        except OSError as error:
            raise ExportError(f"{PROGRAM} does not start ({error.strerror}). Install it: {INSTALL}") from error
        if done.returncode:
            lines = [line for line in (done.stdout + done.stderr).splitlines() if re.search("(?i)error|fail", line)]
            cause = lines[0][:200] if lines else f"exit code {done.returncode}"
            raise ExportError(f"{PROGRAM} failed ({cause}). Check its input, or install a newer one: {INSTALL}")


def _types_for(columns: int, names: tuple[str, ...] = ()) -> list[TensorType]:
    """The program would put another type in the place of one whose blocks do not fit a row, and not fail."""
    names = names or (_FOR_OTHER_ROWS if columns % BY_NAME["Q4_K"].block else _FOR_LONG_ROWS)
    return [BY_NAME[name] for name in names if not columns % BY_NAME[name].block]


def rounded_rows(
    model: GgufFile, rows: Mapping[str, Array], imatrix: Path | None
) -> Iterator[tuple[str, TensorType, Array]]:
    """Yield what each type that is worth trying makes of some rows of each tensor.

    The program gets them as a small model. Without it, the ``gguf`` package has the kernels of the older types.
    """
    gguf = require("gguf", "choosing the types of a GGUF file")
    if not LlamaCpp().is_installed():
        for name, values in rows.items():
            for kind in _types_for(values.shape[-1], _IN_THE_PACKAGE) if "position_embd" not in name else ():
                number = gguf.GGMLQuantizationType[kind.name]
                yield name, kind, gguf.dequantize(gguf.quantize(values, number), number)
        return
    choices = {name: _types_for(values.shape[-1]) for name, values in rows.items()}
    rounds = max(map(len, choices.values()), default=0)
    with output.scratch_folder() as folder:
        for at in range(rounds):
            progress.report("trying each type", at / rounds)
            mix = {name: kinds[at] for name, kinds in choices.items() if at < len(kinds)}
            tensors = [_in_f32(name, rows[name]) for name in mix]
            model.write(folder / "rows.gguf", tensors)
            Command(folder / "rows.gguf", mix, imatrix).run(folder / "rounded.gguf")
            result = GgufFile(folder / "rounded.gguf")
            for name, kind in mix.items():
                if (stored := result.stored(name)).type == kind:  # it leaves some tensors alone, such as a router
                    content = np.frombuffer(b"".join(stored.content()), np.uint8).reshape(len(rows[name]), -1)
                    yield name, kind, gguf.dequantize(content, gguf.GGMLQuantizationType[kind.name])


def _in_f32(name: str, values: Array) -> NewTensor:
    return NewTensor(name, values.shape, BY_NAME["F32"], lambda: [values.tobytes()], values.nbytes)
