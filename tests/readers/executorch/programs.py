"""Small models as ExecuTorch writes them, each built once. Tests must not change them."""

import copy
from functools import cache

import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.backends.xnnpack.quantizer.xnnpack_quantizer import XNNPACKQuantizer, get_symmetric_quantization_config
from executorch.exir import EdgeCompileConfig, ExecutorchBackendConfig, to_edge_transform_and_lower
from torch import nn
from torchao.quantization import Int8DynamicActivationIntxWeightConfig, PerGroup, quantize_
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e


class Cnn(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(3, 8, 3, padding=1)
        self.depthwise = nn.Conv2d(8, 8, 3, padding=1, groups=8)
        self.head = nn.Linear(128, 4)

    def forward(self, x):
        x = torch.relu(self.stem(x))
        x = nn.functional.max_pool2d(x + self.depthwise(x), 2)
        return self.head(torch.cumsum(x, 1).flatten(1))


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.norm = nn.Embedding(20, 16), nn.LayerNorm(16)
        self.qkv, self.out = nn.Linear(16, 48), nn.Linear(16, 16, bias=False)

    def forward(self, tokens):
        x = self.table(tokens)
        query, key, value = self.qkv(self.norm(x)).chunk(3, -1)
        return x + nn.functional.gelu(self.out(torch.softmax(query @ key.transpose(1, 2), -1) @ value))


class Cached(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("cache", torch.zeros(4, 8))
        self.project = nn.Linear(8, 8).requires_grad_(False)

    def forward(self, x, position):
        self.cache.index_put_((position,), self.project(x))
        return torch.cond(x.sum() > 0, lambda y: y.sin(), lambda y: y.cos(), (self.cache.view(32) * 2,))


def mlp(hidden=64):
    return nn.Sequential(nn.Linear(64, hidden), nn.ReLU(), nn.Linear(hidden, 8)).eval()


def pt2e(model, example, **options):
    quantizer = XNNPACKQuantizer().set_global(get_symmetric_quantization_config(**options))
    prepared = prepare_pt2e(torch.export.export(model.eval(), example).module(), quantizer)
    prepared(*example)
    return torch.export.export(convert_pt2e(prepared), example)


def _grouped():
    model = mlp()
    quantize_(model, Int8DynamicActivationIntxWeightConfig(weight_dtype=torch.int4, weight_granularity=PerGroup(32)))
    return torch.export.export(model, ROW)


ROW = (torch.ones(1, 64),)
_PROGRAMS = {
    "cnn": lambda: pt2e(Cnn(), (torch.randn(1, 3, 8, 8),), is_per_channel=True),
    "block": lambda: pt2e(Block(), (torch.arange(6)[None],), is_per_channel=True, is_dynamic=True),
    "8da4w": _grouped,
    "per tensor": lambda: pt2e(mlp(), ROW),
    "half": lambda: torch.export.export(mlp().half(), (ROW[0].half(),)),
    "float": lambda: torch.export.export(mlp(), ROW),
    "cached": lambda: torch.export.export(Cached(), (torch.ones(1, 8), torch.tensor([0]))),
}


@cache
def program(name):
    torch.manual_seed(0)
    return _PROGRAMS[name]()


def written(programs, delegate=True, constant_methods=None, **options):
    edge = to_edge_transform_and_lower(
        copy.deepcopy(programs),
        partitioner=[XnnpackPartitioner()] if delegate else None,
        constant_methods=constant_methods,
        compile_config=EdgeCompileConfig(_check_ir_validity=False),
    )
    return edge.to_executorch(ExecutorchBackendConfig(**options))


@cache
def content(name, delegate=True, **options):
    return written(program(name), delegate, **options).buffer


@cache
def several_methods():
    methods = {"encode": program("8da4w"), "decode": program("float")}
    return written(methods, constant_methods={"get_max_seq_len": 128, "get_scale": 0.123456}).buffer
