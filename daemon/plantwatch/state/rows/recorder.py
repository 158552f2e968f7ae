"""Take the rows that the live engine makes, and have them written on a thread, so that no disk holds up a tick."""

import logging
import queue
import threading
import weakref
from collections import deque
from collections.abc import Callable
from functools import partial
from pathlib import Path

from plantwatch.config.daemon import DEFAULT_MB, Recording
from plantwatch.config.plan import Plan
from plantwatch.engine.core import Engine
from plantwatch.engine.runner import Taken
from plantwatch.state.rows.files import RowBlock
from plantwatch.state.rows.store import RowStore
from plantwatch.state.rows.streams import Stream, make_streams
from plantwatch.values.times import SECOND, format_duration

log = logging.getLogger(__name__)

WRITE_EVERY = 10 * SECOND  # the rows of a monitor that is as slow as this are written at once
LONGEST_WAIT = 30 * SECOND  # where there are many batches, each is written less often. A kill loses what waits
MOST_WAITING = 200_000  # values of one batch, after which they are written sooner
MOST_UNSAVED_BYTES = 20_000_000  # of rows that wait for a slow or full disk; the oldest of the largest go first


class _Tap:
    """Gathers a stream's rows, since writing each by itself would cost more than making it."""

    def __init__(self, stream: Stream, wait: int, hand_in: Callable[[Stream, list[Taken]], None]) -> None:
        self._stream, self._hand_in = stream, hand_in
        self._parts: list[Taken] = []
        ticks = 1 if stream.period >= WRITE_EVERY else wait // stream.period
        self._room = self._most = max(min(ticks, MOST_WAITING // stream.width), 1)

    def __call__(self, taken: Taken) -> None:
        times = taken.rows.times
        if self._stream.stride > 1 and (times % self._stream.period).all():
            return
        self._parts.append(taken)
        self._room -= len(times)
        if self._room <= 0:
            self.flush()

    def flush(self) -> None:
        if self._parts:
            self._hand_in(self._stream, self._parts)
        self._parts, self._room = [], self._most


class Recorder:
    def __init__(self, state_dir: Path, journal_bytes: Callable[[], int]) -> None:
        self.errors = 0
        self.store = RowStore(state_dir)
        self._state_dir, self._journal_bytes = state_dir, journal_bytes
        self._engine: Callable[[], Engine | None] = lambda: None  # weak, so that a reload frees its windows
        self._limits = Recording()
        self._taps: list[_Tap] = []
        self._queue: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._queued = self._taken = 0  # bytes; one counter for each thread
        self._unsaved: dict[Stream, deque[RowBlock]] = {}
        self._failing = False
        self._thread = threading.Thread(target=self._work, name="rows", daemon=True)
        self._thread.start()

    def follow(self, plan: Plan, engine: Engine, limits: Recording) -> None:
        """Keep this engine's rows from now on. It may be told again of the same."""
        if engine is self._engine():
            return
        self.flush()
        self._queue.put(self.store.start_afresh)
        self._engine = weakref.ref(engine)
        self._limits = limits
        streams = make_streams(plan, max(limits.most_bytes, 1e6 * DEFAULT_MB)) if limits.enabled else []
        wait = min(max(len(streams) * SECOND, WRITE_EVERY), LONGEST_WAIT)
        self._taps = [_Tap(stream, wait, self._hand_in) for stream in streams]
        for stream, tap in zip(streams, self._taps, strict=True):
            engine.runners[stream.wiring.batch].watcher = tap
        if thinned := {each.wiring.batch.name: format_duration(each.period) for each in streams if each.stride > 1}:
            said = ", ".join(f"{name} every {period}" for name, period in list(thinned.items())[:8])
            log.info("to spare the disk, the recording keeps only a row of %s; recording.max_mb can allow more", said)

    def flush(self) -> None:
        for tap in self._taps:
            tap.flush()

    def close(self, timeout: float) -> None:
        self.flush()
        self._queue.put(None)
        self._thread.join(timeout)

    def _hand_in(self, stream: Stream, parts: list[Taken]) -> None:
        size = sum(part.rows.values.nbytes + part.rows.verdicts.nbytes for part in parts)
        if self._queued - self._taken > MOST_UNSAVED_BYTES:
            self._fail("the disk is too slow")
            return
        self._queued += size
        self._queue.put(partial(self._take, stream, parts, size))

    def _take(self, stream: Stream, parts: list[Taken], size: int) -> None:
        self._taken += size
        if len((block := stream.block(parts)).times):
            self._unsaved.setdefault(stream, deque()).append(block)

    def _work(self) -> None:
        while True:
            task = self._queue.get()
            try:
                if task:
                    task()
                if self._unsaved and (task is None or self._queue.empty()):
                    self._save()
            except Exception as error:  # without this thread nothing would be saved, and nobody told
                self._fail(getattr(error, "strerror", None) or repr(error))
                self._trim_unsaved()
            if task is None:
                return

    def _save(self) -> None:
        """Rows that cannot be written stay for the next try."""
        allowed = self.store.allowance(self._limits, self._journal_bytes())
        for stream, blocks in list(self._unsaved.items()):
            while blocks:
                self.store.append(stream, blocks[0], allowed, self._limits.keep_rows)
                blocks.popleft()
            del self._unsaved[stream]
        self._failing = False

    def _trim_unsaved(self) -> None:
        sizes = {stream: sum(map(_size, blocks)) for stream, blocks in self._unsaved.items()}
        while sum(sizes.values()) > MOST_UNSAVED_BYTES:
            largest = max(sizes, key=sizes.__getitem__)
            sizes[largest] -= _size(self._unsaved[largest].popleft())

    def _fail(self, cause: str) -> None:
        if not self._failing:
            log.warning("%s: cannot save rows, so the recording may have a gap: %s", self._state_dir, cause)
        self._failing = True
        self.errors += 1


def _size(block: RowBlock) -> int:
    return 500 + block.values.nbytes + block.reasons.nbytes
