"""FlowKit, given exported gates and the original files, must put the same cells in each gate."""

import flowkit
import numpy as np
import polars as pl
import pytest
from fcs_builder import spill, stained
from numpy.testing import assert_array_equal

import cytarium as cy
from cytarium.io.gatingml import Document
from cytarium.io.panel.model import Entry
from cytarium.mondrian import Cut, Leaf, Tree
from cytarium.transforms import Arcsinh, Logicle

pytestmark = pytest.mark.filterwarnings("ignore")
DETECTORS, NAMES = ["FL1-A", "FL2-A"], ["FL1-A=CD3", "FL2-A=CD19"]
MATRIX = np.array([[1, 0.2], [0.1, 1]])
TABLE = pl.DataFrame({"type": ["T <&> cells", "root"], "CD3": [1, -1], "CD19": [-1, 1]})


def assert_same_cells(xml, file, types, gates):
    """`gates` maps each of `types`, which has one per cell, to the id of its gate."""
    sample = flowkit.Sample(file, ignore_offset_error=True)
    results = flowkit.parse_gating_xml(str(xml)).gate_sample(sample)
    for name in types.unique():
        assert_array_equal(results.get_gate_membership(gates[name]), types.eq_missing(name))


def ids(report):
    return dict(report.select("cell_type", "gate").rows())


@pytest.mark.parametrize(
    "how", [{"cofactor": 150}, {"cofactor": {"CD3": 100, "CD19": 300}}, {"transform": Logicle(w=1)}]
)
def test_compensation_and_transforms_travel_with_the_gates(fcs, tmp_path, how):
    file = fcs(stained(3000, MATRIX)[1], NAMES, keywords=spill(DETECTORS, MATRIX))
    cells, markers = cy.read_fcs(file), ["CD3", "CD19"]
    cells = (
        cy.arcsinh(cells, markers, **how) if "cofactor" in how else cy.logicle(cells, markers, w=1)
    )
    gates = cy.Mondrian.fit(cells, TABLE)
    report = gates.to_gatingml(tmp_path / "gates.xml", file, **how)
    assert report.drop("gate").equals(gates.agreement(cells))
    assert report["agreement"].min() > 0.9
    types = gates.tree().predict(cells)["cell_type"]
    assert_same_cells(tmp_path / "gates.xml", file, types, ids(report))
    with pytest.raises(ValueError, match="another scale"):
        gates.to_gatingml(tmp_path / "forgot the transform.xml", file)
    assert not (tmp_path / "forgot the transform.xml").exists()


def test_a_cohort_whose_files_have_their_own_matrices(fcs, tmp_path):
    matrices = {"a": MATRIX, "b": MATRIX.T}
    files = {
        name: fcs(stained(2000, m)[1] * gain, NAMES, f"{name}.fcs", keywords=spill(DETECTORS, m))
        for gain, (name, m) in enumerate(matrices.items(), 1)
    }
    panel, xml = cy.infer_panel(tmp_path), tmp_path / "gates.xml"
    cells = cy.read_fcs(tmp_path, panel=panel)
    gates = cy.Mondrian.fit(cells, TABLE, by="sample")
    for sample in (None, "b"):
        report = gates.to_gatingml(xml, tmp_path, panel=panel, sample=sample)
        for name in [sample] if sample else files:
            types = gates.tree(sample).predict(cells.filter(sample=name))["cell_type"]
            assert_same_cells(xml, files[name], types, ids(report))


@pytest.mark.parametrize("transform", [Arcsinh(5), Logicle(), None])
def test_cells_that_lie_exactly_on_a_cut(fcs, tmp_path, transform):
    file = fcs(np.arange(-20, 20), ["A"])
    panel = cy.Panel((Entry("A", "A", "lineage", transform),))
    cohort, panel = cy.io.open_cohort(file, panel=panel)
    cells, node = panel.apply(cohort.read()), Leaf("last")
    for index, value in list(enumerate(cells["A"]))[:0:-1]:
        node = Cut("A", value, Leaf(f"type {index % 3}"), node)
    document = Document(cohort.files, panel.transforms)
    gates = document.add_tree((path, leaf.cell_type) for path, leaf in Tree(node).leaves())
    document.write(tmp_path / "gates.xml")
    assert_same_cells(tmp_path / "gates.xml", file, Tree(node).predict(cells)["cell_type"], gates)


@pytest.mark.parametrize("name", ["raw", "processed"])
def test_a_real_file(data_dir, tmp_path, name):
    file, xml = data_dir / "mouse_flow" / f"{name}.fcs", tmp_path / "gates.xml"
    panel = cy.infer_panel(file)
    cells = cy.read_fcs(file, panel=panel)
    gates = cy.Mondrian.fit(cells, data_dir / "mouse_flow" / "table.csv")
    report = gates.to_gatingml(xml, file, panel=panel)
    assert_same_cells(xml, file, gates.tree().predict(cells)["cell_type"], ids(report))


def test_a_parents_gate_holds_its_subsets(fcs, tmp_path):
    file = fcs(stained(3000, MATRIX)[1], NAMES, keywords=spill(DETECTORS, MATRIX))
    cells = cy.arcsinh(cy.read_fcs(file), ["CD3", "CD19"], cofactor=150)
    table = pl.DataFrame(
        [("T", None, 1, None), ("lone", "T", None, -1), ("rest", None, -1, None)],
        ["type", "parent", "CD3", "CD19"],
        orient="row",
    )
    gates = cy.Mondrian.fit(cells, table)
    report = gates.to_gatingml(tmp_path / "gates.xml", file, cofactor=150)
    types = gates.tree().predict(cells)["cell_type"]
    assert (types == "lone").any()
    assert_same_cells(tmp_path / "gates.xml", file, types.replace("lone", "T"), ids(report))
