"""Whether this process runs a notebook's cells."""

from __future__ import annotations

import sys
from typing import Any


def running_kernel() -> Any:
    ipython = sys.modules.get("IPython")
    return getattr(ipython.get_ipython(), "kernel", None) if ipython else None
