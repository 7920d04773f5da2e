"""A quantizer's keyword arguments as data, which can be merged, and printed as the source that is then run."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

Recipe = Mapping[str, Any]
"""Its values are literals, ``Name``, ``Call`` and ``Excluded``. In a change, ``DROPPED`` takes an argument away."""
DROPPED = object()
_WIDEST_LINE = 100


@dataclass(frozen=True)
class Name:
    """An enum's member, a class or a function. A toolkit spells it, and never takes it from a model."""

    text: str
    module: str = ""
    """From which its first word is imported. Without one, that word is a module itself."""


@dataclass(frozen=True)
class Call:
    function: Name
    keywords: Recipe = field(default_factory=dict)


class Excluded(tuple[str, ...]):
    """The names of layers to leave out. A change adds to them."""


def merged(recipe: Recipe, change: Recipe) -> dict[str, Any]:
    """Return a recipe with a change, which goes into its dicts, calls and lists of layers without replacing them."""
    result = dict(recipe)
    for key, new in change.items():
        old = result.get(key)
        if new is DROPPED:
            result.pop(key, None)
        elif isinstance(new, Mapping):
            result[key] = merged(old if isinstance(old, Mapping) else {}, new)
        elif isinstance(new, Call) and isinstance(old, Call) and new.function == old.function:
            result[key] = Call(old.function, merged(old.keywords, new.keywords))
        elif isinstance(new, Excluded) and isinstance(old, Excluded):
            result[key] = Excluded(dict.fromkeys([*old, *new]))
        else:
            result[key] = new
    return result


def touched(recipe: Recipe, change: Recipe) -> Recipe:
    """Return the arguments that a change touches, whole, so that they can replace those of the recipe."""
    whole = merged(recipe, change)
    return {key: whole[key] for key in change if key in whole}


def source(value: Any) -> str:
    """Return a value as Python. A text, such as a layer's name, is a literal that cannot break out of its quotes."""
    if isinstance(value, Name):
        return value.text
    if isinstance(value, Call):
        return f"{value.function.text}({arguments_source(value.keywords)})"
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{source(key)}: {source(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(source, value))}]"
    if type(value) is float and value - value != 0:
        return f"float({str(value)!r})"
    if value is not None and type(value) not in (str, int, float, bool):
        raise TypeError(f"a recipe cannot hold a {type(value).__name__}")
    return repr(value)


def arguments_source(recipe: Recipe) -> str:
    if not all(key.isidentifier() for key in recipe):
        raise TypeError("a recipe's keys must be identifiers")
    return ", ".join(f"{key}={source(value)}" for key, value in recipe.items() if value is not DROPPED)


def list_lines(variable: str, names: Iterable[str]) -> list[str]:
    """Return the assignment of some layers' names, each on a line of its own."""
    return [f"{variable} = [", *[f"    {source(name)}," for name in names], "]"]


def imports(value: Any) -> Iterator[str]:
    """Yield the statements that a value's source needs."""
    if isinstance(value, Name):
        word = value.text.partition(".")[0].partition("(")[0]
        yield f"from {value.module} import {word}" if value.module else f"import {word}"
    elif isinstance(value, Call):
        yield from imports([value.function, value.keywords])
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from imports(item)


def _wrapped(key: str, value: Any, indent: str) -> list[str]:
    """Return the lines of an argument. A call or a list that is too long gets one for each of its parts."""
    start = f"{indent}{key}=" if key else indent
    whole = f"{indent}{arguments_source({key: value}) if key else source(value)},"
    if len(whole) > _WIDEST_LINE and isinstance(value, Call):
        parts = [line for name, item in value.keywords.items() for line in _wrapped(name, item, indent + "    ")]
        return [f"{start}{value.function.text}(", *parts, f"{indent}),"]
    if len(whole) > _WIDEST_LINE and isinstance(value, list | tuple):
        return [f"{start}[", *[line for item in value for line in _wrapped("", item, indent + "    ")], f"{indent}],"]
    return [whole]


def function_source(body: str, recipe: Recipe, *needed: str) -> str:
    """Return the source of ``quantize(model, samples)``, after the imports that it and the recipe need.

    In the body, a line ``ARGUMENTS`` stands for the recipe's arguments, each on a line of its own.
    """
    lines = []
    for line in textwrap.dedent(body).strip().splitlines():
        indent = "    " + line.partition(line.strip())[0] if line.strip() else ""
        if line.strip() == "ARGUMENTS":
            lines += [part for key, value in recipe.items() for part in _wrapped(key, value, indent)]
        else:
            lines.append(indent + line.strip())
    statements = sorted({*needed, *imports(recipe)}, key=lambda statement: (statement.startswith("from"), statement))
    return "\n".join([*statements, "", "", "def quantize(model, samples):", *lines, ""])
