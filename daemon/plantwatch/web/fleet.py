"""Every monitor of every asset as one numbered list, to count, filter and sort without a loop over them."""

from collections.abc import Mapping, Sequence
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from plantwatch.config.plan import Plan
from plantwatch.connectors.board import Entry
from plantwatch.engine.arrays import Indexes
from plantwatch.engine.quality import BAD, Reason, reason_of
from plantwatch.engine.task import Batch
from plantwatch.values.times import NEVER

STATES = "alert", "bad", "uncertain", "warming_up", "good", "stopped"  # worst first


class Fleet:
    _made: WeakKeyDictionary[Plan, "Fleet"] = WeakKeyDictionary()

    @classmethod
    def of(cls, plan: Plan) -> "Fleet":
        if plan not in cls._made:
            cls._made[plan] = cls(plan)
        return cls._made[plan]

    def __init__(self, plan: Plan) -> None:
        self.batches = plan.batches
        self._batch = np.repeat(np.arange(len(self.batches)), [len(batch.assets) for batch in self.batches])  # [rows]
        self._asset = np.arange(len(self._batch)) - np.searchsorted(self._batch, self._batch)  # within its batch
        identities = [each for batch in self.batches for each in batch.identities]
        self._order = np.argsort([plan.assets[each.asset][0] for each in identities], kind="stable")
        self._text = [f"{each.asset} {each.monitor}".casefold() for each in identities]

    def place(self, row: int) -> tuple[Batch, int]:
        """A row's batch, and its asset's place there."""
        return self.batches[self._batch.item(row)], self._asset.item(row)

    def states(self, entries: Mapping[Batch, Entry]) -> Indexes:
        """`[rows]`, indexes into STATES."""
        parts = [_states(entries[batch]) for batch in self.batches]
        return np.concatenate([np.zeros(0, np.intp), *parts])  # a shard may have no assets

    def search(self, words: Sequence[str]) -> Indexes:
        """The rows whose asset and monitor hold every word, asset by asset as in the config."""
        rows = self._order
        for word in map(str.casefold, words):
            rows = rows[np.array([word in self._text[row] for row in rows.tolist()], bool)]
        return rows


def _states(entry: Entry) -> NDArray[np.intp]:
    """`[assets]`, indexes into STATES."""
    verdicts = entry.results.verdicts[-1]
    reasons = reason_of(verdicts)
    found = np.where(verdicts > 0, STATES.index("uncertain"), STATES.index("good"))
    found[verdicts >= BAD] = STATES.index("bad")
    found[reasons == Reason.WARMING_UP] = STATES.index("warming_up")
    found[reasons == Reason.NOT_APPLICABLE] = STATES.index("stopped")
    firing = entry.runner.alerts.latest
    found[firing.assets[firing.fired[-1] < NEVER]] = STATES.index("alert")
    return found
