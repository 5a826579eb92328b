"""Compensation, arcsinh and logicle."""

import flowkit
import numpy as np
import polars as pl
import pytest
from fcs_builder import spill, stained
from flowutils.transforms import logicle as reference_logicle
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal
from polars.testing import assert_frame_equal

import cytarium as cy
from cytarium.transforms import Logicle

MATRIX = np.array([[1, 0.2, 0.05], [0.1, 1, 0.3], [0, 0.15, 1]])
DETECTORS = ["FL1-A", "FL2-A", "FL3-A"]
SPILL = spill(DETECTORS, MATRIX)


@given(arrays(np.float32, st.integers(0, 70), elements=st.floats(width=32)), st.floats(1, 1e4))
def test_arcsinh_matches_the_float64_formula(x, cofactor):
    got = cy.arcsinh(pl.DataFrame({"CD3": x}), ["CD3"], cofactor=cofactor)["CD3"]
    with np.errstate(invalid="ignore"):
        assert_allclose(got, np.arcsinh(x.astype(float) / cofactor), rtol=5e-7, atol=1e-37)


def test_arcsinh_is_accurate_over_every_magnitude():
    x = np.geomspace(1e-20, 3e38, 1_000_000).astype(np.float32)[:, None]
    assert_allclose(cy.arcsinh(x, cofactor=150), np.arcsinh(x.astype(float) / 150), rtol=5e-7)


def test_cofactors_go_by_name():
    cells = pl.DataFrame({"CD3": [5], "CD4": [150.0], "Time": [7]})
    got = cy.arcsinh(cells, ["CD3", "CD4"], cofactor={"CD4": 150, "CD3": 5})
    assert_allclose(got.row(0), [0.881374, 0.881374, 7], rtol=1e-6)
    for cofactor, message in [
        ({"CD3": 5, "CD9": 5}, "no column 'CD9'"),
        ({"CD4": 5}, "no value for 'CD3'"),
        (0, "'CD3', `cofactor`"),
    ]:
        with pytest.raises(ValueError, match=message):
            cy.arcsinh(cells, ["CD3"], cofactor=cofactor)


@pytest.mark.parametrize(
    "verb",
    [
        lambda data, names: cy.arcsinh(data, names, cofactor=5),
        lambda data, names: cy.logicle(data, names, w=dict(zip(names, [0, 1, 2], strict=True))),
        lambda data, names: cy.compensate(data, MATRIX, names),
    ],
)
def test_frames_lazy_frames_and_arrays_give_the_same_bits(verb, monkeypatch):
    names, values = ["*", "^a.*$", "b"], stained(300_000, MATRIX)[1].astype(np.float32)
    cells = pl.DataFrame({"id": range(len(values)), **dict(zip(names, values.T, strict=True))})
    eager = verb(pl.concat([cells[:77], cells[77:]], rechunk=False), names)
    assert_frame_equal(
        verb(cells.lazy(), names).collect(engine="streaming"), eager, check_exact=True
    )
    monkeypatch.setattr("cytarium._base.queries._MANY_VALUES", 1000)
    for query in (lambda x: x, lambda x: x.filter(pl.col("b") > 0.3).select("id", "b").head(9)):
        assert_frame_equal(
            query(verb(cells.lazy(), names)).collect(), query(eager), check_exact=True
        )
    for array in (values, np.asfortranarray(values), values.astype(float), values[::-1][::-1]):
        assert_array_equal(verb(array, names), eager.drop("id").to_numpy())
    holes = pl.DataFrame({name: [1.0, None] for name in names})
    assert verb(holes, names).row(1) == verb(holes.lazy(), names).collect().row(1) == (None,) * 3


@pytest.mark.parametrize(
    "scale", [(262144, 0.5, 4.5, 0), (262144, 0, 4.5, 0), (1e4, 2, 4, 0), (4e6, 1.3, 5.7, 0.5)]
)
def test_logicle_agrees_with_flowutils(scale):
    t, w, m, a = scale
    x = np.geomspace(1e-3, 1e9, 5000).astype(np.float32)
    x = np.concatenate([-x[::-1], [0], x])
    got = cy.logicle(x[:, None], t=t, w=w, m=m, a=a)[:, 0]
    assert_allclose(got, reference_logicle(x, None, t=t, m=m, w=w, a=a), atol=1e-6)
    assert (np.diff(got) >= 0).all()
    assert_allclose(Logicle(*scale).inverse(got), x, rtol=2e-5, atol=t * 1e-7)


