from collections import Counter

import pytest

from netron_export import load
from tests import torch_zoo, zoo
from tests.graphs import assert_no_cycle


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


def test_module_lists_are_restored_in_a_pytorch_llama(draw):
    import torch

    picture = draw(torch_zoo.llama(3), group="modules", example_input=torch.ones(1, 4, dtype=torch.long))
    layers = [picture.groups[f"layers[{number}]"] for number in range(3)]
    assert [set(layer.groups) - {"shapes and masks"} for layer in layers] == [
        {"input_layernorm", "self_attn", "post_attention_layernorm", "mlp"}
    ] * 3
    assert [[node["type"] for node in layer.nodes].count("Add") for layer in layers] == [2] * 3


def test_own_function_names_two_levels(draw):
    picture = draw(
        zoo.demo(), group=lambda op: "body/second.1" if op.get_friendly_name().startswith("blocks.1") else None
    )
    assert len(picture.groups["body"].groups["second[1]"].nodes) == 4


def test_detector_with_one_shared_activation_is_its_numbered_modules(draw):
    import openvino as ov
    import torch

    picture = draw(ov.convert_model(torch_zoo.Detector().eval(), example_input=torch.ones(1, 4, 4, 4)), group="modules")
    assert list(picture.groups) == [f"model[{number}]" for number in range(20)]
    assert all(types_in(group)["Swish"] == types_in(group)["Convolution"] for group in picture.groups.values())
