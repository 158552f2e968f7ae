import math
from datetime import UTC
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from plantwatch.connectors.mqtt.documents import MAX_BYTES
from plantwatch.connectors.mqtt.handler import Malformed
from plantwatch.connectors.mqtt.times import LATEST, source_time
from plantwatch.values.quality import Status, status
from plantwatch.values.times import HOUR, SECOND
from tests.daemon.connectors.mqtt.rigs import Payloads

T = 1_798_884_000 * SECOND  # 2027-01-02T10:00:00Z


def read(payload, *fields, tags=(), rows=None, **settings):
    """Index, value (None for NaN), time and status of each sample."""
    signals = [{"field": field} for field in fields] + [{"tag": tag} for tag in tags]
    return Payloads(*signals, **settings).read(payload, rows)


def values(*arguments, **options):
    return [row[1] for row in sorted(read(*arguments, **options), key=lambda row: row[0])]


def test_numbers_are_read_as_meant():
    payload = {"a": "12.5", "b": True, "c": {"d": [1, 2]}, "PT1.PV": 4, "e": None, "f": "Shutdown", "g": 10**400}
    assert values(payload, "a", "b", "c.d.1", "PT1.PV", "e", "f", "g") == [12.5, 1, 2, 4, None, None, None]


def test_one_nan_among_twenty_good_fields_is_the_only_bad_one():
    payload = {f"x{n}": float(n) for n in range(20)} | {"x20": math.nan}
    assert values(payload, *payload) == [*range(20), None]


@pytest.mark.parametrize(
    "payload", [b"12.5", b" 12.5\r\n", b"+12.5", b'"12.5"', b"12.5\0", b"\xef\xbb\xbf12.5", {"value": 12.5}]
)
def test_bare_number(payload):
    assert read(payload, None) == [(0, 12.5, 0, 0)]


@pytest.mark.parametrize("payload", [b"Bad", b"1,250", b"1_0"])
def test_text_on_a_bare_topic_is_a_bad_sample_and_is_counted(payload):
    rows = []
    with pytest.raises(Malformed, match="not a number"):
        read(payload, None, rows=rows)
    assert rows == [(0, None, 0, 0)]


def test_a_missing_field_is_no_sample_and_two_signals_may_share_one():
    assert read({"b": 2}, "a", "b", "b") == [(1, 2, 0, 0), (2, 2, 0, 0)]


