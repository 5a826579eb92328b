"""`cytarium info`: what a file, a model or this machine holds."""

from collections.abc import Sequence
from pathlib import Path

import cytarium
from cytarium.cli.terminal import say, say_table
from cytarium.io import Header, read_header
from cytarium.io.paths import FCS_SUFFIXES, PARQUET_SUFFIXES, TEXT_SUFFIXES, find_files
from cytarium.io.tables.cells import TableFile
from cytarium.study import Study, cleaning
from cytarium.study.folder import MODEL
from cytarium.study.log import describe_choices, plural

_FACTS = {"Instrument": "$CYT", "Software": "CREATOR", "Date": "$DATE", "Name inside": "$FIL"}


def show_machine() -> None:
    """Print the version, the threads and the GPUs."""
    from cytarium.gpu import DeviceError, list_devices

    say(f"cytarium {cytarium.__version__}")
    say(f"Devices:\n  cpu: {plural(cytarium.threads(), 'thread')}")
    try:
        devices = list_devices()
    except (DeviceError, ImportError) as error:
        devices = [f"none. {error}"]
    for device in devices:
        say(f"  gpu: {device}")


def show_files(paths: Sequence[str], keywords: bool) -> None:
    """Describe each file. One that cannot be read hides none of the others."""
    given = [Path(path, MODEL) if Path(path, MODEL).is_file() else path for path in paths]
    faults = []
    for path in find_files(given, FCS_SUFFIXES, PARQUET_SUFFIXES, TEXT_SUFFIXES):
        try:
            _show_model(path) if path.suffix == ".npz" else _show_cells(path, keywords)
            say()
        except ValueError as error:
            faults.append(str(error))
    if faults:
        raise ValueError("\n".join(faults))


def _show_cells(path: Path, keywords: bool) -> None:
    if path.suffix.lower() in (*PARQUET_SUFFIXES, *TEXT_SUFFIXES):
        table = TableFile.open(path, False)
        say(f"{path}: {plural(table.events, 'row')}, {plural(len(table.columns), 'column')}")
        say_table(["column", "type"], ((column.name, column.dtype) for column in table.columns))
    else:
        _show_header(path, read_header(path), keywords)
    try:
        cohort, panel = cytarium.io.open_cohort(path)
        lines = list(describe_choices(cohort, panel))
        if cohort.events:
            cleanup = cleaning.fitted(cleaning.planned(cohort, panel), cohort, None)
            lines += repr(cleanup).splitlines()
    except ValueError as error:
        lines = [f"It would stop: {error}"]
    say("What `cytarium run` would choose:")
    for line in lines:
        say(f"  {line}")


def _show_header(path: Path, header: Header, keywords: bool) -> None:
    sizes = f"{plural(header.events, 'event')}, {plural(len(header.channels), 'channel')}"
    sets = f", in the first of {header.datasets} data sets" * (header.datasets > 1)
    say(f"{path}: FCS {header.version}, {sizes}{sets}")
    for fact, keyword in _FACTS.items():
        if value := header.keywords.get(keyword, "").strip():
            say(f"{fact}: {value}")
    try:
        matrix = header.spillover
        say(f"Spillover matrix: {plural(len(matrix.channels), 'channel') if matrix else 'none'}")
    except ValueError as error:
        say(f"Spillover matrix: unusable. {error}")
    for note in header.notes:
        say(f"Note: {note}.")
    rows = (
        (
            number,
            c.name,
            c.marker,
            f"{c.range:.10g}",
            f"{c.decades:g} decades" if c.decades else "linear",
        )
        for number, c in enumerate(header.channels, 1)
    )
    say_table(["", "channel", "marker", "range", "scale"], rows)
    if keywords:
        say_table(["keyword", "value"], header.keywords.items())


def _show_model(path: Path) -> None:
    model = cytarium.load(path)
    say(f"{path}: {model!r}")
    if not isinstance(model, Study):
        if markers := getattr(model, "markers", None):
            say(f"Markers: {', '.join(markers)}")
        return
    rows = ((e.channel, e.marker, e.use, e.transform or "none") for e in model.panel.entries)
    say_table(["channel", "marker", "class", "transform"], rows)
    for text in model.keep:
        say(f"Keeps: {text}")
    say(repr(model.cleanup) if model.cleanup else "No clean-up")
    if correction := model.correction:
        anchors = f", by the anchors {model.anchor}" * bool(model.anchor)
        say(f"Corrects {correction.batch}: {', '.join(correction.batches)}{anchors}")
    if gates := model.gates:
        within = {name: f"{name} (in {parent})" for name, parent in gates.parents.items()}
        say(f"Cell types: {', '.join(within.get(name, name) for name in gates.cell_types)}")
