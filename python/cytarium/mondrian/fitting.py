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
# A blank sends its row down both sides of a cut. Trees larger than this are drawn again, with the
# blanks filled in from the data.
_NODES_PER_TYPE = 8


def fit_gates(sample: Sample, signs: Signs, limits: Doubles, settings: Settings) -> Gates:
    """Fit gates for the table `signs`, with each marker's cuts within its `limits`."""
    paper = settings.method == "paper"
    sample = sample if paper else sample.without_junk()
    grid = Grid.over(sample.values, limits, robust=not paper)
    sampler, law = settings.sampler(grid, limits), settings.tree_law(grid)

    def prior(table: Signs) -> Forest:
        return draw_trees(table, law, sampler.cut_law, settings.chains, settings.stream(0))

    def voting(forest: Forest, training: Training, advance: Callable[[float], None]) -> Gates:
        if sweeps := settings.sweeps:
            draws, _ = sampler.run(forest, training, sweeps, settings.stream(1), advance=advance)
            forest = Forest(forest.nodes, draws[-1].copy())
        return Gates(signs, limits, grid, forest)

    with progress("Fitting gates", settings.chains + (0 if paper else STEPS)) as advance:
        if paper:
            bins = grid.binned(sample.thinned(_PAPER_CELLS).values)
            return voting(prior(signs), Training(bins, np.ones(len(bins), np.float32)), advance)
        survey = Survey.of(sample, signs, grid, limits, settings.stream(7))
        forest = prior(survey.signs)
        if len(forest.cuts) > _NODES_PER_TYPE * len(signs) * settings.chains:
            forest = prior(survey.filled())
        gates = voting(forest, survey.training(), advance)
        return refine(gates, survey, settings.degrees, advance)
