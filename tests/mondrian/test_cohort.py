"""The hierarchical model."""

import pickle

import numpy as np
import polars as pl
import pytest
from gating_cases import accuracy, blobs, share, table

import cytarium as cy

CENTRES = [(3, 0, 3), (3, 0, 0), (0, 3, 0), (0, 0, 3)]
SAMPLE = pl.col("sample")
ROWS = table(a=(1, -1, 1), b=(1, -1, -1), c=(-1, 1, 0), d=(-1, -1, 1))


def sample(name, sizes, seed, drift=1.0, spread=0.45):
    rng = np.random.default_rng(seed)
    cells = blobs(CENTRES, sizes, spread, seed)
    moves = (pl.col(m) * rng.lognormal(0, 0.1 * drift) + rng.normal(0, 0.7 * drift) for m in "ABC")
    label = pl.col("blob").replace_strict(range(4), ROWS["type"])
    return cells.with_columns(*moves, sample=pl.lit(name), label=label)


@pytest.fixture(scope="module")
def cohort():
    parts = [sample(f"s{i}", [500, 300, 150, 50], i) for i in range(6)]
    parts += [
        sample("small", [15, 10, 4, 1], 6),
        sample("lacking", [500, 300, 0, 50], 7),
        sample("changed", [50, 50, 800, 100], 8),
    ]
    cells = pl.concat(parts)
    return cells, cy.Mondrian.fit(cells, ROWS, by="sample", chains=10)


def test_drift_is_undone_in_every_sample(cohort):
    cells, gates = cohort
    result = gates.predict(cells)
    assert min(map(accuracy, result.partition_by("sample"))) > 0.96
    assert accuracy(result) > 0.99 > 0.98 > accuracy(cy.Mondrian.fit(cells, ROWS).predict(cells))
    assert gates.agreement(cells, sample="s2").head(4)["agreement"].min() > 0.95


def test_a_change_in_abundance_is_kept_and_a_missing_type_stays_missing(cohort):
    cells, gates = cohort
    of_c = dict(gates.proportions(cells).filter(cell_type="c")["sample", "percent"].rows())
    assert of_c["changed"] == pytest.approx(80, abs=1) and of_c["s0"] == pytest.approx(15, abs=1)
    assert of_c["lacking"] < 0.3


def test_row_order_and_interface_do_not_matter(cohort, tmp_path):
    cells, gates = cohort
    result = gates.predict(cells)
    order = np.random.default_rng(0).permutation(len(cells))
    assert gates.predict(cells[order].lazy()).collect(engine="streaming").equals(result[order])
    coded = cells.cast({"sample": pl.Categorical}).with_columns(gates.expr()).unnest("gates")
    assert coded["cell_type"].equals(result["cell_type"])
    gates.save(tmp_path / "gates.npz")
    for copy in (cy.load(tmp_path / "gates.npz"), pickle.loads(pickle.dumps(gates))):
        assert copy.predict(cells).equals(result) and copy.sample_cuts.equals(gates.sample_cuts)


def test_a_new_sample_is_adapted_and_the_cohort_stays(cohort):
    cells, gates = cohort
    new = sample("new", [100, 400, 100, 100], 20, drift=1.5)
    both = pl.concat([cells, new])
    adapted = gates.adapt(both)
    assert adapted.samples == [*gates.samples, "new"] and "new" not in gates.samples
    assert adapted.predict(cells).equals(gates.predict(cells))
    assert gates.predict(new).equals(adapted.predict(new)) and accuracy(gates.predict(new)) > 0.99
    renamed = new.with_columns(sample=pl.lit("s0"))
    assert accuracy(gates.predict(renamed)) > 0.99
    assert gates.predict(renamed).equals(gates.adapt(renamed, again=True).predict(renamed))
    assert gates.adapt(cells.filter(blob=3)) is gates and gates.adapt(cells.lazy()) is gates
    with pytest.raises(ValueError, match=r"no sample 'new'.*adapt"):
        new.select(gates.expr())
    with pytest.raises(ValueError, match="needs the column 'sample'"):
        gates.predict(new.drop("sample"))
    with pytest.raises(ValueError, match="another scale"):
        gates.adapt(new.with_columns(pl.col("A", "B", "C").sinh() * 500))


def test_the_sample_whose_cuts_are_far_is_listed():
    cells = pl.concat(sample(f"s{i}", 150, i, drift=0.1) for i in range(8))
    cells = cells.with_columns(pl.col("A") + 1.5 * (pl.col("sample") == "s3"))
    gates = cy.Mondrian.fit(cells, ROWS, by="sample", chains=10)
    assert gates.outliers["sample", "marker"].rows() == [("s3", "A")]
    assert accuracy(gates.predict(cells)) > 0.99


def test_a_pin_holds_in_every_sample(cohort):
    cells = cohort[0].filter(pl.col("sample") < "s3")
    gates = cy.Mondrian.fit(cells, ROWS, by="sample", chains=5, cuts={"B": 1.5})
    assert set(gates.sample_cuts.filter(marker="B")["position"]) <= {1.5}
    assert gates.predict(cells).filter(cell_type="c")["B"].min() >= 1.5


