"""Which columns an inferred panel takes for markers, and when it stops."""

import pickle

import numpy as np
import polars as pl
import pytest
from fcs_builder import spill, stained

import cytarium as cy
from cytarium.io import open_cohort

pytestmark = pytest.mark.filterwarnings("ignore::cytarium.FcsWarning")
MARKERS = ["CD3", "CD4", "Foo"]


def light(channels):
    return stained(600, np.eye(channels))[0]


def counts(channels, scale=4):
    rng = np.random.default_rng(0)
    return rng.lognormal(scale, 1, (600, channels)) * (rng.random((600, channels)) < 0.5)


def used(panel):
    return [entry.channel for entry in panel.entries if entry.analysed]


@pytest.fixture
def table(tmp_path):
    """Writes a CSV file of three markers and further columns."""

    def write(file="cells.csv", values=None, **columns):
        cells = pl.DataFrame(light(3) if values is None else values, MARKERS)
        cells.with_columns(**columns).write_csv(tmp_path / file)
        return tmp_path / file

    return write


@pytest.mark.parametrize(
    ("markers", "others"),
    [
        ("FITC-A,PE-A,APC-A,Brilliant Violet 605-A,Unheard Of 9-A,7-AAD-A", "FSC-A,Zombie NIR-A"),
        ("FL1,FL2,FL3", "FSC,SSC,FSCW,FSCA,FL1W"),
        ("FL1-A=FITC-A,FL2-A=Brilliant Violet 605-A,FL3-A=GFP-A", "FSC-A,FL1-H=FITC-H"),
        ("FITC-A=CD3 : FITC - Area,PE-A=Foo : PE - Area", "[AF color 1]-A=[AF color 1] - Area"),
        ("CD3 - Area,CD4 - Area", "[AF color 1] - Area,[AF color] - Area,FSC - Height"),
        ("FITC-A=CD3,AF647-A=CD4", "V525-A=AViD,DAPI-A,Unheard Of-A,AF-A"),
        ("DAPI-A=Siglec-F,Aqua-A=Ki-67,PI-A=Foo,7-AAD-A=Bar", "Hoechst-A,B1-A=DAPI,B2-A=Dump"),
        ("FL2-H=CD45 PE,FL1-H=CD15 FITC", "FL2-A,FL3-H"),
        ("FITC-A=CD3,PE-A=CD4", "FITC-H=CD3,FITC-W=CD3"),
        ("Siglec-H,HLA-A,Granzyme A,CD3", "Orig_Row_Number,PE-A"),
        ("Nd142Di=CD19,Nd143Di=CD45RA", "Y89Di=CD45_89,Cd111Di=CD45_111"),
        ("In115Di=CD45,Nd142Di=Label 3", "Y89Di=CD45_89,Cd111Di=CD45_111,BCKG190Di"),
        ("Intensity_MC_Ch02,Intensity_M03_Ch03", "Object Number,Area_M01,Contrast_M01_Ch01"),
        ("x,y,z", "Time"),
        ("CD3,Foo", "x,y"),
        ("CD45,CD45_2,CD3", "CD45_89,CD45_111"),
        ("Foo(Nd142)Di,Bar(Nd143)Di", "Ce140Di"),
    ],
)
def test_markers_are_told_from_other_channels(fcs, markers, others):
    names = f"{others},{markers}".split(",")
    panel = cy.infer_panel(fcs(light(len(names)), names))
    assert used(panel) == [name.partition("=")[0] for name in markers.split(",")]


def test_public_files(data_dir):
    assert len(cy.infer_panel(data_dir / "acquisition/111.fcs").lineage) == 18
    assert "CD45 PE" in cy.infer_panel(data_dir / "acquisition/flowCut_1.fcs").lineage
    panel = cy.infer_panel(data_dir / "cytonorm")
    assert {"STAT1", "STAT3", "S6", "ERK", "CREB"} <= set(panel.functional)
    assert {"CD3", "Tbet", "FoxP3", "CCR7"} <= set(panel.lineage)
    with pytest.raises(cy.PanelError, match="not unmixed"):
        cy.infer_panel(data_dir / "acquisition/aurora_raw.fcs")


