"""See what a quantized model looks like: small topology-only files that Netron opens at once."""

# Each name is imported when it is first used, so that the command can catch Ctrl-C from its first moment.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from netron_export.api import (
        blame,
        check,
        diff,
        get_graph_desc,
        load,
        profile,
        save,
        save_for_netron,
        show,
        summarize,
        tune,
    )
    from netron_export.errors import ExportError
    from netron_export.graph.desc import EdgeDesc, GraphDesc, NodeDesc, PortDesc, Tags
    from netron_export.graph.dtypes import convert_nncf_dtype_to_ov_dtype
    from netron_export.pipeline.options import GET_ATTRIBUTES_FN_TYPE
    from netron_export.reports.blame.report import Blame
    from netron_export.reports.check.report import Check
    from netron_export.reports.diff.report import Diff
    from netron_export.reports.summary.report import Summary
    from netron_export.reports.tuning import Tuning

__version__ = "4.0.0"

__all__ = [
    "GET_ATTRIBUTES_FN_TYPE",
    "Blame",
    "Check",
    "Diff",
    "EdgeDesc",
    "ExportError",
    "GraphDesc",
    "NodeDesc",
    "PortDesc",
    "Summary",
    "Tags",
    "Tuning",
    "blame",
    "check",
    "convert_nncf_dtype_to_ov_dtype",
    "diff",
    "get_graph_desc",
    "load",
    "profile",
    "save",
    "save_for_netron",
    "show",
    "summarize",
    "tune",
]

_HOMES = {
    "api": "Blame Check Diff Summary Tuning blame check diff get_graph_desc load profile save save_for_netron show "
    "summarize tune",
    "errors": "ExportError",
    "graph.desc": "EdgeDesc GraphDesc NodeDesc PortDesc Tags",
    "graph.dtypes": "convert_nncf_dtype_to_ov_dtype",
    "pipeline.options": "GET_ATTRIBUTES_FN_TYPE",
}


def __getattr__(name: str) -> object:
    from importlib import import_module

    for home, names in _HOMES.items():
        if name in names.split():
            return getattr(import_module(f"{__name__}.{home}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
