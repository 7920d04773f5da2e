"""The tables against the operators that the installed frameworks list."""

import re
from importlib import import_module
from pkgutil import iter_modules

import onnx
import openvino
import pytest
from onnxruntime.capi._pybind_state import get_all_operator_schema

from netron_export import NodeDesc, ops
from netron_export.ops import onnx as onnx_table
from netron_export.ops import onnxruntime as runtime_table
from netron_export.ops.spelling import spell

QUANTIZED = re.compile(r"Quant|^Q[A-Z]|Integer|NBits|Q4|Bnb|F[pP][48]|Float[48]|Int[248]|Packed$|^(Unp|P)ack$")
SCHEMAS = [*get_all_operator_schema(), *onnx.defs.get_all_schemas()]


def record(schema):
    found = {"source_type": schema.name} | ({"domain": schema.domain} if schema.domain else {})
    return ops.op_of(NodeDesc("0", "", spell(schema.name), notes=found))


def is_quantized(schema):
    return QUANTIZED.search(schema.name) or any("zero_point" in operand.name for operand in schema.inputs)


def test_every_quantized_operator_of_onnx_and_its_runtime_is_decided():
    quantized = [schema for schema in SCHEMAS if is_quantized(schema)]
    assert len(quantized) > 40
    undecided = {schema.name for schema in quantized if record(schema) is ops.UNKNOWN}
    assert undecided - onnx_table.UNREAD - runtime_table.UNREAD == set()


@pytest.mark.parametrize(
    ("field", "words"), [("scales", "scale|absmax"), ("zero_points", "zero_point"), ("bias", "bias|^B$|^C$")]
)
def test_ports_are_where_the_schemas_have_them(field, words):
    named = [
        (schema.name, operand.name)
        for schema in SCHEMAS
        for at, operand in enumerate(schema.inputs)
        if str(at) in getattr(record(schema), field) and record(schema).weights
    ]
    assert len(named) > 10
    assert [pair for pair in named if not re.search(words, pair[1])] == []


def test_no_zero_point_counts_as_a_weight():
    for schema in SCHEMAS:
        for at, operand in enumerate(schema.inputs):
            assert "zero_point" not in operand.name or str(at) in record(schema).ranges, (schema.name, operand.name)


def test_every_operator_of_openvino_that_quantizes_or_has_weights_is_decided():
    modules = [
        import_module(f"openvino.{m.name}") for m in iter_modules(openvino.__path__) if m.name.startswith("opset")
    ]
    wanted = re.compile(r"quant|fake_|compress|convolution|matmul|einsum|embedding|_cell|(lstm|gru|rnn)_sequence")
    names = {name.replace("_", "") for module in modules for name in dir(module) if wanted.search(name)}
    assert len(names) > 15
    assert names - {name.lower() for name in ops.DOMAINS["openvino"]} == set()
