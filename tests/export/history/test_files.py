"""Files as people save them give the same samples as a clean one, or a message."""

import datetime as dt

import numpy as np
import openpyxl
import pandas as pd
import pytest

from plantwatch.values.errors import UserError
from plantwatch_export.history import ReadOptions, parse_times, read_history, read_runs, read_table

T0 = pd.Timestamp("2024-03-14T10:00Z").value
MINUTE = 60 * 10**9
CLEAN = "time,flow,temp\n2024-03-14 10:00,1234.5,-3.5\n2024-03-14 10:01,998,20.125\n2024-03-14 10:02,1001.25,22\n"
HEADER, *ROWS = CLEAN.splitlines(keepends=True)
BODY = "".join(ROWS)
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def samples(tag):
    """As (minutes after T0, value or None if bad)."""
    return [((t - T0) / MINUTE, None if np.isnan(v) else v) for t, v in zip(tag.time, tag.value, strict=True)]


def says(history, text):
    return any(text in notice for notice in history.notices)


SAME = {
    "clean": CLEAN,
    "windows": ("\ufeff" + CLEAN.replace("\n", "\r\n")),
    "old mac": CLEAN.replace("\n", "\r"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "pipes": CLEAN.replace(",", "|"),
    "spaces": CLEAN.replace(",", ", "),
    "quotes": "".join(",".join(f'"{c}"' for c in line.split(",")) + "\n" for line in CLEAN.splitlines()),
    "decimal comma": GERMAN,
    "thousands points": GERMAN.replace("1234", "1.234").replace("1001", "1.001"),
    "thousands spaces": GERMAN.replace("1234", "1\u00a0234"),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"'),
    "minus sign": CLEAN.replace("-3.5", "\u22123.5"),
    "accountant": CLEAN.replace("-3.5", "(3.5)"),
    "titles": "sep=,\nBoiler 1\nExported,2024-04-01 08:00\n\n" + CLEAN,
    "groups": "When,Values,Values\n" + CLEAN,
    "units": HEADER + ",kg/h,°C\n" + BODY,
    "descriptions": HEADER + "Description,Feed flow,Outlet temperature\n" + BODY,
    "footer": CLEAN + "\nTotal,3233.75,38.625\nPrinted by J. Doe\n",
    "empty rows": HEADER + ROWS[0] + "\n,,\n   \n" + "".join(ROWS[1:]) + ",,\n",
    "header again": HEADER + ROWS[0] + HEADER + "".join(ROWS[1:]),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "trailing separator under the header": HEADER + BODY.replace("\n", ",\n"),
    "newest first": HEADER + "".join(reversed(ROWS)),
    "row numbers": "," + HEADER + "".join(f"{n},{row}" for n, row in enumerate(ROWS)),
    "date and time": CLEAN.replace("time", "Date,Time").replace(" ", ","),
    "cut short": CLEAN + "2024-03-14 10:03,10",
    "units in cells": HEADER + BODY.replace("\n", " °C\n"),
}


@pytest.mark.parametrize("name", SAME)
def test_reads_as_the_clean_file(read, name):
    assert {name: samples(tag) for name, tag in read(SAME[name]).tags.items()} == {
        "flow": [(0, 1234.5), (1, 998), (2, 1001.25)],
        "temp": [(0, -3.5), (1, 20.125), (2, 22)],
    }


@pytest.mark.parametrize(
    ("heading", "encoding"),
    [
        ("T °C", "cp1252"),
        ("Kühler m³/h", "cp1252"),
        ("分解炉温度", "gbk"),
        ("Температура", "cp1251"),
        ("Débit", "utf-8"),
    ],
)
def test_encodings(read, heading, encoding):
    assert heading in read((HEADER.replace("temp", heading) + BODY * 300).encode(encoding)).tags


def test_units_come_from_a_row_a_heading_or_the_cells(read):
    assert read(SAME["units"]).tags["flow"].unit == "kg/h"
    assert read(SAME["units in cells"]).tags["temp"].unit == "°C"
    assert read(CLEAN.replace("flow", "FLOW [t/h]")).tag("flow").unit == "t/h"


def test_an_empty_cell_is_no_sample_and_a_word_is_a_bad_one(read):
    cells = ["1", "", "I/O Timeout", "NaN", "inf", "#N/A", "Kein Wert", "2"]
    history = read("time,a\n" + "".join(f"2024-03-14 10:0{n},{cell}\n" for n, cell in enumerate(cells)))
    assert samples(history.tags["a"]) == [(0, 1), (2, None), (3, None), (4, None), (5, None), (6, None), (7, 2)]
    assert history.tags["a"].status.tolist() == [0, 2, 2, 2, 2, 2, 0]
    assert says(history, "I/O Timeout")


def test_words_are_labels_whatever_their_case(read):
    cells = ["None", "Shutdown", "shutdown ", "Shutdown", "Bad Input"]
    tag = read("time,state\n" + "".join(f"2024-03-14 10:0{n},{cell}\n" for n, cell in enumerate(cells))).tags["state"]
    assert tag.labels == ("None", "Shutdown")
    assert samples(tag) == [(0, 0), (1, 1), (2, 1), (3, 1), (4, None)]


def test_a_number_that_could_be_thousands(read):
    unsure = "time\ta\n2024-03-14 10:00\t1,234\n"
    with pytest.raises(UserError, match=r"1\.234 or 1234.*--decimal"):
        read(unsure)
    assert read(unsure, decimal=".").tags["a"].value[0] == 1234
    assert read(unsure, decimal=",").tags["a"].value[0] == 1.234
    assert read("time;a;b\n2024-03-14 10:00;1.234;0,5\n").tags["a"].value[0] == 1234
    assert read("time;a;b\n2024-03-14 10:00;1.234;0.5\n").tags["a"].value[0] == 1.234


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        (HEADER, "no rows of data"),
        ("a,b\n1,2\n3,4\n", "--time-column"),
        ("time,a\n0,2\n1,4\n", "--time-format s"),
        (CLEAN.replace("998", "998,5"), "line 3 has 4 cells"),
        (HEADER + ROWS[0] + '2024-03-14 10:01,"998,1\n' + ROWS[2], "line 3 opens a quote"),
        (CLEAN + "time,temp,flow\n2024-03-14 10:03,1,2\n", "another table begins on line 5"),
        (CLEAN + "\nBoiler 2\n" + CLEAN, "another table begins on line 7"),
        (b"PAR1 and no more", "damaged Parquet"),
        (b"PK\x03\x04 and no more", "not a workbook"),
        ("x" * 2**21, "over 1 MiB"),
        (bytes(range(256)) * 9, "history.csv"),
    ],
    ids=lambda each: str(each)[:20],
)
def test_refusals_name_the_cause(read, content, message):
    with pytest.raises(UserError, match=message):
        read(content)


