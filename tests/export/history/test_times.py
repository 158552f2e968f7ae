"""Date spellings, zones and daylight saving."""

import pandas as pd
import pytest

from plantwatch.values.errors import UserError
from plantwatch_export.history import ReadOptions, parse_times, read_history


def parse(*texts, **options):
    return [str(pd.Timestamp(time)) for time in parse_times(pd.Series(texts), ReadOptions(**options))]


@pytest.mark.parametrize(
    "text",
    [
        "2024-03-14T13:05:00Z",
        "2024-03-14 18:35:00+05:30",
        "2024-03-14 09:05:00.000 -0400",
        "2024-03-14 13:05:00 UTC",
        "2024/03/14 13:05",
        "2024.3.14 13:05",
        "2024年3月14日 13:05",
        "2024/3/14 下午 1:05:00",
        "14.03.2024 13:05:00,000",
        "14.03.2024 13.05.00",
        "14/03/24 13:05",
        "3/14/2024 1:05 PM",
        "3/14/2024, 1:05:00\u202fp.m.",
        "14-Mar-24 13:05:00.0",
        "14-MAR-2024 09:05 PM SGT",
        "14. März 2024 14:05 CET",
        "March 14, 2024 1:05 pm",
        "Mar 14 2024 1:05PM",
        "Thu, 14 Mar 2024 15:05:00 GMT+2",
        "20240314T130500Z",
        "20240314130500",
        "1710421500",
        1710421500000,
        1710421500000000000,
        45365.5451388889,
    ],
)
def test_spellings(text):
    assert parse(text) == ["2024-03-14 13:05:00"]


def test_midnight_noon_and_fractions():
    assert parse("3/14/2024 12:00:00.25 AM", "3/14/2024 12:30 PM", "3/14/2024 24:00", "3/16/2024") == [
        "2024-03-14 00:00:00.250000",
        "2024-03-14 12:30:00",
        "2024-03-15 00:00:00",
        "2024-03-16 00:00:00",
    ]
    assert parse(1710421500.1) == ["2024-03-14 13:05:00.100000"]


def test_day_and_month_are_settled_for_the_whole_column():
    assert parse("01/02/2024", "13/02/2024")[0] == "2024-02-01 00:00:00"
    assert parse("01/02/2024", "01/13/2024")[0] == "2024-01-02 00:00:00"
    assert parse("01/02/2024", day_first=True) == ["2024-02-01 00:00:00"]
    assert parse("01/02/2024", day_first=False) == ["2024-01-02 00:00:00"]
    assert parse("24/03/14", time_format="%y/%m/%d") == ["2024-03-14 00:00:00"]


@pytest.mark.parametrize(
    ("texts", "options", "message"),
    [
        (["01/02/2024"], {}, "--day-first or --month-first"),
        (["13/02/2024", "02/14/2024"], {}, "has the day first.*the month"),
        (["13/02/2024"], {"day_first": False}, "other way round"),
        (["24/03/14", "24/03/15"], {}, "year first or last"),
        (["30/02/2024"], {}, "not one definite time"),
        (["2024-03-14 10:00 CST"], {}, "--timezone"),
        (["2024-03-14 10:00"], {"timezone": "Europe/Berln"}, "Europe/Berlin"),
        (["2024-03-31 02:00", "2024-03-31 02:30"], {"timezone": "Europe/Berlin"}, "does not exist"),
    ],
)
def test_what_is_ambiguous_is_refused(texts, options, message):
    with pytest.raises(UserError, match=message):
        parse(*texts, **options)


def test_the_timezone_applies_only_where_none_is_written():
    assert parse("2024-07-01 12:00", "2024-07-01 12:00Z", timezone="Europe/Berlin") == [
        "2024-07-01 10:00:00",
        "2024-07-01 12:00:00",
    ]
    assert parse("2024-07-01 12:00", timezone="+01:00") == ["2024-07-01 11:00:00"]


@pytest.mark.parametrize("zone", ["Europe/Berlin", "Europe/Dublin", "America/Chicago", "Australia/Lord_Howe"])
@pytest.mark.parametrize("step", ["1h", "15min"])
@pytest.mark.parametrize("form", ["wide", "newest first", "long"])
def test_a_year_of_local_times_comes_back_whole(zone, step, form):
    if (zone, step) == ("Australia/Lord_Howe", "1h"):
        step = "30min"  # its clocks move by half an hour
    truth = pd.date_range("2024-01-01", "2025-01-01", freq=step, tz="UTC", unit="ns")
    frame = pd.DataFrame({"time": truth.tz_convert(zone).tz_localize(None), "a": range(len(truth))})
    if form == "long":
        frame = frame.assign(b=0).melt("time", var_name="tag", ignore_index=False).sort_index(kind="stable")
    tag = read_history(frame[::-1] if form == "newest first" else frame, ReadOptions(timezone=zone)).tags["a"]
    assert tag.time.tolist() == truth.asi8.tolist()
    assert tag.value.tolist() == list(range(len(truth)))


def test_a_repeated_hour_that_order_cannot_settle_is_left_out_with_a_notice():
    frame = pd.DataFrame({"time": ["2024-10-27 01:30", "2024-10-27 02:30", "2024-10-27 03:30"], "a": [1, 2, 3]})
    history = read_history(frame, ReadOptions(timezone="Europe/Berlin"))
    assert history.tags["a"].value.tolist() == [1, 3]
    assert "hour that Europe/Berlin repeats" in history.notices[0]
