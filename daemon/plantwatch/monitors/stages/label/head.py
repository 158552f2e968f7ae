"""A set of labels, as the manifest holds it, and what its stages share."""

from collections.abc import Callable
from typing import Any

import msgspec
from numpy.typing import NDArray

from plantwatch.engine.arrays import Indexes
from plantwatch.monitors.stages.label.envelope import Ellipsoids

UNKNOWN = "unknown"

# For windows [n, window, inputs] of assets [n], one head's probabilities [n, labels].
Ask = Callable[[NDArray[Any], Indexes], NDArray[Any]]


class Head(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One set of labels that exclude each other. With the defaults, the label is the most probable one."""

    name: str = "label"
    labels: tuple[str, ...]
    normal: tuple[str, ...] = ()  # the labels that are no cause for alarm
    hold: float = 0  # the ticks of full evidence that the label withstands
    patience: float = 1  # how many times more it can gather in the aftermath of a transient
    caution: float = 1  # the odds by which a fault must lead a normal label
    confidence: tuple[float, float] = (0, 1)  # how often the label is right when its probability is 0, and when 1
    envelope: tuple[Ellipsoids, ...] = ()  # by label; without it there is no `unknown`, no suspect and no driver


class HeadNames:
    """The keys of one head's values and notes. Each array starts with `[ticks, assets]`."""

    def __init__(self, head: str = "label", *, alone: bool = True) -> None:
        prefix = "" if alone else f"{head}_"
        self.label = "label" if alone else head
        self.confidence = f"{prefix}confidence"
        self.probabilities = f"{prefix}probabilities"
        self.drivers = f"{prefix}drivers"

        self.means = "means"  # [inputs], of the window, and so the same for every head
        self.leader = f"{prefix}leader"  # the key of the most probable label's envelope
        self.misfit = f"{prefix}misfit"  # [stages], against the leader's envelope and without the suspect
        self.suspect = f"{prefix}suspect"  # a signal, or -1
        self.weights = f"{prefix}weights"  # [labels + 1], with `unknown`: steadied in place of the probabilities
        self.like_normal = f"{prefix}like normal"  # though a transient leads
        self.transient = f"{prefix}transient"  # the leader is one
        self.aftermath = f"{prefix}aftermath"  # and the window is like its later course, not its beginning
