"""The command ``tune``."""

from __future__ import annotations

import sys
from argparse import Namespace
from pathlib import Path

import netron_export
from netron_export import backends
from netron_export.cli.blame import metric_named
from netron_export.pipeline.targets import check_model, files_read
from netron_export.readers.folders import model_file
from netron_export.reports.tuning import Tuning
from netron_export.support.text import visible


def inputs_of(args: Namespace) -> list[Path]:
    return [*files_read(args.original, args.quantized, data=args.data), Path(args.metric.rpartition(":")[0])]


def tuned_and_saved(args: Namespace) -> Tuning:
    pictures = [] if args.output is None else [args.output]
    check_model(Path(args.save), model_file(Path(args.original)), inputs_of(args), pictures)
    goal = {"threshold": args.threshold, "size": args.size}
    report = netron_export.tune(
        args.original,
        args.data,
        quantized=args.quantized,
        metric=metric_named(args.metric),
        preprocess=args.preprocess,
        **goal,
    )
    backends.load(report.model).save(Path(args.save))
    print(f"wrote {visible(args.save)}", file=sys.stderr)
    return report
