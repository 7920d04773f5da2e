"""Small graphs and IR files made by hand, and plain ways to look at them."""

from collections import Counter
from graphlib import TopologicalSorter
from xml.sax.saxutils import quoteattr

from netron_export import EdgeDesc, GraphDesc, NodeDesc, PortDesc


class Sketch:
    """Builds a graph one call at a time. Each call returns its node, which later calls take as an operand."""

    def __init__(self):
        self.graph = GraphDesc([], [])

    def __call__(self, name, node_type, *operands, precision="f32", shape=(1, 8), attrs=None, **extras):
        node = NodeDesc(str(len(self.graph.nodes)), name, node_type, attrs, **extras)
        for at, operand in enumerate(operands):
            port = operand.outputs[0]
            node.inputs.append(PortDesc(str(at), port.precision, port.shape))
            self.graph.edges.append(EdgeDesc(operand.node_id, port.port_id, node.node_id, str(at)))
        if node_type != "Result":
            node.outputs.append(PortDesc(str(len(operands)), precision, shape))
        self.graph.nodes.append(node)
        return node

    def end(self, operand):
        self("y", "Result", operand)
        return self.graph


def chain(length, name="op{}".format):
    add = Sketch()
    x = add("x", "Parameter")
    for number in range(length):
        x = add(name(number), "ReLU", x)
    return add.end(x)


def fan_out(width):
    add = Sketch()
    x = add("x", "Parameter")
    for number in range(width):
        add(f"y{number}", "Result", add(f"op{number}", "ReLU", x))
    return add.graph


def stack(layers):
    """Return residual blocks of ten nodes each, named as OpenVINO names those of a PyTorch model."""
    add = Sketch()
    x = add("x", "Parameter")
    for number in range(layers):
        for part in "attention", "mlp":
            scope = f"__module.model.layers.{number}"
            weight = add(f"self.model.layers.{number}.{part}.weight", "Const", precision="i8", shape=(8, 8))
            y = add(
                f"{scope}.{part}/aten::linear/MatMul",
                "MatMul",
                x,
                add(f"Convert_{number}", "Convert", weight, shape=(8, 8)),
            )
            x = add(f"{scope}/aten::add/Add_{part}", "Add", x, add(f"{scope}.{part}/aten::relu/Relu", "ReLU", y))
    return add.end(x)


def ir_text(graph):
    """Print a flat graph as an IR file, with none of the package's own writer."""

    def ports(tag, listed):
        inner = "".join(
            f'<port id="{p.port_id}" precision="{p.precision}">{"".join(f"<dim>{d}</dim>" for d in p.shape)}</port>'
            for p in listed
        )
        return f"<{tag}>{inner}</{tag}>" if listed else ""

    lines = ['<?xml version="1.0"?>', '<net name="sketch" version="11">', "<layers>"]
    for node in graph.nodes:
        data = "".join(f" {key}={quoteattr(value)}" for key, value in node.attrs.items())
        lines.append(
            f'<layer id="{node.node_id}" name={quoteattr(node.name)} type="{node.type}"><data{data}/>'
            f"{ports('input', node.inputs)}{ports('output', node.outputs)}</layer>"
        )
    lines += ["</layers>", "<edges>"]
    lines += [
        f'<edge from-layer="{e.from_node}" from-port="{e.from_port}" to-layer="{e.to_node}" to-port="{e.to_port}"/>'
        for e in graph.edges
    ]
    return "\n".join([*lines, "</edges>", "</net>", ""])


def connections(graph):
    names = {node.node_id: node.name for node in graph.nodes}
    return Counter((names[edge.from_node], names[edge.to_node]) for edge in graph.edges)


def named(graph, name):
    [node] = [node for node in graph.nodes if node.name == name]
    return node


def assert_no_cycle(picture):
    for level in picture.levels():
        sorter = TopologicalSorter()
        for source, target in level.arrows():
            sorter.add(target, source)
        sorter.prepare()  # raises CycleError


def rows(node):
    return [tensor["type"] for tensor in node["inputs"] if tensor["row"]]


def masked_stack(statuses):
    """Return a block for each stored type, of two linear layers and a mask. The first is always in i4."""
    add = Sketch()
    x, mask = add("x", "Parameter"), add("mask", "Parameter", shape=(1, 1))
    for number, precision in enumerate(statuses):
        scope = f"__module.layers.{number}"
        for part, stored in ("q_proj", "i4"), ("down_proj", precision):
            weight = add(f"self.layers.{number}.{part}.weight", "Const", precision=stored, shape=(8, 8))
            if stored != "f32":
                weight = add(
                    f"Multiply_{number}", "Multiply", weight, add("scale", "Const", shape=(8, 1)), shape=(8, 8)
                )
            x = add(f"{scope}.{part}/aten::linear/MatMul", "MatMul", x, weight)
        x = add(f"{scope}/aten::add/Add", "Add", x, mask)
    return add.end(x)


def hourglass(width, join="Concat"):
    """Return many branches into one join, and as many out of it."""
    add = Sketch()
    x = add("x", "Parameter")
    middle = add("join", join, *[add(f"in{number}", "ReLU", x) for number in range(width)])
    for number in range(width):
        add(f"y{number}", "Result", add(f"out{number}", "Tanh", middle))
    return add.graph
