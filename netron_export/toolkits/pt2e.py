"""PyTorch's ``prepare_pt2e`` and ``convert_pt2e``, with ``XNNPACKQuantizer`` or ``X86InductorQuantizer``.

A recipe holds ``config``, the arguments of the quantizer's config; ``min_max``, for ranges that clip nothing;
``in_float``; and for the export ``keywords`` and ``open_axes``.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from netron_export.backends.base import Backend
from netron_export.graph.desc import NodeDesc
from netron_export.graph.dtypes import elements
from netron_export.toolkits.base import ANY_CAUSE, CLIPPING, INPUTS, LIKE_THESE, Fault, Quantization, Setting, Sharing
from netron_export.toolkits.pytorch import RUNTIME, TorchToolkit, in_torch
from netron_export.toolkits.recipe import Excluded, Recipe, arguments_source, function_source, list_lines, source

_PT2E = "torchao.quantization.pt2e"
_WITHOUT_WEIGHTS = "aten.add.Tensor", "aten.mul.Tensor", "aten.cat.default", "aten.adaptive_avg_pool2d.default"
"""Those that XNNPACKQuantizer quantizes, unless it is dynamic."""
_MARK = 'node.meta["quantization_annotation"] = QuantizationAnnotation(_annotated=True)'
_IMPORT_MARK = f"from {_PT2E}.quantizer import QuantizationAnnotation"


class _Rounding(NamedTuple):
    """What one of a graph's dequantizers tells."""

    is_stored: bool
    dtype: str
    limits: tuple[int, int]
    is_per_channel: bool
    is_dynamic: bool
    is_symmetric: bool
    """An activation's range was calibrated, and has its zero point at zero."""


def _is_call_of(node: Any, prefix: str) -> bool:
    return str(getattr(node, "target", "")).startswith(f"quantized_decomposed.{prefix}")


def _roundings(models: Quantization) -> list[_Rounding]:
    if models.candidate.runtime != RUNTIME:
        return []
    from netron_export.backends.torch.graphs import arguments_of

    roundings = []
    for node in in_torch(models.candidate).trace.graph.nodes:
        if _is_call_of(node, "dequantize_per_"):
            given, stored = arguments_of(node), node.args[0]
            stored = stored.args[0] if _is_call_of(stored, "quantize") else stored
            rounding = _Rounding(
                is_stored=stored.op == "get_attr",
                dtype=str(given.get("dtype")).removeprefix("torch."),
                limits=(given.get("quant_min", 0), given.get("quant_max", 0)),
                is_per_channel="per_channel" in str(node.target),
                is_dynamic=getattr(node.args[1], "op", "") == "call_function",
                is_symmetric=node.args[2] == 0 and node.args[1] != 1,
            )
            is_weight = any(
                user.args[1:2] == (node,) and str(user.target) not in _WITHOUT_WEIGHTS for user in node.users
            )
            # A stored operand of a sum is rounded as an activation is.
            if not rounding.is_stored or is_weight or rounding.dtype == "int32":
                roundings.append(rounding)
    return roundings


def _activations(models: Quantization) -> list[_Rounding]:
    return [rounding for rounding in _roundings(models) if not rounding.is_stored]


def _commonest(values: Iterable[Any], default: Any) -> Any:
    return next((value for value, _ in Counter(values).most_common(1)), default)


def _is_quantized(node: Any) -> bool:
    """Return whether an operation lies between dequantizers and quantizers, maybe with a ReLU after it."""
    readers = [last for user in node.users for last in (user.users if "relu" in str(user.target) else [user])]
    operands = [one for one in node.all_input_nodes if one.op == "get_attr" or hasattr(one.meta.get("val"), "shape")]
    is_rounded = all(_is_call_of(reader, "quantize") for reader in readers)
    return is_rounded and all(_is_call_of(operand, "dequantize") for operand in operands)


