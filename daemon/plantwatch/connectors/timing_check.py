"""Watch a source whose samples miss their ticks, and tell the user what to set."""

import logging
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from plantwatch.config.bindings import Binding
from plantwatch.connectors.advice import Advice, Adviser
from plantwatch.connectors.delays import Delays
from plantwatch.connectors.link import Context
from plantwatch.connectors.source import Inbox
from plantwatch.engine.arrays import Indexes
from plantwatch.engine.log import Samples

log = logging.getLogger(__name__)

KEEPS_ON = 3  # troubles of one signal
MOST_LOGGED = 5


class TimingCheck:
    """A signal is watched from its first trouble until it is seen to be timely. A probe watches all from the start."""

    def __init__(self, name: str, inbox: Inbox, bindings: Sequence[Binding], context: Context) -> None:
        self._name, self._inbox, self._bindings = name, inbox, bindings
        self._whole, self._probe = context.shard is None, context.probe
        self._delays: Delays | None = None
        self._troubles = np.zeros(0, np.int64)  # these two: [signals], while any is watched
        self._watched = np.zeros(0, bool)
        if context.probe:
            self.note_trouble(np.arange(inbox.size))

    def observe(self, samples: Samples) -> None:
        if self._delays and not self._behind:
            self._delays.observe(samples, self._watched)

    def note_trouble(self, signals: Indexes) -> None:
        """A sample of each was late, ahead or backdated."""
        if self._behind:
            return
        if not self._delays:
            self._delays = Delays(self._inbox.size)
            self._troubles = np.zeros(self._inbox.size, np.int64)
            self._watched = np.zeros(self._inbox.size, bool)
        np.add.at(self._troubles, signals, 1)
        self._watched[signals] = True

    def span(self) -> tuple[float, float] | None:
        """The least and greatest usual delay, in seconds."""
        seen = self._delays.evidence() if self._delays else None
        if seen is None or np.isnan(seen.least).all():
            return None
        return float(np.nanmin(seen.least)), float(np.nanmax(seen.greatest))

    def advice(self, lateness: int) -> list[Advice]:
        if not self._delays:
            return []
        return self._adviser.advise(self._delays.evidence(), lateness, self._inbox.measured_offset)

    def review(self, lateness: int) -> None:
        """Give the inbox the advice for signals that keep having trouble, and log what is new."""
        if not self._delays:
            return
        advice = self.advice(lateness)
        due = [each for each in advice if self._troubles[each.signals].max() >= KEEPS_ON]
        self._tell(due)
        timely = self._delays.evidence().ticking.copy()
        timely[[signal for each in advice for signal in each.signals]] = False
        self._troubles[timely], self._watched[timely] = 0, False
        if not self._watched.any():
            self._delays = None

    def _tell(self, due: list[Advice]) -> None:
        before = self._inbox.advice
        self._inbox.advice = {signal: text for each in due for text in [each.sentence()] for signal in each.signals}
        news = [each for each in due if any(_sets_more(each, before.get(signal)) for signal in each.signals)]
        for each in news[:MOST_LOGGED]:
            log.warning("source %s: %s", self._name, each.sentence())
        if len(news) > MOST_LOGGED:
            more = len(news) - MOST_LOGGED
            log.warning('source %s: "plantwatch check --connect" has advice for %d more', self._name, more)

    @property
    def _behind(self) -> bool:
        """Delays of our own making would pass for a clock that is out. A probe is there to show all delays."""
        return self._inbox.lag > 0 and not self._probe

    @cached_property
    def _adviser(self) -> Adviser:
        return Adviser(self._name, self._inbox.settings, self._bindings, whole=self._whole)


def _sets_more(advice: Advice, before: str | None) -> bool:
    """Whether it is more than the last advice with other figures."""
    return before is None or any(f"{key} = " not in before for keys in advice.tables.values() for key in keys)
