"""Real OpenVINO models, each built once. Tests must not change them."""

import importlib
from functools import cache

import nncf
import numpy as np
import openvino as ov
import openvino.opset13 as op

from samples.demo import build_model, calibration_data

demo = cache(build_model)


def build_graph(model, example_input=None):
    if hasattr(nncf, "build_graph"):
        return nncf.build_graph(model, example_input=example_input)
    from nncf.common.factory import NNCFGraphFactory  # NNCF 2

    if example_input is None:
        return NNCFGraphFactory.create(model)
    return importlib.import_module("nncf.torch").wrap_model(model, example_input, trace_parameters=True).get_graph()


def quantize(model=None, seed=0, **options):
    return nncf.quantize(model or build_model(), calibration_data(seed), subset_size=8, **options)


demo_int8 = cache(quantize)


@cache
def compressed(mode, group_size=16):
    options = {}
    if not mode.startswith("INT8"):
        # Some modes have no fallback for a convolution.
        options = {
            "group_size": group_size,
            "all_layers": True,
            "ignored_scope": nncf.IgnoredScope(names=["stem.conv"]),
        }
    return nncf.compress_weights(build_model(), mode=nncf.CompressWeightsMode[mode], **options)


def saved(model, folder, name="model"):
    ov.save_model(model, folder / f"{name}.xml", compress_to_fp16=False)
    return folder / f"{name}.xml"


def parameter(name, shape=(1, 8), precision=np.float32):
    return op.parameter(list(shape), precision, name=name)


def _branch(name, operation):
    x = parameter(f"{name}_x")
    return ov.Model([op.result(operation(x, name=f"{name}_op"), name=f"{name}_y")], [x])


def if_in_loop(step=op.add):
    state, inner_flag = parameter("state"), parameter("inner_flag", (), bool)
    choose, then, otherwise = op.if_op(inner_flag.output(0)), _branch("then", op.relu), _branch("else", op.tanh)
    choose.set_then_body(then)
    choose.set_else_body(otherwise)
    choose.set_input(state.output(0), then.get_parameters()[0], otherwise.get_parameters()[0])
    chosen = choose.set_output(then.get_results()[0], otherwise.get_results()[0])
    choose.set_friendly_name("choose")
    stepped = op.result(step(chosen, np.ones((1, 8), np.float32), name="step"), name="next_state")
    body = ov.Model([op.result(op.constant(True), name="go_on"), stepped], [state, inner_flag])
    trips, flag, x = parameter("trips", (), np.int64), parameter("flag", (), bool), parameter("x")
    loop = op.loop(trips.output(0), op.constant(True).output(0))
    loop.set_function(body)
    loop.set_special_body_ports([-1, 0])
    loop.set_merged_input(state, x.output(0), stepped.output(0))
    loop.set_invariant_input(inner_flag, flag.output(0))
    last = loop.get_iter_value(stepped.output(0), -1)
    loop.set_friendly_name("repeat")
    loop.validate_and_infer_types()
    return ov.Model([op.result(last, name="y")], [trips, flag, x], "if_in_loop")


def recurrent():
    """Return a TensorIterator whose one body result gives two outputs."""
    item, hidden = parameter("item", (1, 1, 8)), parameter("hidden", (1, 1, 8))
    new = op.result(op.tanh(op.add(item, hidden, name="mix"), name="squash"), name="new_hidden")
    sequence, first = parameter("sequence", (1, 5, 8)), parameter("first", (1, 1, 8))
    iterator = op.tensor_iterator()
    iterator.set_body(ov.Model([new], [item, hidden]))
    iterator.set_sliced_input(item, sequence.output(0), 0, 1, 1, -1, 1)
    iterator.set_merged_input(hidden, first.output(0), new.output(0))
    outputs = [
        iterator.get_iter_value(new.output(0), -1),
        iterator.get_concatenated_slices(new.output(0), 0, 1, 1, -1, 1),
    ]
    iterator.set_friendly_name("rnn")
    iterator.validate_and_infer_types()
    return ov.Model(
        [op.result(output, name=f"y{at}") for at, output in enumerate(outputs)], [sequence, first], "recurrent"
    )


def stateful():
    x = parameter("x")
    read = op.read_value(op.constant(np.zeros((1, 8), np.float32)), "memory")
    total = op.add(read, x, name="sum")
    write = op.assign(total, "memory")
    read.set_friendly_name("read")
    write.set_friendly_name("write")
    return ov.Model([op.result(total, name="y")], [write], [x], "stateful")


def awkward():
    """Return x + x, an unused output, two layers of one name, a bounded dimension and an unknown rank."""
    x, anything = (
        op.parameter(ov.PartialShape("[1..512,9]"), np.float32, name="x"),
        op.parameter(ov.PartialShape.dynamic(), np.float16, name="anything"),
    )
    split = op.split(x, 1, 3, name="split")
    twice = op.add(split.output(0), split.output(0), name="same")
    joined = op.concat([twice.output(0), split.output(2)], 1, name="same")
    results = [
        op.result(op.clamp(joined, -0.5, 0.5, name="clamp"), name="y"),
        op.result(op.relu(anything, name="any_relu"), name="z"),
    ]
    return ov.Model(results, [x, anything], "awkward")
