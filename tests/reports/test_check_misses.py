"""What a gate could pass without having looked at it."""

import os
import random
import shutil

import pytest

from netron_export import ExportError, check, diff, save
from netron_export.pipeline.options import analysed
from netron_export.reports.summary.ignored import ignorable_names
from netron_export.selection.cut import select
from tests import saved
from tests.graphs import Sketch, masked_stack

NAMINGS = [
    "__module.layers.{0}.fc/aten::linear/MatMul".format,
    "/layers.{0}/fc/MatMul".format,
    "layers.{0}.fc".format,
    lambda number: f"/layers/MatMul_{number}".removesuffix("_0"),
    lambda number: f"MatMul_{number}".removesuffix("_0"),
    "fc{0}/MatMul".format,
]


def layers(names, quantized, toolkit):
    add = Sketch()
    x = add("x", "Parameter")
    for number, name in enumerate(names):
        if number not in quantized:
            x = add(name, "MatMul", x, add(f"w{number}.weight", "Const", shape=(8, 8)))
        elif toolkit == "nncf":
            bound = add(f"bound{number}", "Const", shape=())
            x = add(f"{x.name}/fq_output_0", "FakeQuantize", x, *[bound] * 4, attrs={"levels": "256"})
            weight = add(f"w{number}.weight", "Const", precision="i8", shape=(8, 8))
            scale = add(f"scale{number}", "Const", shape=(8, 1))
            x = add(name, "MatMul", x, add(f"{name}/fq_weights_1", "Multiply", weight, scale, shape=(8, 8)))
        else:
            x = add(f"{x.name}_QuantizeLinear", "DynamicQuantizeLinear", x, precision="u8")
            weight = add(f"w{number}.weight_quantized", "Const", precision="i8", shape=(8, 8))
            x = add(f"{name}_quant", "MatMulInteger", x, weight)
        x = add(f"act{number}", "ReLU", x)
    return add.end(x)


def meanings(graph, pattern, names):
    """Return the layers that each use of a pattern takes, or ``None`` if it is refused."""
    try:
        expected = [failure["name"] for failure in check(graph, expect={pattern: "W3"}).failures]
    except ExportError:
        return None
    folded = analysed(graph)
    kept = [node.name for node in select(folded, pattern, None, 0).nodes]
    uses = [
        {name.removesuffix("_quant") for name in use} & set(names)
        for use in (expected, kept, ignorable_names(folded, pattern))
    ]
    assert uses[0] == uses[1] == uses[2]
    verdict = check(graph, no_float=True, allow=pattern)
    assert verdict.to_dict()["judged"][1]["count"] == len(uses[0])
    assert uses[0].isdisjoint(failure["name"] for failure in verdict.failures)
    return uses[0]


