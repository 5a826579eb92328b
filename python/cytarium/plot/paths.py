"""The paths of a gating tree: which cuts are worth a picture, and what to call their cells."""

import math
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

import polars as pl

from cytarium._base.groups import distinct
from cytarium.mondrian.tree import Cut, Node, Path, Tree

if TYPE_CHECKING:
    from cytarium.mondrian import Mondrian


def graded_markers(gates: "Mondrian") -> set[str]:
    """Return the markers that the table gives more levels than low and high."""
    table = gates.table.select(pl.selectors.by_name(gates.markers))
    return {c.name for c in table if c.dtype == pl.String and {*c} - {"-", "+", None}}


def bounds(path: Path, marker: str) -> tuple[float, float]:
    """Return the range of `marker` that `path` leaves."""
    own = [step for step in path if step.marker == marker]
    low = max((step.position for step in own if step.high), default=-math.inf)
    return low, min((step.position for step in own if not step.high), default=math.inf)


def past_idle_cuts(path: Path, node: Node) -> tuple[Path, Node]:
    """Follow the cuts that an earlier one on their marker has already decided."""
    while isinstance(node, Cut):
        low, high = bounds(path, node.marker)
        if low < node.position < high:
            break
        step, node = node.sides()[node.position <= low]
        path = (*path, step)
    return path, node


def population_name(path: Path, graded: Collection[str]) -> str:
    """Name the cells at the end of `path`: by signs or, where those are ambiguous, by cuts."""
    words = []
    for marker in dict.fromkeys(step.marker for step in path):
        low, high = bounds(path, marker)
        if math.isfinite(high - low):
            words.append(f"{low:.3g}≤{marker}<{high:.3g}")
        elif marker in graded:
            words.append(f"{marker}≥{low:.3g}" if high == math.inf else f"{marker}<{high:.3g}")
        else:
            words.append(marker + ("+" if high == math.inf else "-"))
    return " ".join(words) or "all cells"


def leading_cuts(gates: "Mondrian", worth: Sequence[float] | None = None) -> list[int]:
    """Return the rows of `gates.cuts` that stand for the rest: each marker's of most `worth`.

    By default that is the one that parts the most types. A sample's cuts on one marker move
    together, but those of a graded marker are all kept.
    """
    cuts, graded = gates.tree().cuts(), graded_markers(gates)
    if not cuts:
        raise ValueError("The MAP tree has no cuts to draw.")
    if worth is None:
        worth = [len(types_below(cut)) - 0.001 * len(path) for path, cut in cuts]
    best: dict[object, int] = {}
    for row in sorted(range(len(cuts)), key=worth.__getitem__, reverse=True):
        marker = cuts[row][1].marker
        best.setdefault(row if marker in graded else marker, row)
    return sorted(best.values(), key=lambda row: (gates.markers.index(cuts[row][1].marker), row))


def types_below(node: Node) -> list[str]:
    """Return the types that `node` leads to."""
    return distinct(leaf.cell_type for _, leaf in Tree(node).leaves() if leaf.cell_type)
