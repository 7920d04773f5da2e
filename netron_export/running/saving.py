"""Writes a model that can run, as the kind of file that it came from. ``pipeline/targets.py`` says where it may."""

from __future__ import annotations

from functools import partial
from pathlib import Path

from netron_export.errors import ExportError, require
from netron_export.running.base import Model
from netron_export.support import output

_CHUNK_BYTES = 1 << 24


def side_file_for(target: Path) -> Path | None:
    """Return the file that the weights go into. An ONNX model has it only if it is too large for one file."""
    sides = {".xml": target.with_suffix(".bin"), ".onnx": target.with_name(f"{target.name}.data")}
    return sides.get(target.suffix.lower())


def _save_ir(model: Model, target: Path, side: Path) -> None:
    with output.scratch_folder() as folder:
        scratch = folder / "model.xml"
        try:
            # By default OpenVINO would round the float weights to f16, and the model would not be the measured one.
            require("openvino", "saving an OpenVINO model").save_model(model, scratch, compress_to_fp16=False)
        except RuntimeError as error:
            raise ExportError(f"OpenVINO cannot save the model in {folder.parent}. {output.FREE_SCRATCH}") from error
        with scratch.with_suffix(".bin").open("rb") as weights:
            chunks = iter(partial(weights.read, _CHUNK_BYTES), b"")
            output.write_together({side: chunks, target: [scratch.read_bytes()]})


def save_model(model: Model, target: Path) -> None:
    """A large ONNX model is used up: its weights move into the side file."""
    side = side_file_for(target)
    if side is None:
        from netron_export.running.torch_calls import call_of_export
        from netron_export.running.torch_sources import program_bytes

        output.write(target, program_bytes(model, call_of_export(model)))
    elif target.suffix.lower() == ".onnx":
        from netron_export.running.onnx_files import file_contents

        output.write_together(file_contents(model, target, side))
    else:
        _save_ir(model, target, side)
