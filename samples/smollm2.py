"""Compress SmolLM2 to INT4, and spend 10 MB more on the layers where 8 bits help most.

Needs: pip install openvino nncf torch transformers
"""

from __future__ import annotations

import sys
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import nncf
import numpy as np
import openvino as ov
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from netron_export import blame, save

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
Samples = list[dict[str, Any]]


class Logits(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)

    def forward(self, input_ids: torch.Tensor) -> torch.Tensor:
        return self.model(input_ids=input_ids, use_cache=False).logits


def float_model() -> ov.Model:
    model = ov.convert_model(Logits().eval(), example_input=torch.ones(2, 6, dtype=torch.long))
    model.set_friendly_name("SmolLM2")
    model.output().get_tensor().set_names({"logits"})
    return model


def passages(texts: list[str], tokens: int) -> Samples:
    """Return the beginning of each text as a sample."""
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    return [{"input_ids": np.array([tokenizer.encode(" ".join(text[:3000].split()))[:tokens]])} for text in texts]


def manual_passages() -> Samples:
    chapters = [text[200:] for text in topics.values() if len(text) > 2000]
    return passages(chapters[:16], tokens=64)


def compressed(model: ov.Model, mode: str, **options: Any) -> ov.Model:
    return nncf.compress_weights(model.clone(), mode=nncf.CompressWeightsMode[mode], **options)


def main(folder: Path) -> None:
    model = float_model()
    int4, int8 = compressed(model, "INT4_ASYM", group_size=64), compressed(model, "INT8_ASYM")
    report = blame(model, int4, manual_passages(), metric="kl", fallback=int8, trials=False)
    print(report)
    folder.mkdir(parents=True, exist_ok=True)
    save(report, folder / "smollm2.html")
    ov.save_model(report.repaired(size="96MB"), folder / "smollm2.xml", compress_to_fp16=False)
    print(f"\nWrote {folder / 'smollm2.html'} and {folder / 'smollm2.xml'}")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "out"))
