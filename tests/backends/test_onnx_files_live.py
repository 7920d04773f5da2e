import os

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

from netron_export import ExportError
from netron_export.backends.onnx.files import load_with_weights, weight_files


def filled(name, value):
    return numpy_helper.from_array(np.full(300, value, np.float32), name)


def vector(name):
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, [300])


def branch(name, value):
    node = helper.make_node("Add", ["shifted", f"{name}_weight"], [name])
    return helper.make_graph([node], name, [], [vector(name)], [filled(f"{name}_weight", value)])


def saved(folder, **options):
    """It adds 1 from an initializer, 20 from a Constant, and 300 or 4000 from a branch."""
    nodes = [
        helper.make_node("Constant", [], ["constant"], value=filled("constant", 20)),
        helper.make_node("Sum", ["x", "weight", "constant"], ["shifted"]),
        helper.make_node("If", ["choice"], ["y"], then_branch=branch("yes", 300), else_branch=branch("no", 4000)),
    ]
    inputs = [vector("x"), helper.make_tensor_value_info("choice", TensorProto.BOOL, [])]
    graph = helper.make_graph(nodes, "sums", inputs, [vector("y")], [filled("weight", 1)])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
    options = {"location": "model.onnx_data", "save_as_external_data": True, "convert_attribute": True, **options}
    onnx.save(model, str(folder / "model.onnx"), size_threshold=0, **options)
    return folder / "model.onnx"


def sums(model):
    session = onnxruntime.InferenceSession(model.SerializeToString())
    x = np.zeros(300, np.float32)
    return [session.run(None, {"x": x, "choice": np.array(choice)})[0].mean() for choice in (True, False)]


def set_entry(path, key, value):
    model = onnx.load(path, load_external_data=False)
    entries = model.graph.initializer[0].external_data
    at = [entry.key for entry in entries].index(key)
    if value is None:
        del entries[at]
    else:
        entries[at].value = value
    path.write_bytes(model.SerializeToString())


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_weights_load_through_links_into_a_folder_of_blobs(link, tmp_path):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshot"
    blobs.mkdir()
    snapshot.mkdir()
    saved(snapshot)
    for number, name in enumerate(["model.onnx", "model.onnx_data"]):
        link((snapshot / name).rename(blobs / str(number)), snapshot / name)
    assert sums(load_with_weights(snapshot / "model.onnx")) == [321, 4021]
    assert weight_files(snapshot / "model.onnx") == [snapshot / "model.onnx_data"]


def test_each_weight_may_have_its_own_file(tmp_path):
    path = saved(tmp_path, all_tensors_to_one_file=False)
    assert sums(load_with_weights(path)) == [321, 4021]
    assert set(weight_files(path)) == set(tmp_path.iterdir()) - {path}


def test_model_that_holds_its_weights_has_no_other_files(tmp_path):
    path = saved(tmp_path, save_as_external_data=False)
    assert sums(load_with_weights(path)) == [321, 4021]
    assert weight_files(path) == []


def test_weight_without_a_length_is_as_long_as_its_shape(tmp_path):
    path = saved(tmp_path)
    set_entry(path, "length", None)
    assert sums(load_with_weights(path)) == [321, 4021]


@pytest.mark.parametrize("location", ["{folder}/model.onnx_data", "../{name}/model.onnx_data", "..\\data", ""])
def test_place_outside_the_folder_is_refused(location, tmp_path):
    path = saved(tmp_path)
    set_entry(path, "location", location.format(folder=tmp_path, name=tmp_path.name))
    with pytest.raises(ExportError, match="no file in its folder"):
        load_with_weights(path)


@pytest.mark.parametrize("offset", ["-4", "four"])
def test_damaged_offset_is_named(offset, tmp_path):
    path = saved(tmp_path)
    set_entry(path, "offset", offset)
    with pytest.raises(ExportError, match="offset of the weight 'weight' is damaged"):
        load_with_weights(path)


def test_short_or_missing_file_gets_one_line(tmp_path):
    path, data = saved(tmp_path), tmp_path / "model.onnx_data"
    data.write_bytes(data.read_bytes()[:-1])
    with pytest.raises(ExportError, match=r"model.onnx: its weights cannot be read \(.*cut short\). Put their file"):
        load_with_weights(path)
    data.unlink()
    with pytest.raises(ExportError, match=r"cannot be read \(there is no file 'model.onnx_data'\)"):
        load_with_weights(path)
