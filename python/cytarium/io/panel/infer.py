"""Choosing markers and transforms from what files say and hold."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np

from cytarium._base.cells import Floats
from cytarium._base.checks import listing
from cytarium._base.names import METAL, fold, without_metal
from cytarium.io.cohort import Cohort, CohortFile
from cytarium.io.fcs.events import FcsFile
from cytarium.io.panel.model import Entry, Panel, Use
from cytarium.io.processed import are_small, looks_transformed
from cytarium.io.roles import PULSE, identify, is_functional, names_a_marker, role
from cytarium.io.source import Column
from cytarium.transforms.curves import Arcsinh, Logicle, Transform, estimate_width

Technology = Literal["mass", "spectral", "conventional"]

_PROBE_EVENTS, _PROBE_PER_FILE = 50_000, 512
_MASS = re.compile(r"cytof(?!l)|helios|dvs ?sciences|fluidigm", re.IGNORECASE)
_SPECTRAL = re.compile(
    r"aurora|northern lights|spectroflo|id7000|sp6800|sa3800|facsdiscover|xenith", re.IGNORECASE
)
# The usual top of the scale, and the usual cofactor on that scale.
_SCALES = {"conventional": (262144, 150), "spectral": (4194304, 6000)}
# A column of whole numbers with no more values than this holds labels.
_MOST_LABELS = 100


@dataclass(frozen=True)
class _Evidence:
    """What the files show about the markers in use."""

    technology: Technology
    why: str
    transformed: bool
    own_scale: bool
    """Whether the instrument is analogue or a MACSQuant, whose ranges are shorter than usual."""
    values: dict[str, Floats]

    @classmethod
    def gather(cls, cohort: Cohort, markers: Sequence[str]) -> Self:
        count = max(_PROBE_EVENTS // len(cohort.files), _PROBE_PER_FILE)
        probes = [f.probe(markers, count) for f in cohort.files]
        pooled = np.concatenate(probes)
        technology, why = _technology(cohort.files[0], pooled)
        enough = min(_PROBE_PER_FILE // 4, max(map(len, probes)))
        verdicts = {
            file.name: _is_transformed(file, probe, markers, mass=technology == "mass")
            for file, probe in zip(cohort.files, probes, strict=True)
            if len(probe) >= enough
        }
        if len(set(verdicts.values())) > 1:
            raise ValueError(
                f"The values of {listing((n for n in verdicts if verdicts[n]), 4)} are transformed "
                f"already, and those of {listing((n for n in verdicts if not verdicts[n]), 4)} "
                "are not. Use files that were all exported in the same way."
            )
        values = {n: v[np.isfinite(v)] for n, v in zip(markers, pooled.T, strict=True)}
        keywords = cohort.files[0].source.keywords
        own = keywords.get("$DATATYPE") == "I" or "macsquant" in keywords.get("$CYT", "").casefold()
        return cls(technology, why, any(verdicts.values()), own, values)

    def cofactor(self, column: Column) -> float:
        """Return the usual cofactor, which depends on keywords alone."""
        if self.technology == "mass":
            return 5
        top, cofactor = _SCALES[self.technology]
        short = self.own_scale and 0 < column.top < top
        return max(float(f"{cofactor * column.top / top:.2g}"), 1) if short else cofactor


def infer_panel(cohort: Cohort) -> Panel:
    """Class every numeric column, and fit a transform for those in use."""
    columns = {
        name: column
        for name, column in cohort.files[0].columns.items()
        if cohort.schema[name].is_numeric() and name != "sample"
    }
    unused = _left_out(cohort, columns)
    markers = [name for name in columns if name not in unused]
    if not markers:
        raise ValueError(
            f"None of the columns {listing(cohort.schema, 40)} looks like a marker. "
            "Give a panel that names the markers."
        )
    evidence = _Evidence.gather(cohort, markers)
    unused |= {n: "it does not vary" for n, v in evidence.values.items() if len(np.unique(v)) < 2}
    if len(unused) == len(columns):
        raise ValueError(f"None of {listing(markers)} varies: the files hold too few events.")
    states = {name for name in markers if is_functional(without_metal(name))}
    if len({*markers} - states - {*unused}) < 2:
        states.clear()
    entries = []
    for name, column in columns.items():
        if name in unused:
            dye = (
                unused[name] == "viability" and not identify(column.channel, column.marker).doubtful
            )
            use: Use = "viability" if dye else "none"
            entries.append(Entry(column.channel, name, use, None, unused[name]))
            continue
        transform, reason = _fitted(evidence, name, column)
        if name in states:
            entries.append(
                Entry(column.channel, name, "functional", transform, f"shows state; {reason}")
            )
        else:
            entries.append(Entry(column.channel, name, "lineage", transform, reason))
    return Panel(tuple(entries))


def complete_panel(panel: Panel, cohort: Cohort, notes: list[str]) -> Panel:
    """Fill in the transforms that `panel` leaves open, and check the rest against the values.

    Nothing is fitted to the values, so that a panel file treats later files the same.
    """
    columns = cohort.files[0].columns
    entries = [entry for entry in panel.entries if entry.marker in columns or entry.use != "none"]
    if text := [
        e.marker for e in entries if e.use != "none" and not cohort.schema[e.marker].is_numeric()
    ]:
        raise ValueError(f"The panel names {listing(text)} as markers, but they hold text.")
    wanted = [entry.marker for entry in entries if entry.analysed and entry.transform]
    wanted = wanted or [entry.marker for entry in entries if entry.transform]
    if not wanted:
        return replace(panel, entries=tuple(entries))
    evidence = _Evidence.gather(cohort, wanted)
    if evidence.transformed and any(e.transform not in (None, "open") for e in entries):
        raise ValueError(
            f"The values of {listing(wanted, 4)} are transformed already, and the panel would "
            "transform them again. Use the raw files, or set the panel's transform to none."
        )
    logicle = next((e.transform for e in entries if isinstance(e.transform, Logicle)), None)

    def completed(entry: Entry) -> Entry:
        if not isinstance(entry.transform, str):
            return entry
        if evidence.transformed:
            return replace(entry, transform=None, reason="the values are transformed already")
        if logicle and entry.transform == "open":
            return replace(entry, transform=logicle, reason="as the panel's other markers")
        cofactor = evidence.cofactor(columns[entry.marker])
        return replace(entry, transform=Arcsinh(cofactor), reason=evidence.why)

    entries = list(map(completed, entries))
    if {Arcsinh, Logicle} <= {type(entry.transform) for entry in entries if entry.use == "lineage"}:
        notes.append(
            "The panel maps markers under both arcsinh and logicle, whose range of 0 to 1 gives "
            "them little weight"
        )
    return replace(panel, entries=tuple(entries))


def _left_out(cohort: Cohort, columns: dict[str, Column]) -> dict[str, str]:
    """Return the reason for each column that is not a marker."""
    reasons: dict[str, str] = {
        name: kind for name, c in columns.items() if (kind := role(c.channel, c.marker)) != "signal"
    }
    whole = [n for n in columns if cohort.schema[n].is_integer() and n not in reasons]
    if whole and len(whole) < (len(columns) - len(reasons)) / 2:
        probe = cohort.files[0].probe(whole, _PROBE_EVENTS)
        for name, values in zip(whole, probe.T, strict=True):
            if (distinct := len(np.unique(values))) <= _MOST_LABELS or distinct == len(values):
                reasons[name] = "whole numbers that look like labels"

    def signals() -> dict[str, Column]:
        return {name: column for name, column in columns.items() if name not in reasons}

    reasons |= _second_measures(signals())

    labels = {n: c.marker for n, c in signals().items() if c.marker and c.marker != c.channel}
    labelled = any(map(names_a_marker, labels.values()))
    stained = {
        name
        for name, column in signals().items()
        if names_a_marker(labels.get(name, column.channel))
        and (name in labels or not labelled or not PULSE.search(column.channel))
    }
    if stained:
        reasons |= dict.fromkeys(signals().keys() - stained, "unstained: no marker is named")
    antibodies = {name: fold(without_metal(c.marker or c.channel)) for name, c in signals().items()}
    # Live cells are barcoded with one antibody to a common protein, on several metals.
    for antibody, count in Counter(antibodies.values()).items():
        if count > 2 and antibody in ("cd45", "b2m", "cd298"):
            reasons |= {name: "barcode" for name in antibodies if antibodies[name] == antibody}
    return reasons


def _second_measures(columns: dict[str, Column]) -> dict[str, str]:
    """Keep one measure of each detector's pulse: its area, as a rule."""
    pulses = {
        (PULSE.sub("", column.channel), pulse[1][0]): name
        for name, column in columns.items()
        if (pulse := PULSE.search(column.channel))
    }
    reasons = {name: "pulse width" for (_, measure), name in pulses.items() if measure == "W"}
    for (detector, measure), height in pulses.items():
        if measure == "H" and (area := pulses.get((detector, "A"))):
            # Analogue instruments amplify the height, and keep a linear area to find doublets.
            if columns[height].top > 2 * columns[area].top:
                reasons[area] = "pulse area, beside its amplified height"
            else:
                reasons[height] = "pulse height, beside its area"
    return reasons


