"""Put sections on one HTML page that needs no other file, no script and no network."""

import base64
import io
import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import jinja2
import matplotlib as mpl
from cycler import cycler
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter

from plantwatch_export.report.blocks import COLOURS, Plot, Section, Table, number

STYLE: dict[Any, Any] = {
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.titlesize": "medium",
    "axes.formatter.useoffset": False,
    "axes.edgecolor": "#aab4bd",
    "grid.color": "#e9edf0",
    "date.converter": "concise",
    "font.size": 9.5,
    "legend.frameon": False,
    "lines.linewidth": 1.4,
    "svg.fonttype": "none",  # the browser sets the text, in whatever script the tags are named
    "svg.hashsalt": "plantwatch",
    "text.parse_math": False,  # a tag may hold dollar signs
    **dict.fromkeys(["text.color", "axes.labelcolor", "xtick.color", "ytick.color"], "#46535f"),
}
_NUMBER = re.compile(r"[-+<\N{EN DASH}\d]")


@dataclass(frozen=True, kw_only=True)
class Page:
    title: str
    facts: Sequence[str]  # beside the title
    sound: bool  # whether the verdict is green
    headline: str
    text: str
    warnings: Sequence[str]
    figures: Mapping[str, str]  # by caption
    sections: Sequence[Section]

    def html(self) -> str:
        environment = jinja2.Environment(
            loader=jinja2.PackageLoader(__package__, "."), autoescape=True, trim_blocks=True, lstrip_blocks=True
        )
        environment.filters |= {"cell": _cell, "picture": _picture, "numeric": _numeric}
        return environment.get_template("page.html").render(vars(self))


def _cell(value: Any) -> str:
    if value is None:
        return "\N{EN DASH}"
    return number(value) if isinstance(value, Real) and not isinstance(value, bool) else str(value)  # type: ignore[arg-type]


def _numeric(table: Table) -> list[bool]:
    """Which columns to set flush right."""
    cells = [[_cell(row[index]) for row in table.rows] for index in range(len(table.headings))]
    return [
        at > 0 and 2 * sum(bool(_NUMBER.match(cell)) for cell in each) >= len(each) for at, each in enumerate(cells)
    ]


def _picture(plot: Plot) -> str:
    """A data address. As an image, an SVG can run no script."""
    file = io.BytesIO()
    with mpl.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure((10, plot.height), layout="constrained")
        plot.draw(figure)
        for axes in figure.axes:  # log ticks are otherwise written as mathtext
            for axis in (axes.xaxis, axes.yaxis):
                if axis.get_scale() == "log" and isinstance(axis.get_major_formatter(), LogFormatter):
                    axis.set_major_formatter("{x:g}")
                    axis.set_minor_formatter(_MinorLog(minor_thresholds=(1, 0.4)))
        figure.savefig(file, format="svg", dpi=170, metadata=dict.fromkeys(["Date", "Creator", "Type", "Format"]))
    svg = re.sub(r"font-family: [^;\"]*", "font-family: system-ui, sans-serif", file.getvalue().decode())
    return "data:image/svg+xml;base64," + base64.b64encode(svg.encode()).decode()


class _MinorLog(LogFormatter):
    def __call__(self, x: float, pos: int | None = None) -> str:
        return super().__call__(x, pos) and f"{x:g}"
