"""The quantizers. Each module knows one's work, its names and its settings, and ``TOOLKITS`` has a line for it."""

from __future__ import annotations

from netron_export.support import plugins
from netron_export.toolkits import nncf, onnxruntime, pt2e, torchao
from netron_export.toolkits.base import Quantization, Toolkit

TOOLKITS: tuple[Toolkit, ...] = (
    torchao.Quantize(),
    pt2e.Pt2e(),
    onnxruntime.NBits(),
    onnxruntime.Dynamic(),
    onnxruntime.Static(),
    nncf.Quantize(),
    nncf.CompressWeights(),
    onnxruntime.Float16(),
)


def toolkit_of(models: Quantization) -> Toolkit:
    """Return the first toolkit that knows its work in the candidate. Other packages' are asked first."""
    added = [plugins.load(plugins.TOOLKITS, name)() for name in plugins.names(plugins.TOOLKITS)]
    return next((toolkit for toolkit in (*added, *TOOLKITS) if toolkit.made(models)), Toolkit())
