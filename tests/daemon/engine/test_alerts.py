import numpy as np
import pytest

from plantwatch.engine.alerts import Alerts
from plantwatch.engine.quality import Reason, verdict
from plantwatch.engine.settings import Alert
from plantwatch.engine.task import Batch
from plantwatch.values.settings import convert
from plantwatch.values.times import NEVER, SECOND
from tests.support.timeline import Sum, Timeline, ns

REASONS = {"b": Reason.STALE, "w": Reason.WARMING_UP, "s": Reason.NOT_APPLICABLE}


def watching(**test):
    task = Sum()
    task.alerts = [convert({"output": "now"} | test, Alert)]
    return task


def judged(tasks, lines, cut):
    """For each line, a digit is a value and a letter one of REASONS. Gives the tick at which each alert fired."""
    alerts = Alerts(Batch("m", [f"a{n}" for n in range(len(tasks))], tasks, np.arange(len(tasks))))
    values = np.array([[int(each) if each.isdigit() else 9 for each in line] for line in lines], float).T
    verdicts = verdict([[REASONS.get(each, 0) for each in line] for line in lines]).T
    times, fired = np.arange(len(values)) * SECOND, []
    for start in range(0, len(times), cut):
        some = slice(start, start + cut)
        alerts.commit(firing := alerts.judge(times[some], verdicts[some], {"now": values[some]}))
        fired.append(firing.fired[:, np.argsort(firing.assets)])
    return ["".join("-" if each == NEVER else str(each // SECOND % 10) for each in row) for row in np.vstack(fired).T]


@pytest.mark.parametrize("cut", [1, 2, 3, 100])
def test_each_asset_has_its_own_test_and_losing_data_ends_a_wait_but_not_an_alert(cut):
    story = {
        "1991999919": "------66--",
        "999bbww991": "--2222222-",
        "99b99b9999": "--------88",
        "999ss999b1": "--2----77-",
    }
    tasks = [watching(above=5, **{"for": "2s"})] * len(story) + [watching(above=7), watching(below=7)]
    assert judged(tasks, [*story, "6886868b66", "6886868b66"], cut) == [*story.values(), "-11-4-66--", "0--3-5--88"]


def test_an_alert_outlasts_a_restart_and_new_words_but_not_a_new_test():
    line = Timeline(watching(above=5, **{"for": "2s"})).play("9 9 9 9")

    def fired(**test):
        return Timeline(watching(**test), after=line).runner.alerts.latest.fired.item()

    assert fired(above=5, severity="critical", summary="Hot", **{"for": "2s"}) == ns(2)
    assert fired(above=6, **{"for": "2s"}) == NEVER
