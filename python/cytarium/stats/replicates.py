"""Samples that come from one patient or animal, and so are not independent."""

import re
from collections.abc import Iterable

import numpy as np
import polars as pl

from cytarium._base.checks import listing
from cytarium._base.groups import Indices, distinct, distinct_rows
from cytarium._base.names import unused
from cytarium.stats.design import Design

_INDIVIDUAL = re.compile(
    r"(?:(?:patient|subject|subj|donor|participant|volunteer|individual|person|infant|child|pt|pat"
    r"|mouse|mice|animal|rat|macaque|monkey|nhp|pig|dog|ferret|hamster|rabbit|fish)s?"
    r"(?:id|identifier|no|nr|num|number|code|name|tag)?|pid|usubjid|eartag)"
)


def individual_columns(names: Iterable[str], design: Design) -> list[str]:
    """Return the columns that are named for an individual, and that the design ignores."""
    if design.unit is not None:
        return []
    others = (name for name in names if name not in design.columns)
    return [name for name in others if _INDIVIDUAL.fullmatch(re.sub(r"[\W_]", "", name.casefold()))]


def require_independent(samples: pl.DataFrame, design: Design) -> None:
    """Stop and ask where an individual has several samples that the design cannot tell apart."""
    ignored = individual_columns(samples.columns[1:], design)
    alike = {name: [name, design.group] for name in ignored}
    if design.pair is not None and design.unit is None:
        alike[design.pair] = distinct(design.pair, design.columns)
    for name, columns in alike.items():
        known = samples.filter(samples.get_column(name).is_not_null())
        _, same = distinct_rows(known, columns)
        if len(repeated := pl.Series(same).is_duplicated().arg_true()):
            found = known.filter(same == same[repeated[0]])
            first = found.row(0, named=True)
            raise ValueError(
                f"{name!r} {first[name]!r} has {len(found)} {first[design.group]!r} samples "
                f"({listing(found.to_series())}). If they are replicates, give `unit={name!r}` so "
                "that they count once. If they are independent, say so with `unit='sample'`."
            )


def observations(samples: pl.DataFrame, design: Design) -> tuple[pl.DataFrame, Indices]:
    """Merge a unit's samples that agree in the whole design. Return those, and each sample's row.

    The first column names each observation: as its sample, or as all of them.
    """
    names, rows = samples.to_series().cast(pl.String).to_list(), np.arange(len(samples))
    if design.unit is not None and design.unit in samples:
        _, rows = distinct_rows(samples, distinct(design.unit, design.columns))
    firsts = np.unique(rows, return_index=True)[1]
    labels = [" + ".join(names[i] for i in np.flatnonzero(rows == rows[f])) for f in firsts]
    named = pl.Series(unused("names", samples.columns), labels)
    return samples[firsts].insert_column(0, named), rows
