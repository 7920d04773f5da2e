"""torchao's ``quantize_``.

A recipe holds ``config``, for the linear layers; ``own``, the configs of single modules; ``in_float``; and
``is_exported``, for a float model that is a graph.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from netron_export.backends.base import Backend
from netron_export.graph import notes
from netron_export.graph.desc import NodeDesc
from netron_export.graph.scheme import Scheme
from netron_export.readers.torch.stated import is_subclass
from netron_export.toolkits.base import ANY_CAUSE, INPUTS, Fault, Quantization, QuantizedLayer, Setting
from netron_export.toolkits.pytorch import RUNTIME, TorchToolkit, in_torch
from netron_export.toolkits.recipe import DROPPED, Call, Excluded, Name, Recipe, function_source, list_lines, source

_MODULE, _LINEAR = "torchao.quantization", "FullyConnected"
_W8, _A8W8 = "Int8WeightOnlyConfig", "Int8DynamicActivationInt8WeightConfig"
_WX, _A8WX = "IntxWeightOnlyConfig", "Int8DynamicActivationIntxWeightConfig"
_ASYMMETRIC = Name("MappingType.ASYMMETRIC", _MODULE)
_SMALL_GROUP, _SMALLEST_GROUP = 32, 16

_IN_A_MODULE = "quantize_(model, FqnToConfig(configs), filter_fn=None)"
_IN_A_GRAPH = """\
# An export has no nn.Linear left, so each weight is quantized in one that is made for it.
for weight in model.graph.find_nodes(op="get_attr"):
    name, _, key = weight.target.rpartition(".")
    config, readers = configs.get(name, configs["_default"]), list(weight.users)
    is_linear = all(node.target is torch.ops.aten.linear.default for node in readers)
    callers = [list(node.meta.get("nn_module_stack", {}).values())[-1:] for node in readers]
    if config and key == "weight" and is_linear and any(one and one[0][0] == name for one in callers):
        owner, layer = model.get_submodule(name), torch.nn.Linear(1, 1, bias=False, device="meta")
        if type(owner.weight) is torch.nn.Parameter:
            layer.weight = owner.weight
            quantize_(layer, config)
            owner.weight = layer.weight
        for node in readers:
            node.target = torch.nn.functional.linear
model.recompile()"""


def _named(text: str) -> Name:
    return Name(text, _MODULE)


def _int8(name: str, **keywords: Any) -> Call:
    """By default these configs change the precision of all products in the process."""
    return Call(_named(name), {**keywords, "set_inductor_config": False})


def _intx(bits: int, group: int, has_inputs: bool, is_symmetric: bool = True) -> Call:
    """Without a group, each row has one scale."""
    prefix = "weight_" * has_inputs
    keywords = {
        "weight_dtype": Name(f"torch.int{bits:d}"),
        f"{prefix}granularity": _named(f"PerGroup({group:d})" if group else "PerAxis(0)"),
    }
    if not is_symmetric:
        keywords[f"{prefix}mapping_type"] = _ASYMMETRIC
    return Call(_named(_A8WX if has_inputs else _WX), keywords)


def _config_of(layer: QuantizedLayer, scheme: Scheme, weight: Any) -> Call:
    """Return the config that gives a layer its scheme, or the nearest one. ``weight`` is its subclass, or None."""
    rows = _named("PerTensor()" if scheme.per_tensor else "PerRow()")
    granularity = _named(f"PerGroup({scheme.group_size:d})") if scheme.group_size else rows
    if scheme.is_fp8:
        name = "Float8DynamicActivationFloat8WeightConfig" if layer.input_bits else "Float8WeightOnlyConfig"
        return _int8(name, granularity=granularity)
    if scheme.origin != "Int8Tensor":
        return _intx(min(scheme.bits, 8), scheme.group_size, bool(layer.input_bits), scheme.symmetric is not False)
    inputs = getattr(weight, "act_quant_kwargs", None)
    if inputs is None:
        return _int8(_W8, granularity=granularity)
    of_inputs = _named("PerTensor()" if type(inputs.granularity).__name__ == "PerTensor" else "PerRow()")
    keywords: dict[str, Any] = {"granularity": rows if of_inputs == rows else [of_inputs, rows]}
    if inputs.mapping_type.name == "ASYMMETRIC":
        keywords["act_mapping_type"] = _ASYMMETRIC
    if getattr(inputs, "reduce_range", False):
        keywords["reduce_range"] = True
    return _int8(_A8W8, **keywords)


def _subclasses(models: Quantization) -> dict[str, Any]:
    """Return the candidate's weights by their modules, also those that ``run_decompositions`` took apart."""
    held = in_torch(models.candidate).trace.held if models.candidate.runtime == RUNTIME else {}
    return {target.rpartition(".")[0]: weight for target, weight in held.items() if is_subclass(weight)}


