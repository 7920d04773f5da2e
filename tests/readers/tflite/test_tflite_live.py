"""The reader of `.tflite` files, judged by the schema's generated code and by the interpreter."""

import inspect
import random
import re
import subprocess
import sys

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

from netron_export import ExportError, check, diff, load, summarize
from netron_export.graph import limits
from netron_export.graph.desc import source_type, walk
from netron_export.graph.dtypes import element_type
from netron_export.ops.layout import output_channel_axes
from netron_export.quantization.activations import mark_quantized_inputs
from netron_export.quantization.fold import fold_weights
from netron_export.readers.tflite import read as read_tflite
from tests import saved, tflite_zoo
from tests.fuzz.tflite_files import mutate
from tests.readers.tflite import models
from tests.readers.tflite.models import SCALE, WEIGHTS, dense
from tests.tflite_zoo import Net, filled, scales, schema


@pytest.fixture
def file(tmp_path):
    def write(model, name="model"):
        path = tmp_path / f"{name}.tflite"
        path.write_bytes(model if isinstance(model, bytes) else model.content())
        return path

    return write


def judged(source):
    return walk(mark_quantized_inputs(fold_weights(load(source))))


def statuses(source):
    return {node.name: node.status.text for node in judged(source) if node.status}


def named(source, name):
    return next(node for node in judged(source) if node.name == name)


def members(enum):
    return {name: number for name, number in vars(enum).items() if name[0] != "_"}


def test_graph_is_the_one_that_the_schema_reads():
    [expected], graph = tflite_zoo.unpacked(tflite_zoo.cnn()).subgraphs, read_tflite(tflite_zoo.cnn(), "cnn")
    nodes, operands = {node.node_id: node for node in graph.nodes}, {}
    for edge in graph.edges:
        operands.setdefault(nodes[edge.to_node].source.operator, []).append(nodes[edge.from_node].source.tensors[0])
    assert operands.pop(None) == list(expected.outputs)
    assert operands == {at: list(operator.inputs) for at, operator in enumerate(expected.operators)}
    for node in graph.nodes:
        for port, index in zip(node.outputs, node.source.tensors, strict=True):
            tensor = expected.tensors[index]
            assert (node.name, list(port.shape)) == (tensor.name.decode(), list(tensor.shape))


def test_every_operator_and_type_of_the_schema_has_its_name_and_opens_in_netron(file, draw):
    net, builtins = Net(), [name for name in members(schema.BuiltinOperator) if name != "CUSTOM"]
    for kind in members(schema.TensorType):
        x = net.input(kind, (2, 2), kind)
    for name in builtins:
        x = net.add(name, [x], name, (2, 2))
    graph = read_tflite(net.finish(x).content(), "all")
    assert [source_type(node) for node in graph.nodes if node.source.operator is not None] == [
        f"tflite.{name}" for name in builtins
    ]
    for node in graph.nodes[: len(net.graph.inputs)]:
        assert node.outputs[0].precision == element_type(node.name)
    assert set(builtins) <= draw(file(net), group="none").names()


def test_every_option_of_the_schema_is_read_from_its_own_field():
    left_out = re.compile(
        r"min|max|boundaries|quantSpec|backendConfig|c\w+Attributes\w*|(quantizedBias|\w+Data|out|output|idxOut)Type"
        r"|(\w+S|s)ubgraph\w*|calledComputations"
    )
    for kind in [*members(schema.BuiltinOptions), *members(schema.BuiltinOptions2)]:
        if kind == "NONE":
            continue
        reader = getattr(schema, kind)
        for field, default in vars(filled(kind)).items():
            if left_out.fullmatch(field):
                continue
            getter = field[0].upper() + field[1:]
            if hasattr(reader, f"{getter}Length"):
                value, text = ([True, False], "1,0") if field == "windowReversal" else ([2, 1], "2,1")
            elif default is None:
                value = text = "word"
            elif isinstance(default, bool):
                value, text = not default, str(not default).lower()
            elif isinstance(default, float):
                value, text = 0.25, "0.25"
            else:
                is_byte = "Int8Flags" in inspect.getsource(getattr(reader, getter))
                is_enum = is_byte or field in ("comparisonDirection", "compareType", "reduceFunction")
                value, text = (1, r"[A-Z]\w+|f16") if is_enum else (-70_000, "-70000")
            net = Net()
            callee = Net(net).finish().index
            calls = {name: callee for name in vars(filled(kind)) if name.endswith("SubgraphIndex")}
            net.finish(net.add("ABS", [net.input("x", (1,))], "y", (1,), filled(kind, **calls, **{field: value})))
            attrs = read_tflite(net.content(), "one").nodes[1].attrs
            assert re.fullmatch(text, attrs[re.sub("([A-Z])", r"_\1", field).lower()]), (kind, field)


