"""Tells many errors' effects apart, from a few runs that each have all of them at once, with random signs.

Small errors add up: a run moves the outputs by the sum of ``sign * move`` over the layers. Two layers' moves are nearly
at right angles, so the product of two runs is about the sum of ``sign * other_sign * effect``. That is one equation for
each pair of runs, and so 37 runs give 666 for 210 layers.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from netron_export.samples.inputs import Array, np

ROUNDS = 4
_RUNS_BY_ROOT, _FEWEST_RUNS = 2.5, 24
_LOUDNESS = 0.3  # of the whole error, so that the model still answers in proportion
_DIMENSIONS = 200  # about so many independent ones do the moves have, which says how far an equation may be off
_FIRST_SPREAD, _SPREAD = 2.0, 0.35  # how far a share may be from what is expected of it
_STEPS, _NEIGHBOURS, _FLOOR = 3, 10, 0.01


def runs_in_a_round(layers: int) -> int:
    return max(math.ceil(_RUNS_BY_ROOT * math.sqrt(layers)), _FEWEST_RUNS)


def _products(moves: Array) -> Array:
    """Return the product of each two runs. Each row, such as a token, counts alike, or a few would decide."""
    by_row = np.moveaxis(moves, 0, 1)
    products = (by_row @ by_row.transpose(0, 2, 1)).astype(np.float64)
    sizes = np.trace(products, axis1=1, axis2=2)
    return (products[sizes > 0] / sizes[sizes > 0, None, None]).sum(0)


def _expected(shares: Array, roles: Array) -> Array:
    """Return what each share would be if only its layer's role counted, and the place in the model."""
    usual = np.array([np.median(shares[roles == role]) for role in range(roles.max() + 1)])[roles]
    places = np.arange(len(shares))
    nearness = np.exp(-0.5 * np.square((places[:, None] - places) / _NEIGHBOURS))
    return usual * np.square(nearness @ np.sqrt(shares / usual) / nearness.sum(1))


def effects_of(roles: Sequence[str], moves_for: Callable[[int, Array], Array]) -> Array | None:
    """Return each layer's share of the whole effect, or None if the outputs are no numbers or do not move.

    ``roles`` has a word for each layer in the order in which they run, which is the same for its like in other blocks.
    ``moves_for`` takes a round's number, and for each run the factor of each error. It gives the outputs' moves as
    ``[run, row, number]``. Later rounds turn down the errors that were found large, so that they drown no others.
    """
    layers, numbers = len(roles), np.unique(roles, return_inverse=True)[1]
    random, runs = np.random.default_rng(0), runs_in_a_round(layers)
    shares = expected = even = np.full(layers, 1 / layers)
    normal, given = np.zeros((layers, layers)), np.zeros(layers)
    for number in range(ROUNDS):
        factors = random.choice([-1.0, 1.0], (runs, layers)) * np.minimum(_LOUDNESS * np.sqrt(even / shares), 1)
        products, squares = _products(moves_for(number, factors)), np.square(factors)
        if not np.isfinite(products).all() or not products.any():
            return None
        whole = float(squares[0] @ shares)
        products *= whole * runs / np.trace(products)
        np.fill_diagonal(products, 0)  # a run with itself also holds all that is not in proportion
        trust = _DIMENSIONS / (2 * whole**2)
        normal += trust * (np.square(factors.T @ factors) - squares.T @ squares)
        given += trust * np.einsum("rl,rl->l", factors, products @ factors)
        for step in range(_STEPS):
            pull = 1 / np.square((_SPREAD if number or step else _FIRST_SPREAD) * np.maximum(expected, shares))
            solved = np.linalg.solve(normal + np.diag(pull), given + pull * expected)
            shares = np.maximum(solved, 0) + _FLOOR * np.abs(solved).mean()
            shares /= shares.sum()
            expected = _expected(shares, numbers)
    return shares
