"""Profiles of both runtimes, their diff, and each reason's advice. Kernels are counted here; no time is judged."""

import json

import nncf
import numpy as np
import onnx
import openvino as ov
import openvino.opset13 as op
import pytest
from onnx import helper, numpy_helper
from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize_dynamic, quantize_static
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

from netron_export import ExportError, cli, diff, load, profile, save, summarize
from netron_export.graph.run import record_run, run_of
from tests import zoo

SHAPE = [1, 16, 32, 32]
IMAGE = np.random.default_rng(0).normal(size=SHAPE).astype(np.float32)


def saved_model(path, nodes, inputs, output, weights):
    tensors = [numpy_helper.from_array(array, name) for name, array in weights.items()]
    graph = helper.make_graph(nodes, "net", inputs, [helper.make_tensor_value_info(output, 1, None)], tensors)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)
    return path


def conv_net(path, kinds):
    nodes, weights, last = [], {}, "x"
    for at, kind in enumerate(kinds):
        weights[f"w{at}"] = np.random.default_rng(at).normal(0, 0.1, (16, 16, 3, 3)).astype(np.float32)
        nodes.append(helper.make_node(kind, [last, f"w{at}"], [f"c{at}"], f"/b{at}/conv/{kind}", pads=[1] * 4))
        nodes.append(helper.make_node("Relu", [f"c{at}"], [last := f"r{at}"], f"/b{at}/act/Relu"))
    return saved_model(path, nodes, [helper.make_tensor_value_info("x", 1, SHAPE)], last, weights)


class Reader(CalibrationDataReader):
    def __init__(self):
        self.items = iter([{"x": IMAGE}])

    def get_next(self):
        return next(self.items, None)


def static(source, name, **options):
    quantize_static(source, source.with_name(name), Reader(), activation_type=QuantType.QUInt8, **options)
    return source.with_name(name)


def dynamic(source, name, **options):
    quantize_dynamic(source, source.with_name(name), weight_type=QuantType.QUInt8, **options)
    return source.with_name(name)


def facts(model, data=None):
    return summarize(profile(model, data)).to_dict()


def reasons(summary):
    return {reason["reason"]: reason for reason in summary["slow_reasons"]}


def kernel_times(graph):
    return sum(int(node.notes.get("time_us", 0)) for node in graph.nodes)


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return conv_net(tmp_path_factory.mktemp("profile") / "plain.onnx", ["Conv"] * 5)


@pytest.fixture(scope="module", params=["ONNX Runtime", "OpenVINO"])
def twice(request, plain):
    if request.param == "OpenVINO":
        return request.param, *[profile(zoo.demo_int8(), zoo.calibration_data()) for _ in range(2)]
    return request.param, *[profile(static(plain, "twice.onnx")) for _ in range(2)]


def test_export_keeps_the_times_and_the_facts_of_the_run(twice, tmp_path):
    runtime, graph, _ = twice
    save(graph, tmp_path / "kernels.xml")
    before, after = summarize(graph).to_dict(), summarize(tmp_path / "kernels.xml").to_dict()
    assert before["profile"]["runtime"].startswith(runtime)
    assert before["time_us"] == kernel_times(graph) > 0
    for key in "profile", "time_us", "time_by_type", "slow_reasons":
        assert before[key] == after[key]
    for words in "wall time", "CPU", "float precision":
        assert words in str(summarize(tmp_path / "kernels.xml"))


def test_two_profiles_of_one_model_do_not_differ_and_lead_with_times(twice):
    _, first, second = twice
    report = diff(first, second)
    assert not report
    assert next(iter(report.to_dict().items())) == (
        "time_us",
        {"before": kernel_times(first), "after": kernel_times(second)},
    )
    for text in str(report), report.to_markdown(), report._repr_html_():
        assert text.index("Time") < text.index("No difference")


@pytest.mark.parametrize(
    ("walls", "slower"),
    [((300, 290, 310), "after"), ((30, 29, 31), "before"), ((300, 105, 400), None), ((115, 114, 116), None)],
)
def test_only_a_difference_beyond_the_noise_is_called_slower(twice, walls, slower):
    graphs = [load(graph) for graph in twice[1:]]
    for graph, (wall, low, high) in zip(graphs, [(100, 90, 110), walls], strict=True):
        record_run(graph, run_of(graph)._replace(wall_us=wall, wall_low_us=low, wall_high_us=high))
    report = diff(*graphs)
    assert report.to_dict()["timing"]["slower"] == slower
    assert ("is slower" in str(report)) == bool(slower)


