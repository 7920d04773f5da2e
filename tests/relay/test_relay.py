"""Against real Relay, which needs an environment of its own: `make test-relay`."""

import re
from collections import Counter

import numpy as np
import pytest
import tvm
from tvm import relay
from tvm.contrib import relay_viz
from tvm.contrib.relay_viz.interface import DefaultVizParser
from tvm.relay.testing import resnet

from netron_export import diff, load, save, summarize
from netron_export.graph.desc import walk
from tests.graphs import connections, named
from tests.netron.loader import Loader


def every_kind():
    module, a = tvm.IRModule(), relay.var("a", shape=(1, 4))
    helper = relay.GlobalVar("helper")
    module[helper] = relay.Function([a], relay.nn.relu(a))
    x, flag, bound = relay.var("x", shape=(1, 4)), relay.var("flag", shape=(), dtype="bool"), relay.var("bound")
    dense = relay.nn.dense(x, relay.const(np.ones((4, 4), "float32")), units=4)
    half = relay.TupleGetItem(relay.split(bound, 2, 1).astuple(), 1)
    unknown = relay.RefRead(relay.RefCreate(half))
    module["main"] = relay.Function(
        [x, flag], relay.Let(bound, dense, relay.Tuple([relay.If(flag, helper(bound), bound + bound), unknown]))
    )
    return module


def test_every_kind_of_node():
    main = named(load(every_kind()), "main").bodies["body"]
    assert Counter(node.type for node in main.nodes) == dict.fromkeys(
        ["Const", "FullyConnected", "If", "Split", "TupleGetItem", "RefCreate", "RefRead", "Tuple", "Result"], 1
    ) | {"Parameter": 2}
    bound = named(main, "bound")
    assert (bound.attrs["units"], bound.outputs[0].precision, bound.outputs[0].shape) == ("4", "f32", (1, 4))
    [choice] = [node for node in main.nodes if node.bodies]
    assert connections(main)["bound", choice.name] == 1
    assert [node.attrs.get("callee") for node in choice.bodies["then"].nodes] == [None, "helper", None]


@pytest.mark.parametrize("is_fused", [False, True])
def test_netron_loads_a_resnet(is_fused, tmp_path):
    module, _ = resnet.get_workload(num_layers=18)
    if is_fused:
        module = tvm.transform.Sequential([relay.transform.SimplifyInference(), relay.transform.FuseOps(2)])(module)
    save(module, tmp_path / "graph.xml")
    netron = Loader(tmp_path)
    picture = netron(tmp_path / "graph.xml")
    netron.close()
    assert sum(node["type"] == "Convolution" for node in picture.everything()) == str(module).count("nn.conv2d(")
    assert not diff(module, tmp_path / "graph.xml")


def test_chain_deeper_than_python_may_recurse():
    x = y = relay.var("x", shape=(1,))
    for _ in range(3000):
        y = relay.nn.relu(y)
    assert summarize(relay.Function([x], y)).to_dict()["operations"] == {"ReLU": 3000}


def test_we_show_all_that_relay_viz_shows():
    module, _ = resnet.get_workload(num_layers=18)
    theirs = []

    class Recorder(DefaultVizParser):
        def get_node_edges(self, node, *rest):
            theirs.append((node, super().get_node_edges(node, *rest)))
            return theirs[-1][1]

    relay_viz.RelayVisualizer(module, parser=Recorder())
    ours = list(walk(load(module)))
    calls = [drawn for node, (drawn, _) in theirs if isinstance(node, relay.Call)]
    spellings = [
        node.notes.get("source_type", node.type)
        for node in ours
        if node.type not in ("Parameter", "Result", "TupleGetItem")
    ]
    assert Counter(call.type_name.removeprefix("Call ") for call in calls) == Counter(spellings)
    their_keys = {
        key for call in calls for key, value in re.findall(r"(?m)^(\w+): (.*)$", call.detail) if value != "None"
    }
    assert their_keys <= {key for node in ours for key in node.attrs}
    assert {node.name_hint for node, _ in theirs if isinstance(node, relay.Var)} == {
        n.name for n in ours if n.type == "Parameter"
    }
    assert sum(len(edges) for _, (_, edges) in theirs) == len(load(module).edges)
