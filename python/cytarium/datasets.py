"""A synthetic cohort of blood samples, measured as by mass cytometry, whose truth is known."""

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from cytarium._base.cells import MAX_MARKERS, Floats
from cytarium._base.checks import valid_seed, whole
from cytarium._base.runtime import threads

__all__ = [
    "COFACTOR",
    "marker_names",
    "marker_table",
    "panel",
    "simulate",
    "simulate_events",
    "truth",
]

COFACTOR = 5.0
"""The arcsinh cofactor that turns `simulate(raw=True)` into `simulate()`."""


class _Type(NamedTuple):
    name: str
    control: float
    """Percent of all cells, in a typical patient."""
    treated: float
    high: str
    dim: str = ""
    ps6_shift: float = 0.0


_TYPES = (
    _Type("Naive CD4 T", 20, 20, "CD3 CD4 CD45RA CD7 CD27 CCR7 CD127 CD28 CD5", "CD38"),
    _Type("Memory CD4 T", 17, 17, "CD3 CD4 CD27 CD127 CD28 CD5 CD45RO", "CD7 CCR7 CD25 CD161"),
    _Type("Naive CD8 T", 10, 10, "CD3 CD8 CD45RA CD7 CD27 CCR7 CD127 CD28 CD5", "CD38"),
    _Type("Memory CD8 T", 9, 9, "CD3 CD8 CD7 CD5 CD45RO", "CD27 CD127 CD28 CD57 CD161"),
    _Type("Gamma-delta T", 2.5, 2.5, "CD3 CD7 TCRgd CD161", "CD45RA CD56 CD5 CD45RO CD27"),
    _Type("B", 10, 10, "CD19 HLA-DR CD45RA CD20 IgD CCR7", "CD38 CD25 CD27", ps6_shift=2.0),
    _Type("Plasmablast", 0.1, 0.1, "CD19 CD45RA CD38 CD27"),
    _Type("NK", 7, 14, "CD45RA CD56 CD16 CD7 CD38 CD161", "CD57 CD11b"),
    _Type("Monocyte", 22, 15, "CD14 HLA-DR CD11c CD33 CD11b CD38 CD45RO", "CD4 CD123 CD16"),
    _Type("Myeloid DC", 1.5, 1.5, "HLA-DR CD11c CD33 CD38", "CD4 CD123 CD45RO"),
    _Type("Plasmacytoid DC", 0.4, 0.4, "HLA-DR CD4 CD45RA CD123 CD38"),
    _Type("Basophil", 0.5, 0.5, "CD123 CD38 CD11b", "CD25 CD33 CD45RO"),
)


class _Event(NamedTuple):
    name: str | None
    share: float
    length: float
    dna: float
    cisplatin: float
    stain: float


_ARTIFACTS = (
    _Event(None, 0.8, 25, 600, 3, 1),
    _Event("debris", 0.1, 14, 20, 2, 0.08),
    _Event("doublet", 0.03, 42, 1200, 6, 1),
    _Event("dead", 0.07, 25, 550, 500, 0.5),
)
_DOUBLET, _DEAD = 2, 3
_BATCH_GAINS = (1.8, 0.6, 1.5, 0.7, 2.0, 1.0, 0.55)

# The first seven tell all types apart. Functional markers start with "p".
_NAMED = (
    *("CD3", "CD4", "CD8", "CD19", "CD14", "CD45RA", "HLA-DR", "pS6"),
    *("CD56", "CD123", "CD11c", "CD38", "CD20", "CD16", "pSTAT5", "pERK"),
    *("CD7", "CD27", "CD33", "CCR7", "CD127", "CD11b", "TCRgd", "CD45RO"),
    *("CD25", "CD28", "CD57", "IgD", "CD161", "CD5", "pSTAT3", "pNFkB"),
)
_CONDITIONS = ("control", "treated")
_DEFAULT_MARKERS = 16
_BLOCK = 1 << 15


def marker_names(markers: int = _DEFAULT_MARKERS) -> list[str]:
    """Return the names of the marker columns of `simulate(markers=markers)`."""
    count = whole("markers", markers, 8, MAX_MARKERS)
    return [*_NAMED[:count], *(f"Marker{i + 1}" for i in range(len(_NAMED), count))]


def panel(markers: int = _DEFAULT_MARKERS) -> pl.DataFrame:
    """Return the panel of the raw values: `marker`, `class`, `transform` and `cofactor`."""
    names = marker_names(markers)
    classes = ["functional" if name.startswith("p") else "lineage" for name in names]
    return pl.DataFrame(
        {"marker": names, "class": classes, "transform": "arcsinh", "cofactor": COFACTOR}
    )


