import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import wraps
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import cytarium as cy
from cytarium.study import fitting, jobs
from cytarium.study.folder import Folder
from cytarium.study.labelling import Labelling


def contents(folder):
    paths = filter(Path.is_file, [*folder.iterdir(), *folder.glob("figures/*")])
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def test_earlier_results_stay_unless_asked(small, tmp_path, quick):
    quick(small.folder, out := tmp_path / "out")
    before = contents(out)
    assert set(json.loads(before["run.json"])["files"]) == before.keys() - {"run.json"}
    with pytest.raises(ValueError, match="already holds"):
        quick(small.folder, out, seed=1)
    with pytest.raises(ValueError, match="no events"):
        quick(small.folder, out, keep="DNA1 > 1e9", overwrite=True)
    assert contents(out) == before
    assert len(list(out.iterdir())) == len(before)


def test_overwrite_removes_only_what_a_run_wrote(small, tmp_path, quick):
    quick(small.folder, out := tmp_path / "out", table=small.table)
    mine = {"notes.txt": b"mine", "clusters.csv": b"annotated", "cuts.csv": b"edited"}
    for name, content in mine.items():
        (out / name).write_bytes(content)
    _, printed = quick(small.folder, out, overwrite=True)
    after = contents(out)
    assert not {"gates.npz", "sample_cuts.csv", "cell_types.csv"} & after.keys()
    assert [after[n] for n in ("notes.txt", "clusters.kept1.csv", "cuts.csv")] == [*mine.values()]
    assert after["clusters.csv"].startswith(b"cluster,")
    assert "kept as clusters.kept1.csv" in printed


def test_a_result_that_is_open_elsewhere_leaves_all_as_they_were(
    small, tmp_path, quick, monkeypatch
):
    quick(small.folder, out := tmp_path / "out")
    (out / "panel.csv").write_bytes(b"edited")
    before, rename = contents(out), Path.rename

    def as_on_windows(path, target):
        if path == out / "clusters.csv":
            raise PermissionError(13, "It is being used by another process")
        return rename(path, target)

    monkeypatch.setattr(Path, "rename", as_on_windows)
    with pytest.raises(PermissionError, match=r"clusters\.csv.*close it"):
        quick(small.folder, out, seed=1, overwrite=True)
    assert contents(out) == before


def test_an_edited_panel_in_the_folder_is_used_and_left_as_it_is(small, tmp_path, quick):
    quick(small.folder, out := tmp_path / "out")
    (out / "panel.csv").write_text(edited := "marker,comment\nCD3,bright\nCD4,\n")
    results, _ = quick(small.folder, out, panel=out / "panel.csv", overwrite=True)
    assert results.study.som.markers == ["CD3", "CD4"]
    assert (out / "panel.csv").read_text() == edited


def test_a_run_never_replaces_its_input(small, tmp_path, quick):
    quick(small.folder, out := tmp_path / "out")
    with pytest.raises(ValueError, match=r"'cells\.parquet'.*which this run reads"):
        quick(out / "cells.parquet", out, overwrite=True)
    with pytest.raises(ValueError, match=r"'model\.npz'.*which this run reads"):
        cy.apply(out, small.folder, out, overwrite=True)


def test_two_runs_cannot_share_a_folder(small, tmp_path, quick):
    other = Folder(out := tmp_path / "out", overwrite=False, inputs=[])
    with other.working():
        with pytest.raises(ValueError, match="Another run"):
            quick(small.folder, out)
        assert other.staged.is_dir()
    assert not out.exists()


@pytest.fixture
def made(monkeypatch):
    """The files that were labelled. The third is interrupted."""
    names, finish = [], Labelling.finish

    @wraps(finish)
    def counted(labelling, part):
        names.append(part.spans[0].file.name)
        if len(names) == 3:
            raise KeyboardInterrupt
        finish(labelling, part)

    monkeypatch.setattr(jobs, "_MOST_AT_ONCE", 1)
    monkeypatch.setattr(Labelling, "finish", counted)
    return names


