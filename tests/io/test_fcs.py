"""Parsing one file."""

import warnings

import flowio
import numpy as np
import polars as pl
import pytest
from fcs_builder import dataset, spill
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import cytarium as cy

TWO, AB = [[1, 2], [3, 4]], ["A", "B"]


def values(path, **options):
    return cy.read_fcs(path, **options).drop("sample").to_numpy().tolist()


def shift(first, last):
    return lambda a, b: (a + first, b + last)


@given(
    dtype=st.builds(
        str.__add__, st.sampled_from("<>"), st.from_regex(r"f[48]|u[1248]", fullmatch=True)
    ),
    events=st.sampled_from([1, 127, 129, 16_385, 40_000]),
    channels=st.integers(1, 9),
    version=st.sampled_from(["2.0", "3.0", "3.1", "3.2"]),
)
@pytest.mark.filterwarnings("error")
def test_every_type_and_byte_order(tmp_path_factory, dtype, events, channels, version):
    top = min(256 ** int(dtype[2]), 2**53)
    stored = (np.random.default_rng(0).random((events, channels)) * top).astype(dtype)
    path = tmp_path_factory.mktemp("types") / "a.fcs"
    names = [f"C{n}" for n in range(channels)]
    path.write_bytes(dataset(stored, names, dtype=dtype, version=version))
    assert_array_equal(cy.read_fcs(path).drop("sample").to_numpy(), stored)


@pytest.mark.parametrize(
    "offsets",
    [
        pytest.param({"header": shift(0, 1), "text": shift(0, 1)}, id="end one past the file"),
        pytest.param({"header": shift(0, -1), "text": shift(0, -1)}, id="end one short"),
        pytest.param({"header": shift(0, -15), "text": shift(0, -15)}, id="end equals start"),
        pytest.param({"header": shift(4, 0)}, id="only TEXT fits"),
        pytest.param({"text": shift(-8, 0)}, id="only HEADER fits"),
        pytest.param({"header": shift(4, 4)}, id="both fit, TEXT's follows TEXT"),
        pytest.param({"text": shift(4, 4)}, id="both fit, HEADER's follows TEXT"),
        pytest.param({"header": shift(0, 50)}, id="only the ends differ"),
    ],
)
def test_wrong_offsets_that_can_be_settled_warn(tmp_path, offsets):
    for tail in (b"", b"0" * 8):
        (tmp_path / "a.fcs").write_bytes(dataset(TWO, AB, **offsets) + tail)
        with pytest.warns(cy.FcsWarning, match="offset"):
            assert values(tmp_path / "a.fcs") == TWO


def test_offsets_that_cannot_be_settled_are_both_quoted(fcs):
    path = fcs(TWO, AB, start=500, header=(496, 511))
    with pytest.raises(ValueError, match=r"a\.fcs.*496 to 511.*500 to 515"):
        cy.read_fcs(path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"data": bytes(8), "header": shift(0, -7), "text": shift(0, -7)}, "cut short"),
        ({"keywords": {"$TOT": 10**15}}, "cut short"),
        ({"keywords": {"$TOT": 1}}, r"DATA has 16 bytes, but the 1 events"),
        ({"keywords": {"$TOT": 0}}, "DATA has 16 bytes"),
        ({"keywords": {"$TOT": "-2"}}, "not a whole number"),
        ({"keywords": {"$PAR": 10**9}}, r"\$PAR is"),
        ({"keywords": {"$PAR": 1}}, "DATA has 16 bytes"),
        ({"keywords": {"$P2B": None}}, r"\$P2B is missing"),
        ({"keywords": {"$P2B": 16}}, "does not fit"),
        ({"keywords": {"$BYTEORD": "1,1"}}, r"\$BYTEORD"),
        ({"keywords": {"$MODE": "U"}}, "histograms"),
        ({"keywords": {"$P1G": "high"}}, "not a gain"),
        ({"raw": b"$TOT/1/"}, "both '2' and '1'"),
        ({"header": shift(-1, -1), "text": shift(-1, -1)}, "overlaps TEXT"),
        ({"start": 500, "keywords": {"$NEXTDATA": 508}}, "run into the next data set"),
        ({"header": (0, 0), "text": (0, 0)}, "where DATA starts"),
    ],
)
def test_a_damaged_file_is_named_with_the_cause(fcs, options, message):
    with pytest.raises(cy.io.FcsError, match=rf"a\.fcs: .*{message}"):
        cy.read_fcs(fcs(TWO, AB, **options))


