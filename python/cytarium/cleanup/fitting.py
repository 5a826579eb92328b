"""The steps of one sample in turn, and what a sample with no evidence takes from the others."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from cytarium.cleanup import mass, scatter
from cytarium.cleanup.channels import Channels
from cytarium.cleanup.gates import Decision, Events, Gate, Limit, Setting, gate_of, rounded
from cytarium.cleanup.samples import subset
from cytarium.cleanup.stability import unstable
from cytarium.cleanup.viability import dead

Steps: TypeAlias = dict[str, Decision]
Finder: TypeAlias = Callable[[Events, Channels], Decision]

DRAW = 100_000
"""The events of a sample that the time check reads."""
_GATING_DRAW = 25_000
_FEWEST = 200

_FLOW: dict[str, Finder] = {
    "time": unstable,
    "bead": lambda *_: Decision(None, "not mass cytometry"),
    "debris": scatter.debris,
    "doublet": scatter.doublets,
    "dead": dead,
}
_MASS = _FLOW | {"bead": mass.beads, "debris": mass.debris, "doublet": mass.doublets}


def chosen(settings: Sequence[Setting], sample: str) -> Steps:
    """Return the steps that the user has set. A sample's own setting wins, and then the last."""
    mine = [s for scope in (None, sample) for s in settings if s.sample == scope]
    return {s.step: Decision(s.gate, "set by you" if s.gate else "switched off") for s in mine}


def fit_sample(events: Events, channels: Channels, given: Steps, gated: Sequence[str]) -> Steps:
    """Fit each step on the events that the earlier ones leave. Gates read the columns `gated`."""
    steps = {}
    for name, find in (_MASS if channels.mass else _FLOW).items():
        count = len(next(iter(events.values()), ()))
        if name in given:
            steps[name] = given[name]
        elif gated and count < _FEWEST:
            steps[name] = Decision(None, f"fewer than {_FEWEST} events", _outer_room(events, name))
        else:
            steps[name] = find(events, channels)
        if name == "time":
            events = {column: events[column][:: -(-count // _GATING_DRAW)] for column in gated}
            events = subset(events, np.all([np.isfinite(x) for x in events.values()], axis=0))
        if gate := steps[name].gate:
            events = subset(events, ~gate.holds(events))
    return steps


def _outer_room(events: Events, step: str) -> dict[str, float]:
    """Too few events show no populations. A cut from other samples must spare a third of them."""
    share = 2 / 3 if step == "debris" else 1 / 3
    return {name: float(np.quantile(x, share)) for name, x in events.items() if len(x)}


def usual_gates(samples: Mapping[str, Steps]) -> dict[str, Gate]:
    """Return the median gate of each step in which most samples found the same plain cuts."""
    usual = {}
    for step in ("bead", "debris", "dead"):
        gates = [gate for steps in samples.values() if (gate := steps[step].gate)]
        plain = [g.regions[0] for g in gates if len(g.regions) == 1 and not g.regions[0][0].other]
        forms = [tuple(limit[:2] for limit in region) for region in plain]
        for form, count in Counter(forms).most_common(1):
            if 2 * count >= len(samples):
                alike = [region for region, own in zip(plain, forms, strict=True) if own == form]
                cuts = np.median([[limit.position for limit in region] for region in alike], axis=0)
                limits = (Limit(*own, rounded(cut)) for own, cut in zip(form, cuts, strict=True))
                usual[step] = gate_of(tuple(limits))
    return usual


def borrow(steps: Steps, usual: Mapping[str, Gate]) -> Steps:
    """Give a skipped step the study's usual gate, if that stays clear of the sample's cells."""
    steps = dict(steps)
    for name, gate in usual.items():
        room = steps[name].room or {}
        if all(
            column in room and (cut <= room[column] if sign == "<" else cut >= room[column])
            for column, sign, cut, *_ in gate.regions[0]
        ):
            steps[name] = Decision(gate, f"the median gate of other samples: {steps[name].why}")
    return steps
