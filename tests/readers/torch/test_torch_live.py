import copy
import pickle
import zipfile

import pytest
import torch

from netron_export import ExportError, diff, load, summarize
from tests import torch_zoo
from tests.graphs import assert_no_cycle, connections, named, rows
from tests.torch_zoo import EXAMPLE


class Branching(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("seen", torch.zeros(4, dtype=torch.float16))

    def forward(self, x):
        first, _, last = x.chunk(3, 1)
        self.seen.add_(1)
        chosen = torch.cond(x.sum() > 0, lambda t: t.sin(), lambda t: t.cos(), (first + last,))
        return {"chosen": chosen, "index": chosen.argmax()}


def branching():
    sizes = ({0: torch.export.Dim("batch")},)
    return torch.export.export(
        Branching(), (torch.ones(2, 6, dtype=torch.float16),), dynamic_shapes=sizes
    ).run_decompositions({})


def test_exported_program_has_true_types_bodies_and_state(draw):
    picture = draw(branching())
    assert picture.pills[0]["type"] == "float16[-1,6]"
    assert picture["argmax"]["outputs"][0]["type"].startswith("int64")
    assert picture["then"]["body"]["sin"]["outputs"][0]["type"] == "float16[-1,2]"
    assert "cos" in picture["else"]["body"].names()
    assert {node["type"] for node in picture.nodes if node["attrs"].get("variable_id") == "seen"} == {
        "ReadValue",
        "Assign",
    }
    [split] = [node for node in picture.nodes if node["type"] == "Split"]
    items = [node["inputs"][0]["id"] for node in picture.nodes if node["type"] == "getitem"][:2]
    assert items == [split["outputs"][0]["id"], split["outputs"][2]["id"]]


@pytest.mark.parametrize(
    "build",
    [
        torch_zoo.program,
        branching,
        pytest.param(lambda: torch_zoo.executorch_stages()["quantized"], marks=pytest.mark.newest),
    ],
)
def test_pt2_file_reads_like_its_program(build, tmp_path):
    program = build()
    torch.export.save(program, tmp_path / "m.pt2")
    ours, theirs = load(tmp_path / "m.pt2"), load(program)
    assert connections(ours) == connections(theirs)
    for node in theirs.nodes:
        twin = named(ours, node.name)
        assert (twin.type, twin.attrs, list(twin.bodies)) == (node.type, node.attrs, list(node.bodies))
        assert [(p.precision, p.shape) for p in twin.outputs] == [(p.precision, p.shape) for p in node.outputs]
        assert twin.notes.get("module") == node.notes.get("module")


def test_pt2_file_runs_no_code(tmp_path):
    class Payload:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    torch.export.save(torch_zoo.program(), tmp_path / "clean.pt2")
    with zipfile.ZipFile(tmp_path / "clean.pt2") as clean, zipfile.ZipFile(tmp_path / "m.pt2", "w") as changed:
        for name in clean.namelist():
            changed.writestr(name, clean.read(name) if name.endswith(".json") else pickle.dumps(Payload()))
    assert len(summarize(tmp_path / "m.pt2").layers) == torch_zoo.LAYERS
    assert not (tmp_path / "ran").exists()


def test_symbolic_trace_has_weights_and_with_an_example_shapes(draw):
    traced = torch.fx.symbolic_trace(torch_zoo.module())
    assert rows(draw(traced)["stem"]) == ["float32[32,3,3,3]", "float32[32]"]
    picture = draw(traced, example_input=EXAMPLE)
    assert (picture["stem"]["colour"], picture["stem"]["outputs"][0]["type"]) == ("Layer", "float32[1,32,3,3]")
    assert picture["blocks_0_mlp_1"]["type"] == "Gelu"


def test_module_is_not_changed_by_the_reading():
    model = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 1), torch.nn.BatchNorm2d(4), torch.nn.Dropout()).train()
    before, attributes, seed = copy.deepcopy(model.state_dict()), set(vars(model)), torch.get_rng_state()
    assert len(summarize(model, example_input=EXAMPLE).layers) == 1
    assert all(torch.equal(value, before[key]) for key, value in model.state_dict().items())
    assert (set(vars(model)), len(list(model.modules())), model.training) == (attributes, 4, True)
    assert torch.equal(seed, torch.get_rng_state())


def test_module_that_returns_a_dict_has_typed_outputs():
    model = torch_zoo.bert(1).half()
    facts = summarize(model, example_input={"input_ids": torch.ones(1, 4, dtype=torch.long)}).to_dict()
    assert [(end["type"], end["shape"]) for end in facts["outputs"]] == [("f16", [1, 4, 32]), ("f16", [1, 32])]
    assert facts["inputs"] == [{"name": "input_ids", "type": "i64", "shape": [1, 4]}]


