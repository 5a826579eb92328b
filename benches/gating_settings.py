"""How much each of gating's settings matters, and the scores when they are chosen without a set.

Each setting is tried at 0.7 and 1.4 times its default. For each set in turn, the other seven choose
among the three values of every setting, and the set is scored with their choices.
"""

from dataclasses import asdict, replace
from unittest.mock import patch

import numpy as np
from gating_data import SETS, design, fit_and_score, load, mean
from harness import show

from cytarium.mondrian.priors import PRIORS

FACTORS = 1, 0.7, 1.4


def scored(name, **changes):
    with patch("cytarium.mondrian.model.PRIORS", replace(PRIORS, **changes)):
        return fit_and_score(*load(name), **design(name))


def merit(found):
    return found["accuracy"] + found["macro-F1"]


if __name__ == "__main__":
    defaults = asdict(PRIORS)
    usual = {name: scored(name) for name in SETS}
    tried = {
        (setting, factor): {name: scored(name, **{setting: value * factor}) for name in SETS}
        if factor != 1
        else usual
        for setting, value in defaults.items()
        for factor in FACTORS
    }
    rows = [
        {"setting": setting, "default": value}
        | {
            f"{score} at {factor}": mean(list(tried[setting, factor].values()))[score]
            for score in ("accuracy", "macro-F1")
            for factor in FACTORS[1:]
        }
        for setting, value in defaults.items()
    ]
    show("Means over the sets", rows)

    rows = []
    for name in SETS:
        chosen = {}
        for setting, value in defaults.items():
            sums = [sum(merit(tried[setting, f][n]) for n in SETS if n != name) for f in FACTORS]
            chosen[setting] = value * FACTORS[np.argmax(sums)]
        rows.append(scored(name, **chosen))
    named = zip([*SETS, "mean"], [*rows, mean(rows)], strict=True)
    show("Each set, with the others' choices", [{"data": name} | row for name, row in named])
