"""``blame`` on a ResNet-18 with 48 pictures, beside a plain run of both models. All are whole processes."""

from __future__ import annotations

import sys
from pathlib import Path

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from onnxruntime import quantization
from safetensors.torch import load_file
from torch.nn import functional

from benchmarks import processes

_PLAIN_RUN = """import numpy, onnxruntime
pictures = numpy.load(sys.argv[3])["x"]
for path in sys.argv[1:3]:
    session = onnxruntime.InferenceSession(path)
    for picture in pictures:
        session.run(None, {"x": picture[None]})"""


class ResNet18(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.weights = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))

    def _layer(self, x: torch.Tensor, convolution: str, norm: str, stride: int = 1) -> torch.Tensor:
        kernel = self.weights[f"{convolution}.weight"]
        statistics = [self.weights[f"{norm}.{key}"] for key in ("running_mean", "running_var", "weight", "bias")]
        return functional.batch_norm(functional.conv2d(x, kernel, None, stride, kernel.shape[-1] // 2), *statistics)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = functional.max_pool2d(self._layer(x, "conv1", "bn1", 2).relu(), 3, 2, 1)
        for block in (f"layer{stage}.{number}" for stage in range(1, 5) for number in range(2)):
            stride = 2 if f"{block}.downsample.0.weight" in self.weights else 1
            hidden = self._layer(x, f"{block}.conv1", f"{block}.bn1", stride).relu()
            if stride == 2:
                x = self._layer(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
            x = (x + self._layer(hidden, f"{block}.conv2", f"{block}.bn2")).relu()
        pooled = functional.adaptive_avg_pool2d(x, 1).flatten(1)
        return functional.linear(pooled, self.weights["fc.weight"], self.weights["fc.bias"])


def pictures(count: int, size: int = 224) -> np.ndarray:
    """Return normalized noise with the spectrum of photographs."""
    noise = np.random.default_rng(0).normal(size=(count, 3, size, size))
    noise += 2 * noise.mean(1, keepdims=True)
    frequencies = np.hypot(np.fft.fftfreq(size)[:, None], np.fft.rfftfreq(size)).clip(1 / size)
    clouds = np.fft.irfft2(np.fft.rfft2(noise) / frequencies**1.2)
    return (clouds / clouds.std((1, 2, 3), keepdims=True)).clip(-2.1, 2.6).astype(np.float32)


class Reader(quantization.CalibrationDataReader):
    def __init__(self, samples: list[dict[str, np.ndarray]]) -> None:
        self.samples = iter(samples)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self.samples, None)


def main(out: Path) -> None:
    files = plain, quantized, data = [out / name for name in ("resnet18.onnx", "resnet18_int8.onnx", "pictures.npz")]
    samples = pictures(48)
    np.savez(data, x=samples)
    torch.onnx.export(ResNet18().eval(), (torch.from_numpy(samples[:1]),), plain, input_names=["x"], dynamo=False)
    quantization.quantize_static(plain, quantized, Reader([{"x": picture[None]} for picture in samples]))
    blame = [processes.OURS, "blame", plain, quantized, "--data", data]
    jobs = {
        "plain": [_PLAIN_RUN, *files],
        "gate": [*blame, "--threshold", 5],
        "all": [*blame, "--no-trials"],
        "tried": blame,
    }
    run, gate, whole, tried = processes.side_by_side(jobs, 1).values()
    print(f"ResNet-18 with 48 pictures. A plain run of both models: {run}")
    print(f"  a gate that passes: {gate}, {gate.seconds / run.seconds:.1f}x as long")
    print(f"  blame without trials: {whole}, {whole.seconds / run.seconds:.1f}x as long")
    print(f"  with them: {tried}, {tried.seconds / run.seconds:.1f}x as long")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
