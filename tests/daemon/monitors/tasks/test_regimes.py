from datetime import UTC, datetime
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from plantwatch.engine.fields import Input
from plantwatch.engine.quality import Reason
from plantwatch.engine.settings import Monitor
from plantwatch.engine.snapshot import Snapshot, Table, keys_of
from plantwatch.engine.task import Batch
from plantwatch.monitors import bundle
from plantwatch.monitors.bundle import Bundle, Manifest
from plantwatch.monitors.stages.health.regime import BANDS
from plantwatch.monitors.tasks.regimes import Regimes
from plantwatch.state.upgrade import upgrade_tables
from plantwatch.values.errors import UserError
from plantwatch.values.times import SECOND
from tests.support.models import linear_graph
from tests.support.stages import Stages

WINDOW = 30  # so the newest 5 rows are judged
OLD = {"off": [(-1, -1), (18, 22)], "on": [(0.9, 1.1), (50, 60)]}


def approx(expected):
    return pytest.approx(expected, rel=1e-5)


def task_of(bands=None, **parameters):
    """The label is the sign of `drive`. The bands are as the first release stored them."""
    weights = np.zeros((WINDOW, 2, 2))
    weights[-1, 0] = -9, 9
    inputs = Input("drive", std=1.0, low=-1, high=1), Input("heat", std=10.0, low=18, high=99)
    details = {"bands": bands or {"old": OLD}}
    manifest = Manifest(
        task="regimes", inputs=inputs, period=SECOND, window=WINDOW, labels=("off", "on"), details=details
    )
    data = bundle.pack(linear_graph(weights), manifest, np.ones((2, WINDOW, 2)))
    return Regimes(Bundle(data), Monitor(model=Path(), parameters=parameters))


def play(task, assets, stages, cuts=(), after=None, start=0):
    """`stages` are (ticks, drive, heat), alike for all assets; the first has lasted a window already."""
    rows = np.repeat([stage[1:] for stage in stages], [stage[0] for stage in stages], axis=0).astype(np.float32)
    windows = sliding_window_view(np.pad(rows, ((WINDOW - 1, 0), (0, 0)), "edge"), WINDOW, axis=0).transpose(0, 2, 1)
    windows = np.repeat(windows[:, None], len(assets), axis=1)
    times, running = (start + np.arange(len(rows))) * SECOND, Stages(task, assets)
    running.pipeline.load(Snapshot(after["state"] if after else []))
    parts = [running.run(times[first:last], windows[first:last]) for first, last in pairwise([0, *cuts, len(rows)])]
    values = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    return values | {"bands": np.array(BANDS)[values["bands"]], "state": running.pipeline.save(0)}


def period(first, last, **more):
    return {"from": datetime.fromtimestamp(first, UTC), "until": datetime.fromtimestamp(last, UTC), **more}


def test_one_reading_is_normal_when_on_and_hot_when_off():
    values = play(task_of(), ["old"], [(10, 1, 57.5), (10, -1, 57.5), (10, -1, 14)])
    assert values["deviation"][[9, 19, 29], 0] == approx([0.5, 18.75, 3])
    assert values["furthest"][[9, 19, 29], 0].tolist() == [1, 1, 1]
    assert values["direction"][[19, 29], 0].tolist() == [1, 0]


def test_neither_a_change_of_regime_nor_a_spike_is_a_deviation():
    values = play(task_of(), ["old"], [(10, 1, 55), (2, 1, 99), (8, 1, 55), (10, -1, 20)])
    assert np.nanmax(values["deviation"]) < 1e-6
    assert values["bands"][19:25, 0].tolist() == ["known", *["settling"] * 4, "known"]


def test_a_deviation_holds_while_the_fault_unsettles_the_regime():
    flickering = [(1, drive, 90) for drive in (-1, 1) * 10]
    values = play(task_of(), ["old"], [(10, 1, 90), *flickering, (3, 1, 55), (1, -1, 55)])
    assert set(values["bands"][10:, 0]) == {"settling"}
    assert values["deviation"][9:30, 0].min() == approx(7)
    assert values["deviation"][-1, 0] < 1


