"""Labels and whole numbers as FCS channels, with keywords that bring them back."""

import json
from collections.abc import Mapping
from dataclasses import dataclass

import polars as pl

from cytarium.io.errors import FcsError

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

    column: str | None = None
    """The column's exact name, as read from a file."""

    def keywords(self, number: int, channel: str, column: str) -> dict[str, str]:
        """Describe channel `number`, whose $PnN is `channel`."""
        keywords = {"NAME": channel, "TYPE": self.dtype.base_type().__name__}
        if column != column.strip() or not column:
            keywords["COLUMN"] = json.dumps(column)
        if self.labels:
            keywords["LABELS"] = json.dumps(dict(enumerate(self.labels, 1)), ensure_ascii=False)
        if self.fill is not None:
            keywords["NULL"] = repr(self.fill)
        return {f"CYTARIUM_P{number}_{key}": value for key, value in keywords.items()}

    @property
    def is_known(self) -> bool:
        """Whether a channel can hold a column of this type."""
        return self.is_text or self.dtype in _DTYPES.values()

    @property
    def is_text(self) -> bool:
        return isinstance(self.dtype, pl.String | pl.Categorical | pl.Enum)

    def encode(self, column: pl.Series, storage: pl.DataType) -> pl.Series:
        """Return the channel's values."""
        values = column.alias("")  # polars takes a name such as "^a$" for a pattern.
        if self.is_text:
            values = (
                values.cast(pl.String).cast(pl.Enum(self.labels)).to_physical().cast(storage) + 1
            )
        values = values.cast(storage)
        return (values if self.fill is None else values.fill_null(self.fill)).alias(column.name)

    def decode(self, channel: pl.Series) -> pl.Series:
        """Return the column that `encode` was given."""
        values = channel.alias("")
        if self.fill is not None:
            values = values.set(values == self.fill, None)
        try:
            if self.dtype.is_float() or not (values % 1).abs().sum():
                if self.is_text:
                    labels = pl.Series(self.labels, dtype=self.dtype)
                    values = labels.gather((values - 1).cast(pl.UInt32))
                return values.cast(self.dtype).alias(channel.name)
        except pl.exceptions.PolarsError:
            pass
        raise FcsError(f"its channel {channel.name!r} no longer holds the codes that were written")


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
        column = str(json.loads(text)) if (text := keywords.get(prefix + "COLUMN")) else None
        return Coding(dtype, labels, None if fill is None else float(fill), column)
    except (ValueError, LookupError, TypeError, RecursionError, pl.exceptions.PolarsError):
        raise FcsError(f"its keywords {prefix}* are damaged") from None
