"""What each command does. It returns whether all is well, and something that prints the answer."""

from __future__ import annotations

import io
import sys
import threading
from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator
from contextlib import redirect_stdout, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import netron_export
from netron_export import readers
from netron_export.cli.arguments import parse, take_command
from netron_export.errors import ExportError
from netron_export.pipeline import export
from netron_export.pipeline.options import View, analysed
from netron_export.pipeline.targets import files_read
from netron_export.pipeline.work import bulk_work, prepared
from netron_export.readers.folders import Models, models_of
from netron_export.support import output, progress
from netron_export.support.text import size_text, visible
from netron_export.viewers import showing
from netron_export.writers import check_depth
from netron_export.writers.text.terminal import can_show, style_for

# Each command imports its own reports, which would double the time that an export takes to start.
if TYPE_CHECKING:
    from netron_export.reports.base import Report


class Answer(NamedTuple):
    lines: Iterable[str] = ()
    is_well: bool | Callable[[], bool] = True
    """A function is called once the lines are printed, so that neither its work nor its error holds them up."""


def _view(args: Namespace) -> View:
    return View(args.group, not args.no_fold, args.fq_params, args.only, args.around, args.hops)


def _source(args: Namespace) -> Models[Any]:
    from netron_export.pipeline.profiles import profiled

    models = models_of(args.model)
    return profiled(models, prepared(args.data, args.preprocess, args.model)) if args.profile else models


def _export(args: Namespace) -> Answer:
    models, path = models_of(args.model), args.output
    if path is None:
        path = export.default_path(models, args.format or "netron")
    view = _view(args)
    with progress.shown():
        if args.profile:
            inputs = files_read(models, data=args.data)
            check_depth(args.depth, export.check_target(models, export.path_text(path), args.format, inputs))
            models = _source(args)
        written = export.export(models, path, view, args.format, depth=args.depth)
    if written.path in output.STANDARD_OUTPUT or sys.__stdout__ is None:
        return Answer()
    return Answer([f"wrote {visible(written.path)} ({size_text(written.size)})"])


def _show(args: Namespace) -> Answer:
    with progress.shown():
        pictures = showing.prepared(_source(args), _view(args), args.viewer)
    with output.unwinding_on_sigterm():  # TensorBoard is shown from a temporary folder
        done = showing.open_in_browser(pictures, args.viewer, args.reuse_server, " (Ctrl-C to stop)")
        # Our own server stays, so that the page can be reloaded.
        showing.wait_for(done if args.reuse_server else threading.Event())
    return Answer()


def _under_names(parts: Models[list[str]], heading: str) -> Iterator[str]:
    for name, lines in parts.items():
        if parts.is_several:
            yield heading.format(visible(name))
        yield from lines


def _tree(args: Namespace) -> Answer:
    from netron_export.writers.text import views

    check_depth(args.depth, "text")
    with bulk_work(), progress.shown():
        graphs, style = export.viewed(models_of(args.model), _view(args), "text"), style_for(sys.stdout)
        parts = graphs.map(lambda graph: list(views.lines(graph, args.view, args.depth, style)))
    return Answer(_under_names(parts, "== {} =="))


def _printed(report: Report, args: Namespace) -> list[str]:
    if getattr(args, "output", None) in output.STANDARD_OUTPUT:
        return []
    text = {"text": report.__str__, "markdown": report.to_markdown, "json": report.to_json}[args.format]()
    return [text if can_show(sys.stdout, "→") else text.replace("→", "->")]


def _ignored_scopes(args: Namespace) -> Iterator[str]:
    from netron_export.reports.summary.ignored import ignorable_names
    from netron_export.toolkits.base import ignored_scope_code

    def code(model: object) -> list[str]:
        return [ignored_scope_code(ignorable_names(analysed(readers.read(model)), args.ignored_scope))]

    return _under_names(models_of(args.model).map(code), "# {}")


