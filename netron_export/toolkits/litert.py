"""Google's ``ai-edge-quantizer``, which also stands in for TensorFlow's converter."""

from __future__ import annotations

import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from netron_export.backends.base import Backend
from netron_export.graph.desc import NodeDesc
from netron_export.toolkits.base import (
    ANY_CAUSE,
    CLIPPING,
    INPUTS,
    LIKE_THESE,
    Fault,
    Quantization,
    QuantizedLayer,
    Setting,
    Toolkit,
)
from netron_export.toolkits.recipe import Excluded, Name, Recipe, arguments_source, function_source, list_lines, source

# These keys of a recipe are no arguments of the quantizer's, but lines of the code.
_IN_FLOAT, _BY_LAYER, _FLOAT_ENDS, _SIGNATURE, _MIN_MAX = _OWN_KEYS = (
    "in_float", "by_layer", "float_ends", "signature", "min_max",
)  # fmt: skip
_BLOCKS = 32, 64, 128, 256
_QUANTIZERS = "QUANTIZE", "DEQUANTIZE"

_WITH_SIGNATURE = """
# The quantizer calibrates through a signature, and reads only the newer field of an operator's code.
content = flatbuffer_utils.read_model(str(model))
graph, signature = content.subgraphs[0], schema.SignatureDefT()
signature.signatureKey = b"serving_default"
signature.inputs = [schema.TensorMapT(graph.tensors[at].name, at) for at in graph.inputs]
signature.outputs = [schema.TensorMapT(graph.tensors[at].name, at) for at in graph.outputs]
content.signatureDefs = [signature]
for code in content.operatorCodes:
    code.builtinCode = max(code.builtinCode, code.deprecatedBuiltinCode)
model = bytes(flatbuffer_utils.convert_object_to_bytearray(content))
"""
_OVER_ALL_SAMPLES = """
manager = RecipeManager()
manager.load_quantization_recipe(quantizer.get_quantization_recipe())
calibrator = Calibrator(model, qsv_update_func=min_max_update)
calibrator.calibrate({{{signature}: samples}}, manager)
ranges = calibrator.get_model_qsvs()
"""
_LEAVE_OUT = """
for name in in_float:
    quantizer.update_quantization_recipe(f"^{re.escape(name)};$", "*", algorithm_key="no_quantize")
"""


def _granularity(name: str) -> Name:
    return Name(f"QuantGranularity.{name}", "ai_edge_quantizer.qtyping")


_BY_TENSOR, _BY_CHANNEL, _SMALLEST_BLOCKS = map(_granularity, ("TENSORWISE", "CHANNELWISE", "BLOCKWISE_32"))


def _file(backend: Backend) -> Any:
    """Return a TFLite model as its backend has parsed it, or None for any other."""
    return getattr(backend, "file", None) if backend.runtime == "LiteRT" else None


def _scope(operator: Any) -> str:
    return ";".join(tensor.name for tensor in operator.outputs if tensor.name)


def _signature(reference: Backend) -> dict[str, Any]:
    signature = _file(reference).signature
    return {_SIGNATURE: signature.signatureKey.decode(errors="replace")} if signature else {}


def _is_by_this_quantizer(models: Quantization) -> bool:
    """It leaves no mark. But it keeps every tensor in its place, and the metadata, and a converter writes both anew."""
    before, after = _file(models.reference), _file(models.candidate)
    first, second = ([tensor.name for tensor in one.table.subgraphs[0].tensors] for one in (before, after))
    is_same_record = (before.metadata, before.table.description) == (after.metadata, after.table.description)
    return is_same_record and second[: len(first)] == first


def _kind_of(models: Quantization) -> type[Toolkit] | None:
    if not _file(models.candidate) or not any(layer.scheme for layer in models.layers):
        return None
    if any(layer.input_bits and not layer.is_dynamic for layer in models.layers):
        return Static
    return Dynamic if any(layer.is_dynamic for layer in models.layers) else WeightOnly


def _arguments(recipe: Recipe) -> dict[str, Any]:
    return {key: value for key, value in recipe.items() if key not in _OWN_KEYS}


def _listed(names: Sequence[str]) -> str:
    return "\n".join(list_lines("in_float", names))


