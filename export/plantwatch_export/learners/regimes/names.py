"""Names for the regimes, which must mean the same after a refit."""

from collections.abc import Sequence
from itertools import chain, count
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment

from plantwatch.monitors.bundle import Bundle
from plantwatch.monitors.stages.label.head import UNKNOWN
from plantwatch.values.errors import UserError, at
from plantwatch.values.text import fold
from plantwatch_export.fitting.dataset import Dataset
from plantwatch_export.fitting.examples import Examples, Targets

COMPARED = 5000  # windows


def check_names(names: Sequence[str]) -> None:
    for index, name in enumerate(names):
        if fold(name) in ("", UNKNOWN, *map(fold, names[:index])):
            raise UserError(f'"{name}" cannot name a regime: names must differ, and "{UNKNOWN}" is taken')


def load_previous(path: Path, period: int) -> Bundle:
    with at("previous"):
        bundle = Bundle.load(path)
        if bundle.manifest.task != "regimes":
            raise UserError(f'is a {bundle.manifest.task} bundle; name one made with task = "regimes"')
        if bundle.manifest.period != period:
            raise UserError("has another period; remove `previous`, and check `names` against the report")
    return bundle


def name_regimes(labels: NDArray[np.intp], wanted: Sequence[str], previous: Bundle | None, data: Dataset) -> list[str]:
    """A name for each number in `labels: [ticks]`: the previous bundle's, else the recipe's, else `regime_N`."""
    regimes = int(labels.max()) + 1
    if previous is None:
        if wanted and len(wanted) != regimes:
            raise UserError(
                f"names: {len(wanted)} are given, but {regimes} regimes were found; "
                "train without names, and name what the report shows"
            )
        return list(wanted) or [f"regime_{number + 1}" for number in range(regimes)]

    with at("previous"):
        kept = _inherit(labels, previous, data)
        old = previous.manifest.labels
    # A name that has lost its regime is not given to another: that would change what a dashboard means.
    fresh = (name for name in chain(wanted, (f"regime_{number}" for number in count(1))) if name not in old)
    names = [kept.get(regime) or next(fresh) for regime in range(regimes)]
    data.notices.extend(f'"{name}" is new: the previous bundle has no such regime' for name in names if name not in old)
    data.notices.extend(f'the previous bundle\'s "{name}" was not found again' for name in old if name not in names)
    if unused := [name for name in wanted if name not in (*names, *old)]:
        data.notices.append(f'the name "{unused[0]}" is not used, since regimes keep their names from `previous`')
    return names


def _inherit(labels: NDArray[np.intp], previous: Bundle, data: Dataset) -> dict[int, str]:
    """Pair the regimes with what the previous bundle calls most of their windows."""
    manifest = previous.manifest
    inputs = tuple(each.name for each in previous.manifest.inputs)
    if missing := [name for name in inputs if name not in data.inputs]:
        raise UserError(
            f'takes "{missing[0]}", which is no input now; remove `previous`, and check `names` in the report'
        )
    for each in manifest.inputs:
        if each.unit and (unit := data.unit(each.name)) and unit != each.unit:
            raise UserError(f'takes "{each.name}" in {each.unit}, not {unit}; use one unit, or remove `previous`')
    ticks = np.flatnonzero(data.usable(manifest.window, inputs) & (labels >= 0))
    examples = Examples(inputs, data.rows(inputs), Targets((), np.empty((0, 0))), manifest.window, ticks).thin(COMPARED)
    overlap = np.zeros((labels.max() + 1, len(manifest.labels)))
    for batch in examples.batches():
        np.add.at(overlap, (labels[batch.ticks], previous.run(batch.x())["probabilities"].argmax(1)), 1)
    pairs = zip(*linear_sum_assignment(overlap, maximize=True), strict=True)
    return {int(new): manifest.labels[old] for new, old in pairs if overlap[new, old] > overlap[new].sum() / 2}
