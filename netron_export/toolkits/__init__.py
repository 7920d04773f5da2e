"""The quantizers. Each module knows one's work, its names and its settings, and ``TOOLKITS`` has a line for it."""

from __future__ import annotations

from netron_export.support import plugins
from netron_export.toolkits import litert, nncf, onnxruntime, pt2e, torchao
from netron_export.toolkits.base import Quantization, Toolkit

TOOLKITS: tuple[Toolkit, ...] = (
    litert.Static(),
    litert.Dynamic(),
    litert.WeightOnly(),
    torchao.Quantize(),
    pt2e.Xnnpack(),
    pt2e.X86Inductor(),
    pt2e.Pt2e(),
    onnxruntime.NBits(),
    onnxruntime.Dynamic(),
    onnxruntime.Static(),
    nncf.Quantize(),
    nncf.CompressWeights(),
    onnxruntime.Float16(),
)


def all_toolkits() -> list[Toolkit]:
    """Return other packages' toolkits, and then ours."""
    return [*[plugins.load(plugins.TOOLKITS, name)() for name in plugins.names(plugins.TOOLKITS)], *TOOLKITS]


def toolkit_of(models: Quantization) -> Toolkit:
    """Return the first toolkit that knows its work in the candidate."""
    return next((toolkit for toolkit in all_toolkits() if toolkit.made(models)), Toolkit())


def stand_in_for(models: Quantization) -> Toolkit | None:
    return next((toolkit for toolkit in all_toolkits() if toolkit.could_make(models)), None)
