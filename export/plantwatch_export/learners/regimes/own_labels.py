"""K-means, TICC and the network, scored against labels that the user has. Nothing is learnt from those."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plantwatch.engine.arrays import Flags, Indexes
from plantwatch.values.errors import UserError
from plantwatch_export.fitting.dataset import Dataset
from plantwatch_export.learners.classify.labels import Labelling, from_column, from_intervals
from plantwatch_export.learners.regimes.recipe import RegimesRecipe
from plantwatch_export.report import Section, Table, percent


def read_own_labels(recipe: RegimesRecipe, data: Dataset) -> Labelling | None:
    column = str(recipe.target)
    source = data.frames.get("labels", recipe.labels)
    if source is not None:
        return from_intervals(recipe, data, column or "label", source, recipe.otherwise)
    if recipe.otherwise is not None:
        raise UserError('"otherwise" is the label outside the intervals in "labels"; name that file, or remove it')
    return from_column(recipe, data, column) if column else None


def against_own_labels(
    own: Labelling, ticks: NDArray[np.int64], unseen: Flags, clusters: Mapping[str, NDArray[Any]]
) -> Section:
    """`clusters` holds each method's numbers at `ticks`, with -1 for none. `unseen` marks the test part's ticks."""
    title = "Against your own labels"
    truth = own.codes[ticks]
    labelled = truth >= 0
    if not labelled.any():
        return Section(title, ["No usable window has one of your labels. Check their dates and time zone."])
    truth, unseen = truth[labelled], unseen[labelled]
    right = [_as_labels(each[labelled], truth) == truth for each in clusters.values()]

    groups = [(own.names[code], truth == code) for code in np.unique(truth)]
    groups += [("All labelled windows", np.ones(len(truth), bool)), ("Those in the test part", unseen)]
    rows: list[list[str | float]] = [
        [name, int(which.sum()), *(percent(float(each[which].mean())) for each in right)]
        for name, which in groups
        if which.any()
    ]
    caption = (
        "The share of windows that each method gets right. No method saw your labels: each of its regimes counts as "
        "the label that it most often falls on. K-means and TICC look ahead, and the network does not."
    )
    return Section(title, [Table(["Your label", "Windows", *clusters], rows, caption)])


def _as_labels(clusters: NDArray[Any], truth: Indexes) -> Indexes:
    """Several clusters may stand for one label, since a user's "running" may hold both warming and running."""
    given = clusters >= 0
    overlap = np.zeros((clusters.max(initial=0) + 1, truth.max() + 1))
    np.add.at(overlap, (clusters[given], truth[given]), 1)
    return np.where(given, overlap.argmax(axis=1)[clusters], -1)
