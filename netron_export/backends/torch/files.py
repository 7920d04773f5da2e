"""Loads a ``.pt2`` file as data: nothing in it runs.

``torch.export.load`` unpickles weights, constants and example inputs, loads compiled libraries, evaluates sizes and
guards, imports what a tree spec names, calls any function as an operator, and pastes names into Python code. So the
archive is read here, and PyTorch gets only tensors and a graph in which each text has been checked for its place.
"""

from __future__ import annotations

import ast
import dataclasses
import io
import json
import re
import zipfile
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

from netron_export.errors import ExportError, require

_PURPOSE = "running a PyTorch model"
torch = require("torch", _PURPOSE)
schema = require("torch._export.serde.schema", _PURPOSE)
serde = require("torch._export.serde.serialize", _PURPOSE)

_TENSOR_OPERATOR = re.compile(r"torch\.ops\.(aten|prims|quantized_decomposed|torchao|quant|pt2e_quant)\.(\w+)\.\w+")
_WITH_EFFECTS = "from_file", "save", "_print", "warn"
_OTHER_OPERATOR = re.compile(
    r"torch\.ops\.higher_order\.(cond|while_loop|map_impl|scan|associative_scan|flex_attention"
    r"|wrap_with_set_grad_enabled|wrap_with_autocast|auto_functionalized(_v2)?)"
    r"|torch\.ops\.export\.access_subclass_inner_tensor\.default"
)
_SIZE_OPERATOR = re.compile(r"(_operator|math|torch)\.\w+")
_SIZE_FUNCTIONS = frozenset(
    """Symbol Integer Float Rational Add Mul Pow Max Min Abs floor ceiling Mod And Or Not Eq Ne Equality Unequality
    LessThan GreaterThan StrictLessThan StrictGreaterThan Piecewise ExprCondPair FloorDiv ModularIndexing Where
    PythonMod CleanDiv CeilToInt FloorToInt CeilDiv LShift RShift PowByNatural FloatPow FloatTrueDiv IntTrueDiv
    TruncToFloat TruncToInt RoundToInt RoundDecimal ToFloat Identity""".split()
)
_SYMBOL = re.compile(r"[a-z]{1,3}[0-9]+|true|false|oo")
_NUMBER = re.compile(r"[-+0-9.e]+")
_NAMES = "name", "as_name", "forward_arg_names", "field_names", "user_input_name", "verifiers", "type"
_PATHS = "parameter_name", "buffer_name", "tensor_constant_name", "fqn"
_KEPT_METADATA = "nn_module_stack", "torch_fn", "custom"


def _refusal(what: str) -> ExportError:
    return ExportError(
        f"it holds {what}, which could run code. If you trust the file, pass torch.export.load(path) from Python."
    )


def _is_name(text: object) -> bool:
    return isinstance(text, str) and text.isidentifier() and re.fullmatch(r"\w+", text) is not None


def _is_plain(text: str) -> bool:
    """Tell whether a text stays one between quotes, and as a dotted path leads into none of Python's internals."""
    return re.fullmatch(r"[\w .,:/@+<>=\[\]-]*", text) is not None and not re.search(r"(^|\.)__\w+__(\.|$)", text)


def _is_operator(text: str) -> bool:
    resolved = serde.GraphModuleDeserializer().deserialize_operator
    if match := _TENSOR_OPERATOR.fullmatch(text):
        return match[2] not in _WITH_EFFECTS and isinstance(resolved(text), torch._ops.OpOverload)
    if _SIZE_OPERATOR.fullmatch(text):
        return resolved(text) in serde._SYM_OPS
    return _OTHER_OPERATOR.fullmatch(text) is not None


def _is_arithmetic(node: ast.AST) -> bool:
    """SymPy evaluates a size as Python, and then again each string that is an argument in it."""
    match node:
        case ast.Constant(value):
            return isinstance(value, int | float)
        case ast.Name(name):
            return _SYMBOL.fullmatch(name) is not None
        case ast.Call(ast.Name("Symbol" | "Float" as kind), [ast.Constant(str(text))], keywords):
            is_literal = (_SYMBOL if kind == "Symbol" else _NUMBER).fullmatch(text) is not None
            return is_literal and all(_is_arithmetic(keyword.value) for keyword in keywords)
        case ast.Call(ast.Name(function), arguments, []):
            return function in _SIZE_FUNCTIONS and all(map(_is_arithmetic, arguments))
        case ast.UnaryOp(_, operand):
            return _is_arithmetic(operand)
        case ast.BinOp(left, _, right) | ast.Compare(left, _, [right]):
            return _is_arithmetic(left) and _is_arithmetic(right)
    return False


def _is_size(text: str) -> bool:
    # SymPy joins lines before it parses, so it must not be given comments or escapes to read otherwise.
    is_one_line = re.fullmatch(r"[\w '(),.*/%<>=!&|~+-]+", text, re.ASCII) is not None
    return is_one_line and _is_arithmetic(ast.parse(text, mode="eval").body)


