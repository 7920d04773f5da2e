import pytest

from netron_export import ExportError
from tests import saved
from tests.graphs import chain, stack


def matmuls(picture):
    return sorted(node["name"] for node in picture.everything() if node["type"] == "MatMul")


@pytest.mark.parametrize("pattern", ["layers.3", "layers[3]", "model/layers/3", r".*layers\.3\..*"])
def test_only_takes_whole_parts_of_a_name(draw, pattern):
    assert matmuls(draw(stack(35), only=pattern)) == [
        f"__module.model.layers.3.{part}/aten::linear/MatMul" for part in ("attention", "mlp")
    ]


@pytest.mark.parametrize(
    ("pattern", "count"), [("layers.*.mlp", 35), ("layers[16-31]", 32), ("layers.1?", 20), ("MatMul", 70)]
)
def test_only_takes_wildcards_ranges_and_types(draw, pattern, count):
    assert len(matmuls(draw(stack(35), only=pattern))) == count


def test_cut_edges_end_in_labelled_stubs(draw):
    picture = draw(saved.DEMO, only="blocks.0")
    assert [(pill["slot"], pill["type"]) for pill in picture.pills] == [("stem.tokens (cut)", "float32[-1,16,32]")]
    assert picture.connections()["blocks.0.residual", "blocks.1.mlp.fc1 and 1 more (cut)"] == 1


def test_cut_keeps_the_status_that_an_outer_quantizer_gives(draw):
    assert (
        draw(saved.DEMO_INT8, around="blocks.1.mlp.fc1", hops=0)["blocks.1.mlp.fc1"]["attrs"]["_quantization"] == "W8A8"
    )


def test_unfolded_weights_come_along(draw):
    assert "head.fc.weight" in draw(saved.DEMO, around="head.fc", hops=0, fold=False).names()


@pytest.mark.parametrize(("hops", "kept"), [(0, [5]), (2, [3, 4, 5, 6, 7])])
def test_around_counts_hops(draw, hops, kept):
    assert [n["name"] for n in draw(chain(10), around="op5", hops=hops).nodes if n["outputs"]] == [
        f"op{number}" for number in kept
    ]


def test_no_match_offers_the_nearest_names(export):
    with pytest.raises(ExportError, match=r"nothing matches 'layer\.3'\. The nearest names are: model\.layers\.3,"):
        export(stack(5), only="layer.3")


@pytest.mark.parametrize(
    ("pattern", "layers"),
    [
        ("layers[3-9]", range(3, 10)),
        ("layers.{0-1,30}", [0, 1, 30]),
        (["layers.2", "layers.4"], [2, 4]),
        ("layers.2, layers[33-40]", [2, 33, 34]),
    ],
)
def test_only_takes_ranges_and_several_patterns(draw, pattern, layers):
    assert {int(name.split(".")[3]) for name in matmuls(draw(stack(35), only=pattern))} == set(layers)


def test_only_takes_a_status(draw, export):
    assert len(matmuls(draw(saved.DEMO_INT4, only="W4"))) == len(matmuls(draw(saved.DEMO_INT4, only="W4 g16"))) == 5
    assert matmuls(draw(saved.DEMO_INT4, only="float")) == []
    with pytest.raises(ExportError, match="statuses in this model are: A8, W8A8"):
        export(saved.DEMO_INT8, only="W8")


@pytest.mark.parametrize(
    ("pattern", "cause"),
    [
        (r"(\w+\.?)+proj", "too long"),
        ("a{4294967296}", "nothing matches"),
        (".", "nothing matches"),
        ("[", "nothing matches"),
        (["layers.1", "layers.99"], "'layers.99'"),
    ],
)
def test_pattern_that_means_nothing_or_would_hang_is_refused(export, pattern, cause):
    with pytest.raises(ExportError, match=cause):
        export(stack(3), only=pattern)
