"""Numbers on the picture: the user's own, and a profiled model's time."""

import json
import re

import pytest

from netron_export import ExportError, GraphDesc, diff, load, save, summarize
from netron_export.graph import notes
from tests import saved
from tests.graphs import masked_stack

NUMBERS = {"blocks.0.mlp.fc1": 0.25, "blocks.1.mlp.fc1": 1.5, "blocks.1.mlp.fc2": 7, "head.fc": 0.5}
WORST, BEST = "#ec6242", "#fff7dc"


def profiled():
    """Two blocks, whose layers took 10, 20, 30 and 40 microseconds."""
    graph = masked_stack(["i4", "f32"])
    for number, node in enumerate((node for node in graph.nodes if node.node_type == "MatMul"), 1):
        node.notes.update({notes.TIME: str(10 * number), notes.KERNEL: "gemm", notes.PRECISION: "f32"})
    return graph


def test_outline_shows_the_worst_of_a_group_and_the_sum_of_its_time(export):
    text = export(saved.DEMO_INT8, ".txt", metrics=NUMBERS, depth=2).read_text("utf-8")
    assert re.search(r"blocks\[1\].* 7\b", text)
    assert re.search(r"layers\[1\].* 70 ?us", export(profiled(), ".txt", depth=2).read_text("utf-8"))


def test_stock_netron_has_the_number_in_headers_and_titles(export):
    text = export(saved.DEMO_INT8, metrics=NUMBERS, group="modules").read_text("utf-8")
    assert re.search(r'type="fc2[^"]* 7"', text)
    assert re.search(r'name="blocks\[1\][^"]* 7"', text)


def test_graphviz_and_model_explorer_colour_by_it(export):
    dot = export(saved.DEMO_INT8, ".dot", metrics=NUMBERS).read_text("utf-8")
    assert [WORST in line for line in dot.splitlines() if "blocks.1.mlp.fc2" in line and "fillcolor" in line] == [True]
    assert "5.65 to 7" in dot
    explorer = json.dumps(json.loads(export(saved.DEMO_INT8, ".json", metrics=NUMBERS).read_text("utf-8")))
    assert WORST in explorer
    assert BEST in explorer


def test_numbers_survive_an_export_and_are_no_difference(export):
    path = export(saved.DEMO_INT8, metrics=NUMBERS)
    found = {node.name: float(node.notes["metric"]) for node in load(path).nodes if "metric" in node.notes}
    assert found == NUMBERS
    assert not diff(path, saved.DEMO_INT8)


@pytest.mark.parametrize(
    ("metrics", "message"),
    [({"head.fx": 1}, "nothing matches"), ({"head.fc": float("nan")}, "finite"), ({"head.fc": "1"}, "finite")],
)
def test_bad_metric_is_refused(metrics, message, tmp_path):
    with pytest.raises(ExportError, match=message):
        save(saved.DEMO_INT8, tmp_path / "a.xml", metrics=metrics)


def test_summary_tells_where_the_time_goes():
    facts = summarize(profiled()).to_dict()
    assert [kernel["time_us"] for kernel in facts["slowest"]] == [40, 30, 20, 10]
    assert facts["time_by_type"] == {"MatMul": 100}
    assert facts["time_by_module"] == {"layers.*.down_proj": 60, "layers.*.q_proj": 40}
    assert summarize(GraphDesc([], [])).to_dict()["slowest"] == []
