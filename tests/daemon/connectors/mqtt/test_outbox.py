import random
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing

from plantwatch.state import outbox as module
from plantwatch.state.outbox import Outbox
from tests.support import until


def letters(start, stop):
    """About 1 kB each, however compressed."""
    return [(str(n), random.Random(n).randbytes(1000)) for n in range(start, stop)]


async def empty(outbox):
    taken = []
    while batch := await outbox.oldest():
        taken += batch.messages
        await outbox.remove(batch)
    return taken


async def fill(outbox, start, stop):
    for n in range(start, stop, 50):
        outbox.add(letters(n, n + 50))
        await outbox.open()  # waits for the thread


async def test_it_stops_at_its_cap_and_drops_the_oldest(tmp_path):
    outbox = Outbox(tmp_path / "outbox", 300_000)
    await fill(outbox, 0, 2000)
    await outbox.close()
    assert sum(each.stat().st_size for each in tmp_path.iterdir()) <= 300_000
    assert 200 <= outbox.waiting == 2000 - outbox.dropped
    assert await empty(outbox) == letters(outbox.dropped, 2000)
    assert outbox.waiting == 0


async def test_on_a_full_disk_letters_wait_in_bounded_memory(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(module, "MAX_HELD", 110_000)
    outbox = Outbox(tmp_path / "outbox", 10**9)
    await fill(outbox, 0, 100)
    outbox._db.execute("PRAGMA max_page_count = 1")  # SQLite then fails as it does on a full disk
    await fill(outbox, 100, 500)
    assert (outbox.waiting, outbox.dropped) == (200, 300)
    assert caplog.text.count("disk is full") == 1
    assert await empty(outbox) == letters(0, 100) + letters(400, 500)


async def test_what_waited_for_the_disk_goes_behind_what_is_on_it(tmp_path):
    outbox = Outbox(tmp_path / "state/outbox", 10**9)
    await fill(outbox, 0, 100)
    await outbox.close()
    (tmp_path / "state").rename(tmp_path / "away")
    (tmp_path / "state").touch()
    outbox = Outbox(tmp_path / "state/outbox", 10**9)
    await fill(outbox, 100, 200)
    lent = await outbox.oldest()
    (tmp_path / "state").unlink()
    (tmp_path / "away").rename(tmp_path / "state")
    await outbox.open()
    await outbox.remove(lent)
    assert await empty(outbox) == letters(0, 200)


async def test_a_hung_disk_holds_nobody_up(tmp_path, monkeypatch):
    monkeypatch.setattr(module, "MAX_INCOMING", 100)
    outbox, hung = Outbox(tmp_path / "outbox", 10**9), threading.Event()
    outbox._thread.submit(hung.wait)
    for n in range(0, 300, 50):
        outbox.add(letters(n, n + 50))
    hung.set()
    assert await empty(outbox) == letters(0, 100)
    assert outbox.dropped == 200


async def test_kill_9_in_mid_write_loses_nothing_that_was_stored(tmp_path):
    script = """if True:
        import asyncio, itertools, pathlib, sys
        from plantwatch.state.outbox import Outbox
        async def main():
            outbox = Outbox(pathlib.Path(sys.argv[1]), 10**9)
            outbox.note("name", b"kept")
            for n in itertools.count():
                outbox.add([(str(n), b"x")])
                await outbox.oldest()  # lent, but never removed
                print(n, flush=True)
        asyncio.run(main())"""
    with subprocess.Popen([sys.executable, "-c", script, tmp_path / "outbox"], stdout=subprocess.PIPE) as process:
        while int(process.stdout.readline()) < 30:
            pass
        process.kill()
    outbox = Outbox(tmp_path / "outbox", 10**9)
    topics = [int(topic) for topic, _ in await empty(outbox)]
    assert len(topics) > 30 and topics == list(range(len(topics)))
    assert outbox.notes == {"name": b"kept"}


async def test_a_damaged_file_is_set_aside(tmp_path, caplog):
    (tmp_path / "outbox").write_bytes(b"not a database" * 100)
    outbox = Outbox(tmp_path / "outbox", 10**9)
    await fill(outbox, 0, 50)
    await outbox.close()
    assert await empty(Outbox(tmp_path / "outbox", 10**9)) == letters(0, 50)
    assert (tmp_path / "outbox.damaged").exists() and "set aside" in caplog.text


async def test_a_newer_file_is_refused_untouched(tmp_path, caplog):
    with closing(sqlite3.connect(tmp_path / "outbox")) as db:
        db.execute(f"PRAGMA user_version = {module.VERSION + 1}")
    before = (tmp_path / "outbox").read_bytes()
    outbox = Outbox(tmp_path / "outbox", 10**9)
    outbox.add(letters(0, 10))
    await until(lambda: "newer plantwatch" in caplog.text)
    assert await empty(outbox) == letters(0, 10)
    assert (tmp_path / "outbox").read_bytes() == before
