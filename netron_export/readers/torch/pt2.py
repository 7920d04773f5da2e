"""``.pt2`` files, from the JSON in them alone.

``torch.export.load`` unpickles parts of the archive and evaluates its size expressions, so it can run code
from the file. This reader needs no PyTorch, and opens neither the weights nor the sample inputs.
"""

from __future__ import annotations

import json
import lzma
import re
import zipfile
import zlib
from pathlib import Path
from typing import Any, TypeVar

from netron_export import ops
from netron_export.errors import ExportError, first_line
from netron_export.graph import limits
from netron_export.graph.desc import Dim, GraphDesc, NodeDesc
from netron_export.graph.dtypes import dimension, element_type
from netron_export.ops.spelling import spell
from netron_export.readers.builder import Builder, TensorType, functions_graph
from netron_export.readers.torch import calls, stated
from netron_export.readers.torch.store import Archived, Place, with_store
from netron_export.readers.torch.subclasses import open_subclasses

_GRAPH_FILE = re.compile(r"(?:.*/)?(?:models/([^/]+)|serialized_exported_program)\.json")
_SCHEMA_MAJOR = 8

# ScalarType, by its number in the export schema.
_DTYPES = {
    1: "uint8", 2: "int8", 3: "int16", 4: "int32", 5: "int64", 6: "float16", 7: "float32", 8: "float64",
    9: "complex32", 10: "complex64", 11: "complex128", 12: "bool", 13: "bfloat16",
    28: "uint16", 29: "float8_e4m3fn", 30: "float8_e5m2", 31: "float8_e4m3fnuz", 32: "float8_e5m2fnuz",
    33: "float8_e8m0fnu", 34: "uint32", 35: "uint64",
}  # fmt: skip
_SCALARS = {"as_sym_int": "i64", "as_sym_bool": "boolean", "as_sym_float": "f64"}
_ENUMS = {
    "as_layout": {7: "torch.strided"},
    "as_memory_format": {1: "torch.contiguous_format", 2: "torch.channels_last", 4: "torch.preserve_format"},
    "as_scalar_type": {number: f"torch.{name}" for number, name in _DTYPES.items()},
}
_STORED = {"parameter": "parameter_name", "buffer": "buffer_name", "tensor_constant": "tensor_constant_name"}
_ENCRYPTED = 1  # a flag of an archive's member

# What a broken archive raises, and what JSON of another structure than the schema's does.
_ARCHIVE_FAULTS = zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, OverflowError, NotImplementedError
_SCHEMA_FAULTS = LookupError, ValueError, TypeError, AttributeError

_Value = TypeVar("_Value")


def _checked(value: object, kind: type[_Value], what: str) -> _Value:
    if not isinstance(value, kind) or isinstance(value, bool):
        raise TypeError(f"{what} is {json.dumps(value)[:40]}")
    return value


def _name(value: object) -> str:
    return _checked(value, str, "a name")


def _only(union: dict[str, Any]) -> tuple[str, Any]:
    [(kind, value)] = union.items()
    return kind, value


def _size(size: dict[str, Any]) -> Dim:
    kind, value = _only(size)
    if kind == "as_int":
        return dimension(_checked(value, int, "a size"))
    symbol = re.fullmatch(r"Symbol\('(\w+)'[^()]*\)", value["expr_str"])
    return symbol[1] if symbol else -1


def _names(argument: dict[str, Any]) -> list[tuple[str, str]]:
    """Return the kind and name of each value that an argument refers to."""
    kind, value = _only(argument)
    if kind == "as_tensor":
        return [(kind, _name(value["name"]))]
    if kind == "as_tensors":
        return [("as_tensor", _name(item["name"])) for item in value]
    if kind in _SCALARS and "as_name" in value:
        return [(kind, _name(value["as_name"]))]
    return []


def _all_names(arguments: list[dict[str, Any]]) -> list[tuple[str, str]]:
    names = []
    for argument in arguments:
        names += _names(argument)
    return names


def _gives_several(call: dict[str, Any]) -> bool:
    outputs = call["outputs"]
    is_list = any("as_tensors" in output for output in outputs)
    return len(outputs) > 1 or is_list or call.get("is_hop_single_tensor_return") is False


