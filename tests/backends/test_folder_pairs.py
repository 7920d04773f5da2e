import pytest

from netron_export.readers.folders import models_in, quantized_twins


def folder(path, names):
    path.mkdir(exist_ok=True)
    for name in names.split():
        (path / f"{name}.onnx").touch()
    return models_in(path)


@pytest.mark.parametrize(
    ("plain", "rounded", "twins"),
    [
        ("a b", "a b c", {"a": "a", "b": "b"}),
        ("a b", "a_quantized b_quantized", {"a": "a_quantized", "b": "b_quantized"}),
        ("a", "a a_quantized", {"a": "a_quantized"}),
        ("a a_quantized", "a a_quantized", {"a": "a_quantized"}),
        ("a_quantized b_quantized", "a b", {}),
    ],
)
def test_name_quantized_goes_before_the_same_name(plain, rounded, twins, tmp_path):
    assert quantized_twins(folder(tmp_path / "float", plain), folder(tmp_path / "int8", rounded)) == twins


def test_file_is_not_its_own_twin(tmp_path):
    models = folder(tmp_path, "model model_fp16 model_quantized")
    assert quantized_twins(models, models) == {"model": "model_quantized"}
