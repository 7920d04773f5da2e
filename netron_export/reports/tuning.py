"""What ``tune`` found: the model, its code, and all trials."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from netron_export import readers
from netron_export.display.document import Code, Document, InPrint, OnPage, Part, Text, opening
from netron_export.reports.base import Report
from netron_export.reports.blame.choices import choices_of_tuning
from netron_export.reports.blame.figures import estimate_text
from netron_export.reports.blame.trials import trial_facts, trials_part
from netron_export.support.text import counted, size_text

if TYPE_CHECKING:
    from netron_export.accuracy.trials.tuning import Goal, Tuned

_FOR_A_SIZE = "The rule: the model must fit into the size, and of those that do, the most accurate wins."
_FOR_A_THRESHOLD = "The rule: each output must hold the threshold with its margin, and then the smallest model wins."


class Tuning(Report):
    """The best quantized model that was found for a goal.

    >>> tuning = tune("model.xml", "samples.npz", threshold=20)
    >>> tuning.met, "def quantize(model, samples):" in tuning.code
    (True, True)
    """

    def __init__(self, tuned: Tuned, goal: Goal) -> None:
        self._tuned, self._goal, self._best = tuned, goal, tuned.trials.results[0]

    @property
    def model(self) -> Any:
        """The model that was measured, of the same kind as the float one. For GGUF, the path of a temporary file."""
        return self._tuned.model

    @property
    def code(self) -> str:
        """The source of the function ``quantize(model, samples)`` that made it; for GGUF, the command line."""
        return self._best.code

    @property
    def met(self) -> bool:
        """Whether it meets the goal. If not, it is the one that came nearest."""
        return self._tuned.met

    @property
    def trials(self) -> list[dict[str, Any]]:
        """Each recipe that was run, best first: ``setting``, ``value``, ``output_db``, ``bytes`` and ``code``."""
        return [trial_facts(trial, self._tuned.metric) for trial in self._tuned.trials.results]

    def to_dict(self) -> dict[str, Any]:
        """Return what ``to_json`` prints."""
        best = self.trials[0]
        return {
            "met": self.met,
            "metric": {"name": self._tuned.metric, "value": best["value"]},
            "margin": best["margin"],
            "bytes": best["bytes"],
            "code": self.code,
            "samples": self._tuned.trials.samples,
            "prepared_by": self._tuned.prepared_by,
            "interrupted": self._tuned.was_interrupted,
            "trials": self.trials,
        }

    def _picture(self) -> Any:
        return readers.read(self._tuned.graph)

    def _why_not_met(self) -> str:
        threshold, figures = self._goal.threshold, self._best.figures
        if threshold is None or figures is None:
            return "No quantizer makes it that small."
        figure = next(one for one in figures.outputs if not one.holds(threshold))
        if figure.estimate is None or figure.doubt:
            return f"{figure.name} cannot be judged: {figure.doubt}. Use the metric db, or a function of your own."
        if figure.estimate.is_worse_than(threshold):
            return f"{figure.name} has {estimate_text(self._tuned.metric, figure.estimate)} at best."
        needed = figure.estimate.samples_needed(threshold)
        takes = f"That takes {needed:,}, and so {3 * needed:,} in all." if needed else "No number of them can."
        return f"{counted(figure.estimate.samples, 'sample')} cannot show that {figure.name} holds it. {takes}"

    def _document(self) -> Document:
        metric, best, goal = self._tuned.metric, self._best, self._goal
        if best.figures is None or best.bytes is None:
            headline = f"Not tried: {best.error}"
            return Document(
                [Part(headline, [Text(f"{best.setting}."), Code(self.code.splitlines())], is_answer=True)], headline
            )
        wanted = size_text(goal.size or 0)
        if goal.threshold is not None:
            wanted = f"{goal.threshold:g} dB" if metric == "db" else f"{metric} {goal.threshold:g}"
        figure = ("" if metric == "db" else f"{metric} ") + estimate_text(metric, best.figures.value)
        seems_met = goal.threshold is not None and not best.figures.value.is_worse_than(goal.threshold)
        state = "met" if self.met else "not shown to be met" if seems_met else "not met"
        headline = f"The goal of {wanted} is {state}: {figure} in {size_text(best.bytes)}"
        lines = [f"{best.setting}.", *best.remarks, *([] if self.met else [self._why_not_met()])]
        asides = ["The search was interrupted, and this is the best so far."] * self._tuned.was_interrupted
        if self._tuned.prepared_by:
            asides.append(f"The samples were prepared by {self._tuned.prepared_by}.")
        lines += asides
        action = "Take the saved model. Its code is below, and so is that of each other trial."
        if not self.met:
            action = f"{self._why_not_met()} Take the nearest model, whose code is below, or relax the goal."
        choices = choices_of_tuning(self._tuned.trials, metric, self._tuned.own_bytes)
        parts = [
            opening([Text(action)], _FOR_A_SIZE if goal.threshold is None else _FOR_A_THRESHOLD),
            Part(headline, [InPrint(list(map(Text, lines)))], is_answer=True),
            Part("Size against accuracy", [OnPage([*choices, *map(Text, [*best.remarks, *asides])])]),
            trials_part(self._tuned.trials, metric, self._tuned.own_bytes),
            Part("Code", [InPrint([Code(self.code.splitlines())])]),
        ]
        return Document(parts, headline)


def with_code(report: Tuning, code: str) -> None:
    """Let the best trial's code name the files that were written."""
    report._best = report._tuned.trials.results[0] = report._best._replace(code=code)
