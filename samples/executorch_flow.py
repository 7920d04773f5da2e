"""Take a model through ExecuTorch: quantize it, see what that costs, lower it, and hold the .pte against a gate.

Needs: pip install torch torchao executorch
"""

from __future__ import annotations

import argparse
import copy
import sys
from pathlib import Path
from typing import Any

import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.backends.xnnpack.quantizer.xnnpack_quantizer import XNNPACKQuantizer, get_symmetric_quantization_config
from executorch.exir import to_edge, to_edge_transform_and_lower
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

import netron_export


class Net(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first = torch.nn.Conv2d(3, 8, 3)
        self.second = torch.nn.Conv2d(8, 8, 3)
        self.third = torch.nn.Conv2d(8, 4, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = self.second(torch.relu(self.first(x)))
        # XNNPACK has no cumulative sum, so the model falls into two partitions.
        return self.third(torch.cumsum(x, 1))


def quantize(model: torch.nn.Module, samples: list[torch.Tensor]) -> torch.nn.Module:
    quantizer = XNNPACKQuantizer().set_global(get_symmetric_quantization_config(is_per_channel=True))
    prepared = prepare_pt2e(torch.export.export(model, (samples[0],)).module(), quantizer)
    for sample in samples:
        prepared(sample)
    return convert_pt2e(prepared)


def stages(quantized: torch.nn.Module, example: torch.Tensor) -> dict[str, Any]:
    program = torch.export.export(quantized, (example,))
    partitioned = XnnpackPartitioner().partition(to_edge(copy.deepcopy(program)).exported_program())
    lowered = to_edge_transform_and_lower(copy.deepcopy(program), partitioner=[XnnpackPartitioner()])
    return {"quantized": program, "partitioned": partitioned, "lowered": lowered}


def model_and_samples() -> tuple[Net, list[torch.Tensor]]:
    torch.manual_seed(0)
    return Net().eval(), [torch.randn(1, 3, 16, 16) for _ in range(8)]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--visualize", choices=("show", "store"), default="store", help="show writes no files")
    parser.add_argument("--out", type=Path, default=Path("out"), help="the folder for model.pte and the pictures")
    args = parser.parse_args()

    model, samples = model_and_samples()
    quantized = quantize(model, samples)
    print(netron_export.blame(model, quantized, samples, trials=False), end="\n\n")

    programs = stages(quantized, samples[0])
    # Without partitions, `partitions` gives just the QDQ clusters.
    if args.visualize == "show":
        for program in programs.values():
            netron_export.show(program, group="partitions")
        return 0
    args.out.mkdir(parents=True, exist_ok=True)
    for name, program in programs.items():
        netron_export.save(program, args.out / f"{name}.xml", group="partitions")
        print(f"Wrote {args.out / name}.xml")

    shipped = args.out / "model.pte"
    shipped.write_bytes(programs["lowered"].to_executorch().buffer)
    print(f"Wrote {shipped}", end="\n\n")
    changes = netron_export.diff(quantized, shipped, only_quantization=True)
    verdict = netron_export.check(shipped, no_float=True, delegated=True, allow="cumsum")
    print(changes, verdict, sep="\n\n")
    return 0 if verdict and not changes else 1


if __name__ == "__main__":
    sys.exit(main())
