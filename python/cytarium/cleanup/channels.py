"""Which columns each step reads."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from cytarium._base.groups import distinct
from cytarium._base.names import METAL, fold
from cytarium.io.roles import identify, names_a_marker

_CERIUM = re.compile(r"(?i)ce\(?140|140ce")
_NAMES_FOR_IDENTITY = 3


@dataclass(frozen=True)
class Channels:
    """Columns by their use. Where a list has several, the likeliest is first."""

    mass: bool
    clocks: Sequence[str]
    watched: Sequence[str]
    """Those that the time check follows."""
    scatter: Sequence[str]
    """Forward and side scatter, or forward alone, or neither."""
    pulse: dict[str, str]
    """Two or three of the area, height and width of one scatter pulse, or none."""
    dyes: Sequence[str]
    """Viability dyes."""
    detectors: Sequence[str]
    """Those that are only named after a viability dye, and may measure anything."""
    dna: Sequence[str]
    beads: Sequence[str]
    length: Sequence[str]
    gaussian: Sequence[str]

    @property
    def gated(self) -> list[str]:
        """Those on which a fitted gate may lie."""
        own = (self.beads, self.length, self.gaussian) if self.mass else ()
        return distinct(self.clocks, self.scatter, self.pulse.values(), self.dyes, self.dna, *own)

    @property
    def identity(self) -> list[str]:
        """A few whose values tell one event from another."""
        return distinct(
            self.clocks[:1], self.scatter, self.dyes[:1], self.watched[:_NAMES_FOR_IDENTITY]
        )


def find_channels(
    schema: pl.Schema, markers: Sequence[str] | None, viability: Sequence[str]
) -> Channels:
    """Sort the numeric columns by their names. The user's `markers` and `viability` dyes win."""
    known = {name: identify(name) for name, dtype in schema.items() if dtype.is_numeric()}

    def having(role: str) -> list[str]:
        return [name for name, it in known.items() if it.role == role and not it.doubtful]

    def pulse(direction: str) -> dict[str, str]:
        own = [name for name in having("scatter") if known[name].direction == direction]
        own.sort(key=lambda name: "log" in name.lower())
        return {known[name].measure or "plain": name for name in reversed(own)}

    forward, side = pulse("forward"), pulse("side")
    sizes = [[p[m] for m in ("area", "plain", "height") if m in p][:1] for p in (forward, side)]
    measured = ({m: name for m, name in p.items() if m != "plain"} for p in (forward, side))
    mass = not having("scatter") and (
        bool(having("event length"))
        or any(METAL.search(name) or fold(name) in ("dna1", "dna2") for name in known)
    )
    signals = [name for name in having("signal") if schema[name].is_float()]
    cerium = [name for name in signals if _CERIUM.search(name) and not names_a_marker(name)]
    beads = [name for name in having("beads") if "dist" not in fold(name)]
    if markers is None:
        # Empty channels drift with the background, which harms no result.
        markers = [name for name in signals if names_a_marker(name)] or signals
    return Channels(
        mass=mass,
        clocks=having("time"),
        watched=distinct(markers, *sizes),
        scatter=sizes[0] and sizes[0] + sizes[1],
        pulse=next((measures for measures in measured if len(measures) > 1), {}),
        dyes=list(viability) or having("viability"),
        detectors=[name for name, it in known.items() if it.doubtful],
        dna=having("DNA"),
        beads=sorted(cerium + beads, key=lambda name: not _CERIUM.search(name)),
        length=having("event length")[:1],
        gaussian=[name for name in having("Gaussian parameter") if fold(name) != "amplitude"],
    )