def marker_table(markers: int = _DEFAULT_MARKERS) -> pl.DataFrame:
    """Return the table for `Mondrian.fit`: 1 is high, -1 is low, and null is dim or variable."""
    named = [name for name in marker_names(markers)[: len(_NAMED)] if not name.startswith("p")]
    signs = {name: pl.Series([_sign(kind, name) for kind in _TYPES]) for name in named}
    informative = {name: column for name, column in signs.items() if (column == 1).any()}
    return pl.DataFrame({"cell_type": [kind.name for kind in _TYPES], **informative})


def truth() -> pl.DataFrame:
    """Return what is planted, with a row for each `label`.

    `percent_control` and `percent_treated` are a typical patient's. `pS6_shift` is the rise on
    treatment, in arcsinh units. Nothing else differs between the conditions.
    """
    return pl.DataFrame(
        [
            (t.name, t.control, t.treated, np.log2(t.treated / t.control), t.ps6_shift)
            for t in _TYPES
        ],
        ["label", "percent_control", "percent_treated", "log2_fold_change", "pS6_shift"],
        orient="row",
        infer_schema_length=None,
    )


def simulate(
    cells: int = 120_000,
    markers: int = _DEFAULT_MARKERS,
    *,
    patients: int = 12,
    raw: bool = False,
    seed: int = 0,
) -> pl.DataFrame:
    """Return a cohort in which each patient gives a "control" and a "treated" sample.

    There are `cells` rows in all, sample after sample. The columns are `markers` float32 markers
    (8 to 512; see `marker_names`), then `sample`, `patient`, `condition` and the true type,
    `label`. The twelve types range from 22% to 0.1% of the cells. Treatment doubles NK cells at
    the cost of monocytes and raises pS6 in B cells (see `truth`).

    Values are arcsinh-transformed, ready to fit. With `raw=True` they are the counts of the same
    cells, as an FCS file holds them.
    """
    names = marker_names(markers)
    cells, patients = whole("cells", cells, 0, 2**32 - 1), whole("patients", patients, 1, 10_000)
    rng = np.random.default_rng(valid_seed(seed))
    shares = _shares(patients, rng)
    levels, spreads, gradients = _profiles(names)
    # Staining varies with the patient and the tube, and so does the resting level of signalling.
    stain = rng.normal(0, 0.02, (patients, 1, len(names), 1))
    stain = (1 + stain + rng.normal(0, 0.012, (patients, 2, len(names), 1))).astype(np.float32)
    centres = (levels * stain).reshape(2 * patients, len(names), len(_TYPES))
    centres[1::2, names.index("pS6")] += [kind.ps6_shift for kind in _TYPES]
    depth = np.cumsum(rng.uniform(0.7, 1.3, 2 * patients))
    edges = np.r_[0, np.round(depth / depth[-1] * cells).astype(np.int64)]
    # Picking from a table of heavy-tailed noise is several times quicker than drawing it anew.
    noise = np.clip(rng.standard_t(12, 1 << 16), -5, 5).astype(np.float32)

    values = np.empty((len(names), cells), np.float32)
    types = np.empty(cells, np.uint8)

    def fill(sample: int, start: int) -> None:
        rows = slice(start, min(start + _BLOCK, edges[sample + 1]))
        count = rows.stop - rows.start
        draw = np.random.default_rng((seed, sample, start))
        types[rows] = kinds = draw.choice(len(_TYPES), count, p=shares[sample])
        size = 1 + np.float32(0.04) * draw.standard_normal(count, np.float32)
        maturity = draw.standard_normal(count, np.float32)
        for marker, out in enumerate(values[:, rows]):
            picks = draw.bit_generator.random_raw(count // 4 + 1).view(np.uint16)[:count]
            np.multiply(noise.take(picks), spreads[marker].take(kinds), out=out)
            out += centres[sample, marker].take(kinds) * size
            out += gradients[marker].take(kinds) * maturity
            # Counts pile up at zero, where the instrument adds a little jitter.
            np.maximum(out, out * np.float32(0.1), out=out)
            if raw:
                np.multiply(np.sinh(out), np.float32(COFACTOR), out=out)

    blocks = [(i, at) for i in range(2 * patients) for at in range(edges[i], edges[i + 1], _BLOCK)]
    with ThreadPoolExecutor(threads()) as pool:
        list(pool.map(lambda block: fill(*block), blocks))

    people = [f"P{i + 1:0{len(str(patients))}}" for i in range(patients)]
    samples = [f"{person}_{condition}" for person in people for condition in _CONDITIONS]
    sheet = pl.DataFrame(
        [
            pl.Series("sample", samples, pl.Enum(samples)),
            pl.Series("patient", np.repeat(people, 2), pl.Enum(people)),
            pl.Series("condition", _CONDITIONS * patients, pl.Enum(_CONDITIONS)),
        ]
    )
    sample_of = pl.Series(np.repeat(np.arange(len(sheet), dtype=np.uint32), np.diff(edges)))
    label = pl.Series("label", [kind.name for kind in _TYPES]).gather(types)
    described = [column.gather(sample_of) for column in sheet]
    return pl.DataFrame([*map(pl.Series, names, values), *described, label])


def simulate_events(
    events: int = 150_000, markers: int = _DEFAULT_MARKERS, *, patients: int = 12, seed: int = 0
) -> pl.DataFrame:
    """Return the cohort of `simulate(raw=True)` as a mass cytometer would record it.

    A tenth of the events are debris, 7% are dead cells and 3% doublets; their `label` says so.
    Half of the patients are in a second `batch`, in which each marker is brighter or dimmer. The
    channels `Time`, `Event_length`, `DNA1` and `Cisplatin` come before the markers.
    """
    cells, names = (
        simulate(events, markers, patients=patients, raw=True, seed=seed),
        marker_names(markers),
    )
    rng, count = np.random.default_rng((seed, 1)), len(cells)
    kinds = rng.choice(len(_ARTIFACTS), count, p=[kind.share for kind in _ARTIFACTS])
    length, dna, dye, stain = np.array([kind[2:] for kind in _ARTIFACTS]).T[:, kinds]
    later = cells["patient"].to_physical().to_numpy() >= (patients + 1) // 2
    values = cells[names].to_numpy() * stain[:, None]
    # A doublet carries a second cell's markers, and antibodies stick to a dead cell.
    values[kinds == _DOUBLET] += rng.permutation(cells[names].to_numpy())[kinds == _DOUBLET]
    values[kinds == _DEAD] += rng.gamma(2, 8, (np.count_nonzero(kinds == _DEAD), len(names)))
    values[later] *= np.resize(_BATCH_GAINS, len(names))
    means = {"Event_length": length, "DNA1": dna, "Cisplatin": dye}
    channels = {name: mean * rng.lognormal(0, 0.15, count) for name, mean in means.items()}
    measured = pl.DataFrame(
        {"Time": rng.exponential(3, count), **channels, **dict(zip(names, values.T, strict=True))}
    )
    label = pl.Series([kind.name for kind in _ARTIFACTS]).gather(kinds)
    return (
        measured.hstack(cells.drop(names))
        .with_columns(
            pl.col("Time").cum_sum().over("sample"),
            pl.col("Event_length").round(),
            batch=pl.Series(["A", "B"]).gather(later.astype(np.uint8)),
            label=pl.coalesce(label, "label"),
        )
        .cast({pl.Float64: pl.Float32})
    )


def _sign(kind: _Type, marker: str) -> int | None:
    return 1 if marker in kind.high.split() else None if marker in kind.dim.split() else -1


def _shares(patients: int, rng: np.random.Generator) -> NDArray[np.float64]:
    """Return each sample's share of each type: patients differ more than their two samples do."""
    typical = np.array([(kind.control, kind.treated) for kind in _TYPES]).T
    person = rng.normal(0, 0.2, (patients, 1, len(_TYPES)))
    tube = rng.normal(0, 0.08, (patients, 2, len(_TYPES)))
    weights = (typical * np.exp(person + tube)).reshape(2 * patients, len(_TYPES))
    shares: NDArray[np.float64] = weights / weights.sum(axis=1, keepdims=True)
    return shares


def _profiles(names: list[str]) -> tuple[Floats, Floats, Floats]:
    """Return the level, the spread and the slope along a maturation axis, as markers x types.

    They depend on no seed, so that a model of one cohort fits another.
    """
    profiles = np.empty((3, len(names), len(_TYPES)), np.float32)
    for index, name in enumerate(names):
        rng = np.random.default_rng(index)
        bright = rng.uniform(3.4, 4.8)
        for column, kind in enumerate(_TYPES):
            if name.startswith("p"):
                sign = None
            elif name in _NAMED:
                sign = _sign(kind, name)
            else:
                sign = (1, None, None, -1, -1, -1, -1, -1)[rng.integers(8)]
            level, spread, slope = {
                1: (bright + rng.normal(0, 0.25), 0.36, 0.25),
                None: (rng.uniform(1.0, 1.7), 0.5, 0.45),
                -1: (rng.uniform(0.0, 0.3), 0.4, 0.05),
            }[sign]
            profiles[:, index, column] = level, spread, slope * rng.uniform(-1, 1)
    return profiles[0], profiles[1], profiles[2]