def test_a_stopped_run_resumes_without_redoing_files(small, tmp_path, quick, made, monkeypatch):
    with pytest.raises(KeyboardInterrupt):
        quick(small.folder, out := tmp_path / "out", table=small.table)
    assert not contents(out)
    assert not list(out.rglob("*.partial"))
    with monkeypatch.context() as patch:
        patch.delattr(fitting, "fit")
        resumed, printed = quick(small.folder, out, table=small.table)
    assert made[3:] == ["P2_control", "P2_treated"]
    assert "2 of 4 files done" in printed
    assert len(list(out.iterdir())) == len(contents(out))
    unbroken, _ = quick(small.folder, tmp_path / "unbroken", table=small.table)
    assert_frame_equal(resumed.cells, unbroken.cells, check_exact=True)


@pytest.mark.parametrize("workers", ["before", "after"])
def test_a_run_resumes_with_or_without_workers(small, tmp_path, quick, made, workers):
    with ThreadPoolExecutor(1) as executor:
        on = {"before": None, "after": None, workers: executor}
        with pytest.raises(KeyboardInterrupt):
            quick(small.folder, out := tmp_path / "out", executor=on["before"])
        _, printed = quick(small.folder, out, executor=on["after"])
    assert "of 4 files done" in printed
    quick(small.folder, unbroken := tmp_path / "unbroken")
    for name in ("cells.parquet", "artifacts.parquet"):
        assert (out / name).read_bytes() == (unbroken / name).read_bytes()


@pytest.mark.parametrize(("left", "redone"), [(0, 4), (0.75, 3)])
def test_a_resumed_run_labels_again_the_cells_that_are_lost(
    small, tmp_path, quick, made, left, redone
):
    with pytest.raises(KeyboardInterrupt):
        quick(small.folder, out := tmp_path / "out")
    (cells,) = out.rglob("cells.parquet")
    os.truncate(cells, int(left * cells.stat().st_size)) if left else cells.unlink()
    resumed, _ = quick(small.folder, out)
    assert len(made[3:]) == redone
    assert_frame_equal(resumed.cells, quick(small.folder, tmp_path / "unbroken")[0].cells)


def test_a_run_without_workers_writes_its_cells_to_one_file(small, tmp_path, quick, made):
    with pytest.raises(KeyboardInterrupt):
        quick(small.folder, out := tmp_path / "out")
    (cells,) = out.rglob("*cells.parquet")
    first, inode = cells.read_bytes(), cells.stat().st_ino
    quick(small.folder, out)
    assert (out / "cells.parquet").read_bytes().startswith(first)
    assert (out / "cells.parquet").stat().st_ino == inode


@pytest.mark.parametrize("change", ["seed", "file", "sheet", "panel"])
def test_a_resumed_run_notices_a_change(small, tmp_path, quick, made, change):
    options = {"samples": small.samples, "panel": small.panel}
    with pytest.raises(KeyboardInterrupt):
        quick(small.folder, out := tmp_path / "out", **options)
    if change == "seed":
        options["seed"] = 1
    elif change == "file":
        shutil.move(small.folder / "P1_control.fcs", spare := tmp_path / "spare")
        shutil.move(small.folder / "P2_control.fcs", small.folder / "P1_control.fcs")
        shutil.move(spare, small.folder / "P2_control.fcs")
    elif change == "sheet":
        pl.read_csv(small.samples).with_columns(patient=pl.lit("X")).write_csv(small.samples)
    else:
        pl.read_csv(small.panel).with_columns(cofactor=6).write_csv(small.panel)
    _, printed = quick(small.folder, out, **options)
    assert len(made[3:]) == 4
    assert "differ from the stopped run's" in printed


def test_a_folders_marker_table_and_results_are_not_read_as_cells(quick, tmp_path):
    cells = cy.datasets.simulate(3000, 8, raw=True).select(cy.datasets.marker_names(8))
    cy.datasets.marker_table(8).write_csv(table := tmp_path / "table.csv")
    cells[:1000].write_csv(tmp_path / "a.csv")
    quick(tmp_path, tmp_path, table=table)
    cells[1000:].write_csv(tmp_path / "b.csv")
    (tmp_path / "clusters.kept1.csv").write_text("cluster,remark\n0,mine\n")
    results, _ = quick(tmp_path, tmp_path, table=table, overwrite=True)
    assert results.tables["sample_quality"]["sample", "count"].rows() == [("a", 1000), ("b", 2000)]
