"""``blame`` beside NNCF's own search, on DistilBERT from Hugging Face."""

from __future__ import annotations

import logging
import statistics
import time
from collections.abc import Iterable
from typing import Any

import nncf
import numpy as np
import openvino as ov

from netron_export import blame
from samples.distilbert import float_model

GOAL_DB = 15  # of the output's signal to noise, that NNCF's search is to reach
COUNT = 8
ROUNDS = 15
Samples = list[dict[str, Any]]


def logits_of(model: ov.Model, samples: Samples) -> np.ndarray:
    compiled = ov.compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    return np.stack([compiled(sample)[0] for sample in samples])


def decibels(expected: np.ndarray, actual: np.ndarray) -> float:
    return float(10 * np.log10(np.square(expected).sum() / np.square(actual - expected).sum()))


def integer_kernels(compiled: ov.CompiledModel) -> int:
    precisions = [node.get_rt_info()["runtimePrecision"].astype(str) for node in compiled.get_runtime_model().get_ops()]
    return precisions.count("u8") + precisions.count("i8")


def compare_models(models: dict[str, ov.Model], samples: Samples, expected: np.ndarray) -> None:
    """The models take turns, so that a busy machine slows them alike."""
    compiled = {name: ov.compile_model(model, "CPU") for name, model in models.items()}
    seconds: dict[str, list[float]] = {name: [] for name in models}
    for _ in range(ROUNDS):
        for name, program in compiled.items():
            start = time.perf_counter()
            for sample in samples:
                program(sample)
            seconds[name].append((time.perf_counter() - start) / len(samples))
    for name, model in models.items():
        speed = f"{integer_kernels(compiled[name])} integer kernels, {1000 * statistics.median(seconds[name]):.1f} ms"
        print(f"  {name}: {decibels(expected, logits_of(model, samples)):.1f} dB, {speed}")


def search_with_nncf(model: ov.Model, samples: Samples, expected: np.ndarray) -> ov.Model:
    signal = np.square(expected).mean()
    judged = nncf.Dataset(list(zip(samples, expected, strict=True)), lambda item: item[0])

    def closeness(compiled: ov.CompiledModel, items: Iterable[Any]) -> float:
        """The same measure as ours, as a metric that is 1 for the float model."""
        return float(1 - np.mean([np.square(compiled(sample)[0] - logits) for sample, logits in items]) / signal)

    return nncf.quantize_with_accuracy_control(
        model, nncf.Dataset(samples), judged, closeness, max_drop=10 ** (-GOAL_DB / 10), subset_size=len(samples)
    )


def main() -> None:
    nncf.set_log_level(logging.ERROR)
    model, samples = float_model()
    data, expected = nncf.Dataset(samples), logits_of(model, samples)
    start = time.perf_counter()
    quantized = nncf.quantize(model, data, subset_size=len(samples))
    quantizing = time.perf_counter() - start

    start = time.perf_counter()
    report = blame(model, quantized, data)
    repaired = report.repaired(COUNT)
    ours = time.perf_counter() - start
    print(f"DistilBERT at {report.to_dict()['output_db']} dB. blame and its repaired model: {ours:.0f} s")
    print(f"  forecast with {COUNT} layers in float: {report.repair[COUNT - 1]['output_db']} dB", flush=True)
    again = nncf.quantize(model, data, ignored_scope=report.ignored_scope(COUNT), subset_size=len(samples))
    compare_models({"repaired": repaired, "quantized again": again}, samples, expected)

    start = time.perf_counter()
    searched = search_with_nncf(model, samples, expected)
    theirs = time.perf_counter() - start - quantizing  # its search starts by quantizing
    peer_db = decibels(expected, logits_of(searched, samples))
    print(f"  NNCF's search: {theirs:.0f} s, for {peer_db:.1f} dB. {theirs / ours:.1f}x as long")


if __name__ == "__main__":
    main()
