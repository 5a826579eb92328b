"""Fitting the default model to one sample or many, and adding samples to it later."""

from dataclasses import replace

import numpy as np

from cytarium._base.cells import Floats
from cytarium._base.progress import progress
from cytarium.mondrian.boxes import Boxes
from cytarium.mondrian.fit import Fit
from cytarium.mondrian.gates import Gates, Samples
from cytarium.mondrian.grid import Doubles
from cytarium.mondrian.inputs import Training
from cytarium.mondrian.priors import ROUND_CELLS, ROUND_SAMPLES, Priors
from cytarium.mondrian.samples import Pool, adapted
from cytarium.mondrian.settings import Settings
from cytarium.mondrian.summary import Summary

# The steps for a sample that the fit has aligned, and for one that it has not.
_LAST_STEPS, _NEW_STEPS = 2, 10


def fit_refined(
    training: Training, boxes: Boxes, settings: Settings, priors: Priors
) -> tuple[Gates, Samples, Summary]:
    """Fit what is shared to a bounded number of the samples, and then each sample to that."""
    if not settings.sweeps:
        priors = replace(priors, valley=0, evidence=0)
    everyone = np.arange(len(training.draws))
    chosen = np.unique(np.linspace(0, everyone[-1], ROUND_SAMPLES).round().astype(int)).tolist()
    fit = Fit(training.among(chosen), boxes, settings, priors)
    with progress("Fitting gates", len(ROUND_CELLS)) as advance:
        fit.run(advance)
    gates = fit.gates().pruned()
    fitted = fit.samples()
    fitted = replace(
        fitted, offsets=np.repeat(gates.offsets(gates.frequencies)[None], len(fitted), 0)
    )
    pool = Pool.of(fit.training.draws, ROUND_CELLS[0])
    labels = pool.probabilities(gates, fitted).argmax(axis=0)
    summary = Summary.of(fit, pool.places(fitted), labels)

    fitted = replace(fitted, places=np.tile(summary.tree.places, (len(fitted), 1)))
    origins, scales = fit.grid.origin[None], fit.grid.scale[None]
    cohort = replace(fitted[:1], origins=origins, scales=scales, limits=training.limits[:1])
    if not training.by_sample:
        return gates, cohort, summary
    cuts, others = summary.centres[boxes.lowest], np.setdiff1d(everyone, chosen).tolist()
    own = adapted(fit.training.draws, fitted, _LAST_STEPS, gates, fit.grid, cuts, priors)
    draws, limits = [training.draws[index] for index in others], training.limits[1:][others]
    own += joining(draws, limits, gates, cohort, cuts, priors)
    return gates, cohort + own[np.argsort(chosen + others).tolist()], summary


def joining(
    draws: list[Floats],
    limits: Doubles,
    gates: Gates,
    cohort: Samples,
    cuts: Doubles,
    priors: Priors,
) -> Samples:
    """Fit samples that the shared model has not seen, starting from the cohort."""
    start = replace(cohort[[0] * len(draws)], limits=limits)
    return adapted(draws, start, _NEW_STEPS, gates, cohort.grid(), cuts, priors)
