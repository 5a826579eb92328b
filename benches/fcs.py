"""Reading, compensating, transforming and writing FCS, beside FlowIO, fcsparser and FlowUtils."""

import argparse
import resource
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import polars as pl
from harness import show, timed

import cytarium as cy

CHANNELS = [f"FL{number}-A" for number in range(1, 33)]


def read_cytarium(path):
    return cy.read_fcs(path)


def read_flowio(path):
    import flowio
    import pandas

    file = flowio.FlowData(path)
    # A view of FlowIO's own buffer: quicker than its `as_array`, which converts to float64.
    values = np.frombuffer(file.events, np.float32).reshape(-1, file.channel_count)
    return pandas.DataFrame(values, columns=file.pnn_labels, copy=False)


def read_fcsparser(path):
    import fcsparser

    return fcsparser.parse(str(path), channel_naming="$PnN")[1]


READERS = {"cytarium": read_cytarium, "FlowIO": read_flowio, "fcsparser": read_fcsparser}


def peak_bytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )


def measure(reader, path, small):
    """Return one reader's time, its peak memory over its frame's size, and a checksum."""
    READERS[reader](small)
    before = peak_bytes()
    frame = READERS[reader](path)
    grown = peak_bytes() - before
    size = (
        frame.drop("sample").estimated_size()
        if reader == "cytarium"
        else frame.memory_usage().sum()
    )
    checksum = sum(float(frame[name].to_numpy().sum(dtype=np.float64)) for name in CHANNELS)
    del frame
    seconds, _ = timed(lambda: len(READERS[reader](path)), 5)
    return seconds, grown / float(size), checksum


def apart(job, *arguments):
    """Run `job` in a new process, whose peak memory is its own while this one stays small."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(job, *arguments).result()


def reading(path, small):
    figures = {reader: apart(measure, reader, path, small) for reader in READERS}
    ours = figures["cytarium"]
    return [
        {"reader": reader, "seconds": seconds, "time / ours": seconds / ours[0]}
        | {"peak memory / frame": memory, "same values": str(checksum == ours[2])}
        for reader, (seconds, memory, checksum) in figures.items()
    ]


def beside(job, ours, peer, theirs, repeats=3):
    (seconds, got), (other, expected) = timed(ours), timed(theirs, repeats)
    row = {"job": job, "seconds": seconds, "peer": peer, "peer's seconds": other}
    error = float(np.abs(got.to_numpy() - expected).max() / np.abs(expected).max())
    return row | {"speed-up": other / seconds, "error / range": error}


def processing(cells, folder):
    import flowio
    from flowutils import compensate, transforms

    values, lazy = np.ascontiguousarray(cells.to_numpy()), cells.lazy()
    rng, everything = np.random.default_rng(1), list(range(len(CHANNELS)))
    matrix = np.eye(len(CHANNELS)) + rng.random((len(CHANNELS),) * 2) * 0.02
    wide = values.astype(np.float64)

    def by_flowio():
        with (folder / "flowio.fcs").open("wb") as file:
            flowio.create_fcs(file, values.ravel(), CHANNELS)

    rows = [
        beside(job, ours, "NumPy, float32", lambda: np.arcsinh(values / np.float32(150)))
        for job, ours in {
            "arcsinh, frame": lambda: cy.arcsinh(cells, CHANNELS, cofactor=150),
            "arcsinh, lazy": lambda: cy.arcsinh(lazy, CHANNELS, cofactor=150).collect(
                engine="streaming"
            ),
        }.items()
    ]
    rows += [
        beside(
            "logicle",
            lambda: cy.logicle(cells, CHANNELS),
            "FlowUtils",
            lambda: transforms.logicle(wide, everything),
            1,
        ),
        beside(
            "compensate",
            lambda: cy.compensate(cells, matrix, CHANNELS, force=True),
            "FlowUtils",
            lambda: compensate.compensate(wide, matrix),
        ),
    ]
    seconds, other = (
        timed(lambda: cy.write_fcs(cells, folder / "ours.fcs", overwrite=True))[0],
        timed(by_flowio, 1)[0],
    )
    equal = cy.read_fcs(folder / "ours.fcs").drop("sample").equals(cells)
    row = {"job": "write", "seconds": seconds, "peer": "FlowIO", "peer's seconds": other}
    return [*rows, row | {"speed-up": other / seconds, "error / range": 0 if equal else "differs"}]


def cells(events):
    rng = np.random.default_rng(0)
    return pl.DataFrame(
        {name: 100 * np.sinh(rng.normal(2, 2, events).astype(np.float32)) for name in CHANNELS}
    )


def make(path, events):
    cy.write_fcs(pl.concat([cells(events // 8)] * 8, rechunk=False), path, overwrite=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=500)
    megabytes = parser.parse_args().megabytes
    events = megabytes * 10**6 // (4 * len(CHANNELS))
    with tempfile.TemporaryDirectory() as name:
        large, small = Path(name, "large.fcs"), Path(name, "small.fcs")
        apart(make, large, events)
        apart(make, small, 800)
        show(f"Reading {megabytes} MB of float32 to a frame", reading(large, small))
        show(
            f"{events // 8:,} events of {len(CHANNELS)} channels",
            processing(cells(events // 8), Path(name)),
        )


if __name__ == "__main__":
    main()
