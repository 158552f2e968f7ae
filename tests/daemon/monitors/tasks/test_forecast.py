import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import helper, load_model_from_string, numpy_helper

from plantwatch.engine.fields import Input
from plantwatch.engine.pipeline import Pipeline
from plantwatch.engine.settings import Bounds, Monitor
from plantwatch.engine.stage import Block
from plantwatch.monitors import bundle
from plantwatch.monitors.bundle import Bundle, Manifest
from plantwatch.monitors.calculators.calendar import Calendar
from plantwatch.monitors.stages.curves import Curves, TimeToLimit, steps_to_limit
from plantwatch.monitors.stages.time_of_day import TimeOfDay
from plantwatch.monitors.stages.tracking import Tracker
from plantwatch.monitors.tasks.forecast import Forecast, check_names
from plantwatch.values.errors import UserError
from plantwatch.values.settings import convert
from plantwatch.values.times import DAY, HOUR, SECOND
from tests.support.models import linear_graph
from tests.support.stages import Stages


@pytest.mark.parametrize(
    ("now", "curve", "limit", "steps"),
    [
        (10, [11, 12, 14], Bounds(above=13), 2.5),
        (10, [14, 12, 14], Bounds(above=11), 0.25),  # the first crossing, although it comes back
        (10, [11, 12, 14], Bounds(above=14), 3),
        (10, [11, 12, 14], Bounds(above=15), np.nan),
        (10, [5, 5, 5], Bounds(above=9), 0),  # past it now, whatever comes
        (10, [9, 7, 30], Bounds(above=20, below=8), 1.5),
        (0, [0, -1, -2], Bounds(below=0), 0),
        (np.nan, [14, 12, 14], Bounds(above=11), 1),  # no line can be drawn from an unmeasured value
    ],
)
def test_steps_to_limit(now, curve, limit, steps):
    stage = TimeToLimit("P", 0, SECOND, np.array([limit.above], float), np.array([limit.below], float))
    block = Block(
        np.zeros(1, int), np.full((1, 1, 1, 1), now), np.ones((1, 1), bool), values={"P": np.array([[curve]], float)}
    )
    np.testing.assert_allclose(stage.run(block, {}).values["P_time_to_limit"], [[steps]])


def one_tick(assets, now=10.0, time=0, **notes):
    notes = {name: np.array(each, np.float32)[None, :, None] for name, each in notes.items()}
    return Block(np.array([time]), np.full((1, assets, 1, 1), now), np.ones((1, assets), bool), notes=notes)


def test_the_nearest_limit_is_the_curves_or_else_the_intervals():
    forecast = [[14, 21], [7, 30], [14, 18], [10, 10], [9, 21]]
    block = one_tick(5, forecast=forecast, margin=[[0, 0], [0, 0], [3, 3], [1, 1], [2, 2]])
    stages = [Curves(["P"]), TimeToLimit("P", 0, SECOND, np.full(5, 20.0), np.full(5, 8.0))]
    nearest = Pipeline(stages, "m", "abcde").play(block).values["P_nearest_limit"]
    np.testing.assert_array_equal(nearest, [[20, 8, 20, np.nan, 20]])


def test_an_interval_stays_within_its_bounds():
    values = Curves(["P"]).run(one_tick(1, forecast=[[50, 60]], margin=[[5, 70]], bounds=[[20, 80]]), {}).values
    assert (values["P_low"].ravel().tolist(), values["P_high"].ravel().tolist()) == ([45, 20], [55, 80])


def test_a_margin_goes_by_its_assets_factor_for_the_hour_that_it_is_for():
    factors = np.stack([np.arange(24.0), np.ones(24)])[:, None]
    block = one_tick(2, time=20_000 * DAY + 22 * HOUR, margin=np.full((2, 5), 2))
    margin = TimeOfDay(HOUR // 2, factors).run(block, {}).notes["margin"]
    assert margin[0, :, 0].tolist() == [[44, 46, 46, 0, 0], [2] * 5]


@given(st.lists(st.integers(-9, 9), min_size=2, max_size=8), st.integers(-9, 9))
def test_the_curve_is_at_the_limit_then_and_short_of_it_before(values, above):
    curve = np.array([values], float)
    (steps,) = steps_to_limit(curve[:, 0], curve[:, 1:], np.array([above]), 1)
    assert np.isnan(steps) == (max(values) < above)
    if steps > 0:
        assert np.interp(steps, range(len(values)), values) == pytest.approx(above)
        assert max(values[: int(np.ceil(steps))]) < above


def trend(details=None, **keys):
    """A task on a graph without intervals, which continues the line through the last two values of P, 10 s apart."""
    model = load_model_from_string(linear_graph([[[-1, -2, -3]], [[2, 3, 4]]]))
    model.graph.initializer.append(numpy_helper.from_array(np.array([-1, 1, 3]), "shape"))
    model.graph.node.append(helper.make_node("Reshape", ["y", "shape"], ["curve"]))
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info("curve", 1, ["batch", 1, 3]))
    described = {"inputs": (Input("P", "bar"),), "outputs": ("P",), "details": {"horizon": 3, **(details or {})}}
    manifest = Manifest(task="forecast", period=10 * SECOND, window=2, **described)
    data = bundle.pack(model.SerializeToString(), manifest, np.ones((2, 2, 1)))
    return Forecast(Bundle(data), convert({"model": "trend.onnx", **keys}, Monitor))


