import pytest

import cytarium as cy


@pytest.fixture(scope="package")
def cells():
    return cy.datasets.simulate(24_000, 16, patients=2)


@pytest.fixture(scope="package")
def markers():
    return cy.datasets.marker_names(16)


@pytest.fixture(scope="package")
def som(cells, markers):
    return cy.Som.fit(cells, markers, grid=(16, 16)).metacluster(12)


@pytest.fixture(scope="package")
def common(cells):
    """The true types, the most common first."""
    return cells["label"].value_counts(sort=True)["label"].to_list()
