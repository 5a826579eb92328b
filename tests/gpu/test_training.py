"""The sums of an epoch, and whole fits."""

import itertools

import numpy as np
import polars as pl
import pytest
import som_reference as reference
from numpy.testing import assert_allclose, assert_array_equal

import cytarium as cy
from cytarium._engine.gpu import training
from cytarium._engine.interface import TrainingCells


def offer(cells, limits, reads=None):
    def batches(count):
        if reads is not None:
            reads.append(count)
        return (list(part.T) for part in np.array_split(cells[:count], 3))

    weights = np.ones(cells.shape[1], np.float32)
    return TrainingCells(len(cells), batches, weights, np.asarray(limits, np.float32))


def exact_totals(cells, codes, limits):
    nodes = [reference.squared_distances([cell], codes).argmin() for cell in cells]
    rows = [*cells.astype(float).clip(*np.float32(limits).T).T, None]
    return np.array([np.bincount(nodes, row, len(codes)) for row in rows])


@pytest.mark.parametrize(
    ("nodes", "markers", "count", "size"),
    [(4, 1, 9000, 1), (2500, 3, 700, 1e-12), (40, 300, 500, 1e15), (64, 255, 100, 1)],
)
def test_totals_match_float64_sums_of_clipped_values(opened, nodes, markers, count, size):
    rng = np.random.default_rng(0)
    cells, codes = (rng.normal(0, size, (n, markers)).astype("f") for n in (count + 50, nodes))
    limits = [(-2 * size, 1.5 * size)] * markers
    trainer = training.Trainer(opened, offer(cells, limits), nodes)
    for leading in (count, 7):
        got, want = trainer.epoch(codes, leading), exact_totals(cells[:leading], codes, limits)
        assert_array_equal(got[-1], want[-1])
        assert_allclose(got[:-1], want[:-1], rtol=0, atol=1e-8 * size)


def test_sums_at_the_limits_carry_between_words(opened):
    edge = np.nextafter(np.float32(2), 0)
    cells = np.tile(np.float32([edge, -edge]), (30_000, 1))
    trainer = training.Trainer(opened, offer(cells, [(-edge, edge)] * 2), 4)
    totals = trainer.epoch(np.float32([[2, -2], [0, 0], [0, 1], [0, 2]]), len(cells))
    assert_array_equal(totals[:, 0], 30_000 * np.float64([edge, -edge, 1]))


def test_cells_are_sent_once_if_they_fit_and_totals_are_the_same_if_not(
    opened, allocations, monkeypatch
):
    cells = np.random.default_rng(0).normal(size=(40_000, 12)).astype(np.float32)
    monkeypatch.setattr(training, "_MOST_SUMMED", 20_000)
    results = []
    for budget, expected_reads in [(3, [40_000]), (1, [40_000, 25_000])]:
        monkeypatch.setenv("CYTARIUM_GPU_MEMORY", str(budget))
        allocations.clear()
        reads = []
        trainer = training.Trainer(opened, offer(cells, [(-9, 9)] * 12, reads), 16)
        results.append([trainer.epoch(cells[:16], count) for count in (40_000, 25_000)])
        assert reads == expected_reads
        assert sum(allocations) <= budget * 1e6
    assert_array_equal(*results)
    assert results[0][1][-1].sum() == 25_000


def test_cells_are_streamed_if_the_device_has_less_memory_than_the_budget(opened, monkeypatch):
    import wgpu

    cells, limits = np.random.default_rng(0).normal(size=(5000, 2)).astype("f"), [(-9, 9)] * 2
    monkeypatch.setattr(training, "_CHUNK_CELLS", 1024)
    create, chunks = opened.handle.create_buffer, itertools.count()

    def scarce(size, usage):
        if size == 8192 and "STORAGE" in usage and next(chunks) == 3:
            raise wgpu.GPUOutOfMemoryError("Not enough memory left")
        return create(size=size, usage=usage)

    monkeypatch.setattr(opened.handle, "create_buffer", scarce)
    reads = []
    got = training.Trainer(opened, offer(cells, limits, reads), 4).epoch(cells[:4], 5000)
    assert_allclose(got, exact_totals(cells, cells[:4], limits), atol=1e-8)
    assert reads == [5000, 5000]


@pytest.mark.parametrize("options", [{}, {"cells": "all", "epochs": 10}, {"grid": (4, 4, 4)}])
def test_a_fit_repeats_exactly_and_is_as_good_as_on_the_cpu(gpu, cohort, options):
    cells, markers, _ = cohort
    options = {"grid": (8, 8), **options}
    first, again, cpu = (cy.Som.fit(cells, markers, device=d, **options) for d in (gpu, gpu, "cpu"))
    assert_array_equal(first.codes, again.codes)
    errors = [som.assign(cells)["node_distance"].mean() for som in (first, cpu)]
    assert errors[0] == pytest.approx(errors[1], rel=0.005)


@pytest.mark.parametrize("value", [0.0, 3.25, -1e30])
def test_constant_cells_give_constant_codes(gpu, value):
    som = cy.Som.fit(np.full((50, 2), value), grid=(3, 3), epochs=4, device=gpu)
    assert_allclose(som.codes, value, rtol=1e-6)
    assert np.isfinite(som.embed(np.full((5, 2), value), device=gpu)).all()


def test_a_fit_can_stream_cells_that_the_gpu_embeds(gpu, cohort):
    cells, _, som = cohort
    embedded = som.embed(cells[:2000].lazy(), device=gpu)
    options = {"grid": (3, 3), "cells": "all", "epochs": 3, "device": gpu}
    lazy, eager = (
        cy.Som.fit(data, pl.selectors.starts_with("embed"), **options)
        for data in (embedded, embedded.collect())
    )
    assert_array_equal(lazy.codes, eager.codes)