def _is_mostly_linear(reference: Backend) -> bool:
    """Return whether linear layers hold most of the weights. A dynamic quantizer leaves convolutions in float."""
    sizes: Counter[str] = Counter()
    for node in reference.graph.nodes:
        if node.node_type in Pt2e.filtered_types and len(node.inputs) > 1:
            sizes[node.node_type] += elements(node.inputs[1].shape)
    return 2 * sizes["FullyConnected"] > sizes.total()


def _export_recipe(backend: Backend) -> dict[str, Any]:
    """Return how to export a module so that it takes what this model does."""
    model = in_torch(backend)
    recipe = {"keywords": model.call.keywords, "open_axes": model.open_axes}
    return {key: value for key, value in recipe.items() if value}


def _export_lines(recipe: Recipe) -> tuple[list[str], str]:
    """Return the lines that make ``module`` of ``model``, and the arguments of a call with ``sample``."""
    lines, exported, called = [], "sample", "*sample"
    if keywords := recipe.get("keywords"):
        first = -len(keywords)
        lines += [
            "def split(sample):",
            f"    return sample[:{first}], dict(zip({source(keywords)}, sample[{first}:]))",
            "",
        ]
        exported, called = "*split(sample)", "*split(sample)[0], **split(sample)[1]"
    lines += ["module = copy.deepcopy(model)", 'if not hasattr(module, "_in_spec"):  # it is not exported yet']
    if open_axes := recipe.get("open_axes"):
        lines += [
            "    # An export takes a size of 1 for a fixed one.",
            f"    sample = max(samples, key=lambda one: one[{next(iter(open_axes))}].numel())",
            "    shapes = torch.export.ShapesCollection()",
            f"    for place, axes in {source(open_axes)}.items():",
            "        shapes[sample[place]] = dict.fromkeys(axes, torch.export.Dim.AUTO)",
        ]
        exported += ", dynamic_shapes=shapes"
    else:
        lines.append("    sample = samples[0]")
    return [*lines, f"    module = torch.export.export(module.eval(), {exported}).module()"], called


class Pt2e(TorchToolkit):
    """PT2E with a quantizer that the model does not show."""

    keyword, sharing = "set_filter_function", Sharing.PRODUCERS
    filter_parameters, filter_test, filter_use = "node", "node.name not in", "quantizer.set_filter_function({})"
    filtered_types = "FullyConnected", "Convolution", "Deconvolution"

    def made(self, models: Quantization) -> bool:
        return bool(_roundings(models))

    def settings(self, fault: Fault, recipe: Recipe, models: Quantization) -> Iterator[Setting]:
        if fault.cause == "calibration":
            yield Setting({}, f"{LIKE_THESE} They go through the model between prepare_pt2e and convert_pt2e.")

    def left_in_float(self, models: Quantization) -> list[NodeDesc]:
        """Return the candidate's layers that the quantizer would have taken."""
        return [node for node in models.float_layers if node.node_type in self.filtered_types]

    def _with_float_layers(self, names: Sequence[str], models: Quantization) -> list[str]:
        return list(dict.fromkeys([*names, *[node.name for node in self.left_in_float(models)]]))

    def exclusion_source(self, names: Sequence[str], models: Quantization) -> str:
        code, left_out = super().exclusion_source(names, models), self._with_float_layers(names, models)
        if not any(node.node_type == "Concat" and node.name in left_out for node in models.reference.graph.nodes):
            return code
        return f"""{code}


def mark_float(module):
    # No filter is asked about a cat. Call this on the exported module, before prepare_pt2e.
    {_IMPORT_MARK}

    for node in module.graph.nodes:
        if not filter_fn(node):
            {_MARK}"""


