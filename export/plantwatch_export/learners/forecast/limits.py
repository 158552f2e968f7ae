"""How good a forecast's time to limit is."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from plantwatch.engine.arrays import Floats
from plantwatch.engine.settings import Bounds
from plantwatch.monitors.stages.curves import TIMES, steps_to_limit
from plantwatch.values.times import SECOND
from plantwatch_export.report import Section, Table, percent
from plantwatch_export.terminal import about

POOR = 0.2  # the share of times that are false or missing, from which the verdict says so


class LimitScore(NamedTuple):
    """Of one published time, over the windows that are still short of the limit. None where nothing can be counted."""

    approaches: int  # stretches of windows within whose horizon the limit is truly reached
    foreseen: float | None  # the share of those windows that have a time
    false: float | None  # the share of the times after which the limit was not reached within the horizon
    error_s: float | None  # the median error of the other times


def seconds_to_limit(now: NDArray[Any], curve: NDArray[Any], limit: Bounds, period: int) -> Floats:
    """From `now: [windows]` along `curve: [windows, horizon]`, as the daemon counts it."""
    rising = steps_to_limit(now, curve, np.array([limit.above], float), 1)
    falling = steps_to_limit(now, curve, np.array([limit.below], float), -1)
    return np.asarray(np.fmin(rising, falling) * period / SECOND)


def score_limits(times: Mapping[str, Floats]) -> dict[str, LimitScore]:
    """By published value, from `Errors.times`."""
    return {
        name + end: _score(true, each)
        for name, (true, *published) in times.items()
        for end, each in zip(TIMES, published, strict=True)
    }


def _score(true: Floats, published: Floats) -> LimitScore:
    comes = true > 0
    said = (published > 0) & (true != 0)
    right = comes & said
    return LimitScore(
        approaches=int(np.count_nonzero(np.diff(comes.astype(int), prepend=0) == 1)),
        foreseen=float(said[comes].mean()) if comes.any() else None,
        false=float(1 - comes[said].mean()) if said.any() else None,
        error_s=float(np.median(np.abs(published - true)[right])) if right.any() else None,
    )


def limit_warnings(scores: Mapping[str, LimitScore]) -> list[str]:
    """Of the curves' times. The interval's edge is meant to be early, and so is often false."""
    warnings = []
    for name, score in scores.items():
        if not name.endswith(TIMES[0]):
            continue
        if not score.approaches:
            warnings.append(f"The test part never comes up to the limit, so {name} could not be checked.")
        if score.false is not None and score.false > POOR:
            warnings.append(
                f"After {percent(score.false)} of the values of {name}, the limit was not reached within the horizon; "
                'alert on short times only, or give the alert a "for".'
            )
        if score.foreseen is not None and 1 - score.foreseen > POOR:
            warnings.append(
                f"{name} was null in {percent(1 - score.foreseen)} of the windows that led to the limit; "
                f"{name.removesuffix(TIMES[0])}{TIMES[1]} misses fewer."
            )
    return warnings


def limit_sections(scores: Mapping[str, LimitScore]) -> list[Section]:
    rows = [
        [
            name,
            str(score.approaches),
            *(None if share is None else percent(share) for share in (score.foreseen, score.false)),
            None if score.error_s is None else about(score.error_s),
        ]
        for name, score in scores.items()
    ]
    caption = (
        "Over held-out windows that are still short of the limit. Foreseen: the limit came within the horizon, and "
        "there was a time. False: there was a time, and the limit did not come within the horizon."
    )
    headings = ["value", "approaches", "foreseen", "false", "median error"]
    return [Section("Time to limit", [Table(headings, rows, caption)])] if rows else []
