"""Which samples are not fitted to: those taken outside a limit, or while the plant was not steady."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from plantwatch.engine.arrays import Flags
from plantwatch.values.errors import UserError
from plantwatch_export.fitting.dataset import Dataset
from plantwatch_export.fitting.split import any_within
from plantwatch_export.learners.soft_sensor.recipe import SoftSensorRecipe


class Screen:
    """Its methods judge the windows that end at `ticks`."""

    def __init__(self, recipe: SoftSensorRecipe, data: Dataset) -> None:
        self._recipe = recipe
        self._watched = {name: data.column(name) for name in recipe.steady}
        self._upset = np.zeros(len(data), bool)
        for name, bounds in recipe.screen.items():
            if bounds.above is not None:
                self._upset |= data.column(name) <= bounds.above
            if bounds.below is not None:
                self._upset |= data.column(name) >= bounds.below

    def passes(self, ticks: NDArray[np.int64], window: int) -> Flags:
        return ~self._breaks_limit(ticks, window) & ~self._moves(ticks, window)

    def notices(self, ticks: NDArray[np.int64], window: int) -> list[str]:
        """How many samples each key leaves out. To leave none is refused."""
        breaks = self._breaks_limit(ticks, window)
        moves = self._moves(ticks, window)
        notices = []
        if self._recipe.screen:
            if breaks.all():
                raise UserError('screen: no sample is left; "above" and "below" say where a signal must stay')
            notices.append(f"screen: {breaks.sum()} of {len(ticks)} samples break a limit, and are not fitted to")
        if self._recipe.steady:
            if (breaks | moves).all():
                raise UserError("steady: no sample is left; allow each signal to move further within a window")
            notices.append(f"steady: {moves.sum()} of {len(ticks)} samples are not steady, and are not fitted to")
        return notices

    def _breaks_limit(self, ticks: NDArray[np.int64], window: int) -> Flags:
        return any_within(self._upset, 1 - window, 0)[ticks]

    def _moves(self, ticks: NDArray[np.int64], window: int) -> Flags:
        moves = np.zeros(len(ticks), bool)
        for name, most in self._recipe.steady.items():
            windows = pd.Series(self._watched[name]).rolling(window, min_periods=2)
            swing = (windows.max() - windows.min()).to_numpy()[ticks]
            moves |= ~(swing <= most)  # a signal without readings does not show that the plant was steady
        return moves