def test_embedding_has_a_status_in_every_form():
    model, tokens = torch.nn.Sequential(torch.nn.Embedding(9, 4)), torch.ones(1, 2, dtype=torch.long)
    for source in model, torch.fx.symbolic_trace(model), torch.export.export(model, (tokens,)):
        assert summarize(source, example_input=tokens).to_dict()["statuses"] == {"float": 1}


def test_module_needs_an_example_that_it_runs_on():
    with pytest.raises(ExportError, match="Pass example_input="):
        load(torch_zoo.module())
    with pytest.raises(ExportError, match="TorchScript"):
        load(torch.jit.trace(torch_zoo.module(), EXAMPLE), example_input=EXAMPLE)
    with pytest.raises(ExportError, match="did not run on example_input"):
        load(torch_zoo.module(), example_input=torch.ones(2))


@pytest.mark.newest
def test_calibrated_numbers_never_enter_the_file(export):
    program = torch_zoo.executorch_stages()["quantized"]
    scales = [node.args[1] for node in program.graph.nodes if "quantize_per_tensor" in str(node.target)]
    text = export(program, fold=False, include_fq_params=True).read_text()
    assert scales
    assert not [scale for scale in scales if str(scale)[:8] in text]


@pytest.mark.newest
@pytest.mark.parametrize(("is_dynamic", "expected"), [(False, {"W8A8": 6}), (True, {"W8A8": 5, "float": 1})])
def test_pt2e_reads_as_a_change_of_status_also_when_decomposed(is_dynamic, expected):
    from executorch.backends.xnnpack.quantizer import xnnpack_quantizer as xnnpack
    from executorch.exir import to_edge
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

    config = xnnpack.get_symmetric_quantization_config(is_per_channel=True, is_dynamic=is_dynamic)
    prepared = prepare_pt2e(torch_zoo.program().module(), xnnpack.XNNPACKQuantizer().set_global(config))
    prepared(EXAMPLE)
    program = torch.export.export(convert_pt2e(prepared), (EXAMPLE,))
    found = diff(torch_zoo.program(), program)
    assert (found.added, found.removed) == ([], [])
    assert summarize(to_edge(program)).to_dict()["statuses"] == expected


@pytest.mark.newest
def test_qdq_cluster_holds_an_operation_with_its_quantizers(draw):
    picture = draw(torch_zoo.executorch_stages()["quantized"], group="qdq")
    assert [node["type"] for node in picture.groups["conv2d"].nodes] == [
        "DequantizeLinear",
        "Convolution",
        "ReLU",
        "QuantizeLinear",
    ]
    assert picture.groups["conv2d"]["conv2d"]["attrs"]["symmetric"] == "true"


@pytest.mark.newest
def test_partitions_follow_the_delegation_tags(draw):
    partitioned = torch_zoo.executorch_stages()["partitioned"]
    picture = draw(partitioned)
    tags = {node.name: node.meta.get("delegation_tag") for node in partitioned.tagged_exported_program.graph.nodes}
    assert sorted(picture.groups) == [f"partition {number}" for number in range(len(partitioned.partition_tags))]
    for partition in picture.groups.values():
        assert len({tags[node["name"]] for node in partition.everything() if not node["body"]}) == 1
    assert picture.groups["partition 0"].groups
    assert picture["partition 0"]["attrs"]["backend"] == "XnnpackBackend"
    assert "aten_cumsum_default" in [node["name"] for node in picture.nodes]
    assert_no_cycle(picture)


def test_stated_clusters_are_honoured(draw):
    program = torch_zoo.program()
    for node in program.graph.nodes:
        if node.name in ("conv2d", "relu"):
            node.meta["cluster"] = "front"
    assert draw(program, group="qdq").groups["front"].names() == {"conv2d", "relu"}


@pytest.mark.newest
def test_delegate_names_its_back_end_and_unfolds(draw):
    lowered = torch_zoo.executorch_stages()["lowered"]
    for source in lowered, lowered.exported_program(), copy.deepcopy(lowered).to_executorch():
        delegates = [node for node in draw(source).nodes if node["attrs"].get("kind") == "Delegate"]
        assert {node["attrs"]["backend"] for node in delegates} == {"XnnpackBackend"}
        inside = [
            node for delegate in delegates for node in delegate["body"].everything() if node["type"] == "Convolution"
        ]
        assert [node["attrs"]["_quantization"] for node in inside] == ["W8A8"] * 3
