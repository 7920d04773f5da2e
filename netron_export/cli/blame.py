"""The command ``blame``: its checks before the long run, the repaired file, and the threshold."""

from __future__ import annotations

import importlib
import sys
from argparse import Namespace
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

import netron_export
from netron_export import backends
from netron_export.display.document import Document
from netron_export.display.render import as_text
from netron_export.errors import ExportError, first_line
from netron_export.pipeline.blame import blame_of, refuse_strangers, reports_in, without_trials
from netron_export.pipeline.targets import check_model, files_read
from netron_export.readers.folders import Models, model_file
from netron_export.reports.blame.report import Blame, checked_count, for_a_shell, sized_model
from netron_export.reports.summary.precision_map import precision_maps
from netron_export.support import progress
from netron_export.support.sizes import bytes_in
from netron_export.support.text import counted, printable, size_text, visible


def inputs_of(args: Namespace) -> list[Path]:
    metric_file = Path(args.metric.rpartition(":")[0])
    return [*files_read(args.original, args.quantized, args.fallback, data=args.data), metric_file]


def check_flags(args: Namespace) -> None:
    for count in args.count, args.ignored_scope:
        checked_count(count or 0)
    if args.size is not None:
        bytes_in(args.size)
    if args.count is not None and args.size is not None:
        raise ExportError("both --count and --size are given. Give one of them.")
    if args.repaired is not None:
        pictures = [] if args.output is None else [args.output]
        check_model(Path(args.repaired), model_file(Path(args.quantized)), inputs_of(args), pictures)
    elif args.count is not None:
        raise ExportError("--count says how many layers --repaired takes. Add --repaired FILE.")
    elif args.size is not None:
        raise ExportError("--size says how large the model of --repaired may be. Add --repaired FILE.")


def _module(name: str) -> ModuleType:
    """A file is loaded by its path, since it may be called as an installed module is. It may import its neighbours."""
    sys.path.append(str(Path(name).parent.absolute()))
    if not name.endswith(".py"):
        return importlib.import_module(name)
    loader = SourceFileLoader("netron_export_users_metric", name)
    module = sys.modules[loader.name] = ModuleType(loader.name)
    module.__file__ = name
    loader.exec_module(module)
    return module


def metric_named(name: str) -> Any:
    """``FILE.py:NAME`` and ``module:NAME`` are the user's own."""
    if ":" not in name:
        return name
    module, _, attribute = name.rpartition(":")
    try:
        function = getattr(_module(module), attribute, None)
    except (Exception, SystemExit) as error:  # a script's own exit code must not pass for a verdict
        cause = f"{type(error).__name__}: {first_line(error)}"
        raise ExportError(f"--metric: {module} does not load ({cause}). Name a function as FILE.py:NAME.") from error
    if not callable(function):
        raise ExportError(f"--metric: {module} has no function {attribute!r}. Name one as FILE.py:NAME.")
    return function


def measured(args: Namespace, original: Models[Any], quantized: Models[Any]) -> Blame:
    """Return the report with the outputs measured. What could still refuse a flag is done before a line is printed."""
    with progress.shown():
        report = blame_of(original, quantized, args.data, metric_named(args.metric), args.fallback, args.runtime)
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
