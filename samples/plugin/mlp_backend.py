"""A backend: it runs ``.mlp`` files, which hold the matrices of a perceptron as JSON, with NumPy."""

import json
from pathlib import Path

import numpy as np

import netron_export
from netron_export import EdgeDesc, GraphDesc, NodeDesc, PortDesc
from netron_export.samples.inputs import Input


class MlpBackend:
    """Each layer of the model has a ``weight``, and if that holds integers, a ``scale``."""

    runtime, optimizations, outputs = "NumPy", (), (["y"],)

    def __init__(self, model):
        self.model = model
        self.inputs = [Input(["x"], np.float32, [-1, len(model[0]["weight"])])]
        self.nodes, self.edges = [], []
        x = self._add("x", "Parameter", "f32", [])
        for number, layer in enumerate(model):
            shape = np.shape(layer["weight"])
            weight = self._add(f"fc{number}.weight", "Const", "i8" if "scale" in layer else "f32", shape)
            if "scale" in layer:
                scale = self._add(f"fc{number}.scale", "Const", "f32", [])
                weight = self._add(f"fc{number}.dequantize", "DequantizeLinear", "f32", shape, weight, scale)
            x = self._add(f"fc{number}", "MatMul", "f32", [-1, shape[1]], x, weight)
        self._add("y", "Result", None, [], x)
        self.graph = netron_export.load(GraphDesc(self.nodes, self.edges))

    def _add(self, name, node_type, precision, shape, *sources):
        inputs = [PortDesc(f"in{at}", "f32") for at in range(len(sources))]
        outputs = [PortDesc("out", precision, shape)] if precision else []
        self.nodes.append(NodeDesc(name, name, node_type, inputs=inputs, outputs=outputs))
        self.edges += [EdgeDesc(source, "out", name, f"in{at}") for at, source in enumerate(sources)]
        return name

    def compile(self, tensors=(), disabled=()):
        def run(sample):
            values = {"x": (x := sample["x"])}
            for number, layer in enumerate(self.model):
                x = values[f"fc{number}"] = x @ (np.float32(layer["weight"]) * np.float32(layer.get("scale", 1)))
            return [values[tensor.name] for tensor in tensors] or [x]

        return run

    def save(self, path):
        path.write_text(json.dumps(self.model))


def load(source):
    if isinstance(source, list):  # as a trial gives it
        return MlpBackend(source)
    is_ours = isinstance(source, Path) and source.suffix == ".mlp"
    return MlpBackend(json.loads(source.read_text())) if is_ours else None
