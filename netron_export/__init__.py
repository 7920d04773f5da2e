"""See what a quantized model looks like: small topology-only files that Netron opens at once."""

from netron_export.api import blame, diff, get_graph_desc, load, save, save_for_netron, summarize
from netron_export.errors import ExportError
from netron_export.graph.desc import EdgeDesc, GraphDesc, NodeDesc, PortDesc, Tags
from netron_export.graph.dtypes import convert_nncf_dtype_to_ov_dtype
from netron_export.notebook import show
from netron_export.options import GET_ATTRIBUTES_FN_TYPE
from netron_export.reports.blame.report import Blame
from netron_export.reports.diff.report import Diff
from netron_export.reports.summary.report import Summary

__version__ = "1.0.0"

__all__ = [
    "GET_ATTRIBUTES_FN_TYPE",
    "Blame",
    "Diff",
    "EdgeDesc",
    "ExportError",
    "GraphDesc",
    "NodeDesc",
    "PortDesc",
    "Summary",
    "Tags",
    "blame",
    "convert_nncf_dtype_to_ov_dtype",
    "diff",
    "get_graph_desc",
    "load",
    "save",
    "save_for_netron",
    "show",
    "summarize",
]
