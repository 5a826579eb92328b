"""Panels, given and inferred; tables of cells; conditions."""

import json
import pickle

import numpy as np
import polars as pl
import pytest
from fcs_builder import spill, stained
from numpy.testing import assert_allclose
from polars.testing import assert_frame_equal

import cytarium as cy
from cytarium.io import condition, open_cohort
from cytarium.transforms import Arcsinh

pytestmark = pytest.mark.filterwarnings("ignore::cytarium.FcsWarning")


def counts(channels, events=300):
    rng = np.random.default_rng(0)
    return rng.lognormal(4, 1, (events, channels)) * (rng.random((events, channels)) < 0.5)


def light(channels, seed=0):
    return stained(1000, np.eye(channels), seed)[0]


def test_a_panel_names_classes_and_transforms(fcs, saved):
    names = ["Nd142Di=142Nd_CD19", "Nd143Di", "EPCAM", "MPO", "Yb172Di=172Yb_pS6", "Time"]
    panel = saved(
        "Channel;Marker;Class;Transform;Cofactor\n;CD19;type;;\nNd143Di;;Lineage;;2,5\n"
        "epcam;EpCAM;lineage;none;\nMPO;;lineage;asinh;\nYb172Di;S6;state;;\nGone;;none;;\n"
    )
    path = fcs([50] * 6, names)
    cells = cy.read_fcs(path, panel=panel)
    assert cells.columns == ["CD19", "Nd143Di", "EpCAM", "MPO", "S6", "Time", "sample"]
    ten, twenty = np.arcsinh([10, 20])
    assert_allclose(cells.row(0)[:6], [ten, twenty, 50, ten, ten, 50], rtol=1e-6)
    used = open_cohort(path, panel=panel)[1]
    assert (used.lineage, used.functional) == (cells.columns[:4], ["S6"])


def test_a_panel_lines_up_files_that_spell_their_markers_differently(fcs, saved):
    files = [fcs([1, 2], ["FL1=cd3", "Extra"]), fcs([3], ["FJComp-FL1=CD3 FITC"], "b.fcs")]
    panel = saved("channel,marker,transform\nFL1,CD3,none\n")
    cells = cy.read_fcs(files, panel=panel, compensate="assume")
    assert cells.rows() == [(1, "a"), (3, "b")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name,class\nCD3,type\n", "needs a `channel` or a `marker`"),
        ("marker\nCD33\n", r"does not fit .*a\.fcs.*closest to 'CD33': 'CD3'"),
        ("marker,class\nCD3,linage\n", "row 2 .* class is 'linage'"),
        ("marker,transform\nCD3,biex\n", "row 2 .* transform is 'biex'"),
        ("marker,cofactor\nCD3,0\n", "row 2 .* `cofactor` must be"),
        ("marker,cofactr\nCD3,5\n", "meant as 'cofactor'"),
        ("channel,marker\nA,CD3\nB,CD3\n", "Rows 2 and 3"),
        ("channel,marker\nA,\n,CD3\n", "both|Several rows"),
        ("channel,marker\nA,CD4\n", "the file has it on 'B'"),
    ],
)
def test_a_panel_that_does_not_fit_is_refused(fcs, saved, text, message):
    with pytest.raises(ValueError, match=message):
        cy.read_fcs(fcs([1, 2], ["A=CD3", "B=CD4"]), panel=saved(text))


def test_the_same_panel_gives_the_same_numbers_on_later_files(fcs, saved, tmp_path):
    names = ["FSC-A", "FL1-A==SUM(1)", "FL2-A='-CD4"]
    first, later = light(3), 9 * light(3, seed=1)
    later[0] = first[0]
    first, later = fcs(first, names), fcs(later, names, "b.fcs")
    panel = cy.infer_panel(first)
    assert isinstance(panel.transforms["=SUM(1)"], Arcsinh)
    assert panel.transforms != cy.infer_panel(later).transforms
    panel.write(tmp_path / "panel.csv")
    assert ",=SUM" not in (tmp_path / "panel.csv").read_text("utf-8")
    restored = cy.Panel.from_state(json.loads(json.dumps(panel.state())))
    assert restored == pickle.loads(pickle.dumps(panel)) == panel
    expected = cy.read_fcs(first, panel=panel).row(0)[:3]
    for same in (restored, tmp_path / "panel.csv"):
        assert cy.scan_fcs(later, panel=same).collect().row(0)[:3] == expected
    assert panel.apply(cy.read_fcs(later)).row(0)[:3] == expected
    logicle = saved("channel,transform\nFL1-A,logicle\n")
    assert len({cy.read_fcs(file, panel=logicle)[0, 1] for file in (first, later)}) == 1


