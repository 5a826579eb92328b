"""Writing FCS, and AnnData."""

import errno
import json

import flowio
import numpy as np
import polars as pl
import pytest
from fcs_builder import spill, stained
from numpy.testing import assert_array_equal
from polars.testing import assert_frame_equal

import cytarium as cy

CELLS = pl.DataFrame(
    {
        "CD3": pl.Series([1.5, -2, np.nan, np.inf, 0], dtype=pl.Float32),
        "CD16/56, |γδ|": pl.Series([1, 2, 3, 4, 5], dtype=pl.Float32),
        "embed_x": pl.Series([None, 2, None, -7, None], dtype=pl.Float32),
        "embed_y": pl.Series([0, 1, 2, 3, 4], dtype=pl.Float32),
        "cluster": pl.Series([0, 3, None, 1, 1], dtype=pl.Int32),
        "cell_type": ["T", "B", "T", None, 'a "b"|/$\\'],
        " group ": pl.Series(list("zzaaz"), dtype=pl.Enum(["z", "y", "a"])),
        "^ok.*$": [True, False, None, True, True],
        "sample": ["x/1", "x/1", "b", "B", "b"],
    }
)


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("extra", [{}, {"wide": 0.1, "id": 2**40 + 1}])
def test_a_written_file_reads_back_equal(tmp_path, lazy, extra):
    cells = pl.DataFrame({name: [value] * 5 for name, value in extra.items()} | CELLS.to_dict())
    cy.write_fcs(cells.lazy() if lazy else cells, tmp_path / "out.fcs")
    assert_frame_equal(cy.read_fcs(tmp_path), cells, check_exact=True)
    assert_frame_equal(cy.scan_fcs(tmp_path).collect(), cells, check_exact=True)
    other = flowio.FlowData(tmp_path / "out.fcs")
    assert (other.version, other.pns_labels) == (
        "3.1",
        [name.strip(" $") for name in cells.columns],
    )
    assert_array_equal(other.as_array(), cy.read_fcs(tmp_path, raw=True).drop("sample"))


def test_labels_and_nulls_are_numbers_that_keywords_explain(tmp_path):
    cy.write_fcs(CELLS.select("cell_type", "embed_x")[:4], tmp_path / "out.fcs")
    other = flowio.FlowData(tmp_path / "out.fcs")
    assert other.as_array().tolist() == [[2, -8], [1, 2], [2, -8], [0, -7]]
    assert json.loads(other.text["cytarium_p1_labels"]) == {"1": "B", "2": "T"}
    assert float(other.text["cytarium_p2_null"]) == -8
    assert (other.text["p1r"], other.text["p2r"]) == ("4", "4")


def test_no_file_is_named_as_a_device_on_windows(tmp_path, monkeypatch):
    cells = pl.DataFrame({"A": [1.0, 2.0, 3.0], "group": ["CON", "aux.1", "control"]})
    monkeypatch.setattr("sys.platform", "win32")
    files = cy.write_fcs(cells, tmp_path, by="group")
    assert [file.name for file in files] == ["CON_.fcs", "aux_.1.fcs", "control.fcs"]


def test_one_file_per_sample_with_the_same_codes(tmp_path):
    files = cy.write_fcs(CELLS.lazy(), tmp_path / "out", by="sample")
    assert [file.name for file in files] == ["B.fcs", "b_2.fcs", "x_1.fcs"]
    back = cy.read_fcs(files).drop("sample")
    assert_frame_equal(back, CELLS[[3, 2, 4, 0, 1]].drop("sample"))
    assert len({cy.read_header(file).keywords["CYTARIUM_P6_LABELS"] for file in files}) == 1


@pytest.mark.parametrize("note", ["a|b/c", "|a/!~\f\x1eb", "a|/!~\f\x1eb"])
def test_keywords_stay_text(tmp_path, note):
    path = tmp_path / "out.fcs"
    cy.write_fcs(CELLS["CD3", "embed_y"], path, keywords={"NOTE": note, "next": 1, "$TOT": 9})
    assert cy.read_header(path).keywords.items() >= {("NOTE", note), ("NEXT", "1"), ("$TOT", "5")}
    assert flowio.FlowData(path).text.items() >= {("note", note), ("next", "1")}


def test_data_past_byte_99_999_999(tmp_path):
    path, values = tmp_path / "out.fcs", np.arange(1_000_001, dtype=np.float32)
    cells = pl.DataFrame({f"C{n}": values + n for n in range(25)})
    cy.write_fcs(cells, path)
    try:
        other = flowio.FlowData(path, only_text=True)
        assert (other.header["data_start"], other.header["data_stop"]) == (0, 0)
        assert int(other.text["enddata"]) - int(other.text["begindata"]) + 1 == 100_000_100
        assert cy.read_fcs(path).drop("sample").equals(cells)
    finally:
        path.unlink()


