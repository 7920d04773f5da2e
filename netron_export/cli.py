"""The command: arguments in, exit codes out."""

from __future__ import annotations

import os
import sys
import threading
from argparse import Namespace
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from netron_export import api, notebook, output, pipeline, progress, readers
from netron_export.arguments import COMMANDS, PROGRAM, parse
from netron_export.display.text import size_text, visible
from netron_export.errors import ExportError
from netron_export.options import View, analysed
from netron_export.readers.files import model_file
from netron_export.reports.base import Report
from netron_export.reports.blame.report import repair_code
from netron_export.reports.diff.report import Diff
from netron_export.reports.summary.ignored import ignorable_names, ignored_scope_code
from netron_export.reports.summary.report import Summary
from netron_export.writers import FORMATS, check_depth, format_of
from netron_export.writers.text.terminal import can_show, style_for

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


def _show(args: Namespace) -> int:
    with progress.shown(), pipeline.bulk_work():
        graph = pipeline.viewed(args.model, _view(args), notebook.VIEWERS[args.viewer])
    done = notebook.open_in_browser(graph, args.viewer, args.reuse_server, " (Ctrl-C to stop)")
    # Our own server stays, so that the page can be reloaded.
    notebook.wait_for(done if args.reuse_server else threading.Event())
    return OK


def _tree(args: Namespace) -> int:
    from netron_export.writers.text import views

    check_depth(args.depth, "text")
    with pipeline.bulk_work():
        with progress.shown():
            graph = pipeline.viewed(args.model, _view(args), "text")
        sys.stdout.writelines(f"{line}\n" for line in views.lines(graph, args.view, args.depth, style_for(sys.stdout)))
    return OK


def _print_report(report: Report | Diff, report_format: str) -> None:
    text = {"text": report.__str__, "markdown": report.to_markdown, "json": report.to_json}[report_format]()
    print(text if can_show(sys.stdout, "→") else text.replace("→", "->"))


def _summary(args: Namespace) -> int:
    with progress.shown(), pipeline.bulk_work():
        graph = analysed(readers.read(args.model))
    if args.ignored_scope is None:
        _print_report(Summary(graph), args.format)
    else:
        print(ignored_scope_code(ignorable_names(graph, args.ignored_scope)))
    return OK


def _diff(args: Namespace) -> int:
    picture_format = None if args.output is None else format_of(pipeline.path_text(args.output), None)
    for source in (args.before, args.after) if picture_format else ():
        pipeline.refuse_overwrite(source, args.output)
    with progress.shown():
        found = api.diff(args.before, args.after)
        if picture_format:
            picture = found.to_graph()
            if picture_format == "html":
                picture.name = f"{Path(args.before).stem} → {Path(args.after).stem}"
            pipeline.write(picture, args.output, picture_format)
    # The exit code tells of the difference, also if the reader of the report has left.
    with suppress(BrokenPipeError):
        if args.output not in output.STANDARD_OUTPUT:
            _print_report(found, args.format)
    return DIFFERENT if found else OK


def _blame(args: Namespace) -> int:
    picture_format = None if args.output is None else format_of(pipeline.path_text(args.output), None)
    for source in (args.original, args.quantized) if picture_format else ():
        pipeline.refuse_overwrite(source, args.output)
    found = api.blame(args.original, args.quantized, args.data)
    if picture_format:
        pipeline.export(found.to_graph(), args.output, View(), picture_format)
    if args.ignored_scope is not None:
        print(repair_code(found, args.ignored_scope))
    elif args.output not in output.STANDARD_OUTPUT:
        _print_report(found, args.format)
    return OK


_RUN: dict[str | None, Callable[[Namespace], int]] = {
    None: _export, "show": _show, "tree": _tree, "summary": _summary, "diff": _diff, "blame": _blame,
}  # fmt: skip


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    command = words.pop(0) if words and words[0] in COMMANDS else None
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name may have letters that the terminal lacks
    code = OK
    try:
        code = _RUN[command](parse(command, words))
        sys.stdout.flush()
    except ExportError as error:
        print(f"{PROGRAM}: {visible(str(error))}", file=sys.stderr)
        return FAILED
    except BrokenPipeError:
        # The reader has seen enough, as `head` does. Python would complain when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        print(
            f"{PROGRAM}: cannot write the output: {error.strerror}. Free space, or choose another place.",
            file=sys.stderr,
        )
        return FAILED
    except KeyboardInterrupt:
        return INTERRUPTED
    except Exception:
        # A fault of ours or of a plug-in. Python would exit with 1, which means "the models differ".
        sys.excepthook(*sys.exc_info())
        return FAILED
    return code
