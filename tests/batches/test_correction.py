"""Batch correction, on simulated cells whose true values are known."""

import pickle

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import cytarium as cy

MARKERS = list("ABCDEF")
# Five types, high and low in the markers.
CENTRES = 0.5 + 3 * np.array(
    [
        [1, 1, 0, 0, 0, 1],
        [1, 0, 1, 0, 0, 0],
        [0, 0, 0, 1, 0, 1],
        [0, 0, 0, 0, 1, 0],
        [0, 1, 1, 1, 1, 0],
    ]
)
EVEN = (1, 1, 1, 1, 1)
GAINS = np.exp([0.5, -0.4, 0.3, 0.6, -0.5, 0.2])


def sample(batch, power, seed, mix=EVEN, cells=2500, raised=0.0, **labels):
    """One sample, with gains to a `power` on its intensities. Type 1 has `raised` more of F."""
    rng = np.random.default_rng(seed)
    kinds = rng.choice(5, cells, p=np.divide(mix, sum(mix)))
    true = CENTRES[kinds] + rng.normal(0, 0.35, (cells, 6))
    true[kinds == 1, 5] += raised
    frame = pl.DataFrame(np.arcsinh(np.sinh(true) * GAINS**power), MARKERS)
    labels = {name: pl.lit(value, pl.String) for name, value in labels.items()}
    return frame.with_columns(batch=pl.lit(batch), kind=kinds, true=true, **labels)


def error(cells):
    return np.abs(cells[MARKERS].to_numpy() - cells["true"].to_numpy()).mean()


def corrected(*samples, **options):
    cells = pl.concat(samples)
    return cy.BatchCorrection.fit(cells, MARKERS, **options).apply(cells)


@pytest.fixture(scope="module")
def cells():
    parts = sample("a", 1, 0, (6, 1, 1, 2, 1)), sample("b", -1, 1, (1, 4, 2, 1, 1))
    return pl.concat(parts).sample(fraction=1, shuffle=True, seed=0)


@pytest.fixture(scope="module")
def correction(cells):
    return cy.BatchCorrection.fit(cells, MARKERS, batch="batch")


def test_gains_go_and_frequencies_stay(cells, correction):
    after = correction.apply(cells)
    assert error(cells) > 0.25
    assert error(after) < 0.05
    nearest = np.square(after[MARKERS].to_numpy()[:, None] - CENTRES).sum(axis=2).argmin(axis=1)
    assert (nearest == cells["kind"].to_numpy()).all()
    assert after.columns == cells.columns
    assert_frame_equal(after.drop(MARKERS), cells.drop(MARKERS))


def test_without_a_batch_effect_little_moves():
    assert error(corrected(sample("a", 0, 0, (8, 1, 1, 1, 1)), sample("b", 0, 1))) < 0.02
    assert error(corrected(sample("a", 0, 0))) < 1e-6


def test_a_type_that_one_batch_lacks_stays_itself():
    after = corrected(sample("a", 1, 0, (1, 1, 1, 1, 0)), sample("b", -1, 1))
    assert error(after.filter(kind=4)) < 0.06


@pytest.mark.parametrize("raised", [0.4, 1.5])
def test_a_marker_differs_between_unevenly_spread_groups(raised):
    after = corrected(
        sample("a", 1, 0, cells=6000, arm="control"),
        sample("a", 1, 1, cells=700, raised=raised, arm="treated"),
        sample("b", -1, 2, cells=700, arm="control"),
        sample("b", -1, 3, cells=6000, raised=raised, arm="treated"),
        group="arm",
    ).filter(kind=1)
    control, treated = (after.filter(arm=arm)["F"].mean() for arm in ("control", "treated"))
    assert treated - control == pytest.approx(raised, abs=0.06)


def test_a_confounded_batch_is_refused_unless_anchors_link_it():
    study = [sample("a", 1, 0, arm="control"), sample("b", -1, 1, raised=1, arm="treated")]
    with pytest.raises(ValueError, match="'batch' is confounded with 'arm': 'treated' ran only"):
        corrected(*study, group="arm")
    anchors = [sample("a", 1, 2, arm=None), sample("b", -1, 3, arm=None)]
    with pytest.raises(ValueError, match="confounded"):
        corrected(*study, *anchors, group="arm")
    after = corrected(*study, *anchors, group="arm", anchors=pl.col("arm").is_null())
    assert error(after) < 0.025
    assert error(after.filter(kind=1, arm="treated")) < 0.035


def test_a_later_batch_joins_and_the_others_stay(cells, correction):
    later = sample("c", 1.5, 2, (1, 1, 1, 1, 5))
    both = correction.apply(pl.concat([cells, later]))
    assert_frame_equal(both.head(len(cells)), correction.apply(cells), check_exact=True)
    assert error(both.tail(len(later))) < 0.05
    assert correction.batches == ("a", "b")
    assert correction.extend(later).batches == ("a", "b", "c")
    with pytest.raises(ValueError, match="does not know 'batch' 'c'"):
        later.select(correction.expr())
    with pytest.raises(ValueError, match="another scale"):
        correction.extend(later.with_columns(pl.col(MARKERS).sinh() * 150))


