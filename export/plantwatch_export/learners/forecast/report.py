"""How a forecast bundle did on held-out data, for the manifest and the report."""

from collections.abc import Collection
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from plantwatch.monitors.bundle import Bundle
from plantwatch.monitors.tasks.forecast import Details
from plantwatch.values.times import format_duration, format_time
from plantwatch_export.fitting.contest import Contest
from plantwatch_export.learners.base import Coverage, Judgement, Trouble
from plantwatch_export.learners.forecast.blend import Blend
from plantwatch_export.learners.forecast.daily import ticks_a_day
from plantwatch_export.learners.forecast.errors import Errors
from plantwatch_export.learners.forecast.limits import limit_sections, limit_warnings, score_limits
from plantwatch_export.report import INK, Plot, Section, Table, heading, number, percent

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_DRAWN = 4  # outputs
COVERAGE_SLACK = 0.05  # twice as much in a fifth of the windows
YESTERDAY = "the same time yesterday"


def judgement(contest: Contest, bundle: Bundle, details: Details, daily: Collection[str]) -> Judgement:
    """`daily` are the outputs with a daily cycle."""
    errors = Errors.of(contest, bundle)
    names = contest.test.targets.names
    asked = details.coverage or 0
    spread = contest.winner.model.scaling.target_spread[: len(names), None].numpy()
    by_step, naive_by_step = ((each / spread**2).mean(0) for each in (errors.squared, errors.naive))
    mse = float(by_step.mean())
    naive = float(naive_by_step.mean())
    covered = float(errors.covered.mean())
    calm, lively = errors.held_by_liveliness(spread[:, 0])
    outputs = {name: _output_scores(errors, at, name in daily) for at, name in enumerate(names)}
    limits = score_limits(errors.times)
    reach = format_duration(details.horizon * bundle.manifest.period)

    few = names if len(names) < 3 else ()
    figures = {f"{name} RMSE": number(outputs[name]["rmse"], contest.data.unit(name)) for name in few}
    against = "the outputs never moved"
    if naive:
        figures["Squared error, of the last value's"] = percent(mse / naive)
        against = f"its squared error is {percent(mse / naive)} of the last value's"
    figures[f"Held by the {percent(asked)} intervals"] = percent(covered)
    summary = f"Up to {reach} ahead, {against}; {percent(asked)} intervals held {percent(covered)} of values."
    by_liveliness = (
        f"The intervals held {percent(calm)} of values after the calmest fifth of the windows, and {percent(lively)} "
        "after the liveliest."
    )
    warnings = limit_warnings(limits)
    if covered < asked - COVERAGE_SLACK:
        warnings.append(
            f"The intervals held only {percent(covered)} of the held-out values, so the plant differed from the "
            "validation data; train on a longer history."
        )
    elif min(calm, lively) < asked - 2 * COVERAGE_SLACK:
        warnings.append(by_liveliness)
    blocks: list[Table | Plot | str] = [
        _outputs_table(contest, errors, outputs),
        by_liveliness,
        _steps_plot(by_step, naive_by_step, errors.covered.mean(0), asked),
        _examples_plot(contest, bundle, errors, (errors.naive / spread**2).mean(1)),
    ]
    scores = {
        "mse": mse,
        "last_value_mse": naive,
        "coverage": covered,
        "coverage_calmest": calm,
        "coverage_liveliest": lively,
        "outputs": outputs,
        "limits": {name: score._asdict() for name, score in limits.items()},
    }
    varied = errors.examples.targets.values[errors.examples.ticks + details.horizon].std(0)
    independent = max(len(errors.examples) // details.horizon, 1)
    return Judgement(
        summary,
        figures,
        scores,
        msgspec.to_builtins(details),
        [Section("Forecasts", blocks), *limit_sections(limits), *_blend_section(contest)],
        warnings,
        troubles=_losses_to_yesterday(contest, errors, daily),
        roughness={name: outputs[name]["rmse"] / float(std) for name, std in zip(names, varied, strict=True) if std},
        coverage={name: Coverage(outputs[name]["coverage"], asked, independent) for name in names},
    )


def _output_scores(errors: Errors, output: int, daily: bool) -> dict[str, float]:
    scores = {
        "rmse": float(np.sqrt(errors.squared[output].mean())),
        "last_value_rmse": float(np.sqrt(errors.naive[output].mean())),
        "coverage": float(errors.covered[output].mean()),
    }
    if daily and (both := errors.against_yesterday(output)):
        scores["yesterday_rmse"] = both[1]
    return scores


def _outputs_table(contest: Contest, errors: Errors, outputs: dict[str, dict[str, float]]) -> Table:
    columns = {"rmse": "RMSE", "last_value_rmse": "last value's RMSE"}
    if any("yesterday_rmse" in each for each in outputs.values()):
        columns["yesterday_rmse"] = f"RMSE of {YESTERDAY}"
    rows: list[list[Any]] = [
        [name, contest.data.unit(name), *map(scores.get, columns), percent(scores["coverage"]), *margin[[0, -1]]]
        for (name, scores), margin in zip(outputs.items(), errors.margin, strict=True)
    ]
    headings = ["output", "unit", *columns.values(), "intervals held", "± first step", "± last step"]
    return Table(headings, rows, f"Over all steps of {len(errors.examples):,} held-out windows; ± is the mean margin.")


def _losses_to_yesterday(contest: Contest, errors: Errors, daily: Collection[str]) -> list[Trouble]:
    compared = {name: errors.against_yesterday(at) for at, name in enumerate(contest.test.targets.names)}
    lost = [name for name, both in compared.items() if name in daily and both and both[0] > both[1]]
    if not lost:
        return []
    day = ticks_a_day(contest.manifest.period)
    advice = 'Try network = "auto", or more history.'
    if contest.winner.window < day:
        advice = f"Let it see a whole day, with window = {day} or a longer period."
    return [Trouble(f"is no better than {YESTERDAY} for {', '.join(lost)}", advice)]


def _blend_section(contest: Contest) -> list[Section]:
    blend = contest.winner.model.network
    if not isinstance(blend, Blend):
        return []
    weights = dict(zip((entry.network for entry in contest.winner.made_of), blend.weights.mean((1, 2)), strict=True))
    rows = [[name, percent(float(weight))] for name, weight in weights.items()]
    rows.append(["last_value", percent(max(1 - float(sum(weights.values())), 0))])
    return [Section("The blend", [Table(["network", "weight"], rows, "Chosen on validation data; mean over outputs.")])]


def _steps_plot(
    error: NDArray[np.float64], naive: NDArray[np.float64], covered: NDArray[np.float64], coverage: float
) -> Plot:
    def draw(figure: "Figure") -> None:
        (left, right), steps = figure.subplots(1, 2), np.arange(1, len(error) + 1)
        left.plot(steps, error, ".-", ms=3, label="model")
        left.plot(steps, naive, ".-", ms=3, label="last value")
        left.set(xlabel="steps ahead", ylabel="MSE, standardised", ylim=(0, None))
        left.legend()
        right.plot(steps, 100 * covered, ".-", ms=3)
        right.axhline(100 * coverage, color=INK, lw=0.8)
        right.set(xlabel="steps ahead", ylabel="held by the interval, %", ylim=(min(50, 100 * covered.min()), 101))

    return Plot(draw, "Error and coverage at each step, over all outputs. The line is the coverage asked for.")


def _examples_plot(contest: Contest, bundle: Bundle, errors: Errors, movement: NDArray[np.float64]) -> Plot:
    def draw(figure: "Figure") -> None:
        examples = errors.examples
        for row, output in zip(figure.subplots(len(drawn), 3, squeeze=False), drawn, strict=True):
            name = examples.targets.names[output]
            ranked = errors.by_window[:, output].argsort()
            chosen = examples[ranked[[len(ranked) // 2, len(ranked) * 9 // 10, -1]]]
            windows = chosen.x()
            horizon = examples.targets.horizon
            outputs = bundle.run(windows)
            truth = chosen.y().reshape(3, horizon, -1)[:, :, output]
            past = windows[:, -max(2 * horizon, 15) :, examples.inputs.index(name)]
            steps = np.arange(1 - past.shape[1], horizon + 1)
            for index, axes in enumerate(row):
                curve = np.append(past[index, -1], outputs["forecast"][index, output])
                margin = np.append(0, outputs["margin"][index, output])
                ahead = steps[-horizon - 1 :]
                low, high = np.clip([curve - margin, curve + margin], *outputs["bounds"][index, output])
                axes.fill_between(ahead, low, high, alpha=0.18, lw=0)
                axes.plot(steps, np.append(past[index], truth[index]), color=INK, lw=0.8)
                axes.plot(ahead, curve, color="C0")
                axes.set_title(format_time(int(contest.data.time[chosen.ticks[index]])), fontsize="small")
            row[0].set_ylabel(heading(name, contest.data.unit(name)))

    drawn = np.argsort(-movement)[:MOST_DRAWN]
    caption = (
        "The outputs that move most, by step: the median forecast, the one that nine in ten beat, and the worst. "
        "The intervals are the graph's; live, misses and the time of day change their width."
    )
    return Plot(draw, caption, height=2.0 * len(drawn) + 0.3)
