"""``tune`` beside llama.cpp's own Q4_K_M at the same file size, judged by ``llama-perplexity``; and what it costs."""

from __future__ import annotations

import pydoc
import re
import subprocess
import sys
import tempfile
import timeit
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics

import gguf
import torch
import transformers

from benchmarks import processes
from benchmarks.llm import JUDGED_ON
from netron_export import summarize
from tests import gguf_zoo
from tests.readers.checkpoint.files import write_gguf

MODELS = {"smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct", "gpt2": "openai-community/gpt2"}


def run(*words: object) -> str:
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, errors="replace", check=True)
    return done.stdout + done.stderr


def divergence(plain: Path, quantized: Path, text: Path, context: int = 256) -> float:
    logits, options = plain.with_suffix(".logits"), ("-c", context, "--chunks", 16)
    if not logits.exists():
        run("llama-perplexity", "-m", plain, "-f", text, *options, "--kl-divergence-base", logits)
    printed = run("llama-perplexity", "-m", quantized, *options, "--kl-divergence-base", logits, "--kl-divergence")
    return float(re.findall(r"Mean\s+KLD:\s+(\S+)", printed)[0])


def write_texts(out: Path) -> tuple[Path, Path]:
    """Return the text that the searches see, and the one that judges."""
    seen, unseen = out / "seen.txt", out / "unseen.txt"
    seen.write_text("\n".join(" ".join(text[200:800].split()) for text in topics.values() if len(text) > 2000), "utf-8")
    unseen.write_text("\n".join(" ".join(str(pydoc.locate(name))[:2500].split()) for name in JUDGED_ON), "utf-8")
    return seen, unseen


def tuned(plain: Path, text: Path, size: int, *options: object) -> tuple[Path, processes.Cost]:
    target = plain.with_name("mixed.gguf")
    words = ["tune", plain, "--data", text, "--size", size, "--save", target, *options]
    return target, processes.side_by_side({"tune": [processes.OURS, *words]}, 1)["tune"]


def against_the_preset(name: str, out: Path) -> None:
    seen, unseen = write_texts(out)
    model = transformers.AutoModelForCausalLM.from_pretrained(MODELS[name], dtype=torch.float32)
    plain = gguf_zoo.write(model, transformers.AutoTokenizer.from_pretrained(MODELS[name]), out / f"{name}.gguf")
    preset, imatrix = out / "preset.gguf", out / "imatrix.gguf"
    run("llama-imatrix", "-m", plain, "-f", seen, "-c", 256, "-o", imatrix)
    for options in (), ("--imatrix", imatrix):
        run("llama-quantize", *options, plain, preset, "Q4_K_M")
        mixed, cost = tuned(plain, seen, preset.stat().st_size, *options)
        theirs, ours = (divergence(plain, one, unseen) for one in (preset, mixed))
        sizes = " and ".join(f"{one.stat().st_size / 1e6:.1f} MB" for one in (preset, mixed))
        print(f"{name}{', with an importance matrix' * bool(options)}: Q4_K_M has a KL of {theirs:.4f}, and")
        print(f"  tune {ours:.4f}, {1 - ours / theirs:.0%} less, in {sizes}. It took {cost}", flush=True)


def a_billion(out: Path) -> None:
    """A Llama with random weights, of the shape of TinyLlama with SmolLM2's vocabulary."""
    sizes = {"hidden_size": 2048, "intermediate_size": 5632, "num_hidden_layers": 20, "num_key_value_heads": 4}
    config = transformers.LlamaConfig(vocab_size=49152, num_attention_heads=32, **sizes)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float16)
    tokenizer, count = transformers.AutoTokenizer.from_pretrained(MODELS["smollm2"]), model.num_parameters()
    plain = gguf_zoo.write(model, tokenizer, out / "billion.gguf")
    del model
    print(f"{count / 1e9:.2f} billion parameters: {tuned(plain, write_texts(out)[0], count * 5 // 8)[1]}", flush=True)


def header(out: Path) -> None:
    path = write_gguf(out / "words.gguf", {f"blk.{at}.attn_q": "Q4_K" for at in range(290)}, words=128_000)
    ours, theirs = (
        timeit.timeit(job, number=1) for job in (lambda: str(summarize(path)), lambda: gguf.GGUFReader(path))
    )
    print(f"A header with 128,000 tokens: {ours:.2f} s for the summary. The gguf package: {theirs:.1f} s", flush=True)


def main(out: Path, *chosen: str) -> None:
    jobs = {"header": header, **{name: partial(against_the_preset, name) for name in MODELS}, "billion": a_billion}
    for name in chosen or jobs:
        jobs[name](out)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), *sys.argv[1:])
