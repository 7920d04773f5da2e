"""Quantize a small model with NNCF, see what costs accuracy, and repair it. Needs no download and no PyTorch."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

import nncf
import numpy as np
import openvino as ov
import openvino.opset13 as op

from netron_export import blame, save, save_for_netron


def build_model(blocks: int = 2, width: int = 32, seed: int = 0, outlier: float = 1) -> ov.Model:
    """Return a convolution, some residual MLP blocks and a classifier.

    One hidden channel of ``blocks.1`` is ``outlier`` times as large as usual, which quantizing does not take well.
    """
    random = np.random.default_rng(seed)

    def weight(layer: str, *shape: int) -> Any:
        values = random.normal(0, 0.1, shape).astype(np.float32)
        if layer == "blocks.1.mlp.fc1":
            values[0] *= outlier
        if layer == "blocks.1.mlp.fc2":
            values[:, 0] /= outlier
        return op.constant(values, name=f"{layer}.weight")

    def linear(x: Any, name: str, rows: int, columns: int) -> Any:
        return op.matmul(x, weight(name, rows, columns), False, True, name=name)

    image = op.parameter([-1, 3, 16, 16], np.float32, name="image")
    x = op.convolution(image, weight("stem.conv", width, 3, 4, 4), [4, 4], [0, 0], [0, 0], [1, 1], name="stem.conv")
    x = op.reshape(op.relu(x, name="stem.relu"), [0, width, 16], True, name="stem.flatten")
    x = op.transpose(x, [0, 2, 1], name="stem.tokens")
    for block in (f"blocks.{number}" for number in range(blocks)):
        hidden = op.gelu(linear(x, f"{block}.mlp.fc1", 2 * width, width), "erf", name=f"{block}.mlp.act")
        x = op.add(x, linear(hidden, f"{block}.mlp.fc2", width, 2 * width), name=f"{block}.residual")
    x = linear(op.reduce_mean(x, 1, name="head.pool"), "head.fc", 10, width)
    return ov.Model([op.result(op.softmax(x, 1, name="head.softmax"), name="scores")], [image], "demo")


def calibration_data(seed: int = 0) -> nncf.Dataset:
    return nncf.Dataset(list(np.random.default_rng(seed).normal(size=(8, 1, 3, 16, 16)).astype(np.float32)))


def main(folder: Path) -> None:
    model, data = build_model(outlier=300), calibration_data()
    quantized = nncf.quantize(model, data, subset_size=8)
    report = blame(model, quantized, data)
    print(report)

    folder.mkdir(parents=True, exist_ok=True)
    save(report, folder / "blame.html")
    ov.save_model(report.repaired(), folder / "repaired.xml", compress_to_fp16=False)
    save_for_netron(quantized, folder / "demo.xml")
    print(f"\nWrote {folder / 'blame.html'}, which is this report beside the graph. Open it in a browser.")
    print(f"Wrote {folder / 'repaired.xml'}, the repaired model.")
    print(f"Wrote {folder / 'demo.xml'}, the quantized model's graph. Drag it into Netron, or run:")
    print(f"  {Path(sys.executable).with_name('netron-export')} show {folder / 'demo.xml'}")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "out"))
