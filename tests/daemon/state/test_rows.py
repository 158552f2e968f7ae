"""The rows of the recording: what is written, and what is kept."""

import errno
import shutil
from collections import defaultdict
from contextlib import suppress

import numpy as np
import pytest

from plantwatch.config.daemon import Recording
from plantwatch.engine.quality import Reason
from plantwatch.state.journal import journal_files
from plantwatch.state.rows import store
from plantwatch.state.rows.files import read_header, read_records, row_files
from plantwatch.state.rows.streams import make_streams
from plantwatch.values.errors import UserError
from plantwatch.values.times import DAY, HOUR, MINUTE, SECOND, MaxAge
from tests.support import wait_for
from tests.support.recording import Recorded
from tests.support.timeline import Sum, Timeline, ns


def stored(folder):
    """By monitor, the records of all files."""
    found = defaultdict(list)
    for path in row_files(folder):
        with path.open("rb") as file:
            header = read_header(file)
            found[header.monitor].append(read_records(file, header.record))
    return {name: np.concatenate(each) for name, each in found.items()}


def seconds(records):
    return ((records["time"] - ns(0)) // SECOND).tolist()


def size(folder):
    total = 0
    for path in [*row_files(folder), *journal_files(folder)]:
        with suppress(FileNotFoundError):  # another thread may be pruning
            total += path.stat().st_size
    return total


def with_free(monkeypatch, free):
    usage = shutil.disk_usage(".")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=free()))


def test_a_restart_goes_on_in_the_same_file_and_a_torn_record_costs_only_itself(tmp_path):
    with Recorded(tmp_path, line := Timeline()) as made:
        made.play(range(5), a=np.arange(5))
    (path,) = row_files(tmp_path)
    data = bytearray(path.read_bytes()[:-3])  # as a kill leaves it
    data[-37:-17] = bytes(20)  # as a power cut leaves it
    path.write_bytes(data)
    with Recorded(tmp_path, Timeline(after=line)) as made:
        made.play(range(5, 8), a=np.arange(5, 8))
    rows = stored(tmp_path)["m"]
    assert (row_files(tmp_path), seconds(rows)) == ([path], [0, 1, 2, 5, 6, 7])
    assert rows["values"].ravel().tolist() == [0, 1, 2, 5, 6, 7]


def test_a_slow_monitors_row_is_on_disk_at_once(tmp_path):
    with Recorded(tmp_path, Timeline(Sum(period=60))) as made:
        made.play([0], a=7)
        wait_for(lambda: row_files(tmp_path) and len(stored(tmp_path)["m"]))


def test_a_stop_marks_the_inputs_but_not_the_signal_that_shows_it(tmp_path):
    line = Timeline(signals={"speed": {}}, monitors={"m": {"run_when": {"signal": "speed", "above": 1}}})
    with Recorded(tmp_path, line) as made:
        made.play(range(3), a=4, speed=[9, 0, 9])
    rows = stored(tmp_path)["m"]
    assert rows["values"].tolist() == [[4, 9], [4, 0], [4, 9]]
    assert rows["reasons"].tolist() == [[0, 0], [Reason.NOT_APPLICABLE, 0], [0, 0]]


def test_a_fast_monitor_does_not_push_out_a_slow_one(tmp_path):
    tasks = {"fast": Sum(inputs="abcdefgh"), "slow": Sum(inputs="z", period=60)}
    with Recorded(tmp_path, Timeline(tasks), Recording(max_mb=0.2)) as made:
        for start in range(0, 30_000, 300):
            made.play(range(start, start + 300), **dict.fromkeys("abcdefghz", 1))
    rows = stored(tmp_path)
    assert seconds(rows["slow"]) == list(range(0, 30_000, 60))
    assert seconds(rows["fast"])[0] > 25_000 and seconds(rows["fast"])[-1] == 29_999
    assert 50_000 < sum(path.stat().st_size for path in row_files(tmp_path)) <= 100_000


