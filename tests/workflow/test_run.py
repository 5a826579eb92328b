from dataclasses import replace

import flowkit
import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy.stats import wilcoxon

import cytarium as cy
from cytarium.study import draws, pipeline, review


def test_cells_are_the_kept_events_in_order_and_transformed(full, cohort):
    cells, kept = full.results.cells.collect(), cohort.events.filter(pl.col("DNA1") > 100)
    assert_frame_equal(cells["sample", "Time", "DNA1"], kept["sample", "Time", "DNA1"])
    assert cells["condition"].to_list() == kept["condition"].to_list()
    expected = np.arcsinh(kept[cohort.markers].to_numpy().astype(float) / 5)
    np.testing.assert_allclose(cells[cohort.markers].to_numpy(), expected, atol=1e-5)
    assert (cells["cell_type"] == kept["label"]).mean() > 0.9


def test_the_saved_models_give_the_cells_their_columns(full):
    cells, study = full.results.cells.collect(), cy.load(full.out / "model.npz")
    som, gates = cy.load(full.out / "som.npz"), cy.load(full.out / "gates.npz")
    again = gates.predict(som.embed(cells.drop("node", "cell_type"), coverage=True))
    assert_frame_equal(again, cells, check_column_order=False)
    assert (study.som.codes == som.codes).all()
    assert len(study.gates.samples) == 24
    balanced = cy.Som.fit(cells, som.markers, grid=(12, 12), by="sample")
    assert (balanced.codes == som.codes).all()
    assert "pS6" not in som.markers


def test_the_picture_is_tsne_and_clusters_have_phenotypes_and_stability(full):
    som, table = full.results.study.som, pl.read_csv(full.out / "clusters.csv")
    assert (som.positions == som.with_layout("tsne").positions).all()
    assert dict(table["cluster", "phenotype"].rows()) == som.suggest_names()
    assert table["stability"].is_between(0, 1).all()
    assert table["stability"].median() > 0.85


def test_tables_agree_with_the_cells(full):
    cells = full.results.cells.collect()
    for population in ("cluster", "cell_type"):
        keys = ["sample", population]
        expected = cells.group_by(keys).agg(pl.len().alias("count"), pl.col("pS6").median())
        for name, columns in {"abundance": ["count"], "medians": ["count", "pS6"]}.items():
            table = pl.read_csv(full.out / f"{population}_{name}.csv").filter(pl.col("count") > 0)
            loose = {"check_row_order": False, "check_dtypes": False}
            assert_frame_equal(table[keys + columns], expected[keys + columns], **loose)
    shares = cells.group_by("patient", "condition").agg(nk=(pl.col("cell_type") == "NK").mean())
    pairs = shares.pivot("condition", index="patient")
    test = pl.read_csv(full.out / "cell_type_tests.csv").filter(cell_type="NK")
    assert test["percent_compared"].item() == pytest.approx(100 * pairs["treated"].mean())
    assert test["p_value"].item() < wilcoxon(pairs["treated"], pairs["control"])[1]
    assert test["log2_fold_change"].item() == pytest.approx(1, abs=0.3)


def test_choices_and_removed_events_are_printed(full, cohort):
    printed = "\n".join(full.lines)
    for words in ("Markers to map (7): CD3", "only (1): pS6", "cofactor 5", "Compensation: none"):
        assert words in printed
    dropped = cohort.events.filter(pl.col("DNA1") < 100).group_by("sample").len().sort("sample")
    assert full.results.tables["removed"]["sample", "removed"].rows() == dropped.rows()
    assert f"  P01_control: {dropped['len'][0]} of " in printed


def test_flowkit_gates_a_file_as_the_exported_tree_does(full, cohort):
    file, study = cohort.folder / "P03_treated.fcs", full.results.study
    gated = flowkit.parse_gating_xml(str(full.out / "gates.xml")).gate_sample(flowkit.Sample(file))
    events = study.gates.tree().predict(cy.read_fcs(file, panel=study.panel))
    ours = events.select(pl.when(pl.col("DNA1") > 100).then("cell_type")).to_series()
    gate = full.results.tables["export_agreement"].filter(cell_type="NK")["gate"].item()
    assert gated.get_gate_membership(gate).tolist() == ours.eq_missing("NK").to_list()


def test_apply_repeats_a_run_on_its_own_files(full, cohort, tmp_path, no_pictures):
    some = sorted(cohort.folder.glob("P02*"))
    again = cy.apply(full.out, some, tmp_path / "again", log=print).cells.collect()
    first = full.results.cells.filter(patient="P02").drop("patient", "condition").collect()
    assert_frame_equal(again, first)
    assert_frame_equal(full.results.study.scan(some).collect(), first)


