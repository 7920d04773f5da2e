"""How large a source may be."""

from __future__ import annotations

from netron_export.errors import ExportError

FORMAT_VERSION = 4

MAX_FILE_BYTES = 2 << 30
MAX_OPERATIONS = 2_000_000
MAX_BODY_DEPTH = 32
MAX_GROUP_DEPTH = 64
MAX_PORT_GAP = 64  # absent operands of one node, beyond which its ports are numbered by position


def check_operations(count: int) -> None:
    if count > MAX_OPERATIONS:
        raise ExportError(f"more than {MAX_OPERATIONS:,} operations, which is the limit. Export a part of the model.")


def check_depth(depth: int) -> None:
    if depth > MAX_BODY_DEPTH:
        raise ExportError(f"bodies are nested more than {MAX_BODY_DEPTH} deep, which is the limit. Flatten the model.")
