"""The fitted numbers that classify cells. Every method, and every saved format, has this form."""

from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from cytarium import _core
from cytarium._base.cells import Floats
from cytarium.mondrian.grid import Doubles, Grid, Indices, Signs


@dataclass(frozen=True)
class Gates:
    """What all samples share. `Classifier` in the Rust core gives the formula.

    Mixtures have the same components: the table's boxes first, and then those for cells of no type.
    """

    bins: int
    types: int
    labels: Indices
    """The type of each component, or `types` for none."""
    entries: Indices
    """The component and the marker of each sign."""
    positive: Signs
    """For each sign, 1 if its cells lie above the negative ones, -1 if among them, or 0."""
    ramps: Floats
    """Mixtures by signs: the start, slope and weight of its soft edge."""
    means: Floats
    """Mixtures by components by markers."""
    whitening: Floats
    constants: Doubles
    """Mixtures by components: a score's part that depends on neither the cell nor the sample."""
    frequencies: Doubles
    """Mixtures by components, in the cohort. One that is 0 there is 0 in every sample."""
    background: Doubles
    """What is added to each component's frequency, in every sample."""
    temper: float
    power: float
    strictness: float
    drifting: Doubles
    """The part of a sample's shift on each marker that is drift. Under 1, it has no gain."""
    tolerance: dict[str, Any] | None = None
    votes: dict[str, Any] | None = None
    reaches: Floats | None = None
    """Mixtures by signs: how far along its soft edge a cell can still get the type's name."""

    def offsets(self, frequencies: Doubles) -> Floats:
        """Return the constant of each score, in samples with these frequencies of components."""
        with np.errstate(divide="ignore"):
            logs = np.log(frequencies + self.background)
        return np.asarray(self.constants + self.temper * logs, np.float32)

    def pruned(self) -> Self:
        """Drop the components that take no cells in any mixture. They have no signs."""
        kept = (self.frequencies + self.background).any(axis=0)
        each = {
            n: getattr(self, n)[:, kept] for n in ("means", "whitening", "constants", "frequencies")
        }
        return replace(self, labels=self.labels[kept], background=self.background[kept], **each)

    def kernel(self, samples: "Samples") -> _core.Classifier:
        # A positive cell is above every cut that the user allows, and a negative one is below.
        limits = samples.limits[:, self.entries[:, 1]]
        limits = np.where(self.positive[:, None] == [1, -1], limits, [-np.inf, np.inf])
        reaches = np.full(self.ramps.shape[:2], np.inf) if self.reaches is None else self.reaches
        return _core.Classifier(
            bins=self.bins,
            types=self.types,
            labels=self.labels.tolist(),
            means=self.means,
            whitening=self.whitening,
            entries=self.entries.tolist(),
            ramps=np.concatenate([self.ramps, reaches[..., None]], axis=-1, dtype=np.float32),
            power=self.power,
            strictness=self.strictness,
            tolerance=_core.Tolerance(**self.tolerance) if self.tolerance else None,
            votes=_core.Votes(markers=len(self.drifting), **self.votes) if self.votes else None,
            origins=samples.origins.astype(np.float32),
            scales=samples.scales.astype(np.float32),
            offsets=samples.offsets,
            limits=limits.astype(np.float32),
            cuts=samples.cuts,
        )


@dataclass(frozen=True)
class Samples:
    """What each sample (first axis) has of its own. In a model, the first is the whole cohort."""

    origins: Doubles
    scales: Doubles
    """The cohort's grid, moved by the sample's shifts and gains."""
    offsets: Floats
    limits: Doubles
    """The lowest and highest value that the user allows each marker's lowest cuts."""
    cuts: NDArray[np.uint8]
    """The cuts of the trees that vote, if any do."""
    places: Doubles
    """The cuts of the MAP tree."""

    def grid(self, sample: int = 0) -> Grid:
        return Grid(self.origins[sample], self.scales[sample])

    def __len__(self) -> int:
        return len(self.origins)

    def __getitem__(self, samples: list[int] | slice) -> Self:
        return type(self)(*(getattr(self, field.name)[samples] for field in fields(self)))

    def __add__(self, other: Self) -> Self:
        names = (field.name for field in fields(self))
        return type(self)(*(np.concatenate([getattr(self, n), getattr(other, n)]) for n in names))
