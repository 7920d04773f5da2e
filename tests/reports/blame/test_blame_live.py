import json

import nncf
import numpy as np
import onnx
import onnxruntime
import openvino as ov
import openvino.opset13 as op
import pytest

from netron_export import ExportError, save, summarize
from tests import onnx_zoo, torch_zoo, zoo
from tests.accuracy import apart, judging
from tests.netron.browser import box
from tests.untried import blame
from tests.writers.html.test_page_live import opened

WIDTH = 32
DATA = [{"x": x} for x in np.random.default_rng(1).normal(size=(16, 4, WIDTH)).astype(np.float32)]
# Without VNNI a processor's 8-bit products overflow, which would hide the planted fault.
NO_OVERFLOW = nncf.AdvancedQuantizationParameters(overflow_fix=nncf.OverflowFix.ENABLE)


def planted(seed=0):
    """Five layers. `fc1` gives one huge channel, which `fc2` ignores, but which leaves its other inputs no levels."""
    net, x = onnx_zoo.Net([4, WIDTH], seed), "x"
    for number in range(5):
        weight = net.floats(WIDTH, WIDTH)
        if number == 1:
            weight[:, 0] *= 100
        if number == 2:
            weight[0] = 0
        x = net("MatMul", x, weight, name=f"fc{number}")
        x = x if number in (1, 4) else net("Relu", x, name=f"act{number}")
    model = net.model()
    model.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info(x, onnx.TensorProto.FLOAT, [4, WIDTH]))
    return model


def in_openvino(model):
    return ov.Core().read_model(model.SerializeToString())


def run(model, sample):
    if isinstance(model, ov.Model):
        return apart.run_exactly(model, [sample])[0][0]
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, sample)[0]


def measured(original, quantized, data=DATA):
    return apart.decibels(*([[run(model, sample)] for sample in data] for model in (original, quantized)))


def with_nncf(model, **options):
    return nncf.quantize(
        model.clone() if isinstance(model, ov.Model) else onnx.ModelProto.FromString(model.SerializeToString()),
        nncf.Dataset(DATA),
        advanced_parameters=NO_OVERFLOW,
        **options,
    )


@pytest.mark.parametrize("convert", [in_openvino, lambda model: model], ids=["openvino", "onnx"])
def test_planted_fault_comes_first_and_nncf_repairs_it_as_forecast(convert):
    model = convert(planted())
    quantized = with_nncf(model)
    found = blame(model, quantized, nncf.Dataset(DATA))
    assert found.layers[0]["name"] == found.repair[0]["name"] == "fc2"
    assert found.layers[0]["own_db"] < 15 < found.layers[1]["own_db"]
    assert all(layer["total_db"] < 15 for layer in found.layers if layer["name"] in ("fc3", "fc4"))  # the victims
    assert found.to_dict()["output_db"] == pytest.approx(measured(model, quantized), abs=0.5)
    repaired = with_nncf(model, ignored_scope=found.ignored_scope(1))
    assert found.repair[0]["output_db"] == pytest.approx(measured(model, repaired), abs=2)
    assert "in float, for" in str(found)


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_onnx_runtime_repairs_it_as_forecast(form, tmp_path):
    model = planted()
    quantized = onnx_zoo.static(model, tmp_path, form, DATA, per_channel=True, reduce_range=True)
    before = model.SerializeToString(), quantized.SerializeToString()
    found = blame(model, quantized, iter(DATA))
    assert before == (model.SerializeToString(), quantized.SerializeToString())
    assert found.layers[0]["name"] == "fc2"
    assert found.to_dict()["output_db"] == pytest.approx(measured(model, quantized), abs=0.5)
    assert found.to_dict()["deployed_db"] == pytest.approx(measured(model, quantized), abs=0.01)
    # The tensor between the two stays quantized for either.
    assert sorted(found.names(2)) == ["fc1", "fc2"]
    repaired = onnx_zoo.static(
        model, tmp_path, form, DATA, per_channel=True, reduce_range=True, nodes_to_exclude=found.names(2)
    )
    assert found.repair[1]["output_db"] == pytest.approx(measured(model, repaired), abs=2)
    assert found.repair[1]["output_db"] > 20


