"""Fitting the map and the gates to a draw."""

import math
from dataclasses import replace

import polars as pl

from cytarium._base import sampling
from cytarium.mondrian.joining import cluster_types
from cytarium.som.model import Som
from cytarium.som.training_set import default_size
from cytarium.study.model import Study
from cytarium.study.preprocessing import Preprocessing
from cytarium.study.settings import FitSettings


def fit(
    cells: pl.DataFrame,
    total: int,
    preprocessing: Preprocessing,
    settings: FitSettings,
    device: str,
) -> Study:
    """Train on a draw of `total` cells. With a table, clusters are named by their types."""
    lineage, seed = preprocessing.panel.lineage, settings.seed
    by = "sample" if cells["sample"].n_unique() > 1 else None
    size = default_size(total, len(lineage), math.prod(settings.grid))
    som = Som.fit(cells, lineage, grid=settings.grid, seed=seed, device=device, by=by, cells=size)
    som = som.metacluster(settings.clusters or som.suggest_k())
    if settings.layout != "grid":
        som = som.with_layout(settings.layout, seed=seed)
    study = Study(
        preprocessing.panel,
        som,
        keep=tuple(preprocessing.conditions),
        cleanup=preprocessing.cleanup,
        correction=preprocessing.correction,
        anchor=settings.batching.anchor if settings.batching else None,
    )
    if settings.gating is None:
        return study
    gates = settings.gating.fit(cells, seed)
    some = som.assign(cells[sampling.choose(len(cells), size, seed)], device=device)
    types = cluster_types(some.select("cluster", gates.expr().struct.field("cell_type")))
    names = {number: f"{name} ({number})" for number, name in types["cluster", "name"].rows()}
    return replace(study, som=som.name_clusters(names), gates=gates)