def _are_keys(context: Any, of_inputs: bool) -> bool:
    """An object among them is an enum, whose module would be imported. The keys of inputs enter code."""
    if isinstance(context, list):
        return all(_are_keys(key, of_inputs) for key in context)
    if isinstance(context, str):
        return not of_inputs or _is_plain(context)
    return not isinstance(context, dict)


def _is_tree(tree: dict[str, Any], of_inputs: bool) -> bool:
    context = tree["context"]
    if isinstance(context, str) and tree["type"] != "collections.namedtuple":
        context = json.loads(context)
    return _are_keys(context, of_inputs) and all(_is_tree(child, of_inputs) for child in tree["children_spec"])


def _is_call(tree: dict[str, Any]) -> bool:
    """The keywords of a call become the names of arguments."""
    if not _is_tree(tree, of_inputs=True):
        return False
    return all(all(map(_is_name, json.loads(part["context"] or "null") or ())) for part in tree["children_spec"])


def _is_harmless(text: str, field: str, owner: str) -> bool:
    """A field that is not known here holds no text in an ordinary file."""
    if field in _NAMES:
        return not text or _is_name(text)
    if field in ("as_string", "as_strings"):
        return owner == "arg" or _is_plain(text)  # an operator's argument is quoted, but a model's is not
    if field in ("target", "as_operator"):
        return _is_operator(text)
    if field == "expr_str":
        return _is_size(text)
    if field == "in_spec":
        return _is_call(json.loads(text)[1])
    if field == "out_spec":
        return _is_tree(json.loads(text)[1], of_inputs=False)
    return field == "torch_version" or (field in _PATHS and _is_plain(text))


def _vet(value: Any, field: str = "", owner: str = "") -> None:
    """Check each text in a part of PyTorch's schema, and drop the metadata that nothing here reads."""
    if field == "metadata":
        for key in set(value) - set(_KEPT_METADATA):
            del value[key]
    elif isinstance(value, str):
        if not _is_harmless(value, field, owner):
            raise _refusal(f"{value[:60]!r} as its {field}")
    elif isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            _vet(item, field, owner)
    elif isinstance(value, schema._Union):
        _vet(value.value, str(value.type), field)
    elif dataclasses.is_dataclass(value):
        for part in dataclasses.fields(value):
            _vet(getattr(value, part.name), part.name, field)


def _unpickled(content: bytes, name: str) -> Any:
    """Only tensors are built, and the classes that torchao has declared safe."""
    try:
        return torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
    except UnpicklingError as error:
        raise _refusal(f"a pickled object in {name!r}") from error


def _tensors(archive: zipfile.ZipFile, folder: str, kind: str) -> dict[str, Any]:
    """Return the ``weights`` or the ``constants`` by name. Those that share a record share their memory."""
    if f"{folder}/model.pt" in archive.namelist():  # up to PyTorch 2.8
        return dict(_unpickled(archive.read(f"{folder}/model.pt"), kind))
    config = json.loads(archive.read(f"{folder}/model_{kind}_config.json"))
    tensors, records = {}, {}
    for name, payload in serde._dict_to_dataclass(schema.PayloadConfig, config).config.items():
        member, meta = f"{folder}/{payload.path_name}", payload.tensor_meta
        if meta is None:
            raise _refusal(f"the custom object {name!r}")
        if payload.use_pickle:
            tensors[name] = _unpickled(archive.read(member), name)
            continue
        dtype, sizes = serde.deserialize_scalar_type(meta.dtype), serde.deserialize_size(meta.sizes)
        if member not in records:
            content = bytearray(archive.read(member))
            records[member] = torch.frombuffer(content, dtype=dtype) if content else torch.empty(0, dtype=dtype)
        offset = serde.deserialize_storage_offset(meta.storage_offset)
        tensor = records[member].as_strided(sizes, serde.deserialize_stride(meta.strides), offset)
        tensors[name] = torch.nn.Parameter(tensor, meta.requires_grad) if payload.is_param else tensor
    return tensors


def load_program(path: Path) -> Any:
    """Return the file's ``ExportedProgram``, without its example inputs and its guards."""
    with zipfile.ZipFile(path) as archive:
        root = archive.namelist()[0].partition("/")[0]
        program = serde._dict_to_dataclass(
            schema.ExportedProgram, json.loads(archive.read(f"{root}/models/model.json"))
        )
        program.guards_code = []
        _vet(program)
        weights, constants = (_tensors(archive, f"{root}/data/{kind}", kind) for kind in ("weights", "constants"))
    for name, tensor in [*weights.items(), *constants.items()]:
        if not _is_plain(name) or not isinstance(tensor, torch.Tensor):
            raise _refusal(f"{name[:60]!r} among its tensors")
    return serde.ExportedProgramDeserializer().deserialize(program, weights, constants, None)
