from dataclasses import replace

import flowkit
import numpy as np
import polars as pl
import pytest
import raw_events
from polars.testing import assert_frame_equal

import cytarium as cy
from cytarium.study import draws, jobs

ARTIFACTS = ["debris", "doublet", "dead"]
DESIGN = {"group": "condition", "levels": ("control", "treated"), "pair": "patient"}


def test_every_event_is_a_cell_or_a_recoverable_artifact(dirty, quick, tmp_path, monkeypatch):
    results, printed = quick(dirty.folder, tmp_path / "out", **dirty.options, **DESIGN)
    events = dirty.events.with_columns(
        file_row=pl.int_range(pl.len(), dtype=pl.UInt32).over("sample")
    )
    removed = results.artifacts.collect().join(events, ["sample", "file_row"], suffix="_true")
    assert removed["DNA1"].equals(removed["DNA1_true"], check_names=False)
    np.testing.assert_allclose(removed["CD3"], np.arcsinh(removed["CD3_true"] / 5), atol=1e-5)
    assert (removed["artifact"].cast(pl.String) == removed["label"]).mean() > 0.97
    kept = events.join(removed, ["sample", "file_row"], "anti", maintain_order="left")
    assert_frame_equal(results.cells.select("sample", "Time").collect(), kept["sample", "Time"])
    assert kept["label"].is_in(ARTIFACTS).mean() < 0.01

    counts = results.tables["cleanup"].filter(pl.col("count") > 0).cast({"artifact": pl.String})
    fates = [
        removed["sample", "artifact"].cast(pl.String),
        kept.select("sample", artifact=pl.lit("kept")),
    ]
    expected = pl.concat(fates).group_by("sample", "artifact").len()
    assert set(counts["sample", "artifact", "count"].rows()) == set(expected.rows())
    assert f"Clean-up removed {len(removed):,} of 40,000 events" in printed
    assert not results.tables["cleanup_tests"]["differs"].any()

    monkeypatch.setattr(jobs, "_HELD_VALUES", 100_000)
    streamed, _ = quick(dirty.folder, tmp_path / "streamed", **dirty.options, **DESIGN)
    assert_frame_equal(streamed.artifacts, results.artifacts)
    assert_frame_equal(streamed.cells, results.cells)


def test_a_file_is_read_again_for_the_draw_only_if_it_borrows_a_gate(quick, tmp_path, monkeypatch):
    sizes, sampled = {"a": 4000, "b": 4000, "c": 4000, "small": 100}, []
    for seed, (name, size) in enumerate(sizes.items()):
        events = raw_events.flow(size, dead=0.2, seed=seed).drop("truth")
        cy.write_fcs(events, tmp_path / f"{name}.fcs")

    def spread(description, own, sizes, executor):
        sampled.extend(sizes)
        return jobs.spread(description, own, sizes, executor)

    monkeypatch.setattr(draws, "spread", spread)
    results, _ = quick(tmp_path / "*.fcs", tmp_path / "out")
    assert sampled == [len(events)]
    assert results.artifacts.filter(sample="small", artifact="dead").collect().height > 10
    som = cy.Som.fit(results.cells.collect(), results.study.som.markers, grid=(6, 6), by="sample")
    assert (som.codes == results.study.som.codes).all()


def test_the_map_is_fitted_to_clean_cells(dirty, quick, tmp_path):
    results, _ = quick(dirty.folder, tmp_path / "out", **dirty.options)
    som = cy.Som.fit(results.cells.collect(), results.study.som.markers, grid=(6, 6), by="sample")
    assert (som.codes == results.study.som.codes).all()


def test_a_study_is_applied_with_the_clean_up_that_it_was_saved_with(dirty, quick, tmp_path):
    first, later = (sorted(dirty.folder.glob(f"P{n}_*")) for n in (1, 2))
    events, panel = dirty.events.filter(patient="P2"), dirty.options["panel"]
    raw, _ = quick(first, tmp_path / "raw", panel=panel, clean=False)
    assert raw.artifacts is None
    assert len(cy.apply(raw.folder, later, tmp_path / "a", log=print).cells.collect()) == len(
        events
    )
    with pytest.raises(ValueError, match="saved without a clean-up"):
        cy.apply(raw.folder, later, tmp_path / "b", gate="dead: off")

    clean, _ = quick(first, tmp_path / "clean", panel=panel)
    cells = cy.apply(clean.folder, later, tmp_path / "c", log=print).cells.collect()
    assert len(cells) == pytest.approx((~events["label"].is_in(ARTIFACTS)).sum(), rel=0.01)
    assert_frame_equal(cy.Study.load(clean.folder).scan(later).collect(), cells)
    assert len(replace(clean.study, cleanup=None).scan(later).collect()) == len(events)
    spared = cy.apply(clean.folder, later, tmp_path / "d", gate="dead: off", log=print)
    assert "dead" not in spared.tables["cleanup"]["artifact"].to_list()


