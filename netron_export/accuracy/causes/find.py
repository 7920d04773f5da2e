"""Runs the test of each cause on the worst layers, and keeps those that do harm."""

from __future__ import annotations

import math
from typing import NamedTuple

from netron_export.accuracy.advice import fine_loss
from netron_export.accuracy.causes.of_inputs import CALIBRATION, MASK, MIXED_RANGES, OUTLIERS
from netron_export.accuracy.causes.of_numbers import OVERFLOW, ROUNDING, SATURATION
from netron_export.accuracy.causes.of_weights import PER_TENSOR
from netron_export.accuracy.causes.record import Kind, Proof, Scene
from netron_export.accuracy.causes.sites import sites_of, watch
from netron_export.accuracy.findings import FINE_DB, Blamed, Cause, Deployed, Range, Setting
from netron_export.accuracy.measure import Measurement
from netron_export.accuracy.noise import np
from netron_export.accuracy.programs import Pair
from netron_export.accuracy.remedies import Fault
from netron_export.accuracy.rows import last_choices
from netron_export.accuracy.toolkits import Toolkit, clues_of
from netron_export.accuracy.trials import SEARCH_WORK, affordable
from netron_export.errors import ExportError
from netron_export.support import progress

# A tensor that one cause explains is not offered to the later ones: a mask is also an outlier.
_OF_THE_MODEL = OVERFLOW, MASK, MIXED_RANGES, CALIBRATION, OUTLIERS, PER_TENSOR
_SUSPECTS, _TRIED_SAMPLES = 32, 6
# A share of the model's loss, with a multiple of the loss that is fine. In decibels, these are 37, 30 and 20.
_HARMFUL_FROM = (0.5, 2), (0.15, 10), (0.02, 100)


class Diagnosis(NamedTuple):
    causes: list[Cause]
    ranges: dict[int, Range]
    """By layer."""


def _scene(pair: Pair, measured: Measurement, blamed: list[Blamed], deployed: Deployed) -> Scene:
    suspects = sorted(range(len(blamed)), key=lambda number: blamed[number].own_db)[:_SUSPECTS]
    spread = measured.kept[:: math.ceil(len(measured.kept) / _TRIED_SAMPLES)]
    return Scene(pair, measured, blamed, deployed, suspects, affordable(spread, _TRIED_SAMPLES, SEARCH_WORK // 2), [])


def _watched(scene: Scene) -> Scene:
    """The first layer is always looked at, since a wrong calibration begins there."""
    layers = {0, *scene.suspects}
    choices, sites = last_choices(scene.pair.twins.original), []
    for site in sites_of(scene.pair):
        choice = choices.get(site.tensor.node)
        keeps_its_shape = choice is None or choice.is_sorted  # after a threshold, any error may change it
        if keeps_its_shape and (site.is_output or not layers.isdisjoint(site.layers)):
            sites.append(site)
    return scene._replace(seen=watch(scene.pair, sites, scene.measured.kept, scene.samples))


def _ranges(scene: Scene) -> dict[int, Range]:
    """Of a layer's inputs, take the one that is rounded worst."""

    def noise_ratio(place: int) -> float:
        plain, rounded = scene.seen[place].plain[0], scene.seen[place].rounded[0]
        return float(np.nan_to_num(np.abs(rounded - plain).sum() / np.abs(plain).sum()))

    ranges: dict[int, Range] = {}
    for place in sorted(range(len(scene.seen)), key=noise_ratio):
        seen = scene.seen[place]
        if not seen.site.is_output and (span := seen.to_range()):
            ranges |= dict.fromkeys(seen.site.layers, span)
    return ranges


def _is_harmful(proof: Proof, loss_over_fine: float) -> bool:
    harm = min(proof.share, 1) * loss_over_fine
    return any(proof.share >= share and harm >= least for share, least in _HARMFUL_FROM)


def _proofs_in_the_model(scene: Scene) -> list[tuple[Kind, Proof]]:
    score = scene.measured.tally.score
    fine = fine_loss(scene.measured.metric, score)
    if score.loss <= fine or score.db >= FINE_DB:
        return []
    proofs, unexplained = [], scene
    for kind in _OF_THE_MODEL:
        proof = kind.test(unexplained)
        if proof and _is_harmful(proof, scene.loss / fine):
            proofs.append((kind, proof))
            unexplained = scene._replace(seen=[seen for seen in unexplained.seen if seen not in proof.explained])
    if not proofs and (proof := ROUNDING.test(scene)):
        proofs.append((ROUNDING, proof))
    return proofs


def _cause(scene: Scene, toolkit: Toolkit, kind: Kind, proof: Proof) -> Cause:
    names = list(dict.fromkeys([*scene.names(proof.layers), *proof.joins]))
    nodes = [scene.blamed[number].node for number in proof.layers]
    fault = Fault(kind.name, names, nodes, proof.mostly, clues_of(scene.pair.runtime, scene.pair.twins))
    alone, mended = (score and score.value for score in (proof.alone, proof.mended if kind.mended_by else None))
    setting = Setting(proof.setting) if proof.setting else toolkit.setting_for(fault)
    return Cause(kind.name, names, proof.evidence, setting, alone, mended, kind.mended_by)


def diagnose(
    pair: Pair, toolkit: Toolkit, measured: Measurement, blamed: list[Blamed], deployed: Deployed
) -> Diagnosis:
    if measured.is_random or (measured.non_finite and measured.non_finite.model == "original"):
        return Diagnosis([], {})
    progress.report("looking for causes")
    scene = _scene(pair, measured, blamed, deployed)
    with np.errstate(all="ignore"):
        try:
            scene = _watched(scene)
            proofs = _proofs_in_the_model(scene)
        except ExportError:  # the runtime refuses a rewired model, so nothing is known, not even `rounding`
            proofs = []
        ranges = _ranges(scene)
    if proof := SATURATION.test(scene):
        proofs.append((SATURATION, proof))
    proofs.sort(key=lambda proved: -proved[1].share)
    return Diagnosis([_cause(scene, toolkit, kind, proof) for kind, proof in proofs], ranges)
