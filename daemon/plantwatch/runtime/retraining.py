"""Watch the running models for signs that they are due for retraining."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Mapping

import numpy as np

from plantwatch.connectors.board import Entry
from plantwatch.engine.quality import BAD
from plantwatch.engine.runner import Runner
from plantwatch.engine.task import Batch
from plantwatch.monitors.retraining import CAUSES, Wear
from plantwatch.state.wear import Worn
from plantwatch.values.times import NEVER

log = logging.getLogger(__name__)


class WearWatch:
    def __init__(self, runners: Iterable[Runner], known: Iterable[Worn]) -> None:
        """What is `known` holds for as long as an asset's monitor has the same model."""
        by_monitor = defaultdict(list)
        for each in known:
            by_monitor[each.asset, each.monitor, each.model].append(each)
        self.wear: dict[Batch, Wear] = {}
        for runner in runners:
            batch = runner.batch
            if batch.shadow_of or not (wear := Wear(batch, runner.pipeline)).causes:
                continue
            self.wear[batch] = wear
            for asset, name in enumerate(batch.assets) if by_monitor else ():
                for each in by_monitor.get((name, batch.name, batch.models[asset]), ()):
                    if (cause := wear.causes.get(each.cause)) is not None:
                        wear.score[asset, cause] = each.score
                        wear.due[asset, cause] = each.due

    def look(self, entries: Mapping[Batch, Entry], elapsed: int) -> None:
        for batch, wear in self.wear.items():
            entry = entries[batch]
            before = wear.due
            firing = entry.runner.alerts.latest
            alerted = np.isin(np.arange(len(batch.assets)), firing.assets[firing.fired[-1] < NEVER])
            wear.look(elapsed, entry.results.verdicts[-1] < BAD, alerted)
            for asset in np.flatnonzero((wear.due & ~before).any(axis=1)).tolist():
                reasons = "; ".join(wear.reasons(asset).values())
                log.warning("%s %s: retraining is due: %s", batch.assets[asset], batch.name, reasons)

    def worn(self) -> list[Worn]:
        found = []
        for batch, wear in self.wear.items():
            for asset, cause in np.argwhere(wear.score).tolist():
                owner = batch.assets[asset], batch.name, batch.models[asset]
                found.append(
                    Worn(*owner, CAUSES[cause].name, wear.score.item(asset, cause), wear.due.item(asset, cause))
                )
        return found
