from contextlib import nullcontext
from datetime import datetime
from zoneinfo import ZoneInfo

import openpyxl
import pytest

from plantwatch.config.bindings import Binding
from plantwatch.connectors.lab.file import read_lab_file
from plantwatch.engine.settings import Signal
from plantwatch.values.errors import UserError
from plantwatch.values.times import HOUR, format_time

CARBON = Binding("unit1", "carbon", Signal(unit="%", range=(0, 30)))
RIGHT = [("2026-03-02T07:00:00Z", 1.25), ("2026-03-13T19:00:00Z", 2.0)]


@pytest.fixture
def read(tmp_path):
    def read(text, wanted=(CARBON,), encoding="utf-8", **options):
        (tmp_path / "lab.csv").write_text(text, encoding)
        return read_lab_file(tmp_path / "lab.csv", wanted, **{"lab_delay": HOUR, **options})

    return read


def values(file):
    return [(format_time(each.sample_time), each.value) for each in file.results]


@pytest.mark.parametrize(
    "text",
    [
        "sample_time,carbon\n2026-03-02T07:00:00Z,1.25\n2026-03-13T20:00+01:00,2\n",
        "\ufeffsep=;\r\nSample Time;Carbon (%);\r\n02.03.2026 07:00;1,250;\r\n;;\r\n13.03.2026 19:00;2;\r\n",
        'Fly ash, unit 1\n\nDate, Time, Carbon\n3/2/26, 7:00 AM, "1,25"\n3/13/26, 7:00 PM, 2 %\nTotal,,3.25\n',
        "time\tvalue\tnote\n,%,\n2 Mar 2026 07:00\t125E-2\t\nMarch 13, 2026 19:00 UTC\t\uff12\tok\n",
        "timestamp,carbon\n1772434800,1.25\n1773428400000,2.0",
        "sampled,carbon [ppm]\n46083.2916666667,12500\n46094.7916666667,20000\n",
        "sample_time,asset,signal,value\n2026/03/02 07:00,unit1,carbon,1.25\n2026/03/02 07:00,unit2,carbon,9\n"
        "2026/03/13 19:00,Unit1,Carbon,2\n2026/03/13 19:00,unit1,ash,24\n",
    ],
)
def test_files_as_people_save_them_give_the_same_results(read, text):
    assert values(read(text)) == [(time, pytest.approx(value)) for time, value in RIGHT]


def test_utf_16(read):
    assert values(read("time\tcarbon\n2026-03-02 07:00\t1.25\n2026-03-13 19:00\t2\n", encoding="utf-16")) == RIGHT


def test_a_workbook_with_its_table_on_a_later_sheet(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Date", "of this report"])
    sheet = book.create_sheet()
    sheet.append(["Date", "Time", "Carbon"])
    for moment, value in (datetime(2026, 3, 2, 7), 1.25), (datetime(2026, 3, 13, 19), 2):
        sheet.append([moment.date(), moment.time(), value])
    book.save(tmp_path / "lab.xlsx")
    assert values(read_lab_file(tmp_path / "lab.xlsx", [CARBON], lab_delay=0)) == RIGHT


def test_reports_come_in_the_order_that_they_became_known(read):
    file = read(
        "sample_time,reported_time,carbon,ash\n"
        "2026-03-02T07:00Z,2026-03-04T00:00Z,withdrawn,\n"
        "2026-03-02T07:00Z,2026-03-03T00:00Z,,24\n"  # says nothing of the carbon
        "2026-03-02T07:00Z,2026-03-02T12:00Z,1.2,23\n"
        "2026-03-05T07:00Z,,,\n",  # still at the lab
        lab_delay=None,
    )
    assert [(format_time(each.reported_time)[5:13], each.value) for each in file.results] == [
        ("03-02T12", 1.2),
        ("03-04T00", None),
    ]
    assert not file.notices


@pytest.mark.parametrize(
    ("row", "notice"),
    [
        ("2026-03-03T07:00Z,<0.1", '"<0.1" is not a number'),
        ("2026-03-03T07:00Z,1.2.3", "is not a number"),
        ("2026-03-03T07:00Z,1.2 kg", 'unit "kg" cannot be converted'),
        ("2026-03-03T07:00Z,120", "outside the signal's range"),
        ("2026-03-03T07:00Z,1,5", "has more cells than the header"),
        ("2026-02-30T07:00Z,1.5", "is not a time"),
        ("2025-10-26 02:30,1.5", "change of the clocks"),
    ],
)
def test_a_bad_row_is_named_and_the_rest_are_read(read, row, notice):
    file = read(f"sample_time,carbon\n2026-03-02 08:00,1.25\n{row}\n", timezone=ZoneInfo("Europe/Berlin"))
    assert values(file) == RIGHT[:1]
    assert len(file.notices) == 1
    assert "line 3" in file.notices[0]
    assert notice in file.notices[0]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("sample_time,carbon\n2026-03-02T07:00Z,1\n", {"lab_delay": None}, "lab_delay"),
        ("sample_time,carbon\n02/03/2026 07:00,1\n", {}, 'line 2 .* set "day_first"'),
        ("sample_time,carbon\n13/03/2026,1\n03/14/2026,1\n", {}, "line 2 has the day first"),
        ('sample_time,carbon\n2026-03-02,"1,250"\n', {}, "decimal or a thousands comma"),
        ("sample_time,carbon\n2026-03-02 07:00,1\n", {"live": True}, "has no time zone"),
        ("sample_time,carbn\n2026-03-02,1\n", {}, 'did you mean "carbn"'),
        ("sample_time,carbon,Carbon\n2026-03-02,1,2\n", {}, "two columns"),
        ("sample_time,carbon\n", {}, "holds no result"),
        ("", {}, "has no header row"),
        ("time,carbon\n2026-03-02,1\n", {"wanted": [CARBON, CARBON._replace(asset="unit2")]}, 'add "asset"'),
    ],
)
def test_what_cannot_be_told_is_refused(read, text, options, message):
    with pytest.raises(UserError, match=rf"lab\.csv: .*{message}"):
        read(text, **options)


def test_two_signals_may_read_one_column(read):
    in_ppm = Binding("unit1", "unburnt", Signal(unit="ppm", column="carbon"))
    file = read("sample_time,carbon (%)\n2026-03-02T07:00Z,1.25\n", wanted=[CARBON, in_ppm])
    assert {each.signal: each.value for each in file.results} == pytest.approx({"carbon": 1.25, "unburnt": 12_500})


def test_times_without_a_zone_are_utc_with_a_notice(read):
    file = read("sample_time,carbon\n02/03/2026 07:00,1.25\n", day_first=True)
    assert values(file) == RIGHT[:1]
    assert "taken as UTC" in file.notices[0]


@pytest.mark.parametrize(("unit", "same"), [("mmol/L", False), ("meq/l", False), ("mg/l", True), ("ppm CaCO3", True)])
def test_a_concentration_that_cannot_be_converted_must_be_the_signals(read, unit, same):
    calcium = Binding("unit1", "calcium", Signal(unit="mg/L as CaCO3"))
    with nullcontext() if same else pytest.raises(UserError, match="make the two agree"):
        assert read(f"time,calcium [{unit}]\n2026-03-02T07:00Z,5\n", [calcium]).results[0].value == 5
