"""Builds FCS files byte by byte, sharing no code with the product."""

import numpy as np


def dataset(values, names, *, dtype="<f4", data=None, keywords=None, **layout):
    """Return one data set. A keyword set to None is left out.

    `layout` may give `version`, `delimiter`, `start` (of DATA), `header` and `text` (the DATA
    offsets that each states), `raw` (bytes added to TEXT) and `chained` (sets $NEXTDATA).
    """
    values, dtype = np.asarray(values).reshape(-1, len(names)), np.dtype(dtype)
    data = values.astype(dtype).tobytes() if data is None else data
    delimiter = layout.get("delimiter", "/")
    pairs = {
        "$BYTEORD": "4,3,2,1" if dtype.str[0] == ">" else "1,2,3,4",
        "$DATATYPE": {"f4": "F", "f8": "D"}.get(dtype.str[1:], "I"),
        "$MODE": "L",
        "$PAR": len(names),
        "$TOT": len(values),
    }
    for number, name in enumerate(names, 1):
        channel, _, marker = name.partition("=")
        top = 262144 if dtype.kind == "f" else 256**dtype.itemsize
        described = {"N": channel, "S": marker or None, "B": 8 * dtype.itemsize, "R": top}
        pairs |= {f"$P{number}{key}": value for key, value in described.items()}

    def text(first, last, following):
        offsets = {"$BEGINDATA": first, "$ENDDATA": last, "$NEXTDATA": following}
        offsets = {key: f"{value:012}" for key, value in offsets.items()}
        kept = [p for p in (pairs | offsets | (keywords or {})).items() if p[1] is not None]
        parts = [str(part).replace(delimiter, 2 * delimiter) for pair in kept for part in pair]
        return f"{delimiter}{delimiter.join(parts)}{delimiter}".encode() + layout.get("raw", b"")

    text_end = 57 + len(text(0, 0, 0))
    start = layout.get("start", text_end + 1)
    assert start > text_end
    true = (start, start + len(data) - 1)
    stated = {
        where: given(*true) if callable(given := layout.get(where, true)) else given
        for where in ("header", "text")
    }
    offsets = "".join(f"{offset:8}" for offset in (58, text_end, *stated["header"], 0, 0))
    head = f"FCS{layout.get('version', '3.1')}    {offsets}".encode()
    following = true[1] + 1 if layout.get("chained") else 0
    return (head + text(*stated["text"], following)).ljust(start) + data


def write(path, *arguments, **options):
    """Write `dataset(...)` to `path`, and return that."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(dataset(*arguments, **options))
    return path


def spill(names, matrix):
    """Return the $SPILLOVER keyword."""
    return {"$SPILLOVER": ",".join(map(str, [len(names), *names, *np.ravel(matrix)]))}


def stained(events, matrix, seed=0):
    """Return true and measured fluorescence, of cells that are each positive for a few dyes."""
    rng = np.random.default_rng(seed)
    shape = (events, len(matrix))
    true = rng.lognormal(9, 0.4, shape) * (rng.random(shape) < 0.3) + rng.normal(0, 60, shape)
    return true, true @ np.asarray(matrix)
