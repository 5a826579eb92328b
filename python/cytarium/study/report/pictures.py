"""Which pictures a report has, and what each is drawn from."""

from collections.abc import Iterator, Sized
from dataclasses import replace
from typing import Any

import polars as pl

from cytarium import quality
from cytarium._base.groups import distinct
from cytarium._base.names import unused
from cytarium._base.sampling import choose, take_frame
from cytarium._base.verb import FrameT
from cytarium.batches import Diagnosis
from cytarium.cleanup import Cleanup
from cytarium.io import Cohort
from cytarium.study.comparing import SIGNIFICANT
from cytarium.study.diagnosing import Batches
from cytarium.study.report.contents import Contents, levels_in
from cytarium.study.report.drawing import MAIN, Picture
from cytarium.study.report.findings import findings_of

# With more than these, a picture shows some of them, or is left out.
_MOST_MARKERS, _MOST_SAMPLES, _MOST_POPULATIONS, _LEADING_MARKERS = 64, 48, 48, 3
_MOST_LEVELS, _CLEANED_SAMPLES, _GATED_SAMPLES = 12, 60, 32
# A picture of medians has room for this many groups' dots, with one p-value over each pair or each.
_SLOTS, _SLOTS_WITH_TESTS = 78, 30
_RELIABILITY_CELLS = 100_000
_XY = ("embed_x", "embed_y")


def _picture(name: str, function: str, *operands: Any, remark: str = "", **options: Any) -> Picture:
    return Picture(name, function, operands, options, remark)


def _streamed(name: str, function: str, *operands: Any, **options: Any) -> Picture:
    return replace(_picture(name, function, *operands, **options), streams=True)


def _some(shown: Sized, among: Sized, noun: str, which: str) -> str:
    """Say that a picture leaves some out, if it does."""
    return f"Of {len(among):,} {noun}, these are {len(shown)}: {which}." * (len(shown) < len(among))


def _columns(cells: Any, *names: str) -> Any:
    return cells.select(pl.selectors.by_name(dict.fromkeys(names)))


def _named_clusters(contents: Contents) -> pl.Expr:
    """Give `cluster` its names, as an Enum in which each keeps its number, and so its colour."""
    names = dict(contents.tables["clusters"]["cluster", "cluster_name"].rows())
    every = [names.get(number, f"({number})") for number in range(max(names) + 1)]
    return pl.col("cluster").replace_strict(names, return_dtype=pl.Enum(every))


def pictures(contents: Contents) -> list[Picture]:
    """Return every picture of the report."""
    found = [*of_cells(contents), *_of_cleanup(contents), *_of_gates(contents)]
    found += [*_of_batches(contents), *_of_map(contents)]
    for population in contents.populations if contents.comparison else []:
        found += _of_differences(contents, population)
    return found


def of_cells(contents: Contents) -> Iterator[Picture]:
    """Yield the pictures that need no table, the slowest first."""
    shown, panel, color = contents.shown, contents.study.panel, contents.color
    yield _streamed(MAIN, "embedding", _columns(contents.cells, *_XY, color), color)
    if gates := contents.study.gates:
        yield _picture("tree", "gating_tree", gates, _columns(shown, "sample", *gates.markers))
        typed = _columns(shown, *_XY, "cell_type", "cell_type_probability")
        yield _picture("uncertainty", "cell_types", typed)
    if 1 < len(levels_in(shown, "sample")) <= _MOST_SAMPLES:
        yield _picture("samples", "densities", _columns(shown, *_XY, "sample"))
    for name, every in {"lineage": panel.lineage, "functional": panel.functional}.items():
        if some := every[:_MOST_MARKERS]:
            cells, remark = _columns(shown, *_XY, *some), _some(some, every, "markers", "the first")
            yield _picture(name, "markers", cells, some, contours=False, remark=remark)
    for name, column in {"clusters": "cluster", "labels": contents.labels}.items():
        if column and column != color:
            yield _picture(name, "embedding", _columns(shown, *_XY, column), column)


def _of_map(contents: Contents) -> Iterator[Picture]:
    shown, panel, tables = contents.shown, contents.study.panel, contents.tables
    if 1 < len(tables["sample_quality"]) <= 10_000:
        centres = tables["sample_quality"].filter(pl.col("count") > 0)
        markers = (every := [*panel.lineage, *panel.functional])[:_MOST_MARKERS]
        remark = _some(markers, every, "markers", "the first")
        yield _picture(
            "sample_medians", "heatmap", centres, "sample", markers, counts="count", remark=remark
        )
    mapped = list(contents.study.som.markers)
    clusters = tables["clusters"].with_columns(_named_clusters(contents))
    yield _picture("heatmap", "heatmap", clusters, "cluster", mapped, counts="count")

    columns = distinct(contents.labels, contents.populations)
    drawn = take_frame(shown, [*_XY, *columns], choose(contents.shown_total, _RELIABILITY_CELLS, 0))
    scores = {
        column: quality.neighborhoods(drawn, column, coordinates=_XY, cells=2000)
        for column in columns
        if drawn[column].count() > 1
    }
    if scores:
        yield _picture("reliability", "reliability", scores)


