"""Follow the lab store for the engine, even where somebody restores or deletes it meanwhile."""

import logging
import time
from collections import defaultdict

from msgspec.structs import replace

from plantwatch.engine.log import LabResult
from plantwatch.state.lab import LabStore, Report, Rule, latest

log = logging.getLogger(__name__)

RESENT = 256  # the newest results of each signal, at each start
COPY_SECONDS = 0.2  # for a backup that is being copied into place


class Follower:
    """Its methods wait for the disk."""

    def __init__(self, store: LabStore) -> None:
        self.started = False
        self.replacements = 0  # how often the store has turned out to be another
        self._store = store
        self._known: list[Report] = []  # all that it has read
        self._news: list[LabResult] = []

    def news(self, now: int) -> list[LabResult]:
        """What the engine lacks. After the start a result counts from now, whatever its reported time."""
        self.catch_up()
        news, self._news = self._news, []
        if self.started:
            return [replace(each, reported_time=now) for each in news]
        self.started = True
        by_signal = defaultdict(list)
        for _, _, result in latest(self._known):
            by_signal[result.asset, result.signal].append(replace(result, reported_time=min(result.reported_time, now)))
        resent = (result for results in by_signal.values() for result in results[-RESENT:])
        return sorted(resent, key=lambda each: each.reported_time)

    def add(self, results: list[tuple[LabResult, Rule]], origin: str) -> None:
        """On return they are in the store, and can be put back into another."""
        self.catch_up()
        replacements = None
        while replacements != self.replacements:
            replacements = self.replacements
            self._store.add(results, origin)
            self.catch_up()

    def catch_up(self) -> None:
        """Call this before writing, so that nothing is judged against a store that lacks what we know."""
        last = self._known[-1:]
        reports = self._store.reports(last[0].id - 1 if last else 0)
        if reports[: len(last)] == last:
            self._known += reports[len(last) :]
            self._news += [each.result for each in reports[len(last) :]]
            return
        time.sleep(COPY_SECONDS)
        added = self._store.put_back(self._known)
        log.warning("%s was replaced or deleted; the %d reports that it lacked are put back", self._store.path, added)
        standing = {each.result for each in latest(self._known)}
        self._known = self._store.reports()
        self._news += [each.result for each in latest(self._known) if each.result not in standing]
        self.replacements += 1