def test_logicle_passes_what_is_not_finite():
    odd = np.array([[np.nan], [np.inf], [-np.inf]])
    assert_array_equal(cy.logicle(odd), odd)


def test_a_logicle_width_falls_back_without_negative_values():
    cells = pl.DataFrame({"CD3": [1, 10, 1000]})
    assert cy.logicle_widths(cells, ["CD3"]) == {"CD3": 0.5}
    assert (np.diff(cy.logicle(cells, ["CD3"])["CD3"]) > 0).all()


def test_fitted_widths_carry_over_to_later_data():
    first, later = pl.DataFrame({"x": [-5000, 100, 1000]}), pl.DataFrame({"x": [-900, 100]})
    widths = cy.logicle_widths(first.lazy(), ["x"])
    assert widths == {"x": pytest.approx((4.5 - np.log10(262144 / 5000)) / 2, abs=0.005)}
    assert cy.logicle(first, w=widths)[1, 0] == cy.logicle(later, w=widths)[1, 0]


def test_a_matrix_that_names_a_missing_channel(fcs):
    path = fcs([1, 2], DETECTORS[:2], keywords=spill(["FL1-A", "FL9-A"], MATRIX[:2, :2]))
    with pytest.raises(ValueError, match=r"'FL9-A'.*compensate=False"):
        cy.read_fcs(path)
    assert cy.read_fcs(path, compensate=False).row(0) == (1, 2, "a")
    assert cy.read_header(path).spillover.channels == ("FL1-A", "FL9-A")


@pytest.mark.parametrize("names", [DETECTORS[:2], ["2", "1"]])
def test_the_matrix_is_matched_by_name_or_number(fcs, names):
    path = fcs([30, 100], ["FL2-A", "FL1-A=CD3"], keywords=spill(names, [[1, 0.1], [0, 1]]))
    assert cy.read_fcs(path).row(0) == (20, 100, "a")
    assert cy.scan_fcs(path).select("FL2-A").collect().item() == 20
    later = cy.compensate(cy.read_fcs(path, compensate=False), cy.read_header(path).spillover)
    assert later.row(0) == (20, 100, "a")


@pytest.mark.parametrize(
    "text",
    [
        "FL1-A,FL2-A\n1,0.1\n0,1\n",
        "# FL1-A,FL2-A\n1,0.1\n0,1\n",
        "FL2-A,FL1-A,dye,remark\n0.1,1,FL1-A,checked\n1,0,FL2-A,\n",
        "# made on Monday, by hand\n# FL1-A,FL2-A\n1.0e+00,1.0e-01\n0.0e+00,1.0e+00\n",
        ";FL1-A;FL2-A\nFL2-A;0;100\nFL1-A;100;10,0\n",
        ",FL1-A :: CD3,FL2-A\nFITC,1,0.1\nPE,0,1\n",
    ],
)
def test_a_given_matrix_replaces_the_files_own(fcs, saved, text):
    path = fcs([30, 100], ["FL2-A", "FL1-A=CD3"], keywords=spill(DETECTORS[:2], MATRIX[:2, :2]))
    assert cy.read_fcs(path, compensate=saved(text)).row(0) == (20, 100, "a")


@pytest.mark.parametrize("value", ["2,1,2,1,000,0,100,0,000,1,000", "2,A,B,1,0,1,0E-1,0,0,1,0"])
def test_a_keyword_with_decimal_commas(fcs, value):
    assert cy.read_fcs(fcs([100, 30], "AB", keywords={"$SPILLOVER": value})).row(0)[:2] == (100, 20)


@pytest.mark.parametrize(
    "text",
    [
        ",A,B,C\nC,0,0.5,1\nA,1,0.1,0\n",
        "dye,A,B,C\nFITC,100,10,0\nAPC,0,50,100\n",
        "A,B,C\n1,0.1,0\n0,0.5,1\n",
    ],
)
def test_a_channel_with_no_dye_spills_into_no_other(fcs, saved, text):
    assert cy.read_fcs(fcs([100, 30, 8], "ABC"), compensate=saved(text)).row(0)[:3] == (100, 16, 8)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1,0.1\n0,1\n", "first row must name the channels"),
        ("A,B\n1,0\n0,1\n1,1\n", "3 rows and 2 channels"),
        ("A,B,C\n1,1,0\n0,0,1\n", "Name the rows"),
        ("A,B\n1,0.1\nx,1\n", "row 3 .* 'x', which is not a number"),
    ],
)
def test_a_matrix_that_could_be_read_two_ways_is_refused(saved, text, message):
    with pytest.raises(ValueError, match=message):
        cy.transforms.Spillover.read(saved(text))