def of_few_samples(cleanup: Cleanup, cohort: Cohort) -> Iterator[Picture]:
    """Yield the pictures of all samples' clean-up, unless their losses must first choose some."""
    names = [name for name in cohort.samples["sample"] if name in cleanup.samples]
    if 0 < len(names) <= _CLEANED_SAMPLES:
        yield from _of_samples(cleanup, cohort, names, "")


def _of_samples(
    cleanup: Cleanup, cohort: Cohort, names: list[str], remark: str
) -> Iterator[Picture]:
    events, gated = _events(cohort, names), cleanup.gates.drop_nulls("gate")
    if cleanup._channels.clocks:
        yield _streamed("time_traces", "time_traces", cleanup, events, samples=names, remark=remark)
    if len(names) > 1 and set(gated.filter(pl.col("step") != "time")["sample"]) & set(names):
        yield _streamed(
            "cleanup_samples", "cleanup_overview", cleanup, events, samples=names, remark=remark
        )


def _events(cohort: Cohort, samples: list[str]) -> pl.LazyFrame:
    files = [file for file in cohort.files if file.samples.keys() & samples]
    return pl.concat([file.scan() for file in files], parallel=False)


def _of_cleanup(contents: Contents) -> Iterator[Picture]:
    if not (cleanup := contents.study.cleanup):
        return
    tables = contents.tables
    kept = (
        tables["cleanup"]
        .filter(artifact="kept")
        .with_columns(rank=pl.col("percent").rank("ordinal"))
    )
    names = kept.filter(pl.col("rank") <= _CLEANED_SAMPLES)["sample"].to_list()
    gated = tables["cleanup_gates"].drop_nulls("gate")
    if len(own := kept.join(gated, "sample", "semi").sort("rank")["sample"]):
        typical = own[(len(own) - 1) // 2]
        events = _events(contents.cohort, [typical])
        yield _streamed("cleanup_gates", "cleanup_gates", cleanup, events, sample=typical)
    remark = _some(names, kept, "samples", "those that lost the most")
    yield from _of_samples(cleanup, contents.cohort, names, remark)
    if (tests := tables.get("cleanup_tests")) is not None:
        counts, options = _by_group(contents, tables["cleanup"], tests)
        yield _picture("cleanup_groups", "abundance", counts, "artifact", counts="count", **options)


def _of_batches(contents: Contents) -> Iterator[Picture]:
    if not (now := contents.batches):
        return
    shares, panel = contents.tables.get("batch_clusters"), contents.study.panel
    columns = distinct(now.corrected, now.diagnosis.group, now.diagnosis.columns["column"])[:3]
    by = distinct(None if shares is None else shares["column"], now.suspects)
    by = [name for name in by if now.diagnosis.samples[name].n_unique() <= _MOST_SAMPLES]
    markers = (every := [*panel.lineage, *panel.functional])[:_MOST_MARKERS]
    for suffix, batches in {"_before": contents.uncorrected, "": now}.items():
        if not batches:
            continue
        if len(batches.diagnosis.samples) > 2:
            known = [name for name in columns if name in batches.diagnosis.samples] or None
            yield _picture(f"sample_map{suffix}", "sample_map", _in_order(batches), known)
        if by and by[0] in batches.cells:
            cells = _columns(batches.cells, by[0], *markers)
            options = {"by": by[0], "remark": _some(markers, every, "markers", "the first")}
            yield _picture(f"histograms{suffix}", "histograms", cells, markers, **options)
    if shares is not None and by and len(own := shares.filter(column=by[0])):
        own = own.select(_named_clusters(contents), "batch", "share", "belongs")
        yield _picture("batch_shares", "batch_shares", own)


def _in_order(batches: Batches) -> Diagnosis:
    """Put the groups in the design's order, which gives them their colours in other pictures."""
    found, design = batches.diagnosis, batches.design
    if not design or design.trend or design.group not in found.samples:
        return found
    groups = found.samples.get_column(design.group).cast(pl.String)
    order = pl.Enum(distinct(map(str, design.levels or ()), groups.drop_nulls()))
    return replace(found, samples=found.samples.with_columns(groups.cast(order)))


def _by_group(
    contents: Contents, table: FrameT, tests: pl.DataFrame | None = None
) -> tuple[FrameT, dict[str, Any]]:
    """Return a table and the options that draw it by group. An interaction crosses its factors."""
    if not (design := contents.comparison):
        return table, {}
    pair = design.pair or (design.unit if design.unit != "sample" else None)
    options = {"group": design.group, "levels": design.levels, "pair": pair}
    if design.interaction is None:
        return table, options | ({} if tests is None else {"tests": tests})
    factors = [pl.selectors.by_name(n).cast(pl.String) for n in (design.interaction, design.group)]
    name = unused(f"{design.interaction}, {design.group}", table.collect_schema())
    table = table.with_columns(pl.concat_str(factors, separator=", ").alias(name))
    crossed = (f"{a}, {b}" for a in design.interaction_levels or () for b in design.levels or ())
    present = set(levels_in(table.lazy(), name))
    return table, options | {"group": name, "levels": [x for x in crossed if x in present]}


def _of_gates(contents: Contents) -> Iterator[Picture]:
    if not (gates := contents.study.gates):
        return
    shown, tables = contents.shown, contents.tables
    types = tables["cell_types"]
    yield _picture(
        "type_heatmap",
        "heatmap",
        types,
        "cell_type",
        gates.markers,
        counts="count",
        total=contents.total,
    )
    if len(tables["sample_quality"]) <= 4 * _MOST_SAMPLES:
        shares = _columns(
            tables["cell_type_abundance"],
            "sample",
            "cell_type",
            "count",
            "percent",
            "lower",
            "upper",
        )
        yield _picture("proportions", "proportions", shares)
    if len(tables["sample_quality"]) < 2 or tables["cuts"].is_empty():
        return
    sheet, options = _by_group(contents, tables["sample_quality"])
    if gates.by is not None:
        yield _picture("sample_cuts", "sample_cuts", gates, sheet, **options)
    names = (every := _outlying_first(contents))[:_GATED_SAMPLES]
    cells, options = _by_group(contents, shown.filter(pl.col("sample").is_in(names)))
    if options:
        del options["pair"]
        present = set(levels_in(cells, options["group"]).cast(pl.String))
        options["levels"] = [level for level in options["levels"] if level in present]
    cells = _columns(cells, *distinct("sample", gates.markers, options.get("group")))
    remark = _some(names, every, "samples", "any outlying ones, and the first of each group")
    yield _picture("cut_histograms", "cut_histograms", gates, cells, remark=remark, **options)


def _outlying_first(contents: Contents) -> list[str]:
    """Order the samples: some whose cuts lie far out, and then one of each group in turn."""
    samples = contents.tables["sample_quality"].filter(pl.col("count") > 0)
    if design := contents.comparison:
        group = pl.selectors.by_name(design.group).as_expr()
        samples = samples.sort(pl.int_range(pl.len()).over(group), maintain_order=True)
    far = contents.tables.get("outlying_samples", samples.clear())["sample"]
    usual = ~pl.col("sample").is_in(far.head(_GATED_SAMPLES // 4).to_list())
    return samples.sort(usual, maintain_order=True)["sample"].to_list()


def _of_differences(contents: Contents, population: str) -> Iterator[Picture]:
    assert contents.comparison is not None
    kinds = ("abundance", "medians", "tests", "marker_tests")
    tables = [contents.tables[f"{population}_{kind}"] for kind in kinds]
    cells = _columns(contents.shown, *_XY, population)
    if population == "cluster":
        named = _named_clusters(contents)
        tables = [table.with_columns(named).drop("cluster_name") for table in tables]
        cells = cells.with_columns(named)
    shares, centres, tests, marker_tests = tables

    def strongest(results: pl.DataFrame, most: int) -> dict[str, Any]:
        order = results.sort("p_value", nulls_last=True, maintain_order=True)[population]
        if len(every := order.unique(maintain_order=True)) <= most:
            return {}
        some = every.drop_nulls().head(most).to_list()
        remark = _some(some, every, "populations", "those with the smallest p-values")
        return {"populations": some, "remark": remark}

    yield _picture(f"{population}_changes", "differences", marker_tests)
    if len(tests.filter(SIGNIFICANT)):
        yield _picture(f"{population}_significance", "significance", cells, tests)
    if population != contents.populations[0]:
        return
    shares, options = _by_group(contents, shares, tests)
    options |= strongest(tests, _MOST_POPULATIONS)
    yield _picture("abundance", "abundance", shares, population, counts="count", **options)
    found = (finding.largest["marker"] for finding in findings_of(contents, headline=True))
    leading = distinct(filter(None, found))
    centres, options = _by_group(contents, centres, marker_tests)
    slots = _SLOTS_WITH_TESTS if marker_tests["compared"].n_unique() > 1 else _SLOTS
    most = max(slots // (min(len(options["levels"]), _MOST_LEVELS) + 1), 3)
    chosen = {"lead": leading[:1], "other_markers": leading[1 : 1 + _LEADING_MARKERS]}
    for name, markers in chosen.items():
        if markers:
            some = options | strongest(marker_tests.filter(pl.col("marker").is_in(markers)), most)
            yield _picture(name, "medians", centres, population, markers, counts="count", **some)
    cells, options = _by_group(contents, contents.shown)
    group, levels = options["group"], options["levels"]
    if len(levels) <= _MOST_LEVELS and set(levels) <= set(levels_in(cells, group).cast(pl.String)):
        yield _picture("groups", "densities", _columns(cells, *_XY, group), group, levels=levels)
