"""Small PyTorch models with planted faults, and the real ways from them to a quantized one and to a ``.pte``."""

import copy

import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.backends.xnnpack.quantizer.xnnpack_quantizer import XNNPACKQuantizer, get_symmetric_quantization_config
from executorch.exir import to_edge_transform_and_lower
from executorch.runtime import Runtime
from torch import nn
from torchao.quantization import quantize_
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

from netron_export import blame


def untried(*arguments, **options):
    """Each trial exports the model again, which is slow."""
    return blame(*arguments, trials=False, **options)


class Cnn(nn.Module):
    """Channel 0 between ``inner`` and ``victim`` is ``outlier`` times as large, which changes no result."""

    def __init__(self, outlier=1.0):
        super().__init__()
        torch.manual_seed(0)
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1, bias=False), nn.BatchNorm2d(8), nn.ReLU(inplace=True))
        self.inner = nn.Sequential(nn.Conv2d(8, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(inplace=True))
        self.victim, self.last, self.head = nn.Conv2d(8, 8, 3, padding=1), nn.Conv2d(8, 16, 3), nn.Linear(16, 10)
        with torch.no_grad():
            for norm in self.stem[1], self.inner[1]:
                norm.running_mean.normal_(0, 0.1)
                norm.running_var.uniform_(0.05, 0.3)
            self.inner[1].weight[0] *= outlier
            self.victim.weight[:, 0] /= outlier
        self.eval()

    def forward(self, x):
        x = self.stem(x)
        y = self.victim(self.inner(x))
        y += x
        y = self.last(nn.functional.max_pool2d(y.relu_(), 2))
        return self.head(nn.functional.adaptive_avg_pool2d(y, 1).flatten(1))


class Mlp(nn.Module):
    """The same for the input of ``layers.3``."""

    def __init__(self, outlier=1.0):
        super().__init__()
        torch.manual_seed(0)
        steps = nn.Linear(64, 64), nn.GELU(), nn.LayerNorm(64), nn.Linear(64, 64), nn.Dropout(), nn.Tanh()
        self.layers = nn.Sequential(*steps, nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 64), nn.Linear(64, 16))
        with torch.no_grad():
            self.layers[2].weight[0] *= outlier
            self.layers[3].weight[:, 0] /= outlier
        self.eval()

    def forward(self, x):
        return self.layers(x)


def randoms(*shape, count=8):
    return list(torch.randn(count, *shape, generator=torch.Generator().manual_seed(1)))


def xnnpack(**settings):
    return XNNPACKQuantizer().set_global(get_symmetric_quantization_config(**settings))


def pt2e(model, samples, quantizer=None, **export):
    calls = [sample if isinstance(sample, tuple) else (sample,) for sample in samples]
    program = torch.export.export(copy.deepcopy(model), calls[0], **export)
    prepared = prepare_pt2e(program.module(), quantizer or xnnpack(is_per_channel=True))
    for call in calls:
        prepared(*call)
    return convert_pt2e(prepared)


def torchao(model, config, **options):
    twin = copy.deepcopy(model)
    quantize_(twin, config, **options)
    return twin


def on_executorch(module, sample):
    lowered = to_edge_transform_and_lower(torch.export.export(module, (sample,)), partitioner=[XnnpackPartitioner()])
    program = Runtime.get().load_program(lowered.to_executorch().buffer)
    method = program.load_method("forward")
    return lambda x, _alive=program: method.execute([x])[0].clone()


def db(model, other, samples):
    """Each sample counts alike."""
    with torch.no_grad():
        pairs = [(model(sample), other(sample)) for sample in samples]
    ratios = [(expected - actual).square().sum() / expected.square().sum() for expected, actual in pairs]
    return float(-10 * torch.log10(torch.stack(ratios).mean()))
