"""Which pictures a report has, and what each is drawn from."""

import gc
import io
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from cytarium import quality
from cytarium._base.sampling import choose
from cytarium.study.report.contents import Contents
from cytarium.study.report.fonts import NO_FONT, fonts_with, lacking_characters

# The page scales a wide picture down, so that needs fewer dots to the inch.
_DPI, _LEAST_DPI, _PAGE_PIXELS = 150, 100, 1500
# With more than these, a picture shows the first ones, or is left out.
_MOST_MARKERS, _MOST_SAMPLES, _MOST_POPULATIONS, _LEADING_MARKERS = 64, 48, 48, 3
_RELIABILITY_CELLS = 100_000
_SPECKLED = ("embedding", "markers", "significance", "densities", "cell_types")
_XY = ("embed_x", "embed_y")


class Image(NamedTuple):
    content: bytes
    kind: str
    width: int
    """In CSS pixels."""
    height: int
    vector: bytes = b""
    """The same picture as SVG."""
    notes: tuple[str, ...] = ()
    """What the drawing warned of."""


@dataclass(frozen=True)
class Picture:
    """A call of a function of `cytarium.plot`, which another process can make."""

    name: str
    function: str
    operands: tuple[Any, ...]
    options: dict[str, Any]

    def draw(self) -> Image:
        from matplotlib import rc_context, rcParams

        image, lacking = self._drawn()
        if fonts := fonts_with(lacking):
            with rc_context({"font.family": [*rcParams["font.family"], *fonts]}):
                image, lacking = self._drawn()
        if lacking:
            image = image._replace(notes=(*image.notes, NO_FONT))
        # A figure refers to itself, so its large arrays would wait for a later collection.
        gc.collect(1)
        return image

    def _drawn(self) -> tuple[Image, set[int]]:
        """Return the image, and the characters that its fonts lack."""
        from matplotlib.backends.backend_agg import FigureCanvasAgg
        from PIL.Image import fromarray

        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("ignore")
            warnings.simplefilter("always", UserWarning)
            function = getattr(import_module("cytarium.plot"), self.function)
            figure, file = function(*self.operands, **self.options), io.BytesIO()
            width, height = figure.get_size_inches()
            figure.set_dpi(min(_DPI, max(_PAGE_PIXELS / width, _LEAST_DPI)))
            # `savefig` would draw everything twice.
            (canvas := FigureCanvasAgg(figure)).draw()
            pixels = fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
            vector = _as_svg(figure)
        # A picture of many cells is much smaller as JPEG, and quicker to write.
        kind = "jpeg" if self.function in _SPECKLED and self.name != "main" else "png"
        pixels.save(file, kind, compress_level=3, quality=88, subsampling=0)
        lacking, notes = lacking_characters(str(warning.message) for warning in caught)
        size = round(100 * width), round(100 * height)
        return Image(file.getvalue(), kind, *size, vector, notes), lacking


def _as_svg(figure: Any) -> bytes:
    """Save a figure that has been laid out. Its text stays text, and its cells a bitmap."""
    from matplotlib import rc_context

    for image in (image for axes in figure.axes for image in axes.images):
        image.set_interpolation("none")  # Its own pixels are quicker to pack than resampled ones.
    file = io.BytesIO()
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "cytarium"}):
        figure.set_layout_engine(None)
        figure.savefig(file, format="svg", metadata={"Date": None})
    return file.getvalue()


def _picture(name: str, function: str, *operands: Any, **options: Any) -> Picture:
    return Picture(name, function, operands, options)


def _columns(cells: Any, *names: str) -> Any:
    return cells.select(pl.selectors.by_name(dict.fromkeys(names)))


def _named_clusters(contents: Contents) -> pl.Expr:
    """Give `cluster` its names, as an Enum in which each keeps its number, and so its colour."""
    names = dict(contents.tables["clusters"]["cluster", "cluster_name"].rows())
    every = [names.get(number, f"({number})") for number in range(max(names) + 1)]
    return pl.col("cluster").replace_strict(names, return_dtype=pl.Enum(every))


def pictures(contents: Contents) -> list[Picture]:
    """Return every picture of the report."""
    found = [*_of_map(contents), *_of_gates(contents)]
    for population in contents.populations if contents.comparison else []:
        found += _of_differences(contents, population)
    return found


