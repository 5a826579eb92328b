"""A marker is known under its other names, with any dye, and on any detector."""

import numpy as np
import polars as pl
import pytest
from fcs_builder import stained

import cytarium as cy

VALUES = stained(600, np.eye(3))[0]


@pytest.mark.parametrize(("label", "name"), [("CD197", "CCR7"), ("PD-1 BV421", "CD279")])
def test_a_panel_may_give_a_marker_its_synonym(fcs, label, name):
    path = fcs(VALUES, ["FL1-A=CD3", "FL2-A=CD4", f"FL3-A={label}"])
    panel = pl.DataFrame({"channel": "FL3-A", "marker": name, "transform": "none"})
    assert cy.read_fcs(path, panel=panel)[name].equals(cy.read_fcs(path)[label])
    with pytest.raises(ValueError, match="but the file has"):
        cy.read_fcs(path, panel=panel.with_columns(marker=pl.lit("CCR6")))


@pytest.mark.parametrize("label", ["CD8 eVolve 605-A", "CD8 Violet610-A", "CD8-KrO"])
def test_a_dye_that_is_on_no_list_is_known_by_its_wavelength(fcs, label):
    path = fcs(VALUES, ["FL1-A=CD80 Zorbo 712", "FL2-A=CD8 CD335", f"FL3-A={label}"])
    assert cy.io.open_cohort(path, markers=["CD8"])[1].lineage == [label]


def test_any_marker_wins_over_a_detector_named_for_viability(fcs):
    path = fcs(VALUES, ["Zombie NIR-A=Sca-1", "LiveDead-A=MerTK", "Zombie Aqua-A=Aqua"])
    panel = cy.infer_panel(path)
    assert (panel.lineage, panel.viability) == (["Sca-1", "MerTK"], ["Aqua"])


def test_a_column_that_describes_samples_is_no_marker_whatever_its_name(tmp_path):
    donor = np.arange(len(VALUES)) % 4
    cells = pl.DataFrame(VALUES, ["CD3", "CD4", "CD8"])
    cells = cells.with_columns(sample=donor, CD4_count=350.5 + 90 * donor, IL2_ng=donor % 2 / 2)
    cells.write_csv(tmp_path / "cells.csv")
    assert cy.infer_panel(tmp_path / "cells.csv").lineage == ["CD3", "CD4", "CD8"]
