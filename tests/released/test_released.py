"""What a release stored opens, whole, and gives what it gave then."""

import asyncio
import gzip
import hashlib
import json
import shutil
from pathlib import Path

import pytest

from plantwatch.state.outbox import Outbox
from tests.support import plantwatch

RELEASES = sorted(Path(__file__).parent.glob("[0-9]*/"))
BUNDLES = [path for release in RELEASES for path in sorted(release.glob("bundles/*.onnx"))]
# These are now estimated by a better method, from the same stored days, and may differ by this much.
ESTIMATED = {"fouling": 0.03, "days_to_cleaning": 2, "days_to_cleaning_low": 5, "days_to_cleaning_high": 5}
# The release did not learn how an exchanger follows its flows. The forecast of its results shares their doubt.
STILL_LEARNING = "not_learnt", "uncertain_input"


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def release(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "release")


def by_key(lines):
    return {(each["asset"], each["monitor"], each["time"]): each for each in map(json.loads, lines)}


def assert_replays_to(expected, replayed):
    """A later version may publish more values, and another processor may round differently."""
    results = by_key(replayed.read_bytes().splitlines())
    wanted = by_key(gzip.decompress(expected.read_bytes()).splitlines())
    assert any(each["values"] for each in wanted.values())
    for key, then in wanted.items():
        now = results[key]
        for name, value in then.pop("values").items():
            words = isinstance(value[0] if value and isinstance(value, list) else value, str | None)
            close = value if words else pytest.approx(value, rel=1e-3, abs=ESTIMATED.get(name, 1e-4))
            assert now["values"][name] == close, (key, name)
        if (now["asset"] == "cooler" or "exchanger" in expected.name) and now["reason"] in STILL_LEARNING:
            then |= {"quality": "uncertain", "reason": now["reason"], "signal": now["signal"]}
        assert then.items() <= now.items()


@pytest.mark.parametrize("bundle", BUNDLES, ids=lambda path: f"{path.parents[1].name}-{path.stem}")
def test_a_bundle_replays_as_it_did(bundle, tmp_path):
    folder, out = bundle.parents[1], tmp_path / "out.jsonl"
    lab = folder / "history" / f"{bundle.stem}-lab.csv"
    options = ["--lab", lab] if lab.exists() else []
    plantwatch("replay", bundle, folder / "history" / f"{bundle.stem}.parquet", "--out", out, *options)
    assert_replays_to(folder / "expected" / f"{bundle.stem}.jsonl.gz", out)


def test_the_recording_replays_as_it_did(release):
    """It starts from a checkpoint, so labels, lab corrections, intervals and days of fouling must all come back."""
    plantwatch("replay", release / "demo.toml", release / "state", "--out", release / "out.jsonl")
    assert_replays_to(release / "expected/recording.jsonl.gz", release / "out.jsonl")


def test_the_lab_store_is_whole(release):
    listed = plantwatch("lab", "list", release / "demo.toml", "--all").stdout
    assert listed == (release / "expected/lab.csv").read_text()


def test_the_outbox_is_whole(release):
    async def empty():
        outbox, messages = Outbox(release / "state/outbox-mqtt-results.sqlite", 10**8), []
        await outbox.open()
        while batch := await outbox.oldest():
            messages += batch.messages
            await outbox.remove(batch)
        await outbox.close()
        return messages

    found = [f"{topic} {hashlib.sha256(payload).hexdigest()[:16]}" for topic, payload in asyncio.run(empty())]
    assert found == (release / "expected/outbox.txt").read_text().splitlines()