def test_fused_kernels_have_their_layers_modules(plain):
    kernels = [node for node in profile(plain).nodes if "Conv" in node.notes.get("kernel", "")]
    assert [node.notes["module"] for node in kernels] == [f"b{at}.conv" for at in range(5)]


def test_command_names_conv_integer_and_leaves_nothing_behind(plain, tmp_path, monkeypatch, capfd):
    models = str(static(plain, "static.onnx")), str(dynamic(plain, "dynamic.onnx"))
    monkeypatch.chdir(tmp_path)
    capfd.readouterr()
    assert cli.main(["diff", *models, "--profile", "--format", "json"]) == 1
    out, err = capfd.readouterr()
    timing = json.loads(out)["timing"]
    assert timing["in_turns"]
    assert [one["model"] for one in timing["slow_reasons"] if one["reason"] == "conv_integer"] == ["after"]
    assert (err, list(tmp_path.iterdir())) == ("", [])


def test_advice_on_conv_integer_removes_it(plain):
    measuring, fixed = profile(dynamic(plain, "dynamic.onnx")), profile(static(plain, "static.onnx"))
    assert len(reasons(summarize(measuring).to_dict())["conv_integer"]["kernels"]) == 5
    assert (quantizers(measuring), quantizers(fixed)) == (5, 2)
    calibrated = summarize(fixed).to_dict()
    assert calibrated["operations"]["QLinearConv"] == calibrated["statuses"]["W8A8"] == 5
    assert not reasons(calibrated)
    assert facts(dynamic(plain, "products.onnx", op_types_to_quantize=["MatMul"]))["statuses"] == {"float": 5}


def test_layers_that_ran_in_float_lose_their_quantizers_when_left_out_in_onnx_runtime(tmp_path):
    source = conv_net(tmp_path / "up.onnx", ["Conv", "ConvTranspose"])
    graph = profile(static(source, "all.onnx"))
    before = summarize(graph).to_dict()
    layers = reasons(before)["ran_in_float"]["layers"]
    assert layers == ["/b1/conv/ConvTranspose"]
    assert before["time_us"] == kernel_times(graph)
    after = profile(static(source, "fewer.onnx", nodes_to_exclude=layers))
    assert "ran_in_float" not in reasons(summarize(after).to_dict())
    assert quantizers(after) < quantizers(graph)


def quantizers(graph):
    return sum("uantizeLinear" in node.type for node in graph.nodes)


def test_layers_that_ran_in_float_lose_their_quantizers_when_left_out_in_nncf():
    def quantized(**options):
        mode = nncf.QuantizationMode.FP8_E4M3  # no CPU has kernels for it
        model = nncf.quantize(zoo.build_model(), zoo.calibration_data(), mode=mode, **options)
        return profile(model, zoo.calibration_data())

    before = quantized()
    layers = reasons(summarize(before).to_dict())["ran_in_float"]["layers"]
    assert "blocks.0.mlp.fc1" in layers
    after = quantized(ignored_scope=nncf.IgnoredScope(names=layers))
    assert "ran_in_float" not in reasons(summarize(after).to_dict())
    assert len(after.nodes) < len(before.nodes)


def test_advice_on_conversions_leaves_fewer_of_them(tmp_path):
    nodes, last = [], "x"
    for at in range(8):
        nodes.append(helper.make_node("Add", [last, last], [last := f"sum{at}"], f"add{at}"))
    source = saved_model(tmp_path / "sums.onnx", nodes, [helper.make_tensor_value_info("x", 1, SHAPE)], last, {})

    def without(numbers):
        return profile(static(source, "some.onnx", nodes_to_exclude=[f"add{at}" for at in numbers]))

    mixed = without([1, 2, 4, 5])
    assert len(reasons(summarize(mixed).to_dict())["conversions"]["kernels"]) == quantizers(mixed) > 2
    assert (
        {"add1", "add3"}
        <= set(reasons(summarize(mixed).to_dict())["conversions"]["layers"])
        <= {node.name for node in nodes}
    )
    assert quantizers(without([])) == 2
    assert quantizers(without(range(6))) == 2


