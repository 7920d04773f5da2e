from tests import torch_zoo


def test_only_finds_modules_that_are_not_in_the_names(draw):
    assert {"linear_2", "gelu_1", "linear_3"} == {
        n["name"] for n in draw(torch_zoo.program(), only="blocks.1.mlp").nodes if n["outputs"]
    }
