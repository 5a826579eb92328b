import io
import pickle
import subprocess
import sys

import matplotlib as mpl
import numpy as np
import polars as pl
import pytest
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.text import Text
from numpy.testing import assert_allclose

import cytarium as cy
from cytarium import plot
from cytarium.plot import colors

pytestmark = pytest.mark.filterwarnings("error")
DESIGN = {"group": "condition", "levels": ("control", "treated"), "pair": "patient"}
ODD = "_a $x^$ b"


@pytest.fixture(scope="module")
def cells():
    """A cohort with type i around (i % 4, i // 4), and text that matplotlib would interpret."""
    frame = cy.datasets.simulate(90_000, 8)
    place = pl.col("label").rank("dense") - 1
    x, y = np.random.default_rng(0).uniform(-0.3, 0.3, (2, len(frame)))
    return frame.with_columns(
        pl.col("label").replace("Basophil", ODD),
        embed_x=place % 4 + pl.Series(x),
        embed_y=place // 4 + pl.Series(y),
        **{ODD: pl.col("pS6")},
    )


def marker_tests(data):
    return cy.compare_markers(data, "label", ["CD3", ODD], **DESIGN)


PICTURES = {
    "labels": lambda d: plot.embedding(d, "label"),
    "marker": lambda d: plot.embedding(d, ODD),
    "markers": lambda d: plot.markers(d, ["CD3", ODD]),
    "densities": lambda d: plot.densities(d, "label", levels=["NK", ODD]),
    "significance": lambda d: plot.significance(d, marker_tests(d), marker=ODD),
    "heatmap": lambda d: plot.heatmap(d, "label", ["CD3", ODD]),
    "abundance": lambda d: plot.abundance(d, "label", populations=["NK", ODD], **DESIGN),
    "medians": lambda d: plot.medians(d, "label", ODD, tests=marker_tests(d), **DESIGN),
    "grid": lambda d: plot.differences(marker_tests(d)),
    "bars": lambda d: plot.differences(cy.compare(d, "label", **DESIGN)),
    "reliability": lambda d: plot.reliability({ODD: cy.quality.neighborhoods(d, "label", k=9)}),
}


def pixels(figure):
    raw = io.BytesIO()
    figure.savefig(raw, format="raw", dpi=80)
    return raw.getvalue()


def texts(figure):
    return [text.get_text() for text in figure.findobj(Text) if text.get_text()]


def color_at(axes, x, y):
    """The mean colour of the drawn pixels around a point, from 0 to 1."""
    image = axes.images[0]
    left, right, bottom, top = image.get_extent()
    rgb = np.asarray(image.get_array())[..., :3] / 255
    row = int((y - bottom) / (top - bottom) * len(rgb))
    column = int((x - left) / (right - left) * len(rgb))
    return rgb[row - 3 : row + 4, column - 3 : column + 4].mean(axis=(0, 1))


def centre(cells, label):
    return cells.filter(label=label).select("embed_x", "embed_y").mean().row(0)


@pytest.mark.parametrize("name", PICTURES)
def test_lazy_equals_eager_and_text_stays_text_and_settings_stay(name, cells, tmp_path):
    settings = mpl.rcParams.copy()
    cells.write_parquet(tmp_path / "cells.parquet", row_group_size=7001)
    figure = PICTURES[name](cells)
    assert isinstance(figure, Figure)
    assert pixels(figure) == pixels(PICTURES[name](pl.scan_parquet(tmp_path / "cells.parquet")))
    assert any(ODD in text for text in texts(figure))
    assert mpl.rcParams == settings


