"""Text, pictures and sound give the figures of the same samples prepared by hand, with the real processors."""

import copy
import json
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest
import soundfile
import soxr
import torch
import transformers
from onnx import numpy_helper
from PIL import Image
from torchao.quantization import Int8WeightOnlyConfig, quantize_
from transformers.image_utils import load_image

from netron_export import ExportError, blame, diff, profile, summarize, tune
from netron_export.cli import main
from netron_export.samples import samples
from netron_export.samples.inputs import Input
from netron_export.samples.raw import prepared

MINILM, VIT, WHISPER, GPT2 = (
    "Xenova/all-MiniLM-L6-v2",
    "google/vit-base-patch16-224",
    "openai/whisper-tiny",
    "openai-community/gpt2",
)
LINES = ["The cat sleeps.", "Où est la gare ?", "Prices rose by 3% in May, the bank said.", "No", "word " * 600]
TOKENS = "int64[b,n] input_ids, int64[b,n] attention_mask, int64[b,n] token_type_ids"
LOOKUP = "masked = Mul(input_ids, attention_mask)\n ids = Add(masked, token_type_ids)\n x = Gather(table, ids)"


def saved_pair(folder, inputs, width, steps):
    """Save a layer on the tensor `x`, and its twin with rounded weights, in the layout of a repository."""
    from onnxruntime.quantization import quantize_dynamic

    model = onnx.parser.parse_model(
        f'<ir_version: 9, opset_import: ["": 17]> g ({inputs}) => (float[?,?,?] y) {{ {steps}\n y = MatMul(x, w) }}'
    )
    random = np.random.default_rng(0)
    for name, shape in {"w": (width, 32), **({"table": (30522, width)} if "table" in steps else {})}.items():
        model.graph.initializer.append(numpy_helper.from_array(random.normal(size=shape).astype("f"), name))
    (folder / "onnx").mkdir()
    paths = folder / "onnx/model.onnx", folder / "onnx/model_quantized.onnx"
    onnx.save(model, paths[0])
    quantize_dynamic(*paths, op_types_to_quantize=["MatMul"])
    return paths


def figures(report):
    facts = report.to_dict()
    return [facts[key] for key in ("output_db", "margin", "samples", "layers")], facts["worst_sample"]["value"]


def worst_of(by_hand):
    return int(by_hand.to_dict()["worst_sample"]["name"].removeprefix("sample ")) - 1


@pytest.fixture(scope="module")
def tokenizer():
    return transformers.AutoTokenizer.from_pretrained(MINILM)


@pytest.fixture(scope="module")
def text_pair(tmp_path_factory, tokenizer):
    folder = tmp_path_factory.mktemp("minilm")
    tokenizer.save_pretrained(folder)
    return saved_pair(folder, TOKENS, 16, LOOKUP)


@pytest.fixture
def text(tmp_path):
    (tmp_path / "lines.txt").write_text("\n".join(LINES), "utf-8")
    return tmp_path / "lines.txt"


@pytest.mark.parametrize(("start", "end"), [("", "\n"), ("\ufeff", "\r\n"), ("", "\r")])
def test_lines_give_the_figures_of_tokens(text_pair, tokenizer, text, start, end):
    text.write_bytes((start + (end * 2).join(LINES) + end).encode())
    by_hand = blame(
        *text_pair, [dict(tokenizer(line, truncation=True, return_tensors="np")) for line in LINES], trials=False
    )
    report = blame(*text_pair, text, trials=False)
    assert figures(report) == figures(by_hand)
    assert report.to_dict()["worst_sample"]["name"] == f"lines.txt, line {2 * worst_of(by_hand) + 1}"
    assert report.to_dict()["prepared_by"] in str(report) and "BertTokenizer" in str(report)
    assert by_hand.to_dict()["prepared_by"] is None


