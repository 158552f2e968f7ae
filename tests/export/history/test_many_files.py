"""Many files are one history."""

import numpy as np
import pandas as pd
import pytest

from plantwatch.values.errors import UserError
from plantwatch_export.history import ReadOptions, read_history
from plantwatch_export.history.head import Head

TIMES = pd.date_range("2026-03-01", periods=20 * 24, freq="h")
FRAME = pd.DataFrame({"time": TIMES, "flow": np.arange(len(TIMES)) + 0.5, "temp": 20.0})


def days(frame=FRAME):
    return frame.groupby(TIMES.strftime("%Y-%m-%d"))


def assert_whole(tag):
    assert tag.time.tolist() == TIMES.as_unit("ns").asi8.tolist()
    assert tag.value.tolist() == FRAME["flow"].tolist()


@pytest.mark.parametrize("source", ["", "*/*.csv", "**/log*", "2026*"])
def test_a_folder_or_a_pattern(tmp_path, save, source, monkeypatch):
    for day, rows in days():
        text = f"Exported,{day}\n" + rows.to_csv(index=False, date_format="%d/%m/%Y %H:%M")  # ambiguous alone
        save(text, f"[old]/{day[:9]}/log {day}.csv")
    save("", "[old]/2026-03-2/log 2026-03-21.csv")
    save("Ask J. Doe about these.\nHe knows.\n", "[old]/README.txt")
    save(b"\0\1", "[old]/~$open.xlsx")
    layouts = []
    monkeypatch.setattr(Head, "of", lambda text, of=Head.of: layouts.append(text) or of(text))
    history = read_history(tmp_path / "[old]" / source)
    assert_whole(history.tags["flow"])
    assert len(layouts) <= 3
    assert len(history.notices) <= 3


def test_nothing_there(tmp_path):
    with pytest.raises(UserError, match="no CSV"):
        read_history(tmp_path)
    with pytest.raises(UserError, match="no file has such a name"):
        read_history(tmp_path / "*.csv")


@pytest.mark.parametrize("suffix", ["parquet", "xlsx"])
def test_other_formats(tmp_path, suffix):
    for day, rows in FRAME.groupby(TIMES.day // 7):
        (rows.to_parquet if suffix == "parquet" else rows.to_excel)(tmp_path / f"{day}.{suffix}", index=False)
    assert_whole(read_history(tmp_path).tags["flow"])


def test_files_may_overlap_and_change_their_columns(tmp_path, save):
    for start in range(0, len(FRAME), 24):
        columns = ["time", "flow", "temp"] if start < 240 else ["temp", "time", "flow"]
        save(FRAME[columns][start : start + 30].to_csv(index=False), f"day{start}.csv")
    assert_whole(read_history(tmp_path).tags["flow"])


@pytest.mark.parametrize("header", [True, False])
def test_a_lone_value_takes_the_name_that_its_files_share(tmp_path, save, header):
    for day, rows in days(FRAME[["time", "flow"]].rename(columns={"flow": "Value"})):
        for name in "FI101", "FI102":
            save(rows.to_csv(index=False, header=header), f"{name}_{day}.csv")
    tags = read_history(tmp_path).tags
    assert list(tags) == ["FI101", "FI102"]
    assert_whole(tags["FI102"])


def test_damaged_lines_are_named_with_their_files(tmp_path, save):
    for number, (day, rows) in enumerate(days()):
        text = rows.to_csv(index=False)
        save(text.replace("00:00:00,", '00:00:00,"') if number in (0, 7) else text, f"{day}.csv")
    history = read_history(tmp_path, ReadOptions(timezone="UTC"))
    assert len(history.tags["flow"].time) == len(FRAME) - 2
    assert history.notices == [
        "left out 2 damaged lines: line 2 of 2026-03-01.csv opens a quote that is never closed; "
        "also line 2 of 2026-03-08.csv"
    ]


def test_a_notice_comes_once_for_each_kind(tmp_path, save):
    for number in range(12):
        save(f"time,tag{number}\n2026-03-14 10:00,1.5\n2026-03-14 10:01,Bad Input\n", f"{number}.csv")
    assert len(read_history(tmp_path).notices) == 2


def test_like_files_with_and_without_a_zone_are_refused(tmp_path, save):
    save("time,a\n2026-03-14T10:00,1\n", "1.csv")
    save("time,a\n2026-03-15T10:00Z,1\n", "2.csv")
    with pytest.raises(UserError, match="some files give their times a zone"):
        read_history(tmp_path)
