"""GGUF files, judged by the `gguf` package."""

import struct
import subprocess
import sys

import gguf
import pytest

from netron_export import ExportError, check, diff, load, save, summarize
from tests.readers.checkpoint.files import TYPES, write_gguf

MIX = {"blk.0.attn_q": "Q4_K", "blk.0.ffn_up": "Q6_K", "blk.1.attn_q": "Q4_0", "blk.1.ffn_up": "F16"}


@pytest.fixture
def mixed(tmp_path):
    return write_gguf(tmp_path / "mixed.gguf", MIX)


def test_each_type_has_its_name_and_its_true_size(tmp_path, draw):
    path = write_gguf(tmp_path / "all.gguf", {f"t.{kind.name}": kind.name for kind in TYPES})
    facts, tensors = summarize(path).to_dict(), {one.name: one for one in gguf.GGUFReader(path).tensors}
    quantized = [layer for layer in facts["layers"] if layer["tensor_type"]]
    assert len(quantized) == sum(gguf.GGML_QUANT_SIZES[kind][0] > 1 for kind in TYPES)
    for layer in quantized:
        tensor = tensors[f"{layer['name']}.weight"]
        assert (layer["tensor_type"], layer["bytes"]) == (tensor.tensor_type.name, tensor.n_bytes)
        assert layer["bits_per_weight"] == pytest.approx(8 * tensor.n_bytes / tensor.n_elements, abs=1e-4)
    assert facts["total_bytes"] == sum(one.n_bytes for one in tensors.values() if one.name != "t.I64.weight")
    assert facts["unknown_layers"] == ["t.I8", "t.I16", "t.I32"]
    draw(path)


def test_statuses_and_the_map_and_no_wiring(mixed):
    summary = summarize(mixed)
    assert [layer["status"] for layer in summary.layers] == ["W4 g32", "W6 g16", "W4 g32", "float"]
    rows = [line.split() for line in str(summary).splitlines()]
    assert ["blk", "attn_q", "ffn_up"] in rows and ["0", "Q4_K", "Q6_K"] in rows and ["1", "Q4_0", "float"] in rows
    graph = load(mixed)
    types = {node.node_id: node.node_type for node in graph.nodes}
    assert {types[edge.from_node] for edge in graph.edges} == {"Const"}


def test_diff_sees_another_type_of_the_same_width_and_another_setting(mixed, tmp_path):
    save(mixed, tmp_path / "expected.xml")
    assert not diff(tmp_path / "expected.xml", mixed)
    other = write_gguf(tmp_path / "other.gguf", MIX | {"blk.1.attn_q": "IQ4_NL"})
    for only_quantization in False, True:
        report = diff(tmp_path / "expected.xml", other, only_quantization=only_quantization)
        assert report and "Q4_0 → IQ4_NL" in str(report)
    swapped = MIX | {"blk.0.attn_q": "Q4_0", "blk.1.attn_q": "Q4_K"}
    renamed = {name.replace("ffn_up", "ffn_gate"): kind for name, kind in MIX.items()}
    for at, types in enumerate([swapped, renamed]):
        assert diff(mixed, write_gguf(tmp_path / f"{at}.gguf", types))
    assert "freq_base" in str(diff(mixed, write_gguf(tmp_path / "rope.gguf", MIX, settings={"rope": 500_000.0})))


def test_check_judges_statuses_and_sizes_and_passes_no_rule_about_a_graph(mixed):
    assert [failure["name"] for failure in check(mixed, no_float=True).to_dict()["failures"]] == ["blk.1.ffn_up"]
    assert check(mixed, expect={"attn_q": "W4"}, max_weights="10kB") and not check(mixed, max_weights="9kB")
    for rule in {"forbid": "MatMul"}, {"static_shapes": True}:
        with pytest.raises(ExportError, match="a checkpoint has no graph"):
            check(mixed, **rule)


def test_shards_are_one_model_and_a_missing_one_is_an_error(mixed, tmp_path):
    (folder := tmp_path / "shards").mkdir()
    write_gguf(folder / "mixed.gguf", MIX, split_max_tensors=2)
    shards = sorted(folder.iterdir())
    assert len(shards) == 3 and not any(diff(mixed, source) for source in (folder, *shards))
    for lost in shards:
        lost.rename(tmp_path / "away")
        with pytest.raises(ExportError, match=f"shard {lost.name} is missing"):
            check(folder, max_weights="1MB")
        (tmp_path / "away").rename(lost)
    with pytest.raises(ExportError, match="a shard is missing"):
        summarize(shards[0].rename(tmp_path / "renamed.gguf"))


def test_the_other_byte_order_gives_the_same(mixed, tmp_path):
    assert not diff(mixed, write_gguf(tmp_path / "big.gguf", MIX, endianess=gguf.GGUFEndian.BIG))


def test_a_type_from_the_future_is_unknown(mixed):
    content, name = bytearray(mixed.read_bytes()), b"blk.0.attn_q.weight"
    struct.pack_into("<I", content, content.index(name) + len(name) + 4 + 16, 999)
    mixed.write_bytes(content)
    facts = summarize(mixed).to_dict()
    assert (facts["unknown_layers"], facts["layers"][0]["bytes"]) == (["blk.0.attn_q"], 8 * 144)


def test_no_count_in_a_header_is_believed(mixed, tmp_path):
    whole, path = mixed.read_bytes(), tmp_path / "bad.gguf"
    words = whole.index(b"tokenizer.ggml.tokens") + len("tokenizer.ggml.tokens") + 8
    contents = [whole[:at] + struct.pack("<Q", 1 << 62) + whole[at + 8 :] for at in (8, 16, 24, words, words + 8)]
    for content in *contents, whole[:30], whole[:-100]:
        path.write_bytes(content)
        with pytest.raises(ExportError, match=r"bad\.gguf: the file is damaged or cut short"):
            summarize(path)


def test_a_tensors_name_does_not_break_the_errors_line(tmp_path):
    path = write_gguf(tmp_path / "bad.gguf", {"two\nlines": "Q4_0"})
    path.write_bytes(path.read_bytes()[:-64])
    with pytest.raises(ExportError, match=r"two.+lines"):
        summarize(path)


def test_a_checkpoint_does_not_count_beside_a_graph(mixed, tmp_path):
    from tests import saved

    (tmp_path / "openvino").mkdir()
    (tmp_path / "openvino" / "model.xml").write_bytes(saved.DEMO_INT8.read_bytes())
    assert check(tmp_path, no_float=True)


def test_reading_imports_no_framework(mixed):
    script = f"import sys, netron_export; str(netron_export.summarize({str(mixed)!r})); print(*sys.modules)"
    assert not {"numpy", "gguf", "torch"} & set(
        subprocess.check_output([sys.executable, "-c", script], text=True).split()
    )
