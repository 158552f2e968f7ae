"""The report's account of the regimes: what each is like, when each held, how many there are, and the bands."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment

from plantwatch.monitors.stages.health.normal import NOW, Normal
from plantwatch.values.times import HOUR, MINUTE
from plantwatch_export.fitting.contest import Contest
from plantwatch_export.fitting.examples import Examples
from plantwatch_export.learners.base import Judgement
from plantwatch_export.learners.regimes.bands import Bands
from plantwatch_export.learners.regimes.labels import Found
from plantwatch_export.playing.aligned import ONLY_RUN
from plantwatch_export.playing.scores import episodes_of
from plantwatch_export.report import COLOURS, Plot, Section, Table, heading, number, percent, time_axis

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_POINTS = 3000
MOST_DESCRIBED = 20_000  # windows
MOST_MACHINES = 4  # whose bands are listed
TREND = 0.3  # a trend moves a signal by this share of its spread in a usual stay, and of its pace in any regime


@dataclass(frozen=True)
class Story:
    contest: Contest
    found: Found
    names: Sequence[str]  # of `found.labels`
    examples: Examples  # of all parts
    published: NDArray[Any]  # [examples], into the manifest's labels
    bands: Bands

    def retell(self, judgement: Judgement) -> Judgement:
        """The classifier's judgement, reworded for labels that are TICC's and no truth, with the regimes' sections."""
        agreement = percent(judgement.scores["heads"]["label"]["right"])
        summary = (
            f"TICC found {len(self.names)} regimes: {', '.join(self.names)}. From past samples alone, the published "
            f"label agrees with TICC in {agreement} of unseen windows."
        )
        note = (
            "The true label here is TICC's. It sees half a window ahead, so some disagreement at each change is right."
        )
        first, *rest = judgement.sections
        sections = [self._regimes(), self._history(), self._elbow(), self._bands()]
        sections += [replace(first, blocks=[note, *first.blocks]), *rest]
        figures = {"Regimes": str(len(self.names)), "Agreement with TICC": agreement}
        return replace(judgement, summary=summary, figures=figures, sections=sections)

    @property
    def _labels(self) -> NDArray[np.intp]:
        return self.found.labels[self.examples.ticks]

    @property
    def _signals(self) -> list[str]:
        return [heading(each.name, each.unit) for each in self.contest.manifest.inputs]

    def _regimes(self) -> Section:
        examples, labels, manifest = self.examples, self._labels, self.contest.manifest
        stays = episodes_of(labels, self.contest.data.run[examples.ticks])
        spread = np.array([each.std or np.inf for each in manifest.inputs])
        lag = examples.window - 1
        sampled = {int(regime): examples[labels == regime].thin(MOST_DESCRIBED).ticks for regime in np.unique(labels)}
        # The median, since a step at the regime's edge is no trend.
        changes = [np.median(examples.rows[each] - examples.rows[each - lag], axis=0) for each in sampled.values()]
        slopes = np.array(changes) / max(lag, 1)
        rows: list[list[str | float]] = []
        columns = []
        for (regime, ticks), slope in zip(sampled.items(), slopes, strict=True):
            name = self.names[regime]
            lengths = np.unique(stays[labels == regime], return_counts=True)[1]
            stay = float(np.median(lengths))
            trend = np.sign(slope) * (np.abs(slope) > TREND * np.maximum(spread / stay, np.abs(slopes).max(axis=0)))
            typical = np.median(examples.rows[ticks], axis=0)
            share = percent(float(np.mean(labels == regime)))
            rows.append([name, share, len(lengths), _duration(stay * manifest.period), self._in_words(typical, trend)])
            hourly = slope * HOUR / manifest.period
            columns.append(
                [
                    f"{number(value)} ({rate:+.3g}/h)" if moves else number(value)
                    for value, rate, moves in zip(typical, hourly, trend, strict=True)
                ]
            )
        naming = "From the lowest readings to the highest. Name them in this order with `names` in the recipe."
        typical_rows = list(zip(self._signals, *columns, strict=True))
        return Section(
            "The regimes",
            [
                Table(["Regime", "Share of time", "Stays", "Usual stay", "What it looks like"], rows, naming),
                Table(["Signal", *(str(row[0]) for row in rows)], typical_rows, "Median values, and trends per hour."),
            ],
        )

    def _in_words(self, typical: NDArray[Any], trend: NDArray[Any]) -> str:
        inputs = self.contest.manifest.inputs
        low, high = np.quantile(self.examples.rows[self.examples.thin(MOST_DESCRIBED).ticks], [0.01, 0.99], axis=0)
        third = (high - low) / 3
        steady = trend == 0
        kinds = {
            "rising": trend > 0,
            "falling": trend < 0,
            "steady and high": steady & (typical > high - third),
            "steady and low": steady & (typical < low + third),
        }
        phrases = []
        for kind, which in kinds.items():
            if names := [inputs[index].name for index in np.flatnonzero(which)]:
                listed = ", ".join(names) if len(names) < 4 else f"{names[0]}, {names[1]} and {len(names) - 2} more"
                phrases.append(f"{'all signals' if which.all() else listed} {kind}")
        return "; ".join(phrases) or "steady, in the middle of the range"

    def _history(self) -> Section:
        examples = self.examples
        regimes = len(self.names)
        shown = slice(None, None, math.ceil(len(examples) / MOST_POINTS))
        ticks, kmeans = examples.ticks[shown], self.found.kmeans[examples.ticks[shown]]
        numbers = np.array([*map(self.names.index, self.contest.manifest.labels), -1])
        overlap = np.zeros((max(kmeans.max() + 1, regimes),) * 2)
        np.add.at(overlap, (kmeans[kmeans >= 0], self._labels[shown][kmeans >= 0]), 1)
        panels = {
            "TICC": self._labels[shown],
            self.contest.winner.network: numbers[self.published[shown]],
            "k-means": np.append(linear_sum_assignment(overlap, maximize=True)[1], -1)[kmeans],
        }
        inputs = self.contest.manifest.inputs
        level = ((examples.rows[ticks] - [each.mean for each in inputs]) / [each.std or 1 for each in inputs]).mean(1)

        def draw(figure: Figure) -> None:
            x, x_label = time_axis(self.contest.data.time[ticks])
            panes = figure.subplots(len(panels), sharex=True, sharey=True)
            for pane, (title, labels) in zip(panes, panels.items(), strict=True):
                pane.plot(x, level, color="#c5ccd3", lw=0.6)
                for regime, name in enumerate(self.names):
                    own = labels == regime
                    colour = COLOURS[regime % len(COLOURS)]
                    pane.plot(x[own], level[own], ".", ms=3, mew=0, color=colour, label=name)
                pane.set_ylabel(title)
            panes[0].legend(
                panes[0].lines[1:], self.names, loc="lower left", bbox_to_anchor=(0, 1), ncols=6, markerscale=4
            )
            panes[-1].set_xlabel(x_label)

        caption = "The mean of the standardised signals. K-means works on their means and slopes."
        return Section("The history by regime", [Plot(draw, caption, 5.5)])

    def _elbow(self) -> Section:
        errors = self.found.elbow
        regimes = len(self.names)

        def draw(figure: Figure) -> None:
            pane = figure.subplots()
            counts = np.arange(1, len(errors) + 1)
            pane.semilogy(counts, np.maximum(errors / (errors[0] or 1), 1e-4), "o-")
            pane.axvline(regimes, color="C1", lw=1)
            pane.set(xlabel="clusters", ylabel="squared error left", xticks=counts)

        caption = (
            "K-means' error as clusters are added; the line marks the number in use. Unless the recipe says otherwise, "
            "that is the last number that cuts the error by 35%."
        )
        return Section("The elbow", [Plot(draw, caption, 2.4)])

    def _bands(self) -> Section:
        how = (
            f'The machine has no name, so a monitor needs parameters = {{ bands_of = "{ONLY_RUN}" }}. '
            'Or name it after its asset in the recipe: history = { pump1 = "..." }.'
            if list(self.bands) == [ONLY_RUN]
            else f"An asset uses the bands of the machine with its name. The bundle has {len(self.bands)}."
        )
        tables = []
        for machine, bands in list(self.bands.items())[:MOST_MACHINES]:
            names = [name for name in self.names if name in bands]
            columns = (_cells(bands[name]) for name in names)
            tables.append(Table(["Signal", *names], list(zip(self._signals, *columns, strict=True)), machine))
        healthy = (
            "Each cell gives the levels that were seen, and then how far the signal may be from what the others imply. "
            "Use `leave_out` for periods that were not healthy."
        )
        return Section("Normal bands", [f"{healthy} {how}", *tables])


def _cells(normal: Normal) -> list[str]:
    rows = zip(*normal.seen.tolist(), normal.limit[NOW].tolist(), strict=True)
    return [f"{number(low)} to {number(high)}; ±{limit:.2g}" for low, high, limit in rows]


def _duration(nanoseconds: float) -> str:
    return f"{nanoseconds / HOUR:.1f} h" if nanoseconds >= 2 * HOUR else f"{nanoseconds / MINUTE:.3g} min"
