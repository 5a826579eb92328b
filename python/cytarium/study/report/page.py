"""Filling the report's template. Jinja escapes every value, so users' text stays text."""

import base64
from collections.abc import Mapping

import jinja2

from cytarium import __version__
from cytarium._base.options import as_options
from cytarium.stats.design import ALPHA
from cytarium.study.command import Command
from cytarium.study.doubts import POOLED
from cytarium.study.log import Log, plural, warnings_in
from cytarium.study.report.contents import Contents
from cytarium.study.report.drawing import Image
from cytarium.study.report.findings import findings_of
from cytarium.study.report.methods import methods
from cytarium.study.report.words import ARTIFACTS, series, shown

_HEADINGS = {
    **{"p_value": "p", "p_adjusted": "adjusted p", "count": "cells", "cluster_name": "name"},
    **{"percent": "%", "percent_uncovered": "% off the map", "percent_unassigned": "% unassigned"},
    **{
        "rhat": "R-hat",
        "keep": "condition",
        "predict": "cells by the model",
        "tree": "by the tree",
    },
    **{"both": "by both", "runner_up_share": "its share", "uncovered": "off the map"},
    **{"ci_low": "95% CI from", "ci_high": "to", "p_any_adjusted": "adjusted p, any level"},
    **{"percent_of_parent": "% of parent", "other_p_value": "other p", "lower": "from"},
    **{"upper": "to", "gated": "samples with a gate", "outlier": "tested without"},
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
    if design := contents.comparison:
        baseline, *others = design.levels or ()
        compared = others[-1] if len(others) == 1 or design.trend else "compared"
        for side, level in (("baseline", baseline), ("compared", compared)):
            headings[f"samples_{side}"], headings[f"mean_{side}"] = f"n, {level}", f"mean, {level}"
            for name, words in {"percent": "%", "median": "of medians", "cut": "cut"}.items():
                headings[f"{name}_{side}"] = f"mean {words}, {level}"
    environment.filters |= {
        "shown": shown,
        "series": series,
        "plural": plural,
        "base64": lambda content: base64.b64encode(content).decode(),
    }
    environment.globals |= {"images": images, "tables": contents.tables, "headings": headings}
    # The findings say these at more length.
    said = set(warnings_in({n: t for n, t in contents.tables.items() if n != "sample_quality"}))
    cautions = []
    if design and contents.batches:
        cautions = list(contents.batches.notes(contents.tables.get("batch_clusters")))
    said |= {text.rstrip(".") for text in cautions}
    return environment.get_template("report.html").render(
        contents=contents,
        study=contents.study,
        design=contents.comparison,
        headlines=findings_of(contents, headline=True),
        doubtful=findings_of(contents, headline=False),
        methods=methods(contents, command),
        command=line,
        batch_cautions=cautions,
        choices=log.choices,
        notes=[as_options(note) for note in log.notes if note.rstrip(".") not in said],
        artifacts=ARTIFACTS,
        pooled=POOLED,
        alpha=ALPHA,
        version=__version__,
    )
