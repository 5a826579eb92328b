import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from cytarium.plot.raster import Raster


@given(count=st.integers(0, 20_000), split=st.integers(0, 20_000), size=st.integers(1, 40))
def test_counts_and_sums_match_numpy_in_any_batches(count, split, size):
    rng = np.random.default_rng(count)
    x, y, value = rng.normal(size=(3, count)).astype(np.float32)
    layers = rng.integers(0, 3, count, np.uint32)
    raster = Raster((-1, 2, -2, 1), size, layers=2, values=1)
    for part in (slice(split), slice(split, None)):
        raster.add([x[part], y[part], value[part]], layers[part])
    points = np.column_stack([layers + 0.5, y, x])
    bins = {"bins": (2, size, size), "range": [(0, 2), (-2, 1), (-1, 2)]}
    assert (raster.counts == np.histogramdd(points, **bins)[0]).all()
    sums = np.histogramdd(points, weights=value, **bins)[0]
    np.testing.assert_allclose(raster.sums[0], sums.ravel(), atol=1e-9)
