"""Checks of arguments, with messages that name the argument, the value and the fix."""

import difflib
import math
import re
from collections.abc import Collection, Iterable
from numbers import Integral, Real


def whole(name: str, value: object, low: int, high: int | None = None) -> int:
    """Return `value` if it is an integer from `low` to `high`."""
    if isinstance(value, Integral) and not isinstance(value, bool):
        number = int(value)
        if low <= number and (high is None or number <= high):
            return number
    span = f"of at least {low:,}" if high is None else f"from {low:,} to {high:,}"
    raise ValueError(f"`{name}` must be a whole number {span}, not {value!r}.")


def real(name: str, value: object, low: float, high: float = math.inf) -> float:
    """Return `value` if it is a finite number from `low` to `high`."""
    if isinstance(value, Real) and math.isfinite(value) and low <= float(value) <= high:
        return float(value)
    span = f"of at least {low:g}" if high == math.inf else f"from {low:g} to {high:g}"
    raise ValueError(f"`{name}` must be a finite number {span}, not {value!r}.")


def valid_seed(seed: object) -> int:
    """Return `seed` if the random generators accept it."""
    return whole("seed", seed, 0, 2**64 - 1)


def one_of(name: str, value: object, choices: Collection[str]) -> str:
    """Return `value` if it is among `choices`."""
    if isinstance(value, str) and value in choices:
        return value
    raise ValueError(f"`{name}` must be one of {listing(choices)}, not {value!r}.")


def listing(items: Iterable[object], most: int = 12) -> str:
    """Quote `items` for a message, cut short after `most`."""
    quoted = [repr(item) for item in items]
    rest = f" and {len(quoted) - most:,} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest


def kind_of(value: object) -> str:
    """Name a value's type with its package, as "pandas.DataFrame"."""
    package = type(value).__module__.partition(".")[0]
    return f"{package}.{type(value).__name__}".removeprefix("builtins.")


def closest(name: str, known: Iterable[str]) -> list[str]:
    """Return up to three of `known` that look most like `name`."""
    folded = {candidate.casefold(): candidate for candidate in known}
    return [folded[near] for near in difflib.get_close_matches(name.casefold(), folded, 3, 0.5)]


def require_columns(wanted: Iterable[str], present: Collection[str], role: str = "column") -> None:
    """Raise a ValueError that names each of `wanted` that is not in `present`."""
    if missing := [name for name in wanted if name not in present]:
        near = dict.fromkeys(near for name in missing for near in closest(str(name), present))
        hint = f"The closest are {listing(near)}." if near else f"It has {listing(present, 60)}."
        raise ValueError(f"The data has no {role} {listing(missing)}. {hint}")


def require_no_near_miss(values: Iterable[object], levels: Collection[object], column: str) -> None:
    """Raise a ValueError if one of `values` is not among `levels`, but looks like a slip for one.

    A slip differs in case or spacing, or by one keystroke in a word of four letters or more. So
    "treatd" is a slip for "treated", and "untreated", "dose 2" and "group C" are other groups.
    """
    slips = [
        f"{value!r} looks like a slip for {level!r}"
        for value in dict.fromkeys(values)
        for level in levels
        if isinstance(value, str) and value not in levels and _is_slip(value, str(level))
    ]
    if slips:
        raise ValueError(
            f"Column {column!r} spells one level in several ways: {'; '.join(slips)}. Use one "
            "spelling, so that no sample is left out, or give another group a more distinct name."
        )


# Words (also in camelCase), numbers, and signs. A hyphen between words only parts them.
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+|\d+(?:\.\d+)?|(?<!\w)-(?=\d)|-$|[^\w\s.-]")


def _is_slip(text: str, meant: str) -> bool:
    ours, theirs = ([word.casefold() for word in _WORD.findall(t)] for t in (text, meant))
    if "".join(ours) == "".join(theirs):
        return True
    differing = [pair for pair in zip(ours, theirs, strict=False) if pair[0] != pair[1]]
    if len(ours) != len(theirs) or len(differing) != 1:
        return False
    short, long = sorted(differing[0], key=len)
    if len(long) < 4 or not long.isalpha():
        return False
    same = next((i for i, letter in enumerate(short) if letter != long[i]), len(short))
    short, long = short[same:], long[same:]
    return long[1:] in (short, short[1:]) or long == short[1::-1] + short[2:]
