"""``blame`` on real models of six kinds, after each toolkit that takes them. Words on the command line choose some."""

from __future__ import annotations

import io
import logging
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import nncf
import numpy as np
import onnx
import openvino as ov
import torch
import transformers
from huggingface_hub import hf_hub_download
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers.float16 import convert_float_to_float16

from benchmarks.resnet import Reader, ResNet18, pictures
from netron_export import ExportError, blame
from samples.distilbert import SUBJECTS, VERDICTS

COUNT = 4
REVIEWS = [f"{subject} {verdict}" for subject in SUBJECTS for verdict in VERDICTS]
Samples = list[dict[str, np.ndarray]]


class _Outputs(torch.nn.Module):
    def __init__(self, model: torch.nn.Module, *keys: str) -> None:
        super().__init__()
        self.model, self.keys = model, keys

    def forward(self, x: torch.Tensor) -> tuple[torch.Tensor, ...]:
        results = self.model(x)
        return tuple(results[key] for key in self.keys)


def _exported(module: torch.nn.Module, arrays: np.ndarray) -> tuple[onnx.ModelProto, Samples]:
    file = io.BytesIO()
    torch.onnx.export(module.eval(), (torch.from_numpy(arrays[:1]),), file, input_names=["x"], dynamo=False)
    return onnx.load_from_string(file.getvalue()), [{"x": array[None]} for array in arrays]


def resnet() -> tuple[onnx.ModelProto, Samples]:
    return _exported(ResNet18(), pictures(COUNT, 128))


def vit(count: int = COUNT) -> tuple[onnx.ModelProto, Samples]:
    model = transformers.AutoModel.from_pretrained("facebook/dinov2-small")
    return _exported(_Outputs(model, "pooler_output"), pictures(count, 112))


def text_encoder() -> tuple[onnx.ModelProto, Samples]:
    name = "Xenova/all-MiniLM-L6-v2"
    tokens = transformers.AutoTokenizer.from_pretrained(name)(REVIEWS[: 3 * COUNT], padding=True, return_tensors="np")
    samples = [{key: array[at : at + 1] for key, array in tokens.items()} for at in range(3 * COUNT)]
    return onnx.load(hf_hub_download(name, "onnx/model.onnx")), samples


def whisper_encoder() -> tuple[onnx.ModelProto, Samples]:
    """Three seconds in place of thirty keep it quick."""
    encoder = transformers.AutoModel.from_pretrained("openai/whisper-tiny").encoder
    encoder.config.max_source_positions = 150
    encoder.embed_positions = torch.nn.Embedding.from_pretrained(encoder.embed_positions.weight[:150])
    return _exported(_Outputs(encoder, "last_hidden_state"), pictures(COUNT, 300)[:, 0, :80] / 2)


def voice() -> tuple[onnx.ModelProto, Samples]:
    """The scales of its noise are zero, so that it says the same each time."""
    model = onnx.load(hf_hub_download("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"))
    phonemes = np.random.default_rng(0).integers(14, 60, (COUNT, 1, 12))
    return model, [{"input": one, "input_lengths": np.int64([12]), "scales": np.float32([0, 1, 0])} for one in phonemes]


def _through_files(quantize: Callable[..., None], model: onnx.ModelProto, *arguments: Any) -> onnx.ModelProto:
    with tempfile.TemporaryDirectory() as folder:
        quantize(model, Path(folder, "quantized.onnx"), *arguments)
        return onnx.load(Path(folder, "quantized.onnx"))


def _nbits(model: onnx.ModelProto, samples: Samples) -> onnx.ModelProto:
    quantizer = MatMulNBitsQuantizer(model, block_size=32)
    quantizer.process()
    return quantizer.model.model


MODELS = resnet, vit, text_encoder, whisper_encoder, voice
TOOLKITS: dict[str, Callable[[Any, Samples], Any]] = {
    "quantize_static": lambda model, samples: _through_files(quantization.quantize_static, model, Reader(samples)),
    "quantize_dynamic": lambda model, _: _through_files(quantization.quantize_dynamic, model),
    "MatMulNBits": _nbits,
    "float16": lambda model, _: convert_float_to_float16(model, keep_io_types=True),
    "nncf.quantize": lambda model, samples: nncf.quantize(model, nncf.Dataset(samples)),
    "nncf.compress_weights": lambda model, _: nncf.compress_weights(model),
}


def _answer(model: onnx.ModelProto, samples: Samples, toolkit: str) -> str:
    load = ov.Core().read_model if toolkit.startswith("nncf") else onnx.load_from_string
    try:
        with redirect_stdout(io.StringIO()):
            quantized = TOOLKITS[toolkit](load(model.SerializeToString()), samples)
    except Exception as error:
        return f"the toolkit does not take it ({type(error).__name__})"
    start = time.perf_counter()
    try:
        facts = blame(load(model.SerializeToString()), quantized, samples, trials=False).to_dict()
    except ExportError as error:
        return f"no answer: {error}"
    causes = ", ".join(cause["cause"] for cause in facts["causes"]) or "no cause"
    figures = f"{facts['output_db']} dB, deployed {facts['deployed_db']}, {len(facts['layers'])} layers"
    lost = "".join(f"\n    not measured: {one['name']}: {one['reason']}" for one in facts["not_measured"][:3])
    return f"{figures}, {causes}, {time.perf_counter() - start:.0f} s{lost}"


def main(words: list[str]) -> None:
    logging.disable(logging.WARNING)
    models = [build for build in MODELS if build.__name__ in words] or MODELS
    for build in models:
        model, samples = build()
        print(build.__name__)
        for toolkit in [name for name in TOOLKITS if name in words] or TOOLKITS:
            print(f"  {toolkit}: {_answer(model, samples, toolkit)}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
