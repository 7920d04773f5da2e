"""One real PyTorch model in every form that the frameworks give it, each built once. Tests must not change them."""

import copy
import io
from functools import cache

import nncf
import onnx
import openvino as ov
import torch
from torch import nn

from tests.zoo import build_graph

EXAMPLE = torch.randn(1, 3, 8, 8, generator=torch.Generator().manual_seed(0))
LAYERS = 6  # with weights


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(32)
        self.mlp = nn.Sequential(nn.Linear(32, 64), nn.GELU(), nn.Linear(64, 32))

    def forward(self, x):
        return x + self.mlp(self.norm(x))


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(3, 32, 3, stride=2)
        self.blocks = nn.ModuleList([Block(), Block()])
        self.head = nn.Linear(32, 16)

    def forward(self, x):
        x = torch.relu(self.stem(x)).flatten(2).transpose(1, 2)
        for block in self.blocks:
            x = block(x)
        return self.head(x.mean(1))


def module():
    torch.manual_seed(0)
    return Net().eval()


def program():
    return torch.export.export(module(), (EXAMPLE,))


def to_onnx(model, example, dynamo=False, **options):
    if dynamo:
        return torch.onnx.export(model, example, dynamo=True, verbose=False, input_names=["x"], **options).model_proto
    buffer = io.BytesIO()
    torch.onnx.export(model, example, buffer, dynamo=False, input_names=["x"], **options)
    return onnx.load_from_string(buffer.getvalue())


def float_model(backend):
    return {
        "openvino": lambda: ov.convert_model(module(), example_input=EXAMPLE),
        "onnx": lambda: to_onnx(module(), (EXAMPLE,)),
        "onnx-dynamo": lambda: to_onnx(module(), (EXAMPLE,), dynamo=True),
        "torch": module,
        "fx": lambda: program().module(),
    }[backend]()


def dataset(backend):
    return nncf.Dataset([{"x": EXAMPLE.numpy()} if backend.startswith(("onnx", "openvino")) else EXAMPLE])


def quantize(backend, model=None, **options):
    return nncf.quantize(model or float_model(backend), dataset(backend), subset_size=1, **options)


quantized = cache(quantize)


@cache
def compressed(backend, mode):
    options = {} if mode.startswith("INT8") else {"group_size": 16, "all_layers": True}
    data = dataset(backend) if backend == "torch" else None
    return nncf.compress_weights(float_model(backend), mode=nncf.CompressWeightsMode[mode], dataset=data, **options)


def options_for(backend):
    return {"example_input": EXAMPLE} if backend == "torch" else {}


def nncf_graph(backend, model):
    # NNCF changes the ONNX model that it is given.
    return build_graph(copy.deepcopy(model) if backend.startswith("onnx") else model, **options_for(backend))


@cache
def executorch_stages():
    from samples.executorch_flow import model_and_samples, quantize, stages

    model, samples = model_and_samples()
    return stages(quantize(model, samples), samples[0])


def llama(layers, width=64):
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = {"hidden_size": width, "intermediate_size": 2 * width, "num_attention_heads": 4, "num_key_value_heads": 2}
    return LlamaForCausalLM(LlamaConfig(vocab_size=128, num_hidden_layers=layers, use_cache=False, **sizes)).eval()


def bert(layers):
    from transformers import BertConfig, BertModel

    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2}
    return BertModel(BertConfig(vocab_size=128, num_hidden_layers=layers, **sizes)).eval()


class _FirstOutput(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, input_ids, attention_mask):
        return self.model(input_ids=input_ids, attention_mask=attention_mask)[0]


def convert_text_model(model):
    tokens = torch.ones(2, 6, dtype=torch.long)
    return ov.convert_model(
        _FirstOutput(model).eval(), example_input={"input_ids": tokens, "attention_mask": tokens.clone()}
    )


@cache
def llama_int4(layers=18, width=64, **options):
    converted = convert_text_model(llama(layers, width))
    return nncf.compress_weights(converted, mode=nncf.CompressWeightsMode.INT4_ASYM, group_size=width // 2, **options)


class _Unit(nn.Module):
    act = nn.SiLU()  # one object for the whole network, as in Ultralytics' models

    def __init__(self, channels):
        super().__init__()
        self.conv, self.act = nn.Conv2d(channels, 4, 1), self.act

    def forward(self, x):
        return self.act(self.conv(x))


class _Bottleneck(nn.Module):
    def __init__(self, depth):
        super().__init__()
        self.cv1, self.m = _Unit(8), nn.Sequential(*[_Unit(4) for _ in range(depth)])

    def forward(self, x):
        return self.m(self.cv1(x))


class Detector(nn.Module):
    """Twenty numbered modules, of which every second also takes the output of an earlier one."""

    def __init__(self):
        super().__init__()
        self.model = nn.ModuleList([_Bottleneck(1 + at % 3) if at % 2 else _Unit(4) for at in range(20)])

    def forward(self, x):
        outputs = [x]
        for at, module in enumerate(self.model):
            outputs.append(module(torch.cat([outputs[-1], outputs[at // 2]], 1) if at % 2 else outputs[-1]))
        return outputs[-1]
