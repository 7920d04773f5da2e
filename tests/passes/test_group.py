import random
from collections import Counter

import pytest

from netron_export import ExportError, GraphDesc, load
from tests import torch_zoo, zoo
from tests.graphs import Sketch, assert_no_cycle, chain, connections, fan_out, stack


def types_in(level):
    return Counter(node["type"] for node in level.everything())


@pytest.fixture(scope="module")
def llama(draw):
    return draw(torch_zoo.llama_int4())


def test_first_screen_of_a_llama_is_its_diagram(llama):
    assert {"embed_tokens", "shapes and masks", "layers[0-15]", "layers[16-17]", "norm"} == set(llama.groups)
    assert len(llama.nodes) <= 8
    assert_no_cycle(llama)


def test_each_decoder_layer_is_one_group_with_attention_and_mlp(llama):
    layers = {**llama.groups["layers[0-15]"].groups, **llama.groups["layers[16-17]"].groups}
    assert list(layers) == [f"layers[{number}]" for number in range(18)]
    for layer in layers.values():
        assert (types_in(layer.groups["self_attn"])["MatMul"], types_in(layer.groups["mlp"])["MatMul"]) == (4, 3)


def test_group_says_what_it_holds_and_names_its_tensors(llama):
    layer = llama["layers[5]"]
    weights = sum(p.numel() for p in torch_zoo.llama(1).model.layers[0].parameters() if p.ndim == 2)
    assert (layer["attrs"]["_quantization"], layer["attrs"]["weight_types"], layer["attrs"]["parameters"]) == (
        "7 W4 g32",
        "u4",
        str(weights),
    )
    assert int(layer["attrs"]["operations"]) == sum(not node["body"] for node in layer["body"].everything())
    assert any(
        pill["slot"].startswith("hidden_states") and pill["type"] == "float32[-1,-1,64]" for pill in layer["body"].pills
    )


def test_groups_change_no_connection(llama, draw):
    assert llama.connections() == draw(torch_zoo.llama_int4(), group="none").connections()


def test_llama_without_names_is_grouped_by_its_repetition(draw):
    graph = load(torch_zoo.llama_int4())
    for number, node in enumerate(graph.nodes):
        node.name = str(number)
    picture = draw(graph)
    blocks = [
        group
        for level in picture.levels()
        for name, group in level.groups.items()
        if name.startswith("block[") and "-" not in name
    ]
    assert [types_in(block)["MatMul"] for block in blocks if types_in(block)["ScaledDotProductAttention"]] == [7] * 18
    assert_no_cycle(picture)


@pytest.mark.parametrize("backend", ["openvino", "onnx", "onnx-dynamo", "torch", "fx"])
@pytest.mark.parametrize("is_quantized", [False, True])
def test_module_tree_is_the_same_from_every_source(backend, is_quantized, draw):
    model = torch_zoo.quantized(backend) if is_quantized else torch_zoo.float_model(backend)
    picture = draw(model, group="modules", **torch_zoo.options_for(backend))
    for block in "blocks[0]", "blocks[1]":
        assert picture[block]["attrs"]["_quantization"] == ("2 W8A8" if is_quantized else "2 float")
        assert types_in(picture.groups[block].groups["mlp"])["Gelu"] == 1
        assert "Add" in [node["type"] for node in picture.groups[block].nodes]
    assert_no_cycle(picture)


@pytest.mark.parametrize("backend", ["openvino", "onnx", "torch", "fx"])
def test_blocks_are_found_in_every_nncf_graph(backend, draw):
    picture = draw(torch_zoo.nncf_graph(backend, torch_zoo.quantized(backend)), group="modules")
    for block in "blocks[0]", "blocks[1]":
        assert (picture[block]["attrs"]["_quantization"], types_in(picture.groups[block])["Gelu"]) == ("2 W8A8", 1)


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


def test_module_lists_are_restored_in_a_pytorch_llama(draw):
    import torch

    picture = draw(torch_zoo.llama(3), group="modules", example_input=torch.ones(1, 4, dtype=torch.long))
    layers = [picture.groups[f"layers[{number}]"] for number in range(3)]
    assert [set(layer.groups) - {"shapes and masks"} for layer in layers] == [
        {"input_layernorm", "self_attn", "post_attention_layernorm", "mlp"}
    ] * 3
    assert [[node["type"] for node in layer.nodes].count("Add") for layer in layers] == [2] * 3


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


def test_chain_of_100000_needs_no_recursion(export):
    assert len(load(export(chain(100_000))).nodes) == 100_002


def test_own_function_names_two_levels(draw):
    picture = draw(
        zoo.demo(), group=lambda op: "body/second.1" if op.get_friendly_name().startswith("blocks.1") else None
    )
    assert len(picture.groups["body"].groups["second[1]"].nodes) == 4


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