def test_a_saved_model_finds_the_anchors_of_a_later_batch(tmp_path):
    cells = pl.concat([sample("a", 1, 0, donor="x"), sample("b", -1, 1, donor="x")])
    cy.BatchCorrection.fit(cells, MARKERS, anchors=pl.col("donor") == "x").save(tmp_path / "m")
    correction = cy.load(tmp_path / "m")
    patient = sample("c", 1, 3, raised=0.6, donor="y")
    after = correction.apply(pl.concat([sample("c", 1, 2, donor="x"), patient]))
    assert error(after.filter(donor="y", kind=1)) < 0.04
    with pytest.raises(ValueError, match="No cell of 'batch' 'c' is an anchor"):
        correction.apply(patient)


def test_every_way_gives_the_same_cells(cells, correction, tmp_path):
    want = correction.apply(cells)
    cells.write_parquet(tmp_path / "cells.parquet", row_group_size=700)
    lazy = pl.scan_parquet(tmp_path / "cells.parquet")
    correction.save(tmp_path / "model")
    for model in (
        cy.BatchCorrection.fit(lazy, MARKERS),
        cy.BatchCorrection.load(tmp_path / "model"),
        pickle.loads(pickle.dumps(correction)),
    ):
        assert_frame_equal(model.apply(lazy).collect(), want, check_exact=True)
    assert_frame_equal(cells.select(correction.expr().struct.unnest()), want[MARKERS])
    as_enum = cells.cast({"batch": pl.Enum(["b", "a"])})
    assert_frame_equal(correction.apply(as_enum)[MARKERS], want[MARKERS])
    assert_frame_equal(correction.apply(cells.head(0)), want.head(0))
    with pytest.raises(AttributeError):
        correction.batch = "kind"


def test_it_is_smooth_between_populations_and_bounded_beyond_them():
    # One type moves on its own, which no curve can undo.
    moved = sample("b", -1, 1).with_columns(pl.col("F") + 0.8 * (pl.col("kind") == 1))
    correction = cy.BatchCorrection.fit(pl.concat([sample("a", 1, 0), moved]), MARKERS)

    def apply(values):
        frame = pl.DataFrame(values, MARKERS).with_columns(batch=pl.lit("b"))
        return correction.apply(frame)[MARKERS].to_numpy()

    for other in (0, 2, 3, 4):
        path = np.linspace(CENTRES[1], CENTRES[other], 400)
        stretch = np.linalg.norm(np.diff(apply(path), axis=0), axis=1) / np.linalg.norm(
            path[1] - path[0]
        )
        assert 0.5 < stretch.min() <= stretch.max() < 2
    far = np.tile(CENTRES, (100, 1))
    far[:5, 0] = -1e4, -30, 30, 100, 1e4
    assert np.abs(apply(far) - far).max() < 1.5


def test_shifts_are_the_mean_changes(cells, correction):
    change = correction.apply(cells)[MARKERS] - cells[MARKERS]
    want = [change.filter(cells["batch"] == name).mean().row(0) for name in "ab"]
    np.testing.assert_allclose(correction.shifts()["shift"], np.ravel(want), atol=0.03)


def test_flat_markers_wild_values_and_tiny_batches_do_no_harm(cells):
    wild = pl.when(pl.int_range(pl.len()) == 7).then(1e30).otherwise("A").alias("A")
    odd = pl.concat([cells.with_columns(wild), sample("c", 0, 2, cells=1)]).with_columns(flat=2.0)
    after = cy.BatchCorrection.fit(odd, [*MARKERS, "flat"]).apply(odd)
    assert error(after.slice(8)) < 0.06
    np.testing.assert_allclose(after["flat"], 2, atol=1e-3)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({}, {"batch": "plate"}, "no column 'plate'"),
        ({}, {"group": "arm"}, "no column 'arm'"),
        ({}, {"batch": "A"}, "Take it out of `markers`"),
        ({}, {"anchors": "donor == x"}, "must be a condition"),
        ({}, {"anchors": pl.col("donor") == "x"}, "cannot be applied"),
        ({}, {"anchors": pl.col("batch") == "a"}, "'b' is an anchor"),
        ({"batch": pl.lit(None, pl.String)}, {}, "has nulls"),
        ({"B": float("nan")}, {}, "'B' in"),
    ],
)
def test_bad_input_is_named(cells, change, options, message):
    with pytest.raises(ValueError, match=message):
        cy.BatchCorrection.fit(cells.with_columns(**change), MARKERS, **options)
