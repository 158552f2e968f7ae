"""The report's section on how the inputs move together."""

import numpy as np
from matplotlib.figure import Figure
from scipy.cluster.hierarchy import leaves_list, linkage

from plantwatch_export.fitting.contest import Contest
from plantwatch_export.report.blocks import Plot, Section, Table
from plantwatch_export.training.rankings import Array, correlation
from plantwatch_export.training.select import MOST_WINDOWS

MOST_NAMED = 40  # inputs; more names do not fit on an axis
LONGEST_NAME = 30  # characters on an axis
MOST_PAIRS = 10


def correlations(contest: Contest) -> list[Section]:
    """Of every input that varies in the training part, the dropped ones too. No section for fewer than two."""
    data, train = contest.data, contest.train
    rows = train.rows if train.inputs == data.inputs else data.rows(data.inputs)
    complete = np.asarray(np.isfinite(rows).all(axis=1))  # a dropped input may have gaps where the kept ones have none
    sample = rows[train[complete[train.ticks]].thin(MOST_WINDOWS).ticks]  # [windows, inputs]
    varying = np.flatnonzero((sample != sample[:1]).any(axis=0))
    if len(varying) < 2:
        return []
    names = [data.inputs[index] for index in varying]
    pearson = correlation(sample[:, varying], sample[:, varying])
    return [Section("How the inputs move together", [_matrix(names, pearson), _closest_pairs(names, pearson)])]


def _matrix(names: list[str], pearson: Array) -> Plot:
    distances = (1 - np.abs(pearson[np.triu_indices(len(names), 1)])).clip(0)
    order = leaves_list(linkage(distances, "average"))
    named = len(names) <= MOST_NAMED

    def draw(figure: Figure) -> None:
        axes = figure.subplots()
        image = axes.imshow(pearson[np.ix_(order, order)], cmap="RdBu_r", vmin=-1, vmax=1, interpolation="none")
        labels = [_shortened(names[index]) for index in order] if named else []
        axes.set_xticks(range(len(labels)), labels, rotation=90, fontsize=8)
        axes.set_yticks(range(len(labels)), labels, fontsize=8)
        axes.grid(visible=False)
        figure.colorbar(image, label="Pearson's r", shrink=0.8)

    caption = f"The correlation matrix of {len(names)} inputs in the training part. Like inputs stand side by side."
    if not named:
        caption += " They are too many to name here; each block on the diagonal is a group that moves together."
    return Plot(draw, caption, height=min(3 + 0.15 * len(names), 8))


def _closest_pairs(names: list[str], pearson: Array) -> Table:
    left, right = np.triu_indices(len(names), 1)
    closest = np.argsort(-np.abs(pearson[left, right]), kind="stable")[:MOST_PAIRS]
    rows = [[names[a], names[b], f"{pearson[a, b]:.4f}"] for a, b in zip(left[closest], right[closest], strict=True)]
    caption = "The closest pairs. `redundancy` in the recipe's [select] drops one input of each pair that reaches it."
    return Table(["input", "moves with", "r"], rows, caption)


def _shortened(name: str) -> str:
    """Long tags tend to share their beginning, so the end is kept."""
    return name if len(name) <= LONGEST_NAME else "\N{HORIZONTAL ELLIPSIS}" + name[1 - LONGEST_NAME :]