def test_keywords_outrank_names(fcs):
    names = ["P1", "P2", "P3", "Unheard Of", "FL1-A", "Phase 2", "Blob"]
    keywords = {"$P1TYPE": "Forward Scatter", "$P2TYPE": "Time", "$P3FEATURE": "Blobness"}
    keywords |= {"$P5TYPE": "Raw Fluorescence", **spill(names[4:], np.eye(3))}
    assert used(cy.infer_panel(fcs(light(7), names, keywords=keywords))) == names[4:]


@pytest.mark.parametrize("listed", [True, False])
def test_a_facsdiscover_gives_its_unmixed_channels(fcs, listed):
    dyes = ["BUV395-A", "FITC-A", "PE-A", "APC-A", "Unheard Of-A"]
    markers = ["CD3-A", "CD4-A", "CD8-A", "CD19-A", "Foo-A"]
    detectors = [f"{laser}{n} ({400 + n})" for laser in ("UV", "V", "B") for n in range(1, 27)]
    names = [f"{detector}-{measure}" for detector in detectors for measure in "AHWT"]
    names += ["SpectralEventWidth", "DeltaTime0", "Gates", "Size (FSC)", "LightLoss (Imaging)-A"]
    names = [f"{name}={name}" for name in names] + list(map("{}={}".format, dyes, markers))
    keywords = {"BDSPECTRAL UNMIXED": ",".join(dyes)} if listed else {"$CYT": "FACSDiscover S8"}
    assert cy.infer_panel(fcs(light(len(names)), names, keywords=keywords)).lineage == markers


@pytest.mark.parametrize(
    ("names", "keywords"),
    [
        (["V1-A", "V2-A", "B1-A"], {f"$P{n}TYPE": "Raw_Fluorescence" for n in (1, 2, 3)}),
        (["405CH1-A", "405CH2-A", "488CH4-A"], {"$CYT": "ID7000"}),
        ([f"{laser}{n}-A" for laser in "VB" for n in range(1, 15)], {}),
    ],
)
def test_raw_spectra_are_used_only_if_asked_for(fcs, saved, names, keywords):
    path = fcs(light(len(names)), names, keywords=keywords)
    with pytest.raises(cy.PanelError, match=r"Check lines 2 .* not unmixed") as stop:
        cy.infer_panel(path)
    assert open_cohort(path, panel=pickle.loads(pickle.dumps(stop.value)).panel)[1].lineage == names
    assert open_cohort(path, panel=saved(f"channel\n{names[0]}\n"))[1].lineage == names[:1]
    assert used(open_cohort(path, markers=names[:2])[1]) == names[:2]


def test_a_run_that_cannot_settle_the_panel_writes_it(fcs, tmp_path):
    path, out = fcs(light(3), ["FL1=FITC", "FL2=PE", "FL3=Unheard Of"]), tmp_path / "out"
    for file in ("panel_to_check.csv", "panel_to_check_2.csv"):
        with pytest.raises(ValueError, match=rf"lines 2 \(FITC\), 3 \(PE\).*{file}"):
            cy.run(path, out)
    assert len(list(out.iterdir())) == 2
    assert "CHECK" in (out / file).read_text("utf-8").splitlines()[1]
    assert len(open_cohort(path, panel=out / file)[1].lineage) == 3


def test_columns_of_the_design_are_not_markers(table):
    row = pl.int_range(pl.len())
    sample = row // 15
    many = table(sample=sample, dose=sample * 0.37, timepoint=sample % 3, weight=sample**0.5)
    files = [table(f"{n}.csv", counts(3).round(), dose=n / 4, timepoint=n) for n in range(4)]
    for paths in (many, files):
        cohort, panel = open_cohort(paths)
        assert used(panel) == MARKERS
        assert {"dose", "timepoint"} <= set(cohort.schema)


