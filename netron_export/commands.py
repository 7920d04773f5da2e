"""What each command does. It returns whether all is well, and something that prints the answer."""

from __future__ import annotations

import io
import os
import sys
from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator
from contextlib import redirect_stdout, suppress
from pathlib import Path
from typing import Any, NamedTuple

import netron_export
from netron_export import output, pipeline, progress, readers
from netron_export.arguments import parse, take_command
from netron_export.display.text import size_text, visible
from netron_export.errors import NoMatchError
from netron_export.options import View, analysed
from netron_export.readers.folders import Models, model_file, several
from netron_export.writers import check_depth
from netron_export.writers.text.terminal import can_show, style_for


class Answer(NamedTuple):
    lines: Iterable[str] = ()
    is_well: bool = True


def _view(args: Namespace) -> View:
    return View(args.group, not args.no_fold, args.fq_params, args.only, args.around, args.hops)


def _default_output(model: str, file_format: str) -> str:
    models = several(model)
    stem = models.title if models else "model" if model == "-" else model_file(Path(model)).stem
    if file_format == "tensorboard":
        return os.path.join("runs", stem)
    return f"{stem}.{file_format}-files" if models and file_format != "html" else pipeline.file_name(stem, file_format)


def _export(args: Namespace) -> Answer:
    path = _default_output(args.model, args.format or "netron") if args.output is None else args.output
    with progress.shown():
        path, size = pipeline.export(args.model, path, _view(args), args.format, depth=args.depth)
    is_heard = path not in output.STANDARD_OUTPUT and sys.__stdout__ is not None
    return Answer([f"wrote {visible(path)} ({size_text(size)})"] if is_heard else [])


def _show(args: Namespace) -> Answer:
    import threading

    from netron_export import notebook

    with progress.shown():
        graph = notebook.prepared(args.model, _view(args), args.viewer)
    done = notebook.open_in_browser(graph, args.viewer, args.reuse_server, " (Ctrl-C to stop)")
    # Our own server stays, so that the page can be reloaded.
    notebook.wait_for(done if args.reuse_server else threading.Event())
    return Answer()


def _under_names(parts: dict[str, Iterable[str]], heading: str) -> Iterator[str]:
    for name, lines in parts.items():
        if name:
            yield heading.format(visible(name))
        yield from lines


def _tree(args: Namespace) -> Answer:
    from netron_export.writers.text import views

    check_depth(args.depth, "text")
    with pipeline.bulk_work(), progress.shown():
        graphs = pipeline.each_viewed(several(args.model) or Models("", {"": args.model}), _view(args), "text")
        style = style_for(sys.stdout)
        parts = {name: list(views.lines(graph, args.view, args.depth, style)) for name, graph in graphs.items()}
    return Answer(_under_names(dict(parts), "== {} =="))


def _printed(report: Any, args: Namespace) -> list[str]:
    if getattr(args, "output", None) in output.STANDARD_OUTPUT:
        return []
    text = {"text": report.__str__, "markdown": report.to_markdown, "json": report.to_json}[args.format]()
    return [text if can_show(sys.stdout, "→") else text.replace("→", "->")]


def _ignored_scopes(args: Namespace) -> Iterator[str]:
    from netron_export.reports.summary.ignored import ignorable_names, ignored_scope_code

    parts: dict[str, Iterable[str]] = {}
    misses = []
    for name, model in (several(args.model) or {"": args.model}).items():
        try:
            parts[name] = [ignored_scope_code(ignorable_names(analysed(readers.read(model)), args.ignored_scope))]
        except NoMatchError as error:
            misses.append(error)
    if not parts:
        raise misses[0]
    return _under_names(parts, "# {}")


def _summary(args: Namespace) -> Answer:
    with progress.shown(), pipeline.bulk_work():
        if args.ignored_scope is not None:
            return Answer(_ignored_scopes(args))
        return Answer(_printed(netron_export.summarize(args.model), args))


def _check(args: Namespace) -> Answer:
    with progress.shown():
        verdict = netron_export.check(
            args.model,
            no_float=args.no_float,
            allow=args.allow or (),
            expect=args.expect,
            max_weights=args.max_weights,
            forbid=args.forbid or (),
            static_shapes=args.static_shapes,
        )
    return Answer(_printed(verdict, args), verdict.passed)


def _check_picture(path: str | None, *sources: str) -> None:
    """Refuse a picture that cannot be written before the work, not after it."""
    if path is not None:
        pipeline.format_for(pipeline.path_text(path), None, next(filter(None, map(several, sources)), None))
        for source in sources:
            pipeline.refuse_overwrite(source, path)


def _draw(report: Any, path: str | None, title: str | None = None) -> None:
    # The exit code tells of a difference also if the reader of the picture has left.
    with suppress(BrokenPipeError):
        if path is not None:
            name = title if path.lower().endswith((".html", ".htm")) else None
            pipeline.export(report.to_graph(), path, View(), None, name=name)


def _diff(args: Namespace) -> Answer:
    _check_picture(args.output, args.before, args.after)
    with progress.shown():
        found = netron_export.diff(args.before, args.after, only_quantization=args.only_quantization)
        _draw(found, args.output, f"{Path(args.before).stem} → {Path(args.after).stem}")
    return Answer(_printed(found, args), not found)


def _blame(args: Namespace) -> Answer:
    from netron_export.reports.blame.report import repair_code

    _check_picture(args.output, args.original, args.quantized)
    found = netron_export.blame(args.original, args.quantized, args.data)
    _draw(found, args.output)
    if args.ignored_scope is None:
        return Answer(_printed(found, args))
    reports = getattr(found, "models", {"": found})
    return Answer(_under_names({name: [repair_code(one, args.ignored_scope)] for name, one in reports.items()}, "# {}"))


_RUN: dict[str | None, Callable[[Namespace], Answer]] = {
    None: _export, "show": _show, "tree": _tree, "summary": _summary, "diff": _diff, "check": _check, "blame": _blame,
}  # fmt: skip


def run(words: list[str]) -> Answer:
    command = take_command(words)
    try:
        with redirect_stdout(io.StringIO()) as printed:  # argparse would ignore a write that fails
            args = parse(command, words)
    except SystemExit:  # after the help or the version
        return Answer(printed.getvalue().splitlines())
    return _RUN[command](args)
