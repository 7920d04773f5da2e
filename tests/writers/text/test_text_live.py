from tests import zoo


def test_layer_that_differs_is_not_lumped_in(export):
    import nncf

    model = zoo.quantize(zoo.build_model(blocks=6), ignored_scope=nncf.IgnoredScope(patterns=["blocks.3.mlp.fc1"]))
    [line] = [line for line in export(model, ".txt", depth=1).read_text("utf-8").splitlines() if "blocks[3]" in line]
    assert "1 W8A8, 1 float" in line
