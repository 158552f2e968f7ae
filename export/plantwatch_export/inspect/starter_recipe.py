"""A first recipe for a history, to be edited."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec
import numpy as np

from plantwatch.engine.intake import MIN_AGE
from plantwatch.monitors.stages.health.fit import USUAL_SPAN
from plantwatch.monitors.tasks.health import OWN_VALUES
from plantwatch.values.errors import UserError, suggest
from plantwatch.values.times import DAY, HOUR, MILLISECOND, MINUTE, SECOND, format_duration
from plantwatch_export.history.keys import LABEL
from plantwatch_export.history.names import Names, match_name
from plantwatch_export.history.profile import Profile, TagProfile
from plantwatch_export.history.types import History, ReadOptions
from plantwatch_export.inspect import toml
from plantwatch_export.inspect.starter_checks import (
    Coverage,
    fits_float32,
    splits_by_run,
    varies_early,
    without_clashes,
)
from plantwatch_export.inspect.starter_health import likely_conditions, short_window, watchable
from plantwatch_export.inspect.starter_window import daily_window, supported_window, usual_window
from plantwatch_export.inspect.stops import THROUGHPUT, Stop, find_stop
from plantwatch_export.learners import LEARNERS
from plantwatch_export.terminal import listed

_ROUND = [
    *(count * MILLISECOND for count in (1, 2, 5, 10, 20, 50, 100, 200, 250, 500)),
    *(count * unit for unit in (SECOND, MINUTE) for count in (1, 2, 3, 5, 6, 10, 15, 20, 30, 45)),
    *(count * HOUR for count in (1, 2, 3, 4, 6, 8, 12)),
    DAY,
]
SPARSE = 10  # a tag sampled this many times more slowly than most is more likely a lab value than an input
MOST_WATCHED = 300  # inputs that are each given values of their own
MOST_REGIME_VALUES = 20_000  # in a window
LAB_DELAY = 12 * HOUR  # a lab that samples less often than this is no slower to report


def starter_recipe(
    runs: Sequence[History],
    profile: Profile,
    files: Sequence[Path],
    folder: Path,
    options: ReadOptions,
    task: str | None = None,
    target: str | None = None,
) -> str:
    """The text of a recipe that trains as it stands when saved in `folder`. `task` and `target` default to a guess."""
    tags = profile.tags
    rates = {name: tag.interval_s for name, tag in tags.items() if tag.interval_s and tag.min != tag.max}
    coarse = [name for name in rates if not fits_float32(runs, name)]
    rates = {name: interval for name, interval in rates.items() if name not in coarse}
    if not rates:
        raise UserError("no tag holds numbers that vary, so there is nothing to write a recipe for")
    usual = float(np.quantile(list(rates.values()), 0.5, method="lower"))
    period = _round_up(usual * 0.9)  # a little jitter must not double the period
    sparse = [name for name, interval in rates.items() if interval >= SPARSE * usual]
    marks = [name for name in rates if _marks_faults(runs, name)]
    called = Names(tags).short  # names end up in results and metrics

    for aim in _aims(runs, tags, sparse, marks, task, target):
        task, target = aim
        usable = [name for name in rates if name != target and tags[name].good + tags[name].uncertain > tags[name].bad]
        # A slow tag beside a soft sensor's target is likely another lab value, which would not be known live.
        offered = [name for name in usable if name not in sparse or task == "classify"]
        offered = [name for name in offered if name not in marks]  # people add those afterwards
        if chosen := _choose_inputs(runs, tags, offered, task, target, period):
            break
    else:
        raise UserError(
            f'the history has too few usable rows or inputs to train task = "{task}", so no recipe is written; '
            "export a longer time, with the signals that the daemon will receive"
        )
    inputs, window, horizon = chosen

    lines = [
        "# A starting point: keep only the inputs that the daemon will receive.",
        f'task = "{task}"  # for another, or another target, inspect again with --task or --target',
    ]
    if task == "forecast":
        lines += [f"horizon = {horizon}  # ticks ahead"]
    if target:
        lines += [toml.pair("outputs", [called(target)]) if task == "forecast" else toml.pair("target", called(target))]
    if task == "classify" and target in marks:
        lines += ['normal = ["0"]  # the label that is no cause for alarm']
    if task == "soft_sensor" and target in sparse:
        delay = format_duration(min(_round_up(rates[target]), LAB_DELAY))
        lines += [f'lab_delay = "{delay}"  # a cautious guess: how long after its sample is a result known?']
    paths = [toml.relative(file, folder) for file in files]
    given = {"history": paths if len(paths) > 1 else paths[0], "run_column": profile.run_column}
    given |= msgspec.structs.asdict(options)
    lines += [
        *(toml.pair(key, value) for key, value in given.items() if value is not None and (value or key == "day_first")),
        f'period = "{format_duration(period)}"  # most tags are sampled this often',
        *(
            [f"window = {window}  # ticks: {format_duration(window * period)}"]
            if (task, window) != ("health", USUAL_SPAN)
            else []
        ),
        "inputs = [",
        *(f"    {toml.value(called(name))}," for name in inputs),
        "]",
    ]
    if left := [called(name) for name in (*coarse, *offered) if name not in inputs]:
        lines += [f"# Left out as dates, counters, or for too few samples or changes: {listed(left, 20)}"]
    if unused := [called(name) for name in marks if name != target]:
        advice = "; put those times in leave_out, or they are learnt as normal" if task in ("health", "regimes") else ""
        lines += [f"# Left out because it seems to mark faults: {listed(unused)}{advice}"]
    if len(runs) > 1 and task != "health" and not splits_by_run(runs, target if task == "classify" else None):
        lines += ['split = { by = "time" }  # there are too few like runs to set some aside']
    if task == "health":
        line = toml.pair("conditions", [called(name) for name in likely_conditions(runs, inputs)])
        lines += [f"{line}  # inputs that drive the machine, such as speed or weather; they are never blamed"]
    if task != "regimes" and (stop := find_stop(runs, inputs)):  # to that task, a stop is one more regime
        lines += [_run_when(stop, called(stop.heading), task)]
    lines += [
        "",
        "[signals]  # max_age is how long a sample counts; add range = [low, high] to catch a broken sensor",
        *(toml.pair(called(name), _signal(tags[name], period)) for name in inputs),
    ]
    if task == "soft_sensor" and target and (keys := _signal(tags[target], None)):
        lines += [toml.pair(called(target), keys)]
    return "\n".join(lines) + "\n"


def _marks_faults(runs: Sequence[History], heading: str) -> bool:
    """Whether it is a column such as `anomaly`, of 0 and 1."""
    if not LABEL.fullmatch(heading):
        return False
    values = np.concatenate([run.tags[heading].value for run in runs if heading in run.tags])
    return set(np.unique(values[np.isfinite(values)])) == {0, 1}


def _aims(
    runs: Sequence[History],
    tags: Mapping[str, TagProfile],
    sparse: list[str],
    marks: list[str],
    task: str | None,
    target: str | None,
) -> list[tuple[str, str | None]]:
    """Tasks to try, the likeliest first, each with the heading of its target if it has one."""
    if task is not None and task not in LEARNERS:
        raise UserError(f'--task: unknown task "{task}"; {suggest(task, LEARNERS)}')

    def learnable(heading: str) -> bool:
        labels = heading if tags[heading].labels else None
        varies = tags[heading].min != tags[heading].max or len(tags[heading].labels or ()) > 1
        return varies_early(runs, heading) or (varies and splits_by_run(runs, labels))

    if target is not None:
        if (heading := match_name(target, tags)) is None:
            raise UserError(f'--target: the history has no tag "{target}"; {suggest(target, tags)}')
        if task in ("health", "regimes"):
            raise UserError(f'--target: task = "{task}" learns without one; leave it out')
        if tags[heading].labels and task not in (None, "classify"):
            raise UserError(f'--target: "{heading}" holds words, so the task must be classify')
        if not learnable(heading) or not (task == "classify" or fits_float32(runs, heading)):
            raise UserError(f'--target: "{heading}" varies too little in the first half, which is what a model learns')
        return [(task or ("classify" if tags[heading].labels or heading in marks else "soft_sensor"), heading)]
    classes = marks + [name for name, tag in tags.items() if 2 <= len(tag.labels or ()) <= 50]
    aims: list[tuple[str, str | None]] = [("classify", name) for name in reversed(classes) if learnable(name)]
    aims += [("soft_sensor", name) for name in sparse if learnable(name)]
    aims += [("health", None), ("forecast", None)]
    if task in (None, "classify", "soft_sensor"):
        if not (aims := [aim for aim in aims if task in (None, aim[0])]):
            raise UserError(f"no column stands out as the target of {task}; name it with --target")
        return aims
    return [(task or "", None)]


def _choose_inputs(
    runs: Sequence[History],
    tags: Mapping[str, TagProfile],
    inputs: list[str],
    task: str,
    target: str | None,
    period: int,
) -> tuple[list[str], int, int] | None:
    """Those of the inputs that it can train on, the window and a forecast's horizon."""
    if task == "forecast":
        inputs = [*inputs, target] if target else [name for name in inputs if varies_early(runs, name)]
    if task == "health":
        inputs = watchable(runs, inputs) or [name for name in inputs if name not in OWN_VALUES]
    if task == "health" or (task == "forecast" and not target):
        short = Names(tags).short
        inputs = without_clashes({name: short(name) for name in inputs})[:MOST_WATCHED]
    if not inputs:
        return None
    longest = max(runs, key=lambda run: run.end - run.start)
    window = usual = usual_window(longest, inputs, period)
    if task == "soft_sensor" and target:
        window = min(window, supported_window(tags[target].good + tags[target].uncertain, len(inputs)))
    if task == "forecast":
        window = max(window, daily_window(longest, [target] if target else inputs, period))
    if task == "health":
        window = short_window((longest.end - longest.start) // period + 1) or USUAL_SPAN
    if task == "regimes":
        window = max(min(window, MOST_REGIME_VALUES // len(inputs)), 1)
    coverage = Coverage(runs, {name: _max_age(tags[name]) for name in inputs}, period)
    if (fitted := coverage.fit(task, target, window, 0.25 if task == "forecast" else 0)) is None:
        return None
    inputs, window = fitted
    return inputs, window, max(min(usual, window) // 4, 1)


def _run_when(stop: Stop, name: str, task: str) -> str:
    """In force where there is nothing to estimate in a stop and the history shows one; else offered as a comment."""
    line = toml.pair("run_when", {"signal": name, "above": stop.level})
    if task == "soft_sensor" and 0 < stop.share < 0.5 and THROUGHPUT.search(stop.heading):
        return f"{line}  # it looks stopped in {stop.share:.1%} of the samples; if it was not, remove this line"
    return f"# {line}  # for no results while the unit is stopped, check this line and remove the first #"


def _signal(tag: TagProfile, period: int | None) -> dict[str, object]:
    """The keys of an input at this period, or of a target."""
    keys: dict[str, object] = {}
    if period and tag.interval_s:
        keys["max_age"] = format_duration(_max_age(tag))
        if tag.interval_s * SECOND * 4 <= period:
            keys["aggregate"] = "mean"
    if tag.unit:
        keys["unit"] = tag.unit
    if tag.sentinels:
        keys["sentinels"] = tag.sentinels
    return keys


def _max_age(tag: TagProfile) -> int:
    """A historian that stores only changes leaves long waits that are not outages."""
    waits = 3 * (tag.interval_s or 0), 1.5 * (tag.long_interval_s or 0) * (tag.gaps.count >= 10), MIN_AGE / SECOND
    return _round_up(max(waits))


def _round_up(seconds: float) -> int:
    duration = round(seconds * SECOND)
    return next((each for each in _ROUND if each >= duration), -(-duration // DAY) * DAY)