def _of_map(contents: Contents) -> Iterator[Picture]:
    shown, panel, tables = contents.shown, contents.study.panel, contents.tables
    markers = [*panel.lineage, *panel.functional][:_MOST_MARKERS]
    for name, some in {"lineage": panel.lineage, "functional": panel.functional}.items():
        if some := some[:_MOST_MARKERS]:
            yield _picture(name, "markers", _columns(shown, *_XY, *some), some, contours=False)
    if 1 < (samples := len(tables["sample_quality"])) <= _MOST_SAMPLES:
        yield _picture("samples", "densities", _columns(shown, *_XY, "sample"))
    if 1 < samples <= 10_000:
        centres = tables["sample_quality"].filter(pl.col("count") > 0)
        yield _picture("sample_medians", "heatmap", centres, "sample", markers, counts="count")
    yield _picture(
        "main", "embedding", _columns(contents.cells, *_XY, contents.color), contents.color
    )
    if contents.color != "cluster":
        yield _picture("clusters", "embedding", _columns(shown, *_XY, "cluster"), "cluster")
    if contents.labels and contents.labels != contents.color:
        yield _picture(
            "labels", "embedding", _columns(shown, *_XY, contents.labels), contents.labels
        )
    mapped = list(contents.study.som.markers)
    clusters = tables["clusters"].with_columns(_named_clusters(contents))
    yield _picture("heatmap", "heatmap", clusters, "cluster", mapped, counts="count")

    drawn = shown[choose(len(shown), _RELIABILITY_CELLS, 0)]
    scores = {
        column: quality.neighborhoods(drawn, column, coordinates=_XY, cells=2000)
        for column in [*filter(None, [contents.labels]), *contents.populations]
        if drawn[column].count() > 1
    }
    if scores:
        yield _picture("reliability", "reliability", scores)


def _of_gates(contents: Contents) -> Iterator[Picture]:
    if not (gates := contents.study.gates):
        return
    shown, tables = contents.shown, contents.tables
    yield _picture("tree", "gating_tree", gates, _columns(shown, "sample", *gates.markers))
    typed = _columns(shown, *_XY, "cell_type", "cell_type_probability")
    yield _picture("uncertainty", "cell_types", typed)
    types = tables["cell_types"]
    yield _picture("type_heatmap", "heatmap", types, "cell_type", gates.markers, counts="count")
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
    if gates.by is not None and len(tables["cuts"]):
        yield _picture("sample_cuts", "sample_cuts", gates)


def _of_differences(contents: Contents, population: str) -> Iterator[Picture]:
    assert contents.comparison is not None
    group, levels, pair, *_ = vars(contents.comparison).values()
    kinds = ("abundance", "medians", "tests", "marker_tests")
    tables = [contents.tables[f"{population}_{kind}"] for kind in kinds]
    cells = _columns(contents.shown, *_XY, population)
    if population == "cluster":
        named = _named_clusters(contents)
        tables = [table.with_columns(named).drop("cluster_name") for table in tables]
        cells = cells.with_columns(named)
    shares, centres, tests, marker_tests = tables
    options = {"group": group, "levels": levels, "pair": pair, "counts": "count"}

    def strongest(results: pl.DataFrame) -> dict[str, Any]:
        order = results.sort("p_value", nulls_last=True, maintain_order=True)[population]
        some = order.drop_nulls().unique(maintain_order=True).head(_MOST_POPULATIONS)
        return {"populations": some.to_list()} if order.n_unique() > _MOST_POPULATIONS else {}

    yield _picture(f"{population}_changes", "differences", marker_tests)
    yield _picture(f"{population}_significance", "significance", cells, tests)
    if population != contents.populations[0]:
        return
    options |= strongest(tests)
    yield _picture("abundance", "abundance", shares, population, tests=tests, **options)
    leading = [*dict.fromkeys(f.marker for f in contents.findings(population, of_markers=True))]
    if leading:
        options |= strongest(marker_tests) | {"tests": marker_tests}
        yield _picture("lead", "medians", centres, population, leading[:1], **options)
    if others := leading[1 : 1 + _LEADING_MARKERS]:
        yield _picture("other_markers", "medians", centres, population, others, **options)
    groups = _columns(contents.shown, *_XY, group)
    if set(levels) <= set(groups[group].unique().cast(pl.String)):
        yield _picture("groups", "densities", groups, group, levels=levels)
