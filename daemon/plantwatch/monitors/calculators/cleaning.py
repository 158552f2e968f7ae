"""A heat exchanger against its clean self: how fouled it is, and the days until it needs cleaning."""

from collections.abc import Sequence
from datetime import date
from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Meta

from plantwatch.engine.arrays import Floats
from plantwatch.engine.fields import Field
from plantwatch.engine.log import take
from plantwatch.engine.stage import Block, Outcome, Stage, State
from plantwatch.monitors.calculators import fouling
from plantwatch.values.errors import UserError
from plantwatch.values.settings import Settings
from plantwatch.values.times import DAY

Positive = Annotated[float, Meta(gt=0, lt=1e12)]
OUTLOOKS = "learning", "due", "foreseen", "never"
KEPT_DAYS = 150
FILM_EXPONENT = 0.8  # of a film coefficient's rise with flow, in turbulent flow
SHARE_DOUBT = 0.2  # how far the stated shares of the clean resistance may well be out
_DAYS_LEFT = "days_to_cleaning_low", "days_to_cleaning", "days_to_cleaning_high"


class Clean(Settings, frozen=True, kw_only=True):
    ua: Positive  # kW/K, at these flows
    hot_flow: Positive  # kg/s
    cold_flow: Positive
    hot_share: Annotated[float, Meta(ge=0)] = 0.45  # of the clean resistance; the wall has the rest
    cold_share: Annotated[float, Meta(ge=0)] = 0.45

    def __post_init__(self) -> None:
        if self.hot_share + self.cold_share > 1:
            raise UserError("hot_share and cold_share add up to more than 1")

    @property
    def flows(self) -> Floats:
        return np.array([self.hot_flow, self.cold_flow])


class Reference(NamedTuple):
    """The clean exchangers of a batch, as `Clean` gives them. Each is `[assets]`."""

    area: Floats  # m2
    ua: Floats
    flows: Floats  # [assets, sides]
    shares: Floats  # [assets, sides]

    def fouling(self, measured: Floats) -> tuple[Floats, Floats]:
        """The resistance beyond that of a clean exchanger at the same flows, and each film's change, in m2 K/kW.

        `measured: [..., assets, 3]` holds 1 / UA, and each side's flow to the power of -FILM_EXPONENT.
        """
        films = (measured[..., 1:] * self.flows**FILM_EXPONENT - 1) * (self.area / self.ua)[..., None]
        return self.area * (measured[..., 0] - 1 / self.ua) - (films * self.shares).sum(-1), films


class Fouling(Stage):
    """Reads `ua` and the note `flows`, and notes them as `measured`, in the form that `Reference.fouling` takes."""

    name = "fouling"

    def __init__(self, reference: Reference) -> None:
        self._reference = reference

    def run(self, block: Block, state: State) -> Outcome:
        measured = np.stack([1 / block.values["ua"], *block.notes["flows"] ** -FILM_EXPONENT], axis=2)
        resistance, _ = self._reference.fouling(measured)
        return Outcome({"fouling": resistance}, notes={"measured": measured})


class Outlook(Stage):
    """Reads the note `measured`. It rests on whole days, so it is fitted at most once a day."""

    name = "cleaning"
    fields = (Field("cleaning", labels=OUTLOOKS), *(Field(name, "d", optional=True) for name in _DAYS_LEFT))

    def __init__(self, reference: Reference, limit: Floats, cleaned: Sequence[date | None]) -> None:
        """`limit` and the declared dates of cleaning are `[assets]`."""
        self._reference, self._limit = reference, limit
        self._cleaned = [((each or date.min) - date(1970, 1, 1)).days for each in cleaned]
        # Not state: these follow from the days and the settings, and must not outlast a change of the settings.
        self._due = np.full((len(limit), 3), np.nan)
        self._fitted_day = -1

    def initial_state(self, assets: int) -> State:
        # Days hold what was measured, so that a corrected area or clean reference applies to the past too.
        return {
            "days": np.zeros((assets, KEPT_DAYS, 4)),  # ticks, and the sums of `measured`
            "today": np.zeros(assets, np.int64),  # the day of days[:, -1]
            "noticed": np.zeros(assets, np.int64),  # the day of the last cleaning that showed in the data
        }

    def run(self, block: Block, state: State) -> Outcome:
        state = {name: array.copy() for name, array in state.items()}
        day_of = block.times // DAY
        rows = np.where(block.usable[..., None], np.insert(block.notes["measured"], 0, 1, axis=2), 0)
        due = np.empty((*block.usable.shape, 3))
        for day in np.unique(day_of).tolist():
            if day != self._fitted_day or (state["today"] < day).any():
                self._due = np.array([self._fit(state, asset, day) for asset in range(len(self._limit))])
                self._fitted_day = day
            due[day_of == day] = self._due
            state["days"][:, -1] += rows[day_of == day].sum(axis=0)

        left = np.maximum(due - (block.times % DAY / DAY)[:, None, None], 0)
        outlook = np.select([np.isnan(left[..., 1]), left[..., 1] == 0, np.isfinite(left[..., 1])], [0, 1, 2], 3)
        left[np.isinf(left)] = np.nan
        days_left = {name: left[..., index] for index, name in enumerate(_DAYS_LEFT)}
        return Outcome({"cleaning": outlook, **days_left}, state=state)

    def _fit(self, state: State, asset: int, day: int) -> Floats:
        """Move one asset's days on to `day`, and return the three days of `_DAYS_LEFT` from its start."""
        if (passed := day - int(state["today"][asset])) > 0:
            state["days"][asset] = np.pad(state["days"][asset, passed:], ((0, min(passed, KEPT_DAYS)), (0, 0)))
            state["today"][asset] = day
        today, sums, limit = int(state["today"][asset]), state["days"][asset, :-1], self._limit[asset]
        days = np.arange(today - len(sums), today)
        declared = self._cleaned[asset] if self._cleaned[asset] <= today else 0
        kept = (sums[:, 0] > 0) & (days > max(state["noticed"][asset], declared))
        resistance, films = take(self._reference, asset).fouling(sums[kept, 1:] / sums[kept, :1])
        if fouling.was_cleaned(resistance / limit):
            state["noticed"][asset] = days[kept][-1]
        elif kept.sum() >= fouling.LEAST_DAYS:
            return fouling.days_to_limit(days[kept] + 0.5 - today, resistance / limit, films * SHARE_DOUBT / limit)
        return np.full(3, np.nan)
