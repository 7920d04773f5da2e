"""Small models, each with what some converter writes."""

import numpy as np
from flatbuffers import flexbuffers

from tests.tflite_zoo import Net, filled, scales, schema

SCALE = 0.0123456
WEIGHTS = np.random.default_rng(0).integers(-127, 128, (4, 64), dtype=np.int8)
FORMS = {
    "float": "float", "half": "float", "sparse half": "float", "int8": "W8A8", "uint8": "W8A8", "int4": "W4A8",
    "16x8": "W8A16", "dynamic": "W8A8", "blocks": "W4A8 g32", "weights only": "W8", "sparse int8": "W8",
    "spelled out": "W8A8", "own scheme": "unknown",
}  # fmt: skip


def _weight(net, form):
    by_row, nibbles = scales([SCALE] * 4), WEIGHTS[:, :32].copy()
    sparse = {"shape": (4, 64), "sparsity": filled("SparsityParameters", traversalOrder=[0, 1])}
    if form == "float":
        return net.constant("w", WEIGHTS * np.float32(SCALE), quantization=filled("QuantizationParameters", min=[-2.0]))
    if form == "half":
        return net.constant("w", WEIGHTS.astype(np.float16))
    if form == "sparse half":
        stored = net.constant("w", WEIGHTS[0].astype(np.float16), **sparse)
        return net.add("DENSIFY", [stored], "w_dense", (4, 64), kind="FLOAT16")
    if form == "sparse int8":
        stored = net.constant("w", WEIGHTS[0], quantization=by_row, **sparse)
        return net.add("DENSIFY", [stored], "w_dense", (4, 64), kind="INT8", quantization=by_row)
    if form == "uint8":
        return net.constant("w", WEIGHTS.view(np.uint8), quantization=scales(SCALE, 131))
    if form == "int4":
        return net.constant("w", nibbles, "INT4", (4, 64), quantization=by_row)
    if form == "blocks":
        held = net.constant("w_scales", np.full((4, 2), SCALE, np.float16))
        details = filled("BlockwiseQuantization", scales=held, zeroPoints=-1, blockSize=32)
        kind = schema.QuantizationDetails.BlockwiseQuantization
        blocks = filled("QuantizationParameters", detailsType=kind, details=details)
        return net.constant("w", nibbles, "INT4", (4, 64), quantization=blocks)
    if form == "own scheme":
        by_row.detailsType, by_row.details = 1, filled("CustomQuantization", custom=[1, 2])
    return net.constant("w", WEIGHTS, quantization=by_row)


def dense(form, net=None):
    """One layer `block/fc`, in one of `FORMS`."""
    net = net or Net()
    kind = {"int8": "INT8", "int4": "INT8", "uint8": "UINT8", "16x8": "INT16"}.get(form, "FLOAT32")
    ends = {"kind": kind, "quantization": None if kind == "FLOAT32" else scales(SCALE)}
    x, weight = net.input("x", (1, 64), **ends), _weight(net, form)
    if form in ("half", "sparse half", "weights only", "sparse int8", "spelled out"):
        weight = net.add("DEQUANTIZE", [weight], "w_float", (4, 64))
    if form == "spelled out":
        x = net.add("QUANTIZE", [x], "x_int8", (1, 64), kind="INT8", quantization=scales(SCALE))
        x = net.add("DEQUANTIZE", [x], "x_float", (1, 64))
    y = net.add("FULLY_CONNECTED", [x, weight, -1], "block/fc", (1, 4), filled("FullyConnectedOptions"), **ends)
    return net.finish(y)


def control_flow():
    """A WHILE whose body has an IF, one of whose branches is a composite that is handed its weight."""
    main = Net()
    cond, body, then, otherwise, inner = (Net(main, name) for name in ("cond", "body", "then", "else", "inner"))
    x, w = inner.input("x", (1, 64)), inner.input("w", (4, 64), "INT8", quantization=scales(SCALE))
    inner.finish(inner.add("FULLY_CONNECTED", [x, w, -1], "inner/fc", (1, 4)))
    operands = [then.input("x", (1, 64)), then.constant("w", WEIGHTS, quantization=scales(SCALE))]
    options = filled("StableHLOCompositeOptions", name="odml.dense", decompositionSubgraphIndex=inner.index)
    then.finish(then.add("STABLEHLO_COMPOSITE", operands, "composite", (1, 4), options))
    dense("float", otherwise)
    for net in main, cond, body:
        net.input("go", (), "BOOL"), net.input("x", (1, 64))
    cond.finish(0)
    options = filled("IfOptions", thenSubgraphIndex=then.index, elseSubgraphIndex=otherwise.index)
    y = body.add("IF", [0, 1], "choice", (1, 4), options)
    body.finish(0, body.add("TILE", [y, body.constant("times", np.array([1, 16], np.int32))], "wide", (1, 64)))
    outputs = [main.tensor("loop", (), "BOOL"), main.tensor("y", (1, 64))]
    options = filled("WhileOptions", condSubgraphIndex=cond.index, bodySubgraphIndex=body.index)
    main.operator("WHILE", [0, 1], outputs, options)
    return main.finish(outputs[1], signature="run")


def detector(custom="TFLite_Detection_PostProcess", threshold=0.5):
    """A quantized layer, and a custom operator that holds a matrix."""
    net = dense("uint8")
    anchors, boxes = net.constant("anchors", np.ones((3, 4), np.float32)), net.tensor("boxes", ())
    options = list(flexbuffers.Dumps({"max_detections": 10, "nms_iou_threshold": threshold}))
    net.operator("CUSTOM", [net.graph.outputs[0], anchors], [boxes], custom=custom, customOptions=options)
    return net.finish(boxes)
