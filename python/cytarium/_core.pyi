"""The Rust kernels, which rust/bindings/src documents.

`cells` is one array per marker. Most kernels fill the arrays that they are given.
"""

from collections.abc import Callable, Sequence
from os import PathLike
from typing import Final, Self, TypeAlias, final

import numpy as np
from numpy.typing import NDArray

_F32: TypeAlias = NDArray[np.float32]
_F64: TypeAlias = NDArray[np.float64]
_U32: TypeAlias = NDArray[np.uint32]
_Places: TypeAlias = NDArray[np.uintp]
_Advance: TypeAlias = Callable[[int], object]

version: Final[str]

class NotFinite(ValueError): ...

# runtime.rs

def splice_parquet(path: PathLike[str], sizes: Sequence[int]) -> None: ...
def set_threads(count: int | None) -> None: ...
def threads() -> int: ...
def simd_levels() -> list[str]: ...
def simd_level() -> str: ...

# events.rs

@final
class Field:
    def __new__(
        cls, *, offset: int, size: int, mask: int | None, factor: float, rate: float
    ) -> Self: ...

@final
class Decoder:
    def __new__(
        cls,
        *,
        stride: int,
        big_endian: bool,
        plain: Sequence[Field],
        mixed: Sequence[Field],
        weights: Sequence[Sequence[float]],
    ) -> Self: ...
    def decode_file(
        self,
        path: str | PathLike[str],
        offset: int,
        outputs: Sequence[_F32 | _F64],
        advance: _Advance | None,
    ) -> None: ...
    def decode_bytes(
        self, content: NDArray[np.uint8], outputs: Sequence[_F32 | _F64], advance: _Advance | None
    ) -> None: ...

@final
class Transform:
    @staticmethod
    def arcsinh(cofactor: float) -> Transform: ...
    @staticmethod
    def curve(cofactor: float, *, centre: float, spacing: float, values: _F64) -> Transform: ...

def mix(inputs: Sequence[_F32], weights: _F64, outputs: Sequence[_F32]) -> None: ...
def transform(
    transforms: Sequence[Transform], inputs: Sequence[_F32], outputs: Sequence[_F32]
) -> None: ...

# som.rs

@final
class Index:
    def __new__(
        cls, codes: _F32, weights: Sequence[float], earlier: Index | None = None
    ) -> Self: ...
    def assign(self, cells: Sequence[_F32], nodes: _U32, distances: _F32) -> None: ...
    def k_nearest(self, cells: Sequence[_F32], nodes: _U32, distances: _F32) -> None: ...
    def accumulate(self, cells: Sequence[_F32], limits: _F32, totals: _F64) -> None: ...

@final
class Projector:
    def __new__(
        cls, index: Index, positions: _F32, a: float, blend: tuple[_F32, float] | None
    ) -> Self: ...
    def embed(
        self,
        cells: Sequence[_F32],
        *,
        n: int,
        k: int,
        b: float | None,
        position: Sequence[_F32],
        nodes: _U32,
        distances: _F32,
    ) -> None: ...

def smooth_totals(totals: _F64, grid: Sequence[int], radius: float) -> None: ...
def relocate(
    cells: Sequence[_F32],
    *,
    nodes: _U32,
    distances: _F32,
    weights: Sequence[float],
    positions: _F32,
    codes: _F32,
) -> None: ...

# nodes.rs

@final
class Merges:
    @property
    def clusters(self) -> NDArray[np.intp]: ...
    @property
    def costs(self) -> _F64: ...

def hierarchy(
    *, means: _F64, shares: Sequence[float], pairs: _U32, weights: _F64, small: float, valley: float
) -> Merges: ...

@final
class Phase:
    def __new__(cls, *, steps: int, exaggeration: float, momentum: float) -> Self: ...
    @property
    def steps(self) -> int: ...

def tsne(
    positions: _F32, pairs: _U32, weights: _F64, phases: Sequence[Phase], advance: _Advance
) -> None: ...
def sum_squares(
    cells: Sequence[_F32], nodes: _U32, codes: _F32, most: Sequence[float], sums: _F64
) -> None: ...

@final
class Surface:
    def __new__(
        cls, codes: _F32, weights: Sequence[float], neighbours: _U32, occupied: Sequence[bool]
    ) -> Self: ...
    def distances(self, cells: Sequence[_F32], nodes: _U32, distances: _F32) -> None: ...

# stretches.rs

def under_octiles(channels: Sequence[_F32], bins: _Places) -> _F32: ...
def best_stretches(gains: _F64, cost: float) -> NDArray[np.bool_]: ...

# summary.rs

def rasterize(
    cells: Sequence[_F32],
    layers: _U32 | None,
    extent: tuple[float, float, float, float],
    counts: _U32,
    sums: _F64,
) -> None: ...
def paint(
    cells: Sequence[_F32],
    values: _F32 | None,
    labels: tuple[NDArray[np.uint16], Sequence[Sequence[float]]] | None,
    panels: NDArray[np.uint16] | None,
    rows: _U32 | None,
    extent: Sequence[float],
    image: _F32,
) -> int: ...
def in_polygon(x: _F32, y: _F32, corners: Sequence[Sequence[float]]) -> NDArray[np.bool_]: ...
def true_rows(mask: NDArray[np.bool_]) -> _U32: ...
def tally(
    labels: Sequence[NDArray[np.uint16]], shape: Sequence[int], rows: _U32 | None
) -> NDArray[np.int64]: ...

@final
class Medians:
    def __new__(cls, sizes: _U32, markers: int, budget: int) -> Self: ...
    def add(self, cells: Sequence[_F32], groups: _U32) -> None: ...
    def end_pass(self) -> _F64 | None: ...

