"""A public sentence encoder, which ONNX Runtime's defaults ruin."""

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import netron_export
from tests.accuracy import apart, faults

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
SEEN = ["The ferry leaves at noon.", "She repaired the old clock with great care.", "Rain again!", "Who won the game?"]
SEEN += [
    f"{who} {what}." for who in ("A dog", "The nurse", "Our team", "Nobody") for what in ("waited outside", "fell")
]
UNSEEN = ["Bread needs time to rise.", "My train was late this morning."]


def tokens(sentences):
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    tokenizer.enable_padding(length=12)
    samples = []
    for one in tokenizer.encode_batch(sentences):
        arrays = {"input_ids": one.ids, "attention_mask": one.attention_mask, "token_type_ids": one.type_ids}
        samples.append({name: np.array([values], np.int64) for name, values in arrays.items()})
    return samples


def embeddings(model):
    """Return for each unseen sentence the mean of its own tokens, at unit length."""
    samples, means = tokens(UNSEEN), []
    for sample, [states] in zip(samples, apart.run_exactly(model, samples), strict=True):
        means.append(states[sample["attention_mask"] > 0].mean(0))
    return np.array(means) / np.linalg.norm(means, axis=1, keepdims=True)


def float_model():
    return onnx.load(hf_hub_download(REPOSITORY, "onnx/model.onnx"))


def cosine(model, other):
    return (embeddings(model) * embeddings(other)).sum(1).mean()


def test_the_first_cause_of_the_ruined_twin_is_the_known_one():
    case = faults.Case(float_model(), tokens(SEEN[:4]), faults.STATIC)
    report = netron_export.blame(case.original, case.quantized, case.samples, trials=False)
    assert next(one["cause"] for one in report.causes if one["cause"] != "saturation") == "mask", str(report)


def test_tune_holds_a_cosine_within_a_size_from_the_float_model_alone():
    tuning = netron_export.tune(float_model(), tokens(SEEN), metric="cosine", size="24MB")
    assert tuning.met
    assert netron_export.summarize(tuning.model).to_dict()["total_bytes"] <= 24e6
    assert cosine(float_model(), tuning.model) > 0.99, str(tuning)
