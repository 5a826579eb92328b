"""Beads, debris and doublets in mass cytometry."""

import math

import numpy as np

from cytarium._base.checks import listing
from cytarium.cleanup.channels import Channels
from cytarium.cleanup.gates import Decision, Events, Limit, gate_of, rounded
from cytarium.cleanup.peaks import Brightness, Density, Peak, spread
from cytarium.cleanup.scatter import FEWEST_SHARE

_BLUR = 0.08
# On the scale of `Brightness`: beads have over 100 counts, and cells over 6 counts of DNA.
_BEAD, _NUCLEUS = 3.7, 1.0
_FEWEST = 20
# Debris has under a quarter of a cell's DNA, or under a twelfth where it is only the cells' tail.
# Doublets have over 1.6 times as much. Both must also lie some SDs away.
_LESS, _FAR_LESS, _LESS_SDS = math.log(4), math.log(12), 5.0
_MORE, _MORE_SDS = math.log(1.6), 3.0
_SHAPE_SDS = 4.5


def beads(events: Events, channels: Channels) -> Decision:
    """Remove a population that is bright in every bead channel that shows one."""
    if not channels.beads:
        return Decision(None, "no bead or cerium 140 channel")
    limits, room = [], {}
    for name in channels.beads:
        scale = Brightness(events[name], mass=True)
        density = Density(scale.values, blur=_BLUR)
        peaks = density.peaks()
        if len(peaks) > 1 and peaks[0].position < _BEAD < peaks[-1].position:
            cut = density.valley(peaks[-2].position, peaks[-1].position).mean()
            limits.append(Limit(name, ">", scale.position(cut)))
        elif peaks:
            room[name] = scale.position(peaks[-1].position + _LESS)
    if not limits:
        return Decision(None, f"no beads stand out in {listing(channels.beads, 2)}", room)
    return Decision(gate_of(tuple(limits)), "a population is bright in the beads' metals")


def debris(events: Events, channels: Channels) -> Decision:
    """Remove events with far less DNA than a cell has."""
    if not channels.dna:
        return Decision(None, "no DNA channel")
    name = channels.dna[0]
    scale = Brightness(events[name], mass=True)
    if (cells := _nucleated(scale)) is None:
        return Decision(None, f"no population is bright in {name}")
    cut = cells.position - max(_LESS, _LESS_SDS * cells.sd)
    if not any(peak.position < cut for peak in Density(scale.values, blur=_BLUR).peaks()):
        cut = min(cut, cells.position - _FAR_LESS)
    if np.mean(scale.values < cut) < FEWEST_SHARE:
        return Decision(None, "hardly any event lacks DNA")
    return Decision(gate_of(Limit(name, "<", scale.position(cut))), "some events lack a cell's DNA")


def doublets(events: Events, channels: Channels) -> Decision:
    """Remove long events with two cells' DNA, and events whose length or shape is far out."""
    if not (shapes := [*channels.length, *channels.gaussian]):
        return Decision(None, "no event length or Gaussian parameters")
    regions: list[tuple[Limit, ...]] = []
    for name in shapes:
        scale = Brightness(events[name], mass=True)
        usual, below, above = spread(scale.values)
        if above:
            regions.append((Limit(name, ">", scale.position(usual + _SHAPE_SDS * above)),))
        # A short event, or a small residual, is no fault.
        if below and name in channels.gaussian and name.lower() != "residual":
            regions.append((Limit(name, "<", scale.position(usual - _SHAPE_SDS * below)),))
    if channels.dna and channels.length:
        regions += _twice_the_dna(events, channels.dna[0], channels.length[0])
    regions = [region for region in regions if gate_of(region).holds(events).mean() >= FEWEST_SHARE]
    if not regions:
        return Decision(None, "hardly any event has an unusual length or shape")
    gate = gate_of(*regions)
    return Decision(gate, f"some events are far out in {listing(gate.columns)}")


def _twice_the_dna(events: Events, dna: str, length: str) -> list[tuple[Limit, ...]]:
    """Cycling and large cells are bright in DNA too, so the bright events must also be long."""
    scale = Brightness(events[dna], mass=True)
    if (cells := _nucleated(scale)) is None:
        return []
    cut = cells.position + max(_MORE, _MORE_SDS * cells.sd)
    bright = scale.values > cut
    usual, long = np.quantile(events[length][~bright], [0.5, 0.75])
    if bright.sum() < _FEWEST or np.median(events[length][bright]) <= long:
        return []
    return [(Limit(dna, ">", scale.position(cut)), Limit(length, ">", rounded(usual)))]


def _nucleated(dna: Brightness) -> Peak | None:
    """Return the single cells: the tallest peak near the brightest large one."""
    values = dna.values[dna.values > _NUCLEUS]
    if len(values) < max(_FEWEST, len(dna.values) / 20):
        return None
    if not (peaks := Density(values, blur=_BLUR).peaks()):
        return None
    tallest = max(peak.height for peak in peaks)
    brightest = max(peak.position for peak in peaks if peak.height > tallest / 10)
    return max((p for p in peaks if p.position > brightest - _LESS), key=lambda p: p.height)
