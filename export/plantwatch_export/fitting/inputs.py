"""Check that a history's inputs can be learnt from, and describe them for the manifest."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from plantwatch.engine.arrays import Flags
from plantwatch.engine.fields import Input
from plantwatch.engine.quality import Reason
from plantwatch.engine.stillness import with_longest_still
from plantwatch.values.errors import UserError
from plantwatch.values.times import format_duration
from plantwatch_export.fitting.dataset import Dataset

EXPECTED = (Reason.WARMING_UP, Reason.NOT_APPLICABLE)
FEWEST_STEPS = 200  # float32 values across a signal's usual range


def describe_inputs(
    data: Dataset, names: Sequence[str], rows: NDArray[np.float32], seen: Flags, period: int
) -> list[Input]:
    """Ranges are of those `rows: [ticks, inputs]` that the model has `seen`."""
    inputs = []
    for column, each in enumerate(data.described(names)):
        values = rows[:, column][seen].astype(np.float64)
        low, high, mean, std = (float(figure(values)) for figure in (np.min, np.max, np.mean, np.std))
        inputs.append(replace(each, low=low, high=high, mean=mean, std=std))
    return with_longest_still(inputs, period, rows, seen)


def joined(machines: Sequence[Sequence[Input]]) -> list[Input]:
    """What several machines' descriptions come to: the widest range, and the longest of each duration."""
    inputs = []
    for alike in zip(*machines, strict=True):
        table = {key: [getattr(each, key) for each in alike] for key in Input.__struct_fields__}
        figures = {
            key: max(filter(lambda each: each is not None, values), default=None) for key, values in table.items()
        }
        figures["low"] = min(table["low"])
        figures["mean"] = float(np.mean(table["mean"]))
        figures["std"] = float(np.sqrt(np.mean(np.square(table["std"])) + np.var(table["mean"])))
        inputs.append(replace(alike[0], **figures))
    return inputs


def check_usable(data: Dataset, window: int, period: int) -> None:
    _check_means(period, data)
    share = data.usable(window, data.inputs).mean()
    if share < 0.5 and (fault := _commonest_fault(data, window))[0] not in EXPECTED:
        data.notices.append(f"only {share:.0%} of the windows are usable, mostly because of {_told(*fault)}")


def why_unusable(data: Dataset, window: int, period: int) -> str:
    longest = max(span.stop - span.start for span in data.spans)
    if longest < window:
        each = format_duration(period)
        return f"the history spans {longest} ticks of {each}, too few for a window of {window}; shorten either"
    reason, signal = _commonest_fault(data, window)
    remedy = (
        "check `run_when`" if reason is Reason.NOT_APPLICABLE else "drop that input, or check its max_age and range"
    )
    share = "most windows" if data.usable(window, data.inputs).any() else "every window"
    return f"{share} would be bad, most often with {_told(reason, signal)}; {remedy}"


def _commonest_fault(data: Dataset, window: int) -> tuple[Reason, str | None]:
    counts = data.qualities(window, data.described(data.inputs))
    return next(fault for fault, _ in counts.most_common() if fault[0].quality == "bad")


def _told(reason: Reason, signal: str | None) -> str:
    return f'{reason.text} for "{signal}"' if signal else str(reason.text)


def _check_means(period: int, data: Dataset) -> None:
    for each in data.described(data.inputs):
        if each.aggregate == "mean" and each.interval and each.interval >= period:
            raise UserError(
                f'signals.{each.name}: aggregate = "mean" needs several samples a period, but there is one every '
                f"{format_duration(each.interval)}; remove the key, or lengthen `period`"
            )


def known(values: NDArray[Any]) -> NDArray[Any]:
    return np.compress(~np.isnan(values), values)


def is_constant(values: NDArray[Any]) -> bool:
    return not len(values) or bool(np.ptp(values) <= 1e-13 * np.abs(values).max())  # a mean of equals has round-off


def check_resolution(name: str, values: NDArray[Any]) -> None:
    if np.abs(values).max() > 1e18:
        raise UserError(f'"{name}" reaches {np.abs(values).max():.3g}, too large for float32; give it a `range`')
    low, high = np.quantile(values[:: len(values) // 100_000 + 1], [0.01, 0.99])
    if is_constant(np.array([low, high])):
        low, high = values.min(), values.max()
    size = max(abs(low), abs(high))
    step = float(np.spacing(np.float32(size)))
    if high - low < FEWEST_STEPS * step:
        raise UserError(
            f'"{name}" lies near {size:,.7g} and varies by {high - low:.3g}, which a model would lose: its float32 '
            f"numbers are {step:.3g} apart there. Subtract the offset at the source, or leave the signal out"
        )