def test_a_file_cut_anywhere_is_refused(tmp_path):
    whole = dataset(TWO, AB)
    for length in range(len(whole)):
        (tmp_path / "a.fcs").write_bytes(whole[:length])
        with pytest.raises(ValueError, match=r"a\.fcs: .*(cut short|empty|no FCS header)"):
            cy.read_fcs(tmp_path / "a.fcs")


@pytest.mark.filterwarnings("error")
def test_fuzzed_files_read_or_raise_a_value_error(tmp_path):
    rng = np.random.default_rng(0)
    scaled = {"$P1E": "4,1", "$P2G": 2, "$TIMESTEP": 0.1, **spill(AB, [[1, 0.1], [0, 1]])}
    cy.write_fcs(pl.DataFrame({"A": [1, None], "B": ["x", "y"]}), tmp_path / "a.fcs")
    seeds = [
        dataset(np.arange(30), [*AB, "Time"], keywords=scaled | {"$P1E": "0,0"}),
        dataset(np.arange(30), [*AB, "Time"], dtype=">u2", keywords=scaled, chained=True) * 2,
        dataset(TWO, AB, data=b"1234", keywords={"$DATATYPE": "A", "$P1B": 1, "$P2B": 1}),
        (tmp_path / "a.fcs").read_bytes(),
    ]
    words = [b"", b"0", b"-1", b"9" * 25, b"1e308", b"1e-320", b"nan", b"*", b"A", b"I", b"\xff"]
    words += [b"3", b"10", b"64", b"3,4,1,2", b"//", b"sample", b"30,1e300", "²".encode()]
    outcomes = []
    for trial in range(2000):
        content = bytearray(seeds[trial % len(seeds)])
        for _ in range(rng.integers(1, 4)):
            at = rng.integers(len(content))
            if rng.random() < 0.4:
                content[at] = rng.choice([rng.integers(256), rng.integers(48, 58)])
            elif (end := content.find(content[58:59], at)) > 58:
                start = max(content.rfind(content[58:59], 0, at) + 1, 59)
                word = words[rng.integers(len(words))]
                content[start:end] = word.ljust(end - start)
        (tmp_path / "a.fcs").write_bytes(content)
        try:
            with warnings.catch_warnings(action="ignore", category=cy.FcsWarning):
                outcomes.append(len(cy.read_fcs(tmp_path / "a.fcs", limits="flag")))
        except ValueError as error:
            assert "a.fcs" in str(error)
    assert 100 < len(outcomes) < 1900
    assert set(outcomes) <= {2, 10}


@pytest.mark.parametrize("top", [1024, 1000])
def test_integers_are_masked_to_their_range_and_floats_are_not(fcs, top):
    assert values(fcs([0x8405], ["A"], dtype="<u2", keywords={"$P1R": top})) == [[5]]
    assert values(fcs([0x8405], ["A"], keywords={"$P1R": top})) == [[0x8405]]


