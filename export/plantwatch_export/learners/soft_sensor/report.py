"""What a soft sensor would have published on the test part, by the daemon's own code, and how good that is."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plantwatch.engine.arrays import Floats
from plantwatch.engine.stage import Block
from plantwatch.engine.task import Batch
from plantwatch.monitors.stages.bias import Correction
from plantwatch.monitors.stages.estimates import DISAGREEMENT
from plantwatch.monitors.tasks.soft_sensor import Details, Estimator
from plantwatch.values.times import SECOND
from plantwatch_export.fitting.contest import BLOCK_TICKS, Contest, Entry
from plantwatch_export.learners.base import Coverage, Judgement, Trouble
from plantwatch_export.learners.soft_sensor.blend import Estimate, Mean
from plantwatch_export.learners.soft_sensor.calibration import independent
from plantwatch_export.learners.soft_sensor.samples import Samples
from plantwatch_export.report import Section, Table, number, percent, predicted_against_actual
from plantwatch_export.terminal import about

Published = dict[str, NDArray[Any]]  # by suffix, each [test examples]
FEW = 30  # test samples
LAST_LAB = "the last lab value"


def publish(contest: Contest, entry: Entry, details: Details, samples: Samples) -> Published:
    """Each estimate is made before its own lab value is known. The bias runs in over the validation part."""
    data, test = contest.data, contest.test
    estimator = Estimator("", details, contest.manifest.inputs, contest.manifest.period)  # so keys are suffixes
    played = (contest.validation, test) if contest.tested else (test,)
    raw, apart = np.full((2, len(data)), np.nan)
    for examples in played:
        raw[examples.ticks], apart[examples.ticks] = Estimate(entry.model).predict(contest.at_window(examples, entry))
    parts: list[Published] = []
    for run in np.unique(data.run[test.ticks]):
        span, name = data.spans[run], data.runs[run]
        pipeline = Batch.of(estimator, [name]).pipeline()
        results = samples.results.get(name, [])
        reported = np.array([each.reported_time for each in results], np.int64)
        first = span.start + int(np.isfinite(raw[span]).argmax())
        given = max(int(reported.searchsorted(data.time[first])) - 1, 0)
        for start in range(first, span.stop, BLOCK_TICKS):
            ticks = np.arange(start, min(start + BLOCK_TICKS, span.stop))
            known = int(reported.searchsorted(data.time[ticks[-1]], "right"))
            labs = [(0, each) for each in results[given:known]]
            given = known
            estimates, rows = raw[ticks, None], test.rows[ticks, None, None]
            notes = {DISAGREEMENT: apart[ticks, None, None]}
            block = Block(data.time[ticks], rows, ~np.isnan(estimates), labs, {"": estimates}, notes)
            findings = pipeline.play(block)
            wanted = np.isin(ticks, test.ticks)
            parts.append({suffix: values[wanted, 0] for suffix, values in findings.values.items()})
    return {suffix: np.concatenate([part[suffix] for part in parts]) for suffix in parts[0]}


def judge_estimates(
    contest: Contest, published: Mapping[str, Published], details: Details, samples: Samples
) -> Judgement:
    """`published` is by network, and holds the winner's."""
    (name,), unit, winner = contest.test.targets.names, details.unit, contest.winner.network
    actual, own = contest.test.targets.values[contest.test.ticks, 0], published[winner]
    scores: dict[str, Any] = _scores(actual, own[""])
    scores["coverage"] = covered = float(np.mean((own["_low"] <= actual) & (actual <= own["_high"])))
    width = float(np.mean(own["_high"] - own["_low"])) / 2
    summary = f"On {len(actual):,} unseen samples, {name} is off by {number(scores['rmse'], unit)} (RMSE)"
    figures = {
        "RMSE": number(scores["rmse"], unit),
        "largest error": number(scores["largest_error"], unit),
        f"inside the {percent(details.coverage)} interval": percent(covered),
    }
    if scores["relative_error"] is not None:
        figures["mean relative error"] = percent(scores["relative_error"])
        figures["largest relative error"] = percent(scores["largest_relative_error"])
    time = contest.data.time[contest.test.ticks]
    interval = (own["_low"], own["_high"])
    caption = f"What would have been published at each sample time. The interval is about ± {number(width, unit)}."
    sections = [Section("Estimates", [predicted_against_actual(name, unit, time, actual, own[""], interval, caption)])]

    warnings = []
    troubles = []
    errors = {}
    if details.correction:
        last = np.where(np.isnan(own["_lab"]), contest.train.y().mean(), own["_lab"])
        rows = {network: _scores(actual, each[""]) for network, each in published.items()}
        errors = {network: each["rmse"] for network, each in rows.items()}
        rows[f"{winner}, uncorrected"] = scores["uncorrected"] = _scores(actual, own["_raw"])
        # Slips are left out of the truth, so they must not count against the lab's own value either.
        slips = samples.values[np.isnan(contest.test.targets.values[:, 0]) & np.isfinite(samples.values)]
        fair = ~np.isin(last, np.setdiff1d(slips, actual))
        rows[LAST_LAB] = scores["last_lab_value"] = _scores(actual[fair], last[fair])
        summary += f", against {number(rows[LAST_LAB]['rmse'], unit)} for {LAST_LAB}"
        figures[f"RMSE of {LAST_LAB}"] = number(rows[LAST_LAB]["rmse"], unit)
        if scores["rmse"] >= rows[LAST_LAB]["rmse"]:
            troubles.append(Trouble(f"is no better than {LAST_LAB}", f"Try inputs that drive {name}, or more samples."))
        sections.append(_correction_section(rows, details.correction, unit))
    if len(actual) < FEW:
        warnings.append(f"Only {len(actual)} samples were there to test on, so these figures are rough.")
    elif abs(covered - details.coverage) > 0.05 + 2 * (details.coverage * (1 - details.coverage) / len(actual)) ** 0.5:
        warnings.append(f"The {percent(details.coverage)} interval held {percent(covered)} of the test samples.")
    return Judgement(
        f"{summary}.",
        figures,
        scores,
        sections=sections + _blend_section(contest.winner),
        warnings=warnings,
        published=errors,
        troubles=troubles,
        roughness={name: scores["rmse"] / float(actual.std())} if np.ptp(actual) else {},
        coverage={name: Coverage(covered, details.coverage, math.ceil(independent(np.abs(own[""] - actual))))},
    )


