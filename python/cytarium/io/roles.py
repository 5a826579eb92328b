"""What a channel measures, as far as its names tell."""

import re
from dataclasses import dataclass
from typing import Literal, TypeAlias

from cytarium._base.names import METAL

Role: TypeAlias = Literal[
    "signal",
    "time",
    "scatter",
    "event length",
    "Gaussian parameter",
    "instrument reading",
    "identifier or earlier result",
    "barcode",
    "DNA",
    "beads",
    "viability",
    "dump",
    "autofluorescence",
]

COMPENSATED = re.compile(r"^(?:FJ)?Comp[-_]|^<(?=.+>$)|>$", re.IGNORECASE)
"""How FlowJo marks the channels that it exports compensated."""


def _words(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![a-z0-9])(?:{pattern})(?![a-z0-9])", re.IGNORECASE)


def _whole(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"^(?:{pattern})$", re.IGNORECASE)


# The first that matches the channel or the marker wins.
_ROLES: dict[Role, re.Pattern[str]] = {
    "time": _words(r"time\d?|timestamp|hdr-t"),
    "scatter": _words(
        r"[vbr]?(?:fsc|ssc|bsc)\d*[ahw]?|^(?:fs|ss)\d?|scatter|light ?loss|all$|[ls]als"
    ),
    "event length": _words(r"(?:event|cell)[ _.-]?length|^length$"),
    "Gaussian parameter": _whole(r"cent(?:er|re)|offset|width|residual|amplitude"),
    "instrument reading": _whole(
        r"pulse[ _]?width|hdr-\w+|doublet|ratio"
        r"|mahalanobis\w*|(?:sort(?!il)|drop|trigger|plate(?!let)|tray|index|saturat|waveform|merged|phase).*"
        r"|(?:eccentricity|diffusivity|size|max intensity|total intensity|correlation|delta com"
        r"|cent(?:er|re) of mass|(?:radial|long axis|short axis) moment)\b.*"
    ),
    "identifier or earlier result": re.compile(
        r"^(?:|row|id|cell|cells|event|count|node|well|group|class|type|name|day|age|sex)$"
        r"|^(?:column|unnamed|event|cell|row|original)[ _.:#-]*(?:id|no|num\w*|count|index|\d*)$"
        r"|^(?:sample|file|patient|donor|subject|individual|batch|condition|population|label)"
        r"|cluster(?!in\b)|cell[ _.]?type|flowsom|phenograph|leiden|louvain|surface_distance$"
        r"|(?:^|_)(?:node|embed)(?:_|$)|umap|t-?sne|opt-?sne|^pca[ _]?\d|^pc_\d|^at_limit$",
        re.IGNORECASE,
    ),
    "barcode": _words(
        r"bc[ _-]?\d*|barcod\w*|mcb\d*|(?-i:Pd1(?:0[24568]|10)|1(?:0[24568]|10)Pd)(?:Di|Dd)?"
    ),
    "viability": _words(
        r"viab\w*|live\w*|dead\w*|l[/_ -]?d|cis-?pt|cisplatin\d*|zombie\w*|7-?aad|dapi|pi|fv[sd]\d*"
        r"|propidium|sytox\w*|ghost|viadye\w*|viakrome\w*|draq7|to-?pro-?3|aqua|avid"
    ),
    "dump": _words(r"dump"),
    "DNA": _words(
        r"dna[ _-]?\d*|intercalator|iridium|hoechst\d*|draq5|(?:ir19[13]|19[13]ir)(?:di|dd)?"
    ),
    "beads": _words(r"beads?\d*|beaddist|eq\d?(?:beads?)?"),
    "autofluorescence": _words(r"^af(?:[ _-]?\d)?(?:-[ahw])?$|autofluor\w*"),
}
_DYES = ("viability", "dump", "DNA")
_ANTIBODY = _words(r"cd\d+[a-z]*|ccr\d+|cxcr\d|hla-?[a-z]+|ig[adegm]|tcr\w*|ly-?6[cg]|foxp3")

