"""What headings mean."""

import re
from collections import defaultdict
from collections.abc import Collection

from plantwatch.values.text import fold

TIME = re.compile(
    r"(?i)(sample|event|source|local|utc)?[ _]?(date ?[/_&]? ?time|time ?_?(stamp|string)?|date|ts|t_stamp"
    r"|datum|zeit(stempel)?|horodatage|fecha|data|时间|日時|時刻|время|дата)([ _]?(utc|local)| ?[(\[].*)?"
)
TAG = re.compile(
    r"(?i)(tag|var|variable|point|signal|item|sensor|node|metric|parameter|_?field|channel|entity)"
    r"[ _]?(name|id|path)?|name"
)
VALUE = re.compile(r"(?i)(var|tag|float|ip_trend)?[ _]?(value|val)|reading|result|wert|valeur|valore?|值|数值|значение")
QUALITY = re.compile(
    r"(?i)(.*?)[ ._:/(-]*(quality( ?code)?|qual|status( ?_?code)?|valid(ity)?|is_?good|questionable|(?<![a-z])q)\)?"
)
UNIT = re.compile(r"(?i)(eng(ineering)?\.?)?[ _]?units?( ?of ?measure)?:?|uom|einheit|unité|unidad")
RUN = re.compile(r"(?i)(run|scenario|asset|unit|machine|batch|equipment)[ _]?(name|id)?")
SERIES = re.compile(
    r"(?i)(sensor|device|entity|asset|machine|equipment|meter|host|site|plant|station|location|serial|topic)"
    r"[ _]?(name|id|no|number)?|_measurement"
)
UNNAMED = re.compile(r"column \d+")
_BRACKETS = re.compile(r"(.+?)\s*[(\[]([^()\[\]]*[^()\[\]\d][^()\[\]]*)[)\]]")


def split_unit(heading: str) -> tuple[str, str | None]:
    """`Flow [kg/h]` as its name and unit."""
    match = _BRACKETS.fullmatch(heading)
    return (match[1], match[2].strip()) if match else (heading, None)


class Names:
    """Headings, ready to be looked up many times."""

    def __init__(self, headings: Collection[str]) -> None:
        self._exact = set(headings)
        self._near: defaultdict[str, set[str]] = defaultdict(set)
        for heading in headings:
            self._near[fold(heading)].add(heading)
            self._near[fold(split_unit(heading)[0])].add(heading)

    def match(self, name: str) -> str | None:
        """The heading that is `name`, or else the only one that differs in letter case or by a unit in brackets."""
        if name in self._exact:
            return name
        near = self._near.get(fold(name), set())
        return min(near) if len(near) == 1 else None

    def short(self, heading: str) -> str:
        """A heading without its unit, if `match` would still find it."""
        name = split_unit(heading)[0]
        return name if self.match(name) == heading else heading


def match_name(name: str, headings: Collection[str]) -> str | None:
    """`Names.match`, for a single name."""
    return name if name in headings else Names(headings).match(name)


def needs_name(headings: Collection[str]) -> bool:
    """Whether a table has only a column such as `Value`, which takes the name of its file or sheet."""
    others = [each for each in headings if not any(kind.fullmatch(each) for kind in (TIME, QUALITY, UNIT))]
    unnamed = [each for each in others if VALUE.fullmatch(each) or UNNAMED.fullmatch(each)]
    unknown_times = 0 if any(map(TIME.fullmatch, headings)) else 1
    return bool(unnamed) and len(others) - len(unnamed) <= unknown_times
