import json
import zipfile

import pytest

from netron_export import ExportError, diff, load, save, summarize
from tests.graphs import named


def tensor(name):
    return {"as_tensor": {"name": name}}


def program(x="x", y="y", stored="fc.weight", key="input", size=4, target="torch.ops.aten.linear.default", major=8):
    call = {
        "target": target,
        "inputs": [{"name": key, "arg": tensor(x)}, {"name": "weight", "arg": tensor("w")}],
        "outputs": [tensor(y)],
    }
    meta = {"dtype": 7, "sizes": [{"as_int": size}, {"as_int": 4}]}
    graph = {
        "inputs": [tensor("w"), tensor(x)],
        "nodes": [call],
        "outputs": [tensor(y)],
        "tensor_values": dict.fromkeys("wxy", meta),
    }
    signature = {"input_specs": [{"parameter": {"arg": {"name": "w"}, "parameter_name": stored}}], "output_specs": []}
    return {"schema_version": {"major": major}, "graph_module": {"graph": graph, "signature": signature}}


def written(folder, content, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(folder / "m.pt2", "w", compression) as archive:
        archive.writestr("m/models/model.json", json.dumps(content))
    return folder / "m.pt2"


def assert_refused(path, cause):
    for use in lambda: save(path, path.with_suffix(".xml")), lambda: summarize(path), lambda: diff(path, path):
        with pytest.raises(ExportError, match=rf"^\S*m\.pt2: .*{cause}.* Write it with torch\.export\.save\.$"):
            use()


@pytest.mark.parametrize("place", ["x", "y", "stored", "key"])
@pytest.mark.parametrize("value", [7, True, 0.5])
def test_name_that_is_no_text_is_refused(place, value, tmp_path):
    assert_refused(written(tmp_path, program(**{place: value})), f"a name is {json.dumps(value)}")


@pytest.mark.parametrize("size", [float("inf"), float("nan"), 1.5, "4", None])
def test_size_that_is_no_whole_number_is_refused(size, tmp_path):
    assert_refused(written(tmp_path, program(size=size)), f"a size is {json.dumps(size)}")


@pytest.mark.parametrize(("size", "read"), [(3, 3), (-5, -1), (10**400, -1)], ids=["sound", "negative", "vast"])
def test_size_that_no_tensor_has_is_unknown(size, read, tmp_path):
    assert named(load(written(tmp_path, program(size=size))), "y").outputs[0].shape == (read, 4)


def test_version_and_operator_are_checked(tmp_path):
    assert_refused(written(tmp_path, program(major="8\n")), "the version is")
    assert_refused(written(tmp_path, program(target="Result")), "is no operator")


@pytest.mark.parametrize("compression", [zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_member_that_does_not_decompress_is_refused(compression, tmp_path):
    path = written(tmp_path, program(), compression)
    content = path.read_bytes()
    path.write_bytes(content[:53] + b"\xff" * 20 + content[73:])
    assert_refused(path, "damaged")


@pytest.mark.parametrize(("offset", "patch"), [(8, b"\1"), (20, b"\0\0\1\0" * 2)], ids=["encrypted", "too long"])
def test_member_with_a_damaged_entry_is_refused(offset, patch, tmp_path):
    path = written(tmp_path, program())
    content = path.read_bytes()
    start = content.index(b"PK\1\2") + offset
    path.write_bytes(content[:start] + patch + content[start + len(patch) :])
    assert_refused(path, "damaged")
