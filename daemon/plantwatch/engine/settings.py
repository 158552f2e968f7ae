"""A signal and a monitor, as a config or a recipe describes them."""

from pathlib import Path
from typing import Any, Literal

import msgspec

from plantwatch.values.errors import UserError
from plantwatch.values.quality import OwnCodes, QualityCodes
from plantwatch.values.settings import Settings
from plantwatch.values.times import Duration, MaxAge, Period

Aggregate = Literal["last", "mean"]
LARGEST = 1e30  # beyond this a number is a sentinel, and might not survive as float32
USUAL_SENTINELS = (
    -9999.0,
    -9999.9,
    -99999.0,
    -999999.0,
    -32768.0,
)  # so large that a measurement seldom hits one
ABSOLUTE_ZERO = {"degC": -273.15, "°C": -273.15, "degF": -459.67, "°F": -459.67}
_DECODING_KEYS = "records_field", "encoding", "bits", "signed", "scale", "offset"  # each changes the value that is read
_PAYLOAD_KEYS = *_DECODING_KEYS, "quality_field", "quality_codes", "ignore_fields"


class Signal(Settings, frozen=True, kw_only=True):
    # Where it comes from. `{asset}` in any of these stands for the asset's name.
    source: str | None = None
    topic: str | None = None
    field: str | None = None
    tag: str | None = None
    node: str | None = None
    metric: str | None = None
    monitor: str | None = None
    output: str | None = None
    column: str | None = None
    # How to read it in an MQTT payload.
    time_field: str | None = None
    records_field: str | None = None
    quality_field: str | None = None
    quality_codes: QualityCodes | OwnCodes | None = None
    ignore_fields: tuple[str, ...] = ()
    encoding: Literal["decimal", "hex"] | None = None
    bits: tuple[int, int] | None = None  # the lowest and the highest
    signed: bool = False
    scale: float = 1.0
    offset: float = 0.0
    # How to judge it, in its own unit.
    unit: str | None = None
    ignore_unit: str | None = None  # one that the source announces by mistake
    range: tuple[float, float] | None = None
    sentinels: tuple[float, ...] = ()
    max_age: MaxAge | None = None
    frozen_after: MaxAge | None = None
    max_step: float | None = None
    aggregate: Aggregate | None = None

    def __post_init__(self) -> None:
        if self.range and not self.range[0] < self.range[1]:
            raise UserError(f"range {list(self.range)} must be [low, high]")
        if self.max_step is not None and not self.max_step > 0:
            raise UserError("max_step must be above zero")
        if (self.monitor is None) != (self.output is None):
            raise UserError('"monitor" and "output" go together')
        if self.monitor and self.source:
            raise UserError('give "source" or "monitor", not both')

    @property
    def limits(self) -> tuple[float, float]:
        """The least and greatest value that counts as measured."""
        low, high = self.range or (ABSOLUTE_ZERO.get(self.unit or "", -LARGEST), LARGEST)
        return float(max(low, -LARGEST)), float(min(high, LARGEST))

    @property
    def has_usual_sentinels(self) -> bool:
        return not (self.sentinels or self.range or self.monitor)

    @property
    def failure_codes(self) -> tuple[float, ...]:
        return USUAL_SENTINELS if self.has_usual_sentinels else self.sentinels

    @property
    def identity(self) -> str:
        """What makes it this sensor in this unit; stored values are dropped when it changes."""
        parts = self.topic, self.field, self.tag, self.node, self.metric, self.monitor, self.output, self.unit
        decoding = [f"{key}={value}" for key, value in self._given(_DECODING_KEYS).items()]
        return "\x1f".join(part or "" for part in (*parts, *decoding))

    @property
    def payload_keys(self) -> list[str]:
        """Those that it sets of the keys that only an MQTT source obeys."""
        return list(self._given(_PAYLOAD_KEYS))

    def _given(self, keys: tuple[str, ...]) -> dict[str, Any]:
        return {key: getattr(self, key) for key in keys if getattr(self, key) != getattr(_DEFAULT_SIGNAL, key)}


_DEFAULT_SIGNAL = Signal()


def for_asset(template: str, asset: str) -> str:
    return template.replace("{asset}", asset)


class Bounds(Settings, frozen=True, kw_only=True):
    above: float | None = None
    below: float | None = None

    def __post_init__(self) -> None:
        if self.above is None and self.below is None:
            raise UserError('give "above" or "below"')


class RunWhen(Bounds, frozen=True, kw_only=True):
    """The monitor applies while the signal, in its own unit, is above `above` and below `below`."""

    signal: str

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.above is not None and self.below is not None and self.above >= self.below:
            raise UserError('"above" must be less than "below", or the monitor never runs')


class Alert(Settings, frozen=True, kw_only=True):
    """Fires once its one test of an output has held for `for`. Labels take `is` or `is_not`, numbers the other two."""

    output: str
    is_: str | tuple[str, ...] | None = msgspec.field(default=None, name="is")
    is_not: str | tuple[str, ...] | None = None
    above: float | None = None
    below: float | None = None
    for_: Duration = msgspec.field(default=Duration(0), name="for")
    severity: Literal["info", "warning", "critical"] = "warning"
    summary: str | None = None

    def __post_init__(self) -> None:
        if sum(test is not None for test in (self.is_, self.is_not, self.above, self.below)) != 1:
            raise UserError('give exactly one of "is", "is_not", "above" and "below"')

    @property
    def labels(self) -> tuple[str, ...]:
        """The labels that `is` or `is_not` names."""
        named = self.is_ or self.is_not or ()
        return (named,) if isinstance(named, str) else named


class Monitor(Settings, frozen=True, kw_only=True):
    model: Path | None = None
    shadow: Path | None = None  # a candidate that runs beside `model`
    calculator: str | None = None
    period: Period | None = None
    parameters: dict[str, Any] = {}  # each task or calculator checks these against its own Settings
    inputs: dict[str, str] = {}  # input name -> signal name, where they differ
    run_when: RunWhen | None = None
    alerts: list[Alert] = []
    limits: dict[str, Bounds] = {}  # forecast output -> the limit whose time is published
    horizons: list[Period] = []  # forecast horizons for Prometheus; default: the first, middle and last step
    probabilities: bool = False  # per-class probabilities for Prometheus

    def __post_init__(self) -> None:
        if (self.model is None) == (self.calculator is None):
            raise UserError('give either "model" or "calculator"')
        if self.shadow and not self.model:
            raise UserError('a "shadow" runs beside a "model"; a calculator can have none')
        if self.calculator and not self.period:
            raise UserError('a calculator needs a "period", such as "1min"')

    def signal_for(self, input_name: str) -> str:
        return self.inputs.get(input_name, input_name)