@pytest.mark.parametrize(("form", "status"), models.FORMS.items())
def test_status_holds_in_the_model_and_in_an_export_without_its_numbers(form, status, file, export, netron):
    path = file(dense(form))
    assert statuses(path) == {"block/fc": status}
    assert named(path, "block/fc").status.is_dynamic == (form in ("dynamic", "blocks"))
    for options in {}, {"fold": False}:
        exported = export(path, **options)
        assert "block/fc" in netron(exported).names()
        assert statuses(exported) == {"block/fc": status}
        assert not diff(path, exported)
        assert not re.search(r"0\.0123|\b131\b", exported.read_text())


@pytest.mark.parametrize("form", ["dynamic", "blocks", "weights only"])
def test_input_counts_as_quantized_where_the_interpreter_rounds_it(form, file):
    """Beside a large number, 8 bits lose the small ones."""
    interpreter = Interpreter(model_content=dense(form).content())
    interpreter.allocate_tensors()
    results = []
    for small in 0, 0.01:
        interpreter.set_tensor(0, np.array([[100] + [small] * 63], np.float32))
        interpreter.invoke()
        results.append(interpreter.get_tensor(interpreter.get_output_details()[0]["index"]))
    assert np.array_equal(*results) == bool(named(file(dense(form)), "block/fc").status.activation_bits)


def test_scheme_tells_the_axes_and_the_symmetry(file):
    notes = {form: named(file(dense(form)), "block/fc").notes for form in ("int8", "uint8", "blocks", "spelled out")}
    assert (notes["int8"]["scale_axes"], notes["int8"]["symmetric"]) == ("0", "true")
    assert (notes["uint8"]["per_tensor"], notes["uint8"]["symmetric"]) == ("true", "false")
    assert (notes["blocks"]["scale_axes"], notes["blocks"]["scale_type"]) == ("0, 1 in groups", "f16")
    assert notes["spelled out"] == notes["int8"]


def test_layers_that_take_their_operands_in_another_order(file):
    net, ints = Net(), {"kind": "INT8", "quantization": scales(SCALE)}
    x, size, ids = net.input("x", (1, 2, 2, 4), **ints), net.input("size", (4,), "INT32"), net.input("i", (1,), "INT32")
    weight = net.constant("w", WEIGHTS.reshape(1, 8, 8, 4), quantization=scales([SCALE] * 4, axis=3))
    x = net.add("DEPTHWISE_CONV_2D", [x, weight], "depthwise", (1, 2, 2, 4), **ints)
    x = net.add("TRANSPOSE_CONV", [size, weight, x], "up", (1, 9, 9, 1), **ints)
    x = net.add("LOGISTIC", [x], "gate", (1, 9, 9, 1), **ints)
    table = net.constant("table", WEIGHTS, quantization=scales(SCALE))
    rows = net.add("EMBEDDING_LOOKUP", [ids, table], "embedding", (1, 64))
    tied = net.add("FULLY_CONNECTED", [rows, table, -1], "tied", (1, 4))
    state = net.tensor("state", (1, 4), isVariable=True)
    lstm = net.add("UNIDIRECTIONAL_SEQUENCE_LSTM", [rows, *[table] * 8, *[-1] * 9, state], "lstm", (1, 4))
    path = file(net.finish(x, tied, lstm))
    expected = {"depthwise": "W8A8", "up": "W8A8", "gate": "A8", "embedding": "W8", "tied": "W8A8", "lstm": "W8A8"}
    assert statuses(path) == expected
    assert named(path, "depthwise").notes["scale_axes"] == "3"
    assert named(path, "state").node_type == "ReadValue"


def test_output_channels_lie_where_the_quantizer_puts_its_scales():
    axes = {}
    for node in read_tflite(tflite_zoo.cnn(), "cnn").nodes:
        if node.name in tflite_zoo.LAYERS and node.outputs:
            [axis] = output_channel_axes(node.node_type, node.attrs, "1")
            assert node.inputs[1].shape[axis] == node.outputs[0].shape[-1]
            axes[node.name] = axis % len(node.inputs[1].shape)
    assert axes == dict.fromkeys(tflite_zoo.LAYERS, 0) | {"block/depthwise": 3}


def test_old_codes_outer_buffers_and_an_appended_archive_change_nothing(file):
    model = tflite_zoo.unpacked(tflite_zoo.cnn())
    for code in model.operatorCodes:
        code.builtinCode = 0
    start, behind = 1 << 14, b""
    for buffer in model.buffers[1:]:
        data = bytes(buffer.data)
        buffer.data, buffer.offset, buffer.size = None, start + len(behind), len(data)
        behind += data
    content = tflite_zoo.packed(model).ljust(start, b"\0") + behind
    assert not diff(file(tflite_zoo.cnn()), file(content + b"PK\3\4labels", "other"))
    assert named(file(content), "pool/mean").inputs[1].constant.value == (1, 2)
    with pytest.raises(ExportError, match="1 bytes too early"):
        load(file(content[:-1]))