@final
class HeldMedians:
    def __new__(cls, groups: _U32, sizes: _U32) -> Self: ...
    def of(self, batches: Sequence[Sequence[_F32]]) -> _F64: ...

@final
class NearestCells:
    def __new__(cls, cells: Sequence[_F32], rows: _U32, k: int) -> Self: ...
    def add(self, cells: Sequence[_F32], labels: _U32) -> None: ...
    def labels(self) -> _U32: ...

@final
class Tails:
    @property
    def lower(self) -> float: ...
    @property
    def higher(self) -> float: ...
    @property
    def exact(self) -> bool: ...

def rank_tests(
    values: _F64, *, second: Sequence[bool], blocks: Sequence[Sequence[int]], paired: bool
) -> list[Tails]: ...

# batches.rs

def batch_moments(mixtures: object, cells: Sequence[_F32], batches: _U32) -> _F64: ...
def correct_batches(
    mixtures: object,
    cells: Sequence[_F32],
    batches: _U32,
    shifts: _F32,
    slopes: _F32,
    outputs: Sequence[_F32],
) -> None: ...

# gpu.rs

CLIP: Final[float]

@final
class ScaledCodes:
    def __new__(cls, codes: _F32, weights: Sequence[float]) -> Self: ...
    @property
    def unit(self) -> float: ...
    @property
    def factors(self) -> _F32: ...
    @property
    def codes(self) -> _F32: ...

def shaders() -> str: ...
def take_rows(cells: Sequence[_F32], rows: NDArray[np.int64], out: _F32) -> None: ...
def split_rows(words: _U32, rows: Sequence[_U32]) -> None: ...

# gating_fit.rs

def histograms(places: _F32, groups: _Places | None, count: int, bins: int) -> _F64: ...
def centres(points: _F64, weights: _F64, count: int) -> _F64: ...
def valleys(heights: _F64, errors: float) -> _F64: ...
def populations(
    places: _F32,
    *,
    smoothing: _F64,
    weight: float,
    depth: float,
    errors: float,
    zero: Sequence[float] | None,
    deep: float,
    most: int,
) -> tuple[_Places, _F64]: ...
def agreement(
    places: _F32,
    *,
    signs: NDArray[np.int8],
    tried: Sequence[float],
    edge: float,
    broken: float,
    prior: _F64,
    weight: float,
) -> _F64: ...
def branch_histograms(heights: _F64, markers: _Places, members: NDArray[np.bool_]) -> _F64: ...
def cut_posteriors(
    heights: _F64,
    markers: _Places,
    members: NDArray[np.bool_],
    *,
    logs: _F64,
    centres: _F64,
    spreads: _F64,
    valley: float,
) -> None: ...
def tree_branches(
    nodes: NDArray[np.int32], markers: int, rows: int
) -> tuple[NDArray[np.int8], NDArray[np.bool_]]: ...
def tree_ends(
    nodes: NDArray[np.int32], places: Sequence[float], columns: Sequence[_F32] | Sequence[_F64]
) -> _U32: ...

# mondrian.rs

@final
class CutPrior:
    def __new__(
        cls, *, bins: int, phi: tuple[float, float], bounds: Sequence[tuple[int, int]]
    ) -> Self: ...

@final
class DrawnTrees:
    @property
    def nodes(self) -> NDArray[np.int32]: ...
    @property
    def cuts(self) -> NDArray[np.uint8]: ...

def draw_trees(
    signs: NDArray[np.int8],
    *,
    sides: NDArray[np.int8] | None,
    lengths: Sequence[float],
    lifetime: float,
    gamma: tuple[float, float, float],
    per_blank: float,
    prior: CutPrior,
    trees: int,
    seed: int,
    generations: NDArray[np.uint8] | None = None,
) -> DrawnTrees: ...

@final
class Draws:
    @property
    def cuts(self) -> NDArray[np.uint8]: ...
    @property
    def scores(self) -> _F64: ...

def draw_cuts(
    nodes: NDArray[np.int32],
    cuts: NDArray[np.uint8],
    *,
    prior: CutPrior,
    bins: NDArray[np.uint8],
    sweeps: int,
    seed: int,
    advance: _Advance | None = None,
) -> Draws: ...

@final
class Tolerance:
    def __new__(cls, *, contradictions: _F32, steepness: float, distrust: float) -> Self: ...

@final
class Votes:
    def __new__(
        cls, *, nodes: NDArray[np.int32], markers: int, sharing: _F32, anchor: float, slack: float
    ) -> Self: ...

@final
class Tally:
    @property
    def moments(self) -> _F64: ...
    @property
    def histograms(self) -> _U32: ...
    @property
    def scores(self) -> _F64: ...

@final
class Classifier:
    def __new__(
        cls,
        *,
        bins: int,
        types: int,
        labels: Sequence[int],
        means: _F32,
        whitening: _F32,
        entries: Sequence[Sequence[int]],
        ramps: _F32,
        power: float,
        strictness: float,
        tolerance: Tolerance | None,
        votes: Votes | None,
        origins: _F32,
        scales: _F32,
        offsets: _F32,
        limits: _F32,
        cuts: NDArray[np.uint8],
    ) -> Self: ...
    def probabilities(self, sample: int, cells: Sequence[_F32], out: _F32) -> None: ...
    def predict(
        self, sample: int, cells: Sequence[_F32], labels: NDArray[np.uint16], chances: _F32
    ) -> None: ...
    def tally(self, cells: Sequence[_F32], ends: Sequence[int]) -> Tally: ...

def labels_of(shares: Sequence[_F32]) -> tuple[NDArray[np.uint16], _F32]: ...
