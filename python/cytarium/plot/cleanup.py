"""Pictures of a clean-up: one sample's gates, and each sample's acquisition over time."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import EngFormatter, FixedLocator, NullLocator, ScalarFormatter

from cytarium._base.cells import Floats, Frame
from cytarium._base.checks import require_columns
from cytarium._base.groups import distinct
from cytarium.cleanup.channels import Channels
from cytarium.cleanup.gates import Events, Gate
from cytarium.cleanup.samples import draws, sizes_of, subset
from cytarium.cleanup.stability import clock_of, in_order
from cytarium.io.processed import are_small
from cytarium.plot import figures
from cytarium.plot.colors import DENSITY, GREY, INK, PALETTE
from cytarium.plot.figures import FONT, Figure

if TYPE_CHECKING:
    from cytarium.cleanup import Cleanup

_EVENTS = 50_000
_PIXELS, _OUTLINE, _BINS = 100, 300, 100
_REMOVED = PALETTE[0]


def cleanup_gates(cleanup: "Cleanup", events: Frame, *, sample: object = None) -> Figure:
    """Draw each gate of one sample over the events that reach it, shading what it removes.

    `sample` defaults to the first in `events`. Skipped steps are drawn too, and say why.
    """
    sizes = _sizes(cleanup, events, None if sample is None else [sample])
    name, channels = next(iter(sizes)), cleanup._channels
    cleanup = cleanup.adapt(events)
    steps = cleanup._steps[name]
    columns = distinct(cleanup._reads, channels.gated)
    _, drawn, _ = next(draws(events, cleanup.by, {name: sizes[name]}, columns, _EVENTS))
    total, views = len(drawn[columns[0]]), []
    for step, (gate, why, _) in steps.items():
        if step == "bead" and not (gate or channels.mass):
            continue
        removed = gate.holds(drawn) if gate else np.zeros(len(drawn[columns[0]]), bool)
        title = f"{step}: {removed.sum() / total:.1%} of events" if gate else f"{step}: skipped"
        for pair, part in _views(step, gate, channels, columns).items():
            views.append((title, pair, part, drawn, "" if gate else why))
        drawn = subset(drawn, ~removed)
    figure, panels = figures.panels([view[0] for view in views], 2.9, 2.6)
    for axes, (_, pair, part, reached, why) in zip(panels, views, strict=True):
        if pair and len(reached[pair[0]]):
            _draw_gate(axes, reached, pair, part, channels)
        else:
            axes.set_axis_off()
        _note(axes, why, 40)
    figure.suptitle(figures.name_of(name), fontsize=FONT + 2)
    return figures.finish(figure)


def time_traces(
    cleanup: "Cleanup", events: Frame, *, samples: Iterable[object] | None = None
) -> Figure:
    """Draw each sample's rate and signals over time, with the stretches removed and why.

    A line is one channel's mean percentile, which stays near 50 in a steady acquisition.
    """
    channels = cleanup._channels
    if not channels.clocks:
        raise ValueError("The events have no time channel to draw.")
    sizes = _sizes(cleanup, events, samples)
    figure, panels = figures.panels(list(map(figures.name_of, sizes)), 3.6, 1.9, margin=1.3)
    places, cleanup = dict(zip(sizes, panels, strict=True)), cleanup.adapt(events)
    columns = distinct(channels.clocks, channels.watched, cleanup._reads)
    for name, drawn, _ in draws(events, cleanup.by, sizes, columns, _EVENTS):
        axes, (gate, why, _) = places[name], cleanup._steps[name]["time"]
        clock = clock_of(drawn, channels.clocks)
        drawn = subset(drawn, in_order(drawn[clock]))
        if len(time := drawn[clock].astype(float)) and time[0] < time[-1]:
            _draw_trace(axes, time, [drawn[column] for column in channels.watched])
            if gate:
                removed = gate.holds(drawn)
                ends = np.flatnonzero(np.diff(removed, prepend=False, append=False)).reshape(-1, 2)
                spans = [(time[start], time[stop - 1] - time[start]) for start, stop in ends]
                axes.broken_barh(spans, (0, 100), color=_REMOVED, alpha=0.25, linewidth=0.5)
                why = f"{removed.mean():.1%} removed: {why}"
        axes.set(xlabel=clock, ylim=(0, 135), yticks=[0, 50, 100])
        _note(axes, why, 58)
    handles = [
        Line2D([], [], color=INK, lw=0.8),
        Patch(color=GREY),
        Patch(color=_REMOVED, alpha=0.25),
    ]
    figures.legend(figure, handles, ["Percentile", "Event rate", "Removed"])
    return figures.finish(figure)


def _sizes(cleanup: "Cleanup", events: Frame, wanted: Iterable[object] | None) -> dict[str, int]:
    if not (sizes := sizes_of(events, cleanup.by)):
        raise ValueError("There are no events to draw.")
    names = (
        list(sizes)
        if wanted is None
        else distinct(wanted if isinstance(wanted, str) else map(str, wanted))
    )
    require_columns(names, sizes, "sample")
    return {name: sizes[name] for name in names}


def _views(
    step: str, gate: Gate | None, channels: Channels, columns: list[str]
) -> dict[tuple[str, ...], Gate | None]:
    """Return the pairs of columns on which to show a step, with the part of its gate on each."""
    partners = distinct(channels.scatter, channels.dna[:1], channels.length, columns)
    if gate is None:
        usual = {
            "time": channels.clocks[:1],
            "bead": channels.beads[:1],
            "debris": (channels.dna if channels.mass else channels.scatter)[:1],
            "doublet": channels.length if channels.mass else sorted(channels.pulse.values())[1::-1],
            "dead": channels.dyes[:1],
        }[step]
        return {tuple(distinct(usual, partners)[:2]) if usual else (): None}
    views: dict[tuple[str, ...], Gate | None] = {}
    for region in gate.regions:
        own = distinct(*(limit.other for limit in region), Gate((region,)).columns)
        pair = tuple(distinct(own, partners)[:2])
        shown = tuple(x for x in region if {x.column, x.other} <= {*pair, None})
        earlier = views.get(pair)
        views[pair] = Gate((*(earlier.regions if earlier else ()), *[shown] * bool(shown)))
    return views


def _draw_gate(
    axes: Axes, events: Events, pair: tuple[str, ...], gate: Gate | None, channels: Channels
) -> None:
    linear = distinct(
        channels.clocks,
        channels.scatter,
        channels.pulse.values(),
        channels.length,
        channels.gaussian,
    )
    names, grids = (pair[0], pair[-1]), []
    finite = subset(events, np.isfinite(events[names[0]]) & np.isfinite(events[names[1]]))
    for axis, name in zip((axes.xaxis, axes.yaxis), names, strict=True):
        values = finite[name] if len(finite[name]) else np.zeros(1, np.float32)
        low, high = np.quantile(values, [0, 1] if name in channels.clocks else [0.005, 0.998])
        limits = (limit for region in (gate.regions if gate else ()) for limit in region)
        cuts = [x.position for x in limits if x.column == name and x.other is None]
        low, high = min([low, *cuts]), max([high, *cuts])
        if name not in linear and not are_small(values[:, None])[0]:
            width = 5 if channels.mass else max(-2 * low, abs(high) / 1000, 1)
            (axes.set_xscale if axis is axes.xaxis else axes.set_yscale)(
                "asinh", linear_width=width
            )
            decades = 10.0 ** np.arange(np.ceil(np.log10(width)), 10)
            decades = np.outer(decades, [1, 2, 5] if 0 < high < 30 * low else [1]).ravel()
            axis.set_major_locator(FixedLocator([*-decades, 0, *decades]))
            axis.set_minor_locator(NullLocator())
        axis.set_major_formatter(EngFormatter(sep="") if abs(high) > 1000 else ScalarFormatter())
        scale = axis.get_transform()
        low, high = scale.transform(np.array([low, high], float))
        margin = 0.03 * (high - low) or 1
        grids.append(
            scale.inverted().transform(np.linspace(low - margin, high + margin, _OUTLINE + 1))
        )
    edges = [grid[:: _OUTLINE // _PIXELS] for grid in grids]
    counts = np.histogram2d(finite[names[0]], finite[names[1]], edges)[0]
    axes.pcolormesh(*edges, np.log1p(counts.T), cmap=DENSITY, rasterized=True)
    if gate and gate.regions:
        inside = gate.holds(dict(zip(names, np.meshgrid(*grids), strict=True)))
        if inside.any():
            axes.contourf(*grids, inside, [0.5, 1.5], colors=[_REMOVED], alpha=0.2)
        if inside.any() and not inside.all():
            axes.contour(*grids, inside, [0.5], colors=[_REMOVED], linewidths=1)
    axes.set(xlabel=names[0], ylabel=names[1])


def _draw_trace(axes: Axes, time: np.ndarray, signals: list[Floats]) -> None:
    ticks = np.unique(time)
    step = np.diff(ticks).min()
    # Bins hold whole ticks of a coarse clock, or the rate would seem to flutter.
    width = step * np.ceil((time[-1] - time[0]) / _BINS / step)
    counts, edges = np.histogram(time, np.arange(time[0] - step / 2, time[-1] + width, width))
    axes.stairs(
        100 * counts / max(counts.max(), 3 * np.median(counts)), edges, fill=True, color=GREY
    )
    starts = np.arange(0, len(time), max(100, len(time) // _BINS))
    sizes = np.diff(starts, append=len(time))
    for values in signals:
        ranked = np.sort(values[:: max(1, len(values) // 1000)])
        ranks = (ranked.searchsorted(values) + ranked.searchsorted(values, "right")) / len(ranked)
        means = (np.add.reduceat(x, starts) / sizes for x in (time, 50 * ranks))
        axes.plot(*(mean[sizes >= sizes[0] / 2] for mean in means), color=INK, lw=0.5, alpha=0.5)


def _note(axes: Axes, text: str, width: int) -> None:
    lines = figures.wrap(text, width)
    shown = "\n".join(lines[:3]) + "…" * (len(lines) > 3)
    box = {"facecolor": "white", "alpha": 0.8, "linewidth": 0, "pad": 1}
    note = axes.text(0.02, 0.99, shown, transform=axes.transAxes, va="top", size=FONT - 1, bbox=box)
    note.set_in_layout(False)
