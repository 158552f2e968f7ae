"""A recipe in; a judged bundle and its report out."""

import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pandas as pd

from plantwatch.values import settings
from plantwatch.values.errors import UserError, at
from plantwatch_export.fitting.contest import Contest, finalists
from plantwatch_export.fitting.dataset import Part
from plantwatch_export.fitting.export import export
from plantwatch_export.history import Source
from plantwatch_export.learners import LEARNERS
from plantwatch_export.learners.by_machine import MachineLearner
from plantwatch_export.learners.recipes import load_recipe
from plantwatch_export.recipes.recipe import Recipe
from plantwatch_export.training.ancestry import Ancestry
from plantwatch_export.training.candidates import Candidate, list_candidates, refit, wanted_networks
from plantwatch_export.training.carried import is_bundle, recipe_of
from plantwatch_export.training.exported import Exported, bundle_path
from plantwatch_export.training.learnt import Learnt
from plantwatch_export.training.loop import Progress
from plantwatch_export.training.machines import train_machines
from plantwatch_export.training.manifest import describe
from plantwatch_export.training.prepare import Prepared, prepare
from plantwatch_export.training.reading import read_dataset, read_machines
from plantwatch_export.training.search import Compute, fit_all
from plantwatch_export.training.verdict import reach_verdict


class Trained(Learnt):
    """What `train` returns, where networks have competed."""

    def report(self, title: str = "Training report") -> str:
        from plantwatch_export.training.report import render

        return render(self, title)


def train(
    recipe: str | Path | Mapping[str, Any] | Recipe,
    *,
    history: Source | Mapping[str, Source] | None = None,
    changes: Mapping[str, Any] = {},
    out: str | Path | None = None,
    device: str = "cpu",
    jobs: int | None = None,
    dask: str | None = None,
    progress: Progress = lambda share, note: None,
    **frames: pd.DataFrame,
) -> Exported:
    """Fit the recipe's candidates, judge the best, and export it. With `out`, write the bundle and its report.

    `recipe` may be a bundle, which is then retrained. `changes` replace keys of a file's or a bundle's recipe.
    `history` replaces the recipe's: a DataFrame, or a dict of them by run. Further DataFrames replace the files of the
    recipe keys that they are named after, such as `lab`.
    """
    compute = Compute(device=device, jobs=jobs, dask=dask)
    path = out and bundle_path(out)
    notices: list[str] = []
    if from_bundle := is_bundle(recipe):
        loaded = recipe_of(Path(str(recipe)), changes, notices)
    else:
        loaded = recipe if isinstance(recipe, Recipe) else load_recipe(recipe, changes)
    if unknown := set(frames) - set(loaded.__struct_fields__):
        raise TypeError(f"train() got {min(unknown)!r}, which is not a key of a {loaded.task} recipe")
    with at(recipe if isinstance(recipe, str | Path) else "recipe"):
        learner = settings.lookup(LEARNERS, "task", loaded.task)(loaded)
        ancestry = Ancestry(learner, notices, from_bundle=from_bundle)
        trained: Exported
        with ancestry.explaining():
            if isinstance(learner, MachineLearner):
                trained = train_machines(learner, read_machines(learner, history, frames, ancestry), ancestry, progress)
            else:
                candidates = list_candidates(learner)
                progress(0, "reading the history")
                data = read_dataset(learner, history, frames, ancestry)
                progress(0, "preparing the windows")
                prepared = prepare(learner, data)
                if ancestry.previous:
                    prepared = replace(prepared, targets=ancestry.previous.keep_labels(prepared.targets))
                contest = _hold_contest(prepared, candidates, compute, progress)
                progress(1, f"judging {contest.winner.network}")
                trained = _finish(prepared, contest, ancestry, compute)
    if path:
        progress(1, "writing the report")
        trained.save(path)
    return trained


def _hold_contest(prepared: Prepared, candidates: list[Candidate], compute: Compute, progress: Progress) -> Contest:
    learner = prepared.learner
    recipe, split = learner.recipe, learner.recipe.split
    pairs = {window: prepared.pairs(window) for window in recipe.windows}
    tested = bool(split.test or split.test_from is not None or split.test_runs)
    judged = Part.TEST if tested else Part.VALIDATION
    prepared.of_part(judged, max(recipe.windows))  # an empty part is refused before the fitting, not after it
    fitted = sorted(fit_all(learner, candidates, pairs, compute, progress), key=lambda entry: entry.score)
    entries = [replace(each, held_out=[held for _, held in pairs[each.window][1:]]) for each in fitted]
    wanted = [entry for entry in entries if entry.network in wanted_networks(learner)]
    if recipe.network == "auto":
        entries += learner.more_entries(entries, *pairs[entries[0].window][0])
        wanted = entries = sorted(entries, key=lambda entry: entry.score)
    winner = learner.choose(finalists(wanted))
    if not math.isfinite(winner.score):
        raise UserError(
            f"{winner.network} gave numbers that are not finite; lower `learning_rate`, or check the inputs"
        )
    baseline = next(entry for entry in entries if entry.network in learner.baselines)
    (train, validation), *folds = pairs[winner.window]
    test = prepared.of_part(judged, winner.window, full_at=max(entry.window for entry in finalists(entries)))
    manifest = describe(recipe, prepared.data, train, winner.network)
    return Contest(
        prepared.data, prepared.part, train, validation, test, folds, entries, winner, baseline, manifest, tested
    )


def _finish(prepared: Prepared, contest: Contest, ancestry: Ancestry, compute: Compute) -> Trained:
    learner, winner = prepared.learner, contest.winner
    judgement = learner.judge(contest)
    verdict = reach_verdict(learner, contest, judgement)
    model, fitted_on, manifest = winner.model, contest.train, contest.manifest
    if learner.recipe.refit:
        fitted_on = prepared.everything(winner.window)
        model = refit(learner, winner, fitted_on, compute.device)
        manifest = describe(learner.recipe, prepared.data, fitted_on, winner.network)
    scores = {"verdict": str(verdict), "candidates": verdict.measures, **judgement.scores}
    manifest = msgspec.structs.replace(manifest, details=dict(judgement.details), scores=scores)
    windows = contest.validation.thin(8).x()
    unseen = [Part.NONE] if learner.recipe.learns_test_part else [Part.NONE, Part.TEST]
    ancestry.note(prepared.data, ~np.isin(prepared.part, unseen), prepared.rows)
    graph = export(learner.graph(model, fitted_on), windows)
    data, loaded, judgement = ancestry.pack(graph, manifest, windows[:: -len(windows) // 2], judgement)
    return Trained(learner.recipe, loaded, data, verdict, judgement, contest, prepared.selection)
