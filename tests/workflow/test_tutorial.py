import re
import shutil
from pathlib import Path

import polars as pl
import pytest


@pytest.mark.filterwarnings("ignore::cytarium.FcsWarning")
def test_the_tutorial_finds_that_stimulation_raises_ps6_in_b_cells(data_dir, tmp_path, monkeypatch):
    text = (Path(__file__).parents[2] / "docs" / "tutorial.md").read_text("utf-8")
    blocks = re.findall(r"^```(\w+)\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    shutil.copytree(data_dir / "bcrxl", tmp_path / "bcrxl", copy_function=shutil.copyfile)
    (tmp_path / "lineages.csv").write_text(next(b for _, b in blocks if b.startswith("cell_type")))
    monkeypatch.chdir(tmp_path)
    names = {}
    exec("\n".join(block for language, block in blocks if language == "python"), names)

    assert (len(names["panel"].lineage), len(names["panel"].functional)) == (10, 14)
    assert names["strongest"]["cell_type", "marker"].row(0) == ("B cells", "pS6")
    b_cells = names["cells"].filter(cell_type="B cells")
    donors = b_cells.pivot("condition", index="patient", values="pS6", aggregate_function="median")
    assert (donors["BCR-XL"] > donors["Reference"] + 1).sum() == 8
    assert names["results"].cells.collect()["cell_type"].equals(names["cells"]["cell_type"])
    first = re.search(r"<li>(.*?)</strong>", names["results"].report.read_text("utf-8"))[1]
    assert re.sub("<.*?>", "", first) == "pS6 is higher in B cells"
    assert names["later"].select(pl.col("sample").n_unique()).item() == 2
