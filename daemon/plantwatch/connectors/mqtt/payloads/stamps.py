"""The time and the quality that an object gives to what it holds."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from plantwatch.connectors.mqtt.documents import MISSING, find
from plantwatch.connectors.mqtt.handler import Malformed
from plantwatch.connectors.mqtt.payloads.gateways import Role
from plantwatch.connectors.mqtt.payloads.layouts import Layout, Shape
from plantwatch.connectors.mqtt.payloads.qualities import GOOD, Finding
from plantwatch.connectors.mqtt.times import looks_like_time, source_time
from plantwatch.values.config_lines import printable, quote
from plantwatch.values.quality import Status
from plantwatch.values.times import SECOND

UNSET_BEFORE = 631_152_000 * SECOND  # 1990: no sample is that old, but a clock that was never set says so
_TIME, _RELAY_TIME = Role.TIME, Role.RELAY_TIME  # looking up an enum's member is slow


class Own(NamedTuple):
    """What is said of one field alone."""

    time: int = 0
    finding: Finding = GOOD


# The time or 0; whether it is from the config's `time_field`, which no other overrules; the worst finding.
Stamp = tuple[int, bool, Finding]
NO_STAMP: Stamp = 0, False, GOOD


def stamp_of(holder: dict[str, Any], layout: Layout, shape: Shape, outer: Stamp, *, in_header: bool = False) -> Stamp:
    """An object's own time replaces the outer one, and the worse quality holds. Raises Malformed."""
    for key, fields in layout.headers:
        if type(header := holder[key]) is dict and not in_header:
            outer = stamp_of(header, fields.layout(header), shape, outer, in_header=True)
    time, named, worst = outer
    for key, judge in layout.qualities:
        said = holder[key] if key in holder else find(holder, key)
        if said is not MISSING and (finding := judge(said)) is not GOOD and finding > worst:
            worst = finding
    if named and not layout.named_time:
        return time, named, worst
    oldest = 0
    for key, role in layout.times:
        said = holder[key] if key in holder else find(holder, key)
        if role is not _TIME and ((oldest and role is _RELAY_TIME) or not looks_like_time(said)):
            continue
        own = _time(key, said, shape)
        if own is not None and own < UNSET_BEFORE:
            worst = max(worst, _unset_clock(key, said)) if shape.timed else worst
        elif own and (own < oldest or not oldest):
            oldest = own
    return (oldest, layout.named_time, worst) if oldest else (time, named, worst)


def own_stamps(
    holder: dict[str, Any], layout: Layout, shape: Shape, paths: Mapping[int, str], outer: Mapping[int, Own]
) -> dict[int, Own]:
    """By place: what is said in keys such as `flow_quality`, and in tables by name such as Neuron's `errors`."""
    found = dict(outer)

    def note(place: int, time: int, finding: Finding) -> None:
        before = found.get(place, Own())
        if time or finding.status:
            found[place] = Own(time or before.time, max(finding, before.finding))

    for key, own_judge, places in layout.beside:
        said = holder[key]
        time = 0 if own_judge or not looks_like_time(said) else _time(key, said, shape) or 0
        finding = own_judge(said) if own_judge else GOOD
        if time and time < UNSET_BEFORE and shape.timed:
            time = 0
            finding = _unset_clock(key, said)
        for place in places:
            note(place, time, finding)
    for key, judge in layout.qualities:
        if type(table := holder.get(key)) is dict and table:
            for place, path in paths.items():
                for name in table.keys() & {path, path.partition(".")[2], *path.split(".")}:
                    note(place, 0, judge(table[name]))
    return found


def _time(key: str, said: Any, shape: Shape) -> int | None:
    try:
        return None if said is MISSING else source_time(said, shape.zone)
    except Malformed as error:
        if shape.timed:
            raise Malformed(printable(f"{error}; {_remedy(key)}")) from None
        return None


def _unset_clock(key: str, said: Any) -> Finding:
    why = f"{quote(key)}: {said!r:.40} is before 1990, so the publisher's clock is not set; {_remedy(key)}"
    return Finding(Status.BAD, printable(why), unclear=True)


def _remedy(key: str) -> str:
    return f"to go by the time of arrival, give the signal ignore_fields = [{quote(key)}]"
