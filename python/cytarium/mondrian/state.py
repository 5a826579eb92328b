"""The parts of a model as plain values, and back."""

from dataclasses import asdict

import numpy as np

from cytarium._base.model import State
from cytarium.mondrian.chains import Forest
from cytarium.mondrian.cohort import Cohort, Member
from cytarium.mondrian.emissions import Emissions
from cytarium.mondrian.gates import Gates
from cytarium.mondrian.grid import Grid
from cytarium.mondrian.registration import Template
from cytarium.mondrian.summary import MapTree


def read_gates(state: State) -> Gates:
    emissions = state["emissions"] and Emissions(**state["emissions"])
    parts = Grid(**state["grid"]), Forest(**state["forest"]), emissions
    gates = Gates(state["signs"], state["limits"], *parts)
    if gates.signs.shape[1] != len(gates.grid.origin) or gates.kernel is None:
        raise ValueError("the table does not match the markers")
    return gates


def read_tree(state: State) -> MapTree:
    return MapTree(Forest(**state["forest"]), state["intervals"], state["rhat"])


def cohort_state(cohort: Cohort) -> State:
    members = cohort.members.values()
    return {
        "by": cohort.by,
        "template": asdict(cohort.template),
        "spreads": cohort.spreads,
        "samples": list(cohort.members),
        "origins": np.stack([member.grid.origin for member in members]),
        "scales": np.stack([member.grid.scale for member in members]),
        "sizes": np.stack([member.sizes for member in members]),
        "cuts": np.stack([member.cuts for member in members]),
    }


def read_cohort(state: State) -> Cohort:
    shared = state["template"]
    template = Template(Grid(**shared["grid"]), shared["shapes"], shared["spreads"])
    columns = [state[name] for name in ("samples", "origins", "scales", "sizes", "cuts")]
    members = {
        name: Member(Grid(origin, scale), sizes, cuts)
        for name, origin, scale, sizes, cuts in zip(*columns, strict=True)
    }
    return Cohort(state["by"], template, state["spreads"], members)
