"""A quantizer for the models of ``mlp_backend``, and the toolkit that knows it."""

import numpy as np

from netron_export.toolkits.base import Toolkit
from netron_export.toolkits.recipe import function_source


def round_weights(model, skip=()):
    layers = []
    for number, layer in enumerate(model):
        scale = float(np.abs(layer["weight"]).max()) / 127
        rounded = {"weight": np.round(np.divide(layer["weight"], scale)).tolist(), "scale": scale}
        layers.append(layer if f"fc{number}" in skip else rounded)
    return layers


class RoundWeights(Toolkit):
    name, keyword = "round_weights", "skip"

    def made(self, models):
        return models.candidate.runtime == "NumPy"

    def code(self, recipe):
        return function_source(
            "return round_weights(\n    model,\n    ARGUMENTS\n)", recipe, f"from {__name__} import round_weights"
        )
