"""Spends bytes where they gain most, for layers that each have several forms."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

Key = TypeVar("Key", bound=Hashable)
Form = TypeVar("Form")


@dataclass(frozen=True)
class Option(Generic[Form]):
    """One form of a layer, with its size and what it adds to the model's loss."""

    form: Form
    bytes: int
    loss: float


class Rate(NamedTuple):
    """What a step gains for each byte; and in all, which orders the steps that are free."""

    for_each_byte: float
    gain: float


def _rate(now: Option[Form], then: Option[Form]) -> Rate:
    gain, cost = now.loss - then.loss, then.bytes - now.bytes
    return Rate(gain / cost if cost > 0 else math.inf if gain > 0 else 0.0, gain)


def upgrades(
    starts: Mapping[Key, Option[Form]], options: Mapping[Key, Iterable[Option[Form]]]
) -> list[tuple[Key, Option[Form], Option[Form]]]:
    """Return the steps from each layer's first form to its best, with those first that gain most for each byte.

    A step has the form before it and after it. A form is left out if going past it gains more for each byte.
    """
    steps = []
    for key, now in starts.items():
        left, latest = list(options[key]), Rate(math.inf, math.inf)
        while left:
            best = max(left, key=lambda option: _rate(now, option))
            latest = min(latest, _rate(now, best))
            steps.append((latest, key, now, best))
            left, now = [option for option in left if option.loss < best.loss], best
    return [step[1:] for step in sorted(steps, key=lambda step: step[0], reverse=True)]
