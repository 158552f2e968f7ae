import numpy as np

from plantwatch.engine.log import Samples
from plantwatch.state.frames import Step
from plantwatch.state.journal import Journal
from plantwatch.values.quality import Status
from plantwatch.values.times import SECOND
from plantwatch_export.history import read_history
from tests.support.timeline import Sum, Timeline

NOW = 1_800_000_000 * SECOND


def test_link_events_and_clocks_that_were_never_set_do_not_date_it_to_1970(tmp_path):
    heard = [(0, np.nan, Status.LINK_DOWN), (NOW + SECOND, 1, 0), (0, np.nan, Status.LINK_DOUBTED), (5 * SECOND, 9, 0)]
    line, journal = Timeline(Sum(window=3)), Journal(tmp_path, None)
    journal.checkpoint(line.plan, line.engine, [])
    for second, (time, value, status) in enumerate(heard):
        arrival = NOW + second * SECOND
        journal.add(Step(arrival, Step.pack(Samples.of(0, time, arrival, value, status))))
    journal.close(30)
    (tag,) = read_history(tmp_path).tags.values()
    assert (tag.time - NOW).tolist() == [SECOND, 2 * SECOND]
    assert tag.status.tolist() == [Status.GOOD, Status.BAD]