def test_a_pin_for_one_sample_leaves_the_others(cohort):
    cells, free = cohort
    pin = free.sample_cuts.filter(sample="s1", marker="A")["position"].mean() + 1.2
    gates = cy.Mondrian.fit(cells, ROWS, by="sample", chains=10, cuts={"A": {"s1": pin}})
    assert set(gates.sample_cuts.filter(sample="s1", marker="A")["position"]) == {pin}
    own, others = (gates.predict(cells.filter(f)) for f in (SAMPLE == "s1", SAMPLE != "s1"))
    named = own.drop_nulls("cell_type")
    assert (named["cell_type"].is_in(["a", "b"]) == (named["A"] >= pin)).all()
    assert accuracy(others) > 0.99


def test_a_sample_of_unlisted_cells_is_not_shifted_into_a_type():
    parts = [sample(f"s{i}", [500, 300, 150, 50], i, drift=0.1) for i in range(5)]
    blank = blobs([(0, 0, 0)], 800, 0.45).with_columns(sample=pl.lit("blank"))
    cells = pl.concat([*parts, blank], how="diagonal")
    result = cy.Mondrian.fit(cells, ROWS, by="sample").predict(cells).filter(SAMPLE == "blank")
    assert result["cell_type"].is_null().mean() > 0.95


@pytest.mark.parametrize(("shifts", "count"), [((0, 0.5, -0.5), 6), ((0,), 260)])
def test_controls_hold_under_drift_and_among_many_samples(shifts, count):
    def part(index):
        sizes = np.array([20, 0 if index % 2 and index < 6 else 4, 6]) * 600 // count
        cells = blobs([(4, 0), (4, 2.2), (0, 0)], sizes, 0.4, index)
        return cells.with_columns(pl.col("B") + shifts[index // 2 % len(shifts)], sample=index)

    cells, controls = pl.concat(map(part, range(count))), {"B": SAMPLE.is_in([1, 3, 5])}
    rows = table(resting=(1, -1), active=(1, 1), other=(-1, 0))
    result = cy.Mondrian.fit(cells, rows, by="sample", controls=controls).predict(cells)
    assert share(result, 0, "resting") > 0.97 and share(result, 1, "active") > 0.97


def test_the_pooled_model_gives_every_sample_the_cohorts_cuts(cohort):
    cells, gates = cohort
    pooled = gates.pooled()
    assert pooled.by is None and pooled.cuts.equals(gates.cuts)
    assert 0.7 < accuracy(pooled.predict(cells.drop("sample"))) < accuracy(gates.predict(cells))


@pytest.mark.parametrize("spread", [0.45, 0.7])
def test_intervals_cover_the_true_proportions(spread):
    rng = np.random.default_rng(1)
    truths = rng.dirichlet([10, 6, 3, 1], 50)
    sizes = [rng.multinomial(rng.integers(200, 2000), truth) for truth in truths]
    cells = pl.concat(sample(i, size, i, 0.4, spread) for i, size in enumerate(sizes))
    gates = cy.Mondrian.fit(cells, ROWS, by="sample", chains=5)
    found = gates.proportions(cells.lazy()).drop_nulls("cell_type")
    truth = pl.Series(100 * truths.ravel())
    assert ((found["lower"] <= truth) & (truth <= found["upper"])).mean() > 0.91
    assert (found["upper"] - found["lower"]).mean() < 12 * spread + 1
    counts = cy.abundance(gates.predict(cells), "cell_type").drop_nulls("cell_type")
    assert counts.sort("sample", "cell_type")["count"].to_list() == found["count"].to_list()


def test_pictures_show_every_cut_type_and_sample(cohort):
    cells, gates = cohort
    markers = gates.cuts["marker"].n_unique()
    for chosen in (None, "s1"):
        figure = cy.plot.gating_tree(gates, cells.lazy(), sample=chosen)
        drawn = [axes.lines[0].get_xdata()[0] for axes in figure.axes]
        assert drawn == [cut.position for _, cut in gates.tree(chosen).cuts()]
    voters = cy.plot.posterior_cuts(gates, cells, "a", "B").axes[0].collections[0]
    assert len(voters.get_segments()) == gates.posterior_cuts["marker"].is_in(["A", "B"]).sum()
    across = cy.plot.sample_cuts(gates)
    assert [len(axes.collections[0].get_offsets()) for axes in across.axes] == [9] * markers
    shares = cy.plot.proportions(gates.proportions(cells))
    assert [axes.get_title() for axes in shares.axes][3:] == ["d (%)", "Unassigned (%)"]
    types = cy.plot.cell_types(gates.predict(cells), x="A", y="B")
    assert {"a", "d"} <= {text.get_text() for text in types.legends[0].get_texts()}
    overall = cy.plot.proportions(gates.proportions(cells, by=None))
    assert all(figure._repr_png_() for figure in (across, types, overall))


def test_a_new_samples_order_changes_nothing(cohort):
    _, gates = cohort
    new = sample("new", [6000, 4000, 2000, 500], 20)
    assert gates.predict(new.reverse()).reverse().equals(gates.predict(new))


def test_advice_refuses_data_on_another_scale(cohort, lineages):
    for cells, gates in (cohort, lineages[::2]):
        with pytest.raises(ValueError, match="another scale"):
            gates.advise(cells.with_columns(pl.col("A", "B", "C").sinh() * 500))
