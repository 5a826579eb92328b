"""Dead cells, from a dye that live cells keep out."""

import math
from itertools import pairwise

import numpy as np

from cytarium._base.checks import listing
from cytarium._base.groups import Doubles
from cytarium.cleanup.channels import Channels
from cytarium.cleanup.gates import Decision, Events, Limit, gate_of
from cytarium.cleanup.peaks import Brightness, Density, spread

_BLUR = 0.15
# Bright events that form no peak are evidence only from this share on.
_SMEAR = 0.025
_APART, _BRIGHTER = 1.0, math.log(5)
# Ion counts under this, which is 10 counts, are background.
_MASS_FLOOR = 1.5
# Large or granular cells bind more dye and shine by themselves: up to this many times as much.
_LARGER, _GRANULAR, _AUTOFLUORESCENCE = 1.25, 2.0, math.log(20)
_CLEAR_SDS, _FLANK_SDS = 3.0, 1.5


def dead(events: Events, channels: Channels) -> Decision:
    """Cut on the first dye that has a bright population of cells that are not merely larger."""
    # In flow, a DNA stain such as Hoechst may be there to mark dead cells, or all cells.
    stains = channels.dna if channels.scatter else ()
    dyes = [*channels.dyes] or [*stains]
    if not dyes:
        hint = f"; if {listing(channels.detectors, 2)} holds one, name it as the viability dye"
        return Decision(
            None, "no channel is named as a viability dye" + hint * bool(channels.detectors)
        )
    room = {}
    for dye in dyes:
        scale = Brightness(events[dye], mass=channels.mass)
        values = scale.values
        density = Density(values, blur=_BLUR)
        peaks = density.peaks()
        if channels.scatter:
            # Beside bright large cells, the dead ones may be only a shoulder until size parts them.
            size = np.sqrt(np.maximum(events[channels.scatter[0]], 0), dtype=np.float64)
            peaks = sorted(peaks + Density(values, size).peaks())
        # A cut must clear the noise, which reaches as far above zero as below.
        floor = _MASS_FLOOR if channels.mass else -np.quantile(values, 0.005)
        apart = peaks[:1]
        for peak in peaks:
            apart += [peak] * bool(peak.position > apart[-1].position + _APART)
        cuts = [_cut(density, a.position, b.position, b.sd) for a, b in pairwise(apart)]
        for (live, bright), (cut, end) in zip(
            pairwise(apart), pairwise([*cuts, math.inf]), strict=True
        ):
            if cut > floor and _are_dead(events, channels, values, cut, end):
                # Dying cells may make a small peak of their own on the way to the dead ones.
                middle, sd, _ = spread(values[values > cut])
                further = middle > bright.position + _APART / 2
                last = _cut(density, live.position, middle, sd) if further else cut
                gate = gate_of(Limit(dye, ">", scale.position(last)))
                return Decision(gate, f"a population is bright in {dye}")
        if not peaks:
            continue
        clear = max(peaks[-1].position + _CLEAR_SDS * peaks[-1].sd, floor)
        room[dye] = scale.position(clear)
        far = max(clear, peaks[-1].position + _BRIGHTER, peaks[0].position + _AUTOFLUORESCENCE)
        # Only scatter tells a smear of dead cells from rare bright ones that are alive.
        smear = channels.scatter and channels.dyes and np.mean(values > far) >= _SMEAR
        if smear and _are_dead(events, channels, values, far, math.inf):
            cut = max(clear, peaks[-1].position + _APART)
            gate = gate_of(Limit(dye, ">", scale.position(cut)))
            return Decision(gate, f"some cells are far brighter in {dye} than any population")
    return Decision(None, f"no population of dead cells stands out in {listing(dyes, 3)}", room)


def _cut(density: Density, dim: float, bright: float, sd: float) -> float:
    """Return a place high in the valley between two populations: large live cells may lie in it."""
    high = float(np.quantile(density.valley(dim, bright), 0.75))
    return min(high, max(bright - _FLANK_SDS * sd, (dim + bright) / 2))


def _are_dead(events: Events, channels: Channels, dye: Doubles, cut: float, end: float) -> bool:
    """Whether the events from `cut` to `end` are brighter than those below, for their size."""
    dim, bright = dye <= cut, (dye > cut) & (dye <= end)
    if not (dim.any() and bright.any()):
        return False

    def exceeds(values: np.ndarray, fold: float) -> bool:
        return bool(np.median(values[bright]) > fold * np.median(values[dim]))

    forward, side = [*(events[name] for name in channels.scatter), None, None][:2]
    if forward is not None and exceeds(forward, _LARGER if channels.dyes else 1):
        return False
    granular = side is not None and exceeds(side, _GRANULAR)
    gap = np.median(dye[bright]) - np.median(dye[dim])
    return bool(gap > (_AUTOFLUORESCENCE if granular else _BRIGHTER))
