"""Small data sets and tables for the gating tests."""

import numpy as np
import polars as pl

MARKERS = "ABCDEF"


def blobs(centres, sizes, spread=0.3, seed=0):
    """Return Gaussian blobs on the markers A, B, ..., with each cell's `blob`."""
    rng = np.random.default_rng(seed)
    sizes = np.broadcast_to(sizes, len(centres))
    values = rng.normal(np.repeat(centres, sizes, axis=0), spread)
    frame = pl.DataFrame(values, list(MARKERS[: values.shape[1]]), orient="row")
    return frame.with_columns(blob=np.repeat(range(len(sizes)), sizes))


def table(**rows):
    """Return a marker table on A, B, ... from name=signs."""
    width = len(next(iter(rows.values())))
    named = [(name, *signs) for name, signs in rows.items()]
    return pl.DataFrame(named, ["type", *MARKERS[:width]], orient="row")


def names(result):
    """Return the set of types that each blob's cells were given."""
    return [set(part["cell_type"]) for part in result.partition_by("blob")]


def share(result, blob, name):
    """Return the part of a blob that has this type."""
    return result.filter(blob=blob)["cell_type"].eq_missing(name).mean()


def accuracy(result):
    return result["cell_type"].eq_missing(result["label"]).mean()
