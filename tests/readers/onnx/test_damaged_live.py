import numpy as np
import onnx
import onnx.parser
import pytest
from onnx import helper

from netron_export import ExportError, diff, load, save, summarize
from tests import onnx_zoo
from tests.graphs import named

TEXT = """<ir_version: 10, opset_import: ["" : 21, "local" : 1]>
GRAPH (float[ROWS,2] INPUT, bool flag) => (float[ROWS,2] y) <float[2] WEIGHT = {1, 2}> {
    [count] n = Constant <value_int = 1> ()
    [NODE] MIDDLE = DOMAIN.OPERATOR <SETTING = 1> (INPUT, WEIGHT)
    [choose] y = If (flag) <then_branch = t () => (float[?,2] a) { [INNER] a = local.Twice (MIDDLE) },
                            else_branch = e () => (float[?,2] b) { b = Neg (MIDDLE) }>
}
<domain: "local", opset_import: ["" : 21]>
Twice (FORMAL) => (c) { c = Add (FORMAL, FORMAL) }"""


def sound():
    return onnx.parser.parse_model(TEXT)


@pytest.fixture
def refused(tmp_path):
    def check(content, cause):
        path = tmp_path / "m.onnx"
        path.write_bytes(content if isinstance(content, bytes) else content.SerializeToString())
        for use in lambda: save(path, tmp_path / "m.xml"), lambda: summarize(path), lambda: diff(sound(), path):
            with pytest.raises(ExportError, match=rf"^\S*m\.onnx: .*{cause}.* Export it again\.$"):
                use()

    return check


@pytest.mark.parametrize("word", "GRAPH ROWS INPUT WEIGHT NODE MIDDLE DOMAIN OPERATOR SETTING INNER FORMAL".split())
def test_name_that_is_not_utf8_is_refused(word, refused):
    refused(sound().SerializeToString().replace(word.encode(), b"\xff" * len(word)), "is not UTF-8")


def test_description_need_not_be_utf8(tmp_path):
    model = sound()
    model.graph.node[2].doc_string = "WORDS"
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString().replace(b"WORDS", b"\xff" * 5))
    assert list(named(load(tmp_path / "m.onnx"), "choose").bodies) == ["then", "else"]


@pytest.mark.parametrize("position", range(3))
@pytest.mark.parametrize(("kind", "cause"), [("UNDEFINED", "has no type"), ("FLOATS", "not of its type")])
def test_attribute_of_no_type_or_the_wrong_one_is_refused(position, kind, cause, refused):
    model = sound()
    model.graph.node[position].attribute[0].type = getattr(onnx.AttributeProto, kind)
    refused(model, cause)


def test_constant_whose_value_does_not_fit_its_key_is_refused(refused):
    model = sound()
    model.graph.node[0].CopyFrom(helper.make_node("Constant", [], ["n"], value_int="text"))
    refused(model, "has the wrong type")


@pytest.mark.parametrize(
    ("domain", "operator"),
    [("", "Reshape"), ("", "Constant"), (onnx_zoo.MICROSOFT, "MatMulNBits"), ("custom", "ReadValue")],
)
def test_known_operator_without_an_output_is_refused(domain, operator, refused):
    model = sound()
    model.graph.node.append(helper.make_node(operator, ["WEIGHT"], [], "lost", domain=domain))
    refused(model, "'lost' has no output")


def test_custom_operator_needs_no_output(draw):
    model = sound()
    model.graph.node.append(helper.make_node("Log2File", ["y"], [], "log", domain="custom"))
    assert draw(model).connections()["choose", "log"] == 1


@pytest.mark.parametrize("operator", ["Parameter", "Result"])
def test_operator_is_not_taken_for_an_end_of_its_graph(operator, draw):
    model = sound()
    model.graph.node[2].attribute[0].g.node.append(helper.make_node(operator, [], ["odd"], "odd", domain="custom"))
    assert draw(model)["then"]["body"]["odd"]["type"].endswith(operator)
    assert named(named(load(model), "choose").bodies["then"], "odd").node_type == f"custom::{operator}"


def test_scan_that_slices_more_inputs_than_it_has_is_refused(refused):
    model = sound()
    body = model.graph.node[2].attribute[1].g
    model.graph.node.append(helper.make_node("Scan", ["y"], ["z"], body=body, num_scan_inputs=-3))
    refused(model, "slices -3 inputs")


@pytest.mark.parametrize(
    "zero_point",
    [
        helper.make_tensor("", onnx.TensorProto.STRING, [1], [b"a"]),
        helper.make_tensor("", onnx.TensorProto.COMPLEX64, [1], [1j]),
        onnx.TensorProto(data_type=onnx.TensorProto.INT4, dims=[2**50], raw_data=b"\0"),
    ],
    ids=["text", "complex", "cut short"],
)
def test_zero_point_without_real_numbers_tells_nothing(zero_point, draw):
    net = onnx_zoo.Net([2, 4])
    net("MatMul", "x", net("DequantizeLinear", net.bytes(4, 4), np.float32(1), np.uint8(0)), name="layer")
    zero_point.name = net.stored[-1].name
    net.stored[-1] = zero_point
    attrs = draw(net.model())["layer"]["attrs"]
    assert attrs["weight_type"] == "u8"
    assert "symmetric" not in attrs
