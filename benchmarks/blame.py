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

GOAL_DB = 15  # of the output's signal to noise, that NNCF's search is to reach


def main() -> None:
    nncf.set_log_level(logging.ERROR)
    model, samples = float_model()
    data, options = nncf.Dataset(samples), {"subset_size": len(samples)}
    plain = ov.compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    expected = [plain(sample)[0] for sample in samples]
    signal = np.square(expected).mean()
    judged = nncf.Dataset(list(zip(samples, expected, strict=True)), lambda item: item[0])

    def closeness(compiled: ov.CompiledModel, items: Iterable[Any]) -> float:
        """The same measure as ours, as a metric that is 1 for the float model."""
        return float(1 - np.mean([np.square(compiled(sample)[0] - logits) for sample, logits in items]) / signal)

    start = time.perf_counter()
    quantized = nncf.quantize(model, data, **options)
    quantizing = time.perf_counter() - start
    found = blame(model, quantized, data)
    ours = time.perf_counter() - start - quantizing
    searched = nncf.quantize_with_accuracy_control(
        model, data, judged, closeness, max_drop=10 ** (-GOAL_DB / 10), **options
    )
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
