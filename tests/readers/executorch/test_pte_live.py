""".pte files, judged by the programs that they were written from and by ExecuTorch's own reader."""

import copy
import json
import random
import re
import struct
import subprocess
import sys
from collections import Counter
from importlib.resources import files

import pytest
import torch

from netron_export import ExportError, check, diff, load, save, summarize
from netron_export.graph.desc import walk
from netron_export.graph.invariants import broken_invariants
from netron_export.pipeline.options import analysed
from netron_export.readers.executorch.xnnpack_nodes import KINDS

pytestmark = pytest.mark.newest


@pytest.fixture(scope="module")
def programs():
    from tests.readers.executorch import programs

    return programs


@pytest.fixture
def pte(tmp_path):
    def write(content, name="model"):
        path = tmp_path / f"{name}.pte"
        path.write_bytes(content)
        return path

    return write


def outer_program(content):
    from executorch.exir._serialize._program import deserialize_pte_binary

    return deserialize_pte_binary(content)


def serialized(file, **options):
    from executorch.exir._serialize._program import serialize_pte_binary

    return bytes(serialize_pte_binary(file, **options))


def with_blobs(content, change):
    file = outer_program(content)
    for blob in file.program.backend_delegate_data:
        blob.data = change(blob.data)
    return serialized(file)


def layers(source):
    entries = summarize(source).to_dict()["layers"]
    return sorted((layer["status"], layer["parameters"]) for layer in entries if layer["parameters"])


def of_type(graph, node_type):
    return [node for node in walk(graph) if node.node_type == node_type]


def feeding(graph, node):
    by_id = {other.node_id: other for other in graph.nodes}
    return [by_id[edge.from_node] for edge in graph.edges if edge.to_node == node.node_id]


@pytest.mark.parametrize(
    ("name", "statuses"),
    [
        ("cnn", {"W8A8"}),
        ("block", {"W8A8", "float"}),
        ("8da4w", {"W4A8 g32"}),
        ("per tensor", {"W8A8"}),
        ("half", {"float"}),
    ],
)
def test_file_has_the_statuses_and_parameters_of_its_program(name, statuses, programs, pte):
    path, program = pte(programs.content(name)), programs.program(name)
    assert broken_invariants(load(path)) == []
    assert layers(path) == layers(program)
    assert {status for status, _ in layers(path)} == statuses
    assert summarize(path).to_dict()["parameters"] == summarize(program).to_dict()["parameters"]


@pytest.mark.parametrize(("name", "is_dynamic"), [("cnn", False), ("block", True), ("8da4w", True)])
def test_input_range_is_told(name, is_dynamic, programs, pte):
    nodes = of_type(analysed(load(pte(programs.content(name)))), "FullyConnected")
    assert {node.status.is_dynamic for node in nodes} == {is_dynamic}


def test_portable_quantized_kernels_have_the_statuses_of_their_program(programs, pte):
    import executorch.kernels.quantized  # noqa: F401  It registers the out variants.

    assert layers(pte(programs.content("cnn", delegate=False))) == layers(programs.program("cnn"))


@pytest.mark.parametrize("name", ["cnn", "block", "cached"])
def test_calls_are_those_that_executorch_reads(name, programs, pte):
    [plan] = outer_program(programs.content(name)).program.execution_plan
    expected = []
    for call in [instruction.instr_args for instruction in plan.chains[0].instructions]:
        if hasattr(call, "delegate_index"):
            expected.append((plan.delegates[call.delegate_index].id, plan.values[call.args[-1]].val.sizes))
        elif hasattr(call, "op_index") and (operator := plan.operators[call.op_index]).name != "aten::copy_":
            returned = plan.values[call.args[-1]].val
            last = plan.values[returned.items[-1]].val if hasattr(returned, "items") else returned
            expected.append((f"{operator.name.replace('::', '.')}.{operator.overload or 'default'}", last.sizes))
    graph = load(pte(programs.content(name)))
    calls = [node for node in graph.nodes if node.notes]
    assert [(n.notes.get("backend") or n.notes["source_type"], list(n.outputs[-1].shape)) for n in calls] == expected
    assert len(of_type(graph, "ReadValue")) == (name == "cached")


