"""Compensation happens exactly once, and the right data set is read, through every interface."""

import fcs_builder
import numpy as np
import polars as pl
import pytest
from fcs_builder import spill, stained
from numpy.testing import assert_allclose

import cytarium as cy

MATRIX = np.array([[1, 0.2, 0.05], [0.1, 1, 0.3], [0, 0.15, 1]])
CHANNELS, MARKERS = ["FL1-A", "FL2-A", "FL3-A"], ["CD3", "CD4", "CD8"]
PANEL = pl.DataFrame({"channel": CHANNELS, "marker": MARKERS, "cofactor": 150})
TRUE, MEASURED = stained(2000, MATRIX, seed=1)

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture
def tube(tmp_path):
    def write(name, values, matrix=None, prefix=""):
        names = [f"{prefix}{c}={m}" for c, m in zip(CHANNELS, MARKERS, strict=True)]
        keywords = None if matrix is None else spill(CHANNELS, matrix)
        return fcs_builder.write(tmp_path / f"{name}.fcs", values, names, keywords=keywords)

    return write


@pytest.fixture(params=["read_fcs", "scan_fcs", "Study.scan", "run", "apply"])
def replay(request, quick, tmp_path):
    """Fits a study on a file, and returns what reads other files by it, to their raw values."""

    def fit(path):
        quick(path, tmp_path / "model", panel=PANEL)
        study, out = cy.Study.load(tmp_path / "model"), tmp_path / "out"

        def read(files, **options):
            if request.param == "run":
                quick(files, out, panel=study.panel, overwrite=True, **options)
            elif request.param == "apply":
                cy.apply(study, files, out, overwrite=True, **options)
            elif request.param == "Study.scan":
                return study.scan(files, **options)
            else:
                return getattr(cy, request.param)(files, panel=study.panel, **options).lazy()
            return pl.scan_parquet(out / "cells.parquet")

        return lambda *a, **k: 150 * np.sinh(read(*a, **k).select(MARKERS).collect().to_numpy())

    return fit


def test_a_study_of_compensated_files_refuses_one_with_no_matrix(replay, tube):
    read = replay(tube("old", stained(2000, MATRIX)[1], MATRIX))
    for matrix in (None, np.eye(3)):
        with pytest.raises(ValueError, match="no spillover matrix to compensate 'new'"):
            read(tube("new", MEASURED, matrix))
    assert_allclose(read(tube("done", TRUE), compensate="assume"), TRUE, atol=0.1)
    assert_allclose(read(tube("flowjo", TRUE, prefix="FJComp-")), TRUE, atol=0.1)


def test_a_study_of_files_with_no_matrix_refuses_to_compensate_unasked(replay, tube):
    read, new = replay(tube("old", stained(2000, MATRIX)[0])), tube("new", MEASURED, MATRIX)
    with pytest.raises(ValueError, match="'new' would be compensated"):
        read(new)
    assert_allclose(read(new, compensate="assume"), TRUE, atol=0.1)
    assert_allclose(read(new, compensate=False), MEASURED, atol=0.1)


def test_a_given_matrix_is_applied_to_compensated_values_only_by_force(replay, tube, tmp_path):
    read = replay(tube("old", stained(2000, MATRIX)[1], MATRIX))
    pl.DataFrame(MATRIX, CHANNELS, orient="row").write_csv(matrix := tmp_path / "matrix.csv")
    with pytest.raises(ValueError, match="look compensated already"):
        read(tube("done", TRUE), compensate=matrix)
    forced = read(tube("done", TRUE), compensate=f"always:{matrix}")
    assert_allclose(forced @ MATRIX, TRUE, atol=0.1)


@pytest.mark.parametrize("options", [{}, {"common": True}, {"panel": PANEL[:, :2]}])
def test_files_with_and_without_compensation_do_not_mix(tube, options):
    plain, other = tube("plain", [100, 30, 0]), [MEASURED[0], TRUE[0]]
    for done in (tube("own", other[0], MATRIX), tube("flowjo", other[1], prefix="FJComp-")):
        with pytest.raises(ValueError, match=f"compensate 'plain' with, unlike '{done.stem}'"):
            cy.read_fcs([plain, done], **options)
        assert len(cy.read_fcs([plain, done], compensate="assume", **options)) == 2