@pytest.mark.parametrize("flow", ["QDQ", "QOperator", "dynamic"])
@pytest.mark.parametrize("build", [onnx_zoo.gemms, onnx_zoo.residual])
def test_sound_onnx_model_has_small_errors(flow, build, tmp_path):
    model = build()
    if flow == "dynamic":  # signed weights overflow without VNNI, and older releases have no ConvInteger for them
        quantized = onnx_zoo.dynamic(model, tmp_path, weight_type=onnx_zoo.quantization.QuantType.QUInt8)
    else:
        quantized = onnx_zoo.static(model, tmp_path, flow)
    found = blame(model, quantized, onnx_zoo.samples(model))
    assert {layer["name"] for layer in found.layers} >= {
        node.name for node in model.graph.node if node.op_type in ("Gemm", "Conv")
    }
    assert min(layer["own_db"] for layer in found.layers) > 25
    assert found.repair[-1]["output_db"] > found.to_dict()["output_db"] + 3


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (planted, "nothing to blame"),
        (lambda: in_openvino(planted()), "nothing to blame"),
        (lambda: with_nncf(in_openvino(planted())), "Pass the float model first"),
    ],
)
def test_same_model_twice_blames_nothing(build, words):
    model = build()
    found = blame(model, model, DATA)
    assert (found.layers, found.repair, found.to_dict()["output_db"]) == ([], [], 200)
    assert words in str(found)


def test_smooth_quant_is_not_blamed_for_its_rescaling():
    model = torch_zoo.convert_text_model(torch_zoo.bert(2))
    tokens = np.random.default_rng(0).integers(0, 128, (8, 1, 6))
    data = [{"input_ids": row, "attention_mask": np.array([[1, 1, 1, 1, 0, 0]])} for row in tokens]
    quantized = nncf.quantize(
        model, nncf.Dataset(data), model_type=nncf.ModelType.TRANSFORMER, advanced_parameters=NO_OVERFLOW
    )
    assert any("smooth_quant" in node.get_friendly_name() for node in quantized.get_ops())
    found, facts = blame(model, quantized, data), summarize(quantized).to_dict()
    assert {layer["name"] for layer in found.layers} == {
        layer["name"] for layer in facts["layers"] + facts["activations"]
    }
    assert min(layer["own_db"] for layer in found.layers) > 25


def gated():
    """`up` feeds `down` through a product, with channels of very different sizes, so that AWQ moves a scale."""
    random, x = np.random.default_rng(0), zoo.parameter("x", (1, 4, WIDTH))
    up = (random.normal(size=(64, WIDTH)) * np.exp(random.normal(size=(64, 1)))).astype(np.float32)
    down = (random.normal(size=(WIDTH, 64)) * np.exp(random.normal(size=(1, 64)))).astype(np.float32)
    gate = op.matmul(x, random.normal(size=(64, WIDTH)).astype(np.float32), False, True, name="gate")
    product = op.multiply(op.matmul(x, up, False, True, name="up"), op.tanh(gate), name="product")
    return ov.Model([op.matmul(product, down, False, True, name="down")], [x])


@pytest.mark.newest
def test_awq_is_not_blamed_for_the_scale_that_it_moves():
    model, data = gated(), [sample["x"][None] for sample in DATA]
    options = {"mode": nncf.CompressWeightsMode.INT4_ASYM, "group_size": 16, "all_layers": True}
    quantized = nncf.compress_weights(gated(), awq=True, **options)
    up = [next(node for node in m.get_ops() if node.get_friendly_name() == "up") for m in (model, quantized)]
    cut = [ov.Model([node], m.get_parameters()) for node, m in zip(up, (model, quantized), strict=True)]
    assert measured(*cut, data) < 12  # the scale was moved
    found = blame(model, quantized, data)
    assert min(min(layer["own_db"], layer["total_db"]) for layer in found.layers) > 14
    assert found.repair[-1]["output_db"] > 35


def with_state():
    x, random = zoo.parameter("x", (4, WIDTH)), np.random.default_rng(0)
    memory = op.read_value(op.constant(np.zeros((4, WIDTH), np.float32)), "memory")
    total = op.add(memory, op.matmul(x, random.normal(size=(WIDTH, WIDTH)).astype(np.float32), False, True, name="fc"))
    y = op.matmul(total, random.normal(size=(WIDTH, WIDTH)).astype(np.float32), False, True, name="head")
    return ov.Model([op.result(y)], [op.assign(total, "memory")], [x])


def test_stateful_model_starts_each_sample_anew():
    quantized = nncf.compress_weights(with_state())
    found = blame(with_state(), quantized, DATA)
    assert found.to_dict()["output_db"] == pytest.approx(measured(with_state(), quantized), abs=0.1)
    assert found.repair[-1]["output_db"] > 100


def test_first_layer_that_makes_a_nan_is_a_finding():
    def build(is_quantized):
        x = zoo.parameter("x", (4, WIDTH))
        size = op.add(op.absolute(x), np.float32(0.01))
        limits = [np.float32(0), np.float32(1000)] * 2
        size = op.fake_quantize(size, *limits, 256) if is_quantized else size
        return ov.Model([op.relu(op.divide(size, size, name="ratio"))], [x])

    found = blame(build(False), build(True), DATA)
    assert json.loads(found.to_json(), parse_constant=pytest.fail)["non_finite"] == {
        "model": "quantized",
        "name": "ratio",
    }
    assert "first in ratio of the quantized model" in str(found)