def _tell_left_out(*sources: Models[Any]) -> None:
    """Standard output may be code or JSON, so this goes beside it."""
    from netron_export.readers.folders import left_out_of

    for models in sources:
        for remark in left_out_of(models).remarks:
            print(visible(remark), file=sys.stderr)


def _summary(args: Namespace) -> Answer:
    if args.profile and args.ignored_scope is not None:
        raise ExportError("--ignored-scope names a model's layers, and --profile gives kernels. Give one of them.")
    with progress.shown(), bulk_work():
        if args.ignored_scope is not None:
            answer = Answer(_ignored_scopes(args))
        else:
            answer = Answer(_printed(netron_export.summarize(_source(args)), args))
    _tell_left_out(models_of(args.model))
    return answer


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
            delegated=args.delegated,
        )
    return Answer(_printed(verdict, args), verdict.passed)


def _check_picture(path: str | None, inputs: list[Path], *sources: Models[Any]) -> None:
    if path is not None:
        export.check_target(max(sources, key=len), export.path_text(path), None, inputs)


def _draw(report: Report, path: str | None, title: str | None = None) -> None:
    # The exit code tells of a difference also if the reader of the picture has left.
    with suppress(BrokenPipeError):
        if path is not None:
            name = title if path.lower().endswith((".html", ".htm")) else None
            export.export(report, path, View(), None, name=name)


def _diff(args: Namespace) -> Answer:
    before, after = models_of(args.before), models_of(args.after)
    _check_picture(args.output, files_read(before, after, data=args.data), before, after)
    with progress.shown():
        data = prepared(args.data, args.preprocess, args.before, args.after) if args.profile else None
        report = netron_export.diff(
            before, after, only_quantization=args.only_quantization, profile=args.profile, data=data
        )
        _draw(report, args.output, f"{Path(args.before).stem} → {Path(args.after).stem}")
    return Answer(_printed(report, args), not report)


def _blame(args: Namespace) -> Answer:
    from netron_export.cli import blame as blaming
    from netron_export.cli import threshold
    from netron_export.pipeline.blame import reports_in
    from netron_export.reports.blame.report import repair_code, texts_as_ready

    threshold.check_threshold(args)
    blaming.check_flags(args)
    original, quantized = models_of(args.original), models_of(args.quantized)
    _check_picture(args.output, blaming.inputs_of(args), original, quantized)
    report = blaming.measured(args, original, quantized)
    reports = reports_in(report)
    answer = threshold.judge(report, reports, args)

    def finish() -> bool:
        _draw(report, args.output)
        if args.repaired is not None:
            blaming.write_repaired(report, args)
        return answer()

    if args.ignored_scope is not None:
        return Answer(_under_names(reports.map(lambda one: [repair_code(one, args.ignored_scope)]), "# {}"), finish)
    if args.format != "text" or reports.is_several or args.output in output.STANDARD_OUTPUT:
        return Answer(_printed(report, args), finish)
    return Answer(("\n" * bool(at) + text for at, text in enumerate(texts_as_ready(report))), finish)


def _tune(args: Namespace) -> Answer:
    from netron_export.cli import tune

    _check_picture(args.output, tune.inputs_of(args), models_of(args.original))
    report = tune.tuned_and_saved(args)
    _draw(report, args.output)
    return Answer(_printed(report, args), report.met)


_RUN: dict[str | None, Callable[[Namespace], Answer]] = {
    None: _export, "show": _show, "tree": _tree, "summary": _summary, "diff": _diff, "check": _check, "blame": _blame,
    "tune": _tune,
}  # fmt: skip


def run(words: list[str]) -> Answer:
    command = take_command(words)
    try:
        with redirect_stdout(io.StringIO()) as printed:  # argparse would ignore a write that fails
            args = parse(command, words)
    except SystemExit:  # after the help or the version
        return Answer(printed.getvalue().splitlines())
    return _RUN[command](args)
