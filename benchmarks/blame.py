"""``tune`` beside NNCF's own search with the same goal, on DistilBERT and on a ViT from Hugging Face."""

from __future__ import annotations

import logging
import sys
import time
from collections.abc import Iterable
from typing import Any

import nncf
import numpy as np
import openvino as ov

from benchmarks import real_models
from netron_export import summarize, tune
from samples.distilbert import float_model

GOAL_DB = 15
Samples = list[dict[str, Any]]


def vit() -> tuple[ov.Model, Samples]:
    model, samples = real_models.vit(24)
    return ov.Core().read_model(model.SerializeToString()), samples


def outputs_of(model: ov.Model, samples: Samples) -> np.ndarray:
    compiled = ov.compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    return np.stack([compiled(sample)[0] for sample in samples])


def search_with_nncf(model: ov.Model, samples: Samples) -> ov.Model:
    expected = outputs_of(model, samples)
    signal = np.square(expected).mean()
    judged = nncf.Dataset(list(zip(samples, expected, strict=True)), lambda item: item[0])

    def closeness(compiled: ov.CompiledModel, items: Iterable[Any]) -> float:
        """The same measure as ours, as a metric that is 1 for the float model."""
        return float(1 - np.mean([np.square(compiled(sample)[0] - result) for sample, result in items]) / signal)

    return nncf.quantize_with_accuracy_control(
        model, nncf.Dataset(samples), judged, closeness, max_drop=10 ** (-GOAL_DB / 10), subset_size=len(samples)
    )


def search_with_tune(model: ov.Model, samples: Samples) -> ov.Model:
    return tune(model, samples, threshold=GOAL_DB).model


def main(*chosen: str) -> None:
    nncf.set_log_level(logging.ERROR)
    for name, build in ("distilbert", float_model), ("vit", vit):
        if chosen and name not in chosen:
            continue
        model, samples = build()
        expected = outputs_of(model, samples)
        print(f"{name}, with a goal of {GOAL_DB} dB")
        for search in search_with_tune, search_with_nncf:
            start = time.perf_counter()
            found = search(model, samples)
            seconds, noise = time.perf_counter() - start, outputs_of(found, samples) - expected
            db = 10 * np.log10(np.square(expected).sum() / np.square(noise).sum())
            size = summarize(found).to_dict()["total_bytes"] / 1e6
            print(f"  {search.__name__}: {seconds:.0f} s, {db:.1f} dB, {size:.1f} MB", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
