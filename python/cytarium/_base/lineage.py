"""Which populations are subsets of which."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cytarium._base.checks import listing


def ancestry(name: Hashable, parents: Mapping[Any, Any]) -> list[Any]:
    """Return `name`, its parent, and so on up to a population that has none."""
    line = [name]
    while (parent := parents.get(line[-1])) is not None:
        if parent in line:
            loop = line[line.index(parent) :]
            raise ValueError(f"A population cannot be its own ancestor, as in {listing(loop)}.")
        line.append(parent)
    return line


def members(names: Sequence[Any], parents: Mapping[Any, Any]) -> NDArray[np.bool_]:
    """Return names x names: whether the cells with the column's label belong to the row.

    A cell carries only its deepest label, so `members(names, parents) @ counts` gives each
    population's cells with those of its descendants. An ancestor need not be among `names`.
    """
    rows = {name: row for row, name in enumerate(names)}
    belongs = np.zeros((len(names), len(names)), np.bool_)
    for column, name in enumerate(names):
        belongs[[rows[above] for above in ancestry(name, parents) if above in rows], column] = True
    return belongs
