"""What breaks a program without touching a layer's type or wiring, and how a report says it."""

import pytest

from netron_export import diff
from netron_export.display.repeats import collapse
from tests import saved
from tests.graphs import Sketch, hourglass, masked_stack


def edited(source, old, new, folder):
    text = source.read_text("utf-8")
    assert old in text
    (folder / "edited.xml").write_text(text.replace(old, new), "utf-8")
    return folder / "edited.xml"


def changes(found):
    return [tuple(change.values()) for layer in found.changed for change in layer["changes"]]


def compressed(*steps, stored="u8", scale="f16", scale_shape=(8, 1)):
    """Return a MatMul whose weight goes through these steps. One that starts with ``~`` has its operands swapped."""
    add = Sketch()
    weight = add("convert", "Convert", add("w", "Const", precision=stored, shape=(8, 8)), shape=(8, 8))
    for step in steps:
        is_scale = step.endswith(("Multiply", "Divide"))
        other = add("c", "Const", precision=scale if is_scale else stored, shape=scale_shape if is_scale else (8, 1))
        operands = (other, weight) if step[0] == "~" else (weight, other)
        weight = add("step", step.lstrip("~"), *operands, shape=(8, 8))
    return add.end(add("fc", "MatMul", add("x", "Parameter"), weight))


@pytest.mark.parametrize(
    "steps",
    [
        ("Subtract",),
        ("Multiply",),
        ("Subtract", "Divide"),
        ("Add", "Multiply"),
        ("~Subtract", "Multiply"),
        ("Multiply", "Subtract"),
        ("Subtract", "Multiply", "Multiply"),
    ],
)
def test_chain_that_computes_something_else_is_found_also_from_an_export(steps, export):
    usual = compressed("Subtract", "Multiply")
    for before, after in (usual, compressed(*steps)), (export(usual), export(compressed(*steps))):
        assert [layer["name"] for layer in diff(before, after, only_quantization=True).changed] == ["fc"]


def test_same_chain_in_another_spelling_is_no_difference():
    assert not diff(compressed("Subtract", "Multiply"), compressed("Subtract", "~Multiply"))


def test_each_part_of_a_scheme_is_listed_and_said_in_one_line():
    found = diff(compressed("Subtract", "Multiply"), compressed("Multiply", stored="f4e2m1", scale="f8e4m3"))
    assert changes(found) == [
        ("quantization", "W8", "W4"),
        ("number_format", "int", "f4e2m1"),
        ("symmetric", "false", "true"),
        ("scale_type", "f16", "f8e4m3"),
    ]
    assert len(str(found).splitlines()) == 3
    assert changes(diff(compressed("Multiply"), compressed("Multiply", scale_shape=()))) == [
        ("per_tensor", "false", "true")
    ]


@pytest.mark.parametrize(
    ("source", "old", "new", "change"),
    [
        (saved.DEMO, 'names="image"', 'names="pixels"', ("tensor name", "image", "pixels")),
        (saved.DEMO, 'names="image"', 'names="image,x"', ("tensor name", "image", "x, image")),
        (saved.STATEFUL, 'variable_type="dynamic"', 'variable_type="f16"', ("variable_type", "none", "f16")),
        (
            saved.DEMO,
            "</rt_info>\n</net>",
            '<runtime_options><KV_CACHE_PRECISION value="u8"/></runtime_options></rt_info></net>',
            ("KV_CACHE_PRECISION", "none", "u8"),
        ),
    ],
)
def test_what_a_program_relies_on_is_compared(source, old, new, change, tmp_path, export, draw):
    other = edited(source, old, new, tmp_path)
    found = diff(export(source), other)
    assert changes(found) == [change]
    assert f"{change[1]} → {change[2]}" in str(found)
    assert any(node["attrs"].get("change") == "changed" for node in draw(found.to_graph()).nodes)
    assert not diff(export(other), other)
    assert not diff(source, other, only_quantization=True)


def test_outputs_that_trade_names_are_found():
    def model(*names):
        add = Sketch()
        x = add("x", "Parameter")
        for number, (node_type, name) in enumerate(zip(("Tanh", "Exp"), names, strict=True)):
            layer = add(node_type, node_type, x)
            layer.outputs[0].name = name
            add(f"Result_{number}", "Result", layer)
        return add.graph

    assert diff(model("boxes", "scores"), model("scores", "boxes"))
    assert changes(diff(model("boxes", "scores"), model("boxes", "logits"))) == [("tensor name", "scores", "logits")]


def test_indices_are_listed_and_mean_no_other_layer():
    stored = ["i8" if number in (0, 1, 2, 3, 7, 9, 11, 13, 15) else "i4" for number in range(17)]
    assert "layers.{0-3,7,9,11,13,15}.down_proj" in str(diff(masked_stack(["i4"] * 17), masked_stack(stored)))
    assert collapse(["a0.b0", "a0.b1", "a1.b0", "a1.b1", "a2.b5"]) == [("a{0-1}.b{0-1}", 4), ("a2.b5", 1)]


def test_constants_in_another_float_type_are_one_line(tmp_path):
    found = diff(compressed("Multiply", stored="i8"), compressed("Multiply", stored="i8", scale="f32"))
    assert str(found).splitlines()[1:] == ["1 layer: constants f16 → f32"]


def test_join_of_many_branches_is_one_change():
    found = diff(hourglass(300), hourglass(300, "Maximum"))
    assert (found.added, found.removed, changes(found)) == ([], [], [("type", "Concat", "Maximum")])
