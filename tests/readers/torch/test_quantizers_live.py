import pytest
import torch
import torch.ao.quantization as ao
import torch.ao.quantization.fx._decomposed
from torch import nn
from torch.ao.quantization import quantize_fx

from netron_export import diff, summarize

newest = pytest.mark.newest

ROWS, IMAGE, TOKENS = torch.ones(2, 128), torch.ones(1, 3, 2, 2), torch.ones(2, 1, dtype=torch.long)


def parameters(module):
    return sum(parameter.numel() for parameter in module.parameters())


def facts(source, example=None):
    found = summarize(source, example_input=example).to_dict()
    return found["statuses"], found["parameters"]


def saved(program, folder):
    torch.export.save(program, folder / "m.pt2")
    return folder / "m.pt2"


class Dense(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(128, 64), nn.Linear(64, 32)

    def forward(self, x):
        return self.second(self.first(x).relu())


class Convolving(nn.Module):
    def __init__(self):
        super().__init__()
        self.enter, self.leave = ao.QuantStub(), ao.DeQuantStub()
        self.conv, self.relu, self.head = nn.Conv2d(3, 4, 1), nn.ReLU(), nn.Linear(16, 8)
        self.norm, self.sum = nn.LayerNorm(8), torch.ao.nn.quantized.FloatFunctional()

    def forward(self, x):
        y = self.relu(self.conv(self.enter(x)))
        return self.leave(self.norm(self.head(self.sum.add(y, y).flatten(1))))


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.lstm = nn.Embedding(10, 8), nn.LSTM(8, 8)
        self.cell, self.head = nn.GRUCell(8, 8), nn.Linear(8, 4)

    def forward(self, x):
        return self.head(self.cell(self.lstm(self.table(x))[0][0]))


class Calling(nn.Module):
    def __init__(self, function, *tensors):
        super().__init__()
        self.function = function
        for at, tensor in enumerate(tensors):
            self.register_buffer(f"held_{at}", tensor)

    def forward(self, x):
        return self.function(x, *self.buffers())


def by_torchao(recipe):
    import torchao.quantization as tao

    model = Dense().eval()
    if recipe == "nf4":
        for layer in model.children():
            layer.weight = nn.Parameter(tao.to_nf4(layer.weight.detach(), 64, 2), requires_grad=False)
        return model
    configs = {
        "int8": tao.Int8WeightOnlyConfig(),
        "int8 dynamic": tao.Int8DynamicActivationInt8WeightConfig(),
        "int4": tao.IntxWeightOnlyConfig(torch.int4, tao.PerGroup(32)),
        "int3 dynamic": tao.Int8DynamicActivationIntxWeightConfig(torch.int3, tao.PerGroup(32)),
        "float8": tao.Float8WeightOnlyConfig(),
    }
    tao.quantize_(model, configs[recipe])
    return model


@newest
@pytest.mark.parametrize(
    ("recipe", "status"),
    [
        ("int8", "W8"),
        ("int8 dynamic", "W8A8"),
        ("int4", "W4 g32"),
        ("int3 dynamic", "W3A8 g32"),
        ("float8", "FP8"),
        ("nf4", "W4 g64"),
    ],
)
def test_torchao_has_one_status_as_module_program_and_file(recipe, status, tmp_path):
    model, expected = by_torchao(recipe), ({status: 2}, parameters(Dense()))
    program = torch.export.export(model, (ROWS,))
    assert facts(model, ROWS) == expected
    assert facts(torch.fx.symbolic_trace(model)) == expected
    assert facts(program) == expected
    assert facts(saved(program, tmp_path)) == expected
    assert not diff(program, tmp_path / "m.pt2")


def eager():
    model = Convolving().eval()
    model.qconfig = ao.get_default_qconfig()
    prepared = ao.prepare(model)
    prepared(torch.randn(IMAGE.shape))
    return ao.convert(prepared)


def by_fx(convert=quantize_fx.convert_fx):
    prepared = quantize_fx.prepare_fx(Convolving().eval(), ao.get_default_qconfig_mapping(), (IMAGE,))
    prepared(torch.randn(IMAGE.shape))
    return convert(prepared)


def reference():
    return by_fx(quantize_fx.convert_to_reference_fx)


def traced_reference():
    return nn.Sequential(reference())


@pytest.mark.parametrize("build", [eager, by_fx, reference, traced_reference])
def test_static_quantization_of_torch_ao(build):
    assert facts(build(), IMAGE) == ({"W8A8": 2}, parameters(Convolving()))


def test_dynamic_quantization_of_torch_ao():
    configs = dict.fromkeys((nn.LSTM, nn.GRUCell, nn.Linear), ao.default_dynamic_qconfig)
    model = ao.quantize_dynamic(Recurrent().eval(), {nn.Embedding: ao.float_qparams_weight_only_qconfig, **configs})
    assert facts(model, TOKENS) == ({"W8": 1, "W8A8": 3}, parameters(Recurrent()))


def test_weights_that_are_packed_as_f16_are_float():
    model = ao.quantize_dynamic(Dense().eval(), dtype=torch.float16)
    assert facts(model, ROWS) == ({"float": 2}, parameters(Dense()))


def by_pt2e():
    from executorch.backends.xnnpack.quantizer import xnnpack_quantizer as xnnpack
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

    quantizer = xnnpack.XNNPACKQuantizer().set_global(xnnpack.get_symmetric_quantization_config(is_per_channel=True))
    prepared = prepare_pt2e(torch.export.export(Dense().eval(), (ROWS,)).module(), quantizer)
    prepared(torch.randn(ROWS.shape))
    return torch.export.export(convert_pt2e(prepared), (ROWS,))


@pytest.mark.parametrize(
    ("build", "example"),
    [
        *[(build, IMAGE) for build in (eager, by_fx, reference, traced_reference)],
        pytest.param(by_pt2e, None, marks=newest),
        pytest.param(lambda: by_torchao("int4"), ROWS, marks=newest),
    ],
)
def test_other_weights_and_another_calibration_give_the_same_bytes(build, example, export):
    first, second = build(), build()
    for options in {}, {"fold": False, "include_fq_params": True}:
        files = [export(model, example_input=example, **options) for model in (first, second)]
        assert files[0].read_text() == files[1].read_text()


@newest
def test_calibrated_program_equals_its_file(tmp_path):
    program = by_pt2e()
    assert not diff(program, saved(program, tmp_path))


@newest
def test_planned_memory_hides_no_weight():
    from executorch.exir import to_edge

    program = to_edge(torch.export.export(Dense().eval(), (ROWS,))).to_executorch()
    assert facts(program) == ({"float": 2}, parameters(Dense()))


@pytest.mark.parametrize("layer", [nn.RNN, nn.GRU, nn.LSTM, nn.RNNCell, nn.GRUCell, nn.LSTMCell])
def test_recurrent_layer_has_a_status(layer, tmp_path):
    model = layer(128, 4)
    # PyTorch 2.9 exports a whole RNN only in strict mode: the other refuses the layer's own list of weights.
    program = torch.export.export(model, (ROWS,), strict=torch.__version__ < "2.10")
    assert facts(saved(program, tmp_path)) == ({"float": 1}, parameters(model))


def integers(*shape, dtype=torch.int8):
    return torch.ones(shape, dtype=dtype)


@pytest.mark.parametrize(
    ("function", "held", "status"),
    [
        (lambda x, w: torch._int_mm(x.to(torch.int8), w), [integers(128, 16)], "W8A8"),
        (lambda *given: torch._weight_int8pack_mm(*given), [integers(16, 128), torch.ones(16)], "W8"),
        pytest.param(
            lambda x, w, scales: torch._weight_int4pack_mm_for_cpu(x, w, 32, scales),
            [integers(16, 64, dtype=torch.uint8), torch.ones(4, 16, 2)],
            "W4 g32",
            marks=newest,
        ),
    ],
)
def test_product_with_integer_weights(function, held, status, tmp_path):
    program = torch.export.export(Calling(function, *held), (ROWS,))
    assert facts(saved(program, tmp_path)) == ({status: 1}, 16 * 128)


@newest
@pytest.mark.parametrize(("name", "bits"), [("embedding_byte", 8), ("embedding_4bit", 4), ("embedding_2bit", 2)])
def test_packed_table_of_executorch(name, bits, tmp_path):
    import executorch.exir.passes._quant_patterns_and_replacements  # noqa: F401 - defines the operators

    def look_up(tokens, table, scales):
        half = 2 ** (bits - 1)
        return getattr(torch.ops.quantized_decomposed, name)(table, scales, None, -half, half - 1, tokens)

    table = integers(10, 32 * bits // 8, dtype=torch.int8 if bits == 8 else torch.uint8)
    program = torch.export.export(Calling(look_up, table, torch.ones(10, 2)), (TOKENS[0],))
    assert facts(saved(program, tmp_path)) == ({f"W{bits} g16": 1}, 10 * 32)


@newest
@pytest.mark.parametrize("form", ["FQ_LORA", "FQ_LORA_NLS"])
@pytest.mark.parametrize("mode", ["INT4_SYM", "INT4_ASYM"])
def test_quantizer_with_an_adapter(form, mode):
    import nncf

    model = nncf.compress_weights(
        Dense().eval(),
        mode=nncf.CompressWeightsMode[mode],
        group_size=32,
        all_layers=True,
        dataset=nncf.Dataset([ROWS]),
        compression_format=nncf.CompressionFormat[form],
        advanced_parameters=nncf.AdvancedCompressionParameters(lora_adapter_rank=4),
    )
    assert facts(model, ROWS) == ({"W4 g32": 2}, parameters(Dense()))
