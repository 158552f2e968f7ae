"""A value that is sent on change stays good only while something proves that we would have heard a change."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from plantwatch.connectors.source import Inbox
from plantwatch.values.quality import Status


class Holds:
    """Keeps a source's signals `link_down` while their value is unknown or in doubt. Masks are `[signals]`."""

    def __init__(self, inbox: Inbox) -> None:
        self.known = np.zeros(inbox.size, bool)  # no change can have been missed since the last sample
        self._doubted = np.zeros(inbox.size, bool)  # the publisher or the broker is silent for now
        self._any_doubted = False
        self._inbox = inbox

    def heard(self, indexes: Any) -> None:
        """Call after adding samples, since a sample alone ends `link_down`."""
        indexes = np.asarray(indexes)
        self.known[indexes] = True
        if self._any_doubted:
            self._mark(indexes[self._doubted[indexes]], Status.LINK_DOUBTED)

    def forget(self, indexes: Any, arrival: Any) -> None:
        self.known[indexes] = False
        self._mark(indexes, Status.LINK_DOWN, arrival)

    def doubt(self, doubted: NDArray[np.bool_]) -> None:
        """These, and no others, are in doubt from now on."""
        self._mark(np.flatnonzero(doubted & ~self._doubted), Status.LINK_DOUBTED)
        self._mark(np.flatnonzero(self._doubted & ~doubted & self.known), Status.LINK_UP)
        self._doubted = doubted
        self._any_doubted = bool(doubted.any())

    def insist(self) -> None:
        """Call after something else has marked every signal as up."""
        self._mark(np.flatnonzero(self._doubted | ~self.known), Status.LINK_DOUBTED)

    def _mark(self, indexes: Any, event: Status, arrival: Any = None) -> None:
        if len(indexes):
            self._inbox.mark(indexes, event, arrival)
