"""Fitting the default model to one sample or many."""

from dataclasses import replace

import numpy as np

from cytarium._base.progress import progress
from cytarium.mondrian.boxes import Boxes
from cytarium.mondrian.fit import Fit
from cytarium.mondrian.gates import Gates, Samples
from cytarium.mondrian.inputs import Training
from cytarium.mondrian.priors import ROUND_CELLS, ROUND_SAMPLES, Priors
from cytarium.mondrian.samples import Aligner, Pool
from cytarium.mondrian.settings import Arguments
from cytarium.mondrian.summary import TreeSummary


def fit_refined(
    training: Training, boxes: Boxes, settings: Arguments, priors: Priors
) -> tuple[Gates, Samples, TreeSummary]:
    """Fit what is shared to a bounded number of the samples, and then each sample to that."""
    if not settings.sweeps:
        priors = replace(priors, valley=0, evidence=0)
    everyone = np.arange(len(training.draws))
    guides = [*training.controls.values(), *(training.labelled or ())[:1]]
    among = [everyone, *(np.flatnonzero(pool.sizes) for pool in guides)]
    chosen = np.unique(np.concatenate([s[:: len(s) // ROUND_SAMPLES + 1] for s in among])).tolist()
    fit = Fit(training.among(chosen), boxes, settings, priors)
    with progress("Fitting gates", len(ROUND_CELLS)) as advance:
        fit.run(advance)
    gates = fit.gates().pruned()
    cohort, fitted = fit.cohort(gates), fit.samples()
    fitted = replace(fitted, offsets=cohort.offsets.repeat(len(fitted), axis=0))
    pool = Pool.of(fit.training.draws, ROUND_CELLS[0])
    labels = pool.probabilities(gates, fitted).argmax(axis=0)
    summary = TreeSummary.of(fit, pool.places(fitted), labels)

    cohort = replace(cohort, places=summary.tree.places[None])
    fitted = replace(fitted, places=cohort.places.repeat(len(fitted), axis=0))
    if not training.by_sample:
        return gates, cohort, summary
    rows = np.zeros(len(everyone), int)
    rows[chosen] = 1 + np.arange(len(chosen))
    start = replace((cohort + fitted)[rows.tolist()], limits=training.limits[1:])
    aligner = Aligner(gates, cohort, summary.centres[boxes.lowest], priors)
    return gates, cohort + aligner.fitted(training.draws, start), summary
