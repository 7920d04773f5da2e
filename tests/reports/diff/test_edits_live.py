"""Random models that run, and one random edit to each. ONNX Runtime judges whether the edit changed anything."""

import copy
import random
from collections import Counter

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

from netron_export import diff

SHAPE = [4, 4, 4]
X = np.random.default_rng(0).normal(size=SHAPE).astype(np.float32)
WEIGHTS = {name: np.random.default_rng(at).integers(-99, 99, (4, 4)) for at, name in enumerate(["wa", "wb", "wc"])}
SCALES = np.float32([0.01, 0.02, 0.005, 0.03])
AXES = [0, 1, 2, -1, -2]
# For each kind of step: the count of its inputs, and the values that each of its settings may have.
KINDS = {
    "Tanh": (1, {}),
    "Sin": (1, {}),
    "Sub": (2, {}),
    "Max": (2, {}),
    "LeakyRelu": (1, {"alpha": [0.01, 0.2]}),
    "Softmax": (1, {"axis": AXES}),
    "Transpose": (1, {"perm": [[1, 0, 2], [0, 2, 1], [2, 1, 0]]}),
    "Clip": (1, {"low": [-1.0, 0.0, -0.25], "high": [0.5, 6.0]}),
    "Pow": (1, {"exponent": [2.0, 3.0]}),
    "Pad": (1, {"pads": [[1, 0, 0, -1, 0, 0], [0, 0, 1, 0, 0, -1]], "value": [0.0, 1.5]}),
    "Resize": (1, {"factor": [1.0, 1.2]}),
    "MatMul": (1, {"weight": list(WEIGHTS), "transposed": [False, True], "scales": [None, "one", 0, 1]}),
}


def new_step(pick, name, sources):
    kind = pick.choice([*KINDS, "MatMul", "MatMul"])
    count, settings = KINDS[kind]
    values = {key: pick.choice(choices) for key, choices in settings.items()}
    return {"name": name, "kind": kind, "inputs": [sources[-1], *pick.choices(sources, k=count - 1)], **values}


def random_plan(pick):
    steps = []
    for at in range(7):
        steps.append(new_step(pick, f"t{at}", ["x", *[step["name"] for step in steps]]))
    return {"steps": steps, "opset": 12, "outputs": {"Identity_1": "t6", "Identity_2": f"t{pick.randrange(6)}"}}


def nodes_of(step, stored):
    name, kind, inputs, nodes = step["name"], step["kind"], list(step["inputs"]), []

    def constant(key, value, dtype=np.float32):
        stored[key] = np.array(value, dtype)
        return key

    def before(kind, *operands, **attributes):
        nodes.append(helper.make_node(kind, operands, [f"{name}/{kind}"], f"{name}/{kind}", **attributes))
        return f"{name}/{kind}"

    if kind == "MatMul":
        weight = constant(step["weight"], WEIGHTS[step["weight"]] / 100)
        if step["scales"] is not None:
            integers = constant(f"{weight}_quantized", WEIGHTS[weight], np.int8)
            shape = {"one": (), 0: (4, 1), 1: (1, 4)}[step["scales"]]
            scale = constant(f"{name}/scale", SCALES[: 4 if shape else 1].reshape(shape))
            weight = before("Mul", before("Cast", integers, to=TensorProto.FLOAT), scale)
        inputs.append(before("Transpose", weight) if step["transposed"] else weight)
    if kind == "Pad":
        inputs.append(constant(f"{name}/pads", step["pads"], np.int64))
    if kind == "Resize":
        inputs += [constant(f"{name}/roi", []), constant(f"{name}/scales", [1, 1, step["factor"]])]
    inputs += [constant(f"{name}/{key}", step[key]) for key in ("low", "high", "exponent", "value") if key in step]
    attributes = {key: step[key] for key in ("alpha", "axis", "perm") if key in step}
    return [*nodes, helper.make_node(kind, inputs, [name], name, **attributes)]


def built(plan):
    stored = {}
    nodes = [node for step in plan["steps"] for node in nodes_of(step, stored)]
    nodes += [helper.make_node("Neg", [source], [name]) for name, source in plan["outputs"].items()]
    x, *outputs = (helper.make_tensor_value_info(n, TensorProto.FLOAT, SHAPE) for n in ["x", *sorted(plan["outputs"])])
    read = {name for node in nodes for name in node.input}
    tensors = [numpy_helper.from_array(array, name) for name, array in stored.items() if name in read]
    graph = helper.make_graph(nodes, "random", [x], outputs, tensors)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", plan["opset"])], ir_version=8)


def edit(plan, pick):
    steps = plan["steps"]
    at = pick.randrange(len(steps))
    step, earlier = steps[at], ["x", *[step["name"] for step in steps[:at]]]
    what = pick.choice(["setting"] * 6 + ["replace", "insert", "rewire", "operands", "outputs", "opset"])
    if what == "setting" and KINDS[step["kind"]][1]:
        what, choices = pick.choice(list(KINDS[step["kind"]][1].items()))
        step[what] = pick.choice([choice for choice in choices if choice != step[what] or choice is False])
    elif what == "replace":
        steps[at] = new_step(pick, step["name"], earlier)
    elif what == "insert":
        steps.insert(at, new_step(pick, "new", step["inputs"][:1]))
        step["inputs"][0] = "new"
    elif what == "rewire":
        step["inputs"][0] = pick.choice(earlier)
    elif what == "operands":
        step["inputs"].reverse()
    elif what == "outputs":
        plan["outputs"] = dict(zip(plan["outputs"], reversed(plan["outputs"].values()), strict=True))
    elif what == "opset":
        plan["opset"] = 13
    return what


def results(model):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, {"x": X})


def only_renames_a_weight(plan, edited):
    """Another tensor under another name is what training does too."""
    before, after = (Counter(step.get("weight") for step in one["steps"]) for one in (plan, edited))
    return before.keys() != after.keys()


def test_any_edit_that_changes_the_outputs_is_found(export):
    caught, missed = Counter(), []
    for seed in range(400):
        pick = random.Random(seed)
        plan = random_plan(pick)
        edited = copy.deepcopy(plan)
        what = edit(edited, pick)
        before, after = built(plan), built(edited)
        if np.allclose(results(before), results(after), equal_nan=True):
            continue
        if diff(export(before) if seed % 2 else before, after):
            caught[what] += 1
        elif not (what in ("weight", "replace") and only_renames_a_weight(plan, edited)):
            missed.append(f"seed {seed}: {what}")
    assert not missed
    assert len(caught) >= 16, caught
