"""The scores of a replay against the truth, as data and as text."""

import msgspec

from plantwatch_export.playing.scores import ROUGHEST, LabelScore, NumberScore
from plantwatch_export.terminal import about, counted, table

MOST_MOMENTS = 10  # of each list, in the printed form
_HEADER = "monitor", "output", "unit", "ahead", "scored", "bad", "RMSE", "MAE", "bias", "spread", "coverage", ""


class Moment(msgspec.Struct):
    time: str
    asset: str
    label: str


class ScoredLabel(msgspec.Struct):
    monitor: str
    output: str
    assets: int
    score: LabelScore
    missed: list[Moment]
    false_alarms: list[Moment]
    untaught: list[str]  # true labels that the monitor does not have

    def __str__(self) -> str:
        score = self.score
        lines = [
            f"{self.monitor}: {self.output} against the truth, on {counted(self.assets, 'asset')}",
            f"Right in {_share(score.right)} of {counted(score.answered, 'result')}; "
            f"{score.ticks - score.answered:,} more were bad.",
            f"{counted(score.events, 'event')}: {score.found:,} found, {score.missed:,} missed. "
            f"Median delay {_delay(score.median_delay)}.",
        ]
        if score.false_alarms_per_day is not None:
            alarms = counted(score.false_alarms, "false alarm")
            lines.append(
                f"{alarms} in {about(86_400 * score.normal_days)} of normal running "
                f"({score.false_alarms_per_day:,.2f} a day). In alarm for {_share(score.false_share)} of that time."
            )
        if self.untaught:
            lines.append(f"The monitor has no label {', '.join(self.untaught[:MOST_MOMENTS])}; any alarm counts there.")
        rows = [
            (
                each.label,
                each.taken_for or "",
                f"{each.episodes:,}",
                f"{each.found:,}",
                _share(each.right),
                _delay(each.median_delay),
            )
            for each in score.labels
        ]
        parts = ["\n".join(lines), table(("truth", "taken for", "episodes", "found", "right", "delay"), rows, left=2)]
        for title, moments in ("missed", self.missed), ("false alarm", self.false_alarms):
            if moments:
                listed = table((title, "asset", "label"), map(msgspec.structs.astuple, moments[:MOST_MOMENTS]), left=3)
                rest = len(moments) - MOST_MOMENTS
                parts.append(listed + (f"\n... and {rest:,} more; --json lists them all" if rest > 0 else ""))
        return "\n\n".join(parts)


class ScoredNumber(msgspec.Struct):
    monitor: str
    output: str
    unit: str | None
    ahead: float  # seconds; 0 for an estimate of the present
    assets: int
    score: NumberScore

    def row(self) -> list[str]:
        score = self.score
        rough = score.rmse is not None and score.spread and score.rmse > ROUGHEST * score.spread
        errors = ["-" if each is None else f"{each:.4g}" for each in (score.rmse, score.mae, score.bias, score.spread)]
        where = [self.monitor, self.output, self.unit or "", about(self.ahead) if self.ahead else ""]
        counts = [f"{score.answered:,}", f"{score.samples - score.answered:,}"]
        return [*where, *counts, *errors, _share(score.coverage), "too rough to be of use" if rough else ""]


class Scorecard(msgspec.Struct):
    labels: list[ScoredLabel]
    numbers: list[ScoredNumber]

    def __str__(self) -> str:
        parts = [str(each) for each in self.labels]
        if self.numbers:
            parts.append("Against the truth\n" + table(_HEADER, [each.row() for each in self.numbers], left=3))
        return "\n\n".join(parts) or "Nothing was scored against the truth."


def _share(share: float | None) -> str:
    return "-" if share is None else f"{share:.2%}"


def _delay(seconds: float | None) -> str:
    return "-" if seconds is None else about(seconds)
