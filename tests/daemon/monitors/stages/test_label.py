"""The label's stages, each alone. There are two signals and two labels: normal at (0, 0), and a fault at (20, 0)."""

from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from plantwatch.engine.pipeline import Pipeline
from plantwatch.engine.quality import blame_of
from plantwatch.engine.stage import Block
from plantwatch.monitors.stages.label.aftermath import Aftermath
from plantwatch.monitors.stages.label.drivers import Drivers
from plantwatch.monitors.stages.label.envelope import Ellipsoids, Envelopes
from plantwatch.monitors.stages.label.guard import NormalGuard
from plantwatch.monitors.stages.label.head import HeadNames
from plantwatch.monitors.stages.label.misfit import Misfit
from plantwatch.monitors.stages.label.novelty import Novelty
from plantwatch.monitors.stages.label.steadying import Steadying, SteadyingSettings
from plantwatch.monitors.stages.label.suspect import SuspectSensor

NAMES = HeadNames()
WEIGHTS = {"n": [1, 0], "f": [0, 1], "?": [0.2, 0.8], "-": [np.nan, np.nan]}
JITTER = np.array([0.1, -0.1, 0.2, -0.2])[:, None]


def ellipsoids(centre, normal):
    means, whitening = np.tile(centre, (4, 1)).astype("<f8"), np.tile(np.eye(2), (4, 1, 1)).astype("<f4")
    return Ellipsoids(means.tobytes(), whitening.tobytes(), False, normal, 5, (1, 1), (True, True))


ENVELOPES = Envelopes([[ellipsoids([0, 0], True), ellipsoids([20, 0], False)]], np.zeros(1, int))


def network(windows, assets=None):
    """Takes a high value of either signal for the fault."""
    faulty = windows.mean(-2).max(-1) > 10
    return np.stack([~faulty, faulty], -1).astype(float)


def steadying(hold=2, patience=1, caution=1):
    arrays = [np.array([each]) for each in (hold, patience, caution, [True, False], [0.0, 1])]
    return Steadying(NAMES, SteadyingSettings(2, 1, *arrays))


def steadied(ticks, phases=None, cuts=(), **keys):
    """In `phases`, b is a transient's beginning and a is its aftermath."""
    weights = np.array([WEIGHTS[each] for each in ticks], float)[:, None]
    phase = np.array([*(phases or "." * len(ticks))])[:, None]
    pipeline, labels = Pipeline([steadying(**keys)], "m", ["x"]), []
    for part in np.split(np.arange(len(ticks)), sorted(cuts)):
        notes = {NAMES.transient: phase[part] != ".", NAMES.aftermath: phase[part] == "a"}
        usable = np.isfinite(weights[part, :, 0])
        block = Block(part, None, usable, values={"probabilities": weights[part]}, notes=notes)
        labels += np.where(usable, pipeline.play(block).values["label"], -1)[:, 0].tolist()
    return "".join("nf-"[each] for each in labels)


def play(stages, windows):
    windows = np.array(windows, np.float32)[:, None]
    pipeline = Pipeline([Misfit(NAMES, ENVELOPES), *stages], "m", ["x"], np.array([[1, 2, 0]]))
    usable = np.ones((len(windows), 1), bool)
    return pipeline.play(Block(np.arange(len(windows)), windows, usable, values={"probabilities": network(windows)}))


def suspect(level, movement=JITTER):
    found = play([SuspectSensor(NAMES, ENVELOPES, network)], [np.add(level, movement)])
    return blame_of(found.objections).item() - 1, found.values["probabilities"].argmax()


def test_a_fault_must_lead_normal_by_the_caution_but_is_then_kept_by_any_lead():
    assert steadied("n" + "?" * 9) == "nnnnnnnfff"
    assert steadied("?" * 10, caution=10) == "n" * 10
    assert steadied("nffff?????", caution=10) == "nnnfffffff"


def test_a_transient_withstands_a_rivals_aftermath_for_as_long_as_it_has_led():
    assert steadied("fffnnnnnnn", "bbbaaaaaaa", patience=100) == "fffffffnnn"
    assert steadied("fffnnnnnnn", "bbbbbbbbbb", patience=100) == "fffffnnnnn"


def test_a_start_in_the_aftermath_costs_nothing():
    assert steadied("ff--nnn", "aaaaaaa", patience=100) == "ff--nnn"


@settings(max_examples=50)
@given(st.text("nf?-", min_size=90, max_size=90), st.text(".ab", min_size=90, max_size=90), st.sampled_from([0, 1.5]))
def test_steadying_does_not_depend_on_where_blocks_are_cut(ticks, phases, hold):
    keys = {"hold": hold, "patience": 3, "caution": 1 + hold}
    assert steadied(ticks, phases, **keys) == steadied(ticks, phases, range(1, 90), **keys)


def test_a_window_far_from_its_leader_is_unknown():
    windows = [np.add(each, JITTER) for each in ([0, 0], [20, 1], [20, 20])]
    assert play([Novelty(NAMES, ENVELOPES), steadying(hold=0)], windows).values["label"][:, 0].tolist() == [0, 1, 2]


def test_no_transient_begins_while_the_window_is_like_normal_running():
    transient = replace(ellipsoids([1, 0], False), staged=True)
    envelopes = Envelopes([[ellipsoids([0, 0], True), transient]], np.zeros(1, int))
    windows = np.array([np.add([level, 0], JITTER) for level in (0, 1, 1, 1, 2, 2, 1)])[:, None]
    given = np.array([WEIGHTS[each] for each in "nffffff"], float)[:, None]
    stages = [Misfit(NAMES, envelopes), NormalGuard(NAMES, envelopes), steadying(hold=1)]
    block = Block(np.arange(7), windows, np.ones((7, 1), bool), values={"probabilities": given})
    assert Pipeline(stages, "m", ["x"]).play(block).values["label"][:, 0].tolist() == [0, 0, 0, 0, 0, 1, 1]


def test_a_known_fault_in_one_signal_is_no_failed_transmitter():
    assert suspect([20, 0]) == (-1, 1)


def test_a_lone_signal_that_no_label_explains_is_suspect_and_the_network_is_asked_without_it():
    assert suspect([0, 20]) == (1, 0)
    assert suspect([40, 0]) == (0, 0)


def test_a_signal_that_stands_still_is_suspect_and_the_fault_is_still_named():
    assert suspect([20, 0], JITTER * [1, 0]) == (1, 1)


def test_a_jump_to_a_dead_stop_is_suspect_at_once():
    assert suspect([20, 0], [[0.1, 0], [-0.1, 1.6], [0.2, 1.6], [-0.2, 1.6]]) == (1, 1)


@pytest.mark.parametrize("chosen", [each for count in range(4) for each in combinations(range(4), count)])
def test_any_stage_can_be_left_out(chosen):
    optional = [SuspectSensor(NAMES, ENVELOPES, network), Novelty(NAMES, ENVELOPES), Aftermath(NAMES, ENVELOPES)]
    stages = [stage for number, stage in enumerate(optional) if number in chosen] + [steadying(hold=1)]
    stages += [Drivers(NAMES, ENVELOPES, network)] * (3 in chosen)
    windows = [np.add([level, 0], JITTER) for level in (0, 0, 20, 20, 20)]
    assert play(stages, windows).values["label"][:, 0].tolist() == [0, 0, 0, 1, 1]
