from dataclasses import is_dataclass
from xml.etree import ElementTree as ET

import pytest
from nncf.common.graph.layer_attributes import Dtype
from nncf.experimental.common.graph import netron as theirs

import netron_export as ours
from netron_export import EdgeDesc, ExportError, NodeDesc, PortDesc


def text(description):
    element = description.as_xml_element()
    assert type(element) is ET.Element
    return ET.tostring(element, encoding="unicode")


def test_port_element_passes_values_through():
    assert text(PortDesc("7", "fp32", [1, "n"])) == '<port id="7" precision="fp32"><dim>1</dim><dim>n</dim></port>'
    assert PortDesc("0", "i32").shape == []


def test_node_without_ports_has_just_data():
    assert text(NodeDesc("1", "a<b", "Odd")) == '<layer id="1" name="a&lt;b" type="Odd"><data /></layer>'


def test_edge_element_names_its_four_ends():
    assert text(EdgeDesc("1", "2", "3", "4")) == '<edge from-layer="1" from-port="2" to-layer="3" to-port="4" />'


def test_node_element_equals_that_of_nncf():
    def node(module):
        ports = [module.PortDesc("0", "f32", [2, 3])], [module.PortDesc(port_id="1", precision="i32")]
        return module.NodeDesc("5", "n", node_type="Add", attrs={"k": "v"}, inputs=ports[0], outputs=ports[1])

    assert text(node(ours)) == text(node(theirs))
    assert node(ours).type == node(ours).node_type == "Add"
    assert all(map(is_dataclass, (PortDesc, NodeDesc, EdgeDesc)))


def test_tags_and_dtypes_are_those_of_nncf():
    assert all(getattr(ours.Tags, name) == value for name, value in vars(theirs.Tags).items() if name.isupper())
    assert [ours.convert_nncf_dtype_to_ov_dtype(dtype) for dtype in (Dtype.FLOAT, Dtype.INTEGER)] == ["f32", "i32"]
    with pytest.raises(ExportError, match="not an NNCF Dtype"):
        ours.convert_nncf_dtype_to_ov_dtype(3)
