"""Which layers cost the accuracy: as tables, as JSON, as code, on the picture, and as a repaired model."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from numbers import Integral
from typing import TYPE_CHECKING, Any

from netron_export.accuracy.findings import SizedModel
from netron_export.backends import BACKENDS
from netron_export.display.document import (
    Document,
)
from netron_export.display.render import as_text
from netron_export.errors import ExportError, require
from netron_export.graph.desc import GraphDesc
from netron_export.reports.base import Report
from netron_export.reports.blame.advice import (
    IN_A_SHELL,
    IN_PYTHON,
    Spelling,
    exclusion_code,
    layers_among,
    printed_sizes,
    toolkit_names,
)
from netron_export.reports.blame.figures import evidence_text, json_value
from netron_export.reports.blame.gate import Gate, judged
from netron_export.reports.blame.layout import document_of, parts_as_ready
from netron_export.reports.blame.trials import trial_facts
from netron_export.reports.gate import Gap
from netron_export.support import progress
from netron_export.support.sizes import bytes_in
from netron_export.support.text import printable

if TYPE_CHECKING:
    from netron_export.accuracy.analysis import Analysis


def checked_count(count: object) -> int:
    if not isinstance(count, Integral) or int(count) < 0:
        raise ExportError(f"the count is {count!r}. Give a whole number of layers, 0 or more.")
    return int(count)


def _rounded(db: float | None) -> float | None:
    return json_value("db", db)


class Blame(Report):
    """The layers that cost accuracy. Ratios are of signal to noise, in decibels: 20 is an error of a tenth.

    >>> report = blame("model.xml", "model_int8.xml", "samples.npz")
    >>> report.layers[0]["own_db"] <= report.layers[-1]["own_db"], len(report.names(2))
    (True, 2)
    """

    def __init__(self, analysis: Analysis) -> None:
        self._analysis = analysis
        self._spelling: Spelling = IN_PYTHON
        self._gate: Gate | None = None
        self._gaps: list[Gap] = []
        """The models of its folders that were not measured."""

    def _value(self, value: float | None) -> float | None:
        return json_value(self._analysis.metric.name, value)

    @property
    def causes(self) -> list[dict[str, Any]]:
        """Why accuracy is lost, worst first: each ``cause`` with its ``layers``, ``evidence`` and ``setting``."""
        causes, tried = [], self._analysis.trials.by_cause
        for cause in self._analysis.causes:
            setting = tried.get(cause.name, cause.code or cause.remark) or "None of those that were tried helps."
            evidence = evidence_text(cause, self._analysis.metric.name)
            facts = {"cause": cause.name, "layers": list(cause.layers), "evidence": evidence, "setting": setting}
            causes.append(facts | {"tried": cause.name in tried})
        return causes

    @property
    def layers(self) -> list[dict[str, Any]]:
        """Each quantized operation, worst first: its name, type, module and status, ``own_db`` and ``total_db``."""
        return [
            {
                "name": layer.name,
                "type": layer.node.node_type,
                "module": layer.module,
                "status": layer.status,
                "own_db": _rounded(layer.own_db),
                "total_db": _rounded(layer.total_db),
                **({} if layer.effect is None else {"estimated_kl": json_value("kl", layer.effect)}),
            }
            for layer in self._analysis.layers
        ]

    @property
    def repair(self) -> list[dict[str, Any]]:
        """The layers to take from the float model or the fallback, most helpful first.

        Each has its ``name`` and new ``status``, and with it and those before it taken, the model's ``value`` in the
        metric, its ``output_db`` and its ``bytes``. On a long curve, not each is ``measured``: the others are read off.
        """
        return [
            {
                "name": step.layer.name,
                "value": self._value(step.score.value),
                "output_db": _rounded(step.score.db),
                "bytes": step.bytes,
                "measured": step.is_measured,
                "status": step.status,
            }
            for step in self._analysis.repair.steps
        ]

    @property
    def trials(self) -> list[dict[str, Any]]:
        """Each run of the real quantizer, best first: ``setting``, ``value``, ``output_db``, ``bytes`` and ``code``."""
        return [trial_facts(trial, self._analysis.metric.name) for trial in self._analysis.trials.results]

    def names(self, count: int) -> list[str]:
        """Return the first ``count`` layers of the repair, as the toolkit calls them. Then come the worst others."""
        return toolkit_names(self._analysis, checked_count(count))

    def ignored_scope(self, count: int) -> Any:
        """Return an ``nncf.IgnoredScope`` of ``names(count)``."""
        return require("nncf", "making an IgnoredScope").IgnoredScope(names=self.names(count))

    def repaired(self, count: int | None = None, *, size: int | str | None = None) -> Any:
        """Return a new model: the quantized one with some layers from the float one, or from the fallback.

        These are the first ``count``; or the best within a ``size`` of weights, such as ``"96MB"``; or the advised.
        """
        if size is not None and count is not None:
            raise ExportError("both a count and a size are given. Give one of them.")
        if size is not None:
            return sized_model(self, size).model
        repair = self._analysis.repair
        return self._analysis.repairs.with_first(repair, repair.advised if count is None else checked_count(count))

    def to_graph(self) -> GraphDesc:
        """Return the quantized model with each layer's own error on it: the picture, without the verdict."""
        return self._analysis.picture()

    def _picture(self) -> Any:
        return self.to_graph()

    def to_dict(self) -> dict[str, Any]:
        """Return what ``to_json`` prints."""
        analysis, repair = self._analysis, self._analysis.repair
        written, deployed = analysis.written.value, analysis.deployed.figures and analysis.deployed.figures.value
        return {
            **(self._gate.to_dict() if self._gate else {}),
            "causes": self.causes,
            "metric": {"name": analysis.metric.name, "value": self._value(analysis.metric.value)},
            "margin": self._value(written.margin),
            "worst_sample": {
                "name": analysis.sample_names[written.worst_sample],
                "value": self._value(written.worst_value),
            },
            **{name: json_value(name, estimate.value) for name, estimate in analysis.of_logits.items()},
            "output_db": _rounded(analysis.output_db),
            "deployed_db": _rounded(analysis.deployed.db),
            "deployed_value": deployed and self._value(deployed.value),
            "deployed_margin": deployed and self._value(deployed.margin),
            "own_noise_db": _rounded(analysis.own_noise_db),
            "deployed_reason": analysis.deployed.reason,
            "outputs": [
                {"name": name, "output_db": _rounded(db.value), "margin_db": _rounded(db.margin)}
                for name, db in analysis.outputs
            ],
            "left_out": [{"name": name, "reason": reason} for name, reason in analysis.left_out],
            "layers": self.layers,
            "paired": analysis.conversion
            and {"layers": analysis.conversion.paired, "of": analysis.conversion.weighted},
            "bytes": analysis.bytes or None,
            "repair": self.repair,
            "advice": {
                "count": repair.advised,
                "toolkit": analysis.toolkit.name,
                "code": analysis.trials.results[0].code if analysis.trials.helps else None,
                "caveat": analysis.trials.stopped or None,
            },
            "trials": self.trials,
            "reproduced": analysis.trials.reproduced,
            "samples": analysis.samples,
            "prepared_by": analysis.prepared_by,
            "repair_samples": analysis.repair.samples,
            "non_finite": analysis.non_finite and analysis.non_finite._asdict(),
            "batch_db": _rounded(analysis.batch_db),
            "not_measured": [one._asdict() for one in analysis.not_measured],
        }

    def _document(self) -> Document:
        return document_of(self._analysis, self._spelling, self._gate)


