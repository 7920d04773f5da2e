"""Take microsoft/resnet-50 from Hugging Face, convert it, quantize it with NNCF, and export it for Netron.

Needs: pip install openvino nncf torch transformers
"""

from __future__ import annotations

import sys
from pathlib import Path

import nncf
import openvino as ov
import torch
from transformers import ResNetForImageClassification

from netron_export import save_for_netron, summarize


def main(folder: Path) -> None:
    model = ResNetForImageClassification.from_pretrained("microsoft/resnet-50").eval()
    # Noise is enough to place the quantizers. For accuracy, calibrate on a few hundred real images.
    images = torch.randn(4, 1, 3, 224, 224, generator=torch.Generator().manual_seed(0))
    converted = ov.convert_model(model, example_input=images[0], input=[1, 3, 224, 224])
    quantized = nncf.quantize(converted, nncf.Dataset(list(images.numpy())), subset_size=len(images))
    folder.mkdir(parents=True, exist_ok=True)
    save_for_netron(quantized, folder / "resnet50_int8.xml")
    print(summarize(quantized))
    print(f"\nWrote {folder / 'resnet50_int8.xml'}")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "out"))
