"""What a run must show. Each check gives how many things it looked at, and those that were wrong."""

import json
import sqlite3
from bisect import bisect_right
from collections import defaultdict
from contextlib import closing
from datetime import datetime
from itertools import pairwise

import numpy as np

from plantwatch.values.times import NEVER, SECOND, from_datetime
from plantwatch_export.history import ReadOptions
from plantwatch_export.playing.playback import Playback
from tests.bench.faults.quiet import SENTINEL
from tests.bench.faults.rig import ASSETS, OTHER_SENSOR, PERIOD, is_result

# How long a value may stand after the plant has moved on: the signal's max_age, the time allowed for noticing a
# silent server or broker, and that for passing a stored lab result to the engine.
GRACE = {"mqtt": SECOND, "opcua": 2 * SECOND, "held": 4 * SECOND, "lab": 2 * SECOND, "sheet": 2 * SECOND}
KILL_LOSES = SECOND
GROWTH = {"MB": 5, "threads": 3, "descriptors": 2}  # thread pools fill as they are needed


def time_of(result):
    return from_datetime(datetime.fromisoformat(result["time"]))


def valid_for(result):
    """It includes the lateness."""
    return datetime.fromisoformat(result["valid_until"]) - datetime.fromisoformat(result["time"])


def witnessed(rig):
    return [(each.topic, each.payload) for each in list(rig.heard.messages) if is_result(each.payload)]


def wrong_good_results(rig):
    """Every row of every good result's window holds what the plant's record says of that time."""
    labs = sorted(rig.labs)

    def held(source, value):
        if source == "lab":  # it is stored, and may be in use, before it is acknowledged
            later = bisect_right(labs, value)
            return 0, rig.labs[labs[later]] if later < len(labs) else NEVER
        starts = rig.true_from[source]
        return starts[value], max(starts[value : value + 2]) if value + 1 < len(starts) else NEVER

    def true(result, row):
        source, last = result["monitor"].replace("chained", "mqtt").removeprefix("long_"), len(result["values"]) - 1
        time = time_of(result) - (last - row) * PERIOD
        raw, newest = (result["values"][f"row{each}"] / rig.gains[result["model"]] for each in (row, last))
        value = raw if raw == SENTINEL else raw - ASSETS[result["asset"]]
        skew = max((step for start, end, step in rig.skews if start - SECOND <= time <= end + SECOND), default=0)
        if raw == SENTINEL and any(start <= time_of(result) <= end for start, end in rig.sentinel_known):
            return False
        if quiet := {"held": rig.field, "sheet": rig.sheet}.get(source):
            return quiet.truth.holds(value, time, GRACE[source] + skew)
        if source == "mqtt":  # the whole window is of one sensor, which is the config's
            added = OTHER_SENSOR * (newest - ASSETS[result["asset"]] >= OTHER_SENSOR)
            value -= added
            if not rig.sensor.holds(added, time_of(result), 0):
                return False
        if value % 1 or not 0 <= value < (labs[-1] + 9 if source == "lab" else len(rig.true_from[source])):
            return False
        start, end = held(source, int(value))
        return start - 1000 <= time <= end + GRACE[source] + skew  # OPC UA's times are to the microsecond

    results = map(json.loads, {payload for _, payload in witnessed(rig) + rig.delivered})
    good = [each for each in results if each["quality"] == "good"]
    wrong = [each for each in good if not all(true(each, row) for row in range(len(each["values"])))]
    return len(good), sorted(wrong, key=time_of)


def lost_lab_results(rig):
    with closing(sqlite3.connect(rig.folder / "state" / "lab.sqlite")) as db:
        stored = set(db.execute("SELECT asset, value FROM report WHERE signal = 'd'"))
    acknowledged = {(asset, base + value) for value in rig.labs for asset, base in ASSETS.items()}
    return len(acknowledged), sorted(acknowledged - stored)


def wrong_sheet_results(rig):
    """After all edits of the lab's file, the store holds the results that should stand, and no others."""
    with closing(sqlite3.connect(rig.folder / "state" / "lab.sqlite")) as db:
        rows = db.execute("SELECT asset, sample_time, value FROM report WHERE signal = 'f' ORDER BY id")
        stored = {(asset, time // SECOND): value for asset, time, value in rows}
    standing = rig.sheet.standing.items()
    expected = {((asset, time // SECOND), base + value) for time, value in standing for asset, base in ASSETS.items()}
    return len(expected), sorted(expected ^ {each for each in stored.items() if each[1] is not None})


def lost_results(rig):
    """The plant's broker has taken all that the witness has, but for what was on its way at a kill."""
    made = {payload for _, payload in witnessed(rig)}
    missing = map(json.loads, made - {payload for _, payload in rig.delivered})
    lost = [each for each in missing if all(abs(time_of(each) - kill) > KILL_LOSES for kill in rig.kills)]
    return len(made), sorted(lost, key=time_of)


def times_going_back(rig):
    """Only the very same message may come twice, as QoS 1 allows."""
    streams = defaultdict(list)
    for broker, messages in enumerate([witnessed(rig), rig.delivered]):
        for topic, payload in messages:
            if not topic.endswith("/backfill"):
                streams[broker, topic].append(json.loads(payload))
    pairs = [pair for stream in streams.values() for pair in pairwise(stream)]
    return len(pairs), [(one, other) for one, other in pairs if one != other and time_of(other) <= time_of(one)]


def differences_from_replay(rig):
    """For a run without faults: the recording gives the very bytes that were published, and no others.

    That holds from when the daemon has taken its lateness from the intervals that the OPC UA server granted.
    """
    playback = Playback(rig.daemon.path, rig.folder / "state", ReadOptions())
    live, replayed = {payload for _, payload in witnessed(rig)}, {each for block in playback for each in block.payloads}
    opcua = sorted((each for each in map(json.loads, live) if each["monitor"] == "opcua"), key=time_of)
    start = next(time_of(each) for each in opcua if valid_for(each) == valid_for(opcua[-1]))
    live, replayed = ({each for each in part if time_of(json.loads(each)) > start} for part in (live, replayed))
    return len(live), sorted(live ^ replayed)


def usage(rig):
    """The medians over the second quarter and the last quarter of the last process's life."""
    rows = np.array([each[1:] for each in rig.usage if each[0] == rig.usage[-1][0]])
    quarter = max(len(rows) // 4, 1)
    early, late = (
        np.median(part, axis=0).round(1).tolist() for part in (rows[: 2 * quarter][-quarter:], rows[-quarter:])
    )
    return len(rows), dict(zip(GROWTH, zip(early, late, strict=True), strict=True))


def growth(rig):
    count, found = usage(rig)
    return count, [(name, early, late) for name, (early, late) in found.items() if late > early + GROWTH[name]]


def unrecovered(rig):
    return len(rig.usage) + len(rig.unrecovered), rig.unrecovered


def tracebacks(rig):
    lines = rig.daemon.log.splitlines()
    return len(lines), [line for line in lines if "Traceback" in line]


CHECKS = (
    wrong_good_results,
    lost_lab_results,
    wrong_sheet_results,
    lost_results,
    times_going_back,
    growth,
    unrecovered,
    tracebacks,
)