PULSE = re.compile(r"[-_. ](A|H|W|Area|Height|Width)$")
"""The suffix that says which measure of a pulse a channel holds."""
_DIRECTIONS: dict[Literal["forward", "side"], re.Pattern[str]] = {
    "forward": _words(r"[vbr]?fsc\d*[ahw]?|fs\d?|forward"),
    "side": _words(r"[vbr]?[sb]sc\d*[ahw]?|ss\d?|side"),
}
_MEASURES: dict[Literal["area", "height", "width"], re.Pattern[str]] = {
    "area": re.compile(r"(?i)(?:[-_. ]|^[fs]sc|lin|log)(?:a|area|int)(?: ?lin| ?log)?$"),
    "height": re.compile(r"(?i)(?:[-_. ]|^[fs]sc|lin|log)(?:h|height|peak)(?: ?lin| ?log)?$"),
    "width": re.compile(r"(?i)(?:[-_. ]|^[fs]sc|lin|log)(?:w|width|tof)(?: ?lin| ?log)?$"),
}
_DETECTOR_DYE = re.compile(r"(?i)(?:dapi|7-?aad|pi|aqua|hoechst.*)[-_. ]+(?:[ahw]|area|height)$")
_NOT_A_MARKER = _words(
    r"fitc|pe|apc|percp|ecd|rd1|pc\d(?:\.\d)?|cy\d+(?:[.-]\d)?|pecy\d|h7|texas|tr|amcyan|alexa"
    r"|(?:bv|buv|bb|af|ax|qdot|qd|ef|efluor|fluor|cf|dazzle|fire|ko|pb|nuv|sb|nfb"
    r"|[ry][bgy]?|u?v|b)[ -]?\d{3}"
    r"|pac(?:ific|blu|orange)?|blue|red|green|yellow|violet|orange"
    r"|fl[ _]?\d*|(?:b|v|r|y|uv|yg|[bvry]l)\d{1,2}|\d+(?:nm)?"
    r"|[a-h]|w|lin|log|area|height|width|int|fluorescence|empty|blank|unused|unstained|none|na"
    r"|(?:\d+)?(?:bckg|background)(?:\d+di)?|environ\w*|(?:fj)?comp|80arar(?:di)?"
)
_LIKE_A_DETECTOR = re.compile(r"^(?:B220|B7-[12]|Lin)(?![\w/-])")
_STATE = re.compile(
    r"^p-?(?:[A-Z0-9]|p38)"
    r"|(?i:phospho|^(?:ifn|tnf|gm-?csf|ikb|cleaved|c-?parp|idu$|il-?\d+[abf]?$))"
)


def role(channel: str, marker: str = "") -> Role:
    """Return "signal" for what may be a marker, and otherwise what the channel is."""
    names = [COMPENSATED.sub("", channel), *([marker] if marker else [])]
    # A detector is often named after a dye, such as DAPI, whatever it is used for.
    stained = _ANTIBODY.search(marker) is not None
    found = (
        kind
        for kind, pattern in _ROLES.items()
        if any(map(pattern.search, [marker] if stained and kind in _DYES else names))
    )
    return next(found, "signal")


@dataclass(frozen=True)
class Identity:
    """What a column holds."""

    role: Role
    direction: Literal["forward", "side"] | None
    """Of scatter."""
    measure: Literal["area", "height", "width"] | None
    """Of the pulse, where the name says."""
    doubtful: bool
    """Whether only a detector's name speaks for a dye: `7-AAD-A` may as well measure CD69."""


def identify(channel: str, marker: str = "") -> Identity:
    """Tell what a column holds. A frame's column has one name, which goes in as `channel`."""
    kind, names = role(channel, marker), f"{channel} {marker}"
    directions = (
        d for d, words in _DIRECTIONS.items() if kind == "scatter" and words.search(names)
    )
    measures = (m for name in (channel, marker) for m, end in _MEASURES.items() if end.search(name))
    doubtful = kind in _DYES and marker in ("", channel) and bool(_DETECTOR_DYE.search(channel))
    return Identity(kind, next(directions, None), next(measures, None), doubtful)


def names_a_marker(label: str) -> bool:
    """Whether `label` holds more than a metal, a dye or a detector."""
    rest = _NOT_A_MARKER.sub("", METAL.sub("", label))
    return bool(re.search(r"[^\W_]", rest) or _LIKE_A_DETECTOR.search(label))


def is_functional(marker: str) -> bool:
    """Whether a marker shows a cell's state, as phosphoproteins and cytokines do."""
    return _STATE.search(marker) is not None
