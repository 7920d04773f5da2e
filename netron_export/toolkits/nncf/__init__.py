"""NNCF's ``quantize`` and ``compress_weights``."""

from netron_export.toolkits.nncf.compress_weights import CompressWeights
from netron_export.toolkits.nncf.quantize import Quantize

__all__ = ["CompressWeights", "Quantize"]