def test_only_delegated_operations_name_their_partition(programs, pte):
    graph = load(pte(programs.content("cnn")))
    [cumsum] = of_type(graph, "cumsum")
    assert not cumsum.notes.keys() & {"partition", "backend"}
    assert [port.precision for port in cumsum.inputs] == ["f32"]
    assert cumsum.attrs == {"dim": "1"}
    first, last = of_type(graph, "Convolution")[0], of_type(graph, "FullyConnected")[0]
    assert first.notes["backend"] == last.notes["backend"] == "XnnpackBackend"
    assert first.notes["partition"] != last.notes["partition"]


def test_cache_is_a_state_and_branches_are_merged(programs, pte):
    graph = load(pte(programs.content("cached", delegate=False)))
    [state], [assign], [result] = (of_type(graph, kind) for kind in ("ReadValue", "Assign", "Result"))
    [update] = feeding(graph, assign)
    assert assign.attrs == state.attrs
    assert state in feeding(graph, update)
    [merge] = feeding(graph, result)
    assert [node.node_type for node in feeding(graph, merge)] == ["sin", "cos"]


def test_dynamic_size_is_a_range(programs, pte):
    sizes = ({0: torch.export.Dim("rows", min=2, max=9)},)
    program = torch.export.export(programs.mlp(), (torch.ones(3, 64),), dynamic_shapes=sizes)
    path = pte(programs.written(program).buffer)
    assert of_type(load(path), "Parameter")[0].outputs[0].shape[0] == "1..9"
    assert not check(path, static_shapes=True)
    assert check(pte(programs.content("float")), static_shapes=True)


def test_other_back_end_is_one_unknown_box_with_the_same_connections(programs, pte):
    content = programs.content("block")
    known, other = load(pte(content)), pte(content.replace(b"XnnpackBackend", b"SomeNewBackend"), "other")
    boxes = of_type(load(other), "Delegate")
    assert load(other).edges == known.edges
    blobs = outer_program(content).program.backend_delegate_data
    assert [(box.notes["backend"], box.attrs["bytes"], box.bodies) for box in boxes] == [
        ("SomeNewBackend", str(len(blob.data)), {}) for blob in blobs
    ]
    assert "weights were not counted" in str(check(other, max_weights="1MB"))
    assert "all that the delegates hold" in str(check(other, max_weights=summarize(other).to_dict()["total_bytes"] + 1))
    failures = check(other, no_float=True).failures
    assert Counter(failure["found"] for failure in failures)["unknown"] == len(boxes)


def test_newer_kind_of_node_is_unknown_and_keeps_its_place(programs, pte, monkeypatch):
    path = pte(programs.content("cnn"))
    known = load(path)
    for number in [number for number, kind in KINDS.items() if kind.name in ("fully_connected", "max_pooling2d")]:
        monkeypatch.delitem(KINDS, number)
    graph = load(path)
    assert broken_invariants(graph) == []
    assert [failure["found"] for failure in check(path, no_float=True).failures] == ["unknown"] * 2
    assert of_type(graph, "Delegate")[-1].bodies["body"].edges == of_type(known, "Delegate")[-1].bodies["body"].edges


def test_kinds_of_nodes_are_those_of_the_installed_schema():
    schema = re.sub("//.*", "", files("executorch.backends.xnnpack.serialization").joinpath("schema.fbs").read_text())
    members = re.search(r"union XNodeUnion {(.*?)}", schema, re.DOTALL)[1]
    kinds = re.findall(r"(\w+)(?:: (\w+))?,", members)
    assert len(kinds) > 30
    for number, (name, table) in enumerate(kinds, 1):
        kind = KINDS[number]
        assert "xnn" + kind.name.replace("_", "") == name.lower()
        fields = re.findall(r"(\w+) ?:", re.search(rf"table {table or name} {{(.*?)}}", schema, re.DOTALL)[1])
        for word, field in zip(kind.fields.split(), fields, strict=False):
            assert word == "-" or (word[0] in "<>") == field.endswith("_id")
            assert (word == ">") == bool(re.fullmatch(r"output\w*_id", field))


def without_header(blob):
    start, size = struct.unpack_from("<II", blob, 10)
    return blob[start : start + size].replace(b"XN01", b"XN00")