def _call_name(call: dict[str, Any], operation: str, made: list[tuple[str, str]]) -> str:
    if call.get("name"):
        return _name(call["name"])
    if made and not _gives_several(call):
        return made[0][1]
    return calls.short_name(operation)


def _note_origin(node: NodeDesc, metadata: dict[str, str]) -> None:
    # Each entry of the stack is `key,module path,class`.
    stack = metadata.get("nn_module_stack", "").split(";")[-1].split(",")
    module = stack[1] if len(stack) > 2 else None
    calls.note_origin(node, module, {"custom": json.loads(metadata.get("custom", "{}"))})


class _Reader:
    def __init__(self, graph: dict[str, Any], depth: int) -> None:
        self.graph, self.depth, self.builder = graph, depth, Builder()
        self.values: dict[str, calls.Operand] = {}
        # The file leaves out `getitem`. One is added for each output of a call with several, when it is used.
        self.items: dict[str, tuple[NodeDesc, int]] = {}

    def _type(self, kind: str, name: str) -> TensorType:
        if kind != "as_tensor":
            return TensorType(_SCALARS[kind], ())
        meta = self.graph["tensor_values"].get(name)
        if not meta:
            return TensorType()
        precision = element_type(_DTYPES.get(meta["dtype"], ""))
        return TensorType(precision, tuple(map(_size, meta["sizes"])))

    def _operand(self, name: str) -> calls.Operand:
        if name not in self.values:
            whole, at = self.items[name]
            port = whole.outputs[at]
            arguments = {"arg0": calls.Operand(whole, port), "arg1": at}
            node = calls.add_call(self.builder, name, "getitem", arguments, [TensorType(port.precision, port.shape)])
            calls.note_origin(node, whole.notes.get("module"), {})
            self.values[name] = calls.Operand(node, node.outputs[0])
        return self.values[name]

    def _value(self, argument: dict[str, Any]) -> Any:
        kind, value = _only(argument)
        if kind == "as_graph":
            return _Reader(value["graph"], self.depth + 1).read({}, {})
        if kind == "as_tensors":
            return [self._operand(item["name"]) for item in value]
        if kind == "as_tensor":
            return self._operand(value["name"])
        if kind == "as_name":
            return self._operand(value)
        if kind in _SCALARS or kind == "as_optional_tensor":
            return self._value(value)
        if kind in ("as_sym_ints", "as_sym_floats", "as_sym_bools", "as_optional_tensors"):
            return [self._value(item) for item in value]
        if kind == "as_custom_obj":
            return stated.opaque_port(_name(value["name"]))
        if kind == "as_device":
            return value["type"]
        if kind == "as_none":
            return None
        if kind in _ENUMS:
            return _ENUMS[kind].get(value, value)
        return value

    def _add_call(self, call: dict[str, Any]) -> None:
        operation = re.sub(r"^(torch\.ops\.(higher_order\.)?|_operator\.)", "", call["target"])
        if spell(calls.short_name(operation)) in ops.ENDS:
            raise ValueError(f"{operation!r} is no operator")
        made = _all_names(call["outputs"])
        if not made and calls.is_check(operation):
            return
        arguments = {}
        for at, given in enumerate(call["inputs"]):
            key = _name(given["name"]) or f"arg{at}"
            arguments[key] = self._value(given["arg"])
        outputs = [self._type(*pair) for pair in made] or [TensorType()]
        node = calls.add_call(self.builder, _call_name(call, operation, made), operation, arguments, outputs)
        _note_origin(node, call.get("metadata", {}))
        self._remember(node, [name for _, name in made], _gives_several(call))

    def _remember(self, node: NodeDesc, outputs: list[str], are_items: bool) -> None:
        for at, output in enumerate(outputs):
            if are_items:
                self.items[output] = node, at
            else:
                self.values[output] = calls.Operand(node, node.outputs[at])

    def read(self, stored: dict[str, str], states: dict[int, str]) -> GraphDesc:
        limits.check_depth(self.depth)
        for kind, name in _all_names(self.graph["inputs"]):
            target = stored.get(name)
            node = calls.add_placeholder(self.builder, name, self._type(kind, name), target, target in states.values())
            self.values[name] = calls.Operand(node, node.outputs[0])
        for call in self.graph["nodes"]:
            self._add_call(call)
        calls.add_outputs(self.builder, [self._value(output) for output in self.graph["outputs"]], states)
        return self.builder.graph


