"""How the exported model compares with the baselines, in plain words."""

from collections.abc import Mapping
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from plantwatch_export.fitting.contest import Contest
from plantwatch_export.learners.base import Learner
from plantwatch_export.training.candidates import MOST_SCORED

GUESSES = {"constant": "a constant", "last_value": "the last value", "last_lab": "the lab's recent values"}
FEWEST_WINDOWS = 20  # to judge by
MARGIN = 0.02  # a score must be this much lower than a guess's to count as better
TIE = 0.5  # percentage points of right labels; 99.7% has not lost to 99.9%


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


def reach_verdict(learner: Learner[Any], contest: Contest, published: Mapping[str, float]) -> Verdict:
    winner, baseline, test = contest.winner, contest.baseline, contest.test.thin(MOST_SCORED)
    name, rival = winner.network, baseline.network
    measures, scores, errors = {}, dict(published), dict(published)
    for entry in contest.finalists:
        measures[entry.network] = learner.measure(entry.model, contest.at_window(test, entry))
        if published:
            measures[entry.network]["as published"] = published[entry.network]
        elif entry.network in (name, *learner.baselines, *GUESSES):
            scores[entry.network] = errors[entry.network] = learner.score(entry.model, contest.at_window(test, entry))
            if test.targets.classes:  # an engineer counts wrong labels, whatever the score makes of their odds
                right = Learner.measure(learner, entry.model, contest.at_window(test, entry))
                errors[entry.network] = 100 - fmean(right.values())
    unbeaten = [each for each in GUESSES if each in scores and scores[name] > (1 - MARGIN) * scores[each]]

    def verdict(sound: bool, headline: str, text: str) -> Verdict:
        return Verdict(sound, headline, text, measures, learner.baselines, bool(unbeaten))

    if winner.score > baseline.score:
        text = f"It was exported because the recipe names it. On validation data {rival} is better"
        return verdict(False, f"{name} loses to the baseline {rival}", f'{text}; network = "auto" exports the best.')
    if unbeaten:
        advice = "Try other inputs, another window or more history."
        if name in GUESSES:
            return verdict(False, f"{name} is only a guess", f"The exported model just gives {GUESSES[name]}. {advice}")
        text = f"It was exported, but on unseen data it has no useful lead. {advice}"
        return verdict(False, f"{name} is no better than {GUESSES[unbeaten[0]]}", text)
    better = min((each for each in learner.baselines if each in errors), key=errors.__getitem__, default=name)
    margin, tie = MARGIN if winner is baseline else 0, TIE if test.targets.classes else 0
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
    return verdict(True, f"{name} beats the baselines", f"It won on validation data{held}.")
