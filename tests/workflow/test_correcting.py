import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import cytarium as cy

DESIGN = {"group": "condition", "levels": ("control", "treated"), "pair": "patient"}


def gap(cells, truth):
    """Return the difference between the batches in the CD3 of naive CD4 T cells."""
    own = cells.join(truth["sample", "Time", "label"], ["sample", "Time"]).filter(
        label="Naive CD4 T"
    )
    return np.ptp(own.group_by("batch").agg(pl.median("CD3"))["CD3"].to_numpy())


def test_a_batch_effect_is_named_unasked_and_corrected_on_request(dirty, quick, tmp_path):
    options = {**dirty.options, **DESIGN, "grid": (12, 12), "clusters": 60}
    options["samples"] = dirty.sheet.rename({"batch": "day"})
    plain, printed = quick(dirty.folder, tmp_path / "plain", **options)
    assert "Note: 'day' explains" in printed
    assert "clusters belong to one 'day' each" in printed
    assert plain.tables["batch_clusters"]["belongs"].any()
    places = plain.tables["sample_map"]
    points = places["map_x", "map_y"].to_numpy()
    nearest = np.linalg.norm(points[:, None] - points, axis=2).argsort(axis=1)[:, 1]
    assert places["day"].gather(nearest).equals(places["day"])
    assert gap(plain.cells.collect().rename({"day": "batch"}), dirty.events) > 0.4

    options |= {"clusters": 12, "table": cy.datasets.marker_table(8)}
    results, printed = quick(dirty.folder, tmp_path / "out", **options, batch="day")
    assert gap(results.cells.collect().rename({"day": "batch"}), dirty.events) < 0.1
    assert not results.tables["batch_clusters"]["belongs"].any()
    found = results.tables["findings"].filter("headline", population="B", marker="pS6")
    assert found["effect"].item() == pytest.approx(2, abs=0.2)
    exported = (results.folder / "gates.xml").read_text()
    assert "after debris" in exported
    assert "CD3" not in exported
    assert "The cell types are not in gates.xml" in printed


@pytest.mark.parametrize("anchor", [None, "role == anchor"])
def test_a_later_batch_is_corrected_without_refitting(dirty, quick, tmp_path, anchor):
    batches = {"P1": "A", "P2": "A", "P3": "A2", "P4": "A2"}
    sheet = dirty.sheet.with_columns(
        batch=pl.col("patient").replace_strict(batches, default="B"),
        role=pl.when(pl.col("patient").is_in(["P1", "P3", "P5"])).then(pl.lit("anchor")),
    )
    first, later = (sorted(dirty.folder.glob(f"P[{some}]_*")) for some in ("1-4", "5-8"))
    options = {
        "samples": sheet,
        "panel": dirty.options["panel"],
        "batch": "batch",
        "anchor": anchor,
    }
    results, _ = quick(first, tmp_path / "out", table=cy.datasets.marker_table(8), **options)
    applied = cy.apply(results.folder, first + later, tmp_path / "all", samples=sheet, log=print)
    cells = applied.cells.collect()
    assert_frame_equal(cells.filter(pl.col("batch") != "B"), results.cells.collect())
    assert gap(cells, dirty.events) < 0.2
    with pytest.warns(cy.FcsWarning, match="sheet"):
        scanned = results.study.scan(later, samples=sheet).collect()
    assert gap(pl.concat([results.cells.collect(), scanned]), dirty.events) < 0.2
    with pytest.raises(ValueError, match="needs 'batch' of each sample"):
        cy.apply(results.folder, later, tmp_path / "bare", log=print)


def test_a_batch_that_is_confounded_with_the_group_is_refused(dirty, quick, tmp_path):
    sheet = dirty.sheet.with_columns(day=pl.format("{} {}", "batch", "condition")).drop("batch")
    options = {**dirty.options, **DESIGN, "samples": sheet}
    with pytest.raises(ValueError, match="'day' is confounded with 'condition'"):
        quick(dirty.folder, tmp_path / "out", **options, batch="day")
    assert not (tmp_path / "out").exists()
    doubts = quick(dirty.folder, tmp_path / "out", **options)[0].tables["findings"]["weakened_by"]
    assert len(doubts)
    assert doubts.str.contains("day is confounded with condition").all()
