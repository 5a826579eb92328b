"""Labels and whole numbers as FCS channels, with keywords that bring them back."""

import json
from collections.abc import Mapping
from dataclasses import dataclass

import polars as pl

from cytarium.io.text import FcsError

_DTYPES: dict[str, pl.DataType] = {
    str(dtype): dtype()
    for dtype in (
        *(pl.Int8, pl.Int16, pl.Int32, pl.Int64, pl.UInt8, pl.UInt16, pl.UInt32, pl.UInt64),
        *(pl.Boolean, pl.Float32, pl.Float64, pl.String, pl.Categorical),
    )
}


@dataclass(frozen=True)
class Coding:
    """How a column that is not plain floats is stored in a float channel."""

    dtype: pl.DataType
    labels: tuple[str, ...] = ()
    """The text of the codes 1, 2, ..."""
    fill: float | None = None
    """The value that stands for null."""

    def keywords(self, number: int) -> dict[str, str]:
        """Describe channel `number`."""
        kind = self.dtype.base_type().__name__
        keywords = {f"CYTARIUM_P{number}_TYPE": kind}
        if self.labels:
            table = dict(enumerate(self.labels, 1))
            keywords[f"CYTARIUM_P{number}_LABELS"] = json.dumps(table, ensure_ascii=False)
        if self.fill is not None:
            keywords[f"CYTARIUM_P{number}_NULL"] = repr(self.fill)
        return keywords

    @property
    def is_text(self) -> bool:
        return isinstance(self.dtype, pl.String | pl.Categorical | pl.Enum)

    def encode(self, values: pl.Series, storage: pl.DataType) -> pl.Series:
        """Return the channel's values."""
        if self.is_text:
            values = (
                values.cast(pl.String).cast(pl.Enum(self.labels)).to_physical().cast(storage) + 1
            )
        values = values.cast(storage)
        return values if self.fill is None else values.fill_null(self.fill)

    def decode(self, values: pl.Series) -> pl.Series:
        """Return the column that `encode` was given."""
        if self.fill is not None:
            values = values.set(values == self.fill, None)
        try:
            if self.is_text:
                labels = pl.Series(values.name, self.labels, self.dtype)
                return labels.gather((values - 1).cast(pl.UInt32))
            if not self.dtype.is_float() and (values % 1).abs().sum():
                raise FcsError(f"its channel {values.name!r} no longer holds whole numbers")
            return values.cast(self.dtype)
        except pl.exceptions.PolarsError:
            raise FcsError(f"its channel {values.name!r} holds codes with no meaning") from None


def read_coding(keywords: Mapping[str, str], number: int) -> Coding | None:
    """Return the coding of channel `number`, if `write_fcs` gave it one."""
    prefix = f"CYTARIUM_P{number}_"
    # Software that drops or reorders channels leaves these keywords behind, under old numbers.
    if keywords.get(prefix + "NAME") != keywords.get(f"$P{number}N", ""):
        return None
    try:
        table = json.loads(keywords.get(prefix + "LABELS", "{}"))
        labels = tuple(str(table[str(code)]) for code in range(1, len(table) + 1))
        kind, fill = keywords[prefix + "TYPE"], keywords.get(prefix + "NULL")
        dtype = pl.Enum(labels) if kind == "Enum" else _DTYPES[kind]
        return Coding(dtype, labels, None if fill is None else float(fill))
    except (ValueError, LookupError, TypeError, RecursionError, pl.exceptions.PolarsError):
        raise FcsError(f"its keywords {prefix}* are damaged") from None
