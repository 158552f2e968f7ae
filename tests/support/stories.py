"""Results made from lines of text, one for each asset: a digit is a value, and a letter one of REASONS."""

import numpy as np

from plantwatch.engine.align import Rows
from plantwatch.engine.fields import Field
from plantwatch.engine.quality import Reason, verdict
from plantwatch.engine.results import Results
from plantwatch.engine.settings import Alert
from plantwatch.engine.task import Batch
from plantwatch.values.settings import convert
from plantwatch.values.times import SECOND
from tests.support.timeline import Sum

REASONS = {"b": Reason.STALE, "w": Reason.WARMING_UP, "s": Reason.NOT_APPLICABLE}


def batch_of(assets, above=5, wait="0s", period=1):
    task = Sum(["a", "b"], period=period)
    drivers = Field("drivers", labels=("a", "b"), metric=False)
    task.fields = Field("now"), Field("label", labels=("off", "low", "high")), drivers
    task.alerts = [convert({"output": "now", "above": above, "for": wait}, Alert)]
    return Batch.of(task, [f"a{n}" for n in range(assets)], "m", signal_names=(None, "a"))


def blocks(batch, lines, cut, alerts, start=0):
    """The input `a` is the value, and `b` twice that."""
    text = np.array([list(line) for line in lines]).T  # [ticks, assets]
    now = np.where(np.char.isdigit(text), text, "9").astype(float)
    verdicts = verdict(sum((text == letter) * reason for letter, reason in REASONS.items()), 1)
    times = start * SECOND + np.arange(len(text)) * batch.period
    for first in range(0, len(times), cut):
        some = slice(first, first + cut)
        drivers = np.broadcast_to([1, 0, -1], (*now[some].shape, 3))
        values = {"now": now[some], "label": np.digitize(now[some], [1, 6]), "drivers": drivers}
        inputs = Rows(times[some], now[some, :, None] * [1, 2], verdicts[some, :, None] * [1, 0])
        alerts.commit(firing := alerts.judge(times[some], verdicts[some], values))
        yield Results(batch, times[some], verdicts[some], now[some], values, firing=firing, inputs=inputs)
