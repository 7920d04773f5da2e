import json
import re

import pytest

from netron_export import save, summarize
from tests import saved
from tests.graphs import Sketch, chain, ir_text, named, stack


def statuses(source, **options):
    return summarize(source, **options).to_dict()["statuses"]


@pytest.mark.parametrize(
    ("between", "status"), [("Transpose", "W8A8"), ("MaxPool", "W8A8"), ("AvgPool", "W8A8"), ("Gelu", "W8")]
)
def test_status_sees_through_what_only_moves_values(between, status):
    add = Sketch()
    quantizer = add("fq", "FakeQuantize", add("x", "Parameter"), attrs={"levels": "256"})
    moved = add("reshape", "Reshape", add("between", between, quantizer))
    weight = add("convert", "Convert", add("w", "Const", precision="i8", shape=(8, 8)), shape=(8, 8))
    assert statuses(add.end(add("fc", "MatMul", moved, weight))) == {status: 1}


def test_names_stay_text_in_every_form():
    add = Sketch()
    name = "<b>|*x*\x1b[31m\n@you $a$"
    summary = summarize(add.end(add(name, "MatMul", add("x", "Parameter"), add("w", "Const", shape=(8, 8)))))
    assert r"<b>|*x*\x1b[31m\n@you" in str(summary)
    assert "&lt;b&gt;" in summary._repr_html_()
    [row] = [line for line in summary.to_markdown().splitlines() if "you" in line]
    assert row.count("|") == 3
    assert not set("<*@$\x1b") & set(row)
    assert json.loads(summary.to_json())["float_layers"] == [name]


def mixed_stack():
    graph = stack(4)
    named(graph, "self.model.layers.2.mlp.weight").outputs[0].precision = "i4"
    return graph


def test_precision_map_has_a_row_for_each_block_and_a_column_for_each_layer():
    summary = summarize(mixed_stack())
    rows = str(summary).partition("Precision map\n")[2].partition("\n\n")[0].splitlines()
    assert [row.split() for row in rows] == [
        ["model.layers", "attention", "mlp"],
        ["0-1", "W8", "W8"],
        ["2", "W8", "W4"],
        ["3", "W8", "W8"],
    ]
    assert "| 2 | W8 | W4 |" in summary.to_markdown()
    assert "Precision map" in summary._repr_html_()
    assert "Precision map" not in str(summarize(stack(4)))


def test_each_status_has_its_share_and_each_layer_its_size():
    summary = summarize(mixed_stack())
    assert re.search(r"W4 +1 layer +12% of the parameters +32 B", str(summary))
    assert summary.to_dict()["total_bytes"] == 7 * 64 + 32
    assert [summary.layers[5][key] for key in ("module", "parameters", "bytes")] == ["model.layers.2.mlp", 64, 32]


def test_ends_have_their_tensors_names_and_the_recipe_is_kept(tmp_path, export):
    text = ir_text(chain(1)).replace(
        '<port id="0" precision="f32">', '<port id="0" precision="f32" names="7,input_ids">', 1
    )
    text = text.replace('<port id="1" precision="f32">', '<port id="1" precision="f32" names="h.1,logits">')
    info = '<nncf><version value="9"/><quantization><preset value="mixed"/></quantization></nncf><runtime_options><KV_CACHE_PRECISION value="u8"/></runtime_options>'
    (tmp_path / "m.xml").write_text(text.replace("</net>", f"<rt_info>{info}</rt_info></net>"))
    for source in tmp_path / "m.xml", export(tmp_path / "m.xml"):
        facts = summarize(source).to_dict()
        assert (facts["inputs"][0]["name"], facts["outputs"][0]["name"]) == ("input_ids", "logits")
        assert facts["recipe"] == {"quantization": {"preset": "mixed"}, "runtime_options": {"KV_CACHE_PRECISION": "u8"}}


def test_states_are_listed():
    assert summarize(saved.STATEFUL).to_dict()["states"] == [{"name": "memory", "type": "f32", "shape": [1, 8]}]


def scope(command, tmp_path, graph, *patterns):
    save(graph, tmp_path / "m.xml")
    return re.findall(
        r"'(.*)',", command("summary", "m.xml", *[word for p in patterns for word in ("--ignored-scope", p)]).stdout
    )


def test_shared_activation_is_in_the_module_where_it_runs(command, tmp_path):
    add = Sketch()
    x = add("x", "Parameter")
    for number in range(4):
        x = add(f"__module.units.{number}.conv/aten::conv/Conv", "Convolution", x, add("w", "Const", shape=(8, 8)))
        x = add(f"__module.units.3.act/aten::silu/Swish_{number}", "Swish", x)
    graph = add.end(x)
    for number in range(4):
        assert [name.rpartition("/")[2] for name in scope(command, tmp_path, graph, f"units.{number}")] == [
            "Conv",
            f"Swish_{number}",
        ]


def test_scope_takes_a_users_own_lora_several_patterns_and_bodies(command, tmp_path):
    add = Sketch()
    graph = add.end(add("attention.q_lora_a", "MatMul", add("x", "Parameter"), add("w", "Const", shape=(8, 8))))
    assert scope(command, tmp_path, graph, "float") == ["attention.q_lora_a"]
    assert scope(command, tmp_path, saved.IF_IN_LOOP, "then_op", "step") == ["then_op", "step"]
