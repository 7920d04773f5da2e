"""The command: arguments in, exit codes out."""

from __future__ import annotations

import os
import sys
from argparse import Namespace
from collections.abc import Callable, Sequence
from pathlib import Path

from netron_export import output, pipeline, progress, readers
from netron_export.arguments import COMMANDS, PROGRAM, parser_for
from netron_export.errors import ExportError
from netron_export.graph.text import size_text, visible
from netron_export.readers.files import model_file
from netron_export.reports.ignored import ignored_scope_code
from netron_export.reports.summary import Summary
from netron_export.view import View, analysed
from netron_export.writers import FORMATS

OK, DIFFERENT, FAILED, INTERRUPTED = 0, 1, 2, 130


def _view(args: Namespace) -> View:
    return View(args.group, not args.no_fold, args.fq_params, args.only, args.around, args.hops)


def _default_output(model: str, file_format: str) -> str:
    stem = "model" if model == "-" else model_file(Path(model)).stem
    if file_format == "tensorboard":
        return os.path.join("runs", stem)
    suffix = FORMATS[file_format].suffix if file_format in FORMATS else f".{file_format}"
    return f"{stem}.{file_format}{suffix}" if file_format in ("netron", "explorer") else stem + suffix


def _export(args: Namespace) -> int:
    path = _default_output(args.model, args.format or "netron") if args.output is None else args.output
    with progress.shown():
        path, size = pipeline.export(args.model, path, _view(args), args.format, depth=args.depth)
    if path not in output.STANDARD_OUTPUT:
        print(f"wrote {visible(path)} ({size_text(size)})")
    return OK


def _print_report(report: Summary, report_format: str) -> None:
    print({"text": report.__str__, "markdown": report.to_markdown, "json": report.to_json}[report_format]())


def _summary(args: Namespace) -> int:
    with progress.shown(), pipeline.bulk_work():
        graph = analysed(readers.read(args.model))
    if args.ignored_scope is None:
        _print_report(Summary(graph), args.format)
    else:
        print(ignored_scope_code(graph, args.ignored_scope))
    return OK


_RUN: dict[str | None, Callable[[Namespace], int]] = {None: _export, "summary": _summary}


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    command = words.pop(0) if words and words[0] in COMMANDS else None
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name may have letters that the terminal lacks
    try:
        code = _RUN[command](parser_for(command).parse_args(words))
        sys.stdout.flush()
    except ExportError as error:
        print(f"{PROGRAM}: {visible(str(error))}", file=sys.stderr)
        return FAILED
    except BrokenPipeError:
        # The reader has seen enough, as `head` does. Python would complain when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return OK
    except KeyboardInterrupt:
        return INTERRUPTED
    return code