def test_the_command_line_picks_a_data_set(command, tmp_path):
    first, second = stained(900, MATRIX)[0], TRUE[:700]
    (wells := tmp_path / "wells.fcs").write_bytes(
        fcs_builder.dataset(first, MARKERS, chained=True) + fcs_builder.dataset(second, MARKERS)
    )
    small = ["--grid", "4", "--clusters", "2"]
    status, printed = command("run", wells, "--out", tmp_path / "a", *small)
    assert status == 0
    assert "only the first of 2 data sets" in printed
    for verb, out in [(["run", *small], "b"), (["apply", tmp_path / "a"], "c")]:
        assert command(*verb, wells, "--out", tmp_path / out, "--dataset", 1)[0] == 0
        assert len(pl.read_parquet(tmp_path / out / "cells.parquet")) == 700
    assert len(cy.Study.load(tmp_path / "a").scan(wells, dataset=1).collect()) == 700


def test_a_run_names_the_files_that_it_skips(quick, small, tmp_path):
    small.events.write_parquet(small.folder / "more.parquet")
    assert ", 'more.parquet' may hold cells" in quick(small.folder, tmp_path / "out")[1]


def test_a_table_that_is_replaced_during_a_run_is_refused(no_pictures, small, tmp_path):
    small.events.write_parquet(path := tmp_path / "all.parquet")

    def replace_it(line):
        if line.startswith("Placing"):
            small.events[:100].write_parquet(path)

    with pytest.raises(ValueError, match=r"all\.parquet has changed"):
        cy.run(path, tmp_path / "out", grid=(4, 4), clusters=2, log=replace_it)


def test_a_panel_file_records_whether_its_files_were_compensated(tube, tmp_path):
    own, plain = tube("own", MEASURED, MATRIX), tube("plain", TRUE)
    for old, new, message in [(own, plain, "no spillover"), (plain, own, "would be compensated")]:
        cy.infer_panel(old).write(panel := tmp_path / "panel.csv")
        with pytest.raises(ValueError, match=message):
            cy.read_fcs(new, panel=panel)
        assert len(cy.read_fcs(new, panel=panel, compensate="assume")) == len(TRUE)


@pytest.mark.parametrize("form", [pl.DataFrame.clone, pl.DataFrame.lazy, pl.DataFrame.to_numpy])
def test_a_frame_is_not_compensated_twice(form):
    def compensated(values, **options):
        data = form(pl.DataFrame(values, CHANNELS))
        found = cy.compensate(data, cy.transforms.Spillover(CHANNELS, MATRIX), **options)
        return np.asarray(found.collect() if isinstance(found, pl.LazyFrame) else found)

    assert_allclose(compensated(MEASURED), TRUE, atol=0.01)
    with pytest.raises(ValueError, match="look compensated already"):
        compensated(TRUE)
    assert_allclose(compensated(TRUE, force=True) @ MATRIX, TRUE, atol=0.01)


def test_the_second_set_of_an_lmd_file_is_compensated_as_the_instrument_did_the_first(data_dir):
    path = data_dir / "fcs_zoo/fc500_10bit.lmd"
    done = cy.read_fcs(path, dataset=0)["CD4-PE"].to_numpy()
    # Spillover shows in the cells that lack CD4. Bright ones give the factor between the sets.
    bright, spilt = done > np.quantile(done, 0.9), done < np.quantile(done, 0.3)

    def excess(compensate):
        values = cy.read_fcs(path, dataset=1, compensate=compensate)["FL2"].to_numpy()
        scaled = values / np.median(values[bright] / done[bright])
        return np.abs(scaled - done)[spilt].mean()

    assert excess("auto") < excess(False) / 3


def test_a_run_refuses_markers_that_its_map_would_all_but_ignore(tube, quick, tmp_path):
    panel = pl.DataFrame({"marker": MARKERS, "transform": ["arcsinh", "arcsinh", "logicle"]})
    with pytest.raises(ValueError, match="'CD8' little weight"):
        quick(tube("a", TRUE), tmp_path / "out", panel=panel)
    assert not (tmp_path / "out").exists()


def test_the_note_on_unread_files_names_no_folder(tube, tmp_path):
    tube("Jane Doe/a", TRUE).with_suffix(".001").write_bytes(b"FCS2.0")
    (note,) = cy.io.open_cohort(tmp_path / "Jane Doe")[0].notes
    assert "'a.001'" in note
    assert "Jane" not in note
