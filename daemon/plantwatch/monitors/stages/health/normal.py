"""What is normal for one machine: for each summary of a signal, a linear estimate from the others, and a limit."""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

# The summaries of a window that the graph gives for each watched signal.
SUMMARIES = ("now", "short", "long", "change", "noise")
NOW, SHORT, LONG, CHANGE, NOISE = range(len(SUMMARIES))
LEVELS = slice(NOW, LONG + 1)

Singles = NDArray[np.float32]


def averaged(span: int) -> list[int]:
    """How many of the newest ticks each summary is a mean of."""
    short, long = span // 6, span // 2
    return [1, short, long, short, long]


class Sizes(NamedTuple):
    signals: int  # that are watched
    context: int  # numbers that the graph makes of the conditions
    inputs: int

    @property
    def features(self) -> int:
        return self.signals + self.context


class Normal(NamedTuple):
    """The features of a summary are its value for each watched signal, then the context.

    A batch puts an asset axis before each array. A machine without a normal is all NaN.
    """

    centre: Singles  # [summaries, features]
    weights: Singles  # [summaries, signals, features]: give a signal less its estimate, so its own weight is 1
    spread: Singles  # [summaries, signals]: the standard deviation of that residual
    limit: Singles  # [summaries, signals]: the residual that raises an alarm
    allowed: Singles  # [2, inputs]: beyond these, an input is far from anything that was seen

    @classmethod
    def unknown(cls, sizes: Sizes) -> Self:
        each = len(SUMMARIES), sizes.signals
        shapes = (len(SUMMARIES), sizes.features), (*each, sizes.features), each, each, (2, sizes.inputs)
        return cls(*(np.full(shape, np.nan, np.float32) for shape in shapes))

    @classmethod
    def decode(cls, stored: dict[str, bytes], sizes: Sizes) -> Self:
        """Raises KeyError or ValueError for what `encode` did not give."""
        blank = cls.unknown(sizes)._asdict()
        return cls(**{name: np.frombuffer(stored[name], "<f4").reshape(each.shape) for name, each in blank.items()})

    def encode(self) -> dict[str, bytes]:
        return {name: each.astype("<f4").tobytes() for name, each in self._asdict().items()}

    def residuals(self, features: NDArray[Any]) -> Singles:
        """`[..., summaries, signals]` from `[..., summaries, features]`."""
        residuals: Singles = (self.weights @ (features - self.centre)[..., None])[..., 0]
        return residuals


def features_of(summaries: NDArray[Any], context: NDArray[Any] | None) -> NDArray[Any]:
    """`[..., summaries, features]` from the graph's `[..., summaries, signals]` and `[..., context]`."""
    if context is None:
        return summaries
    repeated = np.broadcast_to(context[..., None, :], (*summaries.shape[:-1], context.shape[-1]))
    return np.concatenate([summaries, repeated], axis=-1)