def _blend_section(winner: Entry) -> list[Section]:
    if not isinstance(blend := winner.model.network, Mean):
        return []
    rows = [[each.network, percent(weight)] for each, weight in zip(winner.made_of, blend.weights, strict=True)]
    return [Section("The blend", [Table(["network", "weight"], rows, "By each network's error in cross-validation.")])]


def _scores(actual: Floats, estimate: Floats) -> dict[str, Any]:
    miss = np.abs(estimate - actual)
    positive = (actual > 0).all()
    return {
        "rmse": float(np.sqrt(np.mean(miss**2))),
        "mae": float(miss.mean()),
        "largest_error": float(miss.max(initial=0)),
        "relative_error": float(np.mean(miss / actual)) if positive else None,
        "largest_relative_error": float(np.max(miss / actual, initial=0)) if positive else None,
    }


def _error_cells(scores: Mapping[str, Any]) -> list[str | float | None]:
    shares = [scores["relative_error"], scores["largest_relative_error"]]
    relative = [None if share is None else percent(share) for share in shares]
    return [scores["rmse"], scores["mae"], scores["largest_error"], *relative]


def _correction_section(rows: Mapping[str, Mapping[str, Any]], correction: Correction, unit: str | None) -> Section:
    table = Table(
        ["Estimate", "RMSE", "Mean error", "Largest error", "Mean relative error", "Largest relative error"],
        [[name, *_error_cells(each)] for name, each in rows.items()],
        "On the test part, each network with its own correction, and each result used from when it was reported.",
        highlight=0,
    )
    where = (
        "The bias is the same however the plant runs."
        if correction.reach is None
        else "The model's error depends on how the plant runs, so results from like conditions count for more."
    )
    text = (
        f"A first lab result moves the bias by {percent(correction.gain)} of its error, and half of an error's weight "
        f"fades over about {about(correction.memory / SECOND)}. {where} The bias stays within "
        f"± {number(correction.limit, unit)}. A result more than {number(correction.gate, unit)} from what was "
        f"expected is held until the next confirms it. The estimate is uncertain once the newest sample is "
        f"{about(correction.max_age / SECOND)} old."
    )
    return Section("Correction by the lab", [text, table])
