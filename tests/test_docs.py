"""The manual's links lead somewhere, and the README's example runs."""

import re
from pathlib import Path

import pytest

import cytarium as cy

ROOT = Path(__file__).parents[1]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize(
    "page", sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]), ids=lambda p: p.name
)
def test_links_resolve(page):
    for path, anchor in re.findall(
        r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text(encoding="utf-8")
    ):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_finds_the_planted_difference(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cells = cy.datasets.simulate(40_000, raw=True)
    cy.write_fcs(cells.drop("patient", "condition", "label"), "data", by="sample")
    cells.select("sample", "patient", "condition").unique().write_csv("samples.csv")
    cy.datasets.marker_table(16).write_csv("table.csv")

    names = {}
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    exec(re.search(r"```python\n(.*?)```", readme, re.DOTALL)[1], names)
    nk = names["tests"].filter(cell_type="NK").row(0, named=True)
    assert nk["p_adjusted"] < 0.05
    assert nk["log2_fold_change"] > 0.5
    assert Path("differences.png").exists()