def test_long_file_from_wincc(read):
    history = read(
        '"VarName";"TimeString";"VarValue";"Validity";"Time_ms"\n'
        '"a";"14.03.2024 10:00:00";1,5;1;45365416666,6667\n"b";"14.03.2024 10:00:00";7;1;45365416666,6667\n'
        '"$RT_OFF$";"14.03.2024 10:00:30";0;2;45365417013,8889\n"a";"14.03.2024 10:01:00";0;0;45365417361,1111\n'
    )
    assert {name: samples(tag) for name, tag in history.tags.items()} == {"a": [(0, 1.5), (1, None)], "b": [(0, 7)]}


@pytest.mark.parametrize(
    "qualities",
    [("Good", "Uncertain_LastUsable", "Comm Failure"), (192, 64, 0), ("0x000000C0", "0x40900000", "0xC0000000")],
)
@pytest.mark.parametrize("header", ["tag,time,value,quality\n", "Messstelle,Zeit,Wert,Status\n"])
def test_quality_of_a_long_file(read, header, qualities):
    rows = "".join(f"{tag},2024-03-14 10:0{n},5,{each}\n" for n, each in enumerate(qualities) for tag in "ab")
    tag = read(header + rows).tags["b"]
    assert tag.status.tolist() == [0, 1, 2]
    assert samples(tag) == [(0, 5), (1, 5), (2, None)]


