"""Deciding whether to compensate a file, so that it happens exactly once."""

from collections.abc import Callable
from dataclasses import replace
from typing import Literal, TypeAlias, TypeVar

from cytarium._base.checks import listing
from cytarium._base.names import METAL
from cytarium.io.errors import FcsError
from cytarium.io.processed import looks_compensated, looks_transformed
from cytarium.io.roles import COMPENSATED
from cytarium.io.source import WRITER, Source
from cytarium.transforms import Spillover

Compensation: TypeAlias = Literal["auto"] | bool | Spillover
SourceT = TypeVar("SourceT", bound=Source)

_PROBE_EVENTS = 2048


def compensated(
    source: SourceT, asked: Compensation, own: Callable[[], Spillover | None]
) -> SourceT:
    """Return `source` with the matrix that is to be applied, and the reason for that choice."""
    if asked is False:
        return source
    try:
        matrix = asked if isinstance(asked, Spillover) else own()
        if matrix is None and asked is True:
            raise ValueError("It has no spillover matrix.")
        if matrix is None:
            reason = "none: the file has no spillover matrix"
            return replace(source, compensation=reason, lacks_matrix=True)
        if matrix.is_identity:
            return replace(source, compensation="none: the matrix has no spillover in it")
        return _with_matrix(source, asked, matrix)
    except FcsError:
        raise
    except ValueError as error:
        raise ValueError(
            f"Cannot compensate {source.path}. {error} To read the events as they are, use "
            "`compensate=False`."
        ) from None


def _with_matrix(source: SourceT, asked: Compensation, matrix: Spillover) -> SourceT:
    if asked is not True and (reason := _done_already(source, matrix)):
        if asked != "auto":
            raise ValueError(f"{reason.capitalize()}; `compensate()` would apply it regardless.")
        return _skipped(source, reason)
    channels = {column.name: column.channel for column in source.columns}
    names = matrix.find(channels, "the spillover matrix")
    if text := [c.name for c in source.columns if c.name in names and not c.dtype.is_numeric()]:
        raise ValueError(f"The spillover matrix names {listing(text)}, which holds no numbers.")
    detectors = [channels[name] for name in names]
    matrix = Spillover(
        detectors if len({*detectors}) == len(names) else names, matrix.matrix, names
    )
    notes = source.notes
    if asked is not True and looks_compensated(source.probe(names, _PROBE_EVENTS), matrix):
        if asked == "auto":
            return _skipped(source, "the values look compensated already", "`compensate=True`")
        notes += ("the given matrix was applied, though the values look compensated already",)
    whose = "the given matrix" if isinstance(asked, Spillover) else "the file's own matrix"
    choice = f"{whose}, of {len(names)} channels"
    return replace(source, compensation=choice, spillover=matrix, notes=notes)


def _done_already(source: Source, matrix: Spillover) -> str:
    """Return the plain sign that the file is past compensation, if there is one."""
    if WRITER in source.keywords:
        return "it was written by cytarium, after any compensation"
    channels = {column.channel for column in source.columns}
    marked = {COMPENSATED.sub("", name) for name in channels} - channels
    if marked.intersection(matrix.channels):
        return "the channels' names show that they are compensated already"
    # A processed file may have lost some of the matrix's channels.
    known = {*matrix.channels, *matrix.markers}
    names = [c.name for c in source.columns if {c.channel, c.name} & known and c.dtype.is_float()]
    mass = any(map(METAL.search, matrix.channels))
    if names and looks_transformed(source.probe(names, _PROBE_EVENTS), source.keywords, mass=mass):
        return "the values are transformed already"
    return ""


def _skipped(source: SourceT, reason: str, override: str = "") -> SourceT:
    note = f"the spillover matrix was not applied: {reason}"
    note += f" ({override} applies it)" if override else ""
    return replace(source, compensation=f"none: {reason}", notes=(*source.notes, note))
