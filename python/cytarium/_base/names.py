"""Matching the marker names that people type to the names that instruments write."""

import re
import unicodedata
from collections.abc import Collection, Container, Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, TypeAlias

from cytarium._base.checks import closest, listing
from cytarium._base.vocabulary import words

Measure: TypeAlias = Literal["area", "height", "width"]

_GREEK = str.maketrans("αβγδεζκλμ", "abgdezklu")
_ELEMENT = (
    "(?:Y|Mo|Ru|Rh|Pd|Ag|Cd|In|Sn|Sb|Te|I|Xe|Cs|Ba|La|Ce|Pr|Nd|Pm|Sm|Eu|Gd|Tb|Dy|Ho|Er|Tm|Yb|Lu"
    "|Hf|Ta|W|Re|Os|Ir|Pt|Au|Hg|Tl|Pb|Bi)"
)
_MASS = r"(?:89|9\d|1\d\d|20\d)"
# Case matters in "Cd112": CD112 is a marker.
_ISOTOPE = rf"(?:{_MASS}(?i:{_ELEMENT})|{_ELEMENT}\(?{_MASS}(?:\.\d+\))?)"
METAL = re.compile(rf"(?:\({_ISOTOPE}\)|(?<![^\W_]){_ISOTOPE})(?:Di|Dd|-Dual)?(?![^\W_])")
"""A mass cytometry isotope, as in 142Nd_CD19, CD19(Nd142)Dd, Nd142Di or Nd(141.907)-Dual."""
_BARE_MASS = re.compile(
    rf"^{_MASS}[-_ ](?=[A-Za-z])|(?<=\d)_{_MASS}$|(?<=(?i:b2m))_{_MASS}$|\({_MASS}:{_MASS}\)D[id]$"
)

_MEASURES: dict[str, Measure] = {
    **dict.fromkeys(["A", "Area", "INT"], "area"),
    **dict.fromkeys(["H", "Height", "PEAK"], "height"),
    **dict.fromkeys(["W", "Width", "TOF"], "width"),
}
_AMPLIFIER = "(?i:lin|log)"
_PULSE = re.compile(
    rf"(?<=\S)(?:[-_. ]+|(?<=[FS]SC)|(?<=FL\d))"
    rf"(?:{_AMPLIFIER}?({'|'.join(_MEASURES)})(?: ?{_AMPLIFIER})?|{_AMPLIFIER})$"
)
# The measures that serve for the one asked for, best first.
_STAND_INS: dict[Measure | None, list[list[Measure | None]]] = {
    None: [[None, "area"], ["height"]],
    "area": [["area"], [None]],
    "height": [["height"]],
    "width": [["width"]],
}
# Dyes are often named by a brand and a wavelength, as in "CD3 eVolve 605". Ser727 is a site.
_UNLISTED_DYE = re.compile(
    r"(?<=\d)[ :]+(?!(?i:p?(?:ser|thr|tyr)))[A-Za-z]{3,}(?: [A-Za-z]+)?[ -]?[3-8]\d\d$"
)
_PUNCTUATION = " _-.:;,/()[]*™"


@lru_cache(4096)
def fold(name: str) -> str:
    """Return `name` without case, spaces or punctuation, and with Greek letters spelt in Latin."""
    plain = unicodedata.normalize("NFKC", name).casefold()
    return re.sub(r"[\W_]", "", plain.translate(_GREEK)) or plain


def without_metal(name: str) -> str:
    """Return "CD19" for "142Nd_CD19", and `name` itself if it is nothing but a metal tag."""
    bare = _BARE_MASS.sub("", METAL.sub("", name)).strip(" _-:")
    return bare if re.search(r"[^\W_]", bare) else name


def split_pulse(name: str) -> tuple[str, Measure | None]:
    """Return ("FITC", "area") for "FITC-A", and ("FL1", None) for "FL1 Log"."""
    pulse = _PULSE.search(name)
    if pulse is None or (len(pulse[0]) == 2 and words("lettered").search(name[: pulse.start()])):
        return name, None
    return name[: pulse.start()], _MEASURES.get(pulse[1])


def bare_marker(name: str) -> str:
    """Return "CD3" for "CD3 FITC-A" or "170Er_CD3", and "PE" for "PE-A"."""
    return _parse(name).bare


