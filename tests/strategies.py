"""Graphs with every odd name, type, shape and attribute that Netron is known to stumble over."""

from hypothesis import strategies as st

from netron_export import EdgeDesc, GraphDesc, NodeDesc, PortDesc

ODD_TEXTS = [
    "", " ", 'a"b', "a'b", "<x>", "a&b", "&amp;", "a\\", "\\n", "a/b", "/", "a//b", "a:1", "^a", "a.b", "a.0", "a\nb", "a\r\tb",
    "\x00", "\x1b[31m", "\x7f\x85", "\ud800", "\ufffe", "\u2028", "µ层😀", "__proto__", "constructor", "xmlns", "xml:lang", "9",
    "kind", "name", "_quantization", "quantization", "input_0_type", "]]>", "{0}", "%s", "group",
]  # fmt: skip
TYPED_KEYS = [
    "special_zero",
    "min",
    "max",
    "axis",
    "strides",
    "offset",
    "size",
    "element_type",
    "shape",
    "flip",
    "alpha",
    "levels",
]
TYPES = [
    "Parameter", "Input", "Result", "Const", "TensorIterator", "Loop", "Reshape", "Clamp", "Convolution", "MatMul", "Gather",
    "Convert", "Multiply", "FakeQuantize", "Concat", "PriorBox", "Activation", "ShapeOf", "aten.add.Tensor",
]  # fmt: skip

texts = st.one_of(st.sampled_from(ODD_TEXTS), st.text(max_size=6))
values = st.one_of(texts, st.sampled_from(["0.5", "1e3", "maybe", "true", "0x10", "1.5, 2", "9" * 20, "-1"]))
precisions = st.sampled_from(
    ["f32", "FP16", "i8", "u4", "u3", "u1", "nf4", "i64", "complex64", "", "undefined", "float32", 'q"']
)
shapes = st.lists(
    st.one_of(st.integers(-1, 9), st.sampled_from(["?", "n", "1..512", "a<b", 2**63 - 1, "..."])), max_size=3
)


@st.composite
def odd_graphs(draw, depth=0):
    graph, tensors = GraphDesc([], [], name=draw(texts)), []
    for number in range(draw(st.integers(1, 7))):
        attrs = draw(st.dictionaries(st.one_of(texts, st.sampled_from(TYPED_KEYS)), values, max_size=3))
        node = NodeDesc(f"{number}:{draw(texts)}", draw(texts), draw(st.one_of(st.sampled_from(TYPES), texts)), attrs)
        for operand in range(draw(st.integers(0, 3))):
            node.inputs.append(PortDesc(f"in:{operand}", draw(precisions), draw(shapes)))
            if tensors and draw(st.integers(0, 5)):
                graph.edges.append(EdgeDesc(*draw(st.sampled_from(tensors)), node.node_id, f"in:{operand}"))
        for output in range(draw(st.sampled_from([1, 1, 1, 2, 0]))):
            node.outputs.append(PortDesc(str(output), draw(precisions), draw(shapes), name=draw(texts)))
            tensors.append((node.node_id, str(output)))
        if depth:
            node.notes = draw(st.sampled_from([{}, {"from_input": "0"}, {"to_output": "0"}, {"to_output": "0,1"}]))
        elif not draw(st.integers(0, 7)):
            node.bodies = {label: draw(odd_graphs(1)) for label in draw(st.sampled_from([["body"], ["then", "else"]]))}
        graph.nodes.append(node)
    return graph
