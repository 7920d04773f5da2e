"""The command's flags."""

from __future__ import annotations

import argparse
from typing import NoReturn

import netron_export
from netron_export.errors import ExportError
from netron_export.grouping.modes import MODES
from netron_export.notebook import VIEWERS
from netron_export.writers import FORMATS

PROGRAM = "netron-export"
COMMANDS = {
    "show": "open a model in the browser",
    "tree": "print a model in the terminal",
    "summary": "tell what a model holds, and what was quantized",
    "diff": "tell how two models differ; exit 1 if they do",
}

_MODEL = (
    "an OpenVINO IR (.xml), .onnx or .pt2 file, an earlier export, a folder with one model, or - for standard input"
)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ExportError(f"{message}. See `{self.prog} --help`.")


def _add_view_flags(parser: argparse.ArgumentParser) -> None:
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
    if command == "diff":
        add("before", metavar="BEFORE", help=_MODEL)
        add("after", metavar="AFTER", help="the same")
        add("-o", "--output", metavar="PICTURE", help="also draw the changes, to .html, to .xml for Netron, or to .svg")
    else:
        add("model", metavar="MODEL", help=_MODEL)
    if command is None:
        add(
            "-o",
            "--output",
            metavar="OUT",
            help="where to write, or - for standard output (default: MODEL.netron.xml here)",
        )
        add("--format", help=f"one of {', '.join(FORMATS)} (default: by the suffix of OUT)")
        add("--version", action="version", version=f"{PROGRAM} {netron_export.__version__}")
    if command == "show":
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
    if command == "tree":
        add("--view", choices=("outline", "dataflow", "both"), default="outline", help="(default: outline)")
    if command in (None, "tree"):
        add("--depth", metavar="N", type=int, help="in the outline and in Graphviz, the levels to show")
    if command in ("summary", "diff"):
        add("--format", choices=("text", "markdown", "json"), default="text", help="(default: text)")
    else:
        _add_view_flags(parser)
    if command == "summary":
        add(
            "--ignored-scope",
            metavar="PATTERN",
            action="append",
            help="print, as code, the nncf.IgnoredScope for a group or pattern",
        )
    return parser


def parse(command: str | None, words: list[str]) -> argparse.Namespace:
    """``--reuse-server`` takes the next word only if that is a port, so it goes last where a model follows it."""
    if "--reuse-server" in words[:-1] and not words[words.index("--reuse-server") + 1].isdecimal():
        words = sorted(words, key="--reuse-server".__eq__)
    return parser_for(command).parse_args(words)
