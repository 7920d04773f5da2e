"""The command's flags."""

from __future__ import annotations

import argparse
import os
from collections.abc import Callable
from typing import NoReturn

import netron_export
from netron_export.errors import ExportError
from netron_export.grouping.modes import MODES
from netron_export.viewers.showing import VIEWERS
from netron_export.writers import FORMATS

PROGRAM = "netron-export"
COMMANDS = {
    "show": "open a model in the browser",
    "tree": "print a model in the terminal",
    "summary": "tell what a model holds, and what was quantized",
    "diff": "tell how two models differ; exit 1 if they do",
    "check": "hold a model against rules; exit 1 if it breaks one",
    "blame": "run a float and a quantized model, and find the layers that cost accuracy",
    "tune": "quantize a float model as well as can be found for a goal; exit 1 if that is not met",
}

_MODEL = (
    "an OpenVINO IR (.xml), .onnx, .pt2, .pte, .tflite, .gguf or .safetensors file, an export, a folder of models, "
    "hf://owner/repo[@revision][/path], or - for standard input"
)
_PREPROCESS = "what prepares raw samples: a folder, a hub name or FILE.py:NAME (default: what is beside the model)"
_PICTURES = "to .html, to .xml for Netron, or to .svg"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ExportError(f"{message}. See `{self.prog} --help`.")


def _view_flags(parser: _Parser) -> None:
    add = parser.add_argument_group("view").add_argument
    add("--group", choices=MODES, default="auto", help="how to group layers (default: auto)")
    add("--no-fold", action="store_true", help="draw each constant and each step of its decompression")
    add("--fq-params", action="store_true", help="keep the range inputs of quantizers")
    add(
        "--only",
        metavar="PATTERN",
        action="append",
        help="just what matches, such as layers[3-9] or W8; may be repeated",
    )
    add("--around", metavar="NAME", help="just this layer's neighbourhood")
    add("--hops", metavar="N", type=int, default=2, help="the reach of --around (default: 2)")


def _depth_flag(parser: _Parser) -> None:
    parser.add_argument("--depth", metavar="N", type=int, help="in the outline and in Graphviz, the levels to show")


def _report_flag(parser: _Parser) -> None:
    parser.add_argument("--format", choices=("text", "markdown", "json"), default="text", help="(default: text)")


def _profile_flags(parser: _Parser) -> None:
    add = parser.add_argument_group("time").add_argument
    add("--profile", action="store_true", help="run an IR or an .onnx file on the CPU, and take its timed kernels")
    add("--data", metavar="SAMPLES", help="for --profile, samples as for blame; static shapes need none")
    add("--preprocess", metavar="NAME", help=_PREPROCESS)


def _export(parser: _Parser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help=_MODEL)
    add(
        "-o",
        "--output",
        metavar="OUT",
        help="where to write, or - for standard output (default: MODEL.netron.xml here)",
    )
    add("--format", help=f"one of {', '.join(FORMATS)} (default: by the suffix of OUT)")
    add("--version", action="version", version=f"{PROGRAM} {netron_export.__version__}")
    _depth_flag(parser)
    _view_flags(parser)
    _profile_flags(parser)


def _show(parser: _Parser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help=_MODEL)
    add("--viewer", choices=VIEWERS, default="netron", help="(default: netron)")
    add(
        "--reuse-server",
        metavar="PORT",
        type=int,
        nargs="?",
        const=True,
        default=False,
        help="use a Model Explorer that is running",
    )
    _view_flags(parser)
    _profile_flags(parser)


def _tree(parser: _Parser) -> None:
    parser.add_argument("model", metavar="MODEL", help=_MODEL)
    parser.add_argument("--view", choices=("outline", "dataflow", "both"), default="outline", help="(default: outline)")
    _depth_flag(parser)
    _view_flags(parser)


def _summary(parser: _Parser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help=_MODEL)
    _report_flag(parser)
    add(
        "--ignored-scope",
        metavar="PATTERN",
        action="append",
        help="print, as code, the nncf.IgnoredScope for a group or pattern",
    )
    _profile_flags(parser)


def _diff(parser: _Parser) -> None:
    add = parser.add_argument
    add("before", metavar="BEFORE", help=_MODEL)
    add("after", metavar="AFTER", help="the same")
    add("-o", "--output", metavar="PICTURE", help=f"also draw the changes, {_PICTURES}")
    _report_flag(parser)
    add("--only-quantization", action="store_true", help="report statuses and schemes alone")
    _profile_flags(parser)


def _check(parser: _Parser) -> None:
    parser.add_argument("model", metavar="MODEL", help=_MODEL)
    _report_flag(parser)
    add = parser.add_argument_group("rules").add_argument
    add("--no-float", action="store_true", help="no layer with weights is float or unknown")
    add("--delegated", action="store_true", help="a back end or a device took each operation")
    add("--allow", metavar="PATTERN", action="append", help="an exception to those two; may be repeated")
    add("--expect", metavar="PATTERN=STATUS", action="append", help="such as layers.3=W8; may be repeated")
    add("--max-weights", metavar="SIZE", action="append", help="the most that the weights may take, such as 100MB")
    add("--forbid", metavar="TYPE", action="append", help="an operation type that must not occur; may be repeated")
    add("--static-shapes", action="store_true", help="no size is dynamic")


