import pytest
from fcs_builder import write


@pytest.fixture
def fcs(tmp_path):
    """Writes an FCS file in a scratch folder."""

    def build(values, names, file="a.fcs", **options):
        return write(tmp_path / file, values, names, **options)

    return build


@pytest.fixture
def saved(tmp_path):
    """Writes a text file in a scratch folder."""

    def save(text, file="table.csv", encoding="utf-8"):
        (tmp_path / file).write_bytes(text.encode(encoding))
        return tmp_path / file

    return save
