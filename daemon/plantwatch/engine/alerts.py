"""An alert's test, as the status page, replay and the generated rules all read it."""

import numpy as np
from numpy.typing import NDArray

from plantwatch.engine.quality import BAD
from plantwatch.engine.results import Results
from plantwatch.engine.settings import Alert
from plantwatch.values.times import format_duration


def holds(alert: Alert, results: Results) -> NDArray[np.bool_]:
    """`[ticks, assets]`: where the test holds. For a forecast that is at any step ahead.

    It never holds for a bad result, nor for an asset that does not have this alert.
    """
    found = np.zeros(results.verdicts.shape, bool)
    if not results.values:
        return found
    assets = results.batch.alerts[alert]
    values = results.values[alert.output][:, assets]
    if alert.labels:
        labels = next(field.labels for field in results.batch.fields if field.name == alert.output)
        named = np.isin(values, [labels.index(label) for label in alert.labels])
        passed = named if alert.is_ else ~named & (values >= 0)
    else:
        passed = values < alert.below if alert.below is not None else values > alert.above
    found[:, assets] = passed.reshape(len(found), len(assets), -1).any(axis=2)
    return found & (results.verdicts < BAD)


def describe(alert: Alert, *, wait: bool = True) -> str:
    if alert.labels:
        test = f"{'is' if alert.is_ else 'is not'} {' or '.join(alert.labels)}"
    else:
        test = f"below {alert.below:g}" if alert.below is not None else f"above {alert.above:g}"
    return f"{alert.output} {test}" + (f" for {format_duration(alert.for_)}" if wait and alert.for_ else "")