def test_names_and_modules(file):
    net = Net()
    x = net.input("x", (1,), shapeSignature=[-1])
    torch_name = "torchvision.models.resnet.ResNet/torch.nn.modules.conv.Conv2d_conv1;"
    for name in "net/a/Relu;net/a/BiasAdd;net/b/Conv2D", torch_name, "same", "same", None:
        x = net.add("ABS", [x], name, (1,))
    graph = load(file(net.finish(x)))
    assert [node.notes.get("module") for node in graph.nodes[1:4]] == ["net.a", "ResNet.conv1", None]
    assert [node.name for node in graph.nodes[2:6]] == [torch_name, "same", "same#2", "abs"]
    assert list(graph.nodes[0].outputs[0].shape) == [-1]


def test_bodies_unfold_and_are_judged(file, export, netron):
    path = file(models.control_flow())
    assert statuses(path) == {"inner/fc": "W8A8", "block/fc": "float"}
    assert [list(node.bodies) for node in walk(load(path)) if node.bodies] == [
        ["cond", "body"], ["then", "else"], ["decomposition"],
    ]  # fmt: skip
    assert [failure["name"] for failure in check(path, no_float=True).failures] == ["block/fc"]
    assert "inner/fc" in netron(export(path)).names()
    assert not diff(path, export(path))


def test_signatures_are_boxes_that_share_their_weights(file, export):
    first = dense("dynamic")
    first.finish(*first.graph.outputs, signature="prefill")
    alone = summarize(file(first)).to_dict()["total_bytes"]
    second = dense("dynamic", Net(first))
    second.graph.tensors[1].buffer = first.graph.tensors[1].buffer
    second.finish(*second.graph.outputs, signature="decode")
    first.model.signatureDefs[1].inputs[0].name = "token"
    path = file(first)
    assert [node.name for node in load(path).nodes] == ["prefill", "decode"]
    assert load(path).nodes[1].bodies["body"].nodes[0].notes["tensor_names"] == "token,x"
    for source in path, export(path), export(path, fold=False):
        assert summarize(source).to_dict()["total_bytes"] == alone


@pytest.mark.parametrize("custom", ["edgetpu-custom-op", "ethos-u", "MyLayer", "Result", "CONV_2D"])
def test_custom_operator_that_may_hide_layers_does_not_pass(custom, file, export):
    net = models.detector(custom)
    net.graph.operators[-1].inputs.pop()
    for source in file(net), export(file(net)):
        assert [failure["name"] for failure in check(source, no_float=True).failures] == ["boxes"]
    assert "nms_iou_threshold" not in named(file(net), "boxes").attrs


def test_known_custom_operator_passes_and_shows_its_settings(file):
    path = file(models.detector())
    assert not check(path, no_float=True).failures
    assert "nms_iou_threshold 0.5 → 0.25" in str(diff(path, file(models.detector(threshold=0.25), "other")))


def test_ruined_numbers_fail_a_gate(file):
    ruined, unscaled = dense("float"), dense("int8")
    ruined.model.buffers[1].data = np.full(256, np.nan, np.float32).view(np.uint8)
    unscaled.graph.tensors[1].quantization = scales(0)
    for net in ruined, unscaled:
        assert [failure["rule"] for failure in check(file(net), max_weights=10_000).failures] == ["sound_weights"]


def test_diff_knows_the_kind_also_of_an_export(file, export):
    path = file(tflite_zoo.cnn())
    for source in path, export(path):
        assert "TFLite" in str(diff(saved.DEMO, source))


def test_limits_and_faults_get_one_line(file, monkeypatch):
    endless, short, early = models.control_flow(), dense("float"), dense("spelled out")
    endless.graph.operators[0].builtinOptions.bodySubgraphIndex = 0
    short.model.buffers[1].data = short.model.buffers[1].data[:-1]
    early.graph.operators.reverse()
    for model, cause in (endless, "nested"), (short, "1,023 of its"), (early, "before"), (b"", "no TFLite model"):
        with pytest.raises(ExportError, match=cause):
            load(file(model))
    short.model.metadata = [filled("Metadata", name="COMPRESSION_METADATA")]
    assert statuses(file(short)) == {"block/fc": "unknown"}
    monkeypatch.setattr(limits, "MAX_OPERATIONS", 5)
    with pytest.raises(ExportError, match="more than 5 operations"):
        load(file(models.control_flow()))


def test_damaged_file_is_read_or_gets_one_line(file):
    pick, refused = random.Random(0), 0
    for content in [net.content() for net in (models.control_flow(), models.detector(), dense("blocks"))] * 60:
        try:
            str(summarize(file(mutate(content, pick))))
        except ExportError as error:
            assert "\n" not in str(error)
            refused += 1
    assert 0 < refused < 180


def test_folder_is_read_without_a_framework(file, tmp_path):
    file(dense("int8"), "a"), file(dense("blocks"), "b")
    script = (
        "import sys; from netron_export.cli import main; main(['summary', sys.argv[1]]); "
        "assert not {'ai_edge_litert', 'openvino', 'torch'} & set(sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True, encoding="utf-8", check=True)
    assert "W8A8" in done.stdout and "W4A8" in done.stdout
