"""The events of one FCS file, as columns."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from math import log
from pathlib import Path
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from cytarium import _core
from cytarium._base.names import METAL, unused
from cytarium.io.compensation import Compensation, compensated
from cytarium.io.concatenated import Bands
from cytarium.io.errors import FcsError
from cytarium.io.fcs import legacy
from cytarium.io.fcs.channels import Channel
from cytarium.io.fcs.header import Header, naming, read_header, spillover_of_first_set
from cytarium.io.fcs.labels import Coding, read_coding
from cytarium.io.roles import role
from cytarium.io.source import SAMPLE, WRITER, Column, Source, as_matrix, stamp_of
from cytarium.transforms import Spillover
from cytarium.transforms.columns import allocate

AT_LIMIT = "at_limit"
_PROBE_RUNS = 8
# A file of so few values is read whole sooner than in those runs.
_SMALL_VALUES = 1 << 20
# Values in a batch: of a stream, and of a legacy file, whose bits take a byte each.
_BATCH_VALUES, _LEGACY_VALUES = 1 << 22, 1 << 18


@dataclass(frozen=True)
class FcsFile(Source):
    """One data set. Its columns are its channels, then any `at_limit` and `sample`."""

    header: Header = field(repr=False)
    raw: bool
    codings: dict[str, Coding] = field(repr=False)
    bands: Bands | None = field(default=None, repr=False)
    """The samples, if the file is concatenated."""

    @classmethod
    def open(
        cls,
        path: Path,
        compensate: Compensation,
        *,
        raw: bool = False,
        dataset: int | None,
        limits: bool,
    ) -> Self:
        """Read the header, and decide on compensation."""
        stamp = stamp_of(path)
        header = read_header(path, dataset=dataset or 0)
        omissions = []
        if dataset is None and header.datasets > 1:
            omissions.append(
                f"only the first of {header.datasets} data sets was read; `dataset` picks another"
            )
        columns, codings = [], {}
        taken = {channel.column for channel in header.channels}
        for number, channel in enumerate(header.channels, 1):
            with naming(path):
                coding = None if raw else read_coding(header.keywords, number)
            name = channel.column
            if coding and coding.column is not None:
                name = unused(coding.column, taken)
                taken.add(name)
            if (name == "sample" and not (coding and coding.labels)) or (
                limits and name == AT_LIMIT
            ):
                name = unused(name, taken)
            if coding:
                codings[name] = coding
            dtype = coding.dtype if coding else _dtype(channel)
            columns.append(Column(name, dtype, channel.name, channel.marker, channel.top))
        if limits:
            columns.append(Column(AT_LIMIT, pl.Boolean(), AT_LIMIT))
        opened = cls(
            path=header.path,
            events=header.events,
            columns=tuple(columns),
            keywords=header.keywords,
            notes=header.notes,
            header=header,
            raw=raw,
            codings=codings,
            stamp=stamp,
            dataset=dataset or 0,
            omissions=tuple(omissions),
        )
        if header.holds_spectra and isinstance(compensate, str):
            return replace(opened, compensation="none: the file's matrix holds spectra")

        def own() -> Spillover | None:
            return header.spillover or (spillover_of_first_set(header) if dataset else None)

        return compensated(opened, False if raw else compensate, own)

    @property
    def batch_events(self) -> int:
        """The number of events to stream at a time."""
        return min(max(_BATCH_VALUES // len(self.columns), 1024), 1 << 17)

    @property
    def samples(self) -> tuple[str, ...]:
        """The values of its `sample` column."""
        return self.bands.names if self.bands else self.codings["sample"].labels

    def numbers(self, name: str, start: int, count: int) -> pl.Series:
        """Return one channel of some events, with any labels as their codes."""
        return replace(self, codings={}).read([name], start, count).to_series()

    def split_by(self, bands: Bands) -> Self:
        """Add `sample` from the bands of a channel."""
        note = f"{bands.column!r} tells {len(bands.names)} samples apart, which were read as such"
        columns = (*self.columns, SAMPLE)
        return replace(self, columns=columns, bands=bands, notes=(*self.notes, note))

    def probe(self, names: Sequence[str], count: int) -> NDArray[np.float32]:
        runs = self.runs(count, _PROBE_RUNS)
        if self.events * len(self.columns) > _SMALL_VALUES:
            return np.concatenate([as_matrix(self.read(names, r.start, len(r))) for r in runs])
        whole = as_matrix(self.read(names, 0, self.events))
        return np.concatenate([whole[run.start : run.stop] for run in runs])

    def read(
        self,
        names: Sequence[str],
        start: int,
        count: int,
        advance: Callable[[float], None] | None = None,
    ) -> pl.DataFrame:
        """Return the named columns of `count` events from `start` on."""
        index = {
            column.name: i for i, column in enumerate(self.columns[: len(self.header.channels)])
        }
        inputs = self.spillover.markers if self.spillover else ()
        plain = [name for name in names if name in index and name not in inputs]
        mixed = [name for name in names if name in inputs]
        kinds = {name: self._storage(index[name]) for name in (*plain, *mixed)}
        empty = {
            kind: allocate(uses, count, kind) for kind, uses in Counter(kinds.values()).items()
        }
        arrays = {name: empty[kind].pop() for name, kind in kinds.items()}
        weights = [
            self.spillover.weights[inputs.index(n)].tolist() for n in mixed if self.spillover
        ]
        self._decode(
            start,
            [index[name] for name in plain],
            ([index[name] for name in inputs] if mixed else [], weights),
            list(arrays.values()),
            scaled=not self.raw,
            advance=advance,
        )
        series = []
        for name in names:
            if self.bands and name == "sample":
                series.append(self.bands.label(self.numbers(self.bands.column, start, count)))
                continue
            values = pl.Series(
                name, arrays[name] if name in index else self._at_limit(start, count)
            )
            if name in self.codings:
                with naming(self.path):
                    values = self.codings[name].decode(values)
            series.append(values)
        return pl.DataFrame(series or None, height=count)

    def _storage(self, index: int) -> type[np.floating[Any]]:
        return np.float64 if _dtype(self.header.channels[index]) == pl.Float64 else np.float32

    def _at_limit(self, start: int, count: int) -> NDArray[np.bool_]:
        """Flag events at the top of a light detector's range, or at the bottom of a scatter's."""
        limits = {}
        for index, channel in enumerate(self.header.channels):
            kind = role(channel.name, channel.marker)
            light = kind in ("signal", "scatter", "viability", "dump", "DNA")
            mass = METAL.search(channel.name) is not None
            if light and not mass and channel.range > 1 and not self.codings.get(channel.column):
                floor = 0 if kind == "scatter" and channel.datatype == "I" else -np.inf
                limits[index] = (floor, np.float64(channel.range - 1))
        flags = np.zeros(count, np.bool_)
        # A written file's ranges describe its values, not a detector.
        for at in range(0, 0 if WRITER in self.keywords else count, self.batch_events):
            part = flags[at : at + self.batch_events]
            stored = [np.empty(len(part), self._storage(index)) for index in limits]
            self._decode(start + at, list(limits), ([], []), stored, scaled=False)
            for values, (floor, ceiling) in zip(stored, limits.values(), strict=True):
                with np.errstate(invalid="ignore"):  # Signalling NaNs
                    part |= (values <= floor) | (values >= ceiling)
        return flags

    def _decode(
        self,
        start: int,
        plain: list[int],
        compensation: tuple[list[int], list[list[float]]],
        outputs: list[NDArray[Any]],
        *,
        scaled: bool,
        advance: Callable[[float], None] | None = None,
    ) -> None:
        if not outputs or not len(outputs[0]):
            return
        channels, layout = self.header.channels, self.header.layout
        converted = legacy.is_legacy(layout, channels)
        sizes = [8 if converted else width // 8 for width in layout.widths]
        offsets = [0, *accumulate(sizes)]

        def describe(index: int) -> _core.Field:
            channel = channels[index]
            mask = channel.mask if channel.datatype == "I" and not converted else None
            rate = channel.decades and channel.decades * log(10) / channel.range
            factor, rate = (channel.factor, rate) if scaled else (1, 0)
            return _core.Field(
                offset=offsets[index], size=sizes[index], mask=mask, factor=factor, rate=rate
            )

        decoder = _core.Decoder(
            stride=offsets[-1],
            big_endian=layout.big_endian and not converted,
            plain=list(map(describe, plain)),
            mixed=list(map(describe, compensation[0])),
            weights=compensation[1],
        )
        with self.unchanged(), naming(self.path):
            if not converted:
                offset = layout.start + start * offsets[-1]
                try:
                    decoder.decode_file(self.path, offset, outputs, advance)
                except ValueError as error:
                    raise FcsError(str(error)) from None
                return
            count = len(outputs[0])
            step = max(_LEGACY_VALUES // len(channels), 1) if all(layout.widths) else count
            for at in range(0, count, step):
                parts = [out[at : at + step] for out in outputs]
                rows = legacy.stored_values(self.path, layout, channels, start + at, len(parts[0]))
                content = rows.astype("<f8").view(np.uint8).ravel()
                decoder.decode_bytes(content, parts, advance)


def _dtype(channel: Channel) -> pl.DataType:
    """Float32, unless that would round the stored values."""
    if channel.datatype == "A":
        wide = channel.range > 1 << 24
    else:
        wide = channel.datatype == "D" or (channel.datatype == "I" and channel.mask >= 1 << 24)
    return pl.Float64() if wide else pl.Float32()
