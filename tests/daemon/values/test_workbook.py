import struct
import zipfile

import openpyxl
import pytest

from plantwatch.values.errors import UserError
from plantwatch.values.table import read_table
from plantwatch.values.workbook import open_workbook
from plantwatch_export.history import read_history


def workbook(path, stray, value="x"):
    book = openpyxl.Workbook()
    for row in ("time", "a"), ("2026-03-02T07:00Z", 1), ("2026-03-02T08:00Z", 2):
        book.active.append(row)
    book.active[stray] = value
    book.active[stray].number_format = "0.0"
    book.save(path)
    return path


def packed(path, name, part):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as file:
        file.writestr(name, part)
    return path


@pytest.mark.parametrize("read", [read_history, lambda path: read_table(path, len)])
@pytest.mark.parametrize(
    ("cell", "told"), [("T1048576", "1,048,576 and column T;"), ("XFD6000", "6,000 and column XFD")]
)
def test_a_stray_cell_in_a_far_corner_is_refused_and_named(tmp_path, read, cell, told):
    with pytest.raises(UserError, match=told):
        read(workbook(tmp_path / "lab.xlsx", cell))


def test_a_far_cell_that_only_has_a_format_does_no_harm(tmp_path):
    assert len(read_table(workbook(tmp_path / "lab.xlsx", "XFD6000", None), len).rows) == 2


def test_the_other_forms_of_workbook(tmp_path):
    ods = (
        '<table:table table:name="a"><table:table-row table:number-rows-repeated="65535"><table:table-cell/>'
        '</table:table-row><table:table-row><table:table-cell table:number-columns-repeated="255"/>'
        '<table:table-cell office:value-type="string"/></table:table-row></table:table>'
    )
    xlsb = b"\x81\x01\x00\x94\x01\x10" + struct.pack("<4I", 0, 65535, 0, 255)
    (xls := tmp_path / "a.xls").write_bytes(struct.pack("<HHIIHHH", 0x200, 14, 0, 65536, 0, 256, 0))
    for path in (
        packed(tmp_path / "a.ods", "content.xml", ods),
        packed(tmp_path / "a.xlsb", "xl/worksheets/sheet1.bin", xlsb),
        xls,
    ):
        with pytest.raises(UserError, match="row 65,536 and column IV"):
            open_workbook(path)


def test_a_small_file_that_unpacks_to_a_large_one_is_refused(tmp_path):
    with pytest.raises(UserError, match="unpacks to more than 1 MB"):
        open_workbook(packed(tmp_path / "a.xlsx", "a.xml", bytes(2 << 20)), 1)