class _Quantizer(Pt2e):
    """One of PT2E's quantizers that trials can run."""

    module: str
    config_function: str
    mark, import_mark = _MARK, _IMPORT_MARK
    """Marks a node as done, so that the quantizer passes it over. Unlike a filter, that holds for a ``cat`` too."""

    def config(self, roundings: list[_Rounding]) -> dict[str, Any]:
        """Return the arguments of its config that give these dequantizers."""
        raise NotImplementedError

    def recipe(self, models: Quantization) -> Recipe:
        recipe = {"config": self.config(_roundings(models)), **_export_recipe(models.candidate)}
        names = self._with_float_layers([], models)
        return {**recipe, "in_float": Excluded(names)} if names else recipe

    def calibrates(self, recipe: Recipe) -> bool:
        return not recipe["config"].get("is_dynamic")

    def _changed(self, recipe: Recipe, remark: str = "", **changes: Any) -> Setting:
        """The whole config is in the change, so that it can be shown alone."""
        return Setting({"config": {**recipe.get("config", {}), **changes}}, remark, arguments_source(changes))

    def settings(self, fault: Fault, recipe: Recipe, models: Quantization) -> Iterator[Setting]:
        yield from super().settings(fault, recipe, models)
        if recipe.get("config", {}).get("is_dynamic"):
            return
        is_shared, is_any = fault.cause in ("mixed_ranges", "mask"), fault.cause == ANY_CAUSE
        if (is_shared or is_any or fault.mostly in (CLIPPING, INPUTS)) and _is_mostly_linear(models.reference):
            remark = "That quantizes only the inputs of linear layers, each time anew, and runs slower."
            yield self._changed(recipe, remark, is_dynamic=True)
        if is_shared:
            yield from self.leaving_out(fault.names, recipe, models)
        if is_any or fault.mostly == CLIPPING:
            yield Setting({"min_max": True}, words="MinMaxObserver for the activations")

    def setting_source(self, arguments: Recipe) -> str:
        if "config" in arguments:
            return f"{self.name}().set_global({self.config_function}({arguments_source(arguments['config'])}))"
        if "min_max" in arguments:
            return f"{self.name}, with MinMaxObserver in the QuantizationSpec of the activations"
        return f"{self.name}, with {', '.join(arguments['in_float'])} in float"

    def code(self, recipe: Recipe) -> str:
        lines, called = _export_lines(recipe)
        needed = [
            "import copy",
            "import torch",
            f"from {self.module} import {self.name}, {self.config_function}",
            f"from {_PT2E}.quantize_pt2e import convert_pt2e, prepare_pt2e",
        ]
        if names := recipe.get("in_float"):
            lines += [*list_lines("in_float", names), "for node in module.graph.nodes:"]
            lines += [
                "    if node.name in in_float:  # the quantizer passes over what is marked",
                f"        {self.mark}",
            ]
            needed.append(self.import_mark)
        lines.append(f"config = {self.config_function}({arguments_source(dict(sorted(recipe['config'].items())))})")
        if recipe.get("min_max") and self.calibrates(recipe):
            lines += [
                "observer = MinMaxObserver.with_args(eps=2**-12)",
                "spec = replace(config.input_activation, observer_or_fake_quant_ctr=observer)",
                "config = replace(config, input_activation=spec, output_activation=spec)",
            ]
            needed += ["from dataclasses import replace", f"from {_PT2E} import MinMaxObserver"]
        lines += [
            f"prepared = prepare_pt2e(module, {self.name}().set_global(config))",
            "with torch.no_grad():",
            "    for sample in samples:",
            f"        prepared({called})",
            "return convert_pt2e(prepared)",
        ]
        return function_source("\n".join(lines), {}, *needed)