@pytest.mark.parametrize(
    ("keywords", "data", "expected"),
    [
        ({"$P1B": 16, "$P2B": 32, "$P3B": 8}, bytes([1, 2, 3, 0, 0, 0, 4]) * 2, [513, 3, 4]),
        (
            {"$P1B": 24, "$P2B": 8, "$P3B": 16, "$BYTEORD": "4,3,2,1"},
            bytes([1, 0, 2, 3, 0, 4]) * 2,
            [65538, 3, 4],
        ),
        (
            {"$P1DATATYPE": "F", "$P2DATATYPE": "D", "$P2B": 64},
            np.array([(1.5, 0.1, 7)] * 2, "<f4,<f8,<u4").tobytes(),
            [1.5, 0.1, 7],
        ),
        ({"$BYTEORD": "3,4,1,2"}, bytes([1, 0, 2, 0, 0, 0, 3, 0, 0, 0, 0, 1]) * 2, [65538, 3, 256]),
        (
            {"$P1B": 10, "$P2B": 10, "$P3B": 10, "$BYTEORD": "4,3,2,1"},
            int(f"{1000:010b}{3:010b}{4:010b}" * 2 + "0000", 2).to_bytes(8, "big"),
            [1000, 3, 4],
        ),
        ({"$DATATYPE": "A", "$P1B": 4, "$P2B": 2, "$P3B": 1}, b" 513034" * 2, [513, 3, 4]),
        (
            {"$DATATYPE": "A", "$P1B": "*", "$P2B": "*", "$P3B": "*"},
            b"513,3 4\r\n513\t3,,4",
            [513, 3, 4],
        ),
    ],
    ids=["mixed", "24 bits", "FCS 3.2 types", "PDP order", "packed", "ASCII", "delimited"],
)
def test_mixed_widths_and_older_forms(fcs, keywords, data, expected):
    path = fcs([expected] * 2, list("ABC"), dtype="<u4", data=data, keywords=keywords)
    assert values(path) == [expected] * 2
    assert cy.scan_fcs(path).select("C").tail(1).collect().item() == expected[2]


def test_log_gain_and_time_are_scaled_unless_raw(fcs):
    keywords = {"$P1E": "4,0", "$P2E": "2,0.1", "$P3G": "8", "$P4G": 0.01, "$TIMESTEP": 0.01}
    keywords |= {"$P1R": 1024, "$P2R": 1024, "$P1G": 2}
    path = fcs([512] * 4, ["A", "B", "C", "Time"], dtype="<u2", keywords=keywords)
    assert_allclose(values(path), [[100, 1, 64, 5.12]], rtol=1e-6)
    assert values(path, raw=True) == [[512] * 4]


def test_several_data_sets(tmp_path):
    path = tmp_path / "a.lmd"
    path.write_bytes(b"".join(dataset([n] * n, ["A"], chained=n < 7) for n in (3, 5, 7)))
    assert values(path, dataset=2) == [[7]] * 7
    with pytest.warns(cy.FcsWarning, match="first of 3 data sets"):
        assert values(path) == [[3]] * 3
    with pytest.raises(ValueError, match="has 3, numbered from 0"):
        cy.read_fcs(path, dataset=3)


def test_a_keyword_that_is_not_utf8(fcs):
    path = fcs(TWO, AB, raw=b"$P1S/IgM \xb5/BINARY/\x81/NOTE/" + "µ".encode() + b"/")
    with pytest.warns(cy.FcsWarning, match="UTF-8"):
        assert values(path) == TWO
    assert cy.read_header(path).keywords.items() >= {("$P1S", "IgM µ"), ("NOTE", "µ")}


@pytest.mark.parametrize("delimiter", "/|\\\f*^]")
def test_a_doubled_delimiter_is_the_character_itself(fcs, delimiter):
    odd = {f"a{delimiter}b": f"{delimiter}x{delimiter}", "empty": "", "$last": "z"}
    path = fcs(TWO, [f"A=CD16{delimiter}56", "B=CD3"], delimiter=delimiter, keywords=odd)
    assert cy.read_fcs(path).columns == [f"CD16{delimiter}56", "CD3", "sample"]
    keywords = cy.read_header(path).keywords
    assert keywords.items() >= {(key.upper(), value) for key, value in odd.items()}
    assert "" not in keywords


def test_supplemental_text_is_read(tmp_path):
    extra = b"/$P1S/CD3/$TOT/2/"
    where = {"$BEGINSTEXT": 600, "$ENDSTEXT": 599 + len(extra)}
    (tmp_path / "a.fcs").write_bytes(dataset(TWO, AB, keywords=where).ljust(600) + extra)
    assert cy.read_fcs(tmp_path).columns == ["CD3", "B", "sample"]


