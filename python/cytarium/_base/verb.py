"""One per-cell computation, offered on frames, lazy frames, expressions and arrays."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import polars as pl
from numpy.typing import NDArray

from cytarium import _core
from cytarium._base.cells import Cells, Floats, require_markers
from cytarium._base.checks import listing, require_columns
from cytarium._base.progress import progress
from cytarium._base.queries import large_in_memory, with_long_batches
from cytarium._base.scale import Scale, ScaleTally

FrameT = TypeVar("FrameT", pl.DataFrame, pl.LazyFrame)
Batches: TypeAlias = Iterator[tuple[slice, list[Floats]]]
Outputs: TypeAlias = Mapping[str, NDArray[Any] | pl.Series]


def one_batch(columns: Floats) -> Batches:
    """Offer a matrix (markers x cells) that is in memory already as a single batch."""
    return iter([(slice(0, columns.shape[1]), list(columns))])


@dataclass(frozen=True)
class Verb:
    """A function from each cell's markers to new columns.

    `compute(cells, batches)` fills a whole column for each name in `schema` while it walks
    `batches`, which also checks the scale and shows progress. Its kernel raises `NotFinite` for
    a value that is not finite. It finds the columns in `also_reads` on `cells.data`.
    """

    description: str
    markers: Sequence[str]
    scale: Scale | None
    schema: Mapping[str, pl.DataType]
    compute: Callable[[Cells, Batches], Outputs]
    also_reads: Sequence[str] = ()
    long_batches: bool = False
    """Whether every lazy frame's cells are gathered by the million, as a GPU needs them."""

    def outputs(self, data: pl.DataFrame | NDArray[Any]) -> Outputs:
        """Run on all of an eager frame or an array."""
        return self._run(Cells(data, self.markers), self._tally(), streaming=False)

    def add_to(self, data: FrameT, prefix: str = "", *, stale: Sequence[str] = ()) -> FrameT:
        """Return `data` with the new columns, in place of earlier ones with those names.

        Columns named in `stale` are dropped: the verb owns them, but does not fill them this time.
        """
        present = data.collect_schema().names()
        require_columns(self.also_reads, present)
        owned = [prefix + name for name in (*self.schema, *stale)]
        if clash := [name for name in owned if name in (*self.markers, *self.also_reads)]:
            raise ValueError(f"The result would replace its input {listing(clash)}; set `prefix`.")
        kept: list[str] = [name for name in present if name not in owned]
        if isinstance(data, pl.DataFrame):
            # Stacking columns does not start polars' own threads, which a forked child lacks.
            added: list[pl.Series] = self._series(self.outputs(data), prefix)
            return pl.DataFrame([*map(data.get_column, kept), *added])
        require_markers(data, self.markers)
        result = self.expr(prefix).alias(owned[0])
        query = data.select(pl.selectors.by_name(kept), result).unnest(owned[0])
        if not (self.long_batches or large_in_memory(data, len(self.markers))):
            return query
        stream = self._stream(prefix)
        writes = dict.fromkeys(owned, (*self.markers, *self.also_reads))
        return with_long_batches(
            data, query.collect_schema(), lambda batch: batch.hstack(stream(batch)), writes
        )

    def expr(self, prefix: str = "") -> pl.Expr:
        """Return the verb as one elementwise expression that gives a struct."""
        stream = self._stream(prefix)

        def on_batch(batch: pl.Series) -> pl.Series:
            return pl.DataFrame(stream(batch.struct.unnest())).to_struct()

        fields = pl.Struct({prefix + name: dtype for name, dtype in self.schema.items()})
        inputs = pl.struct(pl.selectors.by_name(*self.markers, *self.also_reads))
        return inputs.map_batches(on_batch, fields, is_elementwise=True)

    def _stream(self, prefix: str) -> Callable[[pl.DataFrame], list[pl.Series]]:
        """Return the function from each batch of one stream to its new columns."""
        tally = self._tally()
        return lambda batch: self._series(
            self._run(Cells(batch, self.markers), tally, streaming=True), prefix
        )

    def _tally(self) -> ScaleTally | None:
        return None if self.scale is None else ScaleTally(self.scale, self.markers)

    def _series(self, outputs: Outputs, prefix: str) -> list[pl.Series]:
        return [pl.Series(prefix + name, outputs[name]) for name in self.schema]

    def _run(self, cells: Cells, tally: ScaleTally | None, *, streaming: bool) -> Outputs:
        def batches() -> Batches:
            for rows, columns in cells.batches():
                count = rows.stop - rows.start
                yield rows, columns
                advance(count)
                # After the kernel, so that an infinity is reported as one.
                if tally is not None:
                    share = tally.add(columns)
                    if streaming:
                        tally.refuse_stream(share, count)
                    else:
                        tally.refuse_bulk(total=len(cells))

        with progress(self.description, len(cells)) as advance:
            try:
                return self.compute(cells, batches())
            except _core.NotFinite:
                raise cells.not_finite(" in one batch" if streaming else "") from None
