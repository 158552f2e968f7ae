"""What a task takes and what it gives."""

from dataclasses import dataclass, field

import msgspec

from plantwatch.engine.settings import Aggregate


class Input(msgspec.Struct, frozen=True, omit_defaults=True):
    """One input of a model or calculator. Numbers are in `unit`, durations in nanoseconds; None is not known."""

    name: str
    unit: str | None = None
    aggregate: Aggregate = "last"
    low: float | None = None  # the range, mean and spread of the training data
    high: float | None = None
    mean: float | None = None
    std: float | None = None
    interval: int | None = None  # the usual time between samples in the training data
    slow_interval: int | None = None  # the same, where they came slowest
    longest_still: int | None = None  # the longest that it kept one value there
    optional: bool = False  # while it is bad it is NaN, and the result is none the worse


@dataclass(frozen=True)
class Field:
    """One key of a result's `values`. Its array is `[ticks, assets]`, or `[ticks, assets, n]` where said."""

    name: str
    unit: str | None = None
    labels: tuple[str, ...] = ()  # integers that index these, -1 for null; with a third axis, a list of them
    # The labels that are no cause for alarm, where the model says so. The tasks of a batch may differ in this.
    normal: tuple[str, ...] = field(default=(), compare=False)
    keys: tuple[str, ...] = ()  # a third axis, published as an object with these keys
    steps: int = 0  # a third axis of steps ahead, published as a list
    optional: bool = False  # NaN is null; in any other field a number that is not finite is a `model_error`
    null_is_unknown: bool = False  # null is for lack of data, so it does not end an alert
    metric: bool = True  # whether Prometheus gets it
    horizons: tuple[int, ...] = ()  # the steps, from 1, that Prometheus gets; default: the first, middle and last