def test_pictures_give_the_figures_of_pixels(tmp_path):
    processor = transformers.AutoImageProcessor.from_pretrained(VIT)
    processor.save_pretrained(tmp_path)
    pair = saved_pair(
        tmp_path, "float[1,3,224,224] pixel_values", 224, "x = ReduceMean<axes=[1], keepdims=0>(pixel_values)"
    )
    photos, random = tmp_path / "photos", np.random.default_rng(0)
    (photos / "dogs").mkdir(parents=True)
    names, turned = ["a.JPG", "b.png", "c.png", "d.jpg", "dogs/a.gif"], Image.Exif()
    turned[0x0112] = 6
    for name, mode in zip(names, ["RGB", "L", "RGBA", "RGB", "P"], strict=True):
        picture = Image.fromarray(random.integers(0, 256, (30, 50, 4), np.uint8)).convert(mode)
        picture.save(photos / name, **({"exif": turned} if name == "d.jpg" else {}))
    for stray in "notes.txt", "Thumbs.db", "._a.JPG":
        (photos / stray).write_text("stray")
    by_hand = blame(
        *pair, [dict(processor(load_image(str(photos / name)), return_tensors="np")) for name in names], trials=False
    )
    report = blame(*pair, photos, trials=False)
    assert figures(report) == figures(by_hand)
    assert report.to_dict()["worst_sample"]["name"] == names[worst_of(by_hand)]

    Image.fromarray(np.full((8, 8), 0x4000, np.uint16)).save(tmp_path / "deep.png")
    (sample,) = samples(prepared(tmp_path / "deep.png", None, pair[0]), [Input(["image"], "f", [2, 224, 224, 3])])
    assert sample["image"] == pytest.approx(np.full((2, 224, 224, 3), 0x40 / 127.5 - 1), abs=1e-6)

    (photos / "cut.jpg").write_bytes((photos / "a.JPG").read_bytes()[:700])
    with pytest.raises(ExportError, match=r"cut\.jpg: it cannot be read as a picture"):
        blame(*pair, photos)


def test_sound_gives_the_figures_of_features(tmp_path):
    extractor = transformers.AutoFeatureExtractor.from_pretrained(WHISPER)
    pair = saved_pair(tmp_path, "float[b,80,3000] input_features", 80, "x = Transpose<perm=[0,2,1]>(input_features)")
    clips, features = tmp_path / "clips", []
    clips.mkdir()
    for name, rate, channels in ("a.wav", 16000, 1), ("b.WAV", 44100, 2), ("c.flac", 8000, 1):
        soundfile.write(clips / name, np.random.default_rng(rate).uniform(-0.5, 0.5, (rate, channels)), rate)
        wave = soundfile.read(clips / name, dtype="float32", always_2d=True)[0].mean(axis=1)
        features.append(dict(extractor(soxr.resample(wave, rate, 16000), sampling_rate=16000, return_tensors="np")))
    Image.new("RGB", (4, 4)).save(clips / "cover.jpg")
    assert figures(blame(*pair, clips, preprocess=f"hf://{WHISPER}@main", trials=False)) == figures(
        blame(*pair, features, trials=False)
    )
    with pytest.raises(ExportError, match=r"holds sound, but no feature extractor is beside the model.*--preprocess"):
        blame(*pair, clips)
    (clips / "bad.wav").write_text("RIFF")
    with pytest.raises(ExportError, match=r"bad\.wav: it cannot be read as sound"):
        blame(*pair, clips, preprocess=WHISPER)


def test_text_is_padded_and_cut_to_a_static_shape(text_pair, tokenizer, text):
    inputs = [Input([name], np.int32, [1, 8]) for name in ("ids", "input_mask", "segment_ids")]
    expected = tokenizer(LINES, padding="max_length", max_length=8, truncation=True)
    found = list(samples(prepared(text, None, text_pair[0]), inputs))
    assert [one["ids"][0].tolist() for one in found] == expected["input_ids"]
    assert [one["input_mask"][0].tolist() for one in found] == expected["attention_mask"]


def test_a_language_model_gets_passages_with_positions_and_an_empty_cache(text):
    inputs = [Input([name], np.int64, ["b", "n"]) for name in ("input_ids", "attention_mask", "position_ids")]
    inputs.append(Input(["past_key_values.0.key"], np.float32, ["b", 12, "past", 64]))
    story = "It rained. The old man walked down to\nthe harbour and looked at all\nthe boats that lay there.\n" * 12
    text.write_text(story)
    tokens = transformers.AutoTokenizer.from_pretrained(GPT2)(story)["input_ids"]
    data = prepared(text, GPT2)
    found = list(samples(data, inputs))
    assert [one["input_ids"][0].tolist() for one in found] == [tokens[:128], tokens[128:256], tokens[256:]]
    assert found[1]["position_ids"].tolist() == [list(range(128))] and found[1]["attention_mask"].all()
    assert found[1]["past_key_values.0.key"].shape == (1, 12, 0, 64)
    assert found[1].name == f"lines.txt, passage 2 from line {tokens[:128].count(198) + 1}"  # 198 is the line's end
    assert data.prepared_by.endswith("in passages of 128 tokens")
    text.write_text("\n".join(LINES[:4]), "utf-8")
    assert [one.name for one in samples(prepared(text, GPT2), inputs)] == [f"lines.txt, line {n}" for n in (1, 2, 3, 4)]


