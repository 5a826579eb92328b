"""Conditions on channels, such as "DNA1 > 100" or "0.8 < FSC-H / FSC-A < 1.2"."""

import operator
import re
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any

import polars as pl

from cytarium._base.names import candidates, fold, match_names
from cytarium._base.text import NUMBER, NUMERAL, read_number
from cytarium.io.cohort import Cohort
from cytarium.io.fcs.events import AT_LIMIT

_COMPARISONS: dict[str, Callable[[Any, Any], pl.Expr]] = {
    **{"<=": operator.le, ">=": operator.ge, "<": operator.lt, ">": operator.gt},
    **{"==": operator.eq, "=": operator.eq, "!=": operator.ne},
}
_QUOTED = r"""(?:"[^"]*"|'[^']*'|`[^`]*`)"""
# Names match whatever their punctuation, but these signs would have changed the meaning.
_SIGNS = re.compile(r"^[-!~]|[*+^]|\s-\s|/(?=\s*[\d.]+$)|\((?!.*\))|^[^(]*\)")
_EXAMPLE = "Write, for example, 'DNA1 > 100' or '0.8 < FSC-H / FSC-A < 1.2'."


def condition(text: str, data: Cohort | Mapping[str, pl.DataType]) -> pl.Expr:
    """Turn `text` into an expression that is true for the events to keep, and never null.

    A condition compares columns, ratios of two columns and numbers, in a chain if need be, or a
    text column with a value. `and` and `or` join conditions; `not at_limit` tests a flag. Quote a
    name that holds one of these words or signs. With a cohort, channel names work too.
    """
    schema = dict(data.schema if isinstance(data, Cohort) else data)
    names = {name: name for name in schema}
    labels = {}
    if isinstance(data, Cohort):
        labels = {column.name: column.fill_null("").to_list() for column in data.samples}
        for name, column in data.files[0].columns.items():
            names |= {alias: name for alias in (column.channel, column.name) if alias not in names}
    parser = _Parser(names, schema, labels)
    try:
        options = [
            reduce(operator.and_, map(parser.clause, _split(r"\sand\s|&+", option)[::2]))
            for option in _split(r"\sor\s|\|+", text)[::2]
        ]
    except ValueError as error:
        raise ValueError(f"Cannot use the condition {text!r}. {error}") from None
    return pl.any_horizontal(options).fill_null(False).alias(text)


def _split(signs: str, text: str) -> list[str]:
    """Split at `signs` outside quotes, into parts with the signs between them."""
    parts, start = [], 0
    for found in re.finditer(f"{_QUOTED}|({signs})", text, re.IGNORECASE):
        if found[1]:
            parts += [text[start : found.start()].strip(), found[1].strip()]
            start = found.end()
    return [*parts, text[start:].strip()]


def _unquoted(text: str) -> str:
    return text[1:-1] if re.fullmatch(_QUOTED, text) else text


class _Parser:
    def __init__(
        self,
        names: Mapping[str, str],
        schema: Mapping[str, pl.DataType],
        labels: Mapping[str, Sequence[str]],
    ) -> None:
        self._names, self._schema, self._labels = names, schema, labels

    def clause(self, text: str) -> pl.Expr:
        if negated := re.match(r"not\s+|[!~]\s*", text, re.IGNORECASE):
            return ~self.clause(text[negated.end() :])
        parts = _split("[<>!=]=|[<>=]", text)
        terms, signs = parts[::2], parts[1::2]
        if not all(terms):
            raise ValueError(f"A side of it is empty. {_EXAMPLE}")
        known = self._find(terms[0])
        if not signs:
            if known and self._schema[known] == pl.Boolean:
                return pl.selectors.by_name(known).as_expr()
            flag = f" Open the files with limits='flag' for {AT_LIMIT}." * (text == AT_LIMIT)
            raise ValueError(f"It compares nothing. {_EXAMPLE}{flag}")
        if known and not self._schema[known].is_numeric():
            if len(signs) > 1 or "<" in signs[0] or ">" in signs[0]:
                raise ValueError(f"{known!r} holds text, so it takes only == and !=.")
            column = pl.selectors.by_name(known).as_expr().cast(pl.String).fill_null("")
            value, present = _unquoted(terms[1]), self._labels.get(known, [])
            # A value that no file has is allowed: the condition may be replayed on other files.
            alike = [other for other in present if fold(other) == fold(value)]
            if alike and value not in alike:
                raise ValueError(f"{known!r} is never {value!r}, but it is {alike[0]!r}.")
            return _COMPARISONS[signs[0]](column, value)
        if all(map(NUMBER.fullmatch, terms)):
            raise ValueError(f"It names no channel. {_EXAMPLE}")
        values = list(map(self._term, terms))
        pairs = zip(signs, values, values[1:], strict=False)
        tests = [_COMPARISONS[sign](left, right) for sign, left, right in pairs]
        # polars orders NaN above every number.
        return reduce(operator.and_, [*tests, *(value.is_not_nan() for value in values)])

    def _find(self, text: str) -> str | None:
        signs = set(_SIGNS.findall(text)) if text == _unquoted(text) else set()
        fitting = candidates(_unquoted(text), self._names)
        found = {self._names[n] for n in fitting if all(sign.strip() in n for sign in signs)}
        return found.pop() if len(found) == 1 and not NUMBER.fullmatch(text) else None

    def _term(self, text: str) -> pl.Expr:
        if "," in text and NUMERAL.fullmatch(text):
            raise ValueError(f"Write {text!r} with a decimal point and no comma.")
        if (number := read_number(text)) is not None:
            return pl.lit(number)
        parts = _split("/", text)
        # A slash may also be part of a name, as in "CD16/56".
        for cut in range(1, 0 if self._find(text) else len(parts), 2):
            above, below = "".join(parts[:cut]), "".join(parts[cut + 1 :])
            if all(self._find(side) or NUMBER.fullmatch(side) for side in (above, below)):
                return self._term(above) / self._term(below)
        wanted = _unquoted(text)
        if text == wanted and not self._find(text) and _SIGNS.search(text):
            raise ValueError(
                f"In {text!r}, there can be no brackets, and no arithmetic but a ratio."
            )
        name = self._find(text) or match_names([wanted], self._names, "the condition")[wanted]
        if not self._schema[name].is_numeric():
            raise ValueError(f"{name!r} holds text, not numbers.")
        return pl.selectors.by_name(name).as_expr()
