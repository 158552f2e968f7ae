"""One step of a learning curve."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Epoch:
    learning_rate: float
    loss: float
    score: float  # on validation data; NaN in a refit