@pytest.mark.parametrize(
    ("markers", "others", "cytometer", "transform"),
    [
        (
            "Y89Di=89Y_CD45,Cd112Di=112Cd_CD112,Ce142Di=142Ce_PD-1,Pt195Di=195Pt_Ki67",
            "Time,Event_length,Pd102Di=102Pd,Pd104Di=104Pd_CD45,Ce140Di=140Ce,Eu151Di=151Eu_EQ4,"
            "Ir191Di=191Ir,Ir193Di=DNA2,Pt194Di=194Pt_Cisplatin,BCKG190Di=190BCKG,Xe131Di,Center,"
            "Offset,Width,Residual,beadDist,bc_separation_dist,mahalanobis_dist",
            "",
            Arcsinh(5),
        ),
        (
            "BUV395-A=CD45RA,PE-Cy7-A=HLA-DR,BV421-A=B220,APC-A=PI3K",
            "Time,FSC-A,SSC-B-H,AF-A,Zombie NIR-A=Live Dead,Spark Blue 550-A,BUV395-H=CD45RA",
            "Aurora",
            None,
        ),
        (
            "FL1-A=CD3 FITC-A,FL2-A=CD8 PE-A",
            "FS INT,SS PEAK,FL3-A=PC5.5-A,FL4-A=7-AAD,FL1-H=CD3 FITC-H,FSC-Width,FL5-A=KO525-A",
            "CytoFLEX",
            None,
        ),
    ],
    ids=["mass", "spectral", "conventional"],
)
def test_only_stained_markers_are_picked(fcs, markers, others, cytometer, transform):
    names = f"{others},{markers}".split(",")
    keywords = {"$CYT": cytometer or None, **{f"$P{n + 1}R": 2**22 for n in range(len(names))}}
    panel = cy.infer_panel(
        fcs((light if cytometer else counts)(len(names)), names, keywords=keywords)
    )
    picked = [entry.channel for entry in panel.entries if entry.analysed]
    assert picked == [name.partition("=")[0] for name in markers.split(",")]
    for found in panel.transforms.values():
        assert found == transform if transform else 230 < found.cofactor < 420
    assert all(entry.reason for entry in panel.entries)


def test_the_inferred_panel_of_a_barcoded_study_is_its_published_one(data_dir):
    panel, published = (
        cy.infer_panel(data_dir / "bcrxl"),
        cy.Panel.read(data_dir / "bcrxl/panel.csv"),
    )
    assert (panel.lineage, panel.functional) == (published.lineage, published.functional)


def test_raw_and_processed_files_are_told_apart(data_dir, saved):
    raw, processed = (data_dir / "mouse_flow" / f"{name}.fcs" for name in ("raw", "processed"))
    assert cy.infer_panel(raw).lineage == cy.infer_panel(processed).lineage
    assert not {"l/d", "Qdot 605-A"} & set(cy.infer_panel(raw).lineage)
    assert len(cy.infer_panel(raw).transforms) == 9
    assert not cy.infer_panel(processed).transforms
    assert cy.read_fcs(processed, panel=saved("marker\nCD3\n"))["CD3"].max() > 3.9
    with pytest.raises(ValueError, match="transform them again"):
        cy.read_fcs(processed, panel=saved("marker,cofactor\nCD3,150\n"))
    with pytest.raises(ValueError, match="'processed' are transformed already, and those of 'raw'"):
        open_cohort([raw, processed])


