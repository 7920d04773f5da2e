"""The command's flags."""

from __future__ import annotations

import argparse
from typing import NoReturn

import netron_export
from netron_export.errors import ExportError
from netron_export.passes.group import MODES
from netron_export.writers import FORMATS

PROGRAM = "netron-export"
_MODEL = "an OpenVINO IR (.xml), .onnx or .pt2 file, an earlier export, a folder with one model, or - for standard input"
COMMANDS = {
    "summary": "tell what a model holds, and what was quantized",
}
_REPORT_FORMATS = ("text", "markdown", "json")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ExportError(f"{message}. See `{self.prog} --help`.")


def _add_view_flags(parser: argparse.ArgumentParser) -> None:
    view = parser.add_argument_group("view")
    view.add_argument("--group", choices=MODES, default="auto", help="how to group layers (default: auto)")
    view.add_argument("--no-fold", action="store_true", help="draw each constant and each step of its decompression")
    view.add_argument("--fq-params", action="store_true", help="keep the range inputs of quantizers")
    view.add_argument("--only", metavar="PATTERN", help="just the matching layers or groups, such as layers.3")
    view.add_argument("--around", metavar="NAME", help="just this layer's neighbourhood")
    view.add_argument("--hops", metavar="N", type=int, default=2, help="the reach of --around (default: 2)")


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
    add = parser.add_argument
    add("model", metavar="MODEL", help=_MODEL)
    if command is None:
        add("-o", "--output", metavar="OUT", help="where to write, or - for standard output (default: MODEL.netron.xml here)")
        add("--format", help=f"one of {', '.join(FORMATS)} (default: by the suffix of OUT)")
        add("--depth", metavar="N", type=int, help="in text and Graphviz, the levels of groups to open")
        add("--version", action="version", version=f"{PROGRAM} {netron_export.__version__}")
        _add_view_flags(parser)
    elif command == "summary":
        add("--format", choices=_REPORT_FORMATS, default="text")
        add("--ignored-scope", metavar="PATTERN", help="print, as code, the nncf.IgnoredScope for a group or pattern")
    return parser
