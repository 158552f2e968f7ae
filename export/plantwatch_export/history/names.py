"""What headings mean."""

import re
from collections.abc import Collection

from plantwatch.values.text import fold

TIME = re.compile(
    r"(?i)(sample|event|source|local|utc)?[ _]?(date ?[/_&]? ?time|time ?_?(stamp|string)?|date|ts|t_stamp"
    r"|datum|zeit(stempel)?|horodatage|fecha|data|时间|日時|時刻|время|дата)([ _]?(utc|local)| ?[(\[].*)?"
)
TAG = re.compile(
    r"(?i)(tag|var|variable|point|signal|item|sensor|node|metric|parameter|_?field|channel)[ _]?(name|id|path)?|name"
)
VALUE = re.compile(r"(?i)(var|tag|float|ip_trend)?[ _]?(value|val)|reading|result|wert|valeur|valore?|值|数值|значение")
QUALITY = re.compile(
    r"(?i)(.*?)[ ._:/(-]*(quality( ?code)?|qual|status( ?_?code)?|valid(ity)?|is_?good|questionable|(?<![a-z])q)\)?"
)
UNIT = re.compile(r"(?i)(eng(ineering)?\.?)?[ _]?units?( ?of ?measure)?:?|uom|einheit|unité|unidad")
RUN = re.compile(r"(?i)(run|scenario|asset|unit|machine|batch|equipment)[ _]?(name|id)?")
UNNAMED = re.compile(r"column \d+")
_BRACKETS = re.compile(r"(.+?)\s*[(\[]([^()\[\]]*[^()\[\]\d][^()\[\]]*)[)\]]")


def split_unit(heading: str) -> tuple[str, str | None]:
    """`Flow [kg/h]` as its name and unit."""
    match = _BRACKETS.fullmatch(heading)
    return (match[1], match[2].strip()) if match else (heading, None)


def match_name(name: str, headings: Collection[str]) -> str | None:
    """The heading that is `name`, or else the only one that differs in letter case or by a unit in brackets."""
    if name in headings:
        return name
    wanted = fold(name)
    near = [each for each in headings if wanted in (fold(each), fold(split_unit(each)[0]))]
    return near[0] if len(near) == 1 else None


def short_name(heading: str, headings: Collection[str]) -> str:
    """A heading without its unit, if `match_name` would still find it."""
    name = split_unit(heading)[0]
    return name if match_name(name, headings) == heading else heading
