"""Reports on several models, one after the other. Each is also the report of its kind, over all of them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NoReturn

from netron_export.display.document import (
    Document,
    Part,
    Text,
    listing,
)
from netron_export.errors import ExportError
from netron_export.readers.folders import Models
from netron_export.reports.base import Report, short_repr
from netron_export.reports.blame.report import Blame
from netron_export.reports.check.report import Check
from netron_export.reports.diff.report import NO_DIFFERENCE, Diff
from netron_export.reports.gate import Coverage, Gap
from netron_export.reports.summary.report import Summary


class _ByModel(Report):
    def __init__(self, title: str, models: Mapping[str, Any], remarks: Mapping[str, str] | None = None) -> None:
        """``remarks`` are for the models that have no report."""
        self.models, self._title, self._remarks = dict(models), title, remarks or {}

    def _joined(self, key: str) -> list[dict[str, Any]]:
        return [entry | {"model": name} for name, report in self.models.items() for entry in getattr(report, key)]

    def _only_for_one(self) -> ExportError:
        return ExportError(
            f"this report is of several models. Ask one, as in .models[{next(iter(self.models), '')!r}]."
        )

    def _graphs(self) -> Any:  # it overrides methods that return one graph
        if not self.models:
            raise ExportError("the two folders have no model in common, so there is nothing to draw.")
        return Models(self._title, {name: report._picture() for name, report in self.models.items()})

    def _picture(self) -> Any:
        return self._graphs()

    def _document(self) -> Document:
        models = {name: Document([Part("", [Text(remark)])], remark) for name, remark in self._remarks.items()}
        return Document([], models=models | {name: report._document() for name, report in self.models.items()})

    def _verdicts(self) -> Mapping[str, Document]:
        """A page shows one model at a time, whose verdict must not be taken for that of all."""
        documents = self._document().models
        overview = listing("All models", [[name, one.headline] for name, one in documents.items()])
        verdicts = {}
        for name, one in documents.items():
            if one.headline and name in self.models:
                verdicts[name] = one._replace(
                    headline=f"{name}: {one.headline}", parts=[*one.parts[:1], overview, *one.parts[1:]]
                )
        return verdicts

    def to_dict(self) -> dict[str, Any]:
        return {"models": {name: report.to_dict() for name, report in self.models.items()}}


class FolderSummary(_ByModel, Summary):
    def ignored_scope(self, pattern: object) -> NoReturn:
        raise self._only_for_one()

    @property
    def layers(self) -> list[dict[str, Any]]:
        return self._joined("layers")


class FolderBlame(_ByModel, Blame):
    to_graph = _ByModel._graphs

    def __init__(self, title: str, models: Mapping[str, Blame], gaps: list[Gap]) -> None:
        for name, report in models.items():
            report._spelling = report._spelling._replace(subject=f"report.models[{name!r}]")
        super().__init__(title, models, {gap.name: f"Not measured: {gap.reason}" for gap in gaps})
        self._gaps = gaps

    def names(self, count: int) -> NoReturn:
        raise self._only_for_one()

    def repaired(self, count: int | None = None, *, size: int | str | None = None) -> NoReturn:
        raise self._only_for_one()

    @property
    def layers(self) -> list[dict[str, Any]]:
        return sorted(self._joined("layers"), key=lambda layer: (layer["own_db"] is None, layer["own_db"]))

    @property
    def causes(self) -> list[dict[str, Any]]:
        return self._joined("causes")

    @property
    def trials(self) -> list[dict[str, Any]]:
        return self._joined("trials")

    @property
    def repair(self) -> list[dict[str, Any]]:
        return self._joined("repair")


class FolderCheck(_ByModel, Check):
    def __init__(self, title: str, models: Mapping[str, Check], coverage: Coverage) -> None:
        super().__init__(title, models)
        self._coverage = coverage

    @property
    def _judged(self) -> list[dict[str, Any]]:
        return self._joined("_judged")

    def _document(self) -> Document:
        return super()._document()._replace(parts=[Part(self._headline(), is_answer=True)])

    @property
    def failures(self) -> list[dict[str, Any]]:
        return self._joined("failures")

    def to_dict(self) -> dict[str, Any]:
        return Check.to_dict(self) | super().to_dict()

    def __repr__(self) -> str:
        failed = [f"{name}: {repr(report)[1:-1]}" for name, report in self.models.items() if not report]
        return short_repr(failed or ["Passed"])


class FolderDiff(_ByModel, Diff):
    to_graph = _ByModel._graphs

    def __init__(self, before: Models[Any], after: Models[Any], models: Mapping[str, Diff]) -> None:
        self._unpaired = {
            "removed": [name for name in before if name not in after],
            "added": [name for name in after if name not in before],
        }
        remarks = {name: f"The model was {kind}" for kind, names in self._unpaired.items() for name in names}
        super().__init__(f"{before.title} → {after.title}", models, remarks)

    def __bool__(self) -> bool:
        return bool(self._remarks) or any(self.models.values())

    def _listed(self, kind: str) -> list[dict[str, Any]]:
        whole = [{"name": name, "type": "Model", "module": "", "model": name} for name in self._unpaired.get(kind, ())]
        return whole + self._joined(kind)

    def _time_facts(self) -> dict[str, Any]:
        return {}

    def _coverage(self) -> Coverage:
        gaps = [
            gap._replace(name=name) for name, report in self.models.items() for gap in report._coverage().not_judged
        ]
        return Coverage(list(self.models), gaps)

    def to_dict(self) -> dict[str, Any]:
        return Diff.to_dict(self) | super().to_dict()

    def __repr__(self) -> str:
        texts = dict(self._remarks)
        for name, report in self.models.items():
            if report or report._kinds:
                texts[name] = repr(report)[1:-1]
        return short_repr([f"{name}: {text}" for name, text in texts.items()] or [NO_DIFFERENCE])
