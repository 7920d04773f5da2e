import json

import pytest

from netron_export import summarize
from tests.graphs import Sketch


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
