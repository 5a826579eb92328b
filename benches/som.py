"""Training, assigning and embedding at 24 x 24, beside faiss, FlowSOM and flowsom-rs.

For AVX2 on a newer machine, set CYTARIUM_SIMD=avx2 FAISS_SIMD_LEVEL=AVX2 OPENBLAS_CORETYPE=Haswell
and pass --search-only.
"""

import sys

import numpy as np
from harness import labelled, show, timed
from peers import faiss_search, flowsom_codes, flowsom_rs_codes

import cytarium as cy

# R EmbedSOM 2.2.1 with its defaults: mean distance to the node, and kNN purity.
R_EMBEDSOM = {"bmmc": (1.642, 0.907), "aml": (1.724, 0.961), "samusik": (2.312, 0.910)}


def a_million_like(name):
    """Resample a data set, with a little noise so that no two cells are equal."""
    frame, markers = labelled(name)
    cells = frame.select(markers).sample(1_000_000, with_replacement=True, seed=0)
    noise = np.random.default_rng(0).standard_normal(cells.shape[::-1], np.float32) * 0.05
    return cells.with_columns(cells[m] + row for m, row in zip(markers, noise, strict=True))


def search(name):
    cells = a_million_like(name)
    som, array = cy.Som.fit(cells, cells.columns), cells.to_numpy(order="c")
    for verb, k in (("embed", 40), ("assign", 1)):
        ours, result = timed(lambda verb=verb: getattr(som, verb)(cells), 7)
        theirs, nearest = timed(faiss_search(som.codes, array, k), 3 if k > 1 else 7)
        yield {
            "job": verb,
            "data": f"{name}, {cells.width} markers",
            "cytarium s": ours,
            "faiss s": theirs,
            "ratio": theirs / ours,
            "same node %": 100 * float(np.mean(result["node"].to_numpy() == nearest)),
        }


def training():
    cells, markers = labelled("bmmc")
    array = cells.select(markers).to_numpy(order="c")
    ours, som = timed(lambda: cy.Som.fit(cells, markers), 7)
    runs = {
        "cytarium": (ours, som.codes),
        "Python FlowSOM": timed(flowsom_codes(array, 24), 1),
        "flowsom-rs, batch": timed(flowsom_rs_codes(array, 24), 1),
    }
    for name, (seconds, codes) in runs.items():
        error = cy.quality.quantization_error(cy.Som.from_codes(codes, grid=(24, 24)), array)
        yield {"tool": name, "seconds": seconds, "ratio": seconds / ours, "mean distance": error}


def quality(name):
    cells, markers = labelled(name)
    maps = [cy.Som.fit(cells, markers, seed=seed) for seed in range(5)]

    def purity(weights):
        runs = (som.embed(cells, weights=weights) for som in maps)
        return np.mean([cy.quality.knn_purity(run, "label") for run in runs])

    return {
        "data": name,
        "mean distance": np.mean([cy.quality.quantization_error(som, cells) for som in maps]),
        "R EmbedSOM's": R_EMBEDSOM[name][0],
        "purity": purity("smooth"),
        "with the paper's weights": purity("paper"),
        "R EmbedSOM's purity": R_EMBEDSOM[name][1],
    }


def small_jobs():
    cells, markers = cy.datasets.simulate(300_000, 20), cy.datasets.marker_names(20)
    som, few = cy.Som.fit(cells, markers), cells.sample(1000, seed=0)
    jobs = {
        "train and embed 300,000 cells of 20 markers": lambda: cy.Som.fit(cells, markers).embed(
            cells
        ),
        "embed 1,000 cells on a loaded map": lambda: som.embed(few),
    }
    return [{"job": name, "ms": 1000 * timed(job, 9)[0]} for name, job in jobs.items()]


if __name__ == "__main__":
    show("A million cells, frame to frame", [*search("bmmc"), *search("aml")])
    if "--search-only" not in sys.argv:
        show("Small jobs", small_jobs())
        show("Quality, mean of five seeds", [quality(name) for name in R_EMBEDSOM])
        show("Training on bmmc", list(training()))
