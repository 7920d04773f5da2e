import pygraphviz
import pytest
from lxml import etree

from netron_export import diff
from tests import torch_zoo, zoo
from tests.graphs import stack
from tests.writers import parsers
from tests.writers.test_dot import legend


def test_groups_are_clusters_or_below_the_depth_boxes(export):
    labels = [
        text.text for text in etree.parse(export(zoo.demo(), ".svg")).iterfind(".//{*}g[@class='cluster']//{*}text")
    ]
    assert sorted(labels) == ["blocks[0]", "blocks[1]", "head", "legend", "mlp", "mlp", "stem"]
    assert set(parsers.dot_names(export(zoo.demo(), ".dot", depth=1)).values()) == {
        "image",
        "stem",
        "blocks[0]",
        "blocks[1]",
        "head",
        "scores",
    }


def test_large_model_stays_readable(export):
    assert 5 < len(parsers.dot_names(export(stack(126), ".dot"))) < 150


@pytest.mark.parametrize(
    ("build", "meanings"),
    [
        (lambda: diff(zoo.demo(), zoo.build_model(blocks=3)).to_graph(), {"added"}),
        pytest.param(
            lambda: torch_zoo.executorch_stages()["partitioned"],
            {"partition 0: XnnpackBackend", "QDQ cluster", "W8A8"},
            marks=pytest.mark.newest,
        ),
    ],
)
def test_diffs_and_partitions_are_coloured(build, meanings, export):
    assert meanings <= set(legend(pygraphviz.AGraph(str(export(build(), ".dot")))))
