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
