"""Lining up the columns of several files, and saying how the files differ."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import polars as pl

from cytarium._base.checks import listing
from cytarium._base.names import fold, without_metal
from cytarium.io.roles import COMPENSATED
from cytarium.io.source import WRITER, Column, Source


def gather_notes(sources: Sequence[Source], names: Sequence[str]) -> list[str]:
    """Return each note once, with the files that it concerns."""
    concerned = defaultdict(list)
    for source, name in zip(sources, names, strict=True):
        for note in (*source.notes, *["there are no events"] * (not source.events)):
            concerned[note].append(name if "/" in name else source.path.name)
    return [
        f"In {files[0]}{f' and {len(files) - 1} more' * (len(files) > 1)}, {note}"
        for note, files in concerned.items()
    ]


def shared_columns(
    names: Sequence[str], columns: Sequence[Mapping[str, Column]], common: bool, notes: list[str]
) -> list[str]:
    """Return the columns that every file has, in the order of the first."""
    shared = [n for n in columns[0] if n != "sample" and all(n in other for other in columns)]
    extras, known = defaultdict(list), {*shared, "sample"}
    for name, found in zip(names, columns, strict=True):
        extras[tuple(sorted(found.keys() - known))].append(name)
    if len(extras) > 1 and (not common or not shared):
        lines = [
            f"\n  {listing(files, 3)}: {listing(extra, 30) or 'no others'}"
            for extra, files in list(extras.items())[:20]
        ]
        raise ValueError(
            f"The files have different channels. Beside the {len(shared)} that all have, there are:"
            + "".join(lines)
            + "\nKeep only those that all have with `common=True`, or give a panel that names them."
        )
    if dropped := sorted({name for extra in extras for name in extra}):
        notes.append(f"Not every file has {listing(dropped)}, so they were left out")
    return shared


def compare_channels(
    sources: Sequence[Source],
    names: Sequence[str],
    columns: Sequence[Sequence[Column]],
    common: bool,
    notes: list[str],
) -> None:
    """Say where columns that line up, given file by file, may not hold the same thing."""
    across = list(zip(*columns, strict=True))
    if moved := [same[0].name for same in across if len({c.channel for c in same}) > 1]:
        notes.append(f"The channel of {listing(moved, 6)} differs between files")
    for same in across:
        if len(labels := {fold(without_metal(c.marker)): c.marker for c in same if c.marker}) > 1:
            notes.append(f"The panel makes one column of the markers {listing(labels.values(), 4)}")
    marked = [[c.channel for c in found if COMPENSATED.search(c.channel)] for found in columns]
    lacking = [
        index
        for index, source in enumerate(sources)
        if source.lacks_matrix and WRITER not in source.keywords and not marked[index]
    ]
    if lacking and any(marked) and not common:
        done = next(index for index, found in enumerate(marked) if found)
        plain = [same[lacking[0]].channel for same in across if same[done].channel in marked[done]]
        raise ValueError(
            "The files have different channels, compensated in some and perhaps not in others:"
            f"\n  {names[done]!r}: {listing(marked[done], 30)}"
            f"\n  {names[lacking[0]]!r}, with no spillover matrix: {listing(plain, 30)}"
            "\nExport them all in the same way, or pass `common=True` if all are compensated."
        )
    if lacking and (any(marked) or any(source.spillover for source in sources)):
        notes.append(
            f"Other files are compensated, but {listing((names[i] for i in lacking), 4)} had no "
            "spillover matrix"
        )


def common_type(name: str, dtypes: Sequence[pl.DataType]) -> pl.DataType:
    """Return the type that holds one column's values from every file."""
    if len(set(dtypes)) == 1:
        return dtypes[0]
    if all(dtype.is_numeric() for dtype in dtypes):
        return pl.Float64()
    if any(dtype.is_float() for dtype in dtypes):
        raise ValueError(f"The column {name!r} holds numbers in some files and text in others.")
    return pl.String()