@pytest.mark.parametrize(
    ("values", "kind"),
    [(counts(3), Arcsinh), (light(3), Arcsinh), (np.arcsinh(counts(3) / 5), type(None))],
)
@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_tables_of_cells_get_the_same_inference(tmp_path, saved, values, kind, suffix):
    cells = pl.DataFrame(values.astype(np.float32), ["CD3", "CD4", "CD8"]).with_columns(
        sample=pl.format("00{}", pl.int_range(pl.len()) % 2),
        label=pl.lit("T"),
        cluster=1,
        UMAP1="CD3",
    )
    getattr(cells, f"write_{suffix}")(tmp_path / f"cells.{suffix}")
    sheet = saved("sample,group\n001,b\n000,a\n", "sheet.csv")
    cohort, panel = open_cohort(tmp_path / f"cells.{suffix}", samples=sheet)
    assert panel.lineage == ["CD3", "CD4", "CD8"]
    assert isinstance(panel.transforms.get("CD3"), kind)
    read = pickle.loads(pickle.dumps(cohort.files[0])).scan().collect(engine="streaming")
    assert_frame_equal(read["CD3", "sample", "label"], cells["CD3", "sample", "label"])
    assert (read["group"][:2].to_list(), cohort.events) == (["a", "b"], len(cells))


@pytest.mark.parametrize("repeats", [1, 20_000])
@pytest.mark.parametrize(
    ("head", "body", "encoding"),
    [
        ("CD3,FL1-A :: CD4,id\n", "1.5,200,007\n-3,4e2,é\n", "utf-8-sig"),
        ("My cells\r\n\r\nCD3;CD4;id;\r\n", "1,5; 200 ;007;\r\n;;;\r\n-3;400;é;\r\n", "cp1252"),
        ("CD3\tCD4\tid\n", '"r"\t1.5\t200\t007\n"s"\t-3\t400\té\n', "utf-16"),
        (",CD3,CD4,id\n", "0,1.5,200,007\n\n1,-3,400,é\n", "utf-8"),
    ],
    ids=["FlowJo", "Excel", "R", "pandas"],
)
def test_a_csv_of_cells_reads_however_it_was_saved(saved, head, body, encoding, repeats):
    cells = open_cohort(saved(head + body * repeats, encoding=encoding))[0].read()
    assert cells.columns == ["CD3", "CD4", "id", *["row_name"] * ('"r"' in body), "sample"]
    rows = cells.drop("row_name", strict=False).rows()
    assert rows == [(1.5, 200, "007", "table"), (-3, 400, "é", "table")] * repeats


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("CD3,CD4\n1,2\n3,4\n5,oops\n", "'CD4' holds 'oops'"),
        ('CD3,CD4\n"1,234",2\n3,4\n', "thousands or decimals"),
        ("1.5,2\n3,4\n", "must name the columns"),
        ("CD3,CD4\n1,2\n3,4,5\n6,7\n", "row 3"),
        pytest.param("CD3,CD4\n" + "1,2\n" * 70_000 + "3,4,5\n", "more values", id="late"),
    ],
)
def test_a_broken_csv_of_cells_is_refused(saved, text, message):
    with pytest.raises(ValueError, match=message):
        open_cohort(saved(text))


def test_a_partly_transformed_file_is_not_compensated_or_transformed_blindly(fcs, saved):
    names, values = ["FSC-A", "A=CD3", "B=CD4", "C=CD8", "D=CD19"], light(5)
    values[:, 1:4] = np.arcsinh(values[:, 1:4] / 150)
    path = fcs(values, names, keywords=spill(list("ABCD"), np.eye(4) + 0.1))
    assert_allclose(cy.read_fcs(path).drop("sample"), values, rtol=1e-6)
    with pytest.raises(cy.PanelError, match=r"line 6 \(CD19\).*look transformed already"):
        cy.infer_panel(path)
    cells = cy.read_fcs(
        path, panel=saved("marker,transform,cofactor\nCD3,none,\nCD19,arcsinh,150\n")
    )
    assert_allclose(cells["CD19"], np.arcsinh(values[:, 4] / 150), rtol=1e-6)


