"""The hierarchical model: shared trees, and for each sample its own cuts and type frequencies.

A sample's cut is `offset + gain * (the cohort's cut + a deviation)`. The offset and gain belong to
the sample and the marker, and the deviation is normal, with a spread that is learnt for each cut.
"""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from cytarium._base.cells import Floats
from cytarium._base.progress import progress
from cytarium.mondrian.chains import Forest
from cytarium.mondrian.fitting import fit_gates
from cytarium.mondrian.gates import Gates
from cytarium.mondrian.grid import BINS, Bins, Doubles, Grid, histograms
from cytarium.mondrian.registration import Template
from cytarium.mondrian.sample import FIT_CELLS, Sample
from cytarium.mondrian.settings import Settings
from cytarium.mondrian.summary import MapTree, following, map_tree
from cytarium.mondrian.table import Signs

MAX_SAMPLES = 5000

# The cells of a sample that its frequencies and drift are fitted to, and that its chains take.
_SAMPLE_CELLS, _CHAIN_CELLS = 10_000, 2000
# The template and the spreads are learnt from at most this many samples.
_TEACHERS = 24
# The cohort's frequencies count as this many cells in each sample.
_BORROWED = 50
# In bins: the first, least and greatest spread of a cut; how far a type's mean may differ between
# samples for reasons other than drift; and the error of a first guess at a shift, and at a gain.
_SPREAD, _LEAST_SPREAD, _MOST_SPREAD = 2.0, 0.5, 4.0
_BIOLOGY, _GUESS = 2.0, np.array([3.0, 0.06])


@dataclass(frozen=True)
class Member:
    """What one sample has of its own."""

    grid: Grid
    """The cohort's grid, moved by the sample's offsets and gains."""
    sizes: Doubles
    """The weight of each row of the emissions."""
    cuts: Bins
    """The cuts of the voting trees, and then of the MAP tree."""

    def gates(self, shared: Gates) -> Gates:
        assert shared.emissions is not None
        forest = Forest(shared.forest.nodes, self.cuts[: len(shared.forest.cuts)])
        emissions = replace(shared.emissions, sizes=self.sizes)
        return replace(shared, grid=self.grid, forest=forest, emissions=emissions)

    def aligned(self, values: Floats, shared: Gates) -> Floats:
        """Return the sample's values on the cohort's scale."""
        edges = (values - self.grid.origin) * self.grid.scale
        return np.asarray(shared.grid.value(edges), np.float32)


@dataclass(frozen=True)
class Cohort:
    by: str
    template: Template
    spreads: Doubles
    """For each entry of `Member.cuts`, its standard deviation about the cohort's, in bins."""
    members: Mapping[str, Member]

    def joined(
        self, samples: Mapping[str, Sample], gates: Gates, tree: MapTree, settings: Settings
    ) -> "Cohort":
        """Return the cohort with these samples adapted to it. Nothing shared changes."""
        members = dict(self.members)
        drifts = zip(*self.template.register(_counts(samples, self.template.grid)), strict=True)
        with progress("Adapting samples", len(samples)) as advance:
            for (name, sample), drift in zip(samples.items(), drifts, strict=True):
                cells = sample.thinned(_SAMPLE_CELLS)
                member = _settled(cells, gates, *drift)
                seed = settings.stream(6, zlib.crc32(name.encode()))
                members[name] = _with_cuts(member, cells, gates, tree, self.spreads, settings, seed)
                advance(1)
        return replace(self, members=members)


