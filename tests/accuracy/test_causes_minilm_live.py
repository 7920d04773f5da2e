"""A public sentence encoder, after ONNX Runtime's two quantizers with their defaults."""

import numpy as np
import onnx
import pytest
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import netron_export
from tests.accuracy import apart, faults
from tests.accuracy.test_causes_live import arguments_of

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
SEEN = ["The ferry leaves at noon.", "She repaired the old clock with great care.", "Rain again!", "Who won the game?"]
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


@pytest.mark.parametrize(("toolkit", "cause"), [(faults.DYNAMIC, "per_tensor"), (faults.STATIC, "mask")])
def test_the_first_cause_is_the_known_one_and_its_setting_helps_on_other_sentences(toolkit, cause):
    case = faults.Case(onnx.load(hf_hub_download(REPOSITORY, "onnx/model.onnx")), tokens(SEEN), toolkit)
    report = netron_export.blame(case.original, case.quantized, case.samples)
    first = next(one for one in report.causes if one["cause"] != "saturation")
    assert first["cause"] == cause, str(report)

    mended = case.quantize(**arguments_of(first["setting"])[1])
    expected, before, after = map(embeddings, (case.original, case.quantized, mended))
    assert 1 - (expected * after).sum(1).mean() < (1 - (expected * before).sum(1).mean()) / 3