@pytest.mark.parametrize(
    "keywords",
    [
        spill("AB", [[1, 1e-6], [0, 1]]),
        spill("AB", [[1, 0.4], [0.3, 1]]) | {"BDSPECTRAL UNMIXED": "CD3-A"},
        spill("AB", [[0.2, 1], [0, 0]]) | {"$CYT": "FACSDiscover S8"},
    ],
)
def test_a_spectral_files_matrix_changes_nothing(fcs, keywords):
    path = fcs([4e6, 30, 5], ["A", "B", "CD3-A"], keywords=keywords)
    assert cy.read_fcs(path).row(0)[:3] == (4e6, 30, 5)


@pytest.mark.parametrize("value", ["2,A,B,1,1,1,1", "2,A,B,1,0,1", "2,A,B,1,x,0,1"])
def test_a_broken_matrix_is_refused(fcs, value):
    with pytest.raises(ValueError, match=r"Cannot compensate .*a\.fcs"):
        cy.read_fcs(fcs([1, 2], ["A", "B"], keywords={"SPILL": value}))


def test_auto_compensates_exactly_once(fcs):
    true, measured = stained(3000, MATRIX)
    once = cy.read_fcs(fcs(measured, DETECTORS, keywords=SPILL))
    assert_allclose(once.drop("sample"), true, atol=0.01)
    for values, names, reason in [
        (true, DETECTORS, "look compensated"),
        (true[:5], [f"FJComp-{name}" for name in DETECTORS], "names show"),
        (np.arcsinh(true[:, :2] / 150), DETECTORS[:2], "transformed"),
    ]:
        with pytest.warns(cy.FcsWarning, match=reason):
            cells = cy.read_fcs(fcs(values, names, keywords=SPILL))
        assert_array_equal(cells.drop("sample"), values.astype(np.float32))
    forced = cy.read_fcs(fcs(true, DETECTORS, keywords=SPILL), compensate=True)
    assert_allclose(forced.drop("sample").to_numpy() @ MATRIX, true, atol=0.01)


def test_real_data_agrees_with_flowkit(data_dir, fcs):
    path = data_dir / "mouse_flow" / "raw.fcs"
    sample, header = flowkit.Sample(path), cy.read_header(path)
    sample.apply_compensation(sample.metadata["spill"])
    cells = cy.read_fcs(path).drop("sample")
    assert_allclose(cells, sample.get_events("comp"), rtol=1e-6, atol=1e-6)
    sample.apply_transform(flowkit.transforms.LogicleTransform(262144, 0.5, 4.5, 0))
    got = cy.logicle(cells, cells.columns[7:]).to_numpy()
    assert_allclose(got[:, 7:], sample.get_events("xform")[:, 7:], atol=1e-6)

    names = [channel.name for channel in header.channels]
    again = fcs(cells.to_numpy(), names, keywords={"SPILL": header.keywords["SPILL"]})
    with pytest.warns(cy.FcsWarning, match="look compensated"):
        cy.read_fcs(again)
    with pytest.warns(cy.FcsWarning, match="transformed already"):
        assert cy.read_fcs(data_dir / "mouse_flow" / "processed.fcs")["CD3"].max() < 4.5


def test_matrix_rows_out_of_order_are_matched_by_name_or_refused(saved):
    header = ",FL1-A :: CD3,FL2-A :: CD4\n"
    named = cy.transforms.Spillover.read(saved(header + "fl2-a,0.02,1\nfl1-a,1,0.1"))
    assert named.matrix.tolist() == [[1, 0.1], [0.02, 1]]
    with pytest.raises(ValueError, match="diagonal must be 1 or 100"):
        cy.transforms.Spillover.read(saved(header + "PE,0.02,1\nFITC,1,0.1"))


def test_a_matrix_with_percent_signs(saved):
    matrix = cy.transforms.Spillover.read(saved(";A;B\nA;100%;12,5 %\nB;0%;100%")).matrix
    assert matrix.tolist() == [[1, 0.125], [0, 1]]
