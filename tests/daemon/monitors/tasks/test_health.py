from collections import Counter
from datetime import UTC, datetime
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from plantwatch.engine.quality import Reason
from plantwatch.engine.settings import Monitor
from plantwatch.engine.snapshot import Snapshot
from plantwatch.monitors.stages.health import baseline
from plantwatch.monitors.tasks.health import Health
from plantwatch.values.errors import UserError
from plantwatch.values.times import SECOND
from plantwatch_export import train
from tests.support.health import RECIPE, WATCHED, machine
from tests.support.stages import Stages

NORMAL, ABNORMAL = 0, 1


@pytest.fixture(scope="module")
def bundle():
    return train(RECIPE, history={"old": machine(900), "older": machine(900, build=2)}).bundle


def task_of(bundle, **parameters):
    return Health(bundle, Monitor(model=Path(), parameters=parameters))


def period(first, last, **more):
    return {"from": datetime.fromtimestamp(first, UTC), "until": datetime.fromtimestamp(last, UTC), **more}


def play(task, assets, history, cuts=(), restart=False):
    """All assets see one history, and row n is at n seconds. With `restart`, state is stored at each cut."""
    rows = history[[*WATCHED, "ambient"]].to_numpy(np.float32)
    windows = sliding_window_view(np.pad(rows, ((29, 0), (0, 0)), constant_values=np.nan), 30, axis=0)
    windows = np.repeat(windows.transpose(0, 2, 1)[:, None], len(assets), axis=1)
    times, running, parts = np.arange(len(rows)) * SECOND, Stages(task, assets), []
    for first, last in pairwise([0, *cuts, len(rows)]):
        parts.append(running.run(times[first:last], windows[first:last]))
        if restart:
            stored, running = running.pipeline.save(0), Stages(task, assets)
            running.pipeline.load(Snapshot(stored))
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def new_machine(healthy):
    """Its bearing is hot before row 100, and from 200 rows after the healthy ones end."""
    history = machine(healthy + 300, seed=1, build=1)
    history.loc[(history.index < 100) | (history.index >= healthy + 200), "bearing"] += 3
    return history


@pytest.mark.parametrize("until", [500, 3000])
def test_a_new_machine_is_not_good_until_it_has_learnt_its_own_normal(bundle, until):
    values = play(task_of(bundle, baselines=[period(100, until)]), ["new", "old"], new_machine(until))
    assert set(values["reason"][29:until, 0]) == {Reason.NO_BASELINE}
    assert (set(values["label"][:until, 0]), np.isnan(values["flow_expected"][:until, 0]).all()) == ({-1}, True)
    assert set(values["reason"][until:, 0]) == {Reason.GOOD}
    assert set(values["label"][until : until + 200, 0]) == {NORMAL}
    assert values["drivers"][-1, 0].tolist() == [WATCHED.index("bearing"), -1, -1]
    assert set(values["label"][29:, 1]) == {ABNORMAL}


@pytest.mark.parametrize("first", [1, 555])
def test_a_long_baseline_allows_for_brief_moments_between_the_windows_that_it_keeps(bundle, first):
    history = machine(21_000, seed=1)
    history.loc[first::2000, "current"] += 3
    assert set(play(task_of(bundle, baselines=[period(0, 20_000)]), ["new"], history)["label"][20_000:, 0]) == {NORMAL}


@pytest.mark.parametrize(("until", "row"), [(500, 300), (5000, 4000), (5000, 1203)])
@pytest.mark.parametrize("reading", [-999, 1e30])
def test_one_wild_reading_does_not_blind_a_baseline(bundle, until, row, reading):
    history = new_machine(until)
    history.loc[row, "bearing"] = reading
    labels = play(task_of(bundle, baselines=[period(100, until)]), ["new"], history)["label"][:, 0]
    assert (labels[until + 100], labels[-1]) == (NORMAL, ABNORMAL)


