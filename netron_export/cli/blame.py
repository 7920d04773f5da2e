"""The command ``blame``: its checks before the long run, the repaired file, and the threshold."""

from __future__ import annotations

import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

import netron_export
from netron_export import backends
from netron_export.display.document import Document
from netron_export.display.render import as_text
from netron_export.errors import ExportError
from netron_export.pipeline.blame import blame_of, refuse_strangers, reports_in, without_trials
from netron_export.pipeline.targets import check_model, files_read
from netron_export.pipeline.work import prepared
from netron_export.readers.folders import Models, is_checkpoint, model_file
from netron_export.reports.blame.report import Blame, checked_count, for_a_shell, sized_model
from netron_export.reports.summary.precision_map import precision_maps
from netron_export.support import progress
from netron_export.support.plugins import function_named
from netron_export.support.sizes import bytes_in
from netron_export.support.text import counted, printable, size_text, visible


def inputs_of(args: Namespace) -> list[Path]:
    metric_file = Path(args.metric.rpartition(":")[0])
    return [*files_read(args.original, args.quantized, *args.fallback or (), data=args.data), metric_file]


def check_flags(args: Namespace) -> None:
    for count in args.count, args.ignored_scope:
        checked_count(count or 0)
    if args.size is not None:
        bytes_in(args.size)
    if args.count is not None and args.size is not None:
        raise ExportError("both --count and --size are given. Give one of them.")
    if args.repaired is not None and is_checkpoint(args.quantized):
        raise ExportError("a checkpoint is not repaired, but quantized again. Run tune on the F16 file, with --size.")
    if args.repaired is not None:
        pictures = [] if args.output is None else [args.output]
        check_model(Path(args.repaired), model_file(Path(args.quantized)), inputs_of(args), pictures)
    elif args.count is not None:
        raise ExportError("--count says how many layers --repaired takes. Add --repaired FILE.")
    elif args.size is not None:
        raise ExportError("--size says how large the model of --repaired may be. Add --repaired FILE.")


def metric_named(name: str) -> Any:
    """``FILE.py:NAME`` and ``module:NAME`` are the user's own."""
    return function_named(name, "--metric") if ":" in name else name


def measured(args: Namespace, original: Models[Any], quantized: Models[Any]) -> Blame:
    """Return the report with the outputs measured. What could still refuse a flag is done before a line is printed."""
    with progress.shown():
        data = prepared(args.data, args.preprocess, args.original, args.quantized)
        report = blame_of(original, quantized, data, metric_named(args.metric), args.fallback, args.runtime)
        report._inputs = inputs_of(args)
        if args.repaired is not None or args.fallback is not None:
            refuse_strangers(report)
    if args.no_trials:
        without_trials(report, "--no-trials is given")
    for one in reports_in(report).values():
        for_a_shell(one, args.size)
    return report


def write_repaired(report: Blame, args: Namespace) -> None:
    """Write the model, and show where a size was spent."""
    if args.size is None:
        model, spent = report.repaired(args.count), ""
    else:
        model, count, size = sized_model(report, args.size)
        spent = f", with {counted(count, 'layer')} repaired and {size_text(size)} of weights"
    backends.load(model).save(Path(args.repaired))
    print(f"wrote {visible(args.repaired)}{spent}", file=sys.stderr)
    if args.format == "text" and (args.size is not None or args.fallback is not None):
        for one in precision_maps(netron_export.summarize(model)._layers):
            print(f"\n{printable(as_text(Document([one.part()])))}")
