"""What all work on large graphs is wrapped in."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from netron_export.errors import ExportError


@contextmanager
def bulk_work() -> Iterator[None]:
    """Pause the garbage collector, and report a source that exhausts the process as bad input.

    A graph is a great many small objects without cycles. Scanning them again and again doubles the time.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    except RecursionError:
        raise ExportError("the model is nested too deep, past the limit. Flatten it.") from None
    except MemoryError:
        raise ExportError("out of memory. Export a part of the model, or use a larger machine.") from None
    finally:
        if was_enabled:
            gc.enable()


def prepared(data: Any, preprocess: Any, *models: Any) -> Any:
    """Return the data with what prepares it, if it is raw. Samples need NumPy, which a plain install lacks."""
    from netron_export.samples import raw

    return raw.prepared(data, preprocess, *models)
