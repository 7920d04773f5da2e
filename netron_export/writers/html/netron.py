"""The parts of the installed Netron that the page needs."""

from __future__ import annotations

import re
from datetime import date
from functools import cache
from typing import NamedTuple

from netron_export.errors import package_folder

_IMPORT = re.compile(r"""(?<=['"])\./([\w-]+\.js)(?=['"])""")
_OWN_HEAD = re.compile(r"<script\b.*?</script>|<link\b[^>]*>|<meta http-equiv[^>]*>|<title>.*?</title>", re.DOTALL)
# Its view keeps the classes that draw a box to itself.
_SHOW_INTERNALS = "\nexport const internals = typeof view === 'undefined' ? null : view;\n"
_DAYS_UNTIL_OLD = 180


class Netron(NamedTuple):
    page: str
    """Without anything that it would fetch."""
    style: str
    sources: dict[str, str]
    """What it needs for an IR, under the names by which the page imports them."""


@cache
def installed() -> Netron:
    folder = package_folder("netron", "drawing a page")
    names = ["browser.js", "view.js", "openvino.js", "openvino-metadata.json"]
    sources = {}
    for name in names:
        source = (folder / name).read_text("utf-8")
        names += [other for other in dict.fromkeys(_IMPORT.findall(source)) if other not in names]
        # A module that comes from no file has no folder for ./base.js to be in.
        sources[f"netron/{name}"] = _IMPORT.sub(r"netron/\1", source)
    sources["netron/view.js"] += _SHOW_INTERNALS
    page = _OWN_HEAD.sub("", (folder / "index.html").read_text("utf-8"))
    return Netron(page, (folder / "grapher.css").read_text("utf-8"), sources)


def update_advice() -> str | None:
    """Netron's own page refuses to run once it is old. Ours does not, so this is the only word of it."""
    built = re.search(r'name="date" content="([0-9]{4}-[0-9]{2}-[0-9]{2})', installed().page)
    if built is None or (date.today() - date.fromisoformat(built[1])).days <= _DAYS_UNTIL_OLD:
        return None
    return f"The installed Netron is from {built[1]} and wants an update: pip install -U netron"