@pytest.fixture(scope="module")
def pair():
    model = in_openvino(planted())
    return model, with_nncf(model)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda model, quantized: (model, quantized, []), "no samples"),
        (
            lambda model, quantized: (model, quantized, [{"y": DATA[0]["x"]}]),
            r"lacks the input x; it has y.*x \(float32 \[4,32\]\)",
        ),
        (
            lambda model, quantized: (model, quantized, [np.ones((3, 3), np.float32)]),
            r"shape \[3,3\]. Give x \(float32 \[4,32\]\)",
        ),
        (lambda model, quantized: (model, quantized, ["text"]), "Give x"),
        (lambda model, quantized: (quantized, model, DATA), "Pass the float model first"),
        (lambda model, quantized: (zoo.demo(), quantized, DATA), "not twins"),
        (lambda model, quantized: (with_state(), quantized, DATA), "not twins"),
        (lambda model, quantized: (in_openvino(planted(5)), quantized, DATA), "weights are unrelated"),
        (lambda model, quantized: (torch_zoo.module(), quantized, DATA), "the float model does not run on a sample"),
    ],
)
def test_bad_input_gets_one_line(change, cause, pair):
    with pytest.raises(ExportError, match=cause) as caught:
        blame(*change(*pair))
    assert "\n" not in str(caught.value)


def test_command_takes_files_and_prints_code(pair, command, tmp_path, netron):
    files = [zoo.saved(model, tmp_path, name) for model, name in zip(pair, ("float", "int8"), strict=True)]
    (tmp_path / "each").mkdir()
    np.savez(tmp_path / "all.npz", x=np.array([sample["x"] for sample in DATA]))
    for number, sample in enumerate(DATA):
        np.savez(tmp_path / "each" / f"{number}.npz", **sample)
    facts = json.loads(
        command("blame", *files, "--no-trials", "--data", "all.npz", "--format", "json", "-o", "blame.xml").stdout
    )
    assert (facts["samples"], facts["layers"][0]["name"]) == (16, "fc2")
    assert netron(tmp_path / "blame.xml")["fc2"]["header"].endswith("dB")
    namespace = {"nncf": nncf}
    exec(command("blame", *files, "--data", "each", "--ignored-scope", 1).stdout, namespace)
    assert namespace["ignored_scope"].names == ["fc2"]
    np.savez(tmp_path / "pickled.npz", x=np.array([{}], object))
    assert "not an .npz of plain arrays" in command("blame", *files, "--data", "pickled.npz").stderr
    files[0].with_suffix(".bin").unlink()
    assert "needs the .bin" in command("blame", *files, "--data", "all.npz").stderr


def test_page_lists_the_worst_and_leads_to_it(pair, browser, tmp_path):
    save(blame(*pair, DATA).to_graph(), tmp_path / "blame.html")
    with opened(browser, tmp_path / "blame.html") as page:
        page.locator("#summary section", has_text="Worst").locator("button").first.click()
        page.locator('.select[id="node-name-fc2"]').wait_for()
        assert "dB" in box(page, "fc2").text_content()


@pytest.mark.parametrize("outlier", [1, 300])
def test_reading_inner_tensors_does_not_spoil_the_figures(outlier):
    """OpenVINO 2026.5 computes zeros after this model's convolution, once that is an output."""
    model, data = zoo.build_model(outlier=outlier), zoo.calibration_data()
    quantized = zoo.quantize(model)
    found = blame(model, quantized, data)
    samples = list(data.get_data())
    expected = apart.run_exactly(model, samples)
    for key, run_model in ("output_db", apart.run_exactly), ("deployed_db", apart.run_with_defaults):
        actual = run_model(quantized, samples)
        assert judging.agree(found.to_dict()[key], actual and apart.decibels(expected, actual))
    assert {layer["name"]: layer["total_db"] for layer in found.layers}["blocks.0.mlp.fc1"] > 20
    assert outlier == 1 or found.layers[0]["name"] == "blocks.1.mlp.fc2"


def test_folders_are_measured_model_by_model(tmp_path):
    for side, model in ("float", zoo.demo()), ("int8", zoo.demo_int8()):
        (tmp_path / side).mkdir()
        for name in "encoder", "decoder":
            zoo.saved(model, tmp_path / side, name)
    np.savez(tmp_path / "encoder.npz", image=np.concatenate(list(zoo.calibration_data().get_data())))
    found = blame(tmp_path / "float", tmp_path / "int8", tmp_path)
    assert list(found.to_dict()["models"]) == ["encoder"]
    assert {layer["model"] for layer in found.layers} == {"encoder"}
    assert "== decoder ==\nNot measured" in str(found)
    with pytest.raises(ExportError, match="samples of its own"):
        blame(tmp_path / "float", tmp_path / "int8", tmp_path / "encoder.npz")
