"""The one training loop."""

import copy
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from plantwatch_export.fitting.epoch import Epoch
from plantwatch_export.fitting.examples import Examples
from plantwatch_export.fitting.model import Model
from plantwatch_export.learners.base import Learner

FEWEST_CHECKED = 1_000  # validation windows scored after each epoch: half as many as it fitted, but at least these
GAIN = 1e-3  # a smaller relative improvement does not renew the patience

Progress = Callable[[float, str], None]  # the share of the work that is done, and a note


def descend(
    model: Model,
    learner: Learner[Any],
    train: Examples,
    validation: Examples | None,
    *,
    repeat: Sequence[Epoch] = (),
    progress: Progress | None = None,
) -> list[Epoch]:
    """Fit by AdamW, and leave the model at its best epoch. Without `validation`, follow the epochs in `repeat`.

    What is scored and kept is a running mean of the weights over about half an epoch, which is steadier than the last
    step's. The learning rate halves whenever a third of the patience passes without a gain.
    """
    recipe, options = learner.recipe, model.network.options
    rate = options.learning_rate or recipe.learning_rate
    epochs = len(repeat) or options.epochs or recipe.epochs
    optimiser = torch.optim.AdamW(model.parameters(), rate, recipe.betas, weight_decay=recipe.weight_decay, fused=True)
    random = np.random.default_rng(recipe.seed)
    mean = copy.deepcopy(model).eval()
    size = min(len(train), options.windows_per_epoch or recipe.windows_per_epoch)
    batch_size = options.batch_size or recipe.batch_size
    weights, mean_weights = list(model.parameters()), list(mean.parameters())
    pull = min(1.0, 2 / math.ceil(size / batch_size))
    checked = validation and validation.thin(max(size // 2, FEWEST_CHECKED))
    curve: list[Epoch] = []
    best = math.inf
    kept = mean.state_dict()
    waited = 0
    model.train()
    for epoch in range(epochs):
        optimiser.param_groups[0]["lr"] = rate = repeat[epoch].learning_rate if repeat else rate
        total = torch.zeros((), device=model.device)
        for batch in train[random.choice(len(train), size, replace=False)].batches(batch_size):
            loss = learner.loss(model, *batch.tensors(model.device))
            optimiser.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(weights, 1.0, foreach=True)
            optimiser.step()
            with torch.no_grad():
                total += loss * len(batch)
                for averaged, weight in zip(mean_weights, weights, strict=True):
                    averaged.lerp_(weight, pull)
        for averaged_buffer, buffer in zip(mean.buffers(), model.buffers(), strict=True):
            averaged_buffer.copy_(buffer)
        score = learner.score(mean, checked) if checked else math.nan
        curve.append(Epoch(rate, float(total) / size, score))
        if progress:
            progress((epoch + 1) / epochs, f"epoch {epoch + 1}" + (f", score {score:.4g}" if validation else ""))
        if not validation:
            continue
        waited = 0 if score + GAIN * abs(score) < best else waited + 1
        if score < best:
            best = score
            kept = copy.deepcopy(mean.state_dict())
        if waited >= recipe.patience or not math.isfinite(score):
            break
        if waited and waited % math.ceil(recipe.patience / 3) == 0:
            rate /= 2
    model.load_state_dict(kept)
    model.eval()
    return curve


def up_to_best(curve: Sequence[Epoch]) -> Sequence[Epoch]:
    """The epochs that led to the weights that were kept."""
    return curve[: int(np.nanargmin([epoch.score for epoch in curve])) + 1] if curve else ()
