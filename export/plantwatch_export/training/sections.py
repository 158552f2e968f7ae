"""The sections that every report has."""

from collections import Counter

import numpy as np
from matplotlib.figure import Figure

from plantwatch.engine.quality import QUALITIES
from plantwatch.values.times import format_duration, to_datetime
from plantwatch_export.fitting.contest import Contest
from plantwatch_export.fitting.dataset import Part
from plantwatch_export.fitting.split import by_run
from plantwatch_export.report.blocks import Plot, Section, Table, heading, number, percent
from plantwatch_export.training.learnt import Learnt
from plantwatch_export.training.loop import up_to_best

PART_COLOURS = {Part.TRAIN: "C0", Part.VALIDATION: "C1", Part.TEST: "C2", Part.NONE: "#c3cbd2"}
RANKINGS = {"importance": "permutation importance", "spearman": "Spearman |r|", "grey": "grey relational grade"}
MOST_ROWS = 15


def candidates(trained: Learnt) -> Section:
    contest, measures = trained.contest, trained.verdict.measures
    rows: list[list[str | float | None]] = []
    for entry in contest.finalists:
        roles = ["exported"] if entry is contest.winner else []
        if entry.network in trained.verdict.baselines:
            roles.append("baseline")
        seconds = round(entry.seconds or sum(each.seconds for each in entry.made_of), 1)
        rows.append([entry.network, ", ".join(roles), *measures[entry.network].values(), entry.score, seconds])
    headings = ["network", "", *measures[contest.winner.network], "validation score", "CPU s to fit"]
    score = f", a mean over {len(contest.folds)} folds" if contest.folds else ""
    caption = (
        f"Each network's own output on the same {'test' if contest.tested else 'validation'} windows. "
        f"The choice was made by the validation score{score}, in which lower is better."
    )
    return Section("Against the baselines", [Table(headings, rows, caption, contest.finalists.index(contest.winner))])


def availability(trained: Learnt) -> tuple[Section, float]:
    """The section, and the share of the ticks at which the monitor applies that would be good."""
    contest = trained.contest
    counts = contest.data.qualities(contest.winner.window, contest.manifest.inputs)
    total = counts.total()
    shares = Counter[str]()
    for (reason, _), count in counts.items():
        shares["idle" if reason.text == "not_applicable" else reason.quality] += count
    applies = max(total - shares["idle"], 1)
    text = ", ".join(f"{percent(shares[quality] / applies)} {quality}" for quality in QUALITIES)
    scope = " while run_when holds" if shares["idle"] else ""
    rows: list[list[str | float | None]] = [
        [reason.quality, reason.text or "", signal or "", percent(count / total), count]
        for (reason, signal), count in counts.most_common(MOST_ROWS)
    ]
    caption = "Every tick of the history, judged by the daemon's own rules for gaps, stale and bad inputs."
    table = Table(["quality", "reason", "signal", "share", "ticks"], rows, caption)
    blocks: list[str | Table] = [
        f"Going by their inputs, results on this history{scope} would have been {text}.",
        table,
    ]
    return Section("How often the monitor would be good", blocks), shares["good"] / applies


def inputs(trained: Learnt) -> Section:
    selection = trained.selection
    described = {each.name: each for each in trained.bundle.manifest.inputs}
    rows: list[list[str | float | None]] = []
    for name in dict.fromkeys([*selection.ranked, *selection.kept, *selection.dropped]):
        each = described.get(name)
        figures = [each.low, each.mean, each.high] if each else [None] * 3
        outcome = f"dropped: {selection.dropped[name]}" if name in selection.dropped else "kept"
        relevance = [ranking.get(name) for ranking in selection.relevance.values()]
        rows.append([name, outcome, trained.contest.data.unit(name) or "", *figures, *relevance])
    headings = ["input", "", "unit", "lowest", "mean", "highest", *(RANKINGS[each] for each in selection.relevance)]
    caption = "Ranges are those of the training data; far outside them, results are uncertain."
    if selection.relevance:
        caption += " Inputs are kept by their mean rank over the last columns, in which more is better."
    count = len(selection.kept)
    text = f"{count} of {count + len(selection.dropped)} inputs were kept, judged on the training part alone."
    return Section("Inputs", [*([text] if selection.dropped else []), Table(headings, rows, caption)])


