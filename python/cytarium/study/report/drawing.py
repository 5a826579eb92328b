"""Drawing one picture of the report."""

import gc
import io
import os
import warnings
from dataclasses import dataclass
from importlib import import_module
from typing import Any, NamedTuple

import polars as pl

from cytarium._base.queries import held_whole
from cytarium.study.jobs import ALONE
from cytarium.study.report.fonts import NO_FONT, fonts_with, lacking_characters

MAIN = "main"
"""The name of the picture of every cell, which is also saved as PNG."""

_STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "cytarium",
    # A reader who lacks matplotlib's font gets one with the same widths.
    "font.sans-serif": ["DejaVu Sans", "Verdana"],
}


class Image(NamedTuple):
    svg: bytes
    png: bytes
    width: int
    """In CSS pixels."""
    height: int
    notes: tuple[str, ...] = ()
    """What the drawing warned of."""
    remark: str = ""


@dataclass(frozen=True)
class Picture:
    """A call of a function of `cytarium.plot`, which another process can make."""

    name: str
    function: str
    operands: tuple[Any, ...]
    options: dict[str, Any]
    remark: str = ""
    """What its caption must add, if it shows only some samples, markers or populations."""
    streams: bool = False
    """Whether its lazy frames stay lazy, as those of all cells must."""

    def draw_outside(self, process: int) -> Image | None:
        """Draw in a worker. One that is a thread of `process` leaves that to it."""
        with ALONE:
            return None if os.getpid() == process else self.draw()

    def draw(self) -> Image:
        from matplotlib import rc_context, rcParams

        image, lacking = self._drawn()
        if fonts := fonts_with(lacking):
            with rc_context({"font.family": [*rcParams["font.family"], *fonts]}):
                image, lacking = self._drawn()
        if lacking:
            image = image._replace(notes=(*image.notes, NO_FONT))
        # A figure refers to itself, so its large arrays would wait for a later collection.
        gc.collect(1)
        return image

    def _held(self, operand: Any) -> Any:
        lazy = isinstance(operand, pl.LazyFrame) and not self.streams
        return held_whole(operand).rechunk() if lazy else operand

    def _drawn(self) -> tuple[Image, set[int]]:
        """Return the image, and the characters that its fonts lack."""
        from matplotlib import rc_context

        from cytarium.study.report.svg import as_svg

        with warnings.catch_warnings(record=True) as caught, rc_context(_STYLE):
            warnings.simplefilter("ignore")
            warnings.simplefilter("always", UserWarning)
            function = getattr(import_module("cytarium.plot"), self.function)
            figure = function(*map(self._held, self.operands), **self.options)
            width, height = (round(100 * inches) for inches in figure.get_size_inches())
            png = _as_png(figure) if self.name == MAIN else b""
            svg = as_svg(figure)
        lacking, notes = lacking_characters(str(warning.message) for warning in caught)
        return Image(svg, png, width, height, notes, self.remark), lacking


def _as_png(figure: Any) -> bytes:
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    # `savefig` would draw everything twice.
    FigureCanvasAgg(figure).print_png(file := io.BytesIO(), pil_kwargs={"compress_level": 3})
    return file.getvalue()
