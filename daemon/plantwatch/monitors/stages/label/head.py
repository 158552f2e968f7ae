"""A set of labels, as the manifest holds it."""

from typing import NamedTuple

import msgspec

from plantwatch.monitors.stages.label.envelope import Ellipsoids

UNKNOWN = "unknown"


class Head(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One set of labels that exclude each other. With the defaults, the label is the most probable one."""

    name: str = "label"
    labels: tuple[str, ...]
    hold: float = 0  # the ticks of full evidence that the label withstands
    patience: float = 1  # how many times longer it takes to enter a label other than by its beginning
    confidence: tuple[float, float] = (0, 1)  # how often the label is right when its probability is 0, and when 1
    envelope: tuple[Ellipsoids, ...] = ()  # by label; without it there is no `unknown`, no suspect and no driver


class HeadNames(NamedTuple):
    """The keys of `values` that one head fills."""

    label: str
    confidence: str
    probabilities: str
    drivers: str