def products(path, kind="MatMul", shape=(4, 64)):
    """As torch.export writes them: the names are counters, and the metadata holds the modules."""
    nodes, weights, last = [], {}, "x"
    for at, module in enumerate(["q_proj", "k_proj", "v_proj"]):
        weights[f"val_{at}"] = np.random.default_rng(at).normal(0, 0.1, (64, 64)).astype(np.float32)
        nodes.append(helper.make_node(kind, [last, f"val_{at}"], [last := f"y{at}"], f"node_{kind}_{at}"))
        helper.set_metadata_props(
            nodes[-1], {"pkg.torch.onnx.name_scopes": str(["", "attn", f"attn.{module}", "linear"])}
        )
        if module != "k_proj":
            weights[f"bias_{at}"] = weights[f"val_{at}"][0]
            nodes.append(helper.make_node("Add", [last, f"bias_{at}"], [last := f"z{at}"], f"node_Add_{at}"))
            nodes[-1].metadata_props.extend(nodes[-2].metadata_props)
    return saved_model(path, nodes, [helper.make_tensor_value_info("x", 1, shape)], last, weights)


def with_dequantized_weights(source):
    model = onnx.load(source)
    for tensor in [tensor for tensor in model.graph.initializer if len(tensor.dims) > 1]:
        name, integers = tensor.name, np.round(numpy_helper.to_array(tensor) * 200).astype(np.int8)
        tensor.CopyFrom(numpy_helper.from_array(integers, f"{name}_q"))
        model.graph.initializer.append(numpy_helper.from_array(np.float32(0.005), f"{name}_s"))
        model.graph.node.insert(0, helper.make_node("DequantizeLinear", [f"{name}_q", f"{name}_s"], [name]))
    return model


def test_advice_on_dequantized_weights_gives_kernels_that_read_them(plain):
    found = reasons(facts(with_dequantized_weights(plain)))
    assert "conversions" not in found
    assert sorted(found["weights_dequantized"]["layers"]) == [f"/b{at}/conv/Conv" for at in range(5)]
    after = facts(static(plain, "static.onnx"))
    assert after["operations"]["QLinearConv"] == 5
    assert "weights_dequantized" not in reasons(after)


@pytest.mark.parametrize("kind", ["MatMul", "Gemm"])
def test_dynamic_quantization_dequantizes_no_weights(kind, tmp_path):
    after = facts(dynamic(products(tmp_path / "float.onnx", kind), "dynamic.onnx"))
    assert after["operations"]["DynamicQuantizeMatMul"] == 3
    assert "weights_dequantized" not in reasons(after)


def test_advice_on_unsigned_weights_gives_signed_kernels(plain, tmp_path):
    save(profile(static(plain, "unsigned.onnx", weight_type=QuantType.QUInt8)), tmp_path / "kernels.xml")
    assert len(reasons(summarize(tmp_path / "kernels.xml").to_dict())["unsigned_weights"]["layers"]) == 5
    after = profile(static(plain, "signed.onnx", weight_type=QuantType.QInt8))
    assert [node.inputs[3].precision for node in after.nodes if node.type == "QLinearConv"] == ["i8"] * 5
    assert "unsigned_weights" not in reasons(summarize(after).to_dict())


def test_advice_on_the_accuracy_level_gives_integer_kernels(tmp_path):
    def quantized(**options):
        quantizer = MatMulNBitsQuantizer(onnx.load(products(tmp_path / "float.onnx")), block_size=32, **options)
        quantizer.process()
        summary = facts(quantizer.model.model)
        return reasons(summary), [one["precision"] for one in summary["slowest"] if one["type"] == "MatMulNBits"]

    found, precisions = quantized()
    assert (len(found["accuracy_level"]["layers"]), precisions) == (3, ["f32"] * 3)
    assert quantized(accuracy_level=4) == ({}, ["i8"] * 3)


def test_timed_diff_keeps_the_modules_that_the_quantizer_dropped_and_removes_no_layer(tmp_path):
    source = products(tmp_path / "float.onnx", shape=(1, 4, 64))
    report = diff(source, dynamic(source, "dynamic.onnx"), profile=True)
    times = {shift["name"]: shift for shift in report.to_dict()["timing"]["by_module"]}
    for module in "q_proj", "k_proj", "v_proj":
        assert times[f"attn.{module}"]["before"] and times[f"attn.{module}"]["after"]
    assert (report.removed, report.added) == ([], [])
    assert "Kernels: 3 changed" in str(report)


