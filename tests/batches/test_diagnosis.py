"""Diagnosing batch effects, in simulated studies, and the pictures of that."""

import io

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import cytarium as cy

MARKERS = list("ABCD")


def study(seed, day=0.0, arm=0.0, samples=24, cells=200):
    """Samples that differ by chance, by `day` in marker A and by `arm` in marker B."""
    rng, number = np.random.default_rng(seed), np.arange(samples)
    sheet = pl.DataFrame(
        {
            "sample": [f"s{i}" for i in number],
            "arm": number % 2,
            "day": [f"$day{i}" for i in number // 2 % 3],
            "cage": rng.permutation(number // 2),
            "sex": rng.permutation(number % 2 == 0),
            "age": rng.normal(50, 9, samples),
            "tube": [f"t{i}" for i in number],
        }
    )
    means = rng.normal(0, [0.2, 0.1, 0.1, 0.05], (samples, 4))
    means[:, :2] += np.column_stack([day * (number // 2 % 3), arm * (number % 2)])
    rows = np.repeat(number, cells)
    values = pl.DataFrame(means[rows] + rng.normal(size=(len(rows), 4)), MARKERS)
    return values.hstack(sheet[rows]).with_columns(time=np.arange(len(rows)))


def test_the_column_that_explains_more_than_the_group_is_named():
    cells = study(0, day=0.8, arm=0.4)
    found = cy.batches.diagnose(cells, MARKERS, group="arm")
    assert found.columns.filter("beats_group")["column"].to_list() == ["day"]
    assert set(found.columns["column"]) == {"arm", "day", "cage", "sex", "age"}
    assert found.findings[0].startswith("'day' explains")
    days = found.samples["day"].rank("dense").to_numpy()
    assert abs(np.corrcoef(found.positions[:, 0], days)[0, 1]) > 0.9
    assert_frame_equal(
        cy.batches.diagnose(cells.lazy(), MARKERS, group="arm").columns, found.columns
    )
    assert not cy.batches.diagnose(study(0, day=0.3, arm=2), MARKERS, group="arm").findings


def test_noise_gives_no_finding_and_many_levels_no_advantage():
    tables = [cy.batches.diagnose(study(seed), MARKERS, group="arm").columns for seed in range(40)]
    assert sum(table["beats_group"].any() for table in tables) <= 1
    assert pl.concat(tables).filter(column="cage")["explained"].mean() < 0.1


def test_a_column_that_holds_the_group_is_called_confounded():
    cells = study(1, day=1).with_columns(arm=pl.col("day") == "$day1")
    (finding,) = cy.batches.diagnose(cells, MARKERS, group="arm", columns=["day"]).findings
    assert "cannot be told from" in finding


def test_one_sample_cannot_be_diagnosed():
    with pytest.raises(ValueError, match="two samples"):
        cy.batches.diagnose(study(0).filter(sample="s0"), MARKERS)


def test_a_cluster_belongs_to_a_batch_but_not_through_one_sample_or_its_size():
    counts = {
        "everywhere": [9000, 9000, 9000, 300, 300, 300],
        "first": [900, 800, 700, 1, 0, 0],
        "one sample": [3000, 0, 0, 0, 0, 0],
        "too few": [0, 0, 0, 3, 2, 4],
    }
    rows = [
        (f"s{i}", "ab"[i // 3], name, count)
        for name, row in counts.items()
        for i, count in enumerate(row)
    ]
    table = pl.DataFrame(rows, ["sample", "batch", "cluster", "count"], orient="row")
    found = cy.batches.clusters_by_batch(table, counts="count")
    assert found.filter("belongs").select("cluster", "batch").rows() == [("first", "a")]
    assert found.filter(cluster="everywhere")["share"][0] == pytest.approx(
        1 / (1 + 300 / 304 / (9000 / 9800)), abs=0.002
    )
    (axes,) = cy.plot.batch_shares(found).axes
    assert axes.get_yticklabels()[0].get_text() == "* first"


def test_the_pictures_show_each_sample_and_batch():
    cells = study(0, day=2)
    found = cy.batches.diagnose(cells, MARKERS, group="arm")
    figure = cy.plot.sample_map(found, ["day", "age"])
    np.testing.assert_allclose(figure.axes[0].collections[0].get_offsets(), found.positions)
    figure.savefig(io.BytesIO())
    lines = cy.plot.histograms(cells.lazy(), MARKERS, by="day").axes[0].collections[0]
    peaks = [line[line[:, 1].argmax(), 0] for line in lines.get_segments()]
    np.testing.assert_allclose(peaks, [0, 2, 4], atol=0.6)


def test_one_odd_sample_is_no_finding():
    odd = pl.col("sample") == "s0"
    cells = study(2).with_columns(pl.col("A") + 5 * odd, note=odd)
    assert not cy.batches.diagnose(cells, MARKERS, group="arm").findings
