import json

import pytest

from netron_export import ExportError, check, summarize
from tests import saved
from tests.graphs import Sketch, masked_stack

STACK = masked_stack(["i4", "i8", "f32"])
DOWN = "__module.layers.{}.down_proj/aten::linear/MatMul".format


def failed(source, **rules):
    verdict = check(source, **rules)
    assert bool(verdict) == verdict.passed == (not verdict.failures)
    return [(failure["rule"], failure["name"], failure["found"]) for failure in verdict.failures]


def with_unknown_layer():
    add = Sketch()
    return add.end(add("mine", "Custom", add("x", "Parameter"), add("w", "Const", shape=(8, 8))))


def test_no_float_names_each_layer_but_the_exceptions():
    assert failed(STACK, no_float=True) == [("no_float", DOWN(2), "float")]
    assert failed(STACK, no_float=True, allow="layers.2") == []
    assert failed(STACK, no_float=True, allow=["layers.1"]) != []


def test_expected_status():
    assert failed(STACK, expect={"q_proj": "W4", "layers.1.down_proj": "W8", "layers.2.down_proj": "float"}) == []
    assert failed(STACK, expect={"down_proj": "W4"}) == [("expect", DOWN(1), "W8"), ("expect", DOWN(2), "float")]
    assert len(failed(STACK, expect={"q_proj": "W4 g64"})) == 3
    assert failed(saved.DEMO_INT8, expect={"blocks.0.residual": "A8"}) == []
    assert failed(saved.DEMO_INT8, expect={"blocks.0.residual": "float"}) == [("expect", "blocks.0.residual", "A8")]


@pytest.mark.parametrize("rules", [{"no_float": True}, {"expect": {"mine": "float"}}, {"expect": {"mine": "W8"}}])
def test_unknown_fails_a_rule_that_asks_for_a_status(rules):
    assert [failure[1:] for failure in failed(with_unknown_layer(), **rules)] == [("mine", "unknown")]


def test_limit_on_the_weights_is_exact():
    size = summarize(saved.DEMO).to_dict()["total_bytes"]
    assert size == 4 * (32 * 48 + 4 * 32 * 64 + 10 * 32)
    limits = size, size - 1, "40.2 kB", "40kB", "40KiB", 0
    assert [bool(check(saved.DEMO, max_weights=limit)) for limit in limits] == [True, False, True, False, True, False]


def test_forbidden_type_is_found_in_any_spelling_in_bodies_and_in_chains():
    for name in "Convolution", "Conv", "conv":
        assert failed(saved.DEMO, forbid=name) == [("forbid", "stem.conv", "Convolution")]
    assert failed(saved.IF_IN_LOOP, forbid=["Tanh"])
    assert failed(saved.DEMO_INT4, forbid=["Subtract"])
    assert failed(saved.DEMO, forbid=["ReduceMin", "NonZero", "MyOwnKernel"]) == []


def test_static_shapes():
    assert failed(saved.DEMO, static_shapes=True)[0] == ("static_shapes", "image", "f32[?,3,16,16]")
    assert failed(saved.STATEFUL, static_shapes=True) == []
    add = Sketch()
    graph = add.end(add("sum", "ReduceSum", add("found", "NonZero", add("x", "Parameter"), shape=(2, -1))))
    assert failed(graph, static_shapes=True) == [("static_shapes", "found", "f32[2,?]")]


@pytest.mark.parametrize(
    ("rules", "cause"),
    [
        ({}, "no rule"),
        ({"expect": {}, "forbid": []}, "no rule"),
        ({"allow": ["head"], "static_shapes": True}, "Add --no-float or --delegated"),
        ({"no_float": True, "allow": ["haed"]}, "nothing matches 'haed'"),
        ({"expect": {"blocks.7": "W8"}}, "nothing matches"),
        ({"expect": {"head.softmax": "W8"}}, "nothing that could be W8"),
        ({"expect": {"head": "int8"}}, "no status"),
        ({"expect": {"head": "unknown"}}, "no status"),
        ({"max_weights": "much"}, "not a size"),
        ({"max_weights": float("nan")}, "not a size"),
        ({"forbid": ["Convolutoin"]}, "has Convolution"),
        ({"forbid": [""]}, "not a type"),
    ],
)
def test_typing_slip_cannot_pass(rules, cause):
    with pytest.raises(ExportError, match=cause):
        check(saved.DEMO_INT8, **rules)


def test_failed_assertion_gives_the_reasons():
    with pytest.raises(AssertionError, match=r"no_float: stem\.conv is float"):
        assert check(saved.DEMO, no_float=True)


def test_command_exits_with_the_verdict(command):
    assert (done := command("check", saved.DEMO_INT8, "--no-float")).returncode == 0
    assert done.stdout == "Passed\nno_float saw 6 layers\n"
    done = command("check", saved.DEMO_INT8, "--expect", "head=W4", "--expect", "head=W8A8", "--format", "json")
    assert done.returncode == 1
    assert json.loads(done.stdout) == {
        "passed": False,
        "failures": [{"rule": "expect", "name": "head.fc", "found": "W8A8", "module": "head"}],
        "judged": [
            {"rule": "expect", "argument": "head=W4", "count": 1, "unit": "layer"},
            {"rule": "expect", "argument": "head=W8A8", "count": 1, "unit": "layer"},
        ],
        "not_judged": [],
    }
    assert command("check", saved.DEMO_INT8, "--expect", "head").returncode == 2
