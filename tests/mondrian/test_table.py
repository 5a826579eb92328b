"""Marker tables as people write them."""

import numpy as np
import polars as pl
import pytest
from gating_cases import blobs, table

import cytarium as cy
from cytarium.mondrian.table import read_marker_table

COLUMNS = ["Time", "CD3", "HLA-DR", "CD19"]


def read(tmp_path, text, name="table.csv"):
    (tmp_path / name).write_text(text, encoding="utf-8")
    return read_marker_table(tmp_path / name, COLUMNS)


@pytest.mark.parametrize(
    "text",
    [
        ",CD3,HLA-DR,CD19\nT,1,,-1\nB,-1,1,1\n",
        "type\tcd3\tHLA DR\tCD 19\nT\t+\tNA\t-\nB\t\u2212\t+1\t+\n",
        "type,CD3,Notes,HLA-DR,CD19\nT,1,from lot 7,,-1\nB,-1,,1,1\n",
        '"","type","CD3","HLA-DR","CD19"\n"1","T",1,NA,-1\n"2","B",-1,1,1\n',
        "index,type,CD3,HLA-DR,CD19\n0,T,1,,-1\n1,B,-1,1,1\n",
        "type;CD3;hladr;CD19\nT;1,0;0;-1,0\nB;-1;1;1\n",
        "Lineages\n\ntype,CD3,HLA_DR,CD19,Time\nT,hi,n/a,neg,\n\nB,low,pos,1.0,\n",
    ],
)
def test_spellings_give_one_table(tmp_path, text):
    got = read(tmp_path, text)
    assert (got.types, got.markers) == (("T", "B"), ("CD3", "HLA-DR", "CD19"))
    assert got.frame().drop("cell_type").rows() == [(1, 0, -1), (-1, 1, 1)]


def test_workbooks_frames_and_a_models_own_table_read_alike(tmp_path):
    frame = pl.DataFrame({"type": ["T", "B"], "CD3": [1.0, -1.0], "CD19": [None, 1.0]})
    frame.write_excel(tmp_path / "table.xlsx")
    for source in (frame, tmp_path / "table.xlsx", read_marker_table(frame, COLUMNS).frame()):
        assert read_marker_table(source, COLUMNS).frame().rows() == [("T", 1, 0), ("B", -1, 1)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("t,CD3,CD19\nT,1,0\nB,,1\nC,0,-1", r"both zeros and blanks.*'CD3' for 'B'.*Scyan"),
        ("t,CD3,CD19\nT,1,11\nB,-1,1", "'CD19' for 'T' is '11'"),
        ("t,CD3,CD19\nT,1,some\nB,-1,1", "row 2.*'CD19' for 'T' is 'some'"),
        ("t,CD3,CD91\nT,1,-1\nB,-1,1", "no 'CD91'.*closest.*'CD19'"),
        ("t,CD3,CD19\nT,1,-1\nU,1,-1\nB,-1,1", "cannot be told apart: 'T', 'U'"),
        ("t,CD3,CD19\nT,1,-1\nOther,0,0", "'Other' has no sign"),
        ("t,CD3,CD19\nT,1,-1\nT,-1,1", "'T' has several rows"),
        ("t,CD3,CD19\nT,1,-1\n,-1,1", "row 3.*no name"),
        ("marker,T,B\nCD3,1,-1\nCD19,-1,1", "Transpose"),
        ("CD3,CD19\n1,-1\n,1", "must name the cell types"),
        ("t\nT\nB", "one column"),
    ],
)
def test_faulty_tables_are_refused_with_the_cause(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, text)


def test_too_many_types_are_refused():
    signs = pl.DataFrame(np.ones((201, 1), int), ["CD3"]).with_row_index("type")
    with pytest.raises(ValueError, match="201 types"):
        read_marker_table(signs, COLUMNS)


def test_g3_a_row_that_only_adds_signs_is_accepted_and_reported():
    cells = blobs([(4, 0), (4, 4), (0, 0)], 200)
    with pytest.warns(cy.mondrian.TableWarning, match="'Broad' covers 'Narrow'"):
        gates = cy.Mondrian.fit(cells, table(Broad=(1, 0), Narrow=(1, 1), Rest=(-1, 0)))
    assert gates.overlaps.rows() == [("Broad", "Narrow")]
    assert gates.predict(cells)["cell_type"].to_list() == [
        name for name in ("Broad", "Narrow", "Rest") for _ in range(200)
    ]