def split(trained: Learnt) -> Section:
    contest, data = trained.contest, trained.contest.data
    parts = {"train": contest.train, "validation": contest.validation}
    if contest.tested:
        parts["test"] = contest.test
    rows: list[list[str | float | None]] = []
    for name, examples in parts.items():
        times = data.time[examples.ticks]
        span = [f"{to_datetime(time):%Y-%m-%d %H:%M}" for time in (times.min(), times.max())]
        rows.append([name, *span, len(np.unique(data.run[examples.ticks])), len(np.unique(examples.ticks))])
    whole_runs = by_run(trained.recipe, data)
    text = "Whole runs were dealt to three parts" if whole_runs else "The history was cut by time"
    text += ": models are fitted on the first, chosen on the second and judged on the third."
    if not contest.tested:
        text = "The recipe keeps no test part, so all figures come from the data that chose the model, and flatter it."
    if trained.recipe.refit:
        text += " After that the winner was fitted again on all the data. The bundle holds this last, unjudged fit."
    table = Table(["part", "from (UTC)", "to", "runs", "windows"], rows)
    return Section("Data", [text, *([] if whole_runs else [_timeline(contest)]), table, *data.notices])


def _timeline(contest: Contest) -> Plot:
    def draw(figure: Figure) -> None:
        data = contest.data
        targets = contest.train.targets
        axes = figure.subplots()
        known = np.flatnonzero(~np.isnan(targets.values[:, 0]))
        shown = known[:: len(known) // 4000 + 1]
        for part, colour in PART_COLOURS.items():
            ticks = shown[contest.part[shown] == part]
            label = part.name.lower() if part else "left out"
            if len(ticks):
                x = data.time[ticks].astype("datetime64[ns]")
                y = targets.values[ticks, 0]
                axes.plot(x, y, ".", ms=3, mew=0, color=colour, label=label, rasterized=True)
        unit = None if targets.classes else data.unit(targets.names[0])
        axes.set(xlabel="time (UTC)", ylabel=heading(targets.names[0], unit))
        if targets.classes:
            axes.set_yticks(range(targets.heads[0]), targets.classes[0])
        axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=4, markerscale=4)

    return Plot(draw, height=2.6)


def fitting(trained: Learnt) -> Section:
    contest, recipe = trained.contest, trained.recipe
    winner = contest.winner
    weights = sum(each.numel() for each in winner.model.parameters())
    text = (
        f"{winner.network} sees {winner.window} ticks of {format_duration(recipe.period)}"
        f"{f' and has {number(weights)} weights' if weights else ''}. The bundle takes "
        f"{number(round(len(trained.data) / 1000))} kB; its graph was checked against torch at two batch sizes. "
        f"The seed was {recipe.seed}."
    )
    blocks: list[str | Table | Plot] = [text]
    if curves := [entry for entry in contest.finalists if entry.curve]:

        def draw(figure: Figure) -> None:
            axes = figure.subplots()
            for entry in curves:
                scores = [epoch.score for epoch in entry.curve]
                best = [len(up_to_best(entry.curve)) - 1]
                axes.plot(range(1, len(scores) + 1), scores, "-o", ms=5, markevery=best, label=entry.network)
            axes.axhline(contest.baseline.score, color="#7f8b96", ls="--", lw=1, label=contest.baseline.network)
            axes.set(
                xlabel="epoch", ylabel="validation score", yscale="log" if contest.entries[0].score > 0 else "linear"
            )
            axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=6)

        blocks.append(Plot(draw, "The dot marks the epoch that was kept; the dashed line is the best baseline.", 2.8))
    if searched := [entry for entry in contest.entries if entry.searched]:
        keys = list(recipe.search)
        rows = [[each.network, *(each.searched.get(key) for key in keys), each.score] for each in searched[:MOST_ROWS]]
        caption = f"The best {len(rows)} of the search's {len(searched)} candidates."
        highlight = searched.index(winner) if winner in searched else None
        blocks.append(Table(["network", *keys, "validation score"], rows, caption, highlight))
    return Section("Fitting", blocks)