def _sample_flags(parser: _Parser) -> None:
    add = parser.add_argument
    add("--data", metavar="SAMPLES", required=True, help="a text file, a folder of pictures or sound, or .npz or .npy")
    add("--preprocess", metavar="NAME", help=_PREPROCESS)
    add("--metric", metavar="NAME", default="db", help="db (the default), kl, top1, cosine, or your FILE.py:FUNCTION")


def _tune(parser: _Parser) -> None:
    add, goal = parser.add_argument, parser.add_mutually_exclusive_group(required=True).add_argument
    add("original", metavar="ORIGINAL", help="the float model")
    add("quantized", metavar="QUANTIZED", nargs="?", help="a model whose recipe is tried first")
    _sample_flags(parser)
    goal("--threshold", metavar="VALUE", type=float, help="find the smallest model that holds this value in the metric")
    goal("--size", metavar="SIZE", help="find the most accurate model within so many bytes of weights, such as 24MB")
    add("--imatrix", metavar="FILE", help="for a GGUF model, an importance matrix to hand to llama-quantize")
    add("--save", metavar="MODEL", required=True, help="where to write it, as the same kind of file")
    add("-o", "--output", metavar="PAGE", help=f"also draw it with the trials, {_PICTURES}")
    _report_flag(parser)


def _blame(parser: _Parser) -> None:
    add = parser.add_argument
    add(
        "original",
        metavar="ORIGINAL",
        help="the float model: an IR with its .bin, or an .onnx, .pt2, .tflite or .gguf file",
    )
    add("quantized", metavar="QUANTIZED", help="the model that was quantized from it")
    _sample_flags(parser)
    add("--threshold", metavar="VALUE", type=float, help="exit with 1 if the quantized model is worse in that metric")
    add("--judge", metavar="OUTPUT", action="append", help="an output that must hold --threshold (default: all)")
    add("--no-trials", action="store_true", help="do not run the quantizer to try the advice")
    add("--runtime", metavar="NAME", help="run the second model there: openvino, for an ONNX file")
    add(
        "--fallback",
        metavar="MODEL",
        action="append",
        help="a twin with more bits to take layers from; may be repeated",
    )
    add("--repaired", metavar="FILE", help="write the quantized model with the advised layers taken from the float one")
    add("--count", metavar="N", type=int, help="for --repaired, the first N layers in place of the advised ones")
    add("--size", metavar="SIZE", help="for --repaired, the best model within so many bytes of weights, such as 96MB")
    add("--ignored-scope", metavar="COUNT", type=int, help="print, as code, the first COUNT layers to leave in float")
    add("-o", "--output", metavar="PICTURE", help=f"also draw the errors, {_PICTURES}")
    _report_flag(parser)


_FLAGS: dict[str | None, Callable[[_Parser], None]] = {
    None: _export, "show": _show, "tree": _tree, "summary": _summary, "diff": _diff, "check": _check, "blame": _blame,
    "tune": _tune,
}  # fmt: skip


def parser_for(command: str | None) -> argparse.ArgumentParser:
    """Return the parser of a command, or for ``None`` that of the plain export."""
    others = "".join(f"\n  {PROGRAM} {name:8} {purpose}" for name, purpose in COMMANDS.items())
    parser = _Parser(
        prog=f"{PROGRAM} {command}" if command else PROGRAM,
        description=COMMANDS[command] if command else "write a model's topology as a small file that Netron opens",
        epilog=None if command else f"other commands:{others}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    _FLAGS[command](parser)
    return parser


def take_command(words: list[str]) -> str | None:
    """Remove the command from the words. A word that is no file, but close to a command, is a slip."""
    if words and words[0] in COMMANDS:
        return words.pop(0)
    if words and words[0].isalpha() and not os.path.lexists(words[0]):
        from difflib import get_close_matches

        for near in get_close_matches(words[0].lower(), COMMANDS, 1):
            raise ExportError(f"{words[0]!r} is no command and no file. Did you mean `{PROGRAM} {near}`?")
    return None


def parse(command: str | None, words: list[str]) -> argparse.Namespace:
    """``--reuse-server`` takes the next word only if that is a port, so it goes last where a model follows it."""
    if "--reuse-server" in words[:-1] and not words[words.index("--reuse-server") + 1].isdecimal():
        words = sorted(words, key="--reuse-server".__eq__)
    args = parser_for(command).parse_args(words)
    if not getattr(args, "profile", True) and args.data is not None:
        raise ExportError("--data is what a profiled model runs on. Add --profile.")
    if getattr(args, "preprocess", None) is not None and args.data is None:
        raise ExportError("--preprocess prepares the samples of --data. Add --data SAMPLES.")
    return args
