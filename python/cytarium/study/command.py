"""The command line that repeats a run."""

import csv
import io
import os
import re
import shlex
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

_PATH_OPTIONS = ("samples", "panel", "table", "labels", "compensate", "out")
_REPEATED = ("keep", "gate", "control", "cut")


class Command(NamedTuple):
    """A call of `run` or `apply`."""

    verb: str
    operands: Sequence[Any]
    options: Mapping[str, Any]

    @property
    def paths(self) -> list[str | os.PathLike[str]]:
        """The files, folders and patterns that it names."""
        values = [*self.operands, *self._path_options.values()]
        return [value for value in values if isinstance(value, str | os.PathLike)]

    @property
    def _path_options(self) -> dict[str, Any]:
        found = {name: value for name, value in self.options.items() if name in _PATH_OPTIONS}
        labels = found.get("labels")
        if isinstance(labels, str) and not Path(labels).expanduser().is_file():
            del found["labels"]  # It names a column.
        return found

    def line(self, spell: Callable[[Any], str] = str) -> str:
        """Return the command line, with each path as `spell` gives it."""

        def spelt(value: Any) -> Any:
            if isinstance(value, str) and value.startswith("always:"):
                return f"always:{spell(value.removeprefix('always:'))}"
            named = isinstance(value, str | os.PathLike) and value not in ("auto", "assume")
            return spell(value) if named else value

        paths = {n: spelt(v) for n, v in self._path_options.items()}
        return command_line(self.verb, map(spelt, self.operands), {**self.options, **paths})


def command_line(verb: str, operands: Iterable[Any], options: Mapping[str, Any]) -> str:
    """Spell the arguments of `run` or `apply` for a shell. An object in memory is a placeholder."""
    words = ["cytarium", verb, *map(_text, operands)]
    for name, value in options.items():
        flag = f"--{name.replace('_', '-')}"
        if name == "compensate" and isinstance(value, bool):
            words += [flag, "always" if value else "never"]
        elif name == "clean":
            words += ["--no-clean"] * (not value)
        elif name == "trend" and value == "steps":
            words.append("--trend-steps")
        elif name in _REPEATED:
            words += [word for text in value for word in (flag, text)]
        elif name == "grid":
            words += [flag, "x".join(map(str, value))]
        elif value is True:
            words.append(flag)
        elif isinstance(value, list | tuple):
            words += [flag, join_list(value)]
        elif value is not None and value is not False:
            words += [flag, _text(value)]
    return " ".join(map(_quote_for_windows if sys.platform == "win32" else shlex.quote, words))


def _quote_for_windows(word: str) -> str:
    """Its command prompt knows no single quotes, and takes a bare ">" for a redirection."""
    if re.fullmatch(r"[\w.:/\\-]+", word):
        return word
    escaped = re.sub(r'(\\+)(?="|\Z)', r"\1\1", word).replace('"', '""')
    return f'"{escaped}"'


def join_list(values: Sequence[Any]) -> str:
    """Join with commas, and quote a value that holds one."""
    text = io.StringIO()
    csv.writer(text, lineterminator="").writerow(values)
    return text.getvalue()


def split_list(text: str) -> list[str]:
    """Undo `join_list`."""
    return [value.strip() for row in csv.reader([text], skipinitialspace=True) for value in row]


def _text(value: Any) -> str:
    plain = isinstance(value, str | os.PathLike | int | float)
    return str(value) if plain else f"<{type(value).__name__}>"
