"""What a comparison finds. `--json` prints it as it stands here."""

from typing import Any, Literal

import msgspec

from plantwatch_export.compare.uncertainty import Estimate

Outcome = Literal["caught", "missed", "weaker", "renamed", "slight", "false", "new"]


class Model(msgspec.Struct):
    file: str
    id: str
    network: str | None
    bytes: int
    window_seconds: float  # how long it needs before its first result
    cpu_microseconds: float  # for a result in this replay, the engine's share included
    trained_on: float | None  # the share of this history that it has learnt; None if it does not say
    answered: float  # the share of judged ticks whose result is not bad
    good: float
    events: list[dict[str, Any]]  # as `replay --json` gives them


class Numbers(msgspec.Struct):
    """One output. The errors are on the true values for which both models have a result."""

    output: str
    unit: str | None
    ahead: float  # seconds
    difference: float | None  # the root mean square of new less old, at every tick
    spread: float | None  # the standard deviation of the old model's values
    samples: int = 0
    old_rmse: Estimate | None = None
    new_rmse: Estimate | None = None
    ratio: Estimate | None = None  # new over old
    old_coverage: Estimate | None = None
    new_coverage: Estimate | None = None
    coverage_gain: Estimate | None = None


class Labels(msgspec.Struct):
    output: str
    agreement: Estimate | None
    ticks: int = 0  # whose truth is known
    old_right: Estimate | None = None
    new_right: Estimate | None = None
    gain: Estimate | None = None


class Stretch(msgspec.Struct):
    """In which the models disagree, with what each says in its middle."""

    asset: str
    output: str
    start: str
    end: str
    seconds: float
    old: str | float
    new: str | float


class Alarm(msgspec.Struct):
    """One of the old model, or with the outcome `new`, one that only the new model raises."""

    asset: str
    alert: str
    start: str
    end: str
    outcome: Outcome
    real: bool | None  # None where there is no truth
    delay: float | None = None  # seconds by which the new model is later


class Unfounded(msgspec.Struct):
    """One alert's alarms on the judged history that no truth confirms."""

    alert: str
    old: int = 0
    new: int = 0
    old_share: float = 0  # of the time
    new_share: float = 0
    assets: list[str] = []  # on which the new model is in such alarms for much more of the time


class Comparison(msgspec.Struct, kw_only=True):
    safe: bool
    reasons: list[str]  # why it is not
    notices: list[str]
    start: str
    end: str
    assets: int
    judged: float  # the share of the history on which errors and false alarms are counted
    old: Model
    new: Model
    less_good: list[str]  # the assets on which the new model's results are good much less often
    numbers: list[Numbers]
    labels: list[Labels]
    alarms: list[Alarm]
    unfounded: list[Unfounded]
    disagreements: list[Stretch]  # the longest
