"""Pictures of a clean-up: one sample's gates, and each sample's acquisition over time."""

from collections.abc import Iterable, Iterator
from functools import cache, partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgb
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import EngFormatter, FixedLocator, NullLocator, ScalarFormatter

from cytarium._base.cells import Floats, Frame, require_markers
from cytarium._base.checks import require_columns
from cytarium._base.groups import distinct
from cytarium.cleanup.channels import Channels
from cytarium.cleanup.fitting import Steps
from cytarium.cleanup.gates import Events, Gate
from cytarium.cleanup.samples import draws, is_part, sizes_of, subset
from cytarium.cleanup.stability import clock_of, in_order
from cytarium.io.processed import are_small
from cytarium.plot import figures
from cytarium.plot.colors import DENSITY, GREY, INK, PALETTE
from cytarium.plot.figures import FONT, Figure

if TYPE_CHECKING:
    from cytarium.cleanup import Cleanup

_EVENTS = 50_000
_PIXELS, _OUTLINE, _BINS, _STEPS = 100, 300, 100, 16
_REMOVED = PALETTE[0]
# A small plot of the overview, in pixels: its side, and the room above it and below it.
_TILE, _ABOVE, _BELOW, _PER_INCH, _ACROSS = 72, 15, 20, 72, 12


class _Projection(NamedTuple):
    """A step, or the part of it that shows on one pair of columns."""

    step: str
    pair: tuple[str, ...]
    gate: Gate | None
    events: Events
    """Those that reach the step."""
    removed: float | None
    """The share of all events that the step removes, unless it was skipped."""
    why: str


def cleanup_gates(cleanup: "Cleanup", events: Frame, *, sample: object = None) -> Figure:
    """Draw each gate of one sample over the events that reach it, shading what it removes.

    `sample` defaults to the first in `events`. Skipped steps are drawn too, and say why.
    """
    sizes = _sizes(cleanup, events, None if sample is None else [sample])
    name, views = next(_samples(cleanup, events, dict([next(iter(sizes.items()))]), _EVENTS))
    titles = [
        f"{view.step}: " + ("no gate" if view.removed is None else f"{view.removed:.1%} of events")
        for view in views
    ]
    figure, panels = figures.panels(titles, 2.6, 2.3)
    for axes, view in zip(panels, views, strict=True):
        if view.pair and len(view.events[view.pair[0]]):
            _draw_gate(axes, view, cleanup._channels)
        else:
            axes.set_axis_off()
        _note(axes, view.why * (view.removed is None), 36)
    figure.suptitle(figures.name_of(name), fontsize=FONT + 2)
    return figures.finish(figure)


