"""Matching the marker names that people type to the names that instruments write."""

import re
import unicodedata
from collections.abc import Collection, Container, Iterable

from cytarium._base.checks import closest, listing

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
_BARE_MASS = re.compile(rf"^{_MASS}[-_ ](?=[A-Za-z])|\({_MASS}:{_MASS}\)D[id]$")


def fold(name: str) -> str:
    """Return `name` without case, spaces or punctuation, and with Greek letters spelt in Latin."""
    plain = unicodedata.normalize("NFKC", name).casefold()
    return re.sub(r"[\W_]", "", plain.translate(_GREEK)) or plain


def without_metal(name: str) -> str:
    """Return "CD19" for "142Nd_CD19", and `name` itself if it is nothing but a metal tag."""
    bare = _BARE_MASS.sub("", METAL.sub("", name)).strip(" _-:")
    return bare if re.search(r"[^\W_]", bare) else name


def channel_and_marker(heading: str) -> tuple[str, str]:
    """Split FlowJo's "FITC-A :: CD3". Any other heading is a channel, with the marker ""."""
    channel, *marker = re.split(r"\s*::\s*", heading, maxsplit=1)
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
    key, bare = fold(name), fold(without_metal(name))
    return [other for other in available if fold(other) == key] or [
        other for other in available if fold(without_metal(other)) == bare
    ]


def match_names(
    wanted: Iterable[str], available: Collection[str], source: str = "the table"
) -> dict[str, str]:
    """Map each of `wanted` to the one of `available` that it means.

    An exact match wins. Otherwise case, spaces and punctuation are ignored, and then metal tags.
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
