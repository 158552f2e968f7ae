import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from plantwatch.connectors.mqtt.handler import Malformed
from plantwatch.connectors.sparkplug import columns as spb_columns
from plantwatch.connectors.sparkplug import spb
from plantwatch.connectors.sparkplug.columns import Columns
from plantwatch.connectors.sparkplug.samples import Metrics, Reader

U32, U64 = st.integers(0, 2**32 - 1), st.integers(0, 2**64 - 1)
VALUES = {
    "int_value": U32,
    "long_value": U64,
    "float_value": st.floats(width=32, allow_nan=False),
    "double_value": st.floats(allow_nan=False),
    "boolean_value": st.booleans(),
    "string_value": st.text(max_size=3),
    "bytes_value": st.binary(max_size=3),
}
ABOUT = {"name": st.text(max_size=3), "alias": U64, "timestamp": U64, "is_null": st.booleans()}
METRICS = st.builds(
    dict.__or__,
    st.fixed_dictionaries({}, optional=ABOUT),
    st.one_of(st.just({}), *(st.fixed_dictionaries({field: each}) for field, each in VALUES.items())),
)


def envelope(*metrics):
    return spb.Envelope.FromString(spb.Payload(metrics=metrics).SerializeToString())


@given(st.lists(st.lists(METRICS, max_size=4), max_size=4), st.sets(st.sampled_from([*ABOUT, *VALUES])))
def test_every_value_stays_with_its_own_metric(payloads, expected):
    columns = Columns([envelope(*metrics) for metrics in payloads], expected)
    found = [{} for _ in range(columns.size)]
    for field, (rows, values) in columns.fields.items():
        for row, value in zip(rows.tolist(), values.tolist(), strict=True):
            found[row][field] = value
    assert found == [metric for metrics in payloads for metric in metrics]
    assert columns.counts == list(map(len, payloads))


def test_a_value_that_equals_the_mark_is_kept(monkeypatch):
    marks = iter([2**21, 2**21, 2**22])
    monkeypatch.setattr(spb_columns.random, "randrange", lambda *_: next(marks))
    columns = Columns([envelope({"double_value": 2**21}, {}, {"double_value": 1})])
    assert [each.tolist() for each in columns["double_value"]] == [[0, 2], [2**21, 1]]
    assert next(marks, None) is None


@given(METRICS, st.integers(1, 12))
def test_a_torn_metric_is_refused_exactly_when_protobuf_refuses_it(metric, short):
    torn = envelope(metric, {"alias": 1, "double_value": 2})
    torn.metrics[0] = torn.metrics[0][:-short]
    try:
        spb.decode(torn.SerializeToString())
    except Malformed:
        with pytest.raises(Malformed):
            Columns([torn])
    else:
        assert Columns([torn]).numbers(np.zeros(2))[1] == 2


@pytest.mark.parametrize(
    ("datatype", "metric", "meant"),
    [
        (1, {"int_value": 0x80}, -128),
        (2, {"int_value": 0xFFFFFFA9}, -87),
        (3, {"long_value": 2**64 - 5}, -5),
        (4, {"long_value": 2**63}, -(2**63)),
        (8, {"long_value": 2**63}, 2**63),
        (0, {"int_value": 0xFF}, 255),
        (12, {"string_value": "12.5"}, 12.5),
        (11, {"boolean_value": False}, 0),
        (10, {"double_value": 0}, 0),
        (10, {"double_value": 1, "is_null": True}, math.nan),
        (17, {"bytes_value": b"1"}, math.nan),
        (10, {}, math.nan),
    ],
)
def test_numbers(datatype, metric, meant):
    np.testing.assert_equal(Columns([envelope(metric)]).numbers(np.array([datatype], np.uint32)), [meant])


def test_of_two_values_in_one_metric_the_last_counts():
    both = [spb.Fields(int_value=[1], double_value=[5]), spb.Fields(double_value=[5], bytes_value=[b""])]
    columns = Columns([spb.Envelope(metrics=[each.SerializeToString() for each in both])])
    np.testing.assert_equal(columns.numbers(np.zeros(2)), [5, math.nan])


def test_limits_of_count_and_depth():
    with pytest.raises(Malformed, match="limit of 200,000 metrics"):
        Columns([spb.Envelope.FromString(b"\x12\0" * 200_001)])
    deep = inner = spb.Payload()
    for _ in range(60):
        inner = inner.metrics.add(name="a").template_value
    packet = (
        spb.Envelope.FromString(deep.SerializeToString()),
        Metrics({"a/" * 60 + "b": 0}, {}, born=False),
        0,
        0,
        0,
        0,
    )
    with pytest.raises(Malformed, match="nested too deeply"):
        Reader(np.zeros(1, bool), timed=True).read([packet])
