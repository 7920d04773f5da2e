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
    found = blame(model, nncf.quantize(model, data, subset_size=len(samples)), data)
    print(found)
    folder.mkdir(parents=True, exist_ok=True)
    save(found.to_graph(), folder / "blame.html")
    repaired = nncf.quantize(model, data, subset_size=len(samples), ignored_scope=found.ignored_scope(8))
    print(f"\nWith 8 layers in float: forecast {found.repair[7]['output_db']} dB, measured", end=" ")
    print(f"{blame(model, repaired, data).to_dict()['output_db']} dB. Wrote {folder / 'blame.html'}")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "out"))
