"""One record for each quantizer: how its work is known, and how it is told to leave a layer out."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple

from netron_export.accuracy import remedies
from netron_export.accuracy.findings import MODULE_FILTER, NODE_FILTER, Setting
from netron_export.accuracy.remedies import Clues, Fault, Remedy
from netron_export.accuracy.splice import Owners, owners_of, producers_of
from netron_export.accuracy.twins import HALVES, Twins
from netron_export.graph import notes
from netron_export.graph.desc import NodeDesc, has_weights, source_type, walk
from netron_export.running.base import Runtime, Side


def _module_name(node: NodeDesc) -> str:
    return node.notes.get(notes.MODULE, "")


def _own_name(node: NodeDesc) -> str:
    return node.name


def _name_after_splitting(node: NodeDesc) -> str:
    """It turns a Gemm into a MatMul and an Add first, and hears only that MatMul's name."""
    is_split = node.node_type == "FullyConnected" and all(
        float(node.attrs.get(key, 1)) == 1 for key in ("alpha", "beta")
    )
    return f"{node.name}_MatMul" if is_split and node.attrs.get("transA", "0") == "0" else node.name


class Toolkit(NamedTuple):
    name: str | None
    keyword: str
    made: Callable[[Clues], bool]
    name_of: Callable[[NodeDesc], str] = _own_name
    owners: Callable[[Twins], Owners] = lambda _: {}
    """Tells which layers must all be left out before a tensor is no longer quantized."""
    remedies: Mapping[str, Remedy] = {}
    """By cause."""
    call: str = "{name}(..., {code})"
    needs_owners: bool = False
    """Its back end has no kernel for a quantized layer whose result is not quantized."""
    filtered_types: tuple[str, ...] = ()
    """Those that a new filter would quantize, unless it names them."""

    def left_out_of(self, twins: Twins) -> list[str]:
        names = []
        for node in twins.quantized.analysed.values():
            is_float = has_weights(node) and not (node.status and node.status.weight_bits)
            if is_float and node.node_type in self.filtered_types:
                names.append(self.name_of(node))
        return list(dict.fromkeys(names))

    def setting_for(self, fault: Fault) -> Setting:
        if self.name is None:
            return Setting("", "The model does not say which toolkit made it. See the advice.")
        setting = self.remedies[fault.cause](fault) if fault.cause in self.remedies else None
        if setting is None:
            return Setting("", f"{self.name} has no further setting for this. A repair may help: see the advice.")
        return setting._replace(code=setting.code and self.call.format(name=self.name, code=setting.code))


def _by_nncf_quantize(clues: Clues) -> bool:
    return clues.has_recipe("quantization") or clues.has_name(r"^QuantizeLinear_.*_\d+$|/fq_(input|output)")


def _by_compress_weights(clues: Clues) -> bool:
    in_onnx = clues.producer != "onnx.quantize" and clues.has_name("_compressed_matmul$|_DequantizeLinear$")
    return clues.has_recipe("weight_compression") or (clues.is_onnx and in_onnx)


def _by_nbits(clues: Clues) -> bool:
    return clues.is_onnx and clues.has_name("_Q[248]$")


def _by_quantize_dynamic(clues: Clues) -> bool:
    is_dynamic = "DynamicQuantizeLinear" in clues.types or "DynamicQuantizeLSTM" in clues.types
    return clues.is_onnx and is_dynamic


def _by_quantize_static(clues: Clues) -> bool:
    return clues.is_onnx and clues.producer == "onnx.quantize"


def _by_float16_converter(clues: Clues) -> bool:
    return clues.is_onnx and clues.only_halves


NBITS = Toolkit("MatMulNBitsQuantizer", "nodes_to_exclude", _by_nbits, remedies=remedies.OF_NBITS)
DYNAMIC = Toolkit(
    "quantize_dynamic", "nodes_to_exclude", _by_quantize_dynamic, _name_after_splitting, remedies=remedies.OF_DYNAMIC
)
STATIC = Toolkit(
    "quantize_static", "nodes_to_exclude", _by_quantize_static, owners=owners_of, remedies=remedies.OF_STATIC
)
NNCF = Toolkit("nncf.quantize", "ignored_scope", _by_nncf_quantize, remedies=remedies.OF_NNCF)
COMPRESS = Toolkit("nncf.compress_weights", "ignored_scope", _by_compress_weights, remedies=remedies.OF_COMPRESS)
FLOAT16 = Toolkit("convert_float_to_float16", "node_block_list", _by_float16_converter, remedies=remedies.OF_FLOAT16)
TORCHAO = Toolkit(
    "quantize_",
    MODULE_FILTER,
    lambda clues: clues.producer == "torchao",
    _module_name,
    remedies=remedies.OF_TORCHAO,
    filtered_types=("FullyConnected",),
)
PT2E = Toolkit(
    "XNNPACKQuantizer",
    NODE_FILTER,
    lambda clues: clues.runtime == "PyTorch" and "DequantizeLinear" in clues.types,
    owners=producers_of,
    remedies=remedies.OF_PT2E,
    call="{name}().{code}",
    needs_owners=True,
    filtered_types=("FullyConnected", "Convolution", "Deconvolution"),
)
UNKNOWN = Toolkit(None, "ignored_scope", bool)
_TOOLKITS = TORCHAO, PT2E, NBITS, DYNAMIC, STATIC, NNCF, COMPRESS, FLOAT16, UNKNOWN


def clues_of(runtime: Runtime, twins: Twins) -> Clues:
    graph = runtime.graphs[1]
    plain = [twins.original.analysed[layer.nodes[Side.ORIGINAL]] for layer in twins.layers]
    return Clues(
        runtime=runtime.name,
        producer=runtime.producer,
        recipe=graph.recipe,
        advanced_options=runtime.advanced_options,
        types=frozenset(node.node_type for node in walk(graph)),
        names=[node.name for node in walk(graph)],
        only_halves=bool(twins.layers) and all(layer.status in HALVES for layer in twins.layers),
        layers=[twins.quantized.analysed[layer.nodes[Side.QUANTIZED]] for layer in twins.layers],
        float_types=[source_type(node) for node in plain if has_weights(node)],
        has_nameless=any(getattr(node.source, "name", None) == "" for node in plain),
    )


def toolkit_of(runtime: Runtime, twins: Twins) -> Toolkit:
    clues = clues_of(runtime, twins)
    return next(toolkit for toolkit in _TOOLKITS if toolkit.made(clues))