def test_older_layouts_and_external_weights_make_no_difference(programs, pte):
    content = programs.content("block")
    others = {
        "inline": programs.content("block", extract_delegate_segments=False),
        "headerless": with_blobs(content, without_header),
    }
    for name, other in others.items():
        assert not diff(pte(content), pte(other, name))
    external = pte(programs.content("block", external_constants=True), "external")
    assert layers(external) == layers(pte(content))
    assert "table.weight" in [node.name for node in load(external).nodes]


@pytest.fixture(scope="module")
def own_operators():
    library = torch.library.Library("mine", "DEF")
    for name, arguments in (
        ("linear", "Tensor x, Tensor packed, float step, int[] factors"),
        ("xxx_linear_8bit_act_3bit_weight", "Tensor x, Tensor packed, int group_size, int n, int k"),
    ):
        library.define(f"{name}({arguments}) -> Tensor")
        library.define(f"{name}.out({arguments}, *, Tensor(a!) out) -> Tensor(a!)")
        library.impl(name, lambda x, *_: x.clone(), "CompositeExplicitAutograd")
    return library


def test_own_operator_with_a_weight_is_unknown_and_keeps_its_numbers(own_operators, programs, pte, tmp_path):
    class Own(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("packed", torch.ones(64, dtype=torch.int8))

        def forward(self, x):
            return torch.ops.mine.linear(x, self.packed, 0.123456, [987654, 987655])

    path = pte(programs.written(torch.export.export(Own(), programs.ROW), delegate=False).buffer)
    assert [failure["found"] for failure in check(path, no_float=True).failures] == ["unknown"]
    save(path, tmp_path / "out.xml", fold=False, include_fq_params=True)
    assert not [number for number in ("123456", "98765") if number in (tmp_path / "out.xml").read_text()]


def test_low_bit_kernel_of_torchao_has_its_width_and_groups(own_operators, programs, pte):
    """Its wheels have that kernel only for Arm, so one of ours with the same arguments is renamed."""

    class Packed(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("packed", torch.ones(2300, dtype=torch.int8))

        def forward(self, x):
            return torch.ops.mine.xxx_linear_8bit_act_3bit_weight(x, self.packed, 32, 64, 64)

    content = programs.written(torch.export.export(Packed(), programs.ROW), delegate=False).buffer
    assert layers(pte(content.replace(b"mine::xxx", b"torchao::"))) == [("W3A8 g32", 64 * 64)]


def test_packed_embedding_has_its_width_and_groups(programs, pte):
    import executorch.kernels.quantized  # noqa: F401

    class Table(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("packed", torch.ones(10, 32, dtype=torch.uint8))
            self.register_buffer("scales", torch.ones(10, 2))

        def forward(self, tokens):
            return torch.ops.quantized_decomposed.embedding_4bit(self.packed, self.scales, None, -8, 7, tokens)

    program = torch.export.export(Table(), (torch.arange(3),))
    assert layers(pte(programs.written(program, delegate=False).buffer)) == [("W4 g32", 640)]


@pytest.mark.parametrize("delegate", [True, False])
def test_other_weights_and_calibration_give_the_same_export(delegate, programs, pte, tmp_path):
    import executorch.kernels.quantized  # noqa: F401

    again = programs.pt2e(programs.Cnn(), (torch.randn(1, 3, 8, 8) * 9 + 2,), is_per_channel=True)
    exports = []
    for content in programs.content("cnn", delegate=delegate), programs.written(again, delegate).buffer:
        save(pte(content), tmp_path / "out.xml")
        exports.append((content, (tmp_path / "out.xml").read_text()))
    assert exports[0][0] != exports[1][0]
    assert exports[0][1] == exports[1][1]


@pytest.mark.parametrize("name", ["cnn", "block", "8da4w", "cached"])
def test_export_opens_in_netron_and_equals_its_file(name, programs, pte, netron, tmp_path):
    path, export = pte(programs.content(name)), tmp_path / "out.xml"
    save(path, export)
    assert {node.name for node in of_type(load(path), "FullyConnected")} <= netron(export).names()
    assert not diff(path, export)


def test_diff_sees_a_change_inside_a_delegate(programs, pte):
    wider = programs.written(torch.export.export(programs.mlp(96), programs.ROW)).buffer
    before = pte(programs.content("float"))
    assert diff(before, pte(wider, "wider"))
    assert "W4A8 g32" in str(diff(before, pte(programs.content("8da4w"), "grouped"), only_quantization=True))


def test_methods_are_models_and_constant_ones_are_left_out(programs, pte, tmp_path):
    path = pte(programs.several_methods())
    assert list(summarize(path).to_dict()["models"]) == sorted(["encode", "decode"])
    assert not check(path, no_float=True)
    assert check(path / "encode", no_float=True)
    assert not diff(path / "decode", pte(programs.content("float"), "alone"))
    save(path, tmp_path / "exports")
    assert not diff(path, tmp_path / "exports")
    assert list(summarize(tmp_path).to_dict()["models"]) == ["alone", "model/decode", "model/encode"]
    assert [node.node_type for node in load(path / "get_scale").nodes] == ["Const", "Result"]
    with pytest.raises(ExportError, match=r"no such method.*encode"):
        load(path / "forward")
    with pytest.raises(ExportError, match="never overwritten"):
        save(path / "encode", path, format="netron")


def test_name_of_a_method_leads_out_of_no_folder(programs, pte, tmp_path):
    save(pte(programs.several_methods().replace(b"encode", b"../../")), tmp_path / "a" / "b")
    assert len(list((tmp_path / "a" / "b").iterdir())) == 2


def spread_over_a_gigabyte(content, path, calls):
    """Repeat a file's one delegate, each with megabytes of weights after it. A hole would not count as memory."""

    from executorch.exir._serialize._program import _program_to_flatbuffer
    from executorch.exir.schema import DataLocation, DataSegment

    program, size = outer_program(content).program, (1 << 30) // calls
    [plan], blob = program.execution_plan, program.backend_delegate_data.pop().data
    plan.delegates = [copy.deepcopy(plan.delegates[0]) for _ in range(calls)]
    plan.chains[0].instructions = [copy.deepcopy(plan.chains[0].instructions[0]) for _ in range(calls)]
    for at, (delegate, call) in enumerate(zip(plan.delegates, plan.chains[0].instructions, strict=True)):
        delegate.processed.location, delegate.processed.index = DataLocation.SEGMENT, at
        call.instr_args.delegate_index = at
    program.segments = [DataSegment(at * size, size) for at in range(calls)]
    tables = _program_to_flatbuffer(program).data
    header = struct.pack("<I4s4sIQQ8x", struct.unpack_from("<I", tables)[0] + 32, b"ET12", b"eh00", 24, size, size)
    with path.open("wb") as file:
        file.write((header + tables[8:]).ljust(size, b"\0"))
        for _ in range(calls):
            file.write(blob.ljust(size, b"\1"))


def test_gigabyte_is_summarized_in_little_memory_without_pytorch(programs, tmp_path):
    path = tmp_path / "large.pte"
    spread_over_a_gigabyte(programs.content("8da4w"), path, calls=256)
    script = """
import re, sys
sys.modules.update(torch=None, executorch=None)
import netron_export
print(netron_export.summarize(sys.argv[1]).to_json())
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1], file=sys.stderr)
"""
    run = subprocess.run([sys.executable, "-c", script, path], capture_output=True, text=True, check=True)
    path.unlink()
    assert [layer["status"] for layer in json.loads(run.stdout)["layers"]] == ["W4A8 g32"] * 512
    assert int(run.stderr) < 200_000


@pytest.mark.parametrize("extract", [True, False])
def test_truncated_file_gets_one_line(extract, programs, pte):
    content = programs.content("block", extract_delegate_segments=extract)
    for size in 0, 5, 20, 100, len(content) // 2, len(content) - 200:
        with pytest.raises(ExportError, match=r"^\S*model.pte: [^\n]*$"):
            summarize(pte(content[:size]))


def test_damaged_file_is_read_or_gets_one_line(programs, pte, tmp_path):
    from tests.fuzz.pte_files import mutate

    pick, outcomes = random.Random(0), Counter()
    for name in ["cnn", "cached"] * 60:
        path = pte(mutate(programs.content(name), pick))
        try:
            save(path, tmp_path / "out.xml")
        except ExportError as error:
            outcomes["\n" not in str(error) and "refused"] += 1
        else:
            outcomes[not broken_invariants(load(path)) and "read"] += 1
    assert outcomes.keys() == {"refused", "read"}
