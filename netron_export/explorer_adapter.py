"""Lets Model Explorer itself open IR files: ``model-explorer --extensions=netron_export.explorer_adapter``."""

from __future__ import annotations

from dataclasses import make_dataclass
from typing import Any

from netron_export.errors import require
from netron_export.pipeline.export import viewed
from netron_export.pipeline.options import View
from netron_export.pipeline.work import bulk_work
from netron_export.readers.folders import models_of
from netron_export.writers.explorer import graphs_of

model_explorer = require("model_explorer", "the Model Explorer adapter", "ai-edge-model-explorer")

# Model Explorer takes any dataclass here. Its own lack the colours of groups, which its page knows.
_Graph = make_dataclass("_Graph", ["id", "nodes", "groupNodeAttributes", "groupNodeConfigs"])


class OpenVinoAdapter(model_explorer.Adapter):  # type: ignore[name-defined,misc]
    metadata = model_explorer.AdapterMetadata(
        id="netron_export",
        name="OpenVINO IR",
        description="OpenVINO IR files and netron-export files, with modules and quantization status",
        fileExts=["xml"],
    )

    def convert(self, model_path: str, settings: dict[str, Any]) -> dict[str, Any]:
        with bulk_work():
            model = viewed(models_of(model_path), View(), "explorer").first
            return {"graphs": [_Graph(**graph) for graph in graphs_of(model)]}