def test_apply_gives_a_namesake_its_own_cuts(full, cohort, tmp_path, no_pictures):
    events = cohort.events.filter(sample="P01_control")
    brighter = events.select(pl.col(cohort.markers) * 2.5, "DNA1")
    brighter.write_parquet(file := tmp_path / "P01_control.parquet")
    results = cy.apply(full.out / "model.npz", file, tmp_path / "out", log=print)
    before, after = (
        run.tables["sample_cuts"].filter(sample="P01_control")["position"]
        for run in (full.results, results)
    )
    assert (after - before).mean() > 0.3
    assert (results.study.som.codes == full.results.study.som.codes).all()
    truth = events.filter(pl.col("DNA1") > 100)["label"]
    assert (results.cells.collect()["cell_type"] == truth).mean() > 0.9


def test_an_edited_study_can_be_applied(full, cohort, tmp_path, no_pictures):
    study = full.results.study
    edited = replace(study, som=study.som.metacluster(3).name_clusters({0: "most"}), gates=None)
    results = cy.apply(edited, cohort.folder / "P01_control.fcs", tmp_path / "out", log=print)
    assert results.tables["clusters"]["cluster_name"][0] == "most"
    assert results.cells.collect()["cluster"].n_unique() == 3


def test_a_large_cohort_gives_equal_numbers_from_each_sample(small, monkeypatch):
    monkeypatch.setattr(draws, "_CELLS", 2000)
    files, panel = cy.io.open_cohort(small.folder)
    preprocessing = pipeline.Preprocessing.of(files, panel, [], [])
    request = draws.Request.of(files, ["CD3"], 0, draws.Carried(), None)
    drawn = draws.Drawn.of(files, preprocessing, request, None)
    assert drawn.cells.collect()["sample"].value_counts()["count"].to_list() == [500] * 4
    assert drawn.total == 4000


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_tables_of_cells_keep_their_columns_and_rows(tmp_path, quick, suffix):
    """Samples are shuffled over two files, which also hold the design and a column `cluster`."""
    cells = cy.datasets.simulate(3000, 8, patients=6).with_columns(cluster=pl.lit("mine"))
    cells = cells.sample(fraction=1, shuffle=True, seed=0).cast({pl.Enum: pl.String})
    for name, half in zip("ab", cells.iter_slices(1500), strict=True):
        getattr(half, f"write_{suffix}")(tmp_path / f"{name}.{suffix}")
    design = {"group": "Condition", "levels": ["control", "treated"], "pair": "patient"}
    results, printed = quick(f"{tmp_path}/*.{suffix}", tmp_path / "out", **design)
    written = results.cells.collect()
    expected = cells.rename({"cluster": "input_cluster"})
    assert_frame_equal(written[expected.columns], expected)
    assert "transformed already" in printed
    direct = cy.compare_markers(written, "cluster", ["pS6"], **{**design, "group": "condition"})
    assert_frame_equal(results.tables["cluster_marker_tests"].drop("cluster_name"), direct)


def test_markers_and_cofactor_need_no_panel(small, tmp_path, quick):
    options = {"markers": ["cd3", "DNA1"], "cofactor": 10, "clean": False}
    results, _ = quick(small.folder, tmp_path / "out", **options)
    assert results.study.som.markers == ["CD3", "DNA1"]
    cells = results.cells.collect()
    np.testing.assert_allclose(cells["CD4"], np.arcsinh(small.events["CD4"] / 10), atol=1e-5)
    again, _ = quick(
        small.folder, tmp_path / "again", panel=tmp_path / "out" / "panel.csv", clean=False
    )
    assert_frame_equal(again.cells.collect(), cells)


def test_a_sample_that_loses_every_cell_is_reported(small, tmp_path, quick):
    small.events.filter(sample="P1_control").head(1).select(*small.markers, "Time", "DNA1").pipe(
        cy.write_fcs, small.folder / "P1_control.fcs", overwrite=True
    )
    options = {"samples": small.samples, "keep": "DNA1 > 100", "panel": small.panel}
    results, printed = quick(small.folder, tmp_path / "out", **options)
    assert "No cell is left in 'P1_control'" in printed
    assert results.tables["sample_quality"]["count"][0] == 0
    _, printed = quick(small.folder, tmp_path / "paired", **options, **small.design)
    assert "too small to test" in printed


