"""Copies an exported graph into the form that is measured: whole layers, and all that flows on an edge."""

from __future__ import annotations

import operator
from typing import Any

from netron_export.errors import ExportError, require
from netron_export.ops.spelling import spell
from netron_export.readers.torch.calls import is_check, short_name

torch = require("torch", "running a PyTorch model")
aten = torch.ops.aten

Node = Any
Held = dict[str, Any]
"""The tensors and modules that a graph's nodes name, by their targets."""
HOLDING = "get_attr", "call_module"
OWNS_OPERAND = "netron_export_owns_operand"
"""In the ``meta`` of a node that writes into a copy which was made for it."""
NEW_VALUE = "netron_export_new_value"
"""In the ``meta`` of a buffer that a run changes: the node with its last value."""


def kind_of(node: Node) -> str:
    return spell(short_name(str(node.target))) if node.op == "call_function" else ""


def module_of(node: Node) -> str:
    stack = list((node.meta.get("nn_module_stack") or {}).values())
    return str(stack[-1][0]) if stack else ""


def arguments_of(node: Node) -> dict[str, Any]:
    schema = getattr(node.target, "_schema", None)
    names = [argument.name for argument in getattr(schema, "arguments", ())]
    return dict(zip(names, node.args, strict=False)) | dict(node.kwargs)


def example_size(size: Any) -> Any:
    return size.node.hint or 2 if isinstance(size, torch.SymInt) else size


def writes_operand(target: object) -> bool:
    arguments = getattr(getattr(target, "_schema", None), "arguments", ())
    return bool(arguments and arguments[0].alias_info and arguments[0].alias_info.is_write)


def after(tensor: Any, _write: object) -> Any:
    """Stands for a tensor once a part of it is written."""
    return tensor


def copied_graph(module: Any) -> tuple[Any, Held]:
    graph = torch.fx.Graph()
    graph.output(graph.graph_copy(module.graph, {}))
    for node in reversed(graph.nodes):
        if not node.users and node.op.startswith("call") and is_check(str(node.target)):
            graph.erase_node(node)
    held = {node.target: operator.attrgetter(node.target)(module) for node in graph.nodes if node.op in HOLDING}
    return graph, held


def rows_of(node: Node) -> list[str]:
    """Return the sizes of a tensor before its last."""
    return [str(size) for size in getattr(node.meta.get("val"), "shape", ())][:-1]


def join_linear_layers(graph: Any) -> None:
    """``run_decompositions`` makes a product of matrices of a linear layer. Give it its twin's shapes again."""
    for product in list(graph.nodes):
        if product.target not in (aten.addmm.default, aten.mm.default) or product.kwargs:
            continue
        *bias, rows, turned = product.args
        is_linear = str(product.meta.get("torch_fn", ("",))[0]).startswith("linear")
        if not is_linear or turned.target is not aten.permute.default or list(turned.args[1]) != [1, 0]:
            continue
        end = next(iter(product.users), product)
        is_flattened = len(product.users) == 1 and rows.target is end.target is aten.view.default
        if is_flattened and rows_of(rows.args[0]) == rows_of(end) and module_of(end) == module_of(product):
            rows, product.meta["val"] = rows.args[0], end.meta["val"]
            end.replace_all_uses_with(product)
        product.target, product.args = aten.linear.default, (rows, turned.args[0], *bias)


def refuse_training(graph: Any) -> None:
    for node in graph.nodes:
        given = arguments_of(node)
        drops = given.get("train") is True and given.get("p", given.get("dropout")) != 0
        if drops or (given.get("training") is True and given.get("running_mean") is not None):
            raise ExportError(
                f"the model was exported in training mode, as {module_of(node) or node.name} shows. "
                "Call eval() before the export, or move_exported_model_to_eval() after it."
            )


