"""Reports of training and comparison: one self-contained HTML page, made of sections."""

from plantwatch_export.report.blocks import (
    COLOURS,
    INK,
    Matrix,
    Plot,
    Section,
    Table,
    confusion,
    heading,
    number,
    percent,
)
from plantwatch_export.report.plots import predicted_against_actual, time_axis

__all__ = [
    "COLOURS",
    "INK",
    "Matrix",
    "Plot",
    "Section",
    "Table",
    "confusion",
    "heading",
    "number",
    "percent",
    "predicted_against_actual",
    "time_axis",
]