def test_a_condition_on_the_sheet_drops_whole_samples(small, tmp_path, quick):
    options = {"samples": small.samples, "keep": ["patient != P1"], **small.design}
    results, printed = quick(small.folder, tmp_path / "out", **options)
    assert results.tables["sample_quality"]["sample"].to_list() == ["P2_control", "P2_treated"]
    assert "too small to test" in printed


def test_notes_are_one_warning_when_nothing_is_printed(small, tmp_path, no_pictures):
    options = {"samples": small.samples, "keep": "patient != P1", **small.design}
    with pytest.warns(UserWarning, match="too small") as caught:
        cy.run(small.folder, tmp_path / "out", grid=(4, 4), **options)
    assert [warning.filename for warning in caught] == [__file__]


def test_raw_flow_is_compensated_and_processed_flow_is_left_alone(data_dir, tmp_path, quick):
    for name, choice in {
        "raw": "spread of the negative cells",
        "processed": "transformed already",
    }.items():
        results, printed = quick(data_dir / "mouse_flow" / f"{name}.fcs", tmp_path / name)
        assert choice in printed
        assert ("own matrix" in printed) == (name == "raw")
        assert not {"Time", "FSC-A"} & set(results.study.som.markers)
    with pytest.raises(ValueError, match=r"raw\.fcs.*another scale.*new model\.$"):
        cy.apply(tmp_path / "processed", data_dir / "mouse_flow" / "raw.fcs", tmp_path / "mixed")
    with pytest.raises(ValueError, match="transformed already"):
        cy.apply(tmp_path / "raw", data_dir / "mouse_flow" / "processed.fcs", tmp_path / "mixed")


def test_the_cell_types_of_bone_marrow_stand_apart(data_dir, tmp_path, no_pictures):
    results = cy.run(data_dir / "bmmc.parquet", tmp_path / "out")
    assert cy.quality.knn_purity(results.cells.collect(), "label") > 0.9


def test_a_dose_that_groups_the_samples_is_not_mapped(cohort, quick, tmp_path):
    dose = (pl.col("condition") == "treated") * 2.5
    cohort.events.select(*cohort.markers, "sample", dose=dose).write_parquet(tmp_path / "a.pq")
    results, said = quick(tmp_path / "a.pq", tmp_path / "out", group="dose", levels=["0", "2.5"])
    assert "Not used, describes the samples: dose" in said
    assert results.tables["cluster_tests"]["samples_compared"].unique().to_list() == [12]


def test_a_column_of_sample_names_gives_the_samples(cohort, quick, tmp_path):
    cohort.events.select(*cohort.markers, sample_id="sample").write_parquet(tmp_path / "a.pq")
    _, said = quick(tmp_path / "a.pq", tmp_path / "out")
    assert "Carried along as text or labels: sample_id" in said
    assert "of 24 samples from 1 file" in said


def test_advice_asks_for_no_opposite_signs_where_two_rows_have_them(full, monkeypatch):
    gates = full.results.study.gates
    advice = gates.advise(pl.read_parquet(full.out / "cells.parquet"))
    pair = pl.DataFrame({"cell_type": "B", "other": "Monocyte", "overlap": 0.3, "nested": False})
    monkeypatch.setattr(type(gates), "advise", lambda *_: replace(advice, confusable=pair))
    (text,) = review._advice(gates, []).filter(kind="hard to tell apart")["advice"]
    assert "Their signs differ in CD19" in text


def test_float_labels_with_gaps_are_drawn_and_stay_as_they_were(cohort, tmp_path):
    label = pl.Series("label", [1.0, 2.0, np.nan] * 200)
    cohort.events.head(600).select(*cohort.markers[:3], label).write_parquet(tmp_path / "a.pq")
    results = cy.run(tmp_path / "a.pq", tmp_path / "out", grid=(4, 4))
    assert "Every cell, coloured by label" in results.report.read_text("utf-8")
    assert_frame_equal(results.cells.select("label").collect(), label.to_frame())


def test_row_names_under_an_empty_heading_are_kept(cohort, quick, tmp_path):
    names = pl.Series("", [f"cell {row}" for row in range(600)])
    cohort.events.head(600).select(names, *cohort.markers).write_csv(tmp_path / "a.csv")
    results, _ = quick(tmp_path / "a.csv", tmp_path / "out")
    assert results.cells.collect()["row_name"].to_list() == names.to_list()
    assert "row_name" not in results.study.som.markers


def test_conditions_are_text(small, tmp_path):
    with pytest.raises(ValueError, match="conditions as text"):
        cy.run(small.folder, tmp_path / "out", keep=pl.col("DNA1") > 100)
    assert not (tmp_path / "out").exists()
