import warnings

import pytest
from gating_cases import blobs, table

import cytarium as cy


@pytest.fixture(autouse=True)
def _no_numeric_warnings():
    with warnings.catch_warnings():
        warnings.simplefilter("error", RuntimeWarning)
        warnings.simplefilter("ignore", cy.mondrian.TableWarning)
        yield


@pytest.fixture(scope="session")
def lineages():
    """Three types and a stranger, which overlap a little, with their table and fitted gates."""
    centres = [(4, 0, 4), (4, 0, 0), (0, 4, 0), (0, 0, 4)]
    cells = blobs(centres, [3000, 2000, 1500, 500], 0.7)
    rows = table(T4=(1, -1, 1), T8=(1, -1, -1), B=(-1, 1, 0))
    return cells, rows, cy.Mondrian.fit(cells, rows)