class Xnnpack(_Quantizer):
    name, package = "XNNPACKQuantizer", "executorch"
    module = "executorch.backends.xnnpack.quantizer.xnnpack_quantizer"
    config_function = "get_symmetric_quantization_config"

    def made(self, models: Quantization) -> bool:
        """Its signs are signed activations with a zero point, weights with a range of ±n, and biases in float.

        Inductor's quantizers give weights -128 too, OpenVINO's has signed activations only without a zero point, and
        those for NPUs round the biases.
        """
        roundings = _roundings(models)
        weights = [one for one in roundings if one.is_stored]
        has_zero_points = any(not one.is_symmetric for one in roundings if not one.is_stored)
        is_int8 = all(one.dtype == "int8" for one in roundings)
        is_even = all(one.limits[0] == -one.limits[1] or one.limits == (-8, 7) for one in weights)
        return bool(weights) and has_zero_points and is_int8 and is_even

    def could_make(self, models: Quantization) -> bool:
        return {one.dtype for one in _activations(models)} == {"int8"}

    def config(self, roundings: list[_Rounding]) -> dict[str, Any]:
        weights = [one for one in roundings if one.is_stored and one.dtype != "int32"]
        activations = [one for one in roundings if not one.is_stored]
        config: dict[str, Any] = {}
        if any(one.is_per_channel for one in weights):
            config["is_per_channel"] = True
        if _commonest([one.is_dynamic for one in activations], False):
            config["is_dynamic"] = True
        for prefix, some, usual in ("act", activations, (-128, 127)), ("weight", weights, (-127, 127)):
            low, high = _commonest([one.limits for one in some if one.dtype == "int8"], usual)
            if (low, high) != usual:
                config |= {f"{prefix}_qmin": low, f"{prefix}_qmax": high}
        return config

    def left_in_float(self, models: Quantization) -> list[NodeDesc]:
        nodes = super().left_in_float(models)
        if not any(one.is_dynamic for one in _activations(models)):
            for node in models.candidate.graph.nodes:
                call: Any = node.source
                is_taken = str(call.target) in _WITHOUT_WEIGHTS and node.outputs[0].precision == "f32"
                if is_taken and not _is_quantized(call):
                    nodes.append(node)
        return nodes

    def starts(self, reference: Backend) -> Iterator[Setting]:
        if reference.runtime == RUNTIME:
            recipe = {"config": {"is_per_channel": True}, **_export_recipe(reference)}
            yield Setting(recipe, words="is_per_channel=True", bits=8)

    def settings(self, fault: Fault, recipe: Recipe, models: Quantization) -> Iterator[Setting]:
        config, rounds = recipe.get("config", {}), fault.cause in ("rounding", ANY_CAUSE)
        if fault.cause in ("per_tensor", ANY_CAUSE):
            yield self._changed(recipe, is_per_channel=True)
        if rounds and config.get("act_qmax", 127) < 127:
            yield self._changed(recipe, act_qmin=-128, act_qmax=127)
        if rounds and config.get("weight_qmax", 127) < 127:
            yield self._changed(recipe, "Weights of 4 bits double in a .pte.", weight_qmin=-127, weight_qmax=127)
        yield from super().settings(fault, recipe, models)


class X86Inductor(_Quantizer):
    """It only stands in: others round just as it does."""

    name = "X86InductorQuantizer"
    module = f"{_PT2E}.quantizer.x86_inductor_quantizer"
    config_function = "get_default_x86_inductor_quantization_config"
    mark, import_mark = "_annotate_nodes_not_quantize(node)", f"from {module} import _annotate_nodes_not_quantize"

    def made(self, models: Quantization) -> bool:
        return False

    def could_make(self, models: Quantization) -> bool:
        return "uint8" in {one.dtype for one in _activations(models)}

    def config(self, roundings: list[_Rounding]) -> dict[str, Any]:
        activations = [one for one in roundings if not one.is_stored]
        config = {
            "is_dynamic": _commonest([one.is_dynamic for one in activations], False),
            "reduce_range": all(one.limits == (0, 127) for one in activations),
        }
        return {key: True for key, is_on in config.items() if is_on}

    def starts(self, reference: Backend) -> Iterator[Setting]:
        if reference.runtime == RUNTIME and not Xnnpack().is_installed():
            yield Setting({"config": {}, **_export_recipe(reference)}, words="with its defaults", bits=8)

    def settings(self, fault: Fault, recipe: Recipe, models: Quantization) -> Iterator[Setting]:
        yield from super().settings(fault, recipe, models)
        if fault.cause in ("rounding", ANY_CAUSE) and recipe.get("config", {}).get("reduce_range"):
            yield self._changed(recipe, "That may saturate on a processor without VNNI.", reduce_range=False)
