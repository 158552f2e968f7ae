"""Count what `mosquitto_sub` heard, and check each result against bare onnxruntime on the window that was sent."""

from dataclasses import dataclass
from datetime import datetime

import msgspec
import numpy as np

from plantwatch.values.times import SECOND, from_datetime
from tests.bench.speed.subjects import best_batch, run_bare


@dataclass
class Audit:
    due: int
    right: int
    delays: list[float]  # by tick: seconds from its time until its last result was heard


class Heard(msgspec.Struct):
    asset: str = ""
    time: datetime | None = None
    reason: str | None = None
    values: dict[str, msgspec.Raw] = {}
    tick: int = 0  # the floor's results hold nothing else


def audit(path, load, start, rows):
    found, floor, last = {}, 0, {}
    with path.open("rb") as lines:
        for line in lines:
            if line.endswith(b"}\n"):
                arrival, payload = line.split(b" ", 1)
                result = msgspec.json.decode(payload, type=Heard)
                row = ((result.tick or from_datetime(result.time)) - start - 1) // load.period
                if row in rows:
                    floor += bool(result.tick)
                    last[row] = float(arrival) - (start + (row + 1) * load.period) / SECOND
                    if result.values:
                        found[int(result.asset.removeprefix("unit")), row] = result
    right = sum(_count_right(load, row, {key[0]: each for key, each in found.items() if key[1] == row}) for row in rows)
    return Audit(load.assets * len(rows), floor or right, list(last.values()))


def _count_right(load, row, results):
    if not results:
        return 0
    windows = load.windows(np.array(list(results)), np.full(len(results), row)).astype(np.float32)
    outputs = np.concatenate([each[0] for each in run_bare(load.model, windows, best_batch(load.model))])
    manifest = load.manifest
    return sum(_is_right(manifest, *each) for each in zip(results.values(), outputs.tolist(), strict=True))


def _is_right(manifest, result, expected):
    def value(name):
        return msgspec.json.decode(result.values[name])

    if manifest.task == "forecast":
        return bool(np.allclose([value(name) for name in manifest.outputs], expected, rtol=1e-4, atol=1e-4))
    if result.reason == "suspect_sensor":  # the daemon asked the model again, without that signal
        return True
    given = value("probabilities") if "probabilities" in result.values else {value("label"): value("confidence")}
    wanted = dict(zip(manifest.labels, expected, strict=True))
    return all(abs(each - wanted[label]) <= 1e-3 * wanted[label] + 1e-9 for label, each in given.items())