def test_the_monitors_limit_replaces_the_recipes():
    windows = np.array([[[1, 2], [2, 1], [np.nan, 1]]])[..., None]  # rising, falling, bad
    from_recipe = {"limits": {"P": {"above": 4.5}}}

    task = trend(from_recipe)
    values = Stages(task, "abc").run([0], windows)
    units = {field.name: field.unit for field in task.fields}
    assert units == {"P": "bar", "P_time_to_limit": "s", "P_nearest_limit": "bar"}
    np.testing.assert_allclose(values["P"][0, :2], [[3, 4, 5], [0, -1, -2]])
    np.testing.assert_allclose(values["P_time_to_limit"][0, :2], [25, np.nan])

    values = Stages(trend(from_recipe, limits={"P": {"below": 0}}), "abc").run([0], windows)
    np.testing.assert_allclose(values["P_time_to_limit"][0, :2], [np.nan, 10])


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"limits": {"p": {"above": 1}}}, 'did you mean "P"'),
        ({"limits": {"P": {"above": 1, "below": 2}}}, "upper limit"),
        ({"limits": {"P": {"above": np.inf}}}, "finite"),
        ({"horizons": ["15s"]}, "multiples of 10s up to 30s"),
        ({"horizons": ["40s"]}, "multiples of 10s up to 30s"),
    ],
)
def test_settings_that_do_not_suit_the_bundle(keys, message):
    with pytest.raises(UserError, match=message):
        trend(**keys)


def test_an_output_may_not_hide_anothers_interval():
    with pytest.raises(UserError, match='"P_low" is also a value published for "P"'):
        check_names(["P", "P_low"], {})


def test_the_calendar_follows_the_clock_change():
    monitor = convert({"calculator": "calendar", "period": "1s", "parameters": {"timezone": "Europe/Berlin"}}, Monitor)
    times = np.array(["2026-03-29T00:59:59", "2026-03-29T01:00:00", "2026-03-29T22:30:00"], "datetime64[ns]")
    values = Stages(Calendar(monitor, {})).run(times.astype(int), np.zeros((3, 1, 1, 1)))
    assert np.hstack([values[field.name] for field in Calendar.fields]).tolist() == [
        [6, 1, 59, 59],
        [6, 3, 0, 0],
        [0, 0, 30, 0],
    ]


def tracked(ticks, now, cuts=(), bad=None):
    """The margins `[ticks, assets]` for a forecast of 0, eight steps ahead, that was trained to a margin of 1."""
    assets, now = list(map(str, range(now.shape[1]))), now[..., None].astype(np.float32)
    forecast, margin = np.zeros((*now.shape, 8), np.float32), np.ones((*now.shape, 8), np.float32)
    if bad is not None:
        forecast[bad] = margin[bad] = np.nan
    tracker = Tracker(1, 8, [0], np.full(len(assets), 0.9), "")
    pipeline, margins = Pipeline([tracker], "m", assets), []
    for part in np.split(np.arange(len(ticks)), cuts):
        notes = {"forecast": forecast[part], "margin": margin[part]}
        block = Block(np.asarray(ticks)[part], now[part, :, None], np.ones(now.shape[:2], bool)[part], notes=notes)
        margins.append(pipeline.play(block).outcomes[tracker.name].notes["margin"])
    return np.concatenate(margins)[:, :, 0, 0]


def test_intervals_find_their_coverage_for_each_asset_within_bounds():
    now = np.random.default_rng(0).normal(size=(3000, 4)) * [0.4, 3, 0, 1000]
    margin = tracked(np.arange(3000), now)
    np.testing.assert_allclose((np.abs(now[501:]) <= margin[500:-1]).mean(0)[:2], 0.9, atol=0.015)
    np.testing.assert_allclose(margin[-1, 2:], [0.5, 10])


def test_only_forecasts_that_were_published_and_have_come_due_count():
    # ticks   0    1    2    3    ...  100  101
    # values  0    bad  bad  bad       99   99     only 101 has a forecast that was made for it
    now, bad = np.array([[0], [99], [99], [99], [99], [99]]), np.array([[0], [1], [1], [1], [0], [0]], bool)
    margin = tracked(np.array([0, 1, 2, 3, 100, 101]), now, bad=bad)[:, 0]
    assert margin[0] == margin[4] == 1 < margin[5]


@given(st.lists(st.integers(1, 39), unique=True, max_size=5), st.integers(0, 99))
def test_tracking_does_not_depend_on_how_ticks_are_cut_into_blocks(cuts, seed):
    random = np.random.default_rng(seed)
    ticks, now, bad = random.integers(1, 3, 40).cumsum(), random.normal(size=(40, 2)), random.random((40, 2)) < 0.3
    np.testing.assert_array_equal(tracked(ticks, now, sorted(cuts), bad), tracked(ticks, now, bad=bad))