def repair_code(report: Blame, count: int) -> str:
    return exclusion_code(report._analysis, count)


def texts_as_ready(report: Blame) -> Iterator[str]:
    for part in parts_as_ready(report._analysis, report._spelling, report._gate):
        if text := as_text(Document([part])):
            yield printable(text)


def sized_model(report: Blame, size: object) -> SizedModel:
    """Return the best model within a size. One that the report has printed gives the very model of that point."""
    analysis, limit = report._analysis, bytes_in(size)
    with progress.shown():
        analysis.repairs.check_size(limit)
        repair = analysis.repair
        losses = [repair.unrepaired.loss, *[step.score.loss for step in repair.steps]]
        fitting = {count: bytes_in(text) for count, text in printed_sizes(repair, analysis.bytes).items()}
        count = min((count for count in fitting if fitting[count] <= limit), key=losses.__getitem__, default=0)
        if count and fitting[count] == limit and isinstance(size, str):
            model = analysis.repairs.with_first(repair, count)
            return SizedModel(model, layers_among(repair, count), repair.steps[count - 1].bytes)
        return analysis.repairs.within(limit)


def for_a_shell(report: Blame, size: str | None) -> None:
    """Let the advice name flags. With a size, the curve is shown in the place of the few most helpful layers."""
    suffix = next((one.suffix for one in BACKENDS if one.runtime == report._analysis.candidate.runtime), "")
    report._spelling = IN_A_SHELL._replace(subject=IN_A_SHELL.subject + suffix)
    if size is not None:
        report._analysis.repairs.check_size(bytes_in(size))
        report._analysis.is_by_size = True


def held_against(report: Blame, threshold: float, outputs: Sequence[str], may_be_same: bool) -> Gate:
    """Judge a report, which then opens with the answer."""
    report._gate = judged(report._analysis, threshold, outputs, may_be_same)
    return report._gate


def output_names(report: Blame) -> list[str]:
    return report._analysis.output_names
