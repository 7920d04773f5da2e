"""Quantize DistilBERT for sentiment, see the accuracy drop, find the layers to blame, and repair it.

Needs: pip install openvino nncf torch transformers
"""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

import nncf
import openvino as ov
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from netron_export import blame, save

MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
SUBJECTS = "The film", "Her acting", "The ending", "This script", "The music", "His new comedy"
VERDICTS = "is a quiet delight.", "drags on and never recovers.", "was better than I had feared.", "left me cold."


def float_model() -> tuple[ov.Model, list[dict[str, Any]]]:
    """Return the model, and 24 short reviews as its samples."""
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    texts = [f"{subject} {verdict}" for verdict in VERDICTS for subject in SUBJECTS]
    samples = [dict(tokenizer(text, return_tensors="pt", return_token_type_ids=False)) for text in texts]
    model = ov.convert_model(AutoModelForSequenceClassification.from_pretrained(MODEL).eval(), example_input=samples[0])
    model.set_friendly_name("DistilBERT")
    return model, [{name: tensor.numpy() for name, tensor in sample.items()} for sample in samples]


def main(folder: Path) -> None:
    model, samples = float_model()
    data = nncf.Dataset(samples)
    report = blame(model, nncf.quantize(model, data, subset_size=len(samples)), data)
    print(report)
    folder.mkdir(parents=True, exist_ok=True)
    save(report, folder / "blame.html")
    ov.save_model(report.repaired(), folder / "repaired.xml", compress_to_fp16=False)
    print(f"\nWrote {folder / 'blame.html'} and {folder / 'repaired.xml'}")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "out"))