def test_repeated_channel_names_stay_two_columns(fcs):
    with pytest.warns(cy.FcsWarning, match="'FL1-A'"):
        cells = cy.read_fcs(fcs([10, 20], ["FL1-A", "FL1-A"]))
    assert cells.row(0, named=True) == {"FL1-A": 10, "FL1-A_2": 20, "sample": "a"}


@pytest.mark.parametrize(
    ("names", "columns"),
    [
        (["A=x", "B=x", "C=y"], ["A", "B", "y"]),
        (["A=B", "B", "C=A"], ["A", "B", "C"]),
        (["A=B", "B=A", "sample"], ["B", "A", "sample_2"]),
        (["*", "^a.*$", "row"], ["*", "^a.*$", "row"]),
    ],
)
def test_columns_are_named_by_marker_only_where_that_is_unique(fcs, names, columns):
    path = fcs([1, 2, 3], names)
    for cells in (cy.read_fcs(path), cy.scan_fcs(path).collect()):
        assert (cells.columns, cells.row(0)) == ([*columns, "sample"], (1, 2, 3, "a"))


def test_no_events_and_no_total(fcs):
    with pytest.warns(cy.FcsWarning, match="no events"):
        assert cy.read_fcs(fcs([], AB, header=(0, 0), text=(0, 0))).shape == (0, 3)
    assert values(fcs(TWO, AB, version="2.0", keywords={"$TOT": None})) == TWO


def test_a_file_over_4_gb(tmp_path):
    events, names = 1_100_000, [f"C{n}" for n in range(1000)]
    end = {"header": (0, 0), "text": lambda first, _: (first, first + 4000 * events - 1)}
    head = dataset([], names, keywords={"$TOT": events}, **end)
    with (tmp_path / "a.fcs").open("wb") as file:
        file.write(head)
        file.seek(len(head) + 4000 * (events - 1))  # Leaves a hole, which takes no space.
        file.write(np.arange(1000, dtype="<f4").tobytes())
    try:
        assert cy.scan_fcs(tmp_path).select(pl.len()).collect().item() == events
        panel = pl.DataFrame({"channel": ["C7"], "transform": ["none"]})
        (file,) = cy.io.open_cohort(tmp_path, panel=panel)[0].files
        assert file.read(["C7", "C999"], range(events - 2, events)).rows() == [(0, 0), (7, 999)]
    finally:
        (tmp_path / "a.fcs").unlink()


@pytest.mark.filterwarnings("ignore::cytarium.FcsWarning")
def test_the_zoo_reads_as_expected(data_dir):
    expected = pl.read_csv(data_dir / "fcs_zoo" / "expected.tsv", separator="\t")
    for row in expected.iter_rows(named=True):
        path = data_dir / "fcs_zoo" / row["file"]
        if row["mean_first"] is None:
            with pytest.raises(ValueError, match="cut short"):
                cy.read_fcs(path)
            continue
        stored = np.array(values(path, raw=True))
        assert stored.shape == (row["events"], row["channels"]), path
        assert_allclose(stored.mean(axis=0)[[0, -1]], [row["mean_first"], row["mean_last"]])
        assert np.isfinite(values(path)).all()


@pytest.mark.filterwarnings("ignore::cytarium.FcsWarning")
@pytest.mark.parametrize("name", ["gatingml_data1", "fortessa", "facscan_3fitc_4pe", "attune_nxt"])
def test_scaled_values_agree_with_flowio(data_dir, name):
    path = data_dir / "fcs_zoo" / f"{name}.fcs"
    assert_allclose(values(path, compensate=False), flowio.FlowData(path).as_array(), rtol=1e-6)


def test_an_empty_value_does_not_hide_the_spillover_matrix_after_it(fcs):
    file = fcs([100, 30], ["A", "B"], raw=b"TUBE NAME//SPILL/2,A,B,1,0.1,0,1/")
    assert cy.read_fcs(file).row(0) == (100, 20, "a")
