"""Fitting gates to a sample of cells: the trees first, then the emissions."""

from collections.abc import Callable

import numpy as np

from cytarium._base.progress import progress
from cytarium.mondrian.chains import Forest, Training, draw_trees
from cytarium.mondrian.gates import Gates
from cytarium.mondrian.grid import Doubles, Grid
from cytarium.mondrian.refining import STEPS, refine
from cytarium.mondrian.sample import Sample
from cytarium.mondrian.settings import Settings
from cytarium.mondrian.survey import Survey
from cytarium.mondrian.table import Signs

_PAPER_CELLS = 10_000


def fit_gates(sample: Sample, signs: Signs, limits: Doubles, settings: Settings) -> Gates:
    """Fit gates for the table `signs`, with each marker's cuts within its `limits`."""
    paper = settings.method == "paper"
    sample = sample if paper else sample.without_junk()
    grid = Grid.over(sample.values, limits, robust=not paper)

    def voting(table: Signs, training: Training, advance: Callable[[float], None]) -> Gates:
        sampler, law = settings.sampler(grid, limits), settings.tree_law(grid)
        forest = draw_trees(table, law, sampler.cut_law, settings.chains, settings.stream(0))
        if sweeps := settings.sweeps:
            draws, _ = sampler.run(forest, training, sweeps, settings.stream(1), advance=advance)
            forest = Forest(forest.nodes, draws[-1].copy())
        return Gates(signs, limits, grid, forest)

    with progress("Fitting gates", settings.chains + (0 if paper else STEPS)) as advance:
        if paper:
            bins = grid.binned(sample.thinned(_PAPER_CELLS).values)
            return voting(signs, Training(bins, np.ones(len(bins), np.float32)), advance)
        survey = Survey.of(sample, signs, grid, limits, settings.stream(7))
        gates = voting(survey.signs, survey.training(), advance)
        return refine(gates, survey, settings.degrees, advance)