@pytest.mark.parametrize("seed", range(24))
def test_pattern_means_the_same_layers_after_one_is_quantized(seed):
    chance = random.Random(seed)
    names = [chance.choice([NAMINGS[seed % 6], *NAMINGS[: seed // 6]])(number) for number in range(4)]
    *already, one = chance.sample(range(4), chance.randint(1, 4))
    toolkit = chance.choice(["nncf", "onnxruntime"])
    before, after = layers(names, already, toolkit), layers(names, [*already, one], toolkit)
    assert meanings(after, "MatMul", names) == set(names)
    parts = names[one].replace("/", ".").strip(".").split(".")
    for pattern in names[one], *parts, "*", "MatMul*", "fc?", "layers[1-2]", ".*MatMul", f"w{one}.weight", "weight":
        assert meanings(before, pattern, names) == meanings(after, pattern, names), pattern


@pytest.mark.parametrize("group", ["none", "qdq", "modules"])
def test_groups_of_an_export_change_no_pattern(tmp_path, group):
    names = [NAMINGS[0](number) for number in range(3)]
    save(layers(names, [0, 2], "nncf"), tmp_path / "m.xml", group=group)
    for pattern in "MatMul", "aten::linear":
        assert [failure["name"] for failure in check(tmp_path / "m.xml", expect={pattern: "W8A8"}).failures] == [
            names[1]
        ]


def test_gemm_that_became_an_integer_matmul_is_still_a_gemm():
    assert len(check(layers(["fc_MatMul"], [0], "onnxruntime"), expect={"Gemm": "W3"}).failures) == 1


def test_exception_for_a_name_does_not_cover_the_type_of_that_name():
    graph = layers(["linear", "linear_1"], [], "")
    for node in graph.nodes:
        if node.node_type == "MatMul":
            node.notes["source_type"] = "aten.linear.default"
    assert len(check(graph, expect={"linear": "W8"}).failures) == 2
    assert [failure["name"] for failure in check(graph, no_float=True, allow="linear").failures] == ["linear_1"]


def test_float_types_are_told_apart():
    add = Sketch()
    x = add("x", "Parameter")
    for stored in "f16", "bf16", "f32":
        weight = add(f"w_{stored}", "Const", precision=stored, shape=(8, 8))
        x = add(f"in_{stored}", "MatMul", x, add(f"cast_{stored}", "Convert", weight, shape=(8, 8)))
    graph = add.end(x)
    assert check(graph, expect={"MatMul": "float", "in_f16": "f16", "in_bf16": "BF16", "in_f32": "f32"})
    assert [failure["found"] for failure in check(graph, expect={"MatMul": "f16"}).failures] == ["bf16", "f32"]
    assert not check(masked_stack(["i8"]), expect={"down_proj": "f32"})


def test_verdict_says_what_was_judged(tmp_path):
    save(saved.DEMO_INT8, tmp_path / "cut.xml", only="blocks.0")
    assert str(check(tmp_path / "cut.xml", no_float=True)).splitlines() == [
        "Passed",
        "no_float saw 2 layers",
        "This export is a cut (only blocks.0). The rest of the model was not judged.",
    ]
    with pytest.raises(ExportError, match="saw no layer"):
        check(saved.STATEFUL, no_float=True)


@pytest.mark.parametrize("name", ["Convert Gather", "Reduce.*", "Convert|Gather", "Conv*", "v0::Convert", "Fake"])
def test_forbid_refuses_what_is_not_one_type(name):
    with pytest.raises(ExportError, match=r"not one type|Is that meant"):
        check(saved.DEMO_INT8, forbid=name)


def test_forbid_takes_an_opset():
    assert len(check(saved.DEMO_INT8, forbid="opset1::Convert").failures) == 6


def test_each_limit_holds(command):
    assert command("check", saved.DEMO, "--max-weights", "1kB", "--max-weights", "1GB").returncode == 1


@pytest.mark.parametrize(("kind", "shape"), [("Range", (-1,)), ("NonZero", ("...",))])
def test_dynamic_size_in_a_body(kind, shape):
    inner, add = Sketch(), Sketch()
    body = inner.end(inner("sum", "ReduceSum", inner("grows", kind, inner("p", "Parameter"), shape=shape)))
    graph = add.end(add("if", "If", add("x", "Parameter"), bodies={"then_body": body}))
    assert [failure["name"] for failure in check(graph, static_shapes=True).failures] == ["grows"]


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "models/below").mkdir(parents=True)
    shutil.copy(saved.DEMO_INT8, tmp_path / "models/top.xml")
    (tmp_path / "models/pytorch_model.bin").write_bytes(b"1234")
    (tmp_path / "models/below/loop").symlink_to(tmp_path / "models")
    return tmp_path / "models"


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda below: (below / "m.onnx").symlink_to("gone"), "leads nowhere"),
        (lambda below: (below / "unet").symlink_to("gone"), "leads nowhere"),
        (lambda below: (below / "m.bin").write_bytes(b"1234"), "no .xml"),
        (lambda below: (below / "m.xml").write_bytes(b""), "empty"),
    ],
)
def test_trouble_in_a_folder_stops_the_gates(folder, spoil, cause, command):
    spoil(folder / "below")
    for gate in lambda: check(folder, no_float=True), lambda: diff(folder, folder):
        with pytest.raises(ExportError, match=cause):
            gate()
    assert cause in command("summary", folder).stderr


def test_subfolder_that_cannot_be_listed_stops_the_gate(folder):
    """Permissions do not stop root, but a path that is too long stops everyone."""
    place = os.open(folder, os.O_RDONLY)
    for _ in range(20):
        os.mkdir("d" * 250, dir_fd=place)
        outer, place = place, os.open("d" * 250, os.O_RDONLY, dir_fd=place)
        os.close(outer)
    os.close(place)
    with pytest.raises(ExportError, match="Check the path and its permissions"):
        check(folder, no_float=True)


def test_models_below_the_one_on_top_are_judged(folder, command):
    shutil.copy(saved.DEMO, folder / "below/float.xml")
    assert {failure["model"] for failure in check(folder, no_float=True).failures} == {"below/float"}
    assert "float.xml" in command("summary", folder).stderr


def test_folder_verdict_comes_first_and_counts_by_model(folder):
    (folder / "below/loop").unlink()
    shutil.copy(saved.STATEFUL, folder / "state.xml")
    verdict = check(folder, expect={"blocks": "W8A8"})
    assert str(verdict).splitlines()[0] == "Passed"
    assert {entry["model"]: entry["count"] for entry in verdict.to_dict()["judged"]} == {"state": 0, "top": 4}
