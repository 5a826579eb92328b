"""The report's axes, against those that matplotlib draws by itself."""

import io
import re
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest

import cytarium as cy
from cytarium.plot import figures
from cytarium.study.report.svg import as_svg

CELLS = cy.datasets.simulate(3000, 8, patients=4)
MARKERS = cy.datasets.marker_names(8)


def plain(top):
    figure, (axes,) = figures.panels(["Title"], 3, 2)
    axes.plot([-3, 12], [top, 0])
    axes.set(xlabel="Across", ylabel="Up")
    return figure


def texts(svg):
    """Each text with its place, in points."""
    found = []
    for text in ElementTree.fromstring(svg).iterfind(".//{*}text"):
        numbers = re.findall(r"-?[\d.]+", text.get("transform"))
        place = (text.get("x"), text.get("y")) if text.get("x") else numbers[:2]
        found.append((text.text, *map(float, place)))
    return sorted(found, key=lambda item: item[0])


@pytest.fixture(autouse=True)
def _text_as_text():
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        yield


@pytest.mark.parametrize(
    "draw",
    [
        lambda: plain(0.7),
        lambda: cy.plot.heatmap(CELLS, "label", MARKERS),
        lambda: cy.plot.abundance(CELLS, "label", group="condition"),
        lambda: cy.plot.medians(CELLS, "label", MARKERS[:2], group="condition"),
    ],
)
def test_the_same_labels_lie_in_the_same_places(draw):
    draw().savefig(file := io.BytesIO(), format="svg")
    ours, theirs = texts(as_svg(draw())), texts(file.getvalue())
    assert [text for text, *_ in ours] == [text for text, *_ in theirs]
    np.testing.assert_allclose([at for _, *at in ours], [at for _, *at in theirs], atol=3)


def test_a_power_of_ten_that_the_ticks_leave_out_goes_with_the_name():
    assert {"Up (1e9)", "Across", "2.0"} <= {text for text, *_ in texts(as_svg(plain(2e9)))}
