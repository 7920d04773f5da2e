"""Writes a model that can run, as the kind of file that it came from."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from netron_export.errors import ExportError, require
from netron_export.running.base import Model
from netron_export.support import output


def files_of(model: Path) -> list[Path]:
    """Return a model's file, and those that hold its weights."""
    if model.suffix.lower() == ".xml":
        return [model, model.with_suffix(".bin")]
    if model.suffix.lower() != ".onnx" or not model.is_file():
        return [model]
    from netron_export.running.onnx_files import weight_files

    return [model, *weight_files(model)]


def check_target(target: Path, like: Path, inputs: Iterable[Path]) -> None:
    """Refuse a file that cannot be written before the work, not after it."""
    suffix = like.suffix.lower()
    if target.suffix.lower() != suffix:
        raise ExportError(f"{target}: the repaired model is of the same kind as {like.name}. End its name in {suffix}.")
    if not target.parent.is_dir():
        raise ExportError(f"cannot write {target}: there is no folder {target.parent}. Create the folder first.")
    written = files_of(target) if suffix == ".xml" else [target]
    for path in inputs:
        for other in written:
            with suppress(OSError):
                if os.path.samefile(path, other):
                    raise ExportError(f"{other} is an input, which is never overwritten. Choose another name.")


def save_model(model: Model, target: Path) -> None:
    if target.suffix.lower() == ".onnx":
        output.write(target, model.SerializeToString())
        return
    if target.suffix.lower() == ".pt2":
        from netron_export.running.torch_calls import call_of_export
        from netron_export.running.torch_sources import program_bytes

        output.write(target, program_bytes(model, call_of_export(model)))
        return
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder, "model.xml")
        # By default OpenVINO would round the float weights to f16, and the model would not be the measured one.
        require("openvino", "saving an OpenVINO model").save_model(model, scratch, compress_to_fp16=False)
        output.write(target.with_suffix(".bin"), scratch.with_suffix(".bin").read_bytes())
        output.write(target, scratch.read_bytes())