def fit_cohort(
    by: str, samples: Mapping[str, Sample], signs: Signs, limits: Doubles, settings: Settings
) -> tuple[Gates, MapTree, Cohort]:
    """Align the samples, fit the shared gates to them, and then give each its own."""
    each = _fair_share([len(sample.values) for sample in samples.values()], FIT_CELLS)
    parts = [sample.thinned(each) for sample in samples.values()]
    known = np.concatenate([part.known for part in parts])
    grid = Grid.over(np.concatenate([part.values for part in parts]), limits)
    counts = _counts(samples, grid)
    teachers = np.unique(np.linspace(0, len(parts) - 1, _TEACHERS).round().astype(int))
    template = Template.of(grid, counts[teachers])
    offsets, gains = template.register(counts)
    aligned = [(part.values - offsets[i]) / gains[i] for i, part in enumerate(parts)]
    pooled = Sample(np.concatenate(aligned, dtype=np.float32), known)
    gates = fit_gates(pooled, signs, limits, settings)
    # The types now show what the histograms alone could not, so align again and refit.
    aligned = [
        _settled(part.thinned(_SAMPLE_CELLS), gates, *drift).aligned(part.values, gates)
        for part, *drift in zip(parts, offsets, gains, strict=True)
    ]
    pooled = Sample(np.concatenate(aligned), known)
    gates = fit_gates(pooled, signs, limits, settings)
    tree = map_tree(gates, pooled, settings)

    centres = np.r_[gates.forest.cuts, tree.forest.cuts].astype(np.float64)
    cohort = Cohort(by, template, np.full(len(centres), _SPREAD), {})
    names = list(samples)
    trial = cohort.joined({names[i]: samples[names[i]] for i in teachers}, gates, tree, settings)
    squares = sum((member.cuts - centres) ** 2 for member in trial.members.values())
    spreads = np.sqrt((squares + _SPREAD**2) / (len(teachers) + 1))
    cohort = replace(cohort, spreads=np.clip(spreads, _LEAST_SPREAD, _MOST_SPREAD))
    return gates, tree, cohort.joined(samples, gates, tree, settings)


def _fair_share(sizes: list[int], total: int) -> int:
    """Return the most cells that each sample may give, if all together are to give `total`."""
    ordered = np.sort(sizes)
    shares = (total - ordered.cumsum() + ordered) // np.arange(len(sizes), 0, -1)
    return int(max(shares.max(), 1))


def _counts(samples: Mapping[str, Sample], grid: Grid) -> np.ndarray:
    cells = (sample.thinned(_SAMPLE_CELLS).values for sample in samples.values())
    return np.stack([histograms(grid.binned(values)) for values in cells])


def _settled(sample: Sample, shared: Gates, offsets: Doubles, gains: Doubles) -> Member:
    """Fit a sample's frequencies, and refine its drift so that its types lie on the cohort's."""
    emissions, columns = shared.emissions, sample.columns()
    assert emissions is not None
    grid = Grid(offsets + gains * shared.grid.origin, shared.grid.scale / gains)
    member = Member(grid, emissions.sizes, shared.forest.cuts)
    borrowed = _BORROWED * emissions.sizes / max(emissions.sizes.sum(), 1) + 0.5
    # For each row and marker, what a shift and a log gain do to the row's mean.
    design = np.stack([np.ones_like(emissions.means), emissions.means - (BINS - 1) / 2], axis=-1)
    scatter = np.linalg.inv(emissions.whitening.astype(np.float64))
    variances = (scatter**2).sum(axis=2) / emissions.degrees
    move = np.zeros((len(gains), 2))
    for _ in range(3):
        shares = member.gates(shared).probabilities(columns)
        sizes, means, _ = emissions.moments(member.grid.binned(sample.values), shares)
        weights = sizes[:, None] / (variances + _BIOLOGY**2 * sizes[:, None])
        precision = np.einsum("rm,rmi,rmj->mij", weights, design, design) + np.diag(_GUESS**-2)
        pull = np.einsum("rm,rmi->mi", weights * (means - emissions.means), design)
        move += np.linalg.solve(precision, (pull - move / _GUESS**2)[..., None])[..., 0]
        scale = grid.scale * np.exp(-move[:, 1])
        moved = Grid(grid.value(BINS / 2 + move[:, 0]) - BINS / 2 / scale, scale)
        member = Member(moved, (sizes + borrowed) * (emissions.sizes > 0), member.cuts)
    return member


def _with_cuts(
    member: Member,
    sample: Sample,
    shared: Gates,
    tree: MapTree,
    spreads: Doubles,
    settings: Settings,
    seed: int,
) -> Member:
    """Draw the sample's cuts about the cohort's. The MAP tree gets the median of many draws."""
    training = following(member.gates(shared), sample, _CHAIN_CELLS, seed)
    sampler, voting = settings.sampler(member.grid, shared.limits), len(shared.forest.cuts)
    voters, _ = sampler.run(shared.forest, training, 1, seed, spread=spreads[:voting])
    draws, _ = sampler.run(tree.forest, training, 9, seed, spread=spreads[voting:])
    return replace(member, cuts=np.r_[voters[-1], np.sort(draws, axis=0)[len(draws) // 2]])
