"""Axes that are drawn with one tick, moved along. Making and measuring each tick is far slower."""

from functools import cache
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.transforms import Bbox, IdentityTransform

from cytarium.plot.figures import text_width

_width = cache(lambda label: text_width([label], 10))


class _Ruler(Artist):
    """Stands in for a bottom or left axis, in a figure whose pixels are points."""

    def __init__(self, axis: Axis) -> None:
        super().__init__()
        self._axis, self._tick = axis, axis.majorTicks[0]
        self._across, self._name = int(axis is axis.axes.xaxis), axis.label.get_text()
        self.set(clip_on=False, zorder=axis.get_zorder())
        axis.set_visible(False)
        axis.label.set_transform(IdentityTransform())

    def get_window_extent(self, renderer: Any = None) -> Bbox:
        return self._measured(renderer)[1]

    def draw(self, renderer: Any) -> None:
        for place, label in self._measured(renderer)[0]:
            self._moved(place, label).draw(renderer)
        self._axis.label.draw(renderer)

    def _moved(self, place: float, label: str) -> Any:
        self._tick.update_position(place)
        self._tick.label1.set_text(label)
        return self._tick

    def _measured(self, renderer: Any) -> tuple[list[tuple[float, str]], Bbox]:
        """Return the ticks in view, and the room that they and the name take. This places that."""
        axis, name, across = self._axis, self._axis.label, self._across
        places, formatter = axis.get_majorticklocs(), axis.get_major_formatter()
        low, high = np.sort(axis.get_view_interval())
        ticks = [
            (place, label)
            for place, label in zip(places, formatter.format_ticks(list(places)), strict=True)
            if abs(place - (low + high) / 2) <= 0.500001 * (high - low)
        ]
        outer = {*ticks[:1], *ticks[-1:], *sorted(ticks, key=lambda tick: _width(tick[1]))[-1:]}
        # Any slanted label may reach furthest to the side.
        measured = ticks if self._tick.label1.get_rotation() % 90 else outer
        boxes = [self._moved(*tick).label1.get_window_extent(renderer) for tick in measured]
        corners = Bbox.union([axis.axes.bbox, *boxes]).get_points()
        # A formatter may leave a power of ten, or a common term, out of its labels.
        offset = formatter.get_offset()
        name.set_text(f"{self._name} ({offset})" if offset else self._name)
        if name.get_text():
            anchor = axis.axes.bbox.get_points().mean(axis=0)
            anchor[across] = corners[0, across] - axis.labelpad
            name.set_position(tuple(anchor))
            corners[0, across] = name.get_window_extent(renderer).min[across]
        return ticks, Bbox(corners)


def with_rulers(axes: Axes) -> None:
    """Put a ruler in place of each axis that shows plain ticks, below or to the left."""
    for axis in (axes.xaxis, axes.yaxis) if axes.axison else ():
        plain = axis.get_visible() and axis.get_label_position() in ("bottom", "left")
        if plain and axis.majorTicks[0].label1.get_visible() and not len(axis.get_minorticklocs()):
            axes.add_artist(_Ruler(axis))
