import numpy as np
import pytest

import cytarium as cy
from cytarium._engine.gpu import device as devices
from cytarium._engine.gpu import engine


@pytest.fixture(scope="session")
def cohort():
    """Cells, their markers and a map of them."""
    markers = cy.datasets.marker_names(8)
    cells = cy.datasets.simulate(12_000, 8)
    return cells, markers, cy.Som.fit(cells, markers, grid=(8, 8), device="cpu")


@pytest.fixture
def opened(gpu):
    """The open device, with no buffers kept from another test or for one."""
    engine._last_mapper.clear()
    yield devices.open_device()
    engine._last_mapper.clear()


@pytest.fixture
def allocations(opened, monkeypatch):
    """The size of each buffer made during the test."""
    sizes, create = [], opened.handle.create_buffer

    def noting(**options):
        sizes.append(options["size"])
        return create(**options)

    monkeypatch.setattr(opened.handle, "create_buffer", noting)
    return sizes


@pytest.fixture
def random_map():
    """Makes a map with no structure, and cells for it."""

    def make(grid, markers, cells):
        rng = np.random.default_rng(0)
        som = cy.Som.from_codes(rng.normal(size=(np.prod(grid), markers)), grid=grid)
        return som, rng.normal(size=(cells, markers)).astype(np.float32)

    return make