def cleanup_overview(
    cleanup: "Cleanup", events: Frame, *, samples: Iterable[object] | None = None
) -> Figure:
    """Draw every sample's gates as small plots, shading what they remove. Time has `time_traces`.

    Under a plot are its step, the percent of the sample that this removes, and its two axes.
    """
    sizes, found = _sizes(cleanup, events, samples), {}
    for name, views in _samples(cleanup, events, sizes, _EVENTS // 2):
        gated = (v for v in views if v.gate and v.step != "time" and len(v.events[v.pair[0]]))
        if tiles := [(v.step, v.removed, v.pair, _tile(v, cleanup._channels)) for v in gated]:
            found[name] = tiles
    if not 1 <= len(found) <= figures.MAX_PANELS:
        raise ValueError(
            f"{len(found):,} samples have gates to draw; a picture holds 1 to {figures.MAX_PANELS}."
        )
    span, step = max(2, *map(len, found.values())), _TILE + 4
    columns, tall = min(max(_ACROSS // span, 1), len(found)), _ABOVE + _TILE + _BELOW
    wide = span * step + 12
    pixels = np.ones((-(-len(found) // columns) * tall, columns * wide, 3), np.float32)
    figure = figures.new_figure(pixels.shape[1] / _PER_INCH, len(pixels) / _PER_INCH)
    figure.set_layout_engine("none")
    axes = figure.add_axes((0, 0, 1, 1))
    axes.set_axis_off()
    small: Any = {"size": FONT - 2, "va": "top"}
    for index, name in enumerate(name for name in sizes if name in found):
        top, left = index // columns * tall + _ABOVE, index % columns * wide + 6
        axes.text(left, top - 3, figures.name_of(name, 17 * span), size=FONT - 1)
        for place, (reason, removed, pair, tile) in enumerate(found[name]):
            start = left + place * step
            pixels[top : top + _TILE, start : start + _TILE] = tile
            names = ", ".join(figures.name_of(column, 10) for column in pair)
            axes.text(start, top + _TILE + 1, f"{reason} {removed:.1%}\n{names}", **small)
    axes.imshow((255 * pixels).astype(np.uint8), aspect="auto")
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
    figure, panels = figures.fixed_panels([1] * len(sizes), 1.95, 0.95, margin=1.15)
    places = dict(zip(sizes, panels, strict=True))
    for name, drawn, steps in _drawn(cleanup, events, sizes, channels.watched, _EVENTS // 2):
        axes, (gate, why, _) = places[name], steps["time"]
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
        axes.set(ylim=(0, 150), yticks=[0, 100])
        figures.name_axes(axes, clock, size=FONT - 1)
        axes.set_title(figures.name_of(name, 38), size=FONT - 1, pad=2, y=1)
        axes.locator_params(axis="x", nbins=3)
        _note(axes, why, 38)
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


def _drawn(
    cleanup: "Cleanup", events: Frame, sizes: dict[str, int], others: Iterable[str], count: int
) -> Iterator[tuple[str, Events, Steps]]:
    """Yield a draw of each sample, with its steps. Only a new sample has the events read again."""
    channels, adapted = cleanup._channels, cache(partial(cleanup.adapt, events))
    columns = distinct(cleanup._reads, cleanup._gated, channels.clocks, cleanup._identity, others)
    require_markers(events, columns)
    for name, drawn, sketch in draws(events, cleanup.by, sizes, columns, count, cleanup._identity):
        known = is_part(sketch, cleanup._sketches.get(name))
        yield name, drawn, (cleanup if known else adapted())._steps[name]


def _samples(
    cleanup: "Cleanup", events: Frame, sizes: dict[str, int], count: int
) -> Iterator[tuple[str, list[_Projection]]]:
    """Yield each sample's views, of a draw of `count` events."""
    channels = cleanup._channels
    columns = distinct(cleanup._reads, channels.gated)
    for name, drawn, steps in _drawn(cleanup, events, sizes, (), count):
        total, views = len(drawn[columns[0]]), []
        for step, (gate, why, _) in steps.items():
            if step == "bead" and not (gate or channels.mass):
                continue
            removed = gate.holds(drawn) if gate else np.zeros(len(drawn[columns[0]]), bool)
            share = removed.sum() / total if gate else None
            for pair, part in _pairs(step, gate, channels, columns).items():
                views.append(_Projection(step, pair, part, drawn, share, why))
            drawn = subset(drawn, ~removed)
        yield name, views


def _pairs(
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


def _grid(
    view: _Projection, name: str, channels: Channels, points: int
) -> tuple[np.ndarray, float]:
    """Return evenly spaced places along an axis, and its arcsinh width, or 0 if it is linear."""
    linear = distinct(
        channels.clocks,
        channels.scatter,
        channels.pulse.values(),
        channels.length,
        channels.gaussian,
    )
    values = view.events[name][np.isfinite(view.events[name])]
    values = values if len(values) else np.zeros(1, np.float32)
    low, high = np.quantile(values, [0, 1] if name in channels.clocks else [0.005, 0.998])
    limits = (limit for region in (view.gate.regions if view.gate else ()) for limit in region)
    cuts = [x.position for x in limits if x.column == name and x.other is None]
    ends, width = np.array([min([low, *cuts]), max([high, *cuts])], float), 0.0
    if name not in linear and not are_small(values[:, None])[0]:
        width = 5 if channels.mass else max(-2 * ends[0], abs(ends[1]) / 1000, 1)
        ends = np.arcsinh(ends / width)
    margin = 0.03 * np.ptp(ends) or 1
    grid = np.linspace(ends[0] - margin, ends[1] + margin, points + 1)
    return width * np.sinh(grid) if width else grid, width


def _shades(view: _Projection, edges: list[np.ndarray]) -> np.ndarray:
    x, y = view.events[view.pair[0]], view.events[view.pair[-1]]
    return np.asarray(np.log1p(np.histogram2d(x, y, edges)[0].T))


def _inside(view: _Projection, grids: list[np.ndarray]) -> np.ndarray:
    if not (view.gate and view.gate.regions):
        return np.zeros((len(grids[1]), len(grids[0])), bool)
    names = view.pair[0], view.pair[-1]
    return view.gate.holds(dict(zip(names, np.meshgrid(*grids), strict=True)))


def _tile(view: _Projection, channels: Channels) -> np.ndarray:
    """Return a small plot as rows of RGB pixels, from the top down."""
    edges = [_grid(view, name, channels, _TILE)[0] for name in (view.pair[0], view.pair[-1])]
    shades, inside = _shades(view, edges), _inside(view, [(x[1:] + x[:-1]) / 2 for x in edges])
    pixels = DENSITY(shades / (shades.max() or 1))[..., :3]
    pixels[inside] = 0.75 * pixels[inside] + 0.25 * np.array(to_rgb(_REMOVED))
    pixels[[0, -1]] = pixels[:, [0, -1]] = to_rgb(GREY)
    return np.asarray(pixels[::-1])


def _draw_gate(axes: Axes, view: _Projection, channels: Channels) -> None:
    names, grids = (view.pair[0], view.pair[-1]), []
    for axis, name in zip((axes.xaxis, axes.yaxis), names, strict=True):
        grid, width = _grid(view, name, channels, _OUTLINE)
        if width:
            (axes.set_xscale if axis is axes.xaxis else axes.set_yscale)(
                "asinh", linear_width=width
            )
            decades = 10.0 ** np.arange(np.ceil(np.log10(width)), 10)
            decades = np.outer(decades, [1, 2, 5] if 0 < grid[-1] < 30 * grid[0] else [1]).ravel()
            axis.set_major_locator(FixedLocator([*-decades, 0, *decades]))
            axis.set_minor_locator(NullLocator())
        large = abs(grid[-1]) > 1000
        axis.set_major_formatter(EngFormatter(sep="") if large else ScalarFormatter())
        grids.append(grid)
    edges = [grid[:: _OUTLINE // _PIXELS] for grid in grids]
    axes.pcolormesh(*edges, _shades(view, edges), cmap=DENSITY, rasterized=True)
    if (inside := _inside(view, grids)).any():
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
    rates = 100 * counts / max(counts.max(), 3 * np.median(counts))
    axes.fill_between(edges, [*rates, 0], step="post", color=GREY, linewidth=0)
    starts = np.arange(0, len(time), max(100, len(time) // _BINS))
    sizes = np.diff(starts, append=len(time))
    times, lines = np.add.reduceat(time, starts) / sizes, []
    for values in signals:
        # Comparing with a few of the channel's quantiles is far quicker than ranking.
        probes = np.sort(values[:: max(len(values) // 1000, 1)])
        steps = probes[((np.arange(_STEPS) + 0.5) / _STEPS * len(probes)).astype(int), None]
        ranks = ((values > steps).view(np.uint8) + (values >= steps)).sum(axis=0, dtype=np.uint8)
        means = (
            50 + (np.add.reduceat(ranks, starts, dtype=int) / sizes - ranks.mean()) * 50 / _STEPS
        )
        lines.append(np.column_stack([times, means])[sizes >= sizes[0] / 2])
    axes.add_collection(LineCollection(lines, colors=INK, lw=0.5, alpha=0.5), autolim=False)
    axes.xaxis.set_major_formatter(EngFormatter(sep="") if time[-1] > 1000 else ScalarFormatter())


def _note(axes: Axes, text: str, width: int) -> None:
    lines = figures.wrap(text, width)
    shown = "\n".join(lines[:3]) + "…" * (len(lines) > 3)
    box = {"facecolor": "white", "alpha": 0.8, "linewidth": 0, "pad": 1}
    note = axes.text(0.02, 0.99, shown, transform=axes.transAxes, va="top", size=FONT - 1, bbox=box)
    note.set_in_layout(False)
