"""Why a value is not good, and which signal is to blame."""

from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

QUALITIES = ("good", "uncertain", "bad")
FIRST_BAD = 100


class Reason(IntEnum):
    """Ordered so that the greater is the one to report. Checkpoints store the numbers: add, never renumber."""

    GOOD = 0
    # uncertain
    LAB_OVERDUE = 10
    NOT_LEARNT = 15
    LAB_OUTLIER = 17
    LATE = 20
    OUT_OF_TRAINING_RANGE = 30
    UNCERTAIN_INPUT = 40
    FILLED = 50
    STUCK = 55
    SUDDEN_LOSS = 58
    SUSPECT_SENSOR = 60
    NO_BASELINE = 70
    # bad
    GAP = 100
    WARMING_UP = 110
    MODEL_ERROR = 120
    EXPIRED = 125
    HEAT_IMBALANCE = 130
    TEMPERATURE_CROSS = 135
    STALE = 150
    FROZEN = 160
    CLOCK_SKEW = 170
    BAD_INPUT = 180
    LINK_DOWN = 190
    NOT_APPLICABLE = 200

    @property
    def quality(self) -> str:
        return QUALITIES[(self > 0) + (self >= FIRST_BAD)]

    @property
    def text(self) -> str | None:
        return self.name.lower() if self else None


# A verdict packs a reason and the number of a signal's name (0 for none) into an int32, so that the greatest of several
# verdicts is the worst reason together with its culprit. A good verdict is 0.
Verdicts = NDArray[np.int32]
_SHIFT = 20
BAD = FIRST_BAD << _SHIFT  # verdicts from here up are bad


def verdict(reason: Any, blame: Any = 0) -> Verdicts:
    reason = np.asarray(reason, np.int32)
    packed: Verdicts = (reason << _SHIFT | np.asarray(blame, np.int32)) * (reason > 0)
    return packed


def reason_of(verdicts: Verdicts) -> NDArray[np.int32]:
    return verdicts >> _SHIFT


def blame_of(verdicts: Verdicts) -> NDArray[np.int32]:
    return verdicts & (1 << _SHIFT) - 1


def quality_of(verdicts: Verdicts) -> NDArray[np.int8]:
    """Indexes into QUALITIES."""
    return (verdicts > 0).astype(np.int8) + (verdicts >= BAD)