class _LiteRt(Toolkit):
    name: str
    package, keyword, may_calibrate = "ai-edge-quantizer", _IN_FLOAT, False
    bits, granularity = "num_bits", "granularity"
    """Its arguments for the weights."""

    def made(self, models: Quantization) -> bool:
        return self.could_make(models) and _is_by_this_quantizer(models)

    def could_make(self, models: Quantization) -> bool:
        return _kind_of(models) is type(self)

    def layer_name(self, node: NodeDesc) -> str:
        return ";".join(port.name for port in node.outputs if port.name) or node.name

    def _weights(self, layer: QuantizedLayer) -> tuple[int, Name]:
        assert layer.scheme is not None
        if layer.scheme.group_size in _BLOCKS:
            return layer.scheme.bits, _granularity(f"BLOCKWISE_{layer.scheme.group_size}")
        has_one_channel = layer.reference.outputs[0].shape[-1:] in ([1], (1,))
        return layer.scheme.bits, _BY_TENSOR if layer.scheme.per_tensor and not has_one_channel else _BY_CHANNEL

    def recipe(self, models: Quantization) -> Recipe:
        weights = {self.layer_name(one.reference): self._weights(one) for one in models.layers if one.scheme}
        usual = Counter(weights.values()).most_common(1)[0][0]
        keys = self.bits, self.granularity
        return {
            **dict(zip(keys, usual, strict=True)),
            **_signature(models.reference),
            _BY_LAYER: {name: dict(zip(keys, own, strict=True)) for name, own in weights.items() if own != usual},
            _IN_FLOAT: Excluded(map(self.layer_name, models.float_layers)),
        }

    def _for_layers(self, layers: Sequence[QuantizedLayer], change: Recipe) -> Recipe:
        return {_BY_LAYER: {self.layer_name(layer.reference): change for layer in layers}}

    def settings(self, fault: Fault, recipe: Recipe, models: Quantization) -> Iterator[Setting]:
        by_layer = recipe.get(_BY_LAYER, {})
        if fault.cause in ("per_tensor", "rounding", ANY_CAUSE):
            change: Recipe = {self.granularity: _BY_CHANNEL}
            coarse = {name: change for name, own in by_layer.items() if own.get(self.granularity) == _BY_TENSOR}
            for_all = change if recipe.get(self.granularity) == _BY_TENSOR else {}
            if for_all or coarse:
                yield Setting({**for_all, **({_BY_LAYER: coarse} if coarse else {})}, words="a scale for each channel")
        narrow = [layer for layer in fault.layers if layer.scheme and layer.scheme.bits < 8]
        if narrow and fault.cause in ("rounding", ANY_CAUSE) and fault.mostly != INPUTS:
            yield Setting({"algorithm_key": "OCTAV"}, "That clips a weight's rarest values, for finer steps.")
            wide = [layer for layer in narrow if layer.scheme and not 0 < layer.scheme.group_size <= _BLOCKS[0]]
            if wide and not self.may_calibrate:
                remark = "Blocks need more scales, so the model grows a little."
                yield Setting(self._for_layers(wide, {self.granularity: _SMALLEST_BLOCKS}), remark, "blocks of 32")
            change = self._for_layers(narrow, {self.bits: 8, self.granularity: _BY_CHANNEL})
            yield Setting(change, "That about doubles their weights.", f"8 bits for {len(narrow)} of the layers")
        if fault.cause in ("outliers", "mask", "mixed_ranges", "bias") and fault.layers:
            names = [self.layer_name(layer.reference) for layer in fault.layers]
            yield from self.leaving_out(names, recipe, models)

    def _ends(self, recipe: Recipe) -> list[str]:
        """Return the lines that set the types of the model's inputs and outputs."""
        return []

    def _by_layer(self, recipe: Recipe) -> list[str]:
        lines = []
        for name, own in recipe.get(_BY_LAYER, {}).items():
            arguments = arguments_source({**_arguments(recipe), **own})
            lines.append(f'quantizer.{self.name}("^" + re.escape({source(name)}) + ";$", "*", {arguments})')
        return lines

    def code(self, recipe: Recipe) -> str:
        needed, lines = ["from ai_edge_quantizer import Quantizer"], []
        if _SIGNATURE not in recipe:
            lines.append(_WITH_SIGNATURE.strip())
            needed.append("from ai_edge_litert import schema_py_generated as schema")
            needed.append("from ai_edge_litert.tools import flatbuffer_utils")
        else:
            lines.append("model = str(model)")
        lines += [
            "quantizer = Quantizer(model)",
            f"quantizer.{self.name}(",
            '    ".*",',
            '    "*",',
            "    ARGUMENTS",
            ")",
        ]
        lines += self._by_layer(recipe)
        if recipe.get(_IN_FLOAT):
            lines.append(_listed(recipe[_IN_FLOAT]) + _LEAVE_OUT.rstrip())
        needed += ["import re"] * bool(recipe.get(_IN_FLOAT) or recipe.get(_BY_LAYER))
        needed += ["from ai_edge_quantizer.qtyping import QuantGranularity"] * bool(recipe.get(_BY_LAYER))
        lines += self._ends(recipe)

        signature = source(recipe.get(_SIGNATURE, "serving_default"))
        if recipe.get(_MIN_MAX):
            lines.append(_OVER_ALL_SAMPLES.strip().format(signature=signature))
            needed.append("from ai_edge_quantizer.calibrator import Calibrator")
            needed.append("from ai_edge_quantizer.recipe_manager import RecipeManager")
            needed.append("from ai_edge_quantizer.utils.qsv_utils import min_max_update")
        elif self.may_calibrate:
            lines.append(f"ranges = quantizer.calibrate({{{signature}: samples}})")
        ranges = "ranges, " * self.may_calibrate
        lines.append(f"return bytes(quantizer.quantize({ranges}enable_progress_report=False).quantized_model)")
        return function_source("\n".join(lines), _arguments(recipe), *needed)

    def arguments(self, reference: Backend, samples: list[dict[str, Any]]) -> tuple[Any, list[Any]]:
        path = Path(tempfile.mkdtemp()) / "model.tflite"  # within the trial's own folder
        reference.save(path)
        return str(path), samples

    def setting_source(self, arguments: Recipe) -> str:
        parts = [f"{self.name}(..., {arguments_source(_arguments(arguments))})"] if _arguments(arguments) else []
        by_layer: Mapping[str, Recipe] = arguments.get(_BY_LAYER, {})
        for text in dict.fromkeys(map(arguments_source, by_layer.values())):
            names = [name for name, own in by_layer.items() if arguments_source(own) == text]
            parts.append(f"{self.name}(..., {text}) for {source(names)}")
        if arguments.get(_MIN_MAX):
            parts.append("Calibrator(..., qsv_update_func=min_max_update)")
        if names := arguments.get(_IN_FLOAT, []):
            parts.append(f'update_quantization_recipe(..., algorithm_key="no_quantize") for {source(names)}')
        return " and ".join(parts)

    def exclusion_source(self, names: Sequence[str], models: Quantization) -> str:
        return f"import re\n\n{_listed(names)}{_LEAVE_OUT.rstrip()}"


