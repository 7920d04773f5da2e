"""What a gate judged and what it could not. Only this decides whether `check`, `diff` or `blame` may pass."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from netron_export.errors import ExportError
from netron_export.support.text import visible

_NAMED = 3


class Gap(NamedTuple):
    """Something that was not judged. Unless the user asked about it, it is only mentioned."""

    name: str
    reason: str
    fix: str = ""
    is_asked: bool = True

    @property
    def text(self) -> str:
        cause = f"{self.name}: {self.reason}" if self.name else self.reason
        return " ".join(f"{sentence.rstrip('.')}." for sentence in (cause, self.fix) if sentence)


@dataclass
class Coverage:
    judged: list[str] = field(default_factory=list)
    not_judged: list[Gap] = field(default_factory=list)

    def passes(self, has_failures: bool) -> bool:
        """Return the gate's answer. A failure stands whatever was left out, but a pass needs all that was asked."""
        if has_failures:
            return False
        asked = [gap.text for gap in self.not_judged if gap.is_asked]
        if not asked:
            return True
        more = f" And {len(asked) - _NAMED:,} more." if len(asked) > _NAMED else ""
        raise ExportError(visible(f"not judged: {' '.join(asked[:_NAMED])}{more}"))
