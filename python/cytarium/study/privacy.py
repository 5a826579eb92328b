"""Paths as a report shows them. A folder may bear a patient's name, and reports get passed on."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from cytarium._base.files import PathLike


class ShortPaths:
    """Spells paths as they are seen from the folder of the cells, and names no folder above it."""

    def __init__(self, files: Iterable[Path], others: Iterable[PathLike]) -> None:
        """Take the files of cells, and the run's other paths."""
        folders = {file.parent for file in files}
        self._home = None
        with suppress(ValueError):  # Files on two of Windows' drives share no folder.
            self._home = os.path.commonpath([_absolute(folder) for folder in folders])
        folders |= {Path(other).parent for other in others}
        spellings = {
            str(spelling)
            for folder in folders
            for spelling in (folder, _absolute(folder), folder.expanduser().resolve())
            if spelling.name
        }
        known = "|".join(map(re.escape, sorted(spellings, key=len, reverse=True))) or "(?!)"
        self._in_text = re.compile(rf"(?<![\w.~/\\-])({known})([/\\][^\s/\\]+|(?![\w/\\-]))")

    def of(self, path: PathLike) -> str:
        """Shorten a path. One that leads through a folder outside the cells' is just a name."""
        with suppress(ValueError):
            if self._home is not None:
                parts = Path(os.path.relpath(_absolute(path), self._home)).parts
                if len(parts) - parts.count("..") <= 1 or ".." not in parts:
                    return str(Path(*parts))
        return Path(path).name

    def within(self, text: str) -> str:
        """Shorten the paths in a message."""
        # A folder that was given by one word, such as "data", cannot be told from that word.
        return self._in_text.sub(lambda m: self.of(m[0]) if os.sep in m[0] else m[0], text)


def _absolute(path: PathLike) -> Path:
    return Path(os.path.normpath(Path(path).expanduser().absolute()))
