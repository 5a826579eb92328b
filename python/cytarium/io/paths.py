"""From a path, a list, a folder or a pattern to files, and from files to sample names."""

import glob
import os
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path
from typing import TypeAlias

from cytarium._base.checks import closest, listing
from cytarium._base.files import PathLike

Paths: TypeAlias = PathLike | Iterable[PathLike]

FCS_SUFFIXES = (".fcs", ".lmd")
PARQUET_SUFFIXES = (".parquet", ".pq")
TEXT_SUFFIXES = (".csv", ".tsv", ".txt")
SUFFIXES = (*FCS_SUFFIXES, *PARQUET_SUFFIXES, *TEXT_SUFFIXES)


def find_files(
    paths: Paths, *kinds: Collection[str], skip: Callable[[Path], bool] = lambda _: False
) -> list[Path]:
    """Return the files, in the order given; those of a folder or a pattern are sorted by name.

    A folder gives its files with the first of `kinds` of suffix that it has, leaving out those
    to `skip`.
    """
    given = [paths] if isinstance(paths, str | os.PathLike) else paths
    if not isinstance(given, Iterable) or not (given := list(given)):
        raise ValueError(f"`paths` must be a path or a list of paths, not {paths!r}.")
    files = [file for item in given for file in _expand(item, kinds, skip)]
    if twice := [str(f) for f, count in Counter(map(Path.resolve, files)).items() if count > 1]:
        raise ValueError(f"These files are given more than once: {listing(twice)}.")
    return files


def _expand(
    item: PathLike, kinds: Sequence[Collection[str]], skip: Callable[[Path], bool]
) -> list[Path]:
    if not isinstance(item, str | os.PathLike):
        raise ValueError(f"`paths` must hold paths, not a {type(item).__name__}.")
    path = Path(item).expanduser()
    if path.is_file():
        return [path]
    if path.is_dir():
        # macOS leaves a hidden "._name.fcs" beside each file on shared drives.
        inside = [file for file in path.iterdir() if not (file.name.startswith(".") or skip(file))]
        choices = ([file for file in inside if file.suffix.lower() in kind] for kind in kinds)
        found = next(filter(None, choices), [])
        problem = f"The folder {item} has no {' or '.join(kinds[0])} file directly in it."
    else:
        found = list(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207
        siblings = [file.name for file in path.parent.iterdir()] if path.parent.is_dir() else []
        near = closest(path.name, siblings)
        problem = f"No file matches {item}." + (f" The closest are {listing(near)}." * bool(near))
    if not (found := [file for file in found if file.is_file()]):
        raise ValueError(problem)
    return sorted(found, key=str)


def stem(name: str) -> str:
    """Drop a data file's suffix, but not the ".001" by which old instruments number tubes."""
    return re.sub(f"(?<=.)({'|'.join(map(re.escape, SUFFIXES))})$", "", name, flags=re.IGNORECASE)


def sample_names(files: Sequence[Path]) -> list[str]:
    """Name each file by its stem, with as many folders as it takes to tell equal stems apart."""
    parts = [Path(os.path.normpath(file.absolute())).parts for file in files]
    twins = Counter((*part[:-1], stem(part[-1])) for part in parts)
    parts = [p if twins[*p[:-1], stem(p[-1])] > 1 else (*p[:-1], stem(p[-1])) for p in parts]
    names = [part[-1] for part in parts]
    for depth in range(2, max(map(len, parts)) + 1):
        uses = Counter(names)
        names = [
            "/".join(part[-depth:]) if uses[name] > 1 else name
            for name, part in zip(names, parts, strict=True)
        ]
    return names
