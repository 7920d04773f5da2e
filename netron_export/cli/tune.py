"""The command ``tune``."""

from __future__ import annotations

import sys
from argparse import Namespace
from pathlib import Path

import netron_export
from netron_export import backends
from netron_export.backends.transformers.gguf_files import chunks_of
from netron_export.cli.blame import metric_named
from netron_export.errors import ExportError
from netron_export.pipeline.targets import check_model, check_type_list, files_read
from netron_export.readers.folders import is_checkpoint, model_file
from netron_export.reports.tuning import Tuning, with_code
from netron_export.support import output
from netron_export.support.text import visible


def inputs_of(args: Namespace) -> list[Path]:
    return [
        *files_read(args.original, args.quantized, args.imatrix, data=args.data),
        Path(args.metric.rpartition(":")[0]),
    ]


def tuned_and_saved(args: Namespace) -> Tuning:
    pictures = [] if args.output is None else [args.output]
    target, original, inputs = Path(args.save), model_file(Path(args.original)), inputs_of(args)
    check_model(target, original, inputs, pictures)
    type_file = target.with_suffix(".types.txt")
    if is_checkpoint(target):
        check_type_list(type_file, inputs)
    goal = {"threshold": args.threshold, "size": args.size}
    report = netron_export.tune(
        args.original,
        args.data,
        quantized=args.quantized,
        metric=metric_named(args.metric),
        preprocess=args.preprocess,
        imatrix=args.imatrix,
        **goal,
    )
    if command := report._tuned.command:
        from netron_export.toolkits.llama_cpp import INSTALL, PROGRAM, type_list

        code, types = command.code(target, type_file), type_list(command.mix).encode()
        if report.model is None:
            output.write(type_file, types)
            raise ExportError(
                f"{PROGRAM} is not installed, so only {type_file} was written. Run `{INSTALL}`, and then: {code}"
            )
        size = report.model.stat().st_size
        output.write_together({target: chunks_of(report.model, 0, size), type_file: [types]})
        with_code(report, code)
        print(f"wrote {visible(str(type_file))}", file=sys.stderr)
    else:
        backends.load(report.model).save(target)
    print(f"wrote {visible(args.save)}", file=sys.stderr)
    return report