def test_files_that_lack_a_channel_are_cleaned_on_the_others(dirty, quick, tmp_path):
    results, _ = quick(
        dirty.folder / "P1_control.fcs", tmp_path / "out", panel=dirty.options["panel"]
    )
    later = dirty.events.filter(sample="P2_control").select(pl.selectors.float()).drop("Cisplatin")
    cy.write_fcs(later, tmp_path / "later.fcs")
    with pytest.warns(UserWarning, match="lack 'Cisplatin'"):
        applied = cy.apply(results.folder, tmp_path / "later.fcs", tmp_path / "again")
    assert set(applied.tables["cleanup"]["artifact"]) == {"debris", "doublet", "kept"}


def test_a_gate_can_be_moved_or_switched_off(dirty, quick, tmp_path):
    gates = ["debris: DNA1 < 500", "doublet: off", "dead in P1_control: off"]
    results, _ = quick(sorted(dirty.folder.glob("P1_*")), tmp_path / "out", gate=gates)
    removed = results.artifacts.collect()
    assert (
        len(removed.filter(artifact="debris"))
        == (dirty.events.filter(patient="P1")["DNA1"] < 500).sum()
    )
    assert set(removed["artifact"]) == {"debris", "dead"}
    assert set(removed.filter(artifact="dead")["sample"]) == {"P1_treated"}


def test_a_clean_up_that_differs_between_the_groups_weakens_the_findings(dirty, quick, tmp_path):
    dying = (pl.col("condition") == "treated") & (pl.int_range(pl.len()) % 6 == 0)
    events = dirty.events.with_columns(Cisplatin=pl.when(dying).then(500).otherwise("Cisplatin"))
    events.drop("label", "batch").write_parquet(file := tmp_path / "a.parquet")
    results, printed = quick(file, tmp_path / "out", panel=dirty.options["panel"], **DESIGN)
    assert results.tables["cleanup_tests"].filter("differs")["artifact"].to_list() == [
        "dead",
        "kept",
    ]
    assert "The groups differ in their clean-up: 'dead'" in printed
    doubts = results.tables["findings"]["weakened_by"]
    assert len(doubts)
    assert doubts.str.contains("clean-up differs between the groups (dead)", literal=True).all()


def test_flowkit_removes_the_same_events_by_the_exported_gates(quick, tmp_path):
    for seed in range(3):
        events = raw_events.flow(
            4000, debris=0.2, doublet=0.05, dead=0.1, gain=1 + seed / 50, seed=seed
        )
        events = raw_events.clog(events, 0.4, 0.1, 0.3) if seed == 0 else events
        cy.write_fcs(events.drop("truth"), tmp_path / f"{seed}.fcs")
    table = pl.DataFrame({"type": ["One", "Other"], "CD1": [1, -1]})
    results, _ = quick(tmp_path, tmp_path / "out", table=table, cofactor=150)
    file, removed = tmp_path / "0.fcs", results.artifacts.filter(sample="0").collect()
    assert set(removed["artifact"]) == {"time", *ARTIFACTS}

    def members(path, gate):
        gated = flowkit.parse_gating_xml(str(path)).gate_sample(flowkit.Sample(file))
        return gated.get_gate_membership(gate)

    ids = results.study.to_gatingml(own := tmp_path / "own.xml", file, sample="0")
    assert np.flatnonzero(~members(own, "after_dead")).tolist() == removed["file_row"].to_list()
    typed = (results.cells.filter(sample="0").collect()["cell_type"] == "One").sum()
    assert members(own, ids["One"]).sum() == pytest.approx(typed, rel=0.01)
    common = np.flatnonzero(~members(results.folder / "gates.xml", "after_dead"))
    gated = removed.filter(pl.col("artifact") != "time")["file_row"]
    assert np.isin(gated, common).mean() > 0.98
    assert len(common) < len(removed) - 200


def test_gates_of_ones_own_are_exported_below_a_clean_up(tmp_path):
    cy.write_fcs(raw_events.flow(4000, debris=0.2).drop("truth"), file := tmp_path / "a.fcs")
    panel = cy.infer_panel(file)
    cleanup = cy.Cleanup.fit(events := cy.read_fcs(file, panel=panel))
    gates = cy.Mondrian.fit(events, pl.DataFrame({"type": ["One", "Other"], "CD1": [1, -1]}))
    gates.to_gatingml(path := tmp_path / "a.xml", file, panel=panel, cleanup=cleanup.gates_of())
    gated = flowkit.parse_gating_xml(str(path)).gate_sample(flowkit.Sample(file))
    ours = gates.tree().predict(cleanup.flag(events))
    expected = ours["artifact"].is_null() & (ours["cell_type"] == "Other")
    assert gated.get_gate_membership("Other").tolist() == expected.to_list()
