"""One gating hierarchy, with its cuts in the data's units."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

import numpy as np
import polars as pl
from numpy.typing import NDArray

from cytarium import _core
from cytarium._base.cells import require_markers
from cytarium._base.scale import Scale, ScaleTally
from cytarium._base.verb import FrameT
from cytarium.mondrian.boxes import Boxes
from cytarium.mondrian.grid import Doubles
from cytarium.mondrian.table import MarkerTable


@dataclass(frozen=True)
class Leaf:
    """The end of a path. Its `cell_type` is None where no type fits."""

    cell_type: str | None


@dataclass(frozen=True)
class Cut:
    """A cell goes to `high` if its `marker` is at least `position`, and otherwise to `low`."""

    marker: str
    position: float
    low: "Node"
    high: "Node"
    lowest: bool = True
    """Whether the marker's negative cells end here. Only such a cut can be pinned."""

    def sides(self) -> "list[tuple[Step, Node]]":
        """Return the step to the low branch, with that branch, and then the same for the high."""
        steps = (Step(self.marker, self.position, high) for high in (False, True))
        return list(zip(steps, (self.low, self.high), strict=True))


Node: TypeAlias = Cut | Leaf


class Step(NamedTuple):
    """One side of a cut."""

    marker: str
    position: float
    high: bool

    def __str__(self) -> str:
        return self.marker + ("+" if self.high else "-")

    def expr(self) -> pl.Expr:
        """Return whether a cell is on this side."""
        value = pl.selectors.by_name(self.marker).as_expr().cast(pl.Float64)
        return value >= self.position if self.high else value < self.position


Path: TypeAlias = tuple[Step, ...]


def path_name(path: Path) -> str:
    """Return a path as text, such as "CD3+ CD4-". The root's is empty."""
    return " ".join(map(str, path))


def grown(nodes: NDArray[np.int32], positions: Doubles, boxes: Boxes, table: MarkerTable) -> Node:
    """Return the root of a `Forest` that holds one tree. A leaf past the table has no type."""
    branches: list[Node] = []
    types = [*table.types, None]
    for (boundary, row), position in zip(nodes[::-1].tolist(), positions[::-1], strict=True):
        if boundary < 0:
            branches.append(Leaf(types[min(row, len(table.types))]))
        else:
            low, high = branches.pop(), branches.pop()
            marker, lowest = table.markers[boxes.markers[boundary]], bool(boxes.lowest[boundary])
            branches.append(Cut(marker, float(position), low, high, lowest))
    return branches.pop()


@dataclass(frozen=True)
class Tree:
    """A binary tree of cuts. A type may have several leaves, and then is their union."""

    root: Node
    _scale: Scale | None = field(default=None, compare=False, repr=False)
    """That of the model's training cells, in its `_markers`."""
    _markers: tuple[str, ...] = field(default=(), compare=False, repr=False)

    def walk(self) -> Iterator[tuple[Path, Node]]:
        """Yield each node with the path to it: a cut, its low side, then its high side."""
        waiting: list[tuple[Path, Node]] = [((), self.root)]
        while waiting:
            path, node = waiting.pop()
            yield path, node
            if isinstance(node, Cut):
                waiting += [((*path, step), child) for step, child in node.sides()[::-1]]

    def cuts(self) -> list[tuple[Path, Cut]]:
        """Return the cuts, in the order of `walk`."""
        return [(path, node) for path, node in self.walk() if isinstance(node, Cut)]

    def leaves(self) -> list[tuple[Path, Leaf]]:
        """Return the leaves, in the order of `walk`."""
        return [(path, node) for path, node in self.walk() if isinstance(node, Leaf)]

    def expr(self, prefix: str = "") -> pl.Expr:
        """Return `cell_type` by this tree alone, as a polars expression.

        A cell with a null or NaN in a marker on its path gets a null.
        """
        return self._coded().cast(pl.String).alias(prefix + "cell_type")

    def _coded(self) -> pl.Expr:
        """Return each cell's type as an Enum. It raises for cells on another scale."""
        walked = [node for _, node in self.walk()]
        types = [node.cell_type if isinstance(node, Leaf) else None for node in walked]
        names = pl.Series(types, dtype=pl.Enum(sorted({*filter(None, types)})))
        if not (markers := list(dict.fromkeys(cut.marker for _, cut in self.cuts()))):
            return pl.lit(types[0], names.dtype)
        rows = [(markers.index(n.marker) if isinstance(n, Cut) else -1, 0) for n in walked]
        places = [node.position if isinstance(node, Cut) else 0 for node in walked]
        known = sorted({*markers} & {*self._markers})
        scale = self._scale and known and self._scale.among([*map(self._markers.index, known)])
        tally = ScaleTally(scale, known) if scale else None

        def label(batch: pl.Series) -> pl.Series:
            cells = batch.struct.unnest()
            kind = pl.Float32 if {*cells.dtypes} == {pl.Float32()} else pl.Float64
            columns = {column.name: column.cast(kind).to_numpy() for column in cells}
            if tally and len(batch):
                probed = [columns[name].astype(np.float32, copy=False) for name in known]
                tally.refuse_stream(tally.add(probed), len(batch))
            ends = _core.tree_ends(np.array(rows, np.int32), places, [*columns.values()])
            return names.gather(ends[0])

        cells = pl.struct(pl.selectors.by_name(markers)).alias("cells")
        return cells.map_batches(label, names.dtype, is_elementwise=True)

    def predict(self, data: FrameT, *, prefix: str = "") -> FrameT:
        """Add `cell_type` by this tree alone, and drop the probability of an earlier one."""
        require_markers(data, list(dict.fromkeys(cut.marker for _, cut in self.cuts())))
        stale = pl.selectors.by_name(prefix + "cell_type_probability", require_all=False)
        return data.drop(stale).with_columns(self.expr(prefix))

    def __str__(self) -> str:
        lines = []
        for path, node in self.walk():
            rule = "all cells"
            if path:
                rule = f"{path[-1].marker} {'>=' if path[-1].high else '<'} {path[-1].position:.4g}"
            name = f": {node.cell_type or 'unassigned'}" if isinstance(node, Leaf) else ""
            lines.append("  " * len(path) + rule + name)
        return "\n".join(lines)
