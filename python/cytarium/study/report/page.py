"""Filling the report's template. Jinja escapes every value, so users' text stays text."""

import base64
from collections.abc import Mapping
from typing import Any

import jinja2

from cytarium import __version__
from cytarium.stats.design import ALPHA
from cytarium.study.command import Command
from cytarium.study.log import Log, plural
from cytarium.study.report.contents import Contents
from cytarium.study.report.pictures import Image

_HEADINGS = {
    **{"p_value": "p", "p_adjusted": "adjusted p", "count": "cells", "cluster_name": "name"},
    **{"percent": "%", "percent_uncovered": "% off the map", "percent_unassigned": "% unassigned"},
    **{"rhat": "R-hat", "keep": "condition", "predict": "cells by the vote", "tree": "by the tree"},
    **{"both": "by both", "runner_up_share": "its share", "uncovered": "off the map"},
}


def render(
    contents: Contents, images: Mapping[str, Image], line: str, command: Command, log: Log
) -> str:
    """Return the report as HTML."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("cytarium.study.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    headings = dict(_HEADINGS)
    if contents.comparison and contents.comparison.levels:
        for side, level in zip(("baseline", "compared"), contents.comparison.levels, strict=True):
            headings |= {f"percent_{side}": f"% in {level}", f"median_{side}": f"median in {level}"}
            headings[f"samples_{side}"] = f"{level} samples"
    environment.filters |= {
        "shown": _shown,
        "plural": plural,
        "base64": lambda content: base64.b64encode(content).decode(),
    }
    environment.globals |= {"images": images, "tables": contents.tables, "headings": headings}
    template = environment.get_template("report.html")
    return template.render(
        contents=contents,
        command=line,
        options=command.options,
        log=log,
        alpha=ALPHA,
        version=__version__,
    )


def _shown(value: Any) -> str:
    """Write a table's value for reading: three significant digits, and words for the rest."""
    if value is None:
        return "\N{EN DASH}"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 999.5 else f"{value:.3g}"
    return f"{value:,}" if isinstance(value, int) else str(value)
