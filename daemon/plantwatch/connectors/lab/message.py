"""Read a lab's JSON message: a record, or a list of them, each with a sample time and one or more values."""

from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from plantwatch.config.bindings import Binding
from plantwatch.connectors.lab.checks import check_sample_time, read_value
from plantwatch.engine.log import LabResult
from plantwatch.engine.settings import for_asset
from plantwatch.state.lab import Rule
from plantwatch.values.cells import WITHDRAWN, Spelling
from plantwatch.values.errors import UserError

MAX_BYTES = 2**20
_ABSENT = object()


def records(payload: bytes) -> list[dict[str, Any]]:
    if len(payload) > MAX_BYTES:
        raise UserError(f"is larger than the limit of {MAX_BYTES >> 20} MB")
    try:
        found = msgspec.json.decode(payload, type=dict[str, Any] | list[dict[str, Any]]) if payload else []
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        raise UserError('is not like {"sample_time": "2027-01-02T06:00Z", "value": 1.2}') from None
    return found if isinstance(found, list) else [found]


def read_record(
    record: dict[str, Any], bindings: Sequence[Binding], spelling: Spelling, now: int
) -> Iterator[tuple[LabResult, Rule] | UserError]:
    """What the record says of the signals that listen to its topic. One bad value does not spoil the others."""
    if "asset" in record:
        bindings = [each for each in bindings if each.asset == str(record["asset"])]
    if (tag := record.get("signal", record.get("tag"))) is not None:
        bindings = [each for each in bindings if for_asset(each.signal.tag or each.name, each.asset) == tag]
    lone = len({each.name for each in bindings}) == 1
    withdrawn = record.get("withdrawn") is True
    values = [(each, _value(record, each, lone)) for each in bindings]
    given = [(each, value) for each, value in values if value is not _ABSENT] or (values if withdrawn else [])
    stated_unit = record.get("unit", record.get("units"))
    unit = stated_unit if isinstance(stated_unit, str) and len({each.name for each, _ in given}) == 1 else None
    if values and not given:
        yield UserError(f'has no "{bindings[0].signal.field or ("value" if lone else bindings[0].name)}"')
    for each, value in given:
        try:
            sampled = _field(record, each.signal.time_field or ("sample_time" if "sample_time" in record else "time"))
            if sampled is _ABSENT:
                raise UserError(f'has no "{each.signal.time_field or "sample_time"}", which a result is known by')
            sample_time = check_sample_time(spelling.time(str(sampled)), now)
            stated = record.get("reported_time")
            reported = now if stated is None else min(spelling.time(str(stated)), now)
            number = None
            if type(value) is bool:  # more likely "passed" than a measured 1
                raise UserError(f"{str(value).lower()} is not a number")
            if not (withdrawn or value is None or str(value).lower() in WITHDRAWN):
                number = read_value(value if type(value) is float else str(value), unit, each, spelling)
            result = LabResult(each.asset, each.name, sample_time, max(reported, min(sample_time, now)), number)
            yield result, "always" if stated is None else "if_later"
        except UserError as error:
            yield error


def _value(record: dict[str, Any], binding: Binding, lone: bool) -> Any:
    if binding.signal.field:
        return _field(record, for_asset(binding.signal.field, binding.asset))
    return record.get(binding.name, record.get("value", _ABSENT) if lone else _ABSENT)


def _field(record: Any, path: str) -> Any:
    """A key, or keys within keys joined by dots."""
    if path in record:
        return record[path]
    for step in path.split("."):
        record = record.get(step, _ABSENT) if isinstance(record, dict) else _ABSENT
    return record
