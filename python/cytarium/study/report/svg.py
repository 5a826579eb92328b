"""Saving a figure as SVG, in one drawing. Its text stays text, and its cells a bitmap."""

import base64
import io
from functools import lru_cache
from typing import Any

import numpy as np
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.backends.backend_mixed import MixedModeRenderer
from matplotlib.backends.backend_svg import RendererSVG
from matplotlib.figure import Figure
from matplotlib.textpath import text_to_path
from matplotlib.transforms import Affine2D
from PIL.Image import fromarray

from cytarium.study.report.rulers import with_rulers

_POINTS = 72
# The name of an image of cells, as against a table of colours.
_CELLS = "cells"
# XML allows none of these.
_CONTROLS, _NONCHARACTERS = bytes({*range(32)} - {*b"\t\n\r"}), "\ufffe\uffff"
_remembered = lru_cache(4096)(text_to_path.get_text_width_height_descent)


class _Renderer(RendererSVG):
    def get_text_width_height_descent(self, s: str, prop: Any, ismath: Any) -> Any:
        """Remember sizes between figures, but for text that may have to warn of its font."""
        measure = _remembered if s.isascii() else text_to_path.get_text_width_height_descent
        return measure(s, prop, ismath)

    def draw_image(self, gc: Any, x: float, y: float, im: Any, transform: Any = None) -> None:
        """Pack cells as JPEG, which is far quicker than PNG and about half its size."""
        if gc.get_gid() != _CELLS or transform is None:
            super().draw_image(gc, x, y, im, transform)  # type: ignore[no-untyped-call]
            return
        pixels = fromarray(np.asarray(im)).convert("RGB")
        pixels.save(file := io.BytesIO(), "jpeg", quality=90, subsampling=0)
        onto_page = Affine2D().translate(x, y).scale(1, -1).translate(0, self.height)
        place = (transform + onto_page).frozen().to_values()
        attributes = {
            "xlink:href": f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}",
            "transform": f"matrix({' '.join(f'{value:.3f}' for value in place)})",
        }
        self.writer.element(
            "image", attrib=attributes, width="1", height="1", preserveAspectRatio="none"
        )


class _Canvas(FigureCanvasBase):
    """The layout measures text with the renderer that draws it, which then knows its size."""

    def __init__(self, figure: Figure, file: io.StringIO) -> None:
        super().__init__(figure)
        (width, height), dpi = figure.get_size_inches(), figure.dpi
        figure.set_dpi(_POINTS)
        vectors = _Renderer(  # type: ignore[no-untyped-call]
            width * _POINTS, height * _POINTS, file, image_dpi=dpi, metadata={"Date": None}
        )
        self._renderer = MixedModeRenderer(figure, width, height, dpi, vectors)

    def get_renderer(self) -> Any:
        return self._renderer


def as_svg(figure: Figure) -> bytes:
    """Return the file's content. This uses the figure up."""
    for axes in figure.axes:
        for image in axes.images:
            if image.get_interpolation() != "none":
                image.set(gid=_CELLS, interpolation="none")
        with_rulers(axes)
    renderer = _Canvas(figure, file := io.StringIO()).get_renderer()
    figure.draw(renderer)
    renderer.finalize()
    text = file.getvalue()
    for character in _NONCHARACTERS:
        text = text.replace(character, "")
    return text.encode(errors="replace").translate(None, _CONTROLS)
