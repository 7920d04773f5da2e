"""What is drawn of a source. A report is drawn as its graph, and in a page with its verdict."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from netron_export.display.document import Document
from netron_export.pipeline.models import models_of
from netron_export.readers.folders import Models
from netron_export.reports.base import Report


class Pictures(Models):
    """The verdicts travel beside the graphs and never in them, so no other format can get hold of their values."""

    def __init__(self, graphs: Models, verdicts: Mapping[str, Document]) -> None:
        super().__init__(graphs.title, graphs, graphs.is_several)
        self.verdicts = verdicts


def pictures_of(source: Any) -> Models:
    if isinstance(source, Report):
        return Pictures(models_of(source._picture()), source._verdicts())
    return models_of(source)


def verdicts_of(models: Models) -> Mapping[str, Document]:
    return models.verdicts if isinstance(models, Pictures) else {}