@pytest.mark.parametrize(
    "written",
    [
        *(T // scale for scale in (10**9, 10**6, 1000, 1)),
        T / 1e9,
        str(T // 10**6),
        "2027-01-02T10:00:00Z",
        "2027-01-02 11:00:00.0000000+01:00",
        "2027-01-02T10:00:00",
    ],
)
def test_times(written):
    assert read({"a": 1, "time": written}, "a") == read([{"a": 1, "time": written}], "a") == [(0, 1, T, 0)]


def test_odd_times():
    assert source_time("2027-01-02T10:00:00", ZoneInfo("Europe/Berlin")) == T - HOUR
    assert source_time(1_798_884_000.123, UTC) == T + 123_000_000
    assert source_time("1601-01-01T00:00:00Z", UTC) == 0
    assert source_time(None, UTC) is None
    assert source_time("9999-01-01T00:00:00Z", UTC) == source_time(10**25, UTC) == LATEST
    with pytest.raises(Malformed, match="neither ISO 8601 nor an epoch"):
        read({"a": 1, "time": "02/01/2027"}, "a")
    assert read({"a": 1, "time": "02/01/2027"}, "a", time="arrival") == [(0, 1, 0, 0)]


def test_records_go_in_oldest_first_and_an_unreadable_one_costs_only_itself():
    payload = [
        {"tag": "A", "value": 2, "time": T + SECOND, "quality": "Uncertain_SubNormal"},
        {"tag": "other", "value": 9, "time": T},
        {"tag": "A", "value": 9, "time": "yesterday"},
        {"tag": 7, "value": 1, "time": T, "quality": 0},
    ]
    rows = []
    with pytest.raises(Malformed, match="yesterday"):
        read(payload, tags=["A", "7"], rows=rows)
    assert rows == [(1, 1, T, Status.BAD), (0, 2, T + SECOND, Status.UNCERTAIN)]


def test_records_inside_an_envelope():
    payload = {"t": T, "values": [{"id": "A", "v": 1, "q": True}, {"id": "B", "v": 2, "q": False, "t": T - SECOND}]}
    rows = read(payload, tags="AB", records_field="values", tag_field="id", value_field="v", time_field="t")
    assert rows == [(1, 2, T - SECOND, Status.BAD), (0, 1, T, Status.GOOD)]


def test_an_inner_object_has_its_own_time_and_quality():
    payload = {"time": T, "a": {"value": 1, "quality": "bad"}, "b": {"value": 2, "time": T - HOUR}}
    assert read(payload, "a", "b.value") == [(0, 1, T, Status.BAD), (1, 2, T - HOUR, Status.GOOD)]


@pytest.mark.parametrize("odd", [2, None, "2"])
def test_fields_of_one_inner_object_read_alike_whether_or_not_all_are_plain_numbers(odd):
    payload = {"time": T, "top": 5, "d": {"a": 1, "b": odd, "time": T - HOUR, "quality": 64}, "e": {"a": 3}, "e.a": 4}
    assert sorted(read(payload, "d.a", "d.b", "top", "e.a", "f.a")) == [
        (0, 1, T - HOUR, Status.UNCERTAIN),
        (1, odd and 2, T - HOUR, Status.UNCERTAIN),
        (2, 5, T, Status.GOOD),
        (3, 4, T, Status.GOOD),
    ]


def test_a_list_of_numbers_is_read_by_position_and_never_as_a_bare_number():
    assert read([[T, 5], [T + SECOND, 6]], "1", time_field="0") == [(0, 5, T, 0), (0, 6, T + SECOND, 0)]
    with pytest.raises(Malformed, match='no field "value"'):
        read([12.5, T], None)


def test_a_signal_named_quality_is_a_signal():
    assert read({"quality": 0.93, "a": 1}, "quality", "a") == [(0, 0.93, 0, 0), (1, 1, 0, 0)]


def test_qualities():
    assert [status(each) for each in (192, "192", "GOOD", True, 64, 0, 500, "what", False, 1, [])] == [0] * 4 + [1] + [
        2
    ] * 6
    assert [status(each, "opc_ua") for each in (0, 0xC0, 0x00960000, 0x40900000, 0x80000000, 0xC0000000)] == [
        0,
        0,
        0,
        1,
        2,
        2,
    ]


@pytest.mark.parametrize(
    ("payload", "message"),
    [
        (b'{"a": 1', "not JSON"),
        (b"\xff\xfe", "not UTF-8"),
        (b"42", "not a JSON object"),
        (b'{"Power": 1}', 'did you mean "Power"'),
        (b'{"x":' + b"[" * 90_000 + b"]" * 90_000 + b', "power": 1}', "nested too deeply"),
        (b"[" + b"{}," * 1_300_000 + b"{}]", "limit of 100,000 objects"),
        (b"[" + b"1," * 2_000_000 + b"1]", "400,000 values"),
        ({str(n): 1 for n in range(60_000)}, "limit of 50,000 keys"),
        (b" " * MAX_BYTES + b"{}", "limit of 4 MB"),
    ],
    ids=range(9),
)
def test_refusals(payload, message):
    with pytest.raises(Malformed, match=message):
        read(payload, "power")


KEYS = st.sampled_from(["a", "b", "time", "quality", "value", "error", "Status", "a_ts", "meta"])
LEAVES = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4)


def read_or_refuse(payload):
    try:
        return read(payload, "a", "b")
    except Malformed:
        return "malformed"


@given(st.recursive(LEAVES, lambda inner: st.lists(inner) | st.dictionaries(KEYS, inner), max_leaves=8))
def test_any_document_is_read_into_our_signals_or_refused_as_malformed(document):
    samples = read_or_refuse(document)
    assert samples == "malformed" or {index for index, *_ in samples} <= {0, 1}


# An object with a list of objects in it is an envelope, not a record.
FIELDS = st.recursive(LEAVES | st.lists(LEAVES), lambda inner: st.dictionaries(KEYS, inner), max_leaves=4)


@given(st.dictionaries(KEYS, FIELDS))
def test_a_record_reads_the_same_alone_and_in_a_list(record):
    assert read_or_refuse(record) == read_or_refuse([record])