def test_a_column_of_the_design_groups_a_run(table, tmp_path):
    sample = pl.int_range(pl.len()) % 8
    path = table(sample=sample, dose=sample // 4 * 0.5)
    cy.run(path, tmp_path / "out", group="dose", levels=(0, 0.5), grid=(3, 3), clusters=2)
    assert len(pl.read_csv(tmp_path / "out/cluster_tests.csv")) == 2
    assert cy.Panel.read(tmp_path / "out/panel.csv").lineage == MARKERS


def test_a_panel_fits_a_later_file_without_the_barcodes(fcs):
    names = ["In115Di=CD45", "Nd142Di=CD19", "Y89Di=CD45_89", "Cd111Di=CD45_111"]
    panel = cy.infer_panel(fcs(counts(4), names))
    later = cy.read_fcs(fcs(counts(2), names[:2], "b.fcs"), panel=panel)
    assert later.columns == ["CD45", "CD19", "sample"]


def test_counters_and_flags_are_not_markers(table):
    row = pl.int_range(pl.len())
    omiq = table(OmiqFileIndex=row // 150, Orig_Row_Number=row % 150)
    unknown = table("b.csv", nr=(row % 150).shuffle(0), ticks=row * 0.3, ok=(row % 2) / 2)
    assert used(cy.infer_panel(omiq)) == used(cy.infer_panel(unknown)) == MARKERS


@pytest.mark.parametrize("heading", ["{} :: {}", "{}___{}"], ids=["FlowJo", "OMIQ"])
def test_exported_headings_name_channel_and_marker(tmp_path, heading):
    names = ["FSC-A", heading.format("PE-A", "CD3"), heading.format("DAPI-A", "Foo"), "APC-A"]
    pl.DataFrame(light(4), names).write_csv(tmp_path / "a.csv")
    assert cy.infer_panel(tmp_path / "a.csv").lineage == ["CD3", "Foo"]


@pytest.mark.parametrize("copy", ["{}_asinh", "{}_asinh_cf5", "squeezed {}"])
def test_a_copy_on_another_scale_is_left_out(table, copy):
    path = table(**{copy.format(m): (pl.col(m) / 150).arcsinh() for m in MARKERS})
    panel = cy.infer_panel(path)
    assert used(panel) == list(panel.transforms) == MARKERS


def test_copies_that_are_asked_for_are_not_transformed_again(table):
    copies = {f"{m}_asinh": (pl.col(m) / 150).arcsinh() for m in MARKERS}
    panel = open_cohort(table(**copies), markers=list(copies))[1]
    assert (panel.lineage, list(panel.transforms)) == (list(copies), MARKERS)
    with pytest.raises(cy.PanelError, match=r"line 8 \(CD3_asinh_aligned\)"):
        cy.infer_panel(table(**copies, CD3_asinh_aligned=copies["CD3_asinh"] + 0.1))


def test_small_imaging_counts_take_the_cofactor_that_is_given(table, saved):
    small = np.minimum(counts(3, scale=0), 14)
    shapes = {"area": pl.col("CD3") * 9 + 30, "centroid-0": pl.col("CD4").shuffle(0) * 70}
    plain, imaged = table(values=small), table("b.csv", small, **shapes)
    for path in (plain, imaged):
        for panel in (
            open_cohort(path, cofactor=1)[1],
            cy.infer_panel(path, panel=saved("marker,cofactor\nCD3,1\nCD4,1\nFoo,1\n")),
        ):
            assert {m: t.cofactor for m, t in panel.transforms.items()} == dict.fromkeys(MARKERS, 1)
    with pytest.raises(cy.PanelError, match="raw counts, or transformed already"):
        cy.infer_panel(imaged)
    with pytest.raises(ValueError, match="transform them again"):
        open_cohort(plain, cofactor=5)
    both = [plain, table("d.csv", small * 9)]
    assert len(open_cohort(both, cofactor=1)[1].transforms) == 3
    bright = cy.infer_panel(table("c.csv", small * [1, 1, 9], **shapes))
    assert [transform.cofactor for transform in bright.transforms.values()] == [1, 1, 1]