def test_a_written_file_is_not_compensated_again(fcs, tmp_path):
    matrix, out = [[1, 0.2], [0.1, 1]], tmp_path / "out.fcs"
    keywords = spill(["A", "B"], matrix) | {"$TIMESTEP": 0.01}
    path = fcs(np.c_[stained(50, matrix)[1], :50], ["A=CD3", "B", "Time"], keywords=keywords)
    cells, header = cy.read_fcs(path), cy.read_header(path)
    cy.write_fcs(cells, out, keywords=header.keywords, channels={"CD3": "A"})
    assert_frame_equal(cy.read_fcs(out).drop("sample"), cells.drop("sample"), check_exact=True)
    assert flowio.FlowData(out).pnn_labels == ["A", "B", "Time"]
    assert cy.read_header(out).spillover is None
    with pytest.raises(ValueError, match="written by cytarium"):
        cy.read_fcs(out, compensate=header.spillover)


def test_nothing_is_lost_or_half_written(fcs, tmp_path):
    original = fcs([1], ["A"]).read_bytes()
    cells = cy.read_fcs(tmp_path)
    with pytest.raises(ValueError, match="overwrite=True"):
        cy.write_fcs(cells, tmp_path)
    with pytest.raises(ValueError, match="'list' holds List"):
        cy.write_fcs(cells.with_columns(list=[1]), tmp_path / "a.fcs", overwrite=True)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [original]


def test_a_full_disk_is_blamed_on_the_file_being_written(tmp_path, monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(type(tmp_path), "write_bytes", fail)
    with pytest.raises(OSError, match=r"No space left on device: .*out\.fcs'"):
        cy.write_fcs(CELLS, tmp_path / "out.fcs")
    assert not list(tmp_path.iterdir())


def test_no_events(tmp_path):
    cy.write_fcs(CELLS[:0], tmp_path / "out.fcs")
    with pytest.warns(cy.FcsWarning, match="no events"):
        assert_frame_equal(cy.read_fcs(tmp_path), CELLS[:0])


def test_anndata_follows_scverse_and_comes_back(tmp_path):
    anndata = pytest.importorskip("anndata")
    cells = CELLS.rename({CELLS.columns[1]: "CD4"})
    cy.to_anndata(cells.lazy(), ["CD3", "CD4"]).write_h5ad(tmp_path / "a.h5ad")
    adata = anndata.read_h5ad(tmp_path / "a.h5ad")
    assert (adata.X.dtype, list(adata.var_names)) == (np.float32, ["CD3", "CD4"])
    assert adata.obsm["X_embedsom"].shape == (5, 2)
    assert adata.obs["cluster"].cat.categories.tolist() == ["0", "1", "3"]
    back = cy.from_anndata(adata).with_columns(pl.col("embed_x").fill_nan(None))
    assert_frame_equal(back, cells, check_column_order=False, check_dtypes=False)


@pytest.mark.filterwarnings("error:.*slash")
def test_any_column_name_survives_an_h5ad_file(tmp_path):
    anndata = pytest.importorskip("anndata")
    names = ["CD4/CD8", "Live/Dead", "Live_Dead", "_index", "."]
    cells = pl.DataFrame({name: [float(n)] for n, name in enumerate(names)}).cast(pl.Float32)
    adata = cy.to_anndata(cells, ["CD4/CD8"])
    assert list(adata.obs) == ["Live_Dead_2", "Live_Dead", "__index", "_"]
    adata.write_h5ad(tmp_path / "cells.h5ad")
    assert_frame_equal(cy.from_anndata(anndata.read_h5ad(tmp_path / "cells.h5ad")), cells)


def test_anndata_layers_sparse_values_and_cell_names():
    anndata, sparse = pytest.importorskip("anndata"), pytest.importorskip("scipy.sparse")
    adata = anndata.AnnData(np.zeros((2, 2)), layers={"raw": sparse.csr_matrix(np.eye(2))})
    adata.obs_names, adata.obsm["X_umap"] = ["p", "q"], np.ones((2, 2))
    cells = cy.from_anndata(adata, layer="raw")
    assert cells.row(1, named=True) == {"0": 0, "1": 1, "umap_1": 1, "umap_2": 1, "obs_names": "q"}
    assert list(cy.to_anndata(cells, ["0"]).obs_names) == ["p", "q"]


def test_no_file_is_replaced_unasked(saved, tmp_path):
    cells = pl.DataFrame({"A": [1.0]})
    [export] = cy.write_fcs(cells * 2, tmp_path / "export.fcs")
    for path in (saved("file,group"), saved("", "empty.fcs"), export):
        before = path.read_bytes()
        with pytest.raises(ValueError, match="overwrite=True"):
            cy.write_fcs(cells, path)
        assert path.read_bytes() == before
        assert cy.read_fcs(cy.write_fcs(cells, path, overwrite=True))["A"].to_list() == [1]


def test_numbered_samples_stay_apart(tmp_path):
    cells = pl.DataFrame({"A": [1.0, 2.0], "sample": [3, 4]})
    for path in (tmp_path / "all.fcs", f"{tmp_path}/new/"):
        assert cy.read_fcs(cy.write_fcs(cells, path)).rows() == [(1, "3"), (2, "4")]
    with pytest.raises(ValueError, match="share the samples '3'"):
        cy.read_fcs([tmp_path / "all.fcs", tmp_path / "new/3.fcs"])
