"""Settle each head's rules on the validation part: how strict its envelopes are, and how wary it is of alarms."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace as replace_setting

from plantwatch.monitors.stages.label.head import Head
from plantwatch_export.fitting.contest import Contest
from plantwatch_export.fitting.examples import Examples
from plantwatch_export.learners.classify.envelope import Summaries, fit_envelope
from plantwatch_export.learners.classify.published import Published, Publisher
from plantwatch_export.learners.classify.recipe import ClassifyRecipe
from plantwatch_export.playing.scores import episodes_of, normal_among

HOLD = 3.0
PATIENCE = 200
WIDENINGS = (1, 4, 16, 256)  # of the envelopes. A head moves on from one that costs it too many labels
CAUTIONS = (1, 3, 10, 30, 100, 1000)
UNPROVEN = 3  # further steps of caution, where the validation part is too short to show that the budget is kept
AFFORDABLE = 0.05  # of the validation windows, that a rule may cost


class Tuned(NamedTuple):
    heads: list[Head]
    held_out: list[Published]  # the validation part, by envelopes that have not seen it
    warnings: list[str]


def tune(recipe: ClassifyRecipe, contest: Contest, publisher: Publisher) -> Tuned:
    # Past the last widening, a head has no envelopes.
    steps = np.full(len(recipe.heads), 0 if recipe.unknown else len(WIDENINGS))
    while True:
        heads = _heads(recipe, contest, contest.train, steps.tolist())
        held_out = publisher.publish(heads, contest.validation)
        costly = np.array([each.network_right - each.right > AFFORDABLE for each in held_out])
        costly &= steps < len(WIDENINGS)
        if not costly.any():
            break
        steps += costly
    warnings = [
        f'The validation data is unlike the training data, so "{head.name}" will '
        f"{'seldom' if head.envelope else 'never'} be unknown. Train on more varied history."
        for head, step in zip(heads, steps, strict=True)
        if step and recipe.unknown
    ]
    held_out = _cautious(recipe, held_out, contest.validation, publisher)

    # With nothing more to choose, the envelopes may learn from the validation part too.
    both = replace(contest.train, ticks=np.append(contest.train.ticks, contest.validation.ticks))
    heads = [
        replace_setting(head, caution=each.head.caution, confidence=_confidence(each))
        for head, each in zip(_heads(recipe, contest, both, steps.tolist()), held_out, strict=True)
    ]
    return Tuned(heads, held_out, warnings)


def _heads(recipe: ClassifyRecipe, contest: Contest, examples: Examples, steps: Sequence[int]) -> list[Head]:
    """Each head at its step of WIDENINGS, with envelopes of the examples."""
    examples = replace(examples, ticks=np.unique(examples.ticks))
    points = Summaries.of(examples, recipe.noise)
    targets = examples.targets
    heads = []
    for name, labels, classes, step in zip(targets.names, targets.classes, examples.y().T, steps, strict=True):
        episode = episodes_of(classes, contest.data.run[examples.ticks])
        hold = recipe.hold
        if hold is None:  # labels that change within a few ticks cannot wait for evidence
            hold = min(HOLD, float(np.median(np.bincount(episode)) // 20))
        head = Head(name=name, labels=labels, normal=normal_among(labels, recipe.normal), hold=hold)
        if step < len(WIDENINGS):
            envelope = fit_envelope(points, classes, episode, [each in head.normal for each in labels], WIDENINGS[step])
            head = replace_setting(head, patience=PATIENCE, envelope=envelope)
        heads.append(head)
    return heads


def _cautious(
    recipe: ClassifyRecipe, plain: list[Published], validation: Examples, publisher: Publisher
) -> list[Published]:
    """The validation part again, with each head at the least caution that keeps to the budget of false alarms.

    A budget that the recipe states is kept at any cost. The default one is not, if too many faults would be lost.
    """
    chosen = list(plain)
    spare = [UNPROVEN * (each.score.normal_days * recipe.budget < 1) for each in plain]
    # With a hold of zero the label follows the network, unless the recipe states a budget.
    rising = [bool(each.score.normal_days and (each.head.hold or recipe.false_alarms is not None)) for each in plain]
    for caution in CAUTIONS[1:]:
        for head, each in enumerate(chosen):
            if each.score.false_alarms <= recipe.budget * each.score.normal_days:
                rising[head] &= spare[head] > 0
                spare[head] -= 1
        if not any(rising):
            break
        tried = publisher.publish([replace_setting(each.head, caution=caution) for each in plain], validation)
        for head, each in enumerate(tried):
            affordable = plain[head].faults_right - each.faults_right <= AFFORDABLE
            rising[head] &= affordable or recipe.false_alarms is not None
            if rising[head]:
                chosen[head] = each
    return chosen


def _confidence(held_out: Published) -> tuple[float, float]:
    """The line from the label's probability to how often it is right: a held label often outlives its odds."""
    label = held_out.labelled.label
    named = np.flatnonzero(label < len(held_out.head.labels))
    # A few made-up windows at either end keep the line near the plain probability where there is little data.
    probability = np.append(held_out.probabilities[named, label[named]].astype(float), [0, 1] * 10)
    right = np.append(held_out.labelled.right[named], [0, 1] * 10)
    low, high = np.linalg.lstsq(np.column_stack([1 - probability, probability]), right)[0].clip(0, 1).tolist()
    return low, high
