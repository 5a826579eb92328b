"""Marker tables as people keep them in workbooks."""

import openpyxl
import pytest

from cytarium.mondrian.table import read_marker_table

HEADER, ROWS = ["type", "CD3", "CD19"], [["T", 1, -1], ["B", -1, 1]]


@pytest.fixture
def types_in(tmp_path):
    def read(*sheets):
        book = openpyxl.Workbook(write_only=True)
        for rows in sheets:
            sheet = book.create_sheet()
            for row in rows:
                sheet.append(row)
        book.save(tmp_path / "table.xlsx")
        return read_marker_table(tmp_path / "table.xlsx", HEADER[1:]).types

    return read


@pytest.mark.parametrize(
    "before",
    [
        [["Author", "A. N."], ["Version", 1], ["Tissue", "blood"]],
        [["marker", "dye", "clone"], ["CD3", "PE", "UCHT1"], ["CD19", "APC", "HIB19"]],
    ],
)
def test_the_worksheet_of_signs_is_found(types_in, before):
    assert types_in(before, [HEADER, *ROWS]) == ("T", "B")


@pytest.mark.parametrize("sums", [[0, 0], [1, 1], [7, -3]])
def test_a_total_is_no_cell_type(types_in, sums):
    assert types_in([HEADER, *ROWS, ["Total", *sums]]) == ("T", "B")


def test_an_empty_column_of_names_is_called_that(types_in):
    with pytest.raises(ValueError, match="'type', is empty"):
        types_in([HEADER, *([None, *row[1:]] for row in ROWS)])