def _json(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Any:
    if member.flag_bits & _ENCRYPTED:
        raise ExportError("this archive is encrypted, or damaged. Write it with torch.export.save.")
    try:
        return json.loads(archive.read(member))
    except OSError as error:  # for an offset outside the file, and for bad bzip2
        raise zipfile.BadZipFile(first_line(error)) from error


def _pickled_weights(archive: zipfile.ZipFile, model: str) -> set[str]:
    """Return the names of the weights that are no plain tensors."""
    for info in archive.infolist():
        if info.filename.endswith(f"/{model}_weights_config.json") and info.file_size <= limits.MAX_FILE_BYTES:
            weights = _json(archive, info)["config"]
            return {name for name, weight in weights.items() if weight.get("use_pickle")}
    return set()


def _places(archive: zipfile.ZipFile, model: str) -> dict[str, Place]:
    """Return where the plain tensors lie, by their names."""
    members = {info.filename: info for info in archive.infolist()}
    places = {}
    for filename, info in members.items():
        is_list = filename.endswith((f"/{model}_weights_config.json", f"/{model}_constants_config.json"))
        if is_list and info.file_size <= limits.MAX_FILE_BYTES:
            for name, entry in _json(archive, info)["config"].items():
                if not entry.get("use_pickle") and entry.get("tensor_meta"):
                    member = members.get(f"{filename.rpartition('/')[0]}/{entry['path_name']}")
                    places[name] = Place(member, int(entry["tensor_meta"]["storage_offset"].get("as_int", 0)))
    return places


def _read_program(program: dict[str, Any], pickled: set[str]) -> GraphDesc:
    if (major := _checked(program["schema_version"]["major"], int, "the version")) != _SCHEMA_MAJOR:
        raise ExportError(
            f"this .pt2 has schema {major}, and only {_SCHEMA_MAJOR} can be read safely. If you trust the file, pass "
            "torch.export.load(path) from Python."
        )
    module = program["graph_module"]
    inputs = [_only(spec) for spec in module["signature"]["input_specs"]]
    outputs = [_only(spec) for spec in module["signature"]["output_specs"]]
    stored = {}
    for kind, spec in inputs:
        if kind in _STORED:
            placeholder = spec["arg"]["name"]
            stored[placeholder] = _name(spec[_STORED[kind]])
    states = {}
    for at, (kind, spec) in enumerate(outputs):
        if kind == "buffer_mutation":
            states[at] = _name(spec["buffer_name"])
    return open_subclasses(_Reader(module["graph"], 0).read(stored, states), dict.fromkeys(pickled))


def _read_archive(archive: zipfile.ZipFile, path: Path) -> GraphDesc:
    members = {}
    for info in archive.infolist():
        if match := _GRAPH_FILE.fullmatch(info.filename):
            members[match[1] or "model"] = info
    if not members:
        raise ExportError("this archive has no exported program in it. Write one with torch.export.save.")
    if sum(info.file_size for info in members.values()) > limits.MAX_FILE_BYTES:
        raise ExportError("the graph in this archive is larger than the limit. Export a part of the model.")
    programs, places = {}, dict[str, Place]()
    for name, info in sorted(members.items()):
        programs[name] = _read_program(_json(archive, info), _pickled_weights(archive, name))
        places |= _places(archive, name)
    return with_store(functions_graph(programs), Archived(path, places))


def read_file(path: Path) -> GraphDesc:
    try:
        with zipfile.ZipFile(path) as archive:
            return _read_archive(archive, path)
    except (*_ARCHIVE_FAULTS, *_SCHEMA_FAULTS) as error:
        raise ExportError(
            f"not a .pt2 file, or a damaged one ({first_line(error)}). Write it with torch.export.save."
        ) from error
