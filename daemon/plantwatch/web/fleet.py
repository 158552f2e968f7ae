"""Every monitor of every asset as one numbered list, to count, filter and sort without a loop over them."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from plantwatch.config.plan import Plan
from plantwatch.connectors.board import Entry
from plantwatch.engine.alerts import SEVERITIES
from plantwatch.engine.arrays import Flags, Indexes
from plantwatch.engine.events.followers import label_fields
from plantwatch.engine.quality import BAD, Reason, reason_of
from plantwatch.engine.task import Batch, Identity
from plantwatch.monitors.retraining import Wear
from plantwatch.values.times import NEVER

STATES = "alert", "bad", "uncertain", "warming_up", "good", "stopped"  # worst first
NO_ALERT = len(SEVERITIES)


class Standing(NamedTuple):
    """Each is `[rows]`."""

    state: Indexes  # into STATES
    severity: Indexes  # of the worst alert that fires: into SEVERITIES, or NO_ALERT
    reason: Indexes


class Fleet:
    _made: WeakKeyDictionary[Plan, "Fleet"] = WeakKeyDictionary()

    @classmethod
    def of(cls, plan: Plan) -> "Fleet":
        if plan not in cls._made:
            cls._made[plan] = cls(plan)
        return cls._made[plan]

    def __init__(self, plan: Plan) -> None:
        self.batches = plan.published
        self._batch = np.repeat(np.arange(len(self.batches)), [len(batch.assets) for batch in self.batches])  # [rows]
        self._asset = np.arange(len(self._batch)) - np.searchsorted(self._batch, self._batch)  # within its batch
        identities = [each for batch in self.batches for each in batch.identities]
        self.rows = {each: row for row, each in enumerate(identities)}
        self._order = np.argsort([plan.assets[each.asset][0] for each in identities], kind="stable")
        self._text = [f"{each.asset} {each.monitor}".casefold() for each in identities]
        self._labels = {batch: label_fields(batch) for batch in self.batches}

    def place(self, row: int) -> tuple[Batch, int]:
        """A row's batch, and its asset's place there."""
        return self.batches[self._batch.item(row)], self._asset.item(row)

    def rows_of(self, asset: str) -> list[int]:
        identities = (Identity(asset, name) for name in dict.fromkeys(batch.name for batch in self.batches))
        return [self.rows[each] for each in identities if each in self.rows]

    def standing(self, entries: Mapping[Batch, Entry]) -> Standing:
        nobody = np.zeros(0, np.intp)  # a shard may have no assets
        verdicts = np.concatenate([nobody, *(entries[batch].results.verdicts[-1] for batch in self.batches)])
        severity = np.concatenate([nobody, *(_severities(entries[batch]) for batch in self.batches)])
        reason = reason_of(verdicts.astype(np.int32)).astype(np.intp)
        state = np.where(verdicts > 0, STATES.index("uncertain"), STATES.index("good"))
        state[verdicts >= BAD] = STATES.index("bad")
        state[reason == Reason.WARMING_UP] = STATES.index("warming_up")
        state[reason == Reason.NOT_APPLICABLE] = STATES.index("stopped")
        state[severity < NO_ALERT] = STATES.index("alert")
        return Standing(state, severity, reason)

    def due(self, wear: Mapping[Batch, Wear]) -> Flags:
        """`[rows]`: for retraining."""
        parts = (
            wear[each].due.any(axis=1) if each in wear else np.zeros(len(each.assets), bool) for each in self.batches
        )
        return np.concatenate([np.zeros(0, bool), *parts])

    def search(self, words: Sequence[str], entries: Mapping[Batch, Entry]) -> Indexes:
        """The rows that have every word in their asset, monitor or present label, asset by asset as in the config."""
        rows = self._order
        for word in map(str.casefold, words):
            named = np.array([word in self._text[row] for row in rows.tolist()], bool)
            parts = [self._labelled(entries[batch], word) for batch in self.batches]
            labelled = np.concatenate([np.zeros(0, bool), *parts])
            rows = rows[named | labelled[rows]]
        return rows

    def _labelled(self, entry: Entry, word: str) -> Flags:
        results = entry.results
        found = np.zeros(len(results.batch.assets), bool)
        for field in self._labels[results.batch] if results.values else ():
            if matching := [index for index, label in enumerate(field.labels) if word in label.casefold()]:
                found |= np.isin(results.values[field.name][-1], matching)
        found &= results.verdicts[-1] < BAD
        return found


def _severities(entry: Entry) -> Indexes:
    """`[assets]`"""
    firing = entry.runner.alerts.latest
    found = np.full(len(entry.runner.batch.assets), NO_ALERT)
    if rows := np.flatnonzero(firing.fired[-1] < NEVER).tolist():
        np.minimum.at(found, firing.assets[rows], [SEVERITIES.index(firing.alerts[row].severity) for row in rows])
    return found
