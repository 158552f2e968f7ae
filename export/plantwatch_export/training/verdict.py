"""Whether the exported model is of use, and how it compares with the baselines, in plain words."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from math import sqrt
from statistics import fmean
from typing import Any

from plantwatch_export.fitting.contest import Contest
from plantwatch_export.learners.base import Coverage, Judgement, Learner, Trouble
from plantwatch_export.playing.scores import ROUGHEST
from plantwatch_export.report import percent
from plantwatch_export.training.candidates import MOST_SCORED

GUESSES = {"constant": "a constant", "last_value": "the last value", "last_lab": "the lab's recent values"}
FEWEST_WINDOWS = 20  # to judge by
MARGIN = 0.02  # a score must be this much lower than a guess's to count as better
TIE = 0.5  # percentage points of right labels; 99.7% has not lost to 99.9%
SHORTFALL = 0.1  # of an interval's coverage, from what it promises


@dataclass(frozen=True)
class Verdict:
    sound: bool  # False when a baseline or a mere guess does as well
    headline: str
    text: str
    measures: dict[str, dict[str, float]]  # network -> `Learner.measure` on the test part
    baselines: tuple[str, ...]
    useless: bool  # a mere guess does as well

    def __str__(self) -> str:
        return f"{self.headline}. {self.text}"


def reach_verdict(learner: Learner[Any], contest: Contest, judgement: Judgement) -> Verdict:
    """Green only if the model holds its own against the baselines, and what it would publish is of use."""
    verdict = _against_baselines(learner, contest, judgement.published)
    troubles = [*judgement.troubles, *_too_rough(judgement.roughness), *_loose_intervals(judgement.coverage)]
    if not troubles:
        return verdict
    if verdict.sound:
        first, *troubles = troubles
        headline = f"{contest.winner.network} {first.headline}"
        verdict = replace(verdict, sound=False, headline=headline, text=first.advice)
    further = [f"It also {each.headline}. {each.advice}" for each in troubles]
    return replace(verdict, text=" ".join([verdict.text, *further]))


def _too_rough(roughness: Mapping[str, float]) -> Iterator[Trouble]:
    if rough := {name: share for name, share in roughness.items() if not share <= ROUGHEST}:
        advice = (
            f"On unseen data its error is {percent(min(rough.values()))} or more of the true values' own spread. "
            "Try inputs that are nearer to the cause, another window or more history."
        )
        yield Trouble(f"is too rough to be of use for {', '.join(rough)}", advice)


def _loose_intervals(coverage: Mapping[str, Coverage]) -> Iterator[Trouble]:
    for name, (held, promised, samples) in coverage.items():
        by_chance = 2 * sqrt(promised * (1 - promised) / max(samples, 1))
        if held < promised - max(SHORTFALL, by_chance):
            advice = (
                f"They hold {percent(held)} of unseen values, not {percent(promised)}. "
                "The plant may have changed; train on more history, or on newer."
            )
            yield Trouble(f"gives intervals for {name} that are too narrow", advice)


def _against_baselines(learner: Learner[Any], contest: Contest, published: Mapping[str, float]) -> Verdict:
    winner = contest.winner
    baseline = contest.baseline
    test = contest.test.thin(MOST_SCORED)
    name, rival = winner.network, baseline.network
    measures = {}
    scores = dict(published)
    errors = dict(published)
    for entry in contest.finalists:
        measures[entry.network] = learner.measure(entry.model, contest.at_window(test, entry))
        if published:
            measures[entry.network]["as published"] = published[entry.network]
        elif entry.network in (name, *learner.baselines, *GUESSES):
            scores[entry.network] = errors[entry.network] = learner.score(entry.model, contest.at_window(test, entry))
            if test.targets.classes:  # an engineer counts wrong labels, whatever the score makes of their odds
                right = Learner.measure(learner, entry.model, contest.at_window(test, entry))
                errors[entry.network] = 100 - fmean(right.values())
    unbeaten = [each for each in GUESSES if each in scores and scores[name] >= (1 - MARGIN) * scores[each]]

    def verdict(sound: bool, headline: str, text: str) -> Verdict:
        return Verdict(sound, headline, text, measures, learner.baselines, bool(unbeaten))

    if winner.score > baseline.score and learner.recipe.network != "auto":
        text = f"It was exported because the recipe names it. On validation data {rival} is better"
        return verdict(False, f"{name} loses to the baseline {rival}", f'{text}; network = "auto" exports the best.')
    if unbeaten:
        advice = "Try other inputs, another window or more history."
        if name in GUESSES:
            return verdict(False, f"{name} is only a guess", f"The exported model just gives {GUESSES[name]}. {advice}")
        text = f"It was exported, but on unseen data it has no useful lead. {advice}"
        return verdict(False, f"{name} is no better than {GUESSES[unbeaten[0]]}", text)
    better = min((each for each in learner.baselines if each in errors), key=errors.__getitem__, default=name)
    tie = TIE if test.targets.classes else 0
    # A test of few samples cannot part errors that are close.
    margin = max(MARGIN, 0.5 / sqrt(len(test))) if winner is baseline or not test.targets.classes else 0
    if not errors[name] <= errors[better] * (1 + margin) + tie:
        part = "test" if contest.tested else "validation"
        text = f"It had the best validation score and was exported, but {better} errs less on the {part} part."
        return verdict(False, f"{name} loses to the baseline {better} on {part} data", text)
    if len(test) < FEWEST_WINDOWS:
        text = f"It was exported, but its figures rest on too few unseen windows ({len(test)}). Train on more history."
        return verdict(False, f"Too little data to judge {name}", text)
    if winner is baseline:
        text = "Nothing did better on validation data, so it was exported."
        return verdict(True, f"The simple baseline {name} wins", text)
    level = errors[name] > errors[better]
    held = f", and {better} ties with it" if level else ", and no baseline does better"
    held = f"{held} on the test part" if contest.tested else ""
    chosen = "It won on validation data" if winner.score <= baseline.score else "It was chosen on validation data"
    return verdict(True, f"{name} beats the baselines", f"{chosen}{held}.")
