"""Gates that were saved in format 1, in today's form: one mixture, and trees that vote."""

from dataclasses import asdict, replace

import numpy as np

from cytarium._base.cells import Floats
from cytarium._base.model import State
from cytarium.mondrian.forest import Forest
from cytarium.mondrian.gates import Gates, Samples
from cytarium.mondrian.grid import Doubles, Grid, Signs
from cytarium.mondrian.identity import SKETCH, UNUSED
from cytarium.mondrian.paper import voting


def from_format_1(state: State) -> State:
    old, best, cohort = state["gates"], state["tree"], state["cohort"]
    signs, emissions = old["signs"], old["emissions"]
    forest, tree = (Forest(f["nodes"], f["cuts"] - 0.5) for f in (old["forest"], best["forest"]))
    gates, samples, summary = voting(
        forest,
        tree,
        best["intervals"] - 0.5,
        best["rhat"],
        signs,
        Grid(**old["grid"]),
        old["limits"],
    )
    if emissions:
        gates = _with_densities(gates, signs, emissions)
        samples = replace(samples, offsets=_offsets(emissions, emissions["sizes"])[None])
    if cohort:
        voters, count = len(forest.nodes), len(cohort["samples"])
        samples += Samples(
            cohort["origins"],
            cohort["scales"],
            np.stack([_offsets(emissions, sizes) for sizes in cohort["sizes"]]),
            np.repeat(samples.limits, count, axis=0),
            cohort["cuts"][:, :voters],
            cohort["cuts"][:, voters:] - 0.5,
        )
    names = cohort["samples"] if cohort else []
    return {name: state[name] for name in ("types", "markers", "settings", "scale")} | {
        "levels": np.where(signs, signs, np.nan),
        "parents": [None] * len(signs),
        "gates": asdict(gates),
        "samples": asdict(samples),
        "summary": asdict(summary),
        "by": cohort and cohort["by"],
        "names": names,
        "sketches": np.full((len(names), SKETCH), UNUSED),
    }


def _with_densities(gates: Gates, signs: Signs, old: State) -> Gates:
    rows, markers = old["means"].shape
    written = np.pad(signs, [(0, rows - len(signs)), (0, 0)])
    entries = np.nonzero(written | old["signs"])
    used = old["signs"][entries]
    start, end = old["ramps"][(used > 0) * 1, entries[1]].T
    with np.errstate(all="ignore"):
        ramps = np.nan_to_num(np.c_[start, 1 / (end - start), used != 0], posinf=0, neginf=0)
    axis = np.arange(markers)[:, None]
    band = np.pad(old["whitening"], [(0, 0), (0, 0), (markers - 1, 0)])[:, axis, axis + axis.T]
    total = max(old["sizes"].sum(), 1)
    return replace(
        gates,
        labels=np.minimum(np.arange(rows), len(signs)),
        entries=np.transpose(entries),
        positive=written[entries],
        ramps=ramps[None].astype(np.float32),
        means=old["means"][None],
        whitening=band[None],
        constants=np.where(old["sizes"] > 0, _offsets(old, old["sizes"]), 0)
        - old["temper"] * np.log(np.where(old["sizes"] > 0, old["sizes"], 1) / total),
        frequencies=old["sizes"][None] / total,
        background=np.zeros(rows),
        temper=old["temper"],
        power=old["temper"] * (old["degrees"] + markers) / 2,
        strictness=old["strictness"],
        drifting=np.ones(markers),
        tolerance={"contradictions": old["tolerances"]}
        | {n: old[n] for n in ("steepness", "distrust")},
        votes=(gates.votes or {}) | {name: old[name] for name in ("sharing", "anchor", "slack")},
    )


def _offsets(old: State, sizes: Doubles) -> Floats:
    """Return the rows' constants, less the score that few of the training cells fell below."""
    present, markers, temper = sizes > 0, old["means"].shape[1], old["temper"]
    offsets = np.full((1, len(sizes)), -np.inf, np.float32)
    if present.any():
        volumes = np.log(old["whitening"].diagonal(0, 1, 2)[present], dtype=np.float64).sum(axis=1)
        scores = temper * (np.log(sizes[present]) + volumes)
        mean = np.average(scores, weights=sizes[present])
        variance = (
            np.average((scores - mean) ** 2, weights=sizes[present]) + temper**2 * markers / 2
        )
        usual = temper * (old["degrees"] + markers) / 2 * np.log1p(markers / old["degrees"])
        offsets[0, present] = scores - (mean - usual - 3 * np.sqrt(variance))
    return offsets
