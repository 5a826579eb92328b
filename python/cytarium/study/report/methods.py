"""The paragraph of methods: what this run did, in words that a paper can take."""

import platform
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from importlib.metadata import version
from typing import Any

import polars as pl

from cytarium import __version__
from cytarium.stats.design import ALPHA
from cytarium.study.command import Command
from cytarium.study.log import plural
from cytarium.study.report.contents import Contents
from cytarium.study.report.words import ARTIFACTS, series

_LAYOUTS = {"stretch": "a stretched grid", "tsne": "t-SNE", "umap": "UMAP"}


def methods(contents: Contents, command: Command) -> str:
    """Return the paragraph."""
    options = command.options
    steps = [_software(contents, command), _reading(contents), _cleanup(contents)]
    steps += [_transforms(contents), _correction(contents), _map(contents, options)]
    steps += [_gating(contents, options), _tests(contents)]
    return " ".join(sentence for step in steps for sentence in step)


def _software(contents: Contents, command: Command) -> Iterator[str]:
    samples = plural(len(contents.tables["sample_quality"]), "sample")
    libraries = [f"{name} {version(name)}" for name in ("polars", "NumPy", "SciPy")]
    software = series([f"Python {platform.python_version()}", *libraries])
    how = "with the settings and models of an earlier run"
    if command.verb == "run":
        how = f"with the random seed {command.options['seed']}"
    yield f"Data from {samples} were analysed in cytarium {__version__} ({software}), {how}."


def _reading(contents: Contents) -> Iterator[str]:
    sources = [file.source for file in contents.cohort.files]
    if used := [source.compensation for source in sources if source.spillover is not None]:
        whose = "a separately supplied" if "given" in used[0] else "each file's own"
        some = f" (in {len(used):,} of {len(sources):,} files)" * (len(used) < len(sources))
        yield f"Events were compensated with {whose} spillover matrix{some}."
    else:
        yield "No compensation was applied in this analysis."
    if contents.study.keep:
        yield f"Only events that met these conditions were kept: {'; '.join(contents.study.keep)}."


def _cleanup(contents: Contents) -> Iterator[str]:
    if not contents.study.cleanup:
        yield "No automatic clean-up was applied."
        return
    steps, samples = contents.cleanup_steps, len(contents.tables["sample_quality"])
    done = [
        f"{ARTIFACTS[step]} ({percent:.2g}% of events"
        + f", gated in {gated:,} of {samples:,} samples" * (gated < samples)
        + ")"
        for step, percent, gated in steps.filter(pl.col("count") > 0)[
            "step", "percent", "gated"
        ].rows()
    ]
    if not done:
        yield "An automatic clean-up of each sample removed no event."
        return
    own = contents.tables["cleanup_gates"].filter(why="set by you")["step"]
    by_hand = f" Gates for {series(ARTIFACTS[step] for step in own)} were set by hand"
    some = " in some samples" * (len(own) < samples * own.n_unique())
    yield f"A clean-up of each sample removed {series(done)}.{f'{by_hand}{some}.' * bool(len(own))}"


def _transforms(contents: Contents) -> Iterator[str]:
    used = [entry for entry in contents.study.panel.entries if entry.analysed]
    phrases = []
    for kind in dict.fromkeys(type(entry.transform) for entry in used):
        own = [entry for entry in used if type(entry.transform) is kind]
        how = "not transformed further"
        if own[0].transform is not None:
            table = pl.DataFrame([asdict(entry.transform) for entry in own])  # type: ignore[arg-type]
            how = f"transformed by {kind.__name__.lower()} ({', '.join(map(_range, table))})"
        which = series(entry.marker for entry in own) if len(own) < len(used) else "Markers"
        phrases.append(f"{which} {'was' if len(own) == 1 < len(used) else 'were'} {how}")
    yield f"{'; '.join(phrases)}."


def _range(values: pl.Series) -> str:
    low, high = map(float, values.sort()[[0, -1]])
    return f"{values.name} {low:g}" + f" to {high:g} by marker" * (low < high)


def _correction(contents: Contents) -> Iterator[str]:
    if correction := contents.study.correction:
        how = "by aligning their cell populations"
        if correction.anchored:
            how += (
                f" in anchor samples{f' ({contents.study.anchor})' * bool(contents.study.anchor)}"
            )
        if correction.group:
            how += f", within each level of {correction.group}"
        count = len(correction.batches)
        yield f"Values were corrected across {count} batches ({correction.batch}) {how}."


def _map(contents: Contents, options: Mapping[str, Any]) -> Iterator[str]:
    som = contents.study.som
    sides = " \N{MULTIPLICATION SIGN} ".join(map(str, som.grid))
    clusters = plural(pl.Series(som.clusters).n_unique(), "cluster")
    chosen = ", a number chosen automatically" * (options.get("clusters", 0) is None)
    yield (
        f"The {plural(contents.total, 'cell')} were mapped on {series(som.markers)} with a {sides} "
        f"self-organizing map, whose nodes were merged into {clusters}{chosen}."
    )
    layout = _LAYOUTS.get(options.get("layout", ""))
    yield (
        "Pictures were made by EmbedSOM (\N{LEFT DOUBLE QUOTATION MARK}Rapid single-cell cytometry "
        "data visualization with EmbedSOM\N{RIGHT DOUBLE QUOTATION MARK})"
        f"{f', with the map laid out by {layout}' * bool(layout)}."
    )


def _gating(contents: Contents, options: Mapping[str, Any]) -> Iterator[str]:
    if not (gates := contents.study.gates):
        return
    cuts = "adjusted to each sample" if gates.by else "the same for all cells"
    yield (
        f"Cells were assigned to {plural(len(gates.cell_types), 'type')}, or left unassigned, from "
        f"a table of their expected levels of {series(gates.markers)}, by a Bayesian model based "
        "on \N{LEFT DOUBLE QUOTATION MARK}Mondrian Processes for Flow Cytometry Analysis"
        f"\N{RIGHT DOUBLE QUOTATION MARK}; thresholds were {cuts}."
    )
    if controls := options.get("control"):
        yield f"Negative controls set the thresholds of some markers ({'; '.join(controls)})."
    if pins := options.get("cut"):
        yield f"Some thresholds were set or bounded by hand ({'; '.join(pins)})."
    if options.get("labels") is not None:
        yield "Cells of known type guided the fit."


def _tests(contents: Contents) -> Iterator[str]:
    if not (design := contents.comparison):
        return
    gates, (baseline, *others) = contents.study.gates, design.levels or ()
    whole = "of its parent, if it has one, or else of" if gates and gates.parents else "of"
    contrast = f"{design.group} {series(others)} against {baseline}"
    if design.trend:
        contrast = f"{design.group} from {baseline} to {others[-1]}"
    linear = design.method == "linear"
    yield (
        f"Each population's share {whole} all cells{' (on the logit scale)' * linear}, and its "
        f"median of {series(contents.study.compared)} in each sample, were compared across "
        f"samples ({contrast}) by {design.description}."
    )
    if linear:
        yield "A test with an outlying sample was repeated without it, and the weaker result kept."
    yield (
        "Two-sided p-values were adjusted by the Benjamini-Hochberg method, separately for shares "
        f"and for medians{', and for cell types and for clusters' * bool(gates)}; an adjusted p of "
        f"{ALPHA:g} or less was taken as significant."
    )
    if gates:
        pooled = ", and with common thresholds for all samples"
        yield (
            "Significant results for cell types were checked on the confidently labelled cells "
            "alone, with shares weighted by probability"
            f"{pooled * ('pooled_changes' in contents.tables)}."
        )
