"""What a channel's names tell."""

import pytest

import cytarium as cy
from cytarium.io.roles import identify

pytestmark = pytest.mark.filterwarnings("ignore::cytarium.FcsWarning")


@pytest.mark.parametrize(
    ("names", "role", "direction", "measure"),
    [
        ("FSC-A", "scatter", "forward", "area"),
        ("FSCW", "scatter", "forward", "width"),
        ("SSC-B-H", "scatter", "side", "height"),
        ("SS PEAK", "scatter", "side", "height"),
        ("FS Lin", "scatter", "forward", None),
        ("FSC - Area", "scatter", "forward", "area"),
        ("FSC-HLin", "scatter", "forward", "height"),
        ("SSC LinA", "scatter", "side", "area"),
        ("HDR-T", "time", None, None),
        ("Rh103Di=103Rh_Live_Dead", "viability", None, None),
        ("V525-A=AViD", "viability", None, "area"),
        ("DNA-1(Ir191)Dd", "DNA", None, None),
        ("Ce140Di=140Ce_Bead", "beads", None, None),
        ("Event_length", "event length", None, None),
        ("Residual", "Gaussian parameter", None, None),
        ("DAPI-A=CD45", "signal", None, "area"),
    ],
)
def test_a_column_is_known_by_its_names(names, role, direction, measure):
    found = identify(*names.split("="))
    assert (found.role, found.direction, found.measure) == (role, direction, measure)
    assert not found.doubtful


def test_a_detector_named_after_a_dye_leaves_doubt():
    assert identify("7-AAD-A").doubtful
    assert not identify("7-AAD-A", "Viability").doubtful


def test_dyes_stay_in_the_frame_as_they_are(fcs, saved):
    panel = saved("channel,marker,class\nA,CD3,lineage\nB,Zombie,viability\nC,Hoechst,none\n")
    cells = cy.read_fcs(fcs([100, 200, 300], list("ABC")), panel=panel)
    assert cells["Zombie", "Hoechst"].row(0) == (200, 300)
    assert cy.Panel.read(panel).viability == ["Zombie"]