def test_quality_codes_of_no_fixed_meaning_are_asked_for(read):
    content = "tag,time,value,status\na,2024-03-14 10:00,5,0\na,2024-03-14 10:01,6,1\n"
    with pytest.raises(UserError, match="--good-quality"):
        read(content)
    assert samples(read(content, good_quality=["0"]).tags["a"]) == [(0, 5), (1, None)]


def test_quality_columns_of_a_wide_file(read):
    history = read("time,a,a Quality,b,status\n2024-03-14 10:00,1,Good,3,run\n2024-03-14 10:01,2,Bad,4,stop\n")
    assert list(history.tags) == ["a", "b", "status"]
    assert (samples(history.tags["a"]), samples(history.tags["b"])) == ([(0, 1), (1, None)], [(0, 3), (1, 4)])


EXPORTS = {
    "FactoryTalk": (
        ";Date,Time,Millitm,Tagname,Value,Status\n03/14/2024,10:00:00,0,a,1,\n03/14/2024,10:00:00,0,b,3,\n"
        "03/14/2024,10:01:00,0,a,2,E\n"
    ),
    "Wonderware": (
        "DateTime,TagName,Value,Quality,OPCQuality\n2024-03-14 10:00:00.0000000,a,1,0,192\n"
        "2024-03-14 10:00:00.0000000,b,3,133,192\n2024-03-14 10:01:00.0000000,a,NULL,1,0\n"
    ),
    "InfluxDB": (
        "#group,false,false,true,false,false,true\n,result,table,_start,_time,_value,_field\n"
        + "".join(
            f",,0,2024-03-01T00:00:00Z,2024-03-14T10:0{row}\n" for row in ("0:00Z,1,a", "1:00Z,NaN,a", "0:00Z,3,b")
        )
    ),
    "Campbell": (
        '"TOA5","st","CR1000","1","x"\n"TIMESTAMP","a","b"\n"TS","Deg C","%"\n'
        "2024-03-14 10:00,1,3\n2024-03-14 10:01,NAN,\n"
    ),
    "Ignition": "t_stamp,a,b\n1710410400000,1,3\n1710410460000,Shutdown,\n",
    "PI DataLink": "a,,b,\n14-Mar-24 10:00:00,1,14-Mar-24 10:00:00,3\n14-Mar-24 10:01:00,Bad,,\n",
    "dated details": (
        "From:,2024-03-14 10:00\nTo:,2024-03-15 10:00\n\ntime,a,b\n2024-03-14 10:00,1,3\n2024-03-14 10:01,Bad,\n"
    ),
    "AM apart": "Date,Time,Half,a,b\n3/13/2024,11:00,PM,,\n3/14/2024,10:00,AM,1,3\n3/14/2024,10:01,AM,Bad,\n",
    "a date that is no time": "time,a,serviced,b\n2024-03-14 10:00,1,2023-01-01,3\n2024-03-14 10:01,Bad,2023-01-01,\n",
    "a placeholder time": "time,a,b\n1970-01-01 00:00,0,0\n2024-03-14 10:00,1,3\n2024-03-14 10:01,Bad,\n",
}


@pytest.mark.parametrize("name", EXPORTS)
def test_shapes_of_export(read, name):
    assert {name: samples(tag) for name, tag in read(EXPORTS[name]).tags.items()} == {
        "a": [(0, 1), (1, None)],
        "b": [(0, 3)],
    }


