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
    """Of the ticks in the periods in which these rows were sent."""
    first, end = start + rows.start * load.period, start + rows.stop * load.period
    found, floor, last = {}, 0, {}
    with path.open("rb") as lines:
        for line in lines:
            if line.endswith(b"}\n"):
                arrival, payload = line.split(b" ", 1)
                result = msgspec.json.decode(payload, type=Heard)
                # A peer's result has the time of its message, which stands for the tick after it.
                asset = int(result.asset.removeprefix("unit") or 0)
                tick = -(-(result.tick or from_datetime(result.time)) // load.period_of(asset)) * load.period_of(asset)
                if first < tick <= end:
                    floor += bool(result.tick)
                    last[tick] = float(arrival) - tick / SECOND
                    if result.values:
                        found[asset, tick] = result
    periods = load.period_of(np.arange(load.assets))
    heard = list(found.items())
    right = sum(_count_right(load, start, dict(heard[at : at + 1000])) for at in range(0, len(heard), 1000))
    return Audit(int((end // periods - first // periods).sum()), floor or right, list(last.values()))


def _count_right(load, start, results):
    assets, ticks = np.transpose(list(results))
    windows = load.windows(assets, start, ticks).astype(np.float32)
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
