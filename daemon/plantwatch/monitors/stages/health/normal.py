"""What is normal for one machine: for each summary of a signal, a linear estimate from the others, and a limit."""

from collections.abc import Iterable
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from plantwatch.engine.arrays import Flags

# The summaries of a window that the graph gives for each watched signal. In a regime there is only one.
SUMMARIES = ("now", "short", "long", "change", "noise")
NOW, SHORT, LONG, CHANGE, NOISE = range(len(SUMMARIES))
LEVELS = slice(NOW, LONG + 1)

MOVEMENTS = 6  # such as load and weather
FAMILIAR = 4  # standard deviations of those, beyond which the limits widen
DOUBLING = 10  # more of them, at which the limits have doubled

Singles = NDArray[np.float32]


def averaged(span: int) -> list[int]:
    """How many of the newest ticks each summary is a mean of."""
    short, long = span // 6, span // 2
    return [1, short, long, short, long]


def or_only(summary: int, summaries: int) -> int:
    """The index of that summary, or else of the only one."""
    return summary if summaries > 1 else 0


class Sizes(NamedTuple):
    signals: int  # that are watched
    context: int  # numbers that the graph makes of the conditions
    inputs: int
    summaries: int = len(SUMMARIES)

    @property
    def features(self) -> int:
        return self.signals + self.context


class Normal(NamedTuple):
    """The features of a summary are its value for each watched signal, then the context.

    A batch puts the axes of assets and regimes before each array. A machine without a normal is all NaN.
    """

    centre: Singles  # [summaries, features]
    weights: Singles  # [summaries, signals, features]: give a signal less its estimate, so its own weight is 1
    spread: Singles  # [summaries, signals]: the standard deviation of that residual
    limit: Singles  # [summaries, signals]: the residual that raises an alarm
    movements: Singles  # [MOVEMENTS, signals]: give the ways in which signals move together, in standard deviations
    seen: Singles  # [2, signals]: the lowest and highest reading
    allowed: Singles  # [2, inputs]: beyond these, an input is far from anything that was seen

    @classmethod
    def of(cls, **arrays: ArrayLike) -> Self:
        return cls(**{name: np.array(each, np.float32) for name, each in arrays.items()})

    @classmethod
    def unknown(cls, sizes: Sizes) -> Self:
        shapes = {
            "centre": (sizes.summaries, sizes.features),
            "weights": (sizes.summaries, sizes.signals, sizes.features),
            "spread": (sizes.summaries, sizes.signals),
            "limit": (sizes.summaries, sizes.signals),
            "movements": (MOVEMENTS, sizes.signals),
            "seen": (2, sizes.signals),
            "allowed": (2, sizes.inputs),
        }
        return cls.of(**{name: np.full(shape, np.nan) for name, shape in shapes.items()})

    @classmethod
    def stack(cls, normals: Iterable[Self]) -> Self:
        return cls(*map(np.array, zip(*normals, strict=True)))

    @classmethod
    def decode(cls, stored: dict[str, bytes], sizes: Sizes) -> Self:
        """Raises KeyError or ValueError for what `encode` did not give."""
        blank = cls.unknown(sizes)._asdict()
        return cls(**{name: np.frombuffer(stored[name], "<f4").reshape(each.shape) for name, each in blank.items()})

    def encode(self) -> dict[str, bytes]:
        return {name: each.astype("<f4").tobytes() for name, each in self._asdict().items()}

    @property
    def exists(self) -> Flags:
        found: Flags = np.isfinite(self.limit[..., 0, 0])
        return found

    def residuals(self, features: NDArray[Any]) -> Singles:
        """`[..., summaries, signals]` from `[..., summaries, features]`."""
        offsets = features - self.centre
        if self.weights.ndim == offsets.ndim == 3:  # many windows of one machine, for which one product is far quicker
            return np.asarray((offsets.swapaxes(0, 1) @ self.weights.mT).swapaxes(0, 1))
        return np.asarray((self.weights @ offsets[..., None])[..., 0])

    def limits_at(self, features: NDArray[Any]) -> Singles:
        """`[..., summaries, signals]`. Estimates are less sure where the signals have moved further than ever."""
        signals = self.movements.shape[-1]
        short = or_only(SHORT, features.shape[-2])
        levels = features[..., short, :signals] - self.centre[..., short, :signals]
        moved = self.movements @ levels[..., None]
        distance = np.sqrt(np.square(moved, dtype=float).sum(axis=-2, keepdims=True))
        widening = np.maximum(1 + (distance - FAMILIAR) / DOUBLING, 1)
        limits: Singles = self.limit * widening.astype(np.float32)
        return limits

    def is_unseen(self, readings: NDArray[Any]) -> Flags:
        """Of `[..., signals]`."""
        return (readings < self.seen[..., 0, :]) | (readings > self.seen[..., 1, :])


def features_of(summaries: NDArray[Any], context: NDArray[Any] | None) -> NDArray[Any]:
    """`[..., summaries, features]` from the graph's `[..., summaries, signals]` and `[..., context]`."""
    if context is None:
        return summaries
    repeated = np.broadcast_to(context[..., None, :], (*summaries.shape[:-1], context.shape[-1]))
    return np.concatenate([summaries, repeated], axis=-1)
