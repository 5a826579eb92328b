"""The file that every model is saved in."""

import json
import pickle
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from polars.testing import assert_frame_equal

import cytarium as cy
from cytarium._base.model import FORMAT_VERSION

CELLS = np.random.default_rng(0).normal(size=(300, 3))


@pytest.fixture(scope="module")
def som():
    return cy.Som.fit(CELLS, ["array", "γδ", "kind"], grid=(4, 3), marker_weights=[1, 2, 3])


@pytest.fixture
def path(som, tmp_path):
    som.save(tmp_path / "map.model")
    return tmp_path / "map.model"


def test_saving_and_pickling_keep_the_model(som, path):
    for copy in (cy.load(path), cy.Som.load(path), pickle.loads(pickle.dumps(som))):
        assert copy.markers == som.markers
        assert_array_equal(copy.embed(CELLS), som.embed(CELLS))
        with pytest.raises(ValueError, match="another scale"):
            copy.embed(CELLS * 1000)


def test_a_model_cannot_be_changed(som):
    with pytest.raises(ValueError, match="read-only"):
        som.codes[0] = 0
    with pytest.raises(AttributeError):
        som.codes = som.codes + 1


def test_a_failed_save_leaves_the_earlier_file(som, path, monkeypatch):
    def fill_the_disk(file, **_):
        file.write(b"half")
        raise OSError("no space left")

    before = path.read_bytes()
    monkeypatch.setattr(np, "savez", fill_the_disk)
    with pytest.raises(OSError, match="no space"):
        som.save(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


@given(st.floats(0, 0.999), st.booleans())
def test_damage_is_an_error_or_harmless(som, path, where, cut):
    data = bytearray(path.read_bytes())
    at = int(where * len(data))
    data[at] ^= 0xFF
    damaged = path.with_name("damaged")
    damaged.write_bytes(data[:at] if cut else data)
    try:
        assert_array_equal(cy.load(damaged).embed(CELLS), som.embed(CELLS))
    except ValueError as error:
        assert "is damaged" in str(error)


def test_a_newer_file_asks_for_an_upgrade(path):
    arrays = dict(np.load(path))
    header = json.loads(arrays["header"].tobytes())
    arrays["header"] = np.frombuffer(json.dumps(header | {"version": 99}).encode(), np.uint8)
    np.savez(path.with_name("newer.npz"), **arrays)
    with pytest.raises(ValueError, match="version 99, from a newer cytarium"):
        cy.load(path.with_name("newer.npz"))


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_models_saved_in_each_format_version_give_the_results_that_they_gave(version):
    """These files are never regenerated: a new format version gets a folder of its own."""
    folder = Path(__file__).parent / "models" / str(version)
    study, gates, tree = (
        cy.load(folder / f"{n}.npz") for n in ("study", "paper-gates", "dissection")
    )
    want = pl.read_parquet(folder / "cells.parquet")
    cells = want.select(*want.columns[:8], "sample")
    got = tree.embed(gates.predict(study.label(cells), prefix="paper_"), prefix="tree_")
    assert_frame_equal(got, want, abs_tol=1e-3)
    assert study.keep == ("CD3 < 100000",)
    assert len(study.gates.sample_cuts) == 4 * len(study.gates.cuts)


def test_a_saved_study_cleans_and_corrects_events_as_it_did():
    folder = Path(__file__).parent / "models" / "2"
    study, want = cy.load(folder / "study.npz"), pl.read_parquet(folder / "events.parquet")
    events = want.drop("artifact", "corrected_CD3")
    corrected = study.correction.apply(cy.arcsinh(events, study.correction.markers, cofactor=5))
    got = events.with_columns(study.cleanup.expr(), corrected_CD3=corrected["CD3"])
    assert_frame_equal(got, want, abs_tol=1e-3)
    assert want["artifact"].n_unique() > 2
