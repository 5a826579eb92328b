"""Gating public data, with the default settings and no labels."""

import numpy as np
import polars as pl
import pytest
from gating_cases import accuracy
from sklearn.metrics import f1_score

import cytarium as cy

pytestmark = pytest.mark.filterwarnings("ignore::cytarium.FcsWarning")


@pytest.fixture(scope="module")
def load(labelled, data_dir):
    def read(name):
        if (folder := data_dir / "sets" / name).is_dir():
            return pl.read_parquet(folder / "cells.parquet"), pl.read_csv(folder / "table.csv")
        if name != "mouse_flow":
            return labelled(name)[0], pl.read_csv(data_dir / f"{name}_table.csv")
        cells = cy.read_fcs(data_dir / name / "processed.fcs", compensate=False).drop("sample")
        labels = pl.read_csv(data_dir / name / "labels.csv", has_header=False).to_series()
        return cells.with_columns(label=labels), pl.read_csv(data_dir / name / "table.csv")

    return read


def listed(gates, cells):
    return gates.predict(cells).filter(pl.col("label").is_in(gates.cell_types))


def part(result, pattern):
    return result["cell_type"].fill_null("").str.contains(pattern).mean()


def rows(markers, **signs):
    named = [(name, *row) for name, row in signs.items()]
    return pl.DataFrame(named, ["type", *markers.split()], orient="row")


@pytest.mark.parametrize(
    ("name", "least"),
    [
        ("bmmc", 0.957),
        ("aml", 0.975),
        ("mouse_flow", 0.98),
        ("citeseq_studies", 0.92),
        ("euroflow_lst", 0.8),
        ("himc_pbmc", 0.89),
        ("hipc_tcell", 0.89),
        ("ot_activation", 0.88),
        ("spectral_tcell", 0.978),
    ],
)
def test_each_set_is_named_well_without_overconfidence_by_any_seed(load, name, least):
    cells, table = load(name)
    by = "sample" if "sample" in cells.columns else None
    first, second = (
        listed(cy.Mondrian.fit(cells.drop("label"), table, by=by, seed=seed), cells)
        for seed in (0, 1)
    )
    named = first.drop_nulls("cell_type")
    assert min(accuracy(first), accuracy(second)) >= least
    assert named["cell_type_probability"].mean() - accuracy(named) < 0.08
    assert first["cell_type"].eq_missing(second["cell_type"]).mean() >= 0.98


def test_a_rare_type_does_not_take_the_tail_of_cells_that_fit_no_row(load):
    cells, table = load("himc_pbmc")
    result = cy.Mondrian.fit(cells.drop("label"), table).predict(cells)
    named = result.filter(cell_type="CD4CD8dblpos")
    helpers = cells.filter(pl.col("label").str.starts_with("CD4-"))
    assert named["CD8"].quantile(0.05) > helpers["CD8"].quantile(0.97)
    assert (named["label"] == "CD4CD8dblpos").sum() >= 60
    assert len(named) < 450


@pytest.mark.parametrize("sample", ["c04", "c37"])
def test_a_type_that_is_only_dim_where_its_row_says_low_is_named_with_doubt(load, sample):
    cells, table = load("euroflow_lst")
    cells = cells.filter(sample=sample)
    found = cy.Mondrian.fit(cells.drop("label"), table).predict(cells.filter(label="Neutrophils"))
    assert accuracy(found) > 0.9 and found["cell_type_probability"].mean() < 0.9


def test_cells_that_fit_two_other_rows_and_not_their_own_are_in_doubt(load):
    cells, table = load("euroflow_lst")
    cells = cells.filter(sample="c03")  # Its neutrophils are as bright in CD45 as its T cells.
    gates = cy.Mondrian.fit(cells.drop("label"), table)
    found = gates.predict(cells.filter(label="Neutrophils"))
    assert part(found, "Neutrophils") < 0.01 and found["cell_type_probability"].mean() < 0.75
    assert ("Neutrophils", "CD45") in gates.advise(cells).contradicted["cell_type", "marker"].rows()


def test_a_lone_peak_with_a_long_upper_tail_is_low_in_standardized_data(load):
    cells, table = load("spectral_tcell")
    markers = pl.col(table.columns[1:])
    cells = cells.gather_every(4).with_columns((markers - markers.mean()) / markers.std())
    assert accuracy(listed(cy.Mondrian.fit(cells.drop("label"), table, by="sample"), cells)) > 0.95


def test_every_study_is_aligned_whether_fitted_or_added_later(load):
    cells, table = load("citeseq_studies")
    later = pl.col("batch").rank("dense") % 3 == 0
    gates = cy.Mondrian.fit(cells.filter(~later), table, by="sample")
    together = cy.Mondrian.fit(cells, table, by="sample")
    for model in (gates, together):
        assert min(map(accuracy, listed(model, cells.filter(later)).partition_by("batch"))) > 0.75


def test_cells_whose_rows_are_taken_out_are_unassigned_and_described(load):
    cells, table = load("bmmc")
    cells, table = cells.gather_every(3), table.filter(~pl.first().str.contains("CD4"))
    gates = cy.Mondrian.fit(cells, table)
    missing = gates.predict(cells.filter(pl.col("label").str.contains("CD4")))
    assert missing["cell_type"].is_null().mean() > 0.99 and accuracy(listed(gates, cells)) > 0.93
    assert {"CD3", "CD4"} <= set(gates.advise(cells).unassigned["high"][0])