@dataclass(frozen=True)
class _Name:
    spelling: str
    """The whole name, folded."""
    bare: str
    dyed: bool
    measure: Measure | None

    def is_marker_of(self, other: "_Name") -> bool:
        # What is left of two dyes may be a third that is on no list, as of PE-X and APC-X.
        sure = not (self.dyed and other.dyed) or words("antibody").search(self.bare)
        return fold(self.bare) == fold(other.bare) and bool(sure)


@lru_cache(maxsize=4096)
def _parse(name: str) -> _Name:
    stem, measure = split_pulse(name)
    if re.search(_AMPLIFIER, name.removeprefix(stem)):
        stem = name  # FL1 Log is not FL1 Lin.
    spelling = fold(name)
    if measure and re.fullmatch(r"(?i)cd\d+[a-z]*", stem):
        spelling = f"{fold(stem)} {measure}"  # CD45R-A is not CD45RA.
    stem = without_metal(stem)
    dyes = rf"(?i){words('dye').pattern}(?:[-_.]A(?![^\W_]))?"
    rest = re.sub(dyes, "", stem).strip(_PUNCTUATION)
    if (unlisted := _UNLISTED_DYE.search(rest)) and not words("antibody").search(unlisted[0]):
        rest = rest[: unlisted.start()]
    if rest and (unlisted or re.search(dyes, stem)):
        return _Name(spelling, rest, True, measure)
    return _Name(spelling, stem, False, measure)


def channel_and_marker(heading: str) -> tuple[str, str]:
    """Split FlowJo's "FITC-A :: CD3" or OMIQ's "FITC-A___CD3". Others have the marker ""."""
    channel, *marker = re.split(r"\s*::\s*|(?<=.)___", heading, maxsplit=1)
    return channel, "".join(marker)


def unused(name: str, taken: Container[str]) -> str:
    """Return `name`, or the first of `name_2`, `name_3`, ... that is not `taken`."""
    found, number = name, 1
    while found in taken:
        number += 1
        found = f"{name}_{number}"
    return found


def candidates(name: str, available: Collection[str]) -> list[str]:
    """Return those of `available` that match `name` under the strictest rule that finds any."""
    if name in available:
        return [name]
    wanted, parsed = _parse(name), {other: _parse(other) for other in available}
    if spelt := [other for other in parsed if parsed[other].spelling == wanted.spelling]:
        return spelt
    same = [other for other in parsed if wanted.is_marker_of(parsed[other])]
    for measures in _STAND_INS[wanted.measure]:
        if found := [other for other in same if parsed[other].measure in measures]:
            return found
    return []


def as_written(name: str, available: Collection[str]) -> str:
    """Return the one of `available` that `name` means, or `name` if there is not exactly one."""
    found = candidates(name, available) if isinstance(name, str) else []
    return found[0] if len(found) == 1 else name


def match_names(
    wanted: Iterable[str], available: Collection[str], source: str = "the table"
) -> dict[str, str]:
    """Map each of `wanted` to the one of `available` that it means.

    An exact match wins. Otherwise case, spaces and punctuation are ignored, and then metal tags,
    dyes and the pulse's suffix; of several measures, the area is meant.
    Raises a ValueError, which calls the origin of `wanted` by `source`, if a name matches none
    or several, or if two names match the same one.
    """
    found = {name: candidates(name, available) for name in wanted}
    if missing := [name for name, matches in found.items() if not matches]:
        hints = "".join(
            f" The closest to {name!r}: {listing(near)}."
            for name in missing[:6]
            if (near := closest(name, available))
        )
        raise ValueError(
            f"The data has no {listing(missing)}, which {source} names.{hints} "
            f"It has {listing(available, 80)}."
        )
    owners: dict[str, str] = {}
    for name, (match, *others) in found.items():
        if others:
            raise ValueError(
                f"In {source}, {name!r} could mean {listing([match, *others])}. "
                "Write the whole name of one."
            )
        if owners.setdefault(match, name) != name:
            raise ValueError(
                f"In {source}, {owners[match]!r} and {name!r} both mean {match!r}. Keep one."
            )
    return {name: match for match, name in owners.items()}
