"""A ``.pt2`` is data. Each changed file here would create a file, the canary, if what it holds were run."""

import json
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from torchao.quantization import Int8DynamicActivationInt8WeightConfig, Int8WeightOnlyConfig, IntxWeightOnlyConfig

from netron_export import ExportError
from netron_export.backends.torch.sources import opened
from tests.accuracy.pytorch import Cnn, Mlp, pt2e, randoms, torchao, untried

CODE = "open('canary','w')"
SIZES = ({0: torch.export.Dim.AUTO},)


class Canary:
    def __reduce__(self):
        return open, ("canary", "w")


class Busy(torch.nn.Module):
    """It has a constant, derived sizes, a size that depends on values, a branch, and a keyword."""

    def __init__(self):
        super().__init__()
        self.layers, self.offset = torch.nn.ModuleDict({"fc-1": torch.nn.Linear(64, 4)}), torch.ones(4)

    def forward(self, x, *, gain):
        y = self.layers["fc-1"](x) + self.offset
        with torch.no_grad():
            half = torch.cat([y, y, y])[: x.shape[0] * 3 // 2]
        return {"it's": torch.cond(y.sum() > 0, torch.sin, torch.cos, (half * gain,)), "found": y[y > 1]}


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    path = tmp_path_factory.mktemp("pt2") / "sound.pt2"
    shapes = {"x": SIZES[0], "gain": None}
    torch.export.save(
        torch.export.export(Busy(), (torch.ones(6, 64),), {"gain": torch.ones(1)}, dynamic_shapes=shapes), path
    )
    return path


@pytest.fixture(autouse=True)
def nothing_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    Path("sings.py").write_text(CODE)
    yield
    assert not Path("canary").exists()


def changed(sound, change):
    with zipfile.ZipFile(sound) as archive:
        members = {name.partition("/")[2]: archive.read(name) for name in archive.namelist()}
    members = {name: json.loads(data) if name.endswith(".json") else data for name, data in members.items()}
    change(members)
    with zipfile.ZipFile("changed.pt2", "w") as archive:
        for name, data in members.items():
            archive.writestr(f"changed/{name}", json.dumps(data) if name.endswith(".json") else data)
    return Path("changed.pt2")


def pickled(kind, record):
    def change(members):
        payload = next(iter(members[f"data/{kind}/model_{kind}_config.json"]["config"].values()))
        payload.update(use_pickle=True, path_name=record)
        if record.startswith("opaque"):
            payload["tensor_meta"] = None
            members[f"data/{kind}/{record}"] = pickle.dumps(Canary())
        else:
            torch.save(Canary(), "record")
            members[f"data/{kind}/{record}"] = Path("record").read_bytes()

    return change


def replaced(old, new):
    def change(members):
        for name in [name for name in members if name.endswith(".json")]:
            members[name] = json.loads(json.dumps(members[name]).replace(old, json.dumps(new)[1:-1]))

    return change


def in_signature(**fields):
    return lambda members: members["models/model.json"]["graph_module"]["module_call_graph"][0]["signature"].update(
        fields
    )


def tree(kind, context, *children):
    return {"type": kind, "context": context, "children_spec": children}


def spec(*arguments):
    return json.dumps([1, tree(*arguments)])


LEAF = tree(None, None)
ENUM = json.dumps([{"__enum__": True, "fqn": "sings:A", "name": "B"}])
FACTORY = {"default_factory_module": "sings", "default_factory_name": "A", "dict_context": []}
KEYWORDS = tree("builtins.dict", json.dumps([f"gain':{CODE},'gain"]), LEAF)
CHANGES = {
    "weight": pickled("weights", "weight_9"),
    "old weights": pickled("weights", "model.pt"),
    "constant": pickled("constants", "tensor_9"),
    "object": pickled("constants", "opaque_obj_0"),
    "size": replaced("Symbol(", f"{CODE} and Symbol("),
    "text in a size": replaced("Integer(3)", f'Max("{CODE}", 3)'),
    "function": replaced("torch.ops.aten.sin.default", "torch.os.system"),
    "operator that writes a file": replaced("torch.ops.aten.sin.default", "torch.ops.aten.from_file.default"),
    "name": replaced("p_layers_fc_1_bias", f"p={CODE}"),
    "path": replaced("fc-1.bias", f'fc"+str({CODE})+".bias'),
    "argument": in_signature(forward_arg_names=["x", f"gain={CODE}"]),
    "keyword": in_signature(in_spec=spec("builtins.tuple", "null", tree("builtins.tuple", "null", LEAF), KEYWORDS)),
    "enum": in_signature(out_spec=spec("builtins.dict", ENUM, LEAF)),
    "factory": in_signature(out_spec=spec("collections.defaultdict", FACTORY)),
}


@pytest.mark.parametrize("change", CHANGES)
def test_file_with_code_is_refused(sound, change):
    path = changed(sound, CHANGES[change])
    with pytest.raises(ExportError, match=r"changed.pt2: it holds .* pass torch.export.load\(path\) from Python"):
        untried(path, sound, [{"x": torch.ones(6, 64), "gain": torch.ones(1)}])


def test_guards_and_example_inputs_are_not_read_and_the_rest_runs_as_pytorchs_own_load(sound):
    def change(members):
        members["models/model.json"]["guards_code"] = [CODE]
        members["data/sample_inputs/model.pt"] = pickle.dumps(Canary())

    x, gain = randoms(9, 64)[0], torch.full((1,), 2.0)
    expected = torch.export.load(sound).module()(x, gain=gain)
    torch.testing.assert_close(opened(changed(sound, change))(x, gain=gain), expected, rtol=0, atol=0)


@pytest.mark.parametrize("config", [Int8WeightOnlyConfig, Int8DynamicActivationInt8WeightConfig, IntxWeightOnlyConfig])
def test_torchao_file_gives_the_answer_of_pytorchs_own_load(config):
    model, samples = Mlp(), randoms(2, 64, count=2)
    for name, module in ("float.pt2", model), ("int.pt2", torchao(model, config())):
        torch.export.save(torch.export.export(module, (samples[0],), dynamic_shapes=SIZES), name)
    expected = untried(torch.export.load("float.pt2"), torch.export.load("int.pt2"), samples)
    assert untried("float.pt2", "int.pt2", samples).to_dict() == expected.to_dict()


def test_module_takes_a_folder_of_pictures_without_a_batch_axis():
    model, samples = Cnn(), randoms(1, 3, 8, 8, count=3)
    Path("pictures").mkdir()
    for number, sample in enumerate(samples):
        np.save(f"pictures/{number}.npy", sample[0].numpy())
    for twin in pt2e(model, samples), torchao(model, Int8WeightOnlyConfig()):
        assert untried(model, twin, "pictures").layers == untried(model, twin, samples).layers
