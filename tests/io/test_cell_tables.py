"""Parquet and CSV files with a row per cell."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from cytarium.io import open_cohort


def cells(count=400, seed=0):
    values = np.random.default_rng(seed).lognormal(5, 1, (count, 2)).astype(np.float32)
    return pl.DataFrame(values, ["CD3", "CD4"])


def write(frame, path):
    (frame.write_csv if path.suffix == ".csv" else frame.write_parquet)(path)
    return path


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize(
    ("heading", "values", "samples"),
    [
        ("OmiqFileIndex", [0, 1, 2, 3], "0123"),
        ("OmiqFileIndex", ["a.fcs", "b.fcs"], ["a.fcs", "b.fcs"]),
        ("sample_id", [1.0, 2.0], "12"),
        ("SAMPLE", ["007", "7"], ["007", "7"]),
        ("FileName", ["a", "b"], "ab"),
    ],
)
def test_a_column_that_names_the_files_gives_the_samples(
    tmp_path, suffix, heading, values, samples
):
    table = cells().with_columns(pl.Series(heading, values * (400 // len(values))))
    sheet = pl.DataFrame({"file": list(samples), "group": [f"g{name}" for name in samples]})
    cohort, panel = open_cohort(write(table, tmp_path / f"all.{suffix}"), samples=sheet)
    assert panel.lineage == ["CD3", "CD4"]
    assert cohort.read()["sample", "group"].rows() == sheet.rows() * (400 // len(values))


def test_a_sample_column_comes_before_the_files_names(tmp_path):
    table = cells().with_columns(
        pl.Series("FileName", list("abcd") * 100), pl.Series("Sample", list("xy") * 200)
    )
    assert open_cohort(write(table, tmp_path / "all.csv"))[0].samples.rows() == [("x",), ("y",)]


def test_a_table_of_one_sample_keeps_its_files_name(tmp_path):
    for seed, name in enumerate("ab"):
        write(cells(seed=seed).with_columns(FileNo=1, SampleID="CD3"), tmp_path / f"{name}.csv")
    assert open_cohort(tmp_path)[0].samples.rows() == [("a",), ("b",)]


@pytest.mark.parametrize(
    ("samples", "groups"),
    [
        ([1, 2, 3], None),
        (["S1", "S2", "S3"], ["xxy", "xxy"]),
        (["Ann", "Bob", "Eve"], None),
        (["Ann", "Bob", "Eve"], ["xxy", "xyy"]),
    ],
)
def test_tables_that_name_their_samples_alike_are_not_merged(tmp_path, samples, groups):
    for index, name in enumerate(["healthy", "leukaemia"]):
        table = cells(300, index).with_columns(pl.Series("sample", samples * 100))
        if groups:
            table = table.with_columns(pl.Series("group", list(groups[index]) * 100))
        write(table, tmp_path / f"{name}.csv")
    with pytest.raises(ValueError, match=rf"healthy\.csv and .*leukaemia\.csv .* '{samples[0]}'"):
        open_cohort(tmp_path)


def test_a_marker_that_is_empty_in_the_first_rows_is_reported(tmp_path):
    table = cells(50_000).with_columns(pl.when(pl.row_index() >= 45_000).then("CD4"))
    panel = pl.DataFrame({"marker": ["CD3", "CD4"], "transform": "none"})
    cohort, _ = open_cohort(write(table, tmp_path / "a.csv"), panel=panel)
    assert cohort.notes == ("In a.csv, values are missing from 'CD4' in 45,000 rows",)
    assert_frame_equal(cohort.read().drop("sample"), table)


@pytest.mark.parametrize("end", ["Total,9,9\n", "TOTAL:,9,9\n\n", "Mean,2,2\nSD,1,1", "a,Total,9"])
@pytest.mark.parametrize("heading", ["sample", "label", ""])
def test_a_row_of_totals_is_not_a_cell(saved, heading, end):
    body = cells().select(pl.lit("a").alias("x"), pl.all()).write_csv(include_header=False)
    cohort, _ = open_cohort(saved(f"{heading},CD3,CD4\n{body}{end}"))
    assert_frame_equal(cohort.read()["CD3", "CD4"], cells())
    assert (cohort.events, len(cohort.samples)) == (400, 1)
    assert "the last rows are not cells" in cohort.notes[0]


def test_cells_may_be_labelled_total(tmp_path):
    table = cells().with_columns(label=pl.lit("Total"))
    assert open_cohort(write(table, tmp_path / "a.csv"))[0].events == 400


@pytest.mark.parametrize(("row", "column"), [("#REF!,1,T", "CD3"), ("1,1,#DIV/0!", "label")])
def test_a_failed_formula_among_the_cells_is_named(saved, row, column):
    text = cells().with_columns(label=pl.lit("T")).write_csv() + f"{row}\n2,2,T\n"
    with pytest.raises(ValueError, match=f"row 402 .* '{column}' holds '#"):
        open_cohort(saved(text))


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize("engine", ["streaming", "in-memory"])
@pytest.mark.parametrize("count", [10, 400, 5000])
def test_a_table_that_is_replaced_after_it_was_opened_is_refused(tmp_path, suffix, engine, count):
    cohort, _ = open_cohort(path := write(cells(), tmp_path / f"a.{suffix}"))
    scan = cohort.scan()
    assert scan.select(pl.len()).collect().item() == 400
    write(cells(count, seed=1), path)
    for query in (scan, cohort.scan().select("CD4").head(3), scan.select(pl.len())):
        with pytest.raises(ValueError, match="has changed"):
            query.collect(engine=engine)


def test_a_long_parquet_file_is_probed_from_end_to_end(tmp_path, monkeypatch):
    monkeypatch.setattr("cytarium.io.tables.cells._LONG", 1000)
    numbered = cells(100_000).with_row_index("row")
    file = open_cohort(write(numbered, tmp_path / "cells.parquet"))[0].files[0]
    probe = file.probe(["row", "CD4"], 640)
    rows = probe[:, 0].astype(int)
    assert (len(rows), rows[0], rows[-1]) == (640, 0, 99_999)
    assert 3000 < np.diff(rows).max() < 3300
    assert np.array_equal(probe[:, 1], numbered["CD4"][rows])
