"""To and from AnnData, laid out as scanpy and pytometry expect it."""

import re
from collections.abc import Collection
from typing import Any

import numpy as np
import polars as pl

from cytarium._base.cells import Cells, Frame, Markers, marker_names, schema_of
from cytarium._base.checks import listing
from cytarium._base.names import unused
from cytarium._base.runtime import optional

_EMBEDDING, _AXES = "X_embedsom", ("embed_x", "embed_y", "embed_z")
_NAMES = "obs_names"
_RENAMED = "cytarium_columns"


def to_anndata(data: Frame, markers: Markers) -> Any:
    """Return an AnnData with `markers` as float32 in `X`, and the other columns in `obs`.

    Text becomes categorical, as do `cluster` and `node`. The embedding goes to
    `obsm["X_embedsom"]`, for `scanpy.pl.embedding(adata, "embedsom")`. An h5ad file allows
    no "/" in the name of a column of `obs`, so "_" takes its place until `from_anndata`.
    """
    anndata, pandas = optional("anndata", "anndata"), optional("pandas", "anndata")
    schema_of(data)
    names = marker_names(data, markers)
    frame = data.collect() if isinstance(data, pl.LazyFrame) else data
    matrix = np.empty((len(frame), len(names)), np.float32)
    for rows, columns in Cells(frame, names).batches():
        matrix[rows] = np.array(columns).T
    axes = [axis for axis in _AXES if axis in frame.columns and axis not in names]
    axes = axes if axes[:2] == list(_AXES[:2]) else []
    index = (
        frame.get_column(_NAMES)
        if _NAMES in frame.columns
        else pl.int_range(len(frame), eager=True)
    )
    others = {c.name: _to_pandas(c, pandas) for c in frame if c.name not in (*names, *axes, _NAMES)}
    keys = _obs_keys(others)
    renamed = {key: name for name, key in keys.items() if key != name}
    return anndata.AnnData(
        matrix,
        uns={_RENAMED: renamed} if renamed else None,
        obs=pandas.DataFrame(others, index=index.cast(pl.String).to_numpy()).rename(columns=keys),
        var=pandas.DataFrame({"marker": names}, index=list(names)),
        obsm={_EMBEDDING: frame.select(axes).to_numpy(writable=True)} if axes else None,
    )


def from_anndata(adata: Any, *, layer: str | None = None) -> pl.DataFrame:
    """Return a frame of `X` (or a layer) as float32, then `obs`, then the embeddings.

    `obsm["X_embedsom"]` gives `embed_x` and `embed_y`; another of up to three dimensions, such as
    `X_umap`, gives `umap_1` and `umap_2`. Names of cells other than 0, 1, ... become `obs_names`.
    """
    if not isinstance(adata, optional("anndata", "anndata").AnnData):
        raise ValueError(f"`adata` must be an AnnData, not a {type(adata).__name__}.")
    if layer is not None and layer not in adata.layers:
        raise ValueError(f"There is no layer {layer!r}. The layers are [{listing(adata.layers)}].")
    if not adata.var_names.is_unique:
        twice = adata.var_names[adata.var_names.duplicated()]
        raise ValueError(f"`var_names` repeats {listing(twice)}. Call `var_names_make_unique()`.")
    values = adata.X if layer is None else adata.layers[layer]
    if values is None:
        raise ValueError("`adata.X` is empty. Name one of its layers as `layer`.")
    values = values[:]  # Reads a matrix that is backed by a file.
    matrix = np.asarray(values.toarray() if hasattr(values, "toarray") else values)
    found = [
        pl.Series(str(name), np.array(column, np.float32))
        for name, column in zip(adata.var_names, matrix.T, strict=True)
    ]
    renamed = adata.uns.get(_RENAMED, {})
    found += [_from_pandas(c).alias(str(renamed.get(key, key))) for key, c in adata.obs.items()]
    for key, points in adata.obsm.items():
        if isinstance(points, np.ndarray) and points.shape[1:] in ((2,), (3,)):
            others = [f"{key.removeprefix('X_')}_{axis}" for axis in "123"]
            found += map(pl.Series, _AXES if key == _EMBEDDING else others, points.T.copy())
    index = pl.Series(_NAMES, adata.obs_names.tolist(), pl.String)
    if (index != pl.int_range(len(index), eager=True).cast(pl.String)).any():
        found.append(index)
    columns: dict[str, pl.Series] = {}
    for column in found:
        columns[unused(column.name, columns)] = column
    return pl.DataFrame(columns)


def _obs_keys(names: Collection[str]) -> dict[str, str]:
    """Return a name for each column that HDF5 and Zarr can store."""
    keys: dict[str, str] = {}
    for name in names:
        key = re.sub(r"[/\\]|^\.*$|^(?=_index$)", "_", name)
        keys[name] = name if key == name else unused(key, {*names, *keys.values()})
    return keys


def _is_numbering(name: str) -> bool:
    return name.rpartition("_")[2] in ("cluster", "node")


def _to_pandas(column: pl.Series, pandas: Any) -> Any:
    # scanpy draws numbers with a colour bar, and groups only by categories.
    ids = column.dtype.is_integer() and _is_numbering(column.name)
    column = column.alias("")  # polars takes a name such as "^a$" for a pattern.
    if ids or isinstance(column.dtype, pl.String | pl.Categorical | pl.Enum):
        labels = column.unique().drop_nulls().sort().cast(pl.String)
        codes = column.cast(pl.String).cast(pl.Enum(labels)).to_physical().cast(pl.Int32)
        return pandas.Categorical.from_codes(codes.fill_null(-1).to_numpy(), labels.to_list())
    if column.has_nulls() and (column.dtype.is_integer() or column.dtype == pl.Boolean):
        kind = (
            pandas.arrays.IntegerArray if column.dtype.is_integer() else pandas.arrays.BooleanArray
        )
        values = column.fill_null(strategy="zero").to_numpy(writable=True)
        return kind(values, column.is_null().to_numpy(writable=True))
    return column.to_numpy(writable=True)


def _from_pandas(column: Any) -> pl.Series:
    if hasattr(column, "cat"):
        labels = pl.Series(list(map(str, column.cat.categories)), dtype=pl.String)
        if _is_numbering(str(column.name)) and labels.str.contains("^(0|[1-9][0-9]{0,8})$").all():
            labels = labels.cast(pl.Int32)
        codes = pl.Series(column.cat.codes.to_numpy())
        return labels.gather(codes.set(codes < 0, None))
    if isinstance(column.dtype, np.dtype) and column.dtype != object:
        return pl.Series(column.to_numpy(copy=True), nan_to_null=True)
    return pl.Series(column.astype(object).where(column.notna(), None).tolist(), strict=False)
