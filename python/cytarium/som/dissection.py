"""Dissection: maps of ever smaller subsets of the cells, kept as one model."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray
from polars.selectors import by_name

from cytarium._base.cells import Cells, Frame, Markers, marker_names, require_markers
from cytarium._base.checks import listing, one_of, require_columns, whole
from cytarium._base.counts import Counts, long_table
from cytarium._base.model import Model, State
from cytarium._base.scale import Scale
from cytarium._base.verb import Batches, FrameT, Outputs, Verb
from cytarium._engine.interface import Projection
from cytarium.som.clusters import COLUMNS, Choice
from cytarium.som.mapper import clusters_of, picture_of, scale_of, verb_of
from cytarium.som.mapping import AXES, projection
from cytarium.som.model import Som

ROOT = "all"


@dataclass(frozen=True, eq=False)
class Level:
    """A map, and the nodes of its parent's map whose cells it takes."""

    som: Som
    parent: str | None
    nodes: NDArray[np.int32]


class Dissection(Model):
    """A map of all cells, named "all", and named maps of subsets. Start with `Dissection(som)`.

    The first map adds its usual columns. A subset's columns start with its name, as
    `cd4_cluster`, and are null for other cells. `population` is the finest cluster of each cell.
    """

    def __init__(self, som: Som) -> None:
        self._levels = {ROOT: Level(_with_clusters(som), None, np.empty(0, np.int32))}

    def __repr__(self) -> str:
        return f"Dissection({listing(self._levels)})"

    def __getitem__(self, name: str) -> Som:
        """Return the map of the level `name`."""
        return self._level(name).som

    def __iter__(self) -> Iterator[str]:
        return iter(self._levels)

    @property
    def parents(self) -> dict[str, str | None]:
        """Each level's parent; parents come first."""
        return {name: level.parent for name, level in self._levels.items()}

    @property
    def markers(self) -> list[str]:
        """The markers of all the maps."""
        return list(dict.fromkeys(m for level in self._levels.values() for m in level.som.markers))

    def dissect(
        self,
        data: FrameT,
        name: str,
        clusters: Choice | None = None,
        *,
        nodes: Iterable[int] | None = None,
        parent: str = ROOT,
        k: int | None = None,
        markers: Markers | None = None,
        **options: Any,
    ) -> Self:
        """Return the dissection with a new map, trained on the cells of some clusters.

        Args:
            data: All cells; the subset is found by the maps above.
            name: The new level's name.
            clusters: Numbers or names of clusters of `parent`.
            nodes: Nodes of `parent`, in place of `clusters`.
            parent: The level to select from.
            k: The new map's number of clusters; by default its `suggest_k()`.
            markers: By default those of `parent`, with their weights.
            options: As for `Som.fit`, but `grid` is 16 x 16 by default.
        """
        if not isinstance(name, str) or not name.strip() or name in self._levels:
            raise ValueError(
                f"`name` must be text other than {listing(self._levels)}, not {name!r}."
            )
        above = self[parent]
        level = Level(above, parent, self._chosen(parent, clusters, nodes))
        if markers is None:
            options.setdefault("marker_weights", above.marker_weights.tolist())
        names = marker_names(data, above.markers if markers is None else markers)
        cells = self._with({name: level}).subset(data, name, device=options.get("device", "auto"))
        if isinstance(cells, pl.DataFrame) and cells.is_empty():
            raise ValueError(f"No cell of the data lies in the chosen part of {parent!r}.")
        som = Som.fit(cells, names, **{"grid": (16, 16), **options})
        return self._with(
            {name: replace(level, som=som.metacluster(som.suggest_k() if k is None else k))}
        )

    def with_map(self, name: str, som: Som) -> Self:
        """Return the dissection with a level's map renamed, merged, reclustered or laid out anew.

        Subsets are sets of nodes, so they stay as they are.
        """
        level = self._level(name)
        same = ("markers", "codes", "marker_weights")
        if name in self.parents.values() and not all(
            np.array_equal(getattr(_with_clusters(som), part), getattr(level.som, part))
            for part in same
        ):
            raise ValueError(
                f"Subsets were chosen from the nodes of {name!r}, and this map has other nodes. "
                "Remove those subsets with `without` first."
            )
        return self._with({name: replace(level, som=_with_clusters(som))})

    def without(self, name: str) -> Self:
        """Return the dissection without the level `name` and those under it."""
        if self._level(name).parent is None:
            raise ValueError(f"The first map, {ROOT!r}, cannot be removed.")
        return self._of(
            {n: level for n, level in self._levels.items() if name not in self._path(n)}
        )

    def subset(self, data: FrameT, name: str, *, device: str = "auto") -> FrameT:
        """Return the rows of `data` that the level `name` takes."""
        _require_frame(data)
        level = self._level(name)
        if level.parent is None:
            return data
        above = self._of({n: self._levels[n] for n in self._path(level.parent)})
        verb, column = above._verb(None, device, data), _prefix(level.parent) + "node"
        require_markers(data, verb.markers)
        if isinstance(data, pl.DataFrame):
            return data.filter(pl.Series(verb.outputs(data)[column]).is_in(level.nodes.tolist()))
        return data.filter(verb.expr().struct[column].is_in(level.nodes.tolist()))

    def assign(self, data: FrameT, *, prefix: str = "", device: str = "auto") -> FrameT:
        """Add what `Som.assign` adds for each level, and `population`."""
        return self._add(data, None, prefix, device)

    def embed(
        self,
        data: FrameT,
        *,
        n: int | None = None,
        k: int | None = None,
        a: float = 1.0,
        weights: str = "smooth",
        prefix: str = "",
        device: str = "auto",
    ) -> FrameT:
        """Add what `Som.embed` adds for each level, and `population`."""
        settings = {name: projection(picture_of(self[name]), n, k, a, weights) for name in self}
        return self._add(data, settings, prefix, device)

    def abundance(self, data: Frame, *, sample: str = "sample") -> pl.DataFrame:
        """Return the `count` of each level's clusters in each sample, zeros included.

        `percent` is of all the sample's cells, and `percent_of_parent` of those that the level
        takes (null if it takes none). `data` needs only the markers and `sample`.
        """
        _require_frame(data)
        require_columns([sample], data.collect_schema())
        columns = {name: _prefix(name) + "cluster" for name in self}
        cells = self.assign(data.lazy()).select(by_name(sample, *columns.values()))
        found = Counts.of(cells, [*columns.values()], sample, (), None)
        schema = {"level": pl.String, "cluster": pl.Int32, "cluster_name": pl.String}
        tables = []
        for name, column in columns.items():
            labels, of_row = clusters_of(self[name]).labels, found.populations[column].to_numpy()
            counts = np.array([found.counts[of_row == number].sum(axis=0) for number in labels])
            clusters = pl.DataFrame([(name, *row) for row in labels.items()], schema, orient="row")
            with np.errstate(invalid="ignore"):
                of_all, of_parent = counts / found.counts.sum(axis=0), counts / counts.sum(axis=0)
            percents = {"percent": 100 * of_all, "percent_of_parent": 100 * of_parent}
            tables.append(long_table(found.samples, clusters, count=counts, **percents))
        return pl.concat(tables)

    def _state(self) -> State:
        return {"levels": [{"name": name, **vars(level)} for name, level in self._levels.items()]}

    @classmethod
    def _from_state(cls, state: State) -> Self:
        levels: dict[str, Level] = {}
        for item in state["levels"]:
            if item["parent"] not in (levels or [None]):
                raise ValueError("a level comes before its parent")
            levels[item["name"]] = Level(_with_clusters(item["som"]), item["parent"], item["nodes"])
        return cls._of(levels)

    @classmethod
    def _of(cls, levels: dict[str, Level]) -> Self:
        made = cls(levels[ROOT].som)
        made._levels = levels
        return made

    def _with(self, levels: dict[str, Level]) -> Self:
        return self._of(self._levels | levels)

    def _level(self, name: str) -> Level:
        return self._levels[one_of("level", name, self._levels)]

    def _path(self, name: str | None) -> list[str]:
        return [] if name is None else [*self._path(self._levels[name].parent), name]

    def _chosen(
        self, parent: str, clusters: Choice | None, nodes: Iterable[int] | None
    ) -> NDArray[np.int32]:
        known = clusters_of(self[parent])
        if clusters is not None and nodes is None:
            chosen = np.flatnonzero(np.isin(known.of_node, known.find(clusters)))
        elif nodes is not None and clusters is None:
            chosen = np.unique([whole("nodes", node, 0, len(known.of_node) - 1) for node in nodes])
        else:
            raise ValueError("Choose the subset by either `clusters` or `nodes`.")
        for name, level in self._levels.items():
            if level.parent == parent and np.isin(chosen, level.nodes).any():
                raise ValueError(
                    f"Some of these cells are in {name!r} already. Dissect them further with "
                    f"`parent={name!r}`, or remove that level with `without`."
                )
        return chosen.astype(np.int32)

    def _add(
        self, data: FrameT, settings: Mapping[str, Projection] | None, prefix: str, device: str
    ) -> FrameT:
        _require_frame(data)
        verb = self._verb(settings, device, data)
        owned = [_prefix(name) + c for name in self for c in COLUMNS + (AXES if settings else ())]
        return verb.add_to(data, prefix, stale=[c for c in owned if c not in verb.schema])

    def _verb(
        self, settings: Mapping[str, Projection] | None, device: str, data: Frame | None
    ) -> Verb:
        levels, markers = self._levels, self.markers
        verbs = {
            name: verb_of(self[name], settings[name] if settings else None, device, data)
            for name in self
        }
        labels = {name: _populations(name, self[name]) for name in self}
        kind = pl.Enum(list(dict.fromkeys(label for own in labels.values() for label in own)))
        populations = pl.concat(
            [pl.Series(own, dtype=kind) for own in labels.values()], rechunk=True
        )

        def compute(cells: Cells, batches: Batches) -> Outputs:
            assert isinstance(cells.data, pl.DataFrame)
            width = len(verbs[ROOT].markers)
            out = dict(verbs[ROOT].compute(cells, ((rows, c[:width]) for rows, c in batches)))
            rows, node = (
                {ROOT: np.arange(len(cells), dtype=np.uint32)},
                {ROOT: np.asarray(out["node"])},
            )
            finest, offset = node[ROOT].astype(np.uint32), len(labels[ROOT])
            for name, level in levels.items():
                if level.parent is None:
                    continue
                taken = np.isin(np.arange(len(labels[level.parent])), level.nodes)
                rows[name] = rows[level.parent][taken.take(node[level.parent])]
                columns = [cells.data.get_column(m).gather(rows[name]) for m in level.som.markers]
                part = Cells(pl.DataFrame(columns), level.som.markers)
                found = verbs[name].compute(part, part.batches())
                node[name] = np.asarray(found["node"])
                finest[rows[name]] = offset + node[name]
                offset += len(labels[name])
                index = pl.Series(dtype=pl.UInt32).extend_constant(None, len(cells)).rechunk()
                index.scatter(rows[name], np.arange(len(part), dtype=np.uint32))
                out |= {_prefix(name) + c: pl.Series(x).gather(index) for c, x in found.items()}
            return {**out, "population": populations.gather(finest)}

        schema = {_prefix(n) + c: t for n, verb in verbs.items() for c, t in verb.schema.items()}
        return Verb("Dissecting", markers, self._scale(), {**schema, "population": kind}, compute)

    def _scale(self) -> Scale | None:
        """Return each marker's range in the first map that has it."""
        ranges: dict[str, tuple[float, float]] = {}
        for level in self._levels.values():
            scale = scale_of(level.som)
            for i, marker in enumerate(level.som.markers):
                ranges.setdefault(marker, (scale.low[i], scale.high[i]) if scale else (-3e38, 3e38))
        root = scale_of(self[ROOT])
        low, high = np.array(list(ranges.values()), np.float32).T
        return Scale(low, high, root is not None and root.raw, root.shape if root else None)


def _require_frame(data: object) -> None:
    if not isinstance(data, Frame):
        raise ValueError("A dissection needs a polars frame, since it matches markers by name.")


def _populations(name: str, som: Som) -> list[str]:
    """Return each node's value of `population`."""
    clusters, path = clusters_of(som), "" if name == ROOT else f"{name}/"
    return [path + clusters.labels[number] for number in clusters.of_node.tolist()]


def _prefix(name: str) -> str:
    return "" if name == ROOT else f"{name}_"


def _with_clusters(som: Som) -> Som:
    if not isinstance(som, Som):
        raise ValueError(f"A dissection is made of `Som` maps, not of {type(som).__name__}.")
    clusters_of(som)
    return som