def test_a_wrong_sign_is_obeyed_and_doubted(load):
    cells, table = load("aml")
    table = table.with_columns(CD4=pl.when(pl.first() == "CD8 T cells").then(1).otherwise("CD4"))
    gates = cy.Mondrian.fit(cells, table)
    assert part(gates.predict(cells), "CD8 T") < 0.01
    assert gates.advise(cells).contradicted["cell_type", "marker"].rows() == [
        ("CD8 T cells", "CD4")
    ]


def test_three_flipped_signs_lead_the_advice(load):
    cells, table = load("aml")
    flips = {("CD4 T cells", "CD3"), ("Monocytes", "CD19"), ("pDCs", "CD123")}
    for name, marker in flips:
        sign = pl.when(pl.first() == name).then(-1).otherwise(1)
        table = table.with_columns(pl.col(marker) * sign)
    advice = cy.Mondrian.fit(cells, table).advise(cells)
    assert set(advice.contradicted.head(3)["cell_type", "marker"].rows()) == flips


def test_twenty_labels_a_type_raise_macro_f1(load):
    cells, table = load("bmmc")
    cells = cells.filter(pl.col("label").is_in(table[:, 0].to_list()))
    chosen = pl.int_range(pl.len()).shuffle(0).over("label") < 20
    cells = cells.with_columns(known=pl.when(chosen).then("label"))
    result = cy.Mondrian.fit(cells.drop("label"), table, labels="known").predict(cells)
    truth, guess = result["label"], result["cell_type"].fill_null("")
    assert f1_score(truth, guess, labels=truth.unique(), average="macro") >= 0.85


@pytest.fixture(scope="module", params=[None, 150])
def activation(data_dir, request):
    """The live cells, with estimated cofactors or with one that splits the negative cells."""
    folder = data_dir / "activation"
    panel = pl.read_csv(folder / "panel.csv")
    if request.param:
        panel = panel.with_columns(transform=pl.lit("arcsinh"), cofactor=request.param)
    cells = cy.read_fcs(folder, samples=folder / "samples.csv", panel=panel)
    truth = pl.read_parquet(folder / "truth" / "labels.parquet")
    cells, truth = (frame.sort("sample", maintain_order=True) for frame in (cells, truth))
    return cells.hstack(truth.drop("sample")).filter(event="live"), folder / "table.csv"


def test_an_unlisted_majority_stays_unassigned_and_a_marker_with_no_cut_is_named(activation):
    cells, table = activation
    with pytest.warns(cy.mondrian.TableWarning, match="one peak.*CD69"):
        gates = cy.Mondrian.fit(cells, table, by="sample")
    result = gates.predict(cells)
    dendritic = result.filter(cell_type="Dendritic Cells")
    assert 0.03 < len(dendritic) / len(cells) < 0.13 and accuracy(dendritic) > 0.8
    assert result.filter(label="ungated")["cell_type"].is_null().mean() > 0.95
    assert part(result, r"CD69\+") < 0.03
    assert ("CD69+ CD4 T Cells", "CD69", "one peak") in gates.unclear.rows()


@pytest.mark.parametrize("control", [pl.col("dose") == "0", "dose == 0"])
def test_controls_bring_out_the_response_to_a_dose(activation, control):
    cells, table = activation
    gates = cy.Mondrian.fit(cells, table, by="sample", controls={"CD69": control})
    helpers = gates.predict(cells).filter(pl.col("cell_type").str.contains("CD4"))
    resting, stimulated = (part(helpers.filter(dose=d), r"CD69\+") for d in ("0", "0.5"))
    assert resting < 0.01 and 0.09 < stimulated < 0.2
    assert "CD69" not in gates.unclear["marker"]


@pytest.mark.parametrize("cofactor", [None, 6000])
def test_cells_that_lack_cd4_and_cd8_get_neither_name(data_dir, cofactor):
    folder, markers = data_dir / "spectral_batches", ["CD4", "CD8", "CD45RA"]
    cells = cy.read_fcs(folder, panel=cy.infer_panel(folder))
    if cofactor:
        cells = cy.arcsinh(cy.read_fcs(folder), markers, cofactor=cofactor)
    table = rows(" ".join(markers), n4=(1, -1, 1), m4=(1, -1, -1), n8=(-1, 1, 1), m8=(-1, 1, -1))
    assert part(cy.Mondrian.fit(cells, table, by="sample").predict(cells), ".") < 0.02


def test_bcrxl_has_the_same_types_by_any_seed_and_cuts_among_its_samples(data_dir):
    cells = cy.read_fcs(data_dir / "bcrxl", panel=data_dir / "bcrxl" / "panel.csv")
    table = rows(
        "CD3 CD4 CD20 CD33 CD123 HLA-DR CD7",
        B=(-1, -1, 1, -1, -1, 1, -1),
        T4=(1, 1, -1, -1, -1, 0, 0),
        T8=(1, -1, -1, -1, -1, 0, 0),
        NK=(-1, -1, -1, -1, -1, -1, 1),
        Mono=(-1, 0, -1, 1, 0, 1, -1),
        DC=(-1, 0, -1, -1, 1, 1, 0),
    )
    models = [cy.Mondrian.fit(cells, table, by="sample", seed=seed) for seed in range(3)]
    shares = np.array([gates.proportions(cells, by=None)["percent"] for gates in models])
    assert np.ptp(shares, axis=0).max() < 1 and shares[:, 5].max() < 4
    each = models[0].sample_cuts.group_by("path").agg(a=pl.min("position"), b=pl.max("position"))
    assert (
        models[0]
        .cuts.join(each, "path")
        .select(pl.col("position").is_between("a", "b"))
        .min()
        .item()
    )