def test_no_other_regime_explains_a_deviation_away_while_its_own_settles_again():
    task = task_of({"old": OLD | {"off": [(-2, 2), (18, 22)]}})
    values = play(task, ["old"], [(10, 1, 20), (1, -1, 20), (3, 1, 20)])
    assert (values["bands"][-1, 0], values["deviation"][-1, 0]) == ("settling", approx(7))


def test_a_label_may_lag_a_change_of_regime_by_a_window_but_no_longer():
    task = task_of({"old": OLD | {"off": [(-2, 2), (4, 6)]}})
    deviation = play(task, ["old"], [(10, 1, 55), (40, 1, 5)])["deviation"][:, 0]
    assert not (deviation[: 10 + WINDOW - 5] > 1).any()
    assert deviation[10 + WINDOW :] == approx(10)
    assert play(task, ["old"], [(10, 1, 55), (5, 1, 200)])["deviation"][-1, 0] == approx(29)  # no regime fits that


def test_a_machine_that_cannot_alarm_is_not_good():
    task = task_of(baselines=[period(25, 100, assets=["learning"])])
    reasons = play(task, ["old", "new", "learning"], NEW)["reason"]
    assert [set(each) for each in reasons[:100].T] == [{Reason.GOOD}, {Reason.NO_BASELINE}, {Reason.NO_BASELINE}]
    assert reasons[[110, 159], 2].tolist() == [Reason.GOOD, Reason.NO_BASELINE]  # it has never been off
    assert [bool(task.cannot_alarm(asset, 0)) for asset in ("old", "new", "learning")] == [False, True, True]


def test_a_band_without_width_gets_a_twentieth_of_the_spread():
    assert play(task_of(), ["old"], [(10, -1.1, 20)])["deviation"][-1, 0] == approx(2)


def test_another_machines_bands_are_used_only_when_asked_for():
    values = play(task_of(), ["old", "new"], [(10, 1, 70)])
    assert values["bands"][-1].tolist() == ["known", "none"]
    assert (np.isnan(values["deviation"][-1, 1]), values["furthest"][-1, 1], values["label"][-1, 1]) == (True, -1, 1)
    assert play(task_of(bands_of="old"), ["new"], [(10, 1, 70)])["deviation"][-1, 0] == approx(3)


# time    0      20      45      100     120     140
# heat    99     69.9    70.1    70      76      off      the baseline is from 25 until 100
NEW = [(20, 1, 99), (25, 1, 69.9), (55, 1, 70.1), (20, 1, 70), (20, 1, 76), (20, -1, 20)]


def test_a_new_machine_learns_its_bands_from_the_named_period_alone():
    values = play(task_of(baselines=[period(25, 100)]), ["new", "old"], NEW)
    assert values["bands"][[10, 99, 100, 159], 0].tolist() == ["learning", "learning", "known", "none"]
    assert np.isnan(values["deviation"][:100, 0]).all()
    assert values["deviation"][119, 0] < 1 < values["deviation"][139, 0]
    assert values["deviation"][119, 1] == approx(3)


def test_a_known_machine_learns_anew_when_it_is_named():
    values = play(task_of(baselines=[period(25, 100, assets=["old"])]), ["new", "old"], NEW)
    assert (values["bands"][119, 0], values["deviation"][119, 1] < 1) == ("none", True)


def test_a_new_machine_is_good_in_its_own_range_and_a_fault_is_blamed_on_its_signal():
    stages = [(200, 1, 300), (30, 1, 300), (30, 3, 300)]
    values = play(task_of(baselines=[period(0, 200)]), ["new", "old"], stages)
    assert values["reason"][229].tolist() == [Reason.GOOD, Reason.OUT_OF_TRAINING_RANGE]
    assert [values[name][-1, 0] for name in ("reason", "blame", "furthest")] == [Reason.OUT_OF_TRAINING_RANGE, 0, 0]