def test_a_module_finds_its_tokenizer_by_its_name(tokenizer, text, tmp_path):
    torch.manual_seed(0)
    config = transformers.BertConfig(hidden_size=32, num_hidden_layers=1, num_attention_heads=2, intermediate_size=32)
    for part in transformers.BertModel(config), tokenizer:
        part.save_pretrained(tmp_path / "bert")
    model = transformers.AutoModel.from_pretrained(tmp_path / "bert")
    twin = copy.deepcopy(model)
    quantize_(twin, Int8WeightOnlyConfig())
    by_hand = [dict(tokenizer(line, truncation=True, return_tensors="pt")) for line in LINES]
    raw, expected = (blame(model, twin, data, trials=False).layers for data in (text, by_hand))
    assert raw == expected and raw


def test_the_users_function_prepares_lines(text_pair, text, tmp_path, capsys):
    (tmp_path / "mine.py").write_text(
        "def letters(line):\n    return {'input_ids': [ord(c) for c in line]}\ndef fails(line):\n    return 1 / 0"
    )
    command = ["blame", *map(str, text_pair), "--data", str(text), "--no-trials", "--format", "json", "--preprocess"]
    assert main([*command, f"{tmp_path}/mine.py:letters"]) == 0
    facts = json.loads(capsys.readouterr().out)
    ids = [np.array([list(map(ord, line))]) for line in LINES]
    by_hand = blame(*text_pair, [(one, np.ones_like(one), np.zeros_like(one)) for one in ids], trials=False)
    assert (facts["output_db"], facts["prepared_by"]) == (by_hand.to_dict()["output_db"], "the function letters")
    assert main([*command, f"{tmp_path}/mine.py:fails"]) == 2
    assert "lines.txt, line 1: the function fails fails on it (ZeroDivisionError" in capsys.readouterr().err


def test_profile_and_tune_take_text(text_pair, text, capsys):
    assert "input_ids [1,6]" in summarize(profile(text_pair[0], text)).to_dict()["profile"]["inputs"]
    assert "prepared by BertTokenizer" in str(diff(*text_pair, profile=True, data=text))
    assert main(["summary", str(text_pair[0]), "--profile", "--data", str(text), "--preprocess", MINILM]) == 0
    assert MINILM in capsys.readouterr().out
    tuning = tune(text_pair[0], text, size="10MB")
    assert tuning.met and "BertTokenizer" in tuning.to_dict()["prepared_by"] and "BertTokenizer" in str(tuning)


def test_a_local_model_opens_no_connection(text_pair, text):
    script = (
        "import sys, netron_export\nseen = []\n"
        "sys.addaudithook(lambda event, args: event in ('socket.connect', 'socket.getaddrinfo') and seen.append(args))\n"
        "print(netron_export.blame(*sys.argv[1:], trials=False).to_dict()['samples'], seen)"
    )
    done = subprocess.run([sys.executable, "-c", script, *text_pair, text], capture_output=True, text=True, check=True)
    assert done.stdout == "5 []\n"


def test_a_repositorys_code_is_not_run(text_pair, text, tmp_path):
    settings = {"tokenizer_class": "Own", "auto_map": {"AutoTokenizer": ["own.Own", None]}}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings))
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(ExportError, match="no tokenizer loads"):
        blame(*text_pair, text, preprocess=tmp_path)
    assert not (tmp_path / "ran").exists()


def test_what_cannot_be_prepared_gets_one_line(text_pair, text, tmp_path):
    transformers.BertConfig().save_pretrained(tmp_path / "bare")
    lone = [shutil.copy(path, tmp_path / "bare") for path in text_pair]
    for models, data, preprocess, words in [
        (lone, text, None, "no tokenizer is beside the model"),
        (lone, text, tmp_path / "bare", "no tokenizer loads"),
        (text_pair, text, "./nowhere", "no such folder"),
        (text_pair, [np.zeros(3)], MINILM, "nothing to preprocess"),
    ]:
        with pytest.raises(ExportError, match=words):
            blame(*models, data, preprocess=preprocess)
    for content, words in (b"fine\ncaf\xe9", "line 2: not text in UTF-8"), (b"\n \n", "it has no samples"):
        text.write_bytes(content)
        with pytest.raises(ExportError, match=words):
            blame(*text_pair, text)