def _fold(graph: Any, held: Held, layer: Node, norm: Node) -> None:
    of_layer, of_norm = arguments_of(layer), arguments_of(norm)
    stored: list[Any] = [of_layer["weight"], of_layer.get("bias")]
    stored += [of_norm[key] for key in ("running_mean", "running_var", "weight", "bias")]
    is_transposed = kind_of(layer) == "Deconvolution" or bool(of_layer.get("transposed"))
    if any(node and node.op != "get_attr" for node in stored) or (is_transposed and of_layer.get("groups", 1) > 1):
        return
    weight, bias, mean, variance, scale, shift = (node and held[node.target] for node in stored)
    fuse = torch.nn.utils.fusion.fuse_conv_bn_weights
    fused, nodes = fuse(weight, bias, mean, variance, of_norm["eps"], scale, shift, is_transposed), []
    for part, tensor in zip(("weight", "bias"), fused, strict=True):
        target = f"{stored[0].target.rpartition('.')[0]}.{layer.name}_{part}".lstrip(".")
        held[target] = tensor.detach()
        with graph.inserting_before(layer):
            nodes.append(graph.create_node("get_attr", target))
    layer.args = (layer.args[0], *nodes, *layer.args[3:])
    if isinstance(norm.meta.get("val"), list | tuple):
        for item in list(norm.users):
            item.replace_all_uses_with(layer)
            graph.erase_node(item)
    norm.replace_all_uses_with(layer)
    graph.erase_node(norm)


def fold_norms(graph: Any, held: Held, twin: Any) -> None:
    """Fold the batch norms that the twin has folded, so that a convolution means the same in both."""
    kept = {module_of(node) for node in twin.nodes if kind_of(node) == "BatchNormalization"}
    for norm in list(graph.nodes):
        if kind_of(norm) == "BatchNormalization" and module_of(norm) not in kept:
            layer = norm.args[0]
            if kind_of(layer) in ("Convolution", "Deconvolution") and len(layer.users) == 1:
                _fold(graph, held, layer, norm)


def _is_view(node: Node) -> bool:
    if node.target is operator.getitem:
        return _is_view(node.args[0])
    results = getattr(getattr(node.target, "_schema", None), "returns", ())
    return bool(results and results[0].alias_info) and not writes_operand(node.target)


def _views_of(base: Node, done: set[Node]) -> list[Node]:
    views = [base]
    for view in views:
        views += [user for user in view.users if user in done and _is_view(user) and user.args[0] is view]
    return views


def _replayed(graph: Any, views: list[Node], base: Node) -> dict[Node, Node]:
    """Take the same views of another tensor. The first of ``views`` is the one that they are of now."""
    copies = {views[0]: base}
    for view in views[1:]:
        copies[view] = graph.node_copy(view, lambda source: copies.get(source, source))
    return copies


def _write_through_view(graph: Any, write: Node, chain: list[Node]) -> Node:
    with graph.inserting_before(write):
        copy = graph.call_function(aten.clone.default, (chain[0],))
        write.update_arg(0, _replayed(graph, chain, copy)[chain[-1]])
    with graph.inserting_after(write):
        whole = graph.call_function(after, (copy, write))
    for node in copy, whole:
        node.meta = {"val": chain[0].meta.get("val"), "nn_module_stack": write.meta.get("nn_module_stack")}
    write.meta[OWNS_OPERAND] = True
    return whole


def show_writes(graph: Any) -> None:
    """Let all that reads a tensor after a write in place read that write's result, so that no run must alias."""
    done: set[Node] = set()
    buffers = {node: node for node in graph.find_nodes(op="get_attr")}  # by their latest values
    for write in list(graph.nodes):
        done.add(write)
        if not writes_operand(write.target) or not isinstance(write.args[0], torch.fx.Node):
            continue
        chain = [write.args[0]]
        while _is_view(chain[0]):
            chain.insert(0, chain[0].args[0])
        views = _views_of(chain[0], done)
        readers = {view: [user for user in view.users if user not in done] for view in views}
        if not any(readers.values()) and chain[0] not in buffers:
            continue
        following = write.next
        whole = write if len(chain) == 1 else _write_through_view(graph, write, chain)
        with graph.inserting_before(following):
            copies = _replayed(graph, views, whole)
        added = following.prev
        while added not in done or added is write:
            done.add(added)
            added = added.prev
        for view, users in readers.items():
            for user in users:
                user.replace_input_with(view, copies[view])
        if chain[0] in buffers:
            buffers[whole] = buffers[chain[0]]
            buffers[whole].meta[NEW_VALUE] = whole


def drop_unused(graph: Any) -> None:
    kept = {node.meta.get(NEW_VALUE) for node in graph.nodes}
    for node in reversed(graph.nodes):
        if not node.users and node.op in ("get_attr", "call_function") and node not in kept:
            graph.erase_node(node)
