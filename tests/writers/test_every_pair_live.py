"""Every source through every writer, read back with the viewer's own parser."""

from collections import Counter

import onnx
import openvino as ov
import pytest
import torch

from netron_export import load
from tests import tflite_zoo, torch_zoo, tvm_zoo, zoo
from tests.graphs import chain, connections
from tests.writers import parsers


def written(save, model, path):
    save(model, path)
    return path


def pte_file(folder):
    from tests.readers.executorch import programs

    (folder / "m.pte").write_bytes(programs.content("cnn"))
    return folder / "m.pte"


SOURCES = {
    "ir": lambda folder: zoo.saved(zoo.demo_int8(), folder),
    "ov.Model": lambda _: zoo.if_in_loop(),
    "compiled": lambda _: ov.Core().compile_model(zoo.demo_int8(), "CPU", {"INFERENCE_PRECISION_HINT": "f32"}),
    "nncf": lambda _: zoo.build_graph(zoo.demo_int8()),
    "onnx": lambda _: torch_zoo.quantized("onnx"),
    ".onnx": lambda folder: written(onnx.save, torch_zoo.float_model("onnx-dynamo"), folder / "m.onnx"),
    "exported": lambda _: torch_zoo.program(),
    ".pt2": lambda folder: written(torch.export.save, torch_zoo.program(), folder / "m.pt2"),
    "fx": lambda _: torch_zoo.quantized("fx"),
    "module": lambda _: torch_zoo.quantized("torch"),
    "partitioned": lambda _: torch_zoo.executorch_stages()["partitioned"],
    "lowered": lambda _: torch_zoo.executorch_stages()["lowered"],
    ".pte": pte_file,
    ".tflite": lambda folder: written(lambda data, path: path.write_bytes(data), tflite_zoo.cnn(), folder / "m.tflite"),
    "relax": lambda _: tvm_zoo.Branching,
}
EXECUTORCH = "partitioned", "lowered", ".pte"
WRITERS = ["netron", "text", "dot", "tensorboard", "explorer"]
ODD_NAMES = [
    'q"uote',
    "back\\slash\\",
    "\\N \\l",
    "<b>&amp;</b>",
    "a/b//c",
    "x:1",
    "two\nlines",
    "\x1b[31mred",
    "__proto__",
    "^up",
    "层 µ",
]


@pytest.fixture
def read_back(netron, export):
    def run(source, writer, known, **options):
        path = export(source, ".xml" if writer == "netron" else "", format=writer, **options)
        if writer == "text":
            return parsers.text(path, known)
        if writer != "netron":
            return getattr(parsers, writer)(path)
        picture = netron(path)
        bodies = [node["body"] for node in picture.everything() if node["body"] and node["attrs"]["kind"] != "group"]
        names = picture.names() | {pill["slot"] for pill in picture.pills}
        return names, sum((level.connections() for level in (picture, *bodies)), Counter())

    return run


def graphs_in(graph):
    return [graph, *[inner for node in graph.nodes for body in node.bodies.values() for inner in graphs_in(body)]]


@pytest.fixture(
    scope="module", params=[pytest.param(name, marks=[pytest.mark.newest] * (name in EXECUTORCH)) for name in SOURCES]
)
def source(request, tmp_path_factory):
    return SOURCES[request.param](tmp_path_factory.mktemp("source")), {
        "example_input": torch_zoo.EXAMPLE
    } if request.param == "module" else {}


@pytest.mark.parametrize("writer", WRITERS)
def test_operations_and_connections_reach_the_viewer(source, writer, read_back):
    model, options = source
    graphs = graphs_in(load(model, **options))
    names = {node.name for graph in graphs for node in graph.nodes}
    found, pairs = read_back(model, writer, names, fold=False, include_fq_params=True, **options)
    expected = sum(map(connections, graphs), Counter())
    assert names <= found
    pairs = Counter(
        {pair: count for pair, count in pairs.items() if pair[0] in names}
    )  # TensorBoard has nodes for rows
    # Some viewers also get arrows into and out of a body.
    assert pairs >= expected if len(graphs) > 1 else pairs == expected


@pytest.mark.parametrize("writer", WRITERS)
def test_odd_names_stay_text_and_lose_no_edge(writer, read_back):
    def shown(name):
        """XML keeps a line break, and JSON and protobuf everything."""
        name = name if writer in ("explorer", "tensorboard") else name.replace("\x1b", "\\x1b")
        return name.replace("\n", "\\n") if writer in ("text", "dot") else name

    graph = chain(len(ODD_NAMES), ODD_NAMES.__getitem__)
    expected = Counter((shown(source), shown(target)) for source, target in connections(graph))
    _, pairs = read_back(graph, writer, {name for pair in expected for name in pair}, group=lambda node: node.name)
    assert pairs == expected


@pytest.mark.parametrize("writer", WRITERS)
def test_own_label_and_view_options_reach_every_writer(writer, export):
    def label(op):
        return {"mine": "my own label"} if op.get_type_name() == "Gelu" else None

    path = export(zoo.demo_int8(), "", format=writer, get_attributes_fn=label, only="blocks.1")
    content = (next(path.iterdir()) if path.is_dir() else path).read_bytes()
    assert content.count(b"my own label") == 1
    assert b"transpose_b" in content
    assert b"W8A8" in content
    assert b"stem.conv" not in content