def test_a_time_column_for_each_tag(read):
    history = read("Time,a,Time,b\n2024-03-14 10:00,1,2024-03-14 10:05,3\n2024-03-14 10:01,2,,\n")
    assert {name: samples(tag) for name, tag in history.tags.items()} == {"a": [(0, 1), (1, 2)], "b": [(5, 3)]}


def test_without_a_header_the_file_names_the_tag(read):
    history = read("14/03/2024 10:00;43,25\r\n14/03/2024 10:01;Bad Data\r\n14/03/2024 10:01;7\r\n ; \r\n")
    assert samples(history.tags["history"]) == [(0, 43.25), (1, None), (1, 7)]
    assert says(history, "1 repeated time")
    assert list(read("a,2024-03-14 10:00,1,Good\nb,2024-03-14 10:01,2,Good\n").tags) == ["a", "b"]


def test_rounded_times_are_kept_and_can_be_spread(read):
    content = "time,a\n" + "".join(f"2024-03-14 10:0{n // 4},{n}\n" for n in range(2, 13))
    history = read(content)
    assert len(history.tags["a"].time) == 11
    assert says(history, "rows share each time")
    content += "".join(f"2024-03-14 10:0{n // 4},{n}\n" for n in range(13, 16))
    assert samples(read(content, spread_repeats=True).tags["a"]) == [(n / 4, n) for n in range(2, 16)]


def test_files_merge_by_time(save):
    first = save("time,a,state\n2024-03-14 10:01,2,run\n2024-03-14 10:02,3,trip\n", "1.csv")
    second = save("TIME,A,STATE\n2024-03-14 10:00,1,idle\n2024-03-14 10:01,2,run\n", "2.csv")
    third = save("Timestamp,Value\n2024-03-14 10:00,9\n", "FI101.csv")
    tags = read_history([first, second, third]).tags
    assert samples(tags["a"]) == [(0, 1), (1, 2), (2, 3)]
    assert [tags["state"].labels[int(code)] for code in tags["state"].value] == ["idle", "run", "trip"]
    assert samples(tags["FI101"]) == [(0, 9)]


def test_files_of_different_machines_are_not_merged(save):
    with pytest.raises(UserError, match="flow: two files or sheets give it different values"):
        read_history([save(CLEAN, "1.csv"), save(CLEAN.replace(",1", ",2").replace(",9", ",8"), "2.csv")])


def test_runs_are_never_merged_by_time(save):
    rows = [(1, "b", 1, "x"), (1, "a", 2, "y"), (0, "b", 3, "x"), (0, "a", 4, "y")]
    path = save("time,unit,p,label\n" + "".join("2024-03-14 10:0{},{},{},{}\n".format(*row) for row in rows))
    with pytest.raises(UserError, match='--run-column "unit"'):
        read_history(path)
    runs = read_runs(path, "unit")
    assert [(run, samples(each.tags["p"])) for run, each in runs.items()] == [
        ("b", [(0, 3), (1, 1)]),
        ("a", [(0, 4), (1, 2)]),
    ]
    assert runs["a"].tags["label"].labels == runs["b"].tags["label"].labels == ("x", "y")


def test_workbook_with_a_sheet_for_each_tag(tmp_path):
    path = workbook(
        tmp_path / "book.xlsx",
        Notes=[["Exported by", "J. Doe"], ["Site", "North"]],
        a=[["Chiller 1"], ["Timestamp", "Value"], [dt.datetime(2024, 3, 14, 10), 1.234], ["2024-03-14 10:01", "#N/A"]],
        b=[[], [None, "Timestamp", "Current(A)"], [None, "14-Mar-24 06:00 PM SGT", "12,5"]],
    )
    tags = read_history(path).tags
    assert {name: samples(tag) for name, tag in tags.items()} == {
        "a": [(0, 1.234), (1, None)],
        "Current(A)": [(0, 12.5)],
    }
    assert list(read_history(path, ReadOptions(sheet="b")).tags) == ["Current(A)"]


