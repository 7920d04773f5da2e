from netron_export import summarize
from tests import saved
from tests.graphs import Sketch, rows


def test_int4_weight_is_one_row_of_its_matmul(draw):
    picture = draw(saved.DEMO_INT4)
    layer = picture["blocks.0.mlp.fc1"]
    assert rows(layer) == ["uint4[64,32]"]
    assert (layer["attrs"]["group_size"], layer["attrs"]["symmetric"]) == ("16", "false")
    assert not {"Const", "Convert", "Subtract", "Multiply"} & {node["type"] for node in picture.nodes}


def test_quantizer_ranges_are_rows_only_when_asked_for(draw):
    def ranges(**options):
        return {len(rows(node)) for node in draw(saved.DEMO_INT8, **options).nodes if node["type"] == "FakeQuantize"}

    assert (ranges(), ranges(include_fq_params=True)) == ({0}, {4})


def test_operation_on_a_weight_may_have_no_output():
    add = Sketch()
    x = add("x", "Parameter")
    add("lost", "Reshape", add("w", "Const", shape=(8, 8)), x).outputs.clear()
    assert summarize(add.end(x)).to_dict()["operations"] == {"Reshape": 1}
