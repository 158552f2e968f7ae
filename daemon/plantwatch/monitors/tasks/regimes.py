"""A regime is a label like any other. Beside it goes how far the signals are from what is normal in that regime."""

from datetime import datetime
from typing import Self

import msgspec
import numpy as np

from plantwatch.engine.fields import Field
from plantwatch.engine.settings import Monitor
from plantwatch.engine.stage import Stage
from plantwatch.engine.task import Batch
from plantwatch.monitors.bundle import Bundle
from plantwatch.monitors.stages.deviation import BANDS, Deviation, Normal
from plantwatch.monitors.tasks import classify
from plantwatch.monitors.tasks.base import read_details
from plantwatch.values.errors import UserError, suggest
from plantwatch.values.settings import Settings, convert
from plantwatch.values.times import NEVER, from_datetime

NARROWEST = 0.05  # half a band, in the input's training spread: a stopped machine repeats its readings exactly

NO_BASELINE = [-NEVER, -NEVER]

Band = tuple[float, float]


class Details(classify.Details, frozen=True):
    bands: dict[str, dict[str, list[Band]]] = {}  # machine -> regime -> low and high of each input


class Baseline(Settings, frozen=True, kw_only=True):
    """A healthy period, from which assets learn their own bands."""

    from_: datetime = msgspec.field(name="from")
    until: datetime
    assets: list[str] = []  # empty: all that have no bands in the bundle

    def __post_init__(self) -> None:
        if not (self.from_.tzinfo and self.until.tzinfo):
            raise UserError("give both times with a zone, like 2027-03-01T08:00:00+01:00")
        if self.from_ >= self.until:
            raise UserError('"from" must be before "until"')

    @property
    def span(self) -> list[int]:
        return [min(max(from_datetime(each), -NEVER), NEVER) for each in (self.from_, self.until)]


class Parameters(classify.Parameters, frozen=True, kw_only=True):
    bands_of: str | None = None  # a machine of the bundle, for the assets that it does not know by name
    baselines: list[Baseline] = []

    def __post_init__(self) -> None:
        super().__post_init__()
        named = [asset for each in self.baselines for asset in set(each.assets or [""])]
        if len(set(named)) < len(named):
            raise UserError("baselines: an asset can have only one period, and only one may leave out `assets`")


class Regimes(classify.Classify):
    def __init__(self, bundle: Bundle, monitor: Monitor) -> None:
        parameters = convert(monitor.parameters, Parameters, key="parameters")
        super().__init__(bundle, monitor, parameters)
        self.regimes = bundle.manifest.labels
        no_bands = np.full((len(self.regimes), len(self.inputs), 2), np.nan)
        try:
            self._bands = {
                machine: np.reshape([own.get(name, no_bands[0]) for name in self.regimes], no_bands.shape)
                for machine, own in read_details(bundle, Details).bands.items()
            }
        except ValueError as error:
            raise UserError(f"has a damaged manifest: {error}") from None
        if parameters.bands_of is not None and parameters.bands_of not in self._bands:
            hint = suggest(parameters.bands_of, self._bands)
            raise UserError(f'parameters.bands_of: the bundle has no machine "{parameters.bands_of}"; {hint}')
        self._spare_bands = self._bands.get(parameters.bands_of or "", no_bands)
        self._baselines = {asset: each.span for each in parameters.baselines for asset in each.assets}
        self._spare_baseline = next((each.span for each in parameters.baselines if not each.assets), NO_BASELINE)
        self.fields = [
            *self.fields,
            Field("deviation", optional=True),
            Field("furthest", labels=tuple(each.name for each in self.inputs)),
            Field("direction", labels=("low", "high"), metric=False),
            Field("bands", labels=BANDS),
        ]

    @classmethod
    def stages(cls, batch: Batch[Self]) -> list[Stage]:
        common = batch.common
        members = [(batch.task_of(number), asset) for number, asset in enumerate(batch.assets)]
        normal = Normal(
            given=np.array([task._bands.get(asset, task._spare_bands) for task, asset in members]),
            baseline=np.array([task._baseline(asset) for task, asset in members], np.int64),
            narrowest=batch.each(lambda task: [max(NARROWEST * (each.std or 0), 1e-9) for each in task.inputs]),
        )
        meaning = repr((common.regimes, [(each.name, each.unit) for each in common.inputs]))
        return [*super().stages(batch), Deviation(common.period, common.window, normal, meaning)]

    def _baseline(self, asset: str) -> list[int]:
        return self._baselines.get(asset, NO_BASELINE if asset in self._bands else self._spare_baseline)
