"""The 8-bit layers of an INT4 SmolLM2, chosen by ``blame`` and by NNCF's ``ratio``, at the same size."""

from __future__ import annotations

import logging
import pydoc
from pathlib import Path

import nncf
import numpy as np
import openvino as ov

from benchmarks import processes
from netron_export import summarize
from samples.smollm2 import Samples, compressed, manual_passages, passages

STATEFUL = Path("out") / "smollm2_stateful"  # `make bench` exports it with Optimum
RATIO = 0.8
EXACT = {"INFERENCE_PRECISION_HINT": "f32", "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0, "KV_CACHE_PRECISION": "f32"}
# Neither search sees these texts.
JUDGED_ON = (
    "heapq.__about__",
    "difflib.SequenceMatcher.__doc__",
    "argparse.__doc__",
    "configparser.__doc__",
    "csv.__doc__",
    "statistics.__doc__",
    "smtplib.__doc__",
    "profile.Profile.__doc__",
    "socketserver.__doc__",
    "timeit.__doc__",
    "pdb.__doc__",
    "cmd.__doc__",
)
_FLOAT_RUN = f"""import numpy, openvino
sample = {{name: array[:1] for name, array in numpy.load(sys.argv[2]).items()}}
openvino.compile_model(sys.argv[1], "CPU", {EXACT})(sample)"""


def completed(samples: Samples) -> Samples:
    """A stateful model has three more inputs."""
    for sample in samples:
        tokens = sample["input_ids"]
        sample["attention_mask"] = np.ones_like(tokens)
        sample["position_ids"] = np.arange(tokens.size)[None]
        sample["beam_idx"] = np.zeros(1, np.int32)
    return samples


def build_twins(folder: Path) -> None:
    model, samples = ov.Core().read_model(folder / "float.xml"), completed(manual_passages())
    np.savez(folder / "samples.npz", **{name: np.concatenate([one[name] for one in samples]) for name in samples[0]})
    twins = {
        "int4": compressed(model, "INT4_ASYM", group_size=64),
        "int4_g32": compressed(model, "INT4_ASYM", group_size=32),
        "int8": compressed(model, "INT8_ASYM"),
        "nncf": compressed(model, "INT4_ASYM", group_size=64, ratio=RATIO, dataset=nncf.Dataset(samples)),
    }
    for name, twin in twins.items():
        ov.save_model(twin, folder / f"{name}.xml", compress_to_fp16=False)


def log_probabilities(model: Path, samples: Samples) -> np.ndarray:
    request, rows = ov.compile_model(model, "CPU", EXACT).create_infer_request(), []
    for sample in samples:
        request.reset_state()
        rows.append(request.infer(sample)[0][0])
    logits = np.concatenate(rows)
    logits -= logits.max(-1, keepdims=True)
    return logits - np.log(np.exp(logits).sum(-1, keepdims=True))


def weight_bytes(model: Path) -> int:
    return int(summarize(model).to_dict()["total_bytes"])


def judge(folder: Path, names: list[str]) -> dict[str, float]:
    samples = completed(passages([str(pydoc.locate(name)) for name in JUDGED_ON], tokens=96))
    expected, divergences = log_probabilities(folder / "float.xml", samples), {}
    for name in names:
        model = folder / f"{name}.xml"
        actual = log_probabilities(model, samples)
        divergences[name] = float((np.exp(expected) * (expected - actual)).sum(-1).mean())
        same = np.mean(expected.argmax(-1) == actual.argmax(-1))
        print(f"  {name}: {weight_bytes(model) / 1e6:.1f} MB, KL {divergences[name]:.3f}, same top token {same:.0%}")
    return divergences


def compare(folder: Path) -> None:
    if not (folder / "int4_g32.bin").exists():
        build_twins(folder)
    plain, samples = folder / "float.xml", folder / "samples.npz"
    command: list[object] = ["blame", plain, folder / "int4.xml", "--data", samples, "--metric", "kl", "--no-trials"]
    command += ["--size", weight_bytes(folder / "nncf.xml"), "--fallback", folder / "int8.xml"]
    jobs: dict[str, list[object]] = {
        "two": [processes.OURS, *command, "--repaired", folder / "two.xml"],
        "three": [processes.OURS, *command, "--fallback", folder / "int4_g32.xml", "--repaired", folder / "three.xml"],
        "float": [_FLOAT_RUN, plain, samples],
    }
    print(folder.name)
    costs, divergences = processes.side_by_side(jobs, 1), judge(folder, ["int4", "nncf", "two", "three", "int8"])
    for name in "two", "three":
        memory, gain = costs[name].megabytes / costs["float"].megabytes, 1 - divergences[name] / divergences["nncf"]
        print(
            f"  {name} forms: {costs[name]}, {memory:.1f}x a float run's memory, KL {gain:.0%} below NNCF's", flush=True
        )


def main() -> None:
    nncf.set_log_level(logging.ERROR)
    compare(STATEFUL)


if __name__ == "__main__":
    main()