def test_rows_are_kept_as_long_as_asked_and_a_jump_of_the_clock_takes_few(tmp_path):
    limits = Recording(keep_rows=MaxAge(100 * DAY))
    with Recorded(tmp_path, line := Timeline(Sum(period=3600)), limits) as made:
        for day in range(150):
            made.play(np.arange(24) * 3600 + day * 86_400, a=1)
    assert 100 <= len(stored(tmp_path)["m"]) / 24 <= 105
    with Recorded(tmp_path, Timeline(Sum(period=3600), after=line, live=True), limits) as made:
        made.play([86_400 * 3000], a=1)
    assert len(stored(tmp_path)["m"]) / 24 >= 95


def test_by_default_the_recording_takes_a_quarter_of_a_small_disk(tmp_path, monkeypatch):
    monkeypatch.setattr("plantwatch.state.journal.LEAST_BYTES", 1000)
    with_free(monkeypatch, lambda: 2_000_000 - size(tmp_path))
    with Recorded(tmp_path, line := Timeline(Sum(inputs="abcd"))) as made:
        for start in range(0, 12_000, 200):
            made.play(range(start, start + 200), **dict.fromkeys("abcd", 1))
            made.checkpoint()
    with Recorded(tmp_path, line):  # a checkpoint, now that all rows are written
        pass
    assert 300_000 < size(tmp_path) <= 500_000


def test_a_disk_that_others_fill_takes_the_samples_and_leaves_the_rows(tmp_path, monkeypatch):
    def run(line, days):
        with Recorded(tmp_path, line) as made:
            for day in days:
                made.play(np.arange(24) * 3600 + day * 86_400, a=1)
                made.checkpoint()
        return line

    line = run(Timeline(Sum(period=3600)), range(100))
    with_free(monkeypatch, lambda: 0)
    run(Timeline(Sum(period=3600), after=line), range(100, 130))
    times = stored(tmp_path)["m"]["time"]
    assert (len(times) > 90 * 24, times[-1], len(journal_files(tmp_path))) == (True, ns(0) + 130 * DAY - HOUR, 2)


def test_rows_wait_while_the_disk_is_full(tmp_path, monkeypatch, caplog):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with Recorded(tmp_path, Timeline(Sum(period=60))) as made:
        with monkeypatch.context() as patch:
            patch.setattr(store, "pack", full)
            made.play([0], a=1)
            wait_for(lambda: made.journal.errors)
        made.play([60], a=2)
    assert stored(tmp_path)["m"]["values"].ravel().tolist() == [1, 2]
    assert "cannot save rows" in caplog.text


def test_rows_that_were_deleted_are_begun_again(tmp_path):
    with Recorded(tmp_path, Timeline(Sum(period=60))) as made:
        made.play([0], a=1)
        wait_for(lambda: row_files(tmp_path) and len(stored(tmp_path)["m"]))
        shutil.rmtree(tmp_path / "rows")
        made.play([60], a=2)
    assert seconds(stored(tmp_path)["m"]) == [60]


def test_switched_off_it_writes_no_rows(tmp_path):
    with Recorded(tmp_path, Timeline(), Recording(enabled=False)) as made:
        made.play(range(30), a=1)
    assert not (tmp_path / "rows").exists()


def test_a_large_fast_fleet_is_thinned_to_spare_the_flash_and_a_twin_monitor_is_kept_once():
    tasks = {"fast": Sum(inputs="abcdefghij"), "twin": Sum(inputs="abcdefghij"), "slow": Sum(period=60)}
    streams = make_streams(Timeline(tasks, assets=map(str, range(1000))).plan, 1e9)
    assert {each.header.monitor: each.period for each in streams} == {"fast": 5 * SECOND, "slow": MINUTE}


def test_a_newer_format_is_refused(tmp_path):
    with Recorded(tmp_path, Timeline()) as made:
        made.play(range(3), a=1)
    (path,) = row_files(tmp_path)
    path.write_bytes(path.read_bytes().replace(b"rows 1", b"rows 2"))
    with pytest.raises(UserError, match="row format 2, newer"):
        stored(tmp_path)


def test_rows_from_before_the_clock_was_set_do_not_stay(tmp_path):
    with Recorded(tmp_path, Timeline(Sum(period=60), start=-1e9 - 20, live=True)) as made:
        made.play([-1e9 - 20], a=1, until=-1e9 + 100)
        made.play([0], a=1)
    assert seconds(stored(tmp_path)["m"]) == [0]
