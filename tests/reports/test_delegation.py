import pytest

from netron_export import ExportError, check, diff, save, summarize
from tests import saved
from tests.graphs import Sketch


def with_devices(*devices):
    add = Sketch()
    last = add("x", "Parameter")
    for at, device in enumerate(devices):
        last = add(f"blocks.{at}.act", "Sigmoid", last, notes={"backend": device} if device else {})
    return add.end(last)


def test_what_has_no_device_or_the_cpu_is_not_delegated(tmp_path):
    model = with_devices("NPU", None, "CPU", "GPU")
    save(model, tmp_path / "export.xml")
    for source in model, tmp_path / "export.xml":
        assert summarize(source).to_dict()["not_delegated"] == ["blocks.1.act", "blocks.2.act"]
        assert "not delegated              2 of 4 operations" in str(summarize(source))


@pytest.mark.parametrize("allow", ["blocks.1.act", "blocks.1", "Sigmoid"])
def test_exception_is_a_name_a_module_or_a_type(allow):
    model = with_devices("NPU", None)
    assert [failure["name"] for failure in check(model, delegated=True).failures] == ["blocks.1.act"]
    assert str(check(model, delegated=True, allow=allow)).splitlines() == [
        "Passed",
        "delegated saw 1 operation",
        f"allow {allow} saw 1 operation",
    ]


def test_source_that_says_nothing_of_delegation_cannot_pass(command):
    assert summarize(saved.DEMO_INT8).to_dict()["not_delegated"] is None
    assert "delegated" not in str(summarize(saved.DEMO_INT8))
    done = command("check", saved.DEMO_INT8, "--delegated")
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "does not say what was delegated" in done.stderr


def test_each_model_of_a_folder_is_judged(tmp_path):
    save(with_devices("NPU", "NPU"), tmp_path / "encoder.xml")
    save(with_devices("NPU", "NPU", None), tmp_path / "decoder.xml")
    assert [failure["model"] for failure in check(tmp_path, delegated=True).failures] == ["decoder"]
    assert check(tmp_path, delegated=True, allow="blocks.2")
    save(with_devices(None), tmp_path / "silent.xml")
    with pytest.raises(ExportError, match=r"silent.*does not say"):
        check(tmp_path, delegated=True)


def test_layer_that_may_be_in_a_closed_delegate_is_unknown_and_not_removed():
    add = Sketch()
    model = add.end(add("fc", "MatMul", add("x", "Parameter"), add("w", "Const", shape=(8, 8))))
    add = Sketch()
    lowered = add.end(add("delegate", "Delegate", add("x", "Parameter"), notes={"backend": "Vulkan"}))
    assert check(lowered, delegated=True)
    for changes in diff(model, lowered, only_quantization=True), diff(lowered, model, only_quantization=True):
        assert (changes.added, changes.removed, [layer["name"] for layer in changes.changed]) == ([], [], ["fc"])
        assert "unknown" in str(changes)
    assert "Not compared: what is inside a delegate" in str(diff(lowered, lowered))
