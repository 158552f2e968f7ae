"""A random config whose every result tells which asset and which model it came from."""

import json
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from plantwatch.engine.fields import Input
from plantwatch.monitors import bundle
from plantwatch.monitors.bundle import Manifest
from plantwatch.values.times import MILLISECOND
from tests.support.models import linear_graph

NAMES = [
    "boiler1",
    "boiler10",
    "boiler2",
    "P-101 A",
    'tank "B"',
    "back\\slash",
    "Öl%2F",
    "泵",
    "$x{asset}",
    "a.b",
    "status",
]
ASSETS = {name: number + 1 for number, name in enumerate(NAMES)}  # what each sends as its signal
OUTPUTS = "now", "\\\\PISRV\\TI101", '6" line', "a/b"
LABELS = 'low "x"', "high\\y"
PERIODS = 200 * MILLISECOND, 300 * MILLISECOND, 500 * MILLISECOND


@dataclass(frozen=True)
class Story:
    """What is to be said of one monitor on one asset."""

    model: str
    output: str
    value: float | str
    alert: bool


def save_model(path, task, period, weights, **names):
    """`weights: [inputs a and one, outputs]`"""
    manifest = Manifest(task=task, inputs=(Input("a"), Input("one")), period=period, window=1, **names)
    return bundle.save(path, bundle.pack(linear_graph([weights]), manifest, np.ones((2, 1, 2)))).id


def random_plant(folder, random):
    """The `[[assets]]` tables, with their models saved in `folder`, and the stories by asset and monitor."""
    names = random.sample(NAMES, random.randint(7, len(NAMES)))
    cuts = sorted(random.sample(range(1, len(names)), random.randint(3, 5)))
    outputs = random.sample(OUTPUTS, 2)  # few, so that most blocks have another of their shape
    periods = random.sample(PERIODS, 2)
    tables, stories = [], {}
    for start, end in pairwise([0, *cuts, len(names)]):
        block = _Block(folder, random, names[start:end])
        block.add_estimate("estimate", random.choice(periods), random.choice(outputs))
        if random.random() < 0.5:
            block.add_label("état", random.choice(periods))
        if random.random() < 0.5:
            block.add_chained("chained", "estimate")
        tables.append(block.table())
        stories |= block.stories
    return "\n".join(tables), stories


def quoted(text):
    return json.dumps(text, ensure_ascii=False)


class _Block:
    def __init__(self, folder, random, assets):
        self._folder, self._random, self._assets = folder, random, assets
        self._signals = [
            f'signals.{name} = {{ source = "in", topic = "plant/{{asset}}", field = "{name}" }}'
            for name in ("a", "one")
        ]
        self._monitors, self._periods = [], {}
        self.stories = {}

    def add_estimate(self, monitor, period, output, values=ASSETS, keys=""):
        gain = self._random.randint(2, 500)
        found = {asset: values[asset] * gain for asset in self._assets}
        limit = self._random.choice(list(found.values())) + self._random.choice([-0.5, 0.5])
        keys += f", alerts = [{{ output = {quoted(output)}, above = {limit} }}]"
        if self._random.random() < 0.3:
            keys += ', run_when = { signal = "one", above = 0.5 }'
        model = self._add(monitor, "soft_sensor", period, [[gain], [0]], keys, outputs=(output,))
        self.stories |= {(asset, monitor): Story(model, output, each, each > limit) for asset, each in found.items()}

    def add_label(self, monitor, period):
        edge = self._random.randint(1, len(NAMES)) + 0.5
        keys = f', alerts = [{{ output = "label", is = {quoted(LABELS[1])} }}]'
        model = self._add(monitor, "classify", period, [[-1, 1], [edge, -edge]], keys, labels=LABELS)
        for asset in self._assets:
            high = ASSETS[asset] > edge
            self.stories[asset, monitor] = Story(model, "label", LABELS[high], high)

    def add_chained(self, monitor, upstream):
        stories = {asset: self.stories[asset, upstream] for asset in self._assets}
        output = stories[self._assets[0]].output
        self._signals.append(f'signals.fed = {{ monitor = "{upstream}", output = {quoted(output)} }}')
        values = {asset: story.value for asset, story in stories.items()}
        self.add_estimate(monitor, self._periods[upstream], "now", values, ', inputs = { a = "fed" }')

    def table(self):
        self._random.shuffle(self._signals)
        self._random.shuffle(self._monitors)
        return "\n".join(["[[assets]]", f"names = {quoted(self._assets)}", *self._signals, *self._monitors])

    def _add(self, monitor, task, period, weights, keys, **names):
        path = self._folder / f"{self._random.getrandbits(48):x}.onnx"
        self._monitors.append(f'monitors.{quoted(monitor)} = {{ model = "{path.name}"{keys} }}')
        self._periods[monitor] = period
        return save_model(path, task, period, weights, **names)
