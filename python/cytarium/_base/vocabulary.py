"""The words for channels, dyes and instruments, from `vocabulary.toml`."""

import re
import tomllib
from functools import cache
from importlib.resources import files


@cache
def _lists() -> dict[str, list[str]]:
    return tomllib.loads(files(__package__).joinpath("vocabulary.toml").read_text("utf-8"))


@cache
def words(*kinds: str) -> re.Pattern[str]:
    """Return the pattern that finds a whole word of any of the named lists."""
    options = "|".join(word for kind in kinds for word in _lists()[kind]).replace(
        " ", r"[\W_]{0,3}?"
    )
    return re.compile(rf"(?<![^\W_])(?:{options})(?![^\W_])", re.IGNORECASE)


@cache
def synonyms() -> dict[str, str]:
    """Map each other name of a marker to its first."""
    return {name: same.split()[0] for same in _lists()["same_marker"] for name in same.split()}
