"""What a recipe, a model or a config needs of a recording."""

from collections.abc import Collection
from contextlib import suppress
from functools import cache

import numpy as np

from plantwatch.config.plan import Plan
from plantwatch.config.tasks import Tasks
from plantwatch.engine.settings import Signal, for_asset
from plantwatch.values.errors import UserError
from plantwatch.values.times import NEVER
from plantwatch_export.history.types import Need
from plantwatch_export.playing.aligned import LAB, Feeds


def need_of_model(feeds: Feeds, period: int, inputs: Collection[str], optional: Collection[str] = ()) -> Need:
    """Without `inputs`, every signal is one."""
    gate = [feeds.run_when.signal] if feeds.run_when else []
    signals = dict.fromkeys([*inputs, *gate, *optional], Signal()) | feeds.signals

    @cache
    def required(present: frozenset[str]) -> list[str]:
        """What a calculator takes depends on what there is."""
        own = dict.fromkeys(present, Signal()) | signals
        names = [*inputs, *gate]
        computed = any(own[name].monitor and name not in present for name in names)
        for monitor in feeds.monitors.values() if computed else ():
            with suppress(UserError):  # which the plan will give again, in its place
                task = Tasks()(monitor, own | {name: own[each] for name, each in monitor.inputs.items() if each in own})
                names += [monitor.signal_for(each.name) for each in task.inputs]
        return [name for name in names if name not in own or not (own[name].monitor or own[name].source == LAB)]

    return Need(
        headings=lambda asset: {name: for_asset(each.column or name, asset) for name, each in signals.items()},
        period=lambda asset, name: period,
        required=(lambda present: required(frozenset(present))) if inputs else None,
        others=bool(feeds.monitors or not inputs),  # a calculator takes what there is
        with_stops=bool(gate),
    )


def need_of_config(plan: Plan) -> Need:
    periods = np.full(len(plan.circuit.keys), NEVER)  # of each channel's fastest reader
    for wiring in plan.circuit.wirings:
        read = [*wiring.channels.tolist(), *(tap.channel for tap in wiring.lab_taps)]
        periods[read] = np.minimum(periods[read], wiring.batch.period)

    def period(asset: str, name: str) -> int:
        return int(periods[plan.channel(asset, name)] if plan.signal(asset, name) else periods.min())

    def headings(asset: str) -> dict[str, str]:
        signals = plan.assets[asset][1] if asset in plan.assets else {}
        read = (name for name in signals if period(asset, name) < NEVER)
        return {name: for_asset(signals[name].column or name, asset) for name in read}

    return Need(headings, period, with_stops=True)
