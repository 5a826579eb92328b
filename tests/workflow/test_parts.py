"""However a study is cut into parts, its results are those of the whole."""

from concurrent.futures import ThreadPoolExecutor

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import cytarium as cy
from cytarium import _core
from cytarium.study import jobs, parts

DESIGN = {"group": "condition", "levels": ("control", "treated")}


@pytest.mark.parametrize("values", [15_000, 60_000])
@pytest.mark.parametrize("form", ["fcs", "parquet", "csv"])
def test_splitting_changes_no_result(form, values, small, tmp_path, quick, monkeypatch):
    options = {"samples": small.samples, "table": small.table, "keep": "DNA1 > 100", **DESIGN}
    files, options["panel"] = small.folder, small.panel
    if form != "fcs":
        events = cy.read_fcs(small.folder).sample(fraction=1, shuffle=True, seed=0)
        getattr(events, f"write_{form}")(files := tmp_path / f"all.{form}")
    held, _ = quick(files, tmp_path / "held", **options)
    monkeypatch.setattr(jobs, "_HELD_VALUES", values)
    assert_same(quick(files, tmp_path / "split", **options)[0], held)


def test_joining_small_files_changes_no_result(small, tmp_path, quick, monkeypatch):
    options = {"samples": small.samples, "table": small.table, "keep": "DNA1 > 100", **DESIGN}
    apart, _ = quick(small.folder, tmp_path / "apart", **options)
    monkeypatch.setattr(parts, "_JOINED", 0.8)
    cohort, _ = cy.io.open_cohort(small.folder)
    assert [len(part.spans) for part in parts.plan(cohort, tmp_path, "")] == [3, 1]
    assert_same(quick(small.folder, tmp_path / "joined", **options)[0], apart)


def test_workers_clean_and_correct_pieces_of_files_alike(dirty, tmp_path, quick, monkeypatch):
    """One file is twice the size of the others, so it alone is split."""
    options = {**dirty.options, **DESIGN, "batch": "batch", "table": cy.datasets.marker_table(8)}
    first, *others = sorted(dirty.folder.glob("*.fcs"))
    events = cy.read_fcs(first).drop("sample")
    cy.write_fcs(
        pl.concat([events, events.with_columns(pl.all() * 1.01)]), large := tmp_path / first.name
    )
    here, _ = quick([large, *others], tmp_path / "here", **options)
    monkeypatch.setattr(parts, "_UNSPLIT_EVENTS", len(events) + 1)
    monkeypatch.setattr(parts, "_SPLIT", 0)
    with ThreadPoolExecutor(2) as executor:
        there, _ = quick([large, *others], tmp_path / "there", executor=executor, **options)
    assert_same(there, here)


def assert_same(found, expected):
    assert_frame_equal(found.cells, expected.cells, check_exact=True)
    assert_frame_equal(found.artifacts, expected.artifacts, check_exact=True)
    assert found.tables.keys() == expected.tables.keys()
    for name, table in expected.tables.items():
        assert_frame_equal(found.tables[name], table)


def test_a_run_labels_and_counts_as_its_models_do(full, cohort):
    study, cells = full.results.study, full.results.cells.collect()
    assert_frame_equal(cells, study.scan(cohort.folder, samples=cohort.samples).collect())
    shares = study.gates.proportions(cells)
    assert_frame_equal(full.results.tables["cell_type_abundance"][shares.columns], shares)


def test_one_large_file_makes_many_parts(small, tmp_path, monkeypatch):
    monkeypatch.setattr(parts, "_UNSPLIT_EVENTS", 10)
    cohort, _ = cy.io.open_cohort(small.folder / "P1_control.fcs")
    found = parts.plan(cohort, tmp_path, "")
    assert len({part.path for part in found}) >= 8
    assert [row for part in found for row in part.spans[0].rows] == [*range(cohort.events)]


def test_spliced_files_open_in_another_reader(tmp_path):
    reader = pytest.importorskip("pyarrow.parquet")
    kinds = pl.Series(["b", None, "a"] * 100, dtype=pl.Enum(["b", "a"]))
    whole = pl.DataFrame({"x": range(300), "kind": kinds, "text": kinds.cast(pl.String)})
    joined, sizes = tmp_path / "joined.parquet", []
    with joined.open("wb") as file:
        for piece in (whole[:0], whole[:250], whole[250:]):
            piece.write_parquet(file, row_group_size=100)
            sizes.append(file.tell() - sum(sizes))
        file.write(b"the start of a piece that was never finished" * 1000)
    _core.splice_parquet(joined, sizes)
    assert_frame_equal(pl.read_parquet(joined), whole)
    assert pl.scan_parquet(joined).filter(pl.col("x") > 260).collect().height == 39
    assert reader.read_table(joined).to_pylist() == whole.to_dicts()
    once = joined.read_bytes()
    _core.splice_parquet(joined, sizes)
    assert joined.read_bytes() == once
    with pytest.raises(OSError, match="footer"):
        _core.splice_parquet(joined, [sizes[0] + 1])
    with pytest.raises(FileNotFoundError):
        _core.splice_parquet(tmp_path / "absent", sizes)