def test_a_fleet_whose_baselines_end_together_is_fitted_a_few_at_a_time_and_ready_at_once(bundle, monkeypatch):
    assets = [f"new{each}" for each in range(40)]
    stages, fits = Stages(task_of(bundle, baselines=[period(0, 500)]), assets), []
    fit = baseline.fit_to_sound_part
    monkeypatch.setattr(baseline, "fit_to_sound_part", lambda *given: fits.append(last) or fit(*given))
    rows = machine(530, seed=1)[[*WATCHED, "ambient"]].to_numpy(np.float32)
    windows = np.repeat(sliding_window_view(rows, 30, axis=0).transpose(0, 2, 1)[:, None], len(assets), axis=1)
    for first, last in pairwise([0, *range(450, 502)]):
        values = stages.run(np.arange(first, last) * SECOND, windows[first:last])
    assert len(fits) == 40
    assert max(Counter(fits).values()) <= 5
    assert set(values["label"][0]) == {NORMAL}


def test_a_huge_reading_is_an_alarm_of_that_signal_alone(bundle):
    history = machine(100, seed=1)
    history.loc[99, "speed"] = 1e25
    values = play(task_of(bundle), ["old"], history)
    assert (values["label"][-1, 0], values["drivers"][-1, 0, 0]) == (ABNORMAL, WATCHED.index("speed"))


def test_a_baseline_that_was_hardly_heard_teaches_nothing(bundle):
    history = new_machine(500)
    history.loc[200:499, "flow"] = np.nan
    assert play(task_of(bundle, baselines=[period(100, 500)]), ["new"], history)["reason"][-1] == Reason.NO_BASELINE


def test_another_machines_normal_is_used_only_when_asked_for(bundle):
    assert play(task_of(bundle), ["new", "old"], machine(40))["label"][-1].tolist() == [-1, NORMAL]
    assert play(task_of(bundle, bands_of="old"), ["new"], machine(40))["label"][-1, 0] == NORMAL


def test_an_alarm_holds_across_a_gap_and_an_unseen_condition(bundle):
    history = machine(400, seed=1)
    history.loc[50:, "flow"] += 2
    history.loc[100:110, "speed"] = np.nan
    history.loc[200:210, "ambient"] = 90
    assert set(play(task_of(bundle), ["old"], history)["label"][55:, 0]) == {ABNORMAL}


def test_an_alarm_ends_with_its_fault_under_an_unseen_condition_too(bundle):
    history = machine(300, seed=1)
    history.loc[50:150, "flow"] += 2
    history.loc[100:, ["ambient", "bearing"]] += 14
    assert play(task_of(bundle), ["old"], history)["label"][[150, 299], 0].tolist() == [ABNORMAL, NORMAL]


@pytest.mark.parametrize(
    ("cuts", "restart"), [(range(1, 1300), False), ([3, 549, 550, 1000, 1001, 1105, 1250], True), ([700], False)]
)
def test_results_depend_neither_on_the_blocks_nor_on_restarts(bundle, cuts, restart):
    task, history = task_of(bundle, baselines=[period(100, 1000)]), new_machine(1000)
    history.loc[1100, "ambient"] = 90
    whole, pieces = play(task, ["new", "old"], history), play(task, ["new", "old"], history, cuts, restart)
    for name in whole:
        np.testing.assert_allclose(whole[name][29:], pieces[name][29:], rtol=1e-5, err_msg=name)


def test_it_says_which_assets_cannot_alarm(bundle):
    task = task_of(bundle, baselines=[period(100, 500, assets=["new"])])
    assert task.cannot_alarm("old", 0) is None
    assert "until 1970-01-01T00:08:20" in task.cannot_alarm("new", 0)
    assert "plantwatch seed" in task.cannot_alarm("new", 600 * SECOND)
    assert "not in the model" in task.cannot_alarm("other", 0)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [({"baselines": [period(0, 100)]}, r"baselines\[0\]: is too short.*3min"), ({"bands_of": "olt"}, '"olt".*old')],
)
def test_mistakes_are_refused(bundle, parameters, message):
    with pytest.raises(UserError, match=message):
        task_of(bundle, **parameters)
