"""The regression of samples on a reference, against least squares."""

import numpy as np

from cytarium._base.drift import fit_drift


def test_drift_is_the_penalized_weighted_least_squares_line():
    rng = np.random.default_rng(0)
    reference, variances = rng.normal(2, 2, (6, 3)), rng.uniform(0.1, 1, (6, 3))
    sizes = rng.integers(0, 500, (4, 6)).astype(float)
    means = 0.5 + 1.2 * reference + rng.normal(0, 0.1, (4, 6, 3))
    found = fit_drift(means, sizes, reference, variances, pivot=1, biology=0.1, shift=2, gain=0.3)
    for sample, marker in np.ndindex(4, 3):
        roots = np.sqrt(sizes[sample] / (variances[:, marker] + 0.01 * sizes[sample]))
        design = np.r_[np.c_[roots, roots * (reference[:, marker] - 1)], np.diag([1 / 2, 1 / 0.3])]
        moves = np.r_[roots * (means[sample, :, marker] - reference[:, marker]), 0, 0]
        shift, slope = np.linalg.lstsq(design, moves)[0]
        assert np.isclose(found.gains[sample, marker], 1 + slope)
        assert np.isclose(found.offsets[sample, marker], shift - slope)