def _form_of(reference: Backend) -> dict[str, Any]:
    from netron_export.backends.torch.sources import is_exported

    return {"is_exported": True} if is_exported(reference.model) else {}


class Quantize(TorchToolkit):
    name, keyword, may_calibrate = "quantize_", "filter_fn", False
    filter_parameters, filter_use = "module, name", "quantize_(model, config, filter_fn={})"
    # quantize_ itself passes over the subclass of Linear that MultiheadAttention holds.
    filter_test = 'isinstance(module, torch.nn.Linear) and "NonDynamic" not in type(module).__name__ and name not in'
    filtered_types = (_LINEAR,)

    def made(self, models: Quantization) -> bool:
        return bool(_subclasses(models))

    def could_make(self, models: Quantization) -> bool:
        is_weight_only = not any(layer.input_bits for layer in models.layers)
        return models.candidate.runtime == RUNTIME and is_weight_only and bool(self._linear_layers(models))

    def layer_name(self, node: NodeDesc) -> str:
        return node.notes.get(notes.MODULE, "")

    def _linear_layers(self, models: Quantization) -> dict[str, QuantizedLayer]:
        linear = [layer for layer in models.layers if layer.scheme and layer.reference.node_type == _LINEAR]
        return {self.layer_name(layer.reference): layer for layer in linear}

    def recipe(self, models: Quantization) -> Recipe:
        weights, configs = _subclasses(models), {}
        for layer in models.layers:
            name = self.layer_name(layer.reference)
            if layer.scheme and (name in weights or layer.reference.node_type in (_LINEAR, "Gather")):
                configs[name] = _config_of(layer, layer.scheme, weights.get(name))
        linear = {name: source(configs[name]) for name in self._linear_layers(models)}
        counts = Counter(linear.values())
        usual = max(linear, key=lambda name: counts[linear[name]], default=None)
        recipe = {"config": None if usual is None else configs[usual], **_form_of(models.reference)}
        own = {name: one for name, one in configs.items() if name not in linear or one != recipe["config"]}
        return {**recipe, "own": own, "in_float": Excluded(self._with_float_layers([], models) if linear else [])}

    def starts(self, reference: Backend) -> Iterator[Setting]:
        """Narrower weights are no start: on a CPU, torchao keeps each of them in a whole byte."""
        if reference.runtime == RUNTIME and any(node.node_type == _LINEAR for node in reference.graph.nodes):
            config = _intx(8, 0, has_inputs=True)
            yield Setting({"config": config, **_form_of(reference)}, words=source(config), bits=8)

    def _changed(self, models: Quantization, recipe: Recipe, config: Call, remark: str = "") -> Setting:
        """Return the change that gives all quantized linear layers one config."""
        own = {name: DROPPED for name in self._linear_layers(models) if name in recipe.get("own", {})}
        return Setting({"config": config, "own": own} if own else {"config": config}, remark, source(config))

    def _smaller_groups(self, models: Quantization, narrow: QuantizedLayer, scheme: Scheme) -> Iterator[Setting]:
        """A group must divide a layer's columns. Layers that none fits, and wider ones, stay as they are."""
        layers, weights = self._linear_layers(models), _subclasses(models)
        groups = {name: math.gcd(_SMALL_GROUP, int(one.reference.inputs[1].shape[-1])) for name, one in layers.items()}
        group = min((size for size in groups.values() if size >= _SMALLEST_GROUP), default=0)
        if not group or 0 < scheme.group_size <= group:
            return
        config = _intx(scheme.bits, group, bool(narrow.input_bits), scheme.symmetric is not False)
        own: dict[str, Any] = dict.fromkeys(layers, DROPPED)
        for name, layer in layers.items():
            if layer.scheme and (groups[name] < group or layer.scheme.bits != scheme.bits):
                own[name] = _config_of(layer, layer.scheme, weights.get(name))
        remark = "Smaller groups need more scales, so the model grows a little."
        yield Setting({"config": config, "own": own}, remark, source(config))

    def settings(self, fault: Fault, recipe: Recipe, models: Quantization) -> Iterator[Setting]:
        layers = [layer for layer in fault.layers if layer.scheme and layer.reference.node_type == _LINEAR]
        if not layers:
            return
        layer = min(layers, key=lambda one: one.scheme.bits if one.scheme else 0)
        scheme, has_inputs, is_any = layer.scheme, bool(layer.input_bits), fault.cause == ANY_CAUSE
        assert scheme is not None
        is_symmetric, rounds = scheme.symmetric is not False, fault.cause == "rounding" or is_any
        if fault.cause == "per_tensor" or (is_any and scheme.per_tensor):
            config = _int8(_A8W8 if has_inputs else _W8, granularity=_named("PerRow()"))
            yield self._changed(models, recipe, config)
        config = _intx(min(scheme.bits, 8), scheme.group_size, False, is_symmetric)
        weight_only = self._changed(models, recipe, config, "That leaves the inputs in float, and runs slower.")
        if has_inputs and (fault.cause == "outliers" or fault.mostly == INPUTS):
            yield weight_only
        if rounds and scheme.bits < 8:
            yield from self._smaller_groups(models, layer, scheme)
            yield self._changed(
                models, recipe, _intx(8, 0, has_inputs), "Packed for a phone, the weights grow with it."
            )
        if is_any and has_inputs:
            yield weight_only

    def leaving_out(self, names: Sequence[str], recipe: Recipe, models: Quantization) -> Iterator[Setting]:
        if not self.made(models):  # the names are those of nodes
            modules = {layer.reference.name: self.layer_name(layer.reference) for layer in models.layers}
            names = [modules.get(name, name) for name in names]
        return super().leaving_out(names, recipe, models)

    def code(self, recipe: Recipe) -> str:
        configs = {"_default": recipe["config"], **recipe.get("own", {})}
        lines = ["configs = {", *[f"    {source(name)}: {source(one)}," for name, one in configs.items()], "}"]
        if names := recipe.get("in_float"):
            lines += [*list_lines("in_float", names), "configs.update(dict.fromkeys(in_float, None))"]
        if recipe.get("is_exported"):
            lines += ["model = copy.deepcopy(model)", _IN_A_GRAPH]
            needed = "import torch"
        else:
            lines += ["model = copy.deepcopy(model).eval()", _IN_A_MODULE]
            needed = f"from {_MODULE} import FqnToConfig"
        body = "\n".join([*lines, "return model"])
        return function_source(body, configs, "import copy", f"from {_MODULE} import quantize_", needed)

    def setting_source(self, arguments: Recipe) -> str:
        if "config" not in arguments:
            return f"{self.name}, with {', '.join(arguments['in_float'])} in float"
        if own := {name: one for name, one in arguments.get("own", {}).items() if one is not DROPPED}:
            return f"{self.name}(..., FqnToConfig({source({'_default': arguments['config'], **own})}), filter_fn=None)"
        return f"{self.name}(..., {source(arguments['config'])})"
