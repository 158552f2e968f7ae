import errno
import threading

import pytest
from msgspec.structs import replace

from plantwatch.config.daemon import Recording
from plantwatch.engine.log import Samples
from plantwatch.engine.quality import Reason
from plantwatch.state import frames
from plantwatch.state import journal as module
from plantwatch.state import recover as recovery
from plantwatch.state.frames import Step
from plantwatch.state.journal import Journal, journal_files
from plantwatch.state.recover import recover
from plantwatch.values.errors import UserError
from tests.support import wait_for
from tests.support.timeline import Sum, Summing, Timeline, ns


def write(folder, files=2, recording=None):
    """Files of three steps each, in which the sample of second t is t."""
    line, journal = Timeline(Sum(window=3)), Journal(folder, recording)
    for second in range(3 * files):
        if second % 3 == 0:
            journal.checkpoint(line.plan, line.engine, [])
            wait_for(journal._queue.empty)
        line.play(str(second), start=second)
        journal.add(Step(ns(second + 0.5), Step.pack(Samples.of(0, ns(second), ns(second), second, 0))))
    journal.close(30)
    return line.plan


def window_sum(folder, plan):
    engine, _ = recover(folder, plan)
    return next(iter(engine.runners.values())).ring.save()[0].sum()


def assert_the_first_file_serves(folder, plan):
    """Its last value fills the rows since, which are missing, and the ticks of the lost file do not come again."""
    engine, clean = recover(folder, plan)
    values, reasons = next(iter(engine.runners.values())).ring.save()
    assert (values.tolist(), reasons.tolist()) == ([[2] * 3], [[Reason.LINK_DOWN] * 3])
    assert (engine.now, clean) == (ns(5.5), False)


def test_a_torn_tail_loses_only_its_own_step(tmp_path):
    plan = write(tmp_path)
    assert window_sum(tmp_path, plan) == 3 + 4 + 5
    newest = journal_files(tmp_path)[-1]
    newest.write_bytes(newest.read_bytes()[:-5])
    (tmp_path / "journal" / "reached").unlink()  # as a power cut may leave it
    assert window_sum(tmp_path, plan) == 2 + 3 + 4


@pytest.mark.parametrize("size", [0, 10, 500])
def test_a_truncated_checkpoint_is_set_aside_and_the_one_before_serves(tmp_path, caplog, size):
    plan = write(tmp_path)
    newest = journal_files(tmp_path)[-1]
    newest.write_bytes(newest.read_bytes()[:size])
    assert_the_first_file_serves(tmp_path, plan)
    assert newest.with_suffix(".damaged").stat().st_size == size
    assert "set aside" in caplog.text


@pytest.mark.parametrize("spoil", ["type", "columns", "step"])
def test_so_is_one_that_has_a_good_checksum_but_cannot_be_loaded(tmp_path, spoil):
    plan = write(tmp_path)
    with (newest := journal_files(tmp_path)[-1]).open("rb") as file:
        checkpoint = frames.read(file)[0]
    tables = [(*table[:3], {}) for table in checkpoint.tables]
    spoilt = {"type": [Step(0, [])], "columns": [replace(checkpoint, tables=tables)], "step": [checkpoint, checkpoint]}
    with newest.open("wb") as file:
        frames.write_header(file)
        for frame in spoilt[spoil]:
            frames.write_frame(file, frame)
    assert_the_first_file_serves(tmp_path, plan)
    assert newest.with_suffix(".damaged").exists()


def test_with_every_file_damaged_time_still_does_not_go_back(tmp_path):
    plan = write(tmp_path)
    for path in journal_files(tmp_path):
        path.write_bytes(b"")
    (tmp_path / "journal" / "0000000002 (copy).log").write_text("not ours")
    engine, clean = recover(tmp_path, plan)
    assert (engine.now, clean, journal_files(tmp_path)) == (ns(5.5), False, [])


def test_a_model_that_hangs_cannot_prevent_a_start(tmp_path, monkeypatch, caplog):
    plan, end = write(tmp_path), threading.Event()
    monkeypatch.setattr(recovery, "PATIENCE_SECONDS", 0.05)
    monkeypatch.setattr(Summing, "run", lambda *_: end.wait())
    assert window_sum(tmp_path, plan) == 3 + 4 + 5
    assert "only its windows are restored" in caplog.text
    end.set()


def test_a_newer_format_is_refused_untouched(tmp_path):
    plan = write(tmp_path)
    newest = journal_files(tmp_path)[-1]
    newest.write_bytes(data := newest.read_bytes().replace(b"journal 2", b"journal 3", 1))
    with pytest.raises(UserError, match="state format 3, newer"):
        recover(tmp_path, plan)
    assert newest.read_bytes() == data


@pytest.mark.parametrize(("recording", "kept"), [(None, 2), (Recording(), 5), (Recording(max_mb=0.001), 2)])
def test_old_files_are_kept_only_for_a_recording_and_within_its_cap(tmp_path, recording, kept):
    write(tmp_path, 5, recording)
    assert len(journal_files(tmp_path)) == kept


def test_a_full_disk_is_counted_and_a_later_checkpoint_mends_it(tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    line, journal = Timeline(Sum(window=3)).play("1 2 3"), Journal(tmp_path, None)
    monkeypatch.setattr(module, "RETRY_SECONDS", 0)
    with monkeypatch.context() as patch:
        patch.setattr(module, "write_frame", full)
        journal.checkpoint(line.plan, line.engine, [])
        wait_for(lambda: journal.checkpoint_due)
    assert (journal.errors, list((tmp_path / "journal").iterdir())) == (1, [])
    journal.checkpoint(line.plan, line.engine, [])
    journal.close(30)
    assert window_sum(tmp_path, line.plan) == 6


def test_on_a_full_disk_the_oldest_of_a_recording_makes_way(tmp_path, monkeypatch):
    def room_for_three_files(file, frame):
        if isinstance(frame, frames.Checkpoint) and len(journal_files(tmp_path)) >= 3:
            raise OSError(errno.ENOSPC, "No space left on device")
        frames.write_frame(file, frame)

    monkeypatch.setattr(module, "write_frame", room_for_three_files)
    plan = write(tmp_path, 5, Recording())
    assert [int(path.stem) for path in journal_files(tmp_path)] == [3, 4, 5]
    assert window_sum(tmp_path, plan) == 12 + 13 + 14


def test_a_disk_that_hangs_holds_up_nothing_and_costs_bounded_memory(tmp_path, monkeypatch):
    line, journal, end = Timeline(Sum()), Journal(tmp_path, None), threading.Event()
    monkeypatch.setattr(module, "write_frame", lambda *_: end.wait())
    journal.checkpoint(line.plan, line.engine, [])
    step = Step(ns(0), Step.pack(Samples.of(range(2**17), 0, 0, 0, 0)))  # 1 MB
    for _ in range(1000):
        journal.add(step)
    assert (journal.errors, journal._queue.qsize() < 70) == (1, True)
    end.set()
    journal.close(30)