class Static(_LiteRt):
    name, may_calibrate = "add_static_config", True
    bits, granularity = "weight_num_bits", "weight_granularity"

    def recipe(self, models: Quantization) -> Recipe:
        recipe, graph = dict(super().recipe(models)), _file(models.candidate).graph
        widths = Counter(layer.input_bits for layer in models.layers if layer.input_bits)
        in_float = [
            _scope(one)
            for one in graph.operators
            if one.kind not in _QUANTIZERS and any(tensor.type == "float32" for tensor in one.outputs)
        ]
        ends = {"INPUT": graph.inputs, "OUTPUT": graph.outputs}
        recipe[_IN_FLOAT] = Excluded(dict.fromkeys([*recipe[_IN_FLOAT], *in_float]))
        recipe[_FLOAT_ENDS] = [end for end, tensors in ends.items() if not any(one.is_quantized for one in tensors)]
        return {"activation_num_bits": widths.most_common(1)[0][0], **recipe}

    def _ends(self, recipe: Recipe) -> list[str]:
        ends = recipe.get(_FLOAT_ENDS, ())
        lines = [f'quantizer.update_quantization_recipe("", "{end}", algorithm_key="no_quantize")' for end in ends]
        if recipe.get(_IN_FLOAT) and "OUTPUT" not in ends:  # an output has the name of its layer
            lines.append(f'quantizer.add_static_config("", "OUTPUT", {source(recipe["activation_num_bits"])}, 8)')
        return lines

    def starts(self, reference: Backend) -> Iterator[Setting]:
        if _file(reference):
            recipe = {"activation_num_bits": 8, self.bits: 8, _MIN_MAX: True, _FLOAT_ENDS: ["INPUT", "OUTPUT"]}
            yield Setting({**recipe, **_signature(reference)}, words="in 8 bits", bits=8)

    def settings(self, fault: Fault, recipe: Recipe, models: Quantization) -> Iterator[Setting]:
        is_clipped = fault.cause == "calibration" or fault.mostly == CLIPPING
        if fault.cause == "calibration":
            yield Setting({}, LIKE_THESE)
        if is_clipped or fault.cause in ("rounding", ANY_CAUSE):
            remark = "By default a range is a moving average, which stays near the first sample's."
            yield Setting({_MIN_MAX: True}, remark, "ranges over all samples")
        yield from super().settings(fault, recipe, models)
        if fault.cause in ("outliers", "mixed_ranges") or fault.mostly == INPUTS:
            remark = "Few accelerators take them, and a CPU runs slower."
            yield Setting({"activation_num_bits": 16}, remark, "16-bit activations")


class Dynamic(_LiteRt):
    name = "add_dynamic_config"

    def starts(self, reference: Backend) -> Iterator[Setting]:
        if not (file := _file(reference)):
            return
        recipe, by_layer = {self.bits: 8, **_signature(reference)}, {}
        yield Setting(recipe, words="in 8 bits", bits=8)
        for one in file.graph.operators:
            weight = one.inputs[1] if one.kind in ("FULLY_CONNECTED", "EMBEDDING_LOOKUP") else None
            if weight and weight.data is not None and weight.shape[-1] % _BLOCKS[0] == 0:
                by_layer[_scope(one)] = {self.bits: 4, self.granularity: _SMALLEST_BLOCKS}
        if by_layer:
            yield Setting({**recipe, _BY_LAYER: by_layer}, words="with dense layers in 4 bits", bits=4)


class WeightOnly(_LiteRt):
    name = "add_weight_only_config"

    def starts(self, reference: Backend) -> Iterator[Setting]:
        if _file(reference):
            yield Setting({self.bits: 8, **_signature(reference)}, words="in 8 bits", bits=8)
