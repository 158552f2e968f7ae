"""A cell means the same in a history file, in a lab file and in a payload."""

import csv
import math
from datetime import UTC

import numpy as np
import pytest

from plantwatch.config.bindings import Binding
from plantwatch.connectors.lab.file import read_lab_file
from plantwatch.connectors.mqtt.times import source_time
from plantwatch.engine.settings import Signal
from plantwatch.values.errors import UserError
from plantwatch.values.numbers import number
from plantwatch.values.quality import Status, status
from plantwatch.values.times import SECOND, format_time
from plantwatch_export import ReadOptions, read_history
from plantwatch_export.history.types import Tag
from plantwatch_export.playing.player import in_own_unit, measured

WHEN = "2026-03-03T06:00:00Z"


@pytest.fixture
def saved(tmp_path):
    def saved(*rows):
        with (tmp_path / "file.csv").open("w", encoding="utf-8", newline="") as file:
            csv.writer(file, quoting=csv.QUOTE_ALL).writerows(rows)
        return tmp_path / "file.csv"

    return saved


def as_history(path):
    return read_history(path, ReadOptions(timezone="UTC")).tags["carbon"]


def as_lab(path, signal=None):
    return read_lab_file(path, [Binding("unit1", "carbon", signal or Signal())], lab_delay=0)


@pytest.mark.parametrize(
    "text",
    [
        WHEN,
        "2026-03-03 07:00:00+01:00",
        "3 Mär 2026 06:00",
        "Tue, 3 March 2026 at 6:00 a.m.",
        "03.03.2026 07:00 CET",
        "2026年3月3日 上午6:00",
        "20260303T060000",
        "20260303060000",
        "1772517600",
        "1772517600000000",
        "46084.25",
    ],
)
def test_times(saved, text):
    path = saved(["time", "carbon"], [text, 1])
    times = as_history(path).time[0], as_lab(path).results[0].sample_time, source_time(text, UTC)
    assert list(map(format_time, times)) == [WHEN] * 3


@pytest.mark.parametrize("read", [as_history, as_lab])
@pytest.mark.parametrize(
    ("dates", "doubt"),
    [(["26/03/14", "26/03/15"], "year first or last"), (["02/03/2026", "04/03/2026"], "day or the month first")],
)
def test_dates_that_can_be_read_in_two_ways_are_refused(saved, read, dates, doubt):
    with pytest.raises(UserError, match=doubt):
        read(saved(["time", "carbon"], *([date, 1] for date in dates)))


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1.5", 1.5),
        ("1,5", 1.5),
        ("1 234,5", 1234.5),
        ("1,234.5", 1234.5),
        ("(3.5)", -3.5),
        ("\u22122e1", -20),
        ("true", 1),
    ],
)
def test_numbers(saved, text, value):
    path = saved(["time", "carbon"], [WHEN, text])
    assert [as_history(path).value[0], as_lab(path).results[0].value, number(text)] == [value] * 3


def test_a_comma_that_can_be_read_in_two_ways_gives_no_number(saved):
    path = saved(["time", "carbon"], [WHEN, "1,250"])
    for read in as_history, as_lab:
        with pytest.raises(UserError, match=r"could be 1\.25 or 1250"):
            read(path)
    assert math.isnan(number("1,250"))


@pytest.mark.parametrize(
    ("good", "text", "meaning"),
    [
        ("Good", "Valid", Status.GOOD),
        ("Good", "Substituted", Status.UNCERTAIN),
        ("Good", "Questionable_Data", Status.UNCERTAIN),
        ("Good", "Invalid", Status.BAD),
        ("Good", "Comm Fail", Status.BAD),
        ("192", "0xD8", Status.GOOD),
        ("192", "64", Status.UNCERTAIN),
        ("192", "500", Status.BAD),
    ],
)
def test_qualities(saved, good, text, meaning):
    path = saved(
        ["time", "tag", "value", "quality"], ["2026-03-03T05:00Z", "carbon", 1, good], [WHEN, "carbon", 1, text]
    )
    assert [as_history(path).status[1], status(text)] == [meaning] * 2


def test_a_sentinel_is_one_before_its_unit_is_converted_and_after_it_was_a_float32(saved):
    signal = Signal(unit="degC", sentinels=(-999.9,))
    path = saved(["time", "carbon [degF]"], ["2026-03-03T05:00Z", 212], [WHEN, float(np.float32(-999.9))])
    tag = in_own_unit(read_history(path, ReadOptions()).tag("carbon"), "carbon", signal, [])
    assert measured(tag, signal).value == pytest.approx([100])
    assert [each.value for each in as_lab(path, signal).results] == pytest.approx([100])


def test_a_target_is_judged_as_an_input_is():
    values = np.array([1, 2, 1, 2, 1, 50, 2, 200, 1.0])
    statuses = np.array([0] * 8 + [Status.BAD], np.uint8)
    tag = Tag(np.arange(1, 10) * SECOND, values, statuses)
    assert measured(tag, Signal(range=(0, 100), max_step=5)).value.tolist() == [1, 2, 1, 2, 1, 2]
