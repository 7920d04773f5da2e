"""PyTorch's ways to quantize an input by a range that is measured in each run."""

import pytest
import torch
from torch.ao import quantization
from torch.ao.quantization import quantize_fx

from netron_export import diff, summarize

INPUTS = (torch.ones(2, 32),)


def linears():
    return torch.nn.Sequential(torch.nn.Linear(32, 32), torch.nn.Tanh(), torch.nn.Linear(32, 8)).eval()


def ranges(model, example=None):
    return {(layer["status"], layer["input_range"]) for layer in summarize(model, example_input=example).layers}


def test_quantize_dynamic_is_dynamic_and_its_scales_are_counted():
    one = quantization.quantize_dynamic(linears())
    many = quantization.quantize_dynamic(linears(), {torch.nn.Linear: quantization.per_channel_dynamic_qconfig})
    assert ranges(one, INPUTS) == {("W8A8", "dynamic")}
    assert "per_tensor" in str(diff(one, many, example_input=INPUTS, only_quantization=True))


@pytest.mark.parametrize("convert", [quantize_fx.convert_fx, quantize_fx._convert_to_reference_decomposed_fx])
@pytest.mark.parametrize(
    ("config", "word"), [(quantization.default_qconfig, "static"), (quantization.default_dynamic_qconfig, "dynamic")]
)
def test_fx_quantization(convert, config, word):
    prepared = quantize_fx.prepare_fx(linears(), quantization.QConfigMapping().set_global(config), INPUTS)
    prepared(*INPUTS)
    assert {told for _, told in ranges(convert(prepared))} == {word}


@pytest.mark.newest
@pytest.mark.parametrize("config", ["Int8DynamicActivationInt8WeightConfig", "Int8DynamicActivationIntxWeightConfig"])
def test_torchao_is_dynamic_in_each_form(config):
    from torchao import quantization as ao

    module = linears()
    ao.quantize_(module, getattr(ao, config)())
    program = torch.export.export(module, INPUTS)
    for form, example in (module, INPUTS), (program, None), (program.run_decompositions(), None):
        assert {word for _, word in ranges(form, example)} == {"dynamic"}