def test_a_folder_of_csv_files_may_hold_its_sheet(saved, tmp_path):
    for name in "ab":
        saved("CD3,CD4\n1,200\n300,0\n", f"{name}.csv")
    cohort, _ = open_cohort(tmp_path, samples=saved("file,group\na.csv,x\nb.csv,y\n"))
    assert cohort.samples.rows() == [("a", "x"), ("b", "y")]


EVENTS = pl.DataFrame(
    {
        "FSC-A": [10.0, 10, 10, np.nan],
        "FSC-H": [10, 5, 11, 10],
        "l/d": [1, 600, None, -5],
        "a < b or c": [1, 2, 3, 4],
        "batch": ["007", "7", None, "007"],
        "at_limit": [False, True, False, False],
    }
)


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("fsc a > 5", [0, 1, 2]),
        ("0.8 < FSC-H/FSC-A <= 1.1", [0, 2]),
        ("L/D<5e2 and FSC-H >= 10", [0, 3]),
        ("l/d / FSC-A > 1 or l/d < -1", [1, 3]),
        ("FSC-H < FSC-A", [1]),
        ("'a < b or c' != 2 & not at_limit", [0, 2, 3]),
        ("batch != 007", [1, 2]),
    ],
)
def test_conditions(text, kept):
    assert EVENTS.with_row_index().filter(condition(text, EVENTS.schema))["index"].to_list() == kept


@pytest.mark.parametrize(
    "text",
    ["", "FSC-A", "FSC-B > 1", "FSC-A >", "1 < 2", "FSC-A > 1,000", "batch < 3", "exit() > 0"],
)
def test_a_bad_condition_is_quoted(text):
    with pytest.raises(ValueError, match="Cannot use the condition"):
        condition(text, EVENTS.schema)


def test_a_condition_may_name_the_channel(fcs):
    cohort, _ = open_cohort(fcs([[1, 50], [9, 60]], ["Ir191Di=DNA1", "Nd142Di=CD19"]))
    assert cohort.read().filter(condition("Ir191Di > 5", cohort))["CD19"].to_list() == [60]


def test_markers_that_look_like_something_else_are_kept(fcs):
    kept = ["DAPI-A=CD45", "FL1-A=B7-1", "FL2-A=Platelet", "FL3-A=Lin", "FL4-A=Clusterin"]
    values = np.random.default_rng(0).lognormal(6, 1, (50, 6))
    panel = cy.infer_panel(fcs(values, [*kept, "PI-A=Viability"]))
    assert panel.lineage == [name.partition("=")[2] for name in kept]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("marker,arcsinh cofactor\nCD3,5", "meant as 'cofactor'"),
        ("marker,type\nCD3,lineage\npS6,state", "meant as 'class'"),
        ("marker,scale\nCD3,logicle", "meant as 'transform'"),
        ("channel,marker\nFL1-A,sample", "names the files"),
    ],
)
def test_a_panel_column_under_another_name_is_not_passed_over(saved, text, message):
    with pytest.raises(ValueError, match=message):
        cy.io.Panel.read(saved(text))


def test_signs_in_a_condition_are_not_taken_for_part_of_a_name(fcs, saved):
    cells = pl.DataFrame({"CD4": [1.0, 50], "CD45": [50.0, 1], "at_limit": [True, False]})
    for text in ("!at_limit", "CD4/5 > 2"):
        assert cells.filter(cy.io.condition(text, cells.schema))["CD4"].to_list() == [50]
    for text in ("CD4*5 > 2", "-CD4 > 2", "(CD4 > 2 or CD4 > CD45) and CD4 < 9"):
        with pytest.raises(ValueError, match="no brackets, and no arithmetic"):
            cy.io.condition(text, cells.schema)
    sheet = saved("file,batch\na,Pilot")
    cohort, _ = cy.io.open_cohort(fcs([100, 200], ["CD4"]), samples=sheet)
    with pytest.raises(ValueError, match="never 'pilot', but it is 'Pilot'"):
        cy.io.condition("batch != pilot", cohort)
