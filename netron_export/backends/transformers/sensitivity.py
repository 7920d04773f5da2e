"""How much an error in each weight of a language model matters, from one backward pass for each sample.

Errors ``e`` in the weights raise the KL divergence by about half the sum of ``F * e**2``, where ``F`` is the diagonal
of the Fisher information: the mean squared gradient, for next tokens drawn from the model itself. Of a matrix's ``F``
only the sums of its rows and of its columns are kept, so that it takes no memory to speak of.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from netron_export.backends.transformers.backend import PURPOSE, TransformersBackend, torch
from netron_export.errors import ExportError, require
from netron_export.samples.inputs import Array, Sample, np
from netron_export.support import progress


class Parameter(NamedTuple):
    own_name: str
    """Its name in the module."""
    values: Array
    """A matrix has a row for each output, as in a file."""


class Sensitivity(NamedTuple):
    rows: Array
    columns: Array
    """Their outer product is the divergence for each squared error."""

    def effect(self, errors: Array) -> float:
        return float(self.rows @ (np.square(errors) @ self.columns))


def _transposed(module: Any) -> set[str]:
    return {f"{name}.weight" for name, inner in module.named_modules() if type(inner).__name__ == "Conv1D"}


def parameters_of(backend: TransformersBackend) -> dict[str, Parameter]:
    """Return the module's parameters by their own names. A tied one is there once."""
    transposed, found = _transposed(backend.module), {}
    for name, parameter in backend.module.named_parameters():
        values = parameter.detach().numpy()
        found[name] = Parameter(name, values.T if name in transposed else values)
    return found


def by_tensor_name(backend: TransformersBackend) -> dict[str, Parameter]:
    """Return the parameters by the names that the model's file has for them."""
    parameters, file = parameters_of(backend), backend.file
    if file is None:
        return parameters
    gguf = require("gguf", PURPOSE)
    architecture = next((key for key, name in gguf.MODEL_ARCH_NAMES.items() if name == file.architecture), None)
    if architecture is None:
        raise ExportError(f"the gguf package does not know the architecture {file.architecture}. Upgrade it.")
    names = gguf.get_tensor_name_map(architecture, backend.module.config.num_hidden_layers)
    named = {names.get_name(own, (".weight", ".bias")): parameter for own, parameter in parameters.items()}
    return {
        name: one
        for name, one in named.items()
        if name in file.tensors and file.tensors[name].shape == one.values.shape
    }


def _score_gradient(logits: Any, sample: Sample, generator: Any) -> tuple[Any, int]:
    """Return a gradient of the logits with the covariance of a drawn token's, and the count of the tokens.

    Random signs for all tokens of the vocabulary vary far less than one drawn token does.
    """
    shares = logits.detach().softmax(-1)
    noise = shares.sqrt() * (2 * torch.randint(2, shares.shape, generator=generator, dtype=torch.int8) - 1)
    mask = torch.from_numpy(np.array(sample.get("attention_mask", np.ones(logits.shape[:2])) != 0))
    return (noise - shares * noise.sum(-1, keepdim=True)) * mask[..., None], int(mask.sum())


def _matrices(module: Any) -> Iterator[tuple[str, Any]]:
    for name, parameter in module.named_parameters():
        parameter.requires_grad_(parameter.ndim == 2)
        if parameter.ndim == 2:
            yield name, parameter


def sensitivities(backend: TransformersBackend, samples: Sequence[Sample]) -> dict[str, Sensitivity]:
    """Return that of each matrix, by its name in the module."""
    sums: dict[str, list[Array]] = {}

    def take(name: str, parameter: Any) -> None:
        squares, parameter.grad = parameter.grad.square_(), None
        both = [squares.sum(axis).double().numpy() for axis in (1, 0)]
        sums[name] = list(map(np.add, sums[name], both)) if name in sums else both

    hooks = [one.register_post_accumulate_grad_hook(partial(take, name)) for name, one in _matrices(backend.module)]
    generator, tokens = torch.Generator().manual_seed(0), 0
    try:
        for done, sample in enumerate(samples):
            progress.report("estimating each tensor's effect", done / len(samples))
            with torch.enable_grad():
                logits = backend.logits(sample)
                gradient, count = _score_gradient(logits, sample, generator)
                logits.backward(gradient)
            tokens += count
    finally:
        for hook in hooks:
            hook.remove()
    found, transposed = {}, _transposed(backend.module)
    for name, both in sums.items():
        rows, columns = reversed(both) if name in transposed else both
        found[name] = Sensitivity(rows / (2 * max(tokens, 1)), (columns / (columns.sum() or 1)).astype(np.float32))
    return found
