"""Settings that are operands, defaults and opsets, as ``diff`` sees them in models and in their exports."""

import numpy as np
import onnx
import onnxruntime
import openvino as ov
import openvino.opset13 as opset
import pytest

from netron_export import diff, save
from netron_export.ops import defaults


def model(body, opset=18, constants="", shape="2,3,4"):
    return onnx.parser.parse_model(
        f'<ir_version: 9, opset_import: ["": {opset}]> g (float[{shape}] x) => (float[?,?,?] y) '
        f"{f'<{constants}>' if constants else ''} {{ y = {body} }}"
    )


def run(proto):
    x = np.random.default_rng(0).uniform(0.1, 9, (2, 3, 4)).astype(np.float32)
    return onnxruntime.InferenceSession(proto.SerializeToString()).run(None, {"x": x})[0]


def exported(source, path):
    save(source, path)
    return path


PADS = "int64[6] p = {0,0,1,0,0,1}"
PAIRS = [
    (model("Clip(x, , m)", constants="float m = {6}"), model("Clip(x, , m)", constants="float m = {5}")),
    (model("Clip(x, , m)", constants="float m = {6}"), model("Clip(x, , m)", constants="float m = {5.43219}")),
    (model("Clip<max=6.0>(x)", 10), model("Clip(x, , m)", constants="float m = {6}")),
    (model("Clip<max=6.0>(x)", 10), model("Clip(x, , m)", constants="float m = {5}")),
    (model("Pow(x, e)", constants="float e = {2}"), model("Pow(x, e)", constants="float e = {0.5}")),
    (model("Pad(x, p)", constants=PADS), model("Pad(x, p, v)", constants=PADS + ", float v = {0}")),
    (model("Pad(x, p)", constants=PADS), model("Pad(x, p, v)", constants=PADS + ", float v = {1}")),
    (model("Trilu(x, k)", constants="int64 k = {1}"), model("Trilu(x, k)", constants="int64 k = {2}")),
    (model("Softmax<axis=1>(x)", 11), model("Softmax<axis=1>(x)", 13)),
    (model("Softmax<axis=2>(x)", 11), model("Softmax(x)", 13)),
    (model("LogSoftmax(x)", 11), model("LogSoftmax(x)", 13)),
    (model("Softmax(x)", 13), model("Softmax<axis=2>(x)", 18)),
    (model("Softmax(x)", 13), model("Softmax<axis=1>(x)", 18)),
    (model("LeakyRelu(x)"), model("LeakyRelu<alpha=0.01>(x)")),
    (model("Transpose(x)"), model("Transpose<perm=[2,1,0]>(x)")),
    (model("ReduceMean<axes=[-1]>(x)", 13), model("ReduceMean(x, a)", constants="int64[1] a = {2}")),
    (model("ReduceMean<axes=[1]>(x)", 13), model("ReduceMean(x, a)", constants="int64[1] a = {2}")),
    (model("CumSum(x, a)", constants="int64 a = {-1}"), model("CumSum(x, a)", constants="int64 a = {2}")),
    (model("CumSum(x, a)", constants="int64 a = {-2}"), model("CumSum(x, a)", constants="int64 a = {2}")),
]


@pytest.mark.parametrize(("old", "new"), PAIRS)
def test_onnx_models_differ_if_their_outputs_do(old, new, tmp_path):
    differs = not np.array_equal(run(old), run(new))
    assert bool(diff(old, new)) == bool(diff(new, old)) == differs
    assert bool(diff(exported(old, tmp_path / "old.xml"), exported(new, tmp_path / "new.xml"))) == differs


def test_the_defaults_are_those_of_onnx():
    schemas = [schema for schema in onnx.defs.get_all_schemas() if not schema.domain and schema.name in defaults.FIXED]
    assert schemas
    for schema in schemas:
        for key, ours in defaults.FIXED[schema.name].items():
            if key in schema.attributes and schema.attributes[key].default_value.type:
                value = onnx.helper.get_attribute_value(schema.attributes[key].default_value)
                if isinstance(value, bytes):
                    assert ours == value.decode()
                else:
                    assert np.allclose([float(number) for number in ours.split(",")], value), (schema.name, key)


def test_a_calibrated_bound_stays_out(tmp_path):
    old, new = (model("Clip(x, , m)", constants=f"float m = {{{bound}}}") for bound in (5.43219, 4.87654))
    assert exported(old, tmp_path / "old.xml").read_text() == exported(new, tmp_path / "new.xml").read_text()


def attention(scale):
    x = opset.parameter([1, 4, 8], np.float32, name="x")
    mask = opset.parameter([1, 4, 4], np.float32, name="mask")
    return ov.Model([opset.scaled_dot_product_attention(x, x, x, mask, opset.constant(np.float32(scale)))], [x, mask])


@pytest.mark.parametrize("compress", [False, True])
def test_a_scale_is_read_from_an_ir_and_rounding_does_not_change_it(compress, tmp_path):
    path = tmp_path / "model.xml"
    ov.save_model(attention(8**-0.5), path, compress_to_fp16=compress)
    for source in path, ov.Core().read_model(path), exported(path, tmp_path / "export.xml"):
        assert "scale" not in str(diff(source, attention(8**-0.5)))
        assert "scale" in str(diff(source, attention(0.35)))
        assert not diff(source, path)
    assert 'scale="0.353' in (tmp_path / "export.xml").read_text()
