"""Drawing one picture of the report, as a bitmap for the page and as a vector file."""

import gc
import io
import warnings
from dataclasses import dataclass
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from cytarium.study.report.fonts import NO_FONT, fonts_with, lacking_characters

# The page scales a wide picture down, so that needs fewer dots to the inch.
_DPI, _LEAST_DPI, _PAGE_PIXELS = 150, 100, 1500
_SPECKLED = (
    *("embedding", "markers", "significance", "densities", "cell_types"),
    *("gating_tree", "cleanup_overview"),
)


class Image(NamedTuple):
    content: bytes
    kind: str
    width: int
    """In CSS pixels."""
    height: int
    vector: bytes = b""
    """The same picture as SVG."""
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

    def _drawn(self) -> tuple[Image, set[int]]:
        """Return the image, and the characters that its fonts lack."""
        from matplotlib.backends.backend_agg import FigureCanvasAgg
        from PIL.Image import fromarray

        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("ignore")
            warnings.simplefilter("always", UserWarning)
            function = getattr(import_module("cytarium.plot"), self.function)
            figure, file = function(*self.operands, **self.options), io.BytesIO()
            width, height = figure.get_size_inches()
            figure.set_dpi(min(_DPI, max(_PAGE_PIXELS / width, _LEAST_DPI)))
            # `savefig` would draw everything twice.
            (canvas := FigureCanvasAgg(figure)).draw()
            pixels = fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
            vector = _as_svg(figure)
        # A picture of many cells is much smaller as JPEG, and quicker to write.
        kind = "jpeg" if self.function in _SPECKLED and self.name != "main" else "png"
        pixels.save(file, kind, compress_level=3, quality=88, subsampling=0)
        lacking, notes = lacking_characters(str(warning.message) for warning in caught)
        size = round(100 * width), round(100 * height)
        return Image(file.getvalue(), kind, *size, vector, notes, self.remark), lacking


def _as_svg(figure: Any) -> bytes:
    """Save a figure that has been laid out. Its text stays text, and its cells a bitmap."""
    from matplotlib import rc_context

    for image in (image for axes in figure.axes for image in axes.images):
        image.set_interpolation("none")  # Its own pixels are quicker to pack than resampled ones.
    file = io.BytesIO()
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "cytarium"}):
        figure.set_layout_engine(None)
        figure.savefig(file, format="svg", metadata={"Date": None})
    return file.getvalue()