def _technology(file: CohortFile, values: Floats) -> tuple[Technology, str]:
    keywords, columns = file.source.keywords, file.source.columns
    instrument = f"{keywords.get('$CYT', '')} {keywords.get('CREATOR', '')}"
    if _MASS.search(instrument):
        return "mass", "mass cytometry, by the instrument's name"
    if _SPECTRAL.search(instrument):
        return "spectral", "spectral flow, by the instrument's name"
    if any(role(c.channel, c.marker) == "scatter" for c in columns):
        return "conventional", "conventional flow, by its scatter channels"
    if sum(bool(METAL.search(f"{c.channel} {c.marker}")) for c in columns) > 1:
        return "mass", "mass cytometry, by the channels' metals"
    if file.source.spillover:
        return "conventional", "conventional flow, by its spillover matrix"
    # Ion counts are often zero and never far below it. Fluorescence has a wide, noisy baseline.
    finite = values[np.isfinite(values)]
    if not len(finite) or (np.mean(np.abs(finite) < 5) > 0.2 and np.quantile(finite, 0.01) > -15):
        return "mass", "mass cytometry, by its many values near zero"
    return "conventional", "fluorescence, by the spread of its values"


def _is_transformed(
    file: CohortFile, values: Floats, markers: Sequence[str], *, mass: bool
) -> bool:
    if not looks_transformed(values, file.source.keywords, mass=mass):
        return _is_binned(file, values)
    if raw := [name for name, small in zip(markers, are_small(values), strict=True) if not small]:
        raise ValueError(
            f"In {file.path}, most markers look transformed already, but not {listing(raw)}. Give "
            "a panel that leaves those out, or that has the transform none for the others."
        )
    return True


def _is_binned(file: CohortFile, values: Floats) -> bool:
    """Whether a table holds FlowJo's "channel values": display positions from 0 to 1023."""
    if isinstance(file.source, FcsFile) or not values.size or (values % 1).any():
        return False
    return bool(values.min() >= 0 and values.max() < 1024 and np.quantile(values, 0.1) > 50)


def _fitted(evidence: _Evidence, name: str, column: Column) -> tuple[Transform | None, str]:
    if evidence.transformed:
        return None, "the values are transformed already"
    if evidence.technology == "mass" or (evidence.technology == "spectral" and column.top == 2**22):
        return Arcsinh(evidence.cofactor(column)), evidence.why
    usual = _SCALES["conventional"][0]
    # Software that rewrites a file sets each range to the largest value; that is no scale.
    stated = column.top >= 1000 and (math.log2(column.top) % 1 == 0 or column.top % 1000 == 0)
    top = column.top if stated and evidence.values[name].max() < 2 * column.top else usual
    scale = Logicle(top, 0, round(min(4.5 + max(math.log10(top / usual), 0), 7), 1))
    width = estimate_width(evidence.values[name], scale)
    return replace(scale, w=width), f"{evidence.why}; width from the negative values"
