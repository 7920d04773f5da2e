"""Edits to real files, judged by running them; and what real quantizers change."""

import copy
import random

import nncf
import openvino as ov
import pytest
from lxml import etree

from netron_export import diff
from tests import onnx_zoo, zoo

OTHER_TYPES = {"Multiply": "Divide", "Subtract": "Add", "Add": "Subtract", "ReLU": "Tanh", "ReduceMean": "ReduceMax"}
EXACT = {"INFERENCE_PRECISION_HINT": "f32", "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0, "LP_TRANSFORMS_MODE": "NO"}


def behaviour(path):
    """Return the names that a program uses, and what the model computes."""
    try:
        program = ov.compile_model(path, "CPU", EXACT)
    except RuntimeError:
        return "does not compile"
    names = [sorted(port.get_names()) for port in (*program.inputs, *program.outputs)]
    return names, program(next(iter(zoo.calibration_data().get_data())))[0].tolist()


def bypass(root, layer, feeds):
    for edge in root.findall(f"edges/edge[@from-layer='{layer.get('id')}']"):
        edge.attrib.update({key: feeds[0].get(key) for key in ("from-layer", "from-port")})
    for element in layer, *feeds:
        element.getparent().remove(element)


def edit(root, pick):
    """Make one edit anywhere, weight chains included. It may be one that changes nothing."""
    layer = pick.choice([layer for layer in root.iterfind("layers/layer") if layer.get("type") != "Const"])
    kind, feeds = layer.get("type"), root.findall(f"edges/edge[@to-layer='{layer.get('id')}']")
    choice = pick.choice(["type", "swap", "remove"])
    if kind == "Parameter":
        layer.find("output/port").set("names", "renamed")
    elif kind == "FakeQuantize" and choice != "remove":
        layer.find("data").set("levels", pick.choice(["16", "255", "254"]))
    elif choice == "type" and kind in OTHER_TYPES:
        layer.set("type", OTHER_TYPES[kind])
    elif choice == "swap" and kind in ("Subtract", "Multiply"):
        for edge in feeds:
            edge.set("to-port", str(1 - int(edge.get("to-port"))))
    elif kind in ("Multiply", "Subtract", "FakeQuantize", "Gelu", "Add"):
        bypass(root, layer, sorted(feeds, key=lambda edge: edge.get("to-port")))
    return f"{choice} at {layer.get('name')}"


def with_weight_quantizers():
    return zoo.quantize(
        advanced_parameters=nncf.AdvancedQuantizationParameters(backend_params={"compress_weights": False})
    )


@pytest.mark.newest
@pytest.mark.parametrize("build", [zoo.demo_int8, with_weight_quantizers, lambda: zoo.compressed("INT4_ASYM")])
def test_random_edit_that_changes_what_a_model_does_is_found(build, tmp_path, export):
    path = zoo.saved(build(), tmp_path)
    root, expected, before, caught = etree.parse(path).getroot(), export(path), behaviour(path), 0
    for seed in range(60):
        edited = copy.deepcopy(root)
        what = edit(edited, random.Random(seed))
        path.write_bytes(etree.tostring(edited))
        if behaviour(path) != before:
            caught += 1
            assert diff(expected, path), f"seed {seed}: {what}"
    assert caught >= 10


@pytest.mark.parametrize("seed", [1, 2])
def test_quantizing_again_with_other_weights_and_data_is_no_difference(seed, tmp_path):
    assert not diff(zoo.saved(zoo.demo_int8(), tmp_path), zoo.quantize(zoo.build_model(seed=seed), seed))
    first, second = (onnx_zoo.static(onnx_zoo.residual(one), tmp_path, "QOperator") for one in (0, seed))
    assert not diff(first, second)


def test_saving_in_f16_is_one_line(tmp_path):
    ov.save_model(zoo.build_model(), tmp_path / "half.xml", compress_to_fp16=True)
    assert str(diff(tmp_path / "half.xml", zoo.demo())).splitlines()[1:] == ["6 layers: constants f16 → f32"]


@pytest.mark.parametrize(
    ("build", "flow", "count"),
    [(onnx_zoo.gemms, "dynamic", 2), (onnx_zoo.mlp, "dynamic", 2), (onnx_zoo.residual, "QOperator", 4)],
)
def test_integer_operators_are_a_change_of_status_alone(build, flow, count, tmp_path):
    quantized = onnx_zoo.dynamic(build(), tmp_path) if flow == "dynamic" else onnx_zoo.static(build(), tmp_path, flow)
    for found in diff(build(), quantized), diff(quantized, build()):
        assert (found.added, found.removed) == ([], [])
        layers = [layer for layer in found.changed if "Concat" not in layer["type"]]  # which has no status
        assert [[change["what"] for change in layer["changes"]] for layer in layers] == [["quantization"]] * count


def test_rewiring_is_found_although_the_status_changes_too(tmp_path):
    def model(is_residual):
        net = onnx_zoo.Net([1, 4, 2, 2])
        first = net("Conv", "x", net.floats(4, 4, 1, 1), name="first")
        net("Add", net("Conv", first, net.floats(4, 4, 1, 1), name="second"), first if is_residual else "x", name="sum")
        return net.model()

    found = diff(model(True), onnx_zoo.static(model(False), tmp_path, "QOperator"))
    assert "first → x" in str(found)


def test_scales_per_channel_differ_from_one_scale(tmp_path):
    for form in "QDQ", "QOperator":
        one, many = (onnx_zoo.static(onnx_zoo.mlp(), tmp_path, form, per_channel=flag) for flag in (False, True))
        assert "2 layers: per_tensor true → false" in str(diff(one, many))