def test_dates_that_a_spreadsheet_swapped_are_put_back(tmp_path):
    rows = [[dt.datetime(2025, 11, 3), 1], [dt.datetime(2025, 12, 3), 2], ["03/13/2025 12:00:00 AM", 3]]
    history = read_history(workbook(tmp_path / "book.xlsx", data=[["Date", "a"], *rows]))
    assert history.tags["a"].time.tolist() == [pd.Timestamp(2025, 3, day).value for day in (11, 12, 13)]
    assert says(history, "swapped back")


def test_parquet_and_dataframes(tmp_path):
    times = pd.date_range("2024-03-14 11:00", periods=3, freq="min", tz="Europe/Berlin", unit="s")
    frame = pd.DataFrame({"a": [1, np.nan, 3], "on": [True, False, True], "c": pd.Categorical(["y", "x", None])}, times)
    frame.to_parquet(tmp_path / "history.parquet")
    for source in (frame, tmp_path / "history.parquet"):
        history = read_history(source)
        assert {name: samples(tag) for name, tag in history.tags.items()} == {
            "a": [(0, 1), (2, 3)],
            "on": [(0, 1), (1, 0), (2, 1)],
            "c": [(0, 1), (1, 0)],
        }
        assert not history.notices
    assert samples(read_history(frame.assign(a=[1.5, "Bad Input", None])).tags["a"]) == [(0, 1.5), (1, None)]


def test_a_table_of_lab_results(save):
    table = read_table(save("Lab\n\nsample_time;reported_time;NOX\n14.03.2024 10:00;14.03.2024 10:05;68,25\n;;\n"))
    assert table["NOX"].tolist() == [68.25]
    assert parse_times(table["reported_time"]).tolist() == [T0 + 5 * MINUTE]
    with pytest.raises(UserError, match='"soon" in row 2'):
        parse_times(pd.Series(["2024-03-14 10:00", "soon"]))


def test_a_logix_trend(read):
    rows = "".join(f"Data,3/14/2024,10:00:00;{n}50,2{n}.5,100\n" for n in range(9))
    history = read('Trend Name:,"Pump"\nStart Time:,3/14/2024,10:00:00;050\nHeader:,Date,Time,"amps","flow"\n' + rows)
    assert list(history.tags) == ["amps", "flow"]
    assert (history.tags["amps"].time - T0).tolist() == [(n * 100 + 50) * 10**6 for n in range(9)]
    assert read("14.03.2024 10:00:00;123,5\n14.03.2024 10:01:00;124,5\n").tags["history"].value[0] == 123.5


@pytest.mark.parametrize(
    "text",
    [
        "# Time zone: Europe/Berlin\n" + CLEAN,
        "TimeZone,UTC+01:00\n" + CLEAN,
        "Time Zone: (UTC+01:00) Amsterdam, Berlin, Bern\n" + CLEAN,
        CLEAN.replace("time", '"Date Time, GMT+01:00"'),
    ],
)
def test_a_zone_that_the_file_states_is_used(read, text):
    assert read(text).start == T0 - 60 * MINUTE
    assert read(text, timezone="+02:00").start == T0 - 120 * MINUTE


def test_a_stated_zone_that_is_unclear_is_asked_for(read):
    with pytest.raises(UserError, match='"CST", which has no single meaning'):
        read("# Time zone: CST\n" + CLEAN)


def test_an_audit_trail_is_left_out(tmp_path):
    data = [["Time", "a"], [dt.datetime(2024, 3, 14, 10), 1]]
    trail = [["Time", "User", "Action"], [dt.datetime(2023, 1, 1), "doe", "login"]]
    path = workbook(tmp_path / "book.xlsx", **{"Data": data, "Audit Trail": trail})
    assert list(read_history(path).tags) == ["a"]
    assert "User" in read_history(path, ReadOptions(sheet="Audit Trail")).tags
