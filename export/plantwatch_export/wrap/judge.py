"""How a wrapped model does on history: a verdict beside the simplest guess, and intervals from its errors."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from msgspec.structs import replace
from numpy.typing import NDArray

from plantwatch.engine.arrays import Flags, Floats, Indexes
from plantwatch.monitors.bundle import Bundle
from plantwatch.values.errors import UserError
from plantwatch.values.text import fold
from plantwatch_export.wrap.graph import LABEL, RESULT, Graph
from plantwatch_export.wrap.history import Past, thinned
from plantwatch_export.wrap.model import Wrapped

COVERAGE = 0.9
FEWEST_SAMPLES, MOST_SAMPLES = 20, 20_000
LEAD = 0.98  # an error must be below this share of a guess's to count as better
EXACT = 1e-4  # of a target's spread


@dataclass
class Judged:
    wrapped: Wrapped
    past: Past
    findings: list[str] = field(default_factory=list)
    scores: dict[str, Any] = field(default_factory=dict)
    details: dict[str, Any] = field(default_factory=dict)
    margins: Floats | None = None  # of a forecast, [outputs, horizon]

    def ticks(self, known: Flags, column: str) -> Indexes | None:
        """Those to judge by, where the truth is `known: [ticks]`. None if they are too few."""
        ticks = np.flatnonzero(known & self.past.usable)
        if len(ticks) < FEWEST_SAMPLES:
            self.findings.append(f'Too little data to judge it: {len(ticks)} usable samples of "{column}".')
            return None
        return thinned(ticks, MOST_SAMPLES)

    def run(self, ticks: Indexes) -> dict[str, NDArray[Any]]:
        model = Bundle(self.wrapped.graph, self.wrapped.manifest)
        try:
            parts = [model.run(windows) for windows in self.past.windows(ticks)]
        except Exception as error:  # onnxruntime's errors share no base class
            raise UserError(f"does not run on some windows of the history: {error}") from None
        outputs = {name: np.concatenate([each[name] for each in parts]) for name in model.outputs}
        if not np.isfinite(outputs[RESULT]).all():
            raise UserError("gives no number for some windows of the history; check --inputs and their units")
        return outputs

    def verdict(self, name: str, measure: str, error: float, guess: str, guess_error: float, samples: int) -> None:
        better = error < LEAD * guess_error
        self.scores[name] = {"samples": samples, measure: error, guess: guess_error, "better": better}
        figures = f"{measure} {error:.4g} against {guess_error:.4g}, on {samples:,} samples"
        advice = "" if better else " Check the order of --inputs, their units and --period."
        self.findings.append(f"{name} {'beats' if better else 'is no better than'} {guess}: {figures}.{advice}")


def judge(wrapped: Wrapped, past: Past, target: str | None) -> Wrapped:
    """With the inputs' ranges, and whatever the history's targets show."""
    judged = Judged(wrapped, past)
    {"soft_sensor": _estimates, "forecast": _forecasts, "classify": _labels}[wrapped.manifest.task](judged, target)
    if not judged.findings:
        judged.findings.append("The history holds no target, so there is no verdict; name one with --target.")
    if judged.scores:
        judged.findings.append("These figures hold only if the model was not trained on this history.")
    details = wrapped.manifest.details | judged.details
    manifest = replace(
        wrapped.manifest,
        inputs=past.inputs(),
        details=details,
        scores=judged.scores,
        wiring=past.data.feeds.for_manifest(),
    )
    graph = wrapped.graph if judged.margins is None else _with_margins(wrapped.graph, judged.margins)
    findings = [*wrapped.findings, "The inputs' ranges and intervals are the history's.", *judged.findings]
    return Wrapped(graph, manifest, wrapped.examples, findings)


def _rmse(errors: Floats) -> float:
    return float(np.sqrt(np.mean(np.square(errors))))


def _half_width(errors: Floats) -> float:
    """A model that was fitted to the start of the history, or has drifted since, errs more at its end."""
    from plantwatch_export.learners.soft_sensor.calibration import half_width  # needs scipy

    late = errors[-max(len(errors) // 4, FEWEST_SAMPLES) :]
    return max(half_width(errors, COVERAGE), float(np.quantile(np.abs(late), COVERAGE)))


def _estimates(judged: Judged, target: str | None) -> None:
    outputs = judged.wrapped.manifest.outputs
    if target and len(outputs) > 1:
        raise UserError("has several outputs, so leave --target out; the columns must have the outputs' names")
    for place, name in enumerate(outputs):
        if not (target or judged.past.first.find(name)):
            continue
        truth, tag = judged.past.target(target or name)
        if tag.labels:
            raise UserError(f'gives numbers, but "{target or name}" holds words such as "{tag.labels[0][:40]}"')
        if (ticks := judged.ticks(np.isfinite(truth), target or name)) is None:
            continue
        errors = truth[ticks] - judged.run(ticks)[RESULT][:, place]
        spread = float(truth[ticks].std())
        judged.verdict(name, "RMSE", _rmse(errors), "a constant", spread, len(ticks))
        if len(outputs) > 1:
            continue
        if np.median(np.abs(errors)) < EXACT * spread:
            judged.findings.append(
                "It gives most samples exactly, as if it was trained on them, so it has no interval."
            )
        else:
            judged.details = {"unit": tag.unit, "coverage": COVERAGE, "spread": _half_width(errors)}
            judged.findings.append(f"Its {COVERAGE:.0%} interval is +/-{judged.details['spread']:.4g}.")


def _forecasts(judged: Judged, target: str | None) -> None:
    manifest, data = judged.wrapped.manifest, judged.past.data
    if target:
        raise UserError("is a forecast, so leave --target out; the columns must have the outputs' names")
    horizon = manifest.details["horizon"]
    margins = []
    for place, name in enumerate(manifest.outputs):
        if not judged.past.first.find(name):
            continue
        truth = data.column(name) if name in judged.past.names else judged.past.target(name)[0]
        gaps = np.cumsum(np.isnan(truth) | (np.diff(data.run, prepend=0) != 0))
        known = np.zeros(len(truth), bool)  # from now to the horizon, within one run
        known[:-horizon] = (gaps[horizon:] == gaps[:-horizon]) & np.isfinite(truth[:-horizon])
        if (ticks := judged.ticks(known, name)) is None:
            continue
        ticks = thinned(ticks, max(MOST_SAMPLES * 100 // (horizon * len(manifest.outputs)), FEWEST_SAMPLES))
        ahead = truth[ticks[:, None] + np.arange(1, horizon + 1)]  # [n, horizon]
        errors = ahead - judged.run(ticks)[RESULT][:, place]
        judged.verdict(name, "RMSE", _rmse(errors), "the last value", _rmse(ahead - truth[ticks, None]), len(ticks))
        margins.append([_half_width(step) for step in errors.T])
    # Live, an interval follows the errors, so each output must be measured.
    if len(margins) == len(manifest.outputs) and set(manifest.outputs) <= set(judged.past.names):
        judged.margins = np.array(margins)
        judged.details = {"coverage": COVERAGE}
        judged.findings.append(f"Its curves have {COVERAGE:.0%} intervals.")


def _with_margins(serialised: bytes, margins: Floats) -> bytes:
    graph = Graph(onnx.load_model_from_string(serialised), "plantwatch.margin")
    graph.add("Add", graph.add("Mul", RESULT, graph.constant(0)), graph.constant(margins), output="margin")
    return bytes(graph.giving([RESULT, "margin"]).SerializeToString())


def _labels(judged: Judged, target: str | None) -> None:
    labels = [fold(each) for each in judged.wrapped.manifest.labels]
    tags = judged.past.first.tags
    named = [name for name, tag in tags.items() if len(set(map(fold, tag.labels)) & set(labels)) > 1]
    if (column := target or next(iter(named), "label" if judged.past.first.find("label") else None)) is None:
        return
    codes, tag = judged.past.target(column)
    if (ticks := judged.ticks(np.isfinite(codes), column)) is None:
        return
    found, index = np.unique(codes[ticks], return_inverse=True)
    names = [fold(tag.labels[int(code)]) if tag.labels else f"{code:g}" for code in found]
    own = judged.wrapped.classes or [str(number) for number in range(len(labels))]
    known = labels if set(names) & set(labels) else [fold(each) for each in own]
    if not set(names) & set(known):
        raise UserError(f'gives {",".join(labels)}, but "{column}" holds {",".join(names[:8])}; correct --labels')
    truth = np.array([known.index(name) if name in known else -1 for name in names])[index]
    outputs = judged.run(ticks)
    wrong = outputs.get(LABEL, outputs[RESULT].argmax(1)) != truth
    guess = 100 * (1 - np.bincount(index).max() / len(index))
    judged.verdict("label", "% wrong", 100 * float(wrong.mean()), "the most common label", float(guess), len(ticks))