def test_one_step_of_a_coarse_reading_is_no_deviation():
    flickering = [(9, 1, 70), (1, 1, 72)] * 30
    values = play(task_of(baselines=[period(0, 300)]), ["new"], [*flickering, (10, 1, 72), (10, 1, 80)])
    assert values["deviation"][309, 0] < 1 < values["deviation"][319, 0]


def test_a_rare_regime_is_learnt_in_a_long_baseline():
    stages = [(10_000, 1, 70), (70, -1, 20), (10_000, 1, 70), (10, -1, 30)]
    values = play(task_of(baselines=[period(0, 20_000)]), ["new"], stages)
    assert (values["bands"][-1, 0], values["deviation"][-1, 0] > 3) == ("known", True)


@pytest.mark.parametrize(("stored_at", "deviation"), [(300, 3), (150, 3), (50, None)])
def test_bands_that_the_release_learnt_stand_unless_most_of_their_baseline_is_to_come(stored_at, deviation):
    task = task_of(baselines=[period(0, 200)])
    least, most = np.array([[[[0, 0], [1, 68]]], [[[0, 0], [1, 72]]]], float)
    count = np.array([[[0.0], [40]]])
    sums = {"count": count, "sum": count * (least + most) / 2, "squares": count * (least**2 + most**2) / 2}
    columns = sums | {"least": least, "most": most, "baseline": np.array([[0, 200 * SECOND]])}
    table = Table(f"task/m/{task.id}", stored_at * SECOND, keys_of(["new"], b"asset"), columns)
    state = upgrade_tables([table], 1, SimpleNamespace(batches=[Batch.of(task, ["new"], "m")]))
    values = play(task, ["new"], [(200, 1, 76)], after={"state": state}, start=stored_at)
    assert values["deviation"][-1, 0] == pytest.approx(deviation or 0, abs=1e-3)


def test_a_brief_excursion_does_not_blind_a_band():
    stages = [(2000, 1, 68), (4, 1, 1000), (2000, 1, 72), (10, 1, 500)]
    assert play(task_of(baselines=[period(0, 4000)]), ["new"], stages)["deviation"][-1, 0] > 3


def test_learned_bands_outlive_a_reload_but_not_a_change_of_period():
    before = play(task_of(baselines=[period(25, 100)]), ["new"], NEW)
    for last, expected in ((100, "known"), (90, "none")):
        values = play(task_of(baselines=[period(25, last)]), ["new"], [(10, 1, 70)], after=before, start=500)
        assert values["bands"][-1, 0] == expected


@pytest.mark.parametrize("cuts", [range(1, 195), [3, 99, 100, 141], [61]])
def test_results_do_not_depend_on_the_blocks(cuts):
    task, stages = task_of(baselines=[period(25, 100)]), [*NEW[:4], (1, np.nan, 70), (34, 1, 70), *NEW[4:]]
    whole, pieces = play(task, ["new", "old"], stages), play(task, ["new", "old"], stages, cuts)
    np.testing.assert_allclose(whole["deviation"], pieces["deviation"], rtol=1e-5)
    for name in ("furthest", "direction", "bands"):
        np.testing.assert_array_equal(whole[name], pieces[name])


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"bands_of": "olt"}, 'no machine "olt".*old'),
        ({"baselines": [period(9, 3)]}, r"baselines\[0\].*must be before"),
        ({"baselines": [{"from": "2027-01-01T00:00:00", "until": "2027-01-02T00:00:00"}]}, "with a zone"),
        ({"baselines": [period(1, 3), period(4, 6)]}, "only one period"),
        ({"baselines": [period(1, 3, assets=["a"]), period(4, 6, assets=["b", "a"])]}, "only one period"),
        ({"bands": {"old": {"on": [(0, 1)], "off": [(0, 1)]}}}, "damaged manifest"),
    ],
)
def test_mistakes_are_refused(parameters, message):
    with pytest.raises(UserError, match=message):
        task_of(**parameters)
