"""The training report's sections, in their order."""

from collections.abc import Mapping, Sequence

from plantwatch.values.times import format_duration
from plantwatch_export.report.blocks import Section, percent
from plantwatch_export.report.page import Page
from plantwatch_export.terminal import counted
from plantwatch_export.training import sections
from plantwatch_export.training.correlations import correlations
from plantwatch_export.training.exported import Exported
from plantwatch_export.training.learnt import Learnt


def render(trained: Learnt, title: str) -> str:
    availability, good = sections.availability(trained)
    parts = [
        sections.candidates(trained),
        *trained.judgement.sections,
        availability,
        sections.inputs(trained),
        *correlations(trained.contest),
        sections.split(trained),
        sections.fitting(trained),
    ]
    return page(trained, title, {**trained.judgement.figures, "Time with good inputs": percent(good)}, parts)


def page(trained: Exported, title: str, figures: Mapping[str, str], parts: Sequence[Section]) -> str:
    manifest = trained.bundle.manifest
    verdict = trained.verdict
    judgement = trained.judgement
    return Page(
        title=title,
        facts=[
            manifest.task.replace("_", " "),
            counted(len(manifest.inputs), "input"),
            f"window {manifest.window} \N{MULTIPLICATION SIGN} {format_duration(manifest.period)}",
            f"model {trained.bundle.id}",
        ],
        sound=verdict.sound,
        headline=verdict.headline,
        text=f"{verdict.text} {judgement.summary}",
        warnings=judgement.warnings,
        figures=figures,
        sections=parts,
    ).html()
