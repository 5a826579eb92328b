"""Other tools' jobs, each prepared and warmed up, and returned as a function to time."""

import numpy as np

import cytarium as cy


def faiss_search(codes, cells, k):
    """Find the `k` nearest codes exactly; the job returns each cell's nearest."""
    import faiss

    faiss.omp_set_num_threads(cy.threads())
    index = faiss.IndexFlatL2(codes.shape[1])
    index.add(codes)
    index.search(cells[:1000], k)
    return lambda: index.search(cells, k)[1][:, 0]


def flowsom_codes(cells, side):
    """Train Python FlowSOM's map with its defaults; the job returns the codes."""
    from flowsom.models import SOMEstimator

    def fit(cells, side):
        return SOMEstimator(xdim=side, ydim=side, seed=0).fit(cells).codes

    fit(cells[:200], 2)  # compiles its kernels
    return lambda: fit(cells, side)


def flowsom_rs_codes(cells, side):
    """Train flowsom-rs's parallel batch map for ten epochs; the job returns the codes."""
    import flowsom_rs

    cells = cells.astype(np.float64)
    start = cells[np.random.default_rng(0).integers(len(cells), size=side * side)]
    grid = np.indices((side, side), np.float64).reshape(2, -1).T
    steps = np.abs(grid[:, None] - grid).max(axis=2)
    radii = (np.quantile(steps, 0.67), 0.0)
    return lambda: flowsom_rs.train_batch_som(cells, start, steps, radii, 10, cy.threads())[0]


def flowutils_logicle(cells):
    """Apply FlowUtils' logicle to every column."""
    from flowutils import transforms

    cells = cells.astype(np.float64)
    return lambda: transforms.logicle(cells, list(range(cells.shape[1])))


def flowutils_compensate(cells, matrix):
    """Compensate with FlowUtils."""
    from flowutils import compensate

    cells = cells.astype(np.float64)
    return lambda: compensate.compensate(cells, matrix)
