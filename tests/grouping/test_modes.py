import random

import pytest

from netron_export import ExportError, GraphDesc, load
from tests.graphs import Sketch, assert_no_cycle, chain, connections, fan_out, stack


def test_plumbing_on_two_levels_does_not_keep_the_stack_closed(draw):
    add = Sketch()
    x = add("x", "Parameter")

    def plumbing(name):
        return add(f"{name}_3", "Range", add(f"{name}_2", "Gather", add(f"{name}_1", "ShapeOf", x)))

    mask, y = plumbing("mask"), add("__module.embed/aten::add/Add", "Add", x, shared := plumbing("positions"))
    for number in range(3):
        for part in "ab":
            y = add(f"__module.h.{number}.{part}/aten::add/Add", "Add", y, mask)
    picture = draw(add.end(add("__module.head/aten::add/Add", "Add", y, shared)), group="modules")
    assert set(picture.groups) == {"shapes and masks", "h[0]", "h[1]", "h[2]"}


def test_parts_of_one_operation_are_not_taken_for_a_module(draw):
    picture = draw(
        chain(40, lambda number: f"addmm_{number // 2}/aten.addmm.default/Part{number % 2}"), group="modules"
    )
    assert picture.groups
    assert not [name for name in picture.groups if name.startswith("addmm")]


def test_layer_without_a_scope_joins_the_module_that_it_serves(draw):
    add = Sketch()
    x = add("x", "Parameter")
    for stage in "ab":
        x = add(f"__module.old.{stage}/aten::relu/Relu/fq_output_0", "FakeQuantize", x)
        x = add(f"Multiply_{ord(stage)}", "Convolution", x, add("w", "Const", shape=(8, 8)))
        x = add(
            f"__module.{stage}.act/aten::relu/Relu", "ReLU", add(f"__module.{stage}.bn/aten::batch_norm/Add", "Add", x)
        )
    picture = draw(add.end(x), group="modules")
    assert [node["type"] for node in picture.groups["b"].nodes] == ["FakeQuantize", "Convolution", "Add", "ReLU"]


def test_module_that_is_called_twice_is_split_rather_than_drawn_as_a_cycle(draw):
    names = ["shared.a", "shared.b", "other.a", "other.b", "shared.c", "shared.d"]
    picture = draw(chain(6, names.__getitem__), group="modules")
    assert list(picture.groups) == ["shared", "other", "shared (2)"]


def test_auto_is_flat_up_to_400_boxes(draw):
    assert not draw(chain(398)).groups
    assert draw(chain(399)).groups


def tangle(seed, size):
    """Return a random graph whose names make no sense for its wiring."""
    pick, add = random.Random(seed), Sketch()
    nodes = [add("x", "Parameter"), add("ids", "Parameter", precision="i64")]
    for number in range(size):
        scope = ".".join(pick.choices(["a", "b", "layers", "0", "1", "2"], k=pick.randint(0, 3)))
        name = pick.choice([f"__module.{scope}/aten::op/N{number}", f"Op_{number}"]) if seed % 2 else f"n{number}"
        operands = pick.choices(nodes[-pick.choice([2, 8, 40]) :], k=pick.randint(1, 2))
        nodes.append(add(name, pick.choice(["Add", "ReLU", "MatMul", "FakeQuantize", "ShapeOf"]), *operands))
    return add.end(nodes[-1])


def with_cache(layers):
    add = Sketch()
    x = add("x", "Parameter")
    for number in range(layers):
        joined = add(f"layers.{number}.join", "Concat", add(f"past.{number}", "Parameter"), x)
        add(f"present.{number}", "Result", joined)
        x = add(f"layers.{number}.act", "ReLU", joined)
    return add.end(x)


@pytest.mark.parametrize(
    "graph",
    [chain(6000), fan_out(3000), stack(400), with_cache(500), *[tangle(seed, 900) for seed in range(6)]],
    ids=repr,
)
def test_no_level_is_crowded_and_none_has_a_cycle(graph, draw):
    picture = draw(graph, fold=False)
    assert picture.widest() <= 400
    assert_no_cycle(picture)
    assert picture.connections() == connections(graph)


@pytest.mark.slow
def test_chain_of_100000_needs_no_recursion(export):
    assert len(load(export(chain(100_000))).nodes) == 100_002


def test_quantizer_that_serves_two_operations_is_drawn_once(draw):
    add = Sketch()
    shared = add("dq", "DequantizeLinear", add("q", "QuantizeLinear", add("x", "Parameter"), precision="i8"))
    ends = [
        add(f"{name}_dq", "DequantizeLinear", add(f"{name}_q", "QuantizeLinear", add(name, "Tanh", shared)))
        for name in "ab"
    ]
    picture = draw(add.end(add("sum", "Add", *ends)), group="qdq")
    assert {name: group.names() for name, group in picture.groups.items()} == {
        "a": {"a", "a_q"},
        "b": {"b", "b_q"},
        "sum": {"sum", "a_dq", "b_dq"},
    }
    assert [node["name"] for node in picture.nodes].count("dq") == 1


def test_bad_modes_are_refused(export):
    with pytest.raises(ExportError, match="unknown group mode 'layers'"):
        export(GraphDesc([], []), group="layers")
    with pytest.raises(ExportError, match="returned 3 for 'op0'"):
        export(chain(1), group=lambda node: 3)
