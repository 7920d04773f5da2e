"""Take a model through ExecuTorch, and look at it quantized, partitioned and lowered.

Needs: pip install torch torchao executorch
"""

from __future__ import annotations

import argparse
import copy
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


def stages() -> dict[str, Any]:
    example = (torch.randn(1, 3, 16, 16),)
    quantizer = XNNPACKQuantizer().set_global(get_symmetric_quantization_config(is_per_channel=True))
    prepared = prepare_pt2e(torch.export.export(Net().eval(), example).module(), quantizer)
    prepared(*example)
    quantized = torch.export.export(convert_pt2e(prepared), example)
    partitioned = XnnpackPartitioner().partition(to_edge(copy.deepcopy(quantized)).exported_program())
    lowered = to_edge_transform_and_lower(copy.deepcopy(quantized), partitioner=[XnnpackPartitioner()])
    return {"quantized": quantized, "partitioned": partitioned, "lowered": lowered}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--visualize", choices=("show", "store"), default="store")
    parser.add_argument("--out", type=Path, default=Path("out"), help="the folder for --visualize=store")
    args = parser.parse_args()
    for name, program in stages().items():
        # Without partitions, `partitions` gives just the QDQ clusters.
        if args.visualize == "show":
            netron_export.show(program, group="partitions")
        else:
            args.out.mkdir(parents=True, exist_ok=True)
            netron_export.save(program, args.out / f"{name}.xml", group="partitions")
            print(f"Wrote {args.out / name}.xml")


if __name__ == "__main__":
    main()
