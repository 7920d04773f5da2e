"""``blame`` beside NNCF's own search, on DistilBERT from Hugging Face."""

from __future__ import annotations

import logging
import time
from collections.abc import Iterable
from typing import Any

import nncf
import numpy as np
import openvino as ov

from netron_export import blame
from samples.distilbert import float_model

LARGEST_DROP = 0.01  # of the agreement with the float model's labels, that NNCF's search is to reach


def main() -> None:
    nncf.set_log_level(logging.ERROR)
    model, samples = float_model()
    data, options = nncf.Dataset(samples), {"subset_size": len(samples)}
    plain = ov.compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    labelled = nncf.Dataset([(sample, plain(sample)[0].argmax()) for sample in samples], lambda item: item[0])

    def agreement(compiled: ov.CompiledModel, items: Iterable[Any]) -> float:
        return float(np.mean([compiled(sample)[0].argmax() == label for sample, label in items]))

    start = time.perf_counter()
    quantized = nncf.quantize(model, data, **options)
    quantizing = time.perf_counter() - start
    found = blame(model, quantized, data)
    ours = time.perf_counter() - start - quantizing
    searched = nncf.quantize_with_accuracy_control(model, data, labelled, agreement, max_drop=LARGEST_DROP, **options)
    theirs = time.perf_counter() - start - ours - 2 * quantizing  # its search starts by quantizing, too
    repaired = nncf.quantize(model, data, ignored_scope=found.ignored_scope(8), **options)
    before, after, peer = (
        found.to_dict()["output_db"],
        *(blame(model, m, data).to_dict()["output_db"] for m in (repaired, searched)),
    )
    print(f"DistilBERT at {before} dB")
    print(f"  blame: {ours:.0f} s. With 8 layers in float {after} dB, forecast {found.repair[7]['output_db']} dB")
    print(f"  NNCF's search: {theirs:.0f} s, for {peer} dB. {theirs / ours:.1f}x as long")


if __name__ == "__main__":
    main()
