"""The latest result of every monitor. All sinks get results from here, so times only rise and nothing outlives its
`valid_until` on any of them.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from plantwatch.engine.quality import Reason, verdict
from plantwatch.engine.results import Results
from plantwatch.engine.runner import Runner
from plantwatch.engine.task import Batch
from plantwatch.values.clock import Clock
from plantwatch.values.times import MILLISECOND, NEVER, SECOND

SLOW_PERIOD = 10 * SECOND


class Listener(Protocol):
    """A sink, or whatever else follows the results."""

    def configure(self, batches: Sequence[Batch]) -> None: ...

    def publish(self, results: Results) -> None: ...


@dataclass
class Entry:
    runner: Runner
    results: Results
    sent_until: int  # no result of this time or earlier may go out as news
    expires: int = NEVER  # by Clock.elapsed, which a step of the host's clock does not move


class Board:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._entries: dict[Batch, Entry] = {}
        self._listeners: Sequence[Listener] = ()
        self._keepers: Sequence[Listener] = ()

    def configure(
        self,
        runners: Iterable[Runner],
        sinks: Sequence[Listener],
        sent_before: int = 0,
        keepers: Sequence[Listener] = (),
    ) -> None:
        """Ticks that closed up to `sent_before` may have been published by an earlier process.

        `keepers` hear of shadows too, and `sinks` never do.
        """
        sent = {each: entry.sent_until for batch, entry in self._entries.items() for each in batch.identities}
        self._entries = {}
        self._listeners = [*sinks, *keepers]
        self._keepers = keepers
        for runner in runners:
            batch = runner.batch
            sent_until = sent_before - batch.lateness
            now = self._clock.now() - batch.lateness
            if batch.period > SLOW_PERIOD and now >= runner.aligner.watermark:
                sent_until = min(sent_until, now)  # a tick that is yet to come is too dear to hold back
            sent_until = max(sent_until, *(sent.get(each, sent_until) for each in batch.identities))
            self._entries[batch] = Entry(runner, runner.latest, sent_until)
        for sink in sinks:
            sink.configure([batch for batch in self._entries if not batch.shadow_of])
        for keeper in keepers:
            keeper.configure(list(self._entries))
        for entry in self._entries.values():
            self.post(replace(entry.results, repeat=True))

    def post(self, results: Results) -> None:
        batch = results.batch
        time = results.times.item(-1)
        left = time + batch.valid_for - self._clock.now()
        if time and not 0 <= left <= 2 * batch.valid_for:  # too old already, or the clock has gone back
            results = Results.all_bad(batch, time, verdict(Reason.EXPIRED), repeat=results.repeat)
        entry = self._entries[batch]
        entry.expires = self._clock.elapsed() + min(left, batch.valid_for) if results.values else NEVER
        self._send(entry, results)

    def entries(self) -> dict[Batch, Entry]:
        """What holds now."""
        self.expire()
        return self._entries

    def expire(self) -> None:
        now = self._clock.now()
        elapsed = self._clock.elapsed()
        for batch, entry in self._entries.items():
            too_old = elapsed > entry.expires or now > entry.results.times.item(-1) + batch.valid_for
            if too_old and entry.expires < NEVER:
                entry.expires = NEVER
                self._send(entry, Results.all_bad(batch, _time_of_expiry(entry), verdict(Reason.EXPIRED)))

    def _send(self, entry: Entry, results: Results) -> None:
        time = results.times.item(-1)
        if time <= entry.sent_until:
            results = replace(results, repeat=True)
        entry.results = results
        entry.sent_until = max(entry.sent_until, time)
        for listener in self._keepers if results.batch.shadow_of else self._listeners:
            listener.publish(results)


def _time_of_expiry(entry: Entry) -> int:
    """The next tick if that one was passed over, and else just before or after a tick, so that times only rise."""
    runner, period = entry.runner, entry.runner.batch.period
    last: int = max(entry.results.times.item(-1), entry.sent_until)
    following = (last // period + 1) * period
    if following > runner.aligner.watermark:
        return last + MILLISECOND
    running: int = runner.job.block.times.item(-1) if runner.job else NEVER
    return max(min(following, running - MILLISECOND), last + 1)