def test_a_notebook_can_show_a_figure_without_pyplot():
    code = (
        "import sys, cytarium as cy\n"
        "figure = cy.plot.embedding(cy.datasets.simulate(500), x='CD3', y='CD4')\n"
        "assert figure._repr_png_().startswith(b'\\x89PNG')\n"
        "assert not {'matplotlib.pyplot', 'scipy'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_figures_pickle_and_save_as_vector_files(cells, tmp_path):
    figure = pickle.loads(pickle.dumps(plot.embedding(cells, "label")))
    for suffix in ("pdf", "svg"):
        figure.savefig(path := tmp_path / f"cells.{suffix}")
        assert 10_000 < path.stat().st_size < 2_000_000


def test_cells_have_their_legend_s_colour_and_their_name(cells):
    cells = cells.with_columns(pl.col("label").replace("Monocyte", None))
    figure = plot.embedding(cells, "label")
    (axes,), (legend,) = figure.axes, figure.legends
    keyed = {
        text.get_text(): to_rgb(dot.get_color())
        for text, dot in zip(legend.texts, legend.legend_handles, strict=True)
    }
    assert keyed["Unassigned"] == to_rgb(colors.GREY)
    for name in ("B", "NK", "Naive CD4 T"):
        assert_allclose(color_at(axes, *centre(cells, name)), keyed[name], atol=0.15)
    assert len(axes.texts) == 11
    for text in axes.texts:
        assert_allclose(text.get_position(), centre(cells, text.get_text()), atol=0.35)


def test_a_cluster_keeps_its_colour_when_others_are_filtered_out():
    assert_allclose(
        colors.label_colors(pl.Series([3])), colors.label_colors(pl.Series(range(5)))[3:4]
    )


def test_the_first_colours_stay_apart_with_red_green_blindness():
    # Machado, Oliveira and Fernandes's matrices for full protanopia and deuteranopia.
    protan = [[0.152, 1.053, -0.205], [0.115, 0.786, 0.099], [-0.004, -0.048, 1.052]]
    deutan = [[0.367, 0.861, -0.228], [0.280, 0.673, 0.047], [-0.012, 0.043, 0.969]]
    for shades in (colors.PALETTE[:12], (*colors.LOWER, colors.GREY, *colors.HIGHER)):
        linear = np.array([to_rgb(color) for color in shades]) ** 2.2
        for sight in (np.eye(3), protan, deutan):
            seen = np.clip(linear @ np.transpose(sight), 0, 1) ** (1 / 2.2)
            gaps = np.linalg.norm(seen[:, None] - seen, axis=2)
            assert gaps[np.triu_indices(len(shades), 1)].min() > 0.12


def test_markers_are_bright_where_they_are_high(cells):
    axes = plot.embedding(cells, "CD19").axes[0]
    high, low = (color_at(axes, *centre(cells, name)) for name in ("B", "Naive CD4 T"))
    assert high[1] > 0.7 > 0.3 > low[1]


def test_significance_colours_the_planted_changes(cells):
    tests = cy.compare(cells, "label", **DESIGN, method="ranks")
    from_csv = pl.read_csv(io.StringIO(tests.reverse().write_csv()))
    figure = plot.significance(cells.cast({"label": pl.Categorical}), from_csv, alpha=0.01)
    (axes,) = figure.axes
    expected = {"NK": colors.HIGHER[0], "Monocyte": colors.LOWER[0], "B": colors.GREY}
    for name, color in expected.items():
        assert_allclose(color_at(axes, *centre(cells, name)), to_rgb(color), atol=0.1)
    assert sorted(text.get_text().split(":")[0] for text in axes.texts) == ["Monocyte", "NK"]
    assert "treated against control" in axes.get_title()


def test_every_level_of_a_dose_is_drawn_with_its_own_test(cells):
    doses = ["0", "0.005", "0.05", "0.5"]
    dose = (pl.col("sample").rank("dense") % 4).replace_strict(dict(enumerate(doses)))
    cells, parents = cells.with_columns(dose=dose), {"NK": "Lymphocyte", "B": "Lymphocyte"}
    design = {"group": "dose", "levels": doses, "unit": "sample", "parents": parents}
    tests = cy.compare(cells, "label", **design)
    titles = [axes.get_title() for axes in plot.significance(cells, tests).axes]
    assert titles == [f"Abundance: {dose} against 0" for dose in doses[1:]]
    assert len(plot.differences(tests).axes) == 3

    shown = {"group": "dose", "parents": parents, "populations": ["NK"]}
    (axes,) = plot.abundance(cells, "label", tests=tests, **shown).axes
    assert " ".join(axes.get_title().split()) == "NK (of Lymphocyte)"
    written = [(text.get_position()[0], float(text.get_text())) for text in axes.texts]
    assert_allclose(written, list(enumerate(tests.filter(label="NK")["p_adjusted"], 1)), rtol=0.05)
    trend = cy.compare(cells, "label", trend="steps", **design)
    legend = plot.abundance(cells, "label", tests=trend, **shown).legends[0]
    assert [text.get_text() for text in legend.get_texts()] == doses

    shifts = cy.compare_markers(cells, "label", ["pS6", "CD3"], **design)
    columns = [text.get_text() for text in plot.differences(shifts).axes[0].get_xticklabels()]
    assert columns == [f"{marker}: {dose}" for marker in ("pS6", "CD3") for dose in doses[1:]]
    assert len(plot.medians(cells, "label", "pS6", tests=shifts, **shown).axes[0].texts) == 3


def test_densities_share_their_axes_and_ignore_depth(cells):
    few = cells.head(3000)
    days = [few.with_columns(day=pl.lit(day)) for day in ("day10", "day10", "day2")]
    first, second = plot.densities(pl.concat(days), "day").axes[:2]
    assert (first.get_title(), second.get_title()) == ("day2", "day10")
    assert first.axis() == second.axis()
    assert first.collections
    assert (first.images[0].get_array() == second.images[0].get_array()).all()


def test_strays_and_cells_without_a_place_are_counted_but_do_not_shrink_the_picture(cells):
    odd = cells.head(3).with_columns(embed_x=pl.Series([1e6, None, None]))
    axes = plot.embedding(pl.concat([cells, odd])).axes[0]
    assert axes.get_xlim()[1] < 4
    assert axes.texts[0].get_text() == "3 of 90,003 cells not shown"


@pytest.mark.parametrize("color", [None, "label", "CD3", "flag", "node"])
@pytest.mark.parametrize("count", [1, 300])
def test_cells_at_one_point_can_be_drawn(cells, color, count):
    same = cells.head(count).with_columns(embed_x=2.0, embed_y=0.0, CD3=1.0, flag=True)
    axes = plot.embedding(same.with_row_index("node"), color).axes[0]
    assert color_at(axes, 2, 0).min() < 0.9


def test_heatmap_rows_hold_their_own_medians(cells):
    markers = ["CD3", "CD19", "CD14"]
    table = cy.medians(cells, markers, by="label")
    for axes in (
        plot.heatmap(cells, "label", markers).axes[0],
        plot.heatmap(table, "label", markers, counts="count", tree=False).axes[0],
    ):
        for tick, row in zip(axes.get_yticklabels(), axes.images[0].get_array(), strict=True):
            want = cells.filter(label=tick.get_text()).select(markers).median().row(0)
            assert_allclose(row, want, atol=1e-6)


def test_lines_join_each_patient_s_own_values(cells):
    keep = ["patient", "condition"]
    table = cy.abundance(cells, "label", keep=keep)
    axes = plot.abundance(table, "label", populations=["NK"], counts="count", **DESIGN).axes[0]
    lines = np.array(axes.collections[0].get_segments())
    assert_allclose(lines[..., 1].ravel(), table.filter(label="NK").sort(keep)["percent"])

    axes = plot.medians(cells, "label", "pS6", populations=["B"], **DESIGN).axes[0]
    want = cells.filter(label="B").group_by(keep).agg(pl.col("pS6").median()).sort(keep)["pS6"]
    assert_allclose(np.array(axes.collections[0].get_segments())[..., 1].ravel(), want, 1e-6)


def test_the_overview_peaks_at_the_planted_shift(cells):
    axes = plot.differences(marker_tests(cells)).axes[0]
    row, column = np.unravel_index(axes.images[0].get_array().argmax(), (12, 2))
    assert axes.get_yticklabels()[row].get_text() == "B"
    assert axes.get_xticklabels()[column].get_text() == ODD
    assert [column, row] in axes.collections[0].get_offsets().tolist()


def test_reliability_is_the_share_of_cells_with_at_least_each_value():
    scores = pl.DataFrame({"purity": [1, 0.5, 1, 1], "entropy": [0.0, 1, 0, 0]}, strict=False)
    curve = plot.reliability(scores).axes[0].lines[0].get_xydata()
    assert curve.tolist() == [[0, 1], [0.5, 1], [1, 0.75], [1, 0]]


@pytest.mark.parametrize(
    ("picture", "message"),
    [
        (lambda d: plot.embedding(d.drop("embed_x")), "som.embed"),
        (lambda d: plot.embedding(d, "lable"), "closest are 'label'"),
        (lambda d: plot.embedding(d.clear()), "no cell to draw"),
        (lambda d: plot.embedding(d.with_columns(CD3=float("nan")), "CD3"), "'CD3' in 90,000"),
        (lambda d: plot.embedding(d.with_columns(CD3=pl.lit(None, float)), "CD3"), "no cell"),
        (lambda d: plot.embedding(np.zeros((5, 2))), "polars frame"),
        (lambda d: plot.densities(d, "CD3"), "1 to 200"),
        (lambda d: plot.heatmap(d, "CD3", "CD4"), "1 to 10,000 rows"),
        (lambda d: plot.heatmap(cy.medians(d, "CD3", by="label"), "label", "CD3"), "counts="),
        (lambda d: plot.significance(d, d), "result of `compare`"),
        (lambda d: plot.significance(d, marker_tests(d)), "`marker` must be one of"),
        (lambda d: plot.abundance(d, "label", group="condition", levels=["x"]), "'control'"),
    ],
)
def test_bad_input_is_named(cells, picture, message):
    with pytest.raises(ValueError, match=message):
        picture(cells)


def test_a_rare_label_shows_on_top_of_a_common_one():
    x, y = np.random.default_rng(1).uniform(-1, 1, (2, 100_000))
    rare = (np.hypot(x, y) < 0.1) & (np.arange(len(x)) % 3 == 0)
    axes = plot.embedding(pl.DataFrame({"embed_x": x, "embed_y": y, "rare": rare}), "rare").axes[0]
    common, mixed = color_at(axes, 0.5, 0.5), color_at(axes, 0, 0)
    assert np.abs(mixed - to_rgb(colors.PALETTE[1])).sum() < np.abs(mixed - common).sum()


def test_real_stimulation_raises_ps6_most_in_b_cells(data_dir):
    folder = data_dir / "bcrxl"
    with pytest.warns(cy.FcsWarning):
        cells = cy.read_fcs(
            folder / "*.fcs", samples=folder / "samples.csv", panel=folder / "panel.csv"
        )
    kind = pl.when(pl.col("CD3") > 2).then(pl.lit("T")).when(pl.col("CD20") > 3).then(pl.lit("B"))
    design = {**DESIGN, "levels": ("Reference", "BCR-XL")}
    tests = cy.compare_markers(cells.with_columns(kind=kind), "kind", ["pS6", "pStat5"], **design)
    kind, marker, p = tests.sort("difference").select("kind", "marker", "p_higher").row(-1)
    assert (kind, marker, p < 1e-6) == ("B", "pS6", True)
    assert plot.differences(tests).axes[0].images[0].get_array()[0, 0] > 2