def test_timed_diff_pairs_kernels_by_their_layers(plain):
    report = diff(static(plain, "static.onnx"), dynamic(plain, "dynamic.onnx"), profile=True)
    retyped = {one["name"] for one in report.changed if any(c["what"] == "input_range" for c in one["changes"])}
    assert retyped == {f"/b{at}/conv/Conv_quant" for at in range(5)}
    types = {(c["before"], c["after"]) for one in report.changed for c in one["changes"] if c["what"] == "type"}
    assert types <= {("QLinearConv", "ConvInteger")}


def test_conversions_of_a_dynamic_model_name_the_layers_that_they_serve(plain):
    graph = profile(dynamic(plain, "dynamic.onnx"))
    for node in graph.nodes:
        if "time_us" in node.notes:
            node.notes["time_us"] = "1"
    layers = reasons(summarize(graph).to_dict())["conversions"]["layers"]
    assert sorted(layers) == [f"/b{at}/conv/Conv_quant" for at in range(5)]


@pytest.mark.parametrize("batch", ["batch", "N", None])
def test_open_batch_is_timed_at_1(batch, tmp_path):
    path = products(tmp_path / "open.onnx", shape=(batch, 64))
    for model in path, ov.Core().read_model(path):
        assert facts(model)["profile"]["inputs"] == "x [1,64] (made up, at a batch of 1)"


@pytest.mark.parametrize("shape", [("batch", "tokens", 64), (1, None, 64), ("sequence", 1, 64), (None,)])
def test_any_other_open_size_needs_a_sample(shape, tmp_path):
    with pytest.raises(ExportError, match="leaves open"):
        profile(products(tmp_path / "open.onnx", shape=shape))


def test_made_indices_fit_any_table_and_weights_may_be_external(tmp_path):
    nodes = [helper.make_node("Gather", ["table", "ids"], ["y"])]
    inputs = [helper.make_tensor_value_info("ids", onnx.TensorProto.INT64, [1, 64])]
    path = saved_model(tmp_path / "table.onnx", nodes, inputs, "y", {"table": np.ones((1, 4096), np.float32)})
    onnx.save(onnx.load(path), path, save_as_external_data=True)
    assert facts(path)["time_by_type"].keys() == {"Gather"}
    with pytest.raises(ExportError, match="without its weights"):
        profile(onnx.load(path, load_external_data=False))


def test_stateful_model_runs_from_a_fresh_state():
    x = op.parameter([1, -1], np.float32, name="x")
    info = ov.op.util.VariableInfo()
    info.data_shape, info.data_type, info.variable_id = ov.PartialShape([1, -1]), ov.Type.f32, "cache"
    variable = ov.op.util.Variable(info)
    cache = op.concat([op.read_value(op.constant(np.zeros((1, 0), np.float32)), variable), x], 1)
    fits_once = op.matmul(cache, op.constant(np.ones((512, 512), np.float32)), False, False)
    model = ov.Model([op.result(fits_once)], [op.assign(cache, variable)], [x])
    assert facts(model, [np.ones((1, 512), np.float32)])["profile"]["inputs"] == "x [1,512]"


def test_command_exports_a_profile(plain, tmp_path):
    assert cli.main([str(plain), "--profile", "-o", str(tmp_path / "kernels.xml")]) == 0
    assert summarize(tmp_path / "kernels.xml").to_dict()["profile"]["model"] == "plain.onnx"


def test_what_cannot_be_profiled_gets_one_line(plain, tmp_path, capsys):
    ov.save_model(ov.Model([op.relu(x := op.parameter([1, -1], np.float32))], [x]), tmp_path / "model.xml")
    save(plain, tmp_path / "export.xml")
    (tmp_path / "model.pte").touch()
    for words, expected in [
        (["summary", tmp_path / "model.xml", "--profile"], "--data"),
        (["summary", plain, "--data", "samples.npz"], "Add --profile"),
        (["summary", tmp_path / "export.xml", "--profile"], "an export has no weights"),
        (["summary", tmp_path / "model.pte", "--profile"], "only OpenVINO, ONNX and TFLite"),
        ([plain, "--profile", "-o", plain], "never overwritten"),
    ]:
        assert cli.main(list(map(str, words))) == 2
        (line,) = capsys.readouterr().err.splitlines()
        assert expected in line
