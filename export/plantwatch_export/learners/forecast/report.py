"""How a forecast bundle did on held-out data, for the manifest and the report."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from plantwatch.engine.settings import Monitor
from plantwatch.monitors.bundle import Bundle
from plantwatch.monitors.stages.curves import INTERVAL
from plantwatch.monitors.tasks.forecast import Details, Forecast
from plantwatch.values.times import format_duration, format_time
from plantwatch_export.fitting.contest import Contest
from plantwatch_export.fitting.examples import Examples
from plantwatch_export.learners.base import Judgement
from plantwatch_export.learners.forecast.blend import Blend
from plantwatch_export.report import INK, Plot, Section, Table, heading, number, percent

if TYPE_CHECKING:
    from matplotlib.figure import Figure

STRETCH, MOST_STRETCHES = 1500, 20  # of consecutive windows, since the intervals follow their own misses
MOST_DRAWN = 4  # outputs
COVERAGE_SLACK = 0.05


@dataclass(frozen=True)
class Errors:
    """Means over windows, each `[outputs, horizon]` in engineering units; and `[windows]` for picking examples."""

    squared: NDArray[np.float64]
    naive: NDArray[np.float64]  # the squared error of the last value
    covered: NDArray[np.float64]
    margin: NDArray[np.float64]
    examples: Examples
    by_window: NDArray[np.float64]  # [windows, outputs], squared

    @classmethod
    def of(cls, contest: Contest, bundle: Bundle) -> Self:
        """Of what the daemon's task publishes on the test part, or on stretches from all over a long one."""
        task, test = Forecast(bundle, Monitor(model=Path())), contest.test
        stretches = list(test.batches(STRETCH))
        stretches = stretches[:: math.ceil(len(stretches) / MOST_STRETCHES)]
        names, sums, by_window = test.targets.names, [], []
        for stretch in stretches:
            values = contest.play(task, stretch).values
            curve, low, high = (np.stack([values[name + end] for name in names], 1) for end in ("", *INTERVAL))
            truth = stretch.y().reshape(len(stretch), -1, len(names)).transpose(0, 2, 1)
            last = test.rows[stretch.ticks][:, [test.inputs.index(name) for name in names], None]
            terms = (truth - curve) ** 2, (truth - last) ** 2, (low <= truth) & (truth <= high), (high - low) / 2
            sums.append([each.sum(0, dtype=np.float64) for each in terms])
            by_window.append(terms[0].mean(2))
        examples = replace(test, ticks=np.concatenate([each.ticks for each in stretches]))
        squared, naive, covered, margin = np.sum(sums, 0) / len(examples)
        return cls(squared, naive, covered, margin, examples, np.concatenate(by_window))


def judgement(contest: Contest, bundle: Bundle, details: Details) -> Judgement:
    errors = Errors.of(contest, bundle)
    names, asked = contest.test.targets.names, details.coverage or 0
    spread = contest.winner.model.scaling.target_spread[: len(names), None].numpy()
    by_step, naive_by_step = ((each / spread**2).mean(0) for each in (errors.squared, errors.naive))
    mse, naive, covered = float(by_step.mean()), float(naive_by_step.mean()), float(errors.covered.mean())
    rmse, naive_rmse = np.sqrt(errors.squared.mean(1)), np.sqrt(errors.naive.mean(1))
    units = [contest.data.unit(name) for name in names]
    reach = format_duration(details.horizon * bundle.manifest.period)

    figures = {f"{name} RMSE": number(rmse[at], units[at]) for at, name in enumerate(names) if len(names) < 3}
    against = "the outputs never moved"
    if naive:
        figures["Squared error, of the last value's"] = percent(mse / naive)
        against = f"its squared error is {percent(mse / naive)} of the last value's"
    figures[f"Held by the {percent(asked)} intervals"] = percent(covered)
    summary = f"Up to {reach} ahead, {against}; {percent(asked)} intervals held {percent(covered)} of values."
    warnings = []
    if covered < asked - COVERAGE_SLACK:
        warnings.append(
            f"The intervals held only {percent(covered)} of the held-out values, so the plant differed from the "
            "validation data; train on a longer history."
        )
    rows = [
        [name, units[at], rmse[at], naive_rmse[at], percent(errors.covered[at].mean()), *errors.margin[at, [0, -1]]]
        for at, name in enumerate(names)
    ]
    headings = ["output", "unit", "RMSE", "last value's RMSE", "intervals held", "± first step", "± last step"]
    blocks: list[Table | Plot] = [
        Table(headings, rows, f"Over all steps of {len(errors.examples):,} held-out windows; ± is the mean margin."),
        _steps_plot(by_step, naive_by_step, errors.covered.mean(0), asked),
        _examples_plot(contest, bundle, errors, (errors.naive / spread**2).mean(1)),
    ]
    outputs = {
        name: {"rmse": float(rmse[index]), "coverage": float(errors.covered[index].mean())}
        for index, name in enumerate(names)
    }
    scores = {"mse": mse, "last_value_mse": naive, "coverage": covered, "outputs": outputs}
    sections = [Section("Forecasts", blocks), *_blend_section(contest)]
    return Judgement(summary, figures, scores, msgspec.to_builtins(details), sections, warnings)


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
            name, ranked = examples.targets.names[output], errors.by_window[:, output].argsort()
            chosen = examples[ranked[[len(ranked) // 2, len(ranked) * 9 // 10, -1]]]
            windows, horizon = chosen.x(), examples.targets.horizon
            outputs, truth = bundle.run(windows), chosen.y().reshape(3, horizon, -1)[:, :, output]
            past = windows[:, -max(2 * horizon, 15) :, examples.inputs.index(name)]
            steps = np.arange(1 - past.shape[1], horizon + 1)
            for index, axes in enumerate(row):
                curve = np.append(past[index, -1], outputs["forecast"][index, output])
                margin, ahead = np.append(0, outputs["margin"][index, output]), steps[-horizon - 1 :]
                axes.fill_between(ahead, curve - margin, curve + margin, alpha=0.18, lw=0)
                axes.plot(steps, np.append(past[index], truth[index]), color=INK, lw=0.8)
                axes.plot(ahead, curve, color="C0")
                axes.set_title(format_time(int(contest.data.time[chosen.ticks[index]])), fontsize="small")
            row[0].set_ylabel(heading(name, contest.data.unit(name)))

    drawn = np.argsort(-movement)[:MOST_DRAWN]
    caption = (
        "The outputs that move most, by step: the median forecast, the one that nine in ten beat, and the worst. "
        "The intervals are as trained; live, misses widen them."
    )
    return Plot(draw, caption, height=2.0 * len(drawn) + 0.3)
