"""`plantwatch demo`: a simulated plant, a broker, an OPC UA server and the daemon, all on loopback."""

import asyncio
import shutil
import socket
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import pandas as pd
import typer
from iotcore import Broker

from plantwatch.config.bindings import bindings_by_source
from plantwatch.engine.core import Engine
from plantwatch.engine.results import Payload, Results
from plantwatch.engine.trends import Recent
from plantwatch.runtime.logs import set_up_logging
from plantwatch.runtime.service import Service
from plantwatch.runtime.setup import Setup
from plantwatch.state.journal import write_checkpoint
from plantwatch.state.past.past import Past
from plantwatch.values.clock import Clock
from plantwatch.values.files import make_private_folder
from plantwatch.values.progress import progress_bar
from plantwatch.values.settings import split_address
from plantwatch.values.times import DAY, SECOND
from plantwatch_export.history import ReadOptions
from plantwatch_export.playing.playback import Playback
from plantwatch_sims import simulator
from plantwatch_sims.players import Track, mqtt_outlet, opcua_outlet, play
from plantwatch_sims.simulate import signals_of

CONFIG = Path(__file__).with_name("demo.toml")
# Each asset's simulator and seed, and how far into its show the demo begins. What comes before fills the windows.
PLANTS = {
    "unit1": ("reactor", 0, 385 * SECOND),
    "unit2": ("reactor", 1, 850 * SECOND),
    "pump1": ("pump", 0, 300 * SECOND),
    "pump2": ("pump", 1, 2_200 * SECOND),
    "cooler": ("exchanger", 0, 35 * DAY),
    "boiler": ("boiler", 0, 6 * DAY),
    "tower": ("tower", 0, 20 * DAY),
}
HEAD_START = 8 * SECOND  # to play the past and connect


@dataclass(frozen=True)
class _HeldClock(Clock):
    """Stands at `origin` until the host's clock gets there, so that connecting leaves no gap in the windows."""

    def now(self) -> int:
        return max(time.time_ns(), self.origin)

    def elapsed(self) -> int:
        """This stands too, or the last results of the past would expire while they wait."""
        return super().elapsed() + max(self.origin - time.time_ns(), 0)


def demo_command(
    listen: Annotated[str, typer.Option(help="The address of the page and of /metrics.")] = "127.0.0.1:9469",
    mqtt_port: Annotated[int, typer.Option(min=0, max=65535, help="The broker's port; 0 is any free one.")] = 1883,
    opcua_port: Annotated[int, typer.Option(min=0, max=65535, help="The OPC UA server's port, likewise.")] = 4840,
) -> None:
    """Run a simulated plant, a broker and the daemon on this machine, until Ctrl-C."""
    split_address(listen)
    set_up_logging()
    mqtt_port, opcua_port = _free_port(mqtt_port), _free_port(opcua_port)
    text = CONFIG.read_text().replace(':1883"', f':{mqtt_port}"').replace(':4840"', f':{opcua_port}"')
    with TemporaryDirectory(prefix="plantwatch-demo-") as scratch:
        config = Path(scratch, "demo.toml")
        config.write_text(text)
        shutil.copytree(CONFIG.with_name("bundles"), config.with_name("bundles"))
        print(f"Page      http://{listen}\nMetrics   http://{listen}/metrics")
        print(f"Results   mosquitto_sub -p {mqtt_port} -t 'plantwatch/#'\nPlant     opc.tcp://127.0.0.1:{opcua_port}")
        print(f"Config    {config} (edit it while the demo runs)\n", flush=True)
        with (
            Broker(mqtt_port, "127.0.0.1", max_payload_size=2**20),
            asyncio.Runner(loop_factory=asyncio.SelectorEventLoop) as runner,
        ):
            runner.run(_run(config, f"mqtt://127.0.0.1:{mqtt_port}", opcua_port, listen))


async def _run(config: Path, mqtt_url: str, opcua_port: int, listen: str) -> None:
    setup = Setup.load(config)
    plan = setup.plan()
    own = {name: {(each.asset, each.name) for each in bound} for name, (_, bound) in bindings_by_source(plan).items()}
    with progress_bar("simulating the plant"):
        frames = {asset: simulator(plant).live(seed) for asset, (plant, seed, _) in PLANTS.items()}
    async with (
        opcua_outlet("127.0.0.1", opcua_port, sorted(own["dcs"])) as opcua,
        mqtt_outlet(mqtt_url, "plant/{asset}", own["dcs"] | own["lab"]) as mqtt,
    ):
        clock = _HeldClock(origin=(time.time_ns() + HEAD_START) // SECOND * SECOND)
        tracks, labs = _move_to(clock.origin, frames)
        _report_labs(config, labs, clock.origin)
        with progress_bar("playing the past"):
            past = _play_the_past(setup, frames, clock)
        service = Service(config, clock, listen=listen)
        helpers = [asyncio.create_task(play(tracks, [opcua, mqtt], clock, clock.origin, repeat=True))]
        helpers += map(asyncio.create_task, [_narrate(service, past), _run_lab(config, labs, clock)])
        try:
            await service.run()
        finally:
            for task in helpers:
                task.cancel()


def _move_to(now: int, frames: dict[str, pd.DataFrame]) -> tuple[list[Track], dict[str, pd.DataFrame]]:
    """Move each show in time so that it is under way now. Returns what to play, and what the labs will report."""
    tracks = []
    labs = {}
    for asset, (plant, seed, lead_in) in PLANTS.items():
        tracks.append(track := Track.of(asset, signals_of(plant, frames[asset]), now, lead_in))
        frames[asset]["time"] += pd.Timedelta(track.shift)
        if lab_results := getattr(simulator(plant), "lab_results", None):
            labs[asset] = lab_results(frames[asset], seed)
    return tracks, labs


def _report_labs(config: Path, labs: dict[str, pd.DataFrame], now: int) -> None:
    for asset, results in labs.items():
        reported = results[results["reported_time"] <= pd.Timestamp(now, tz="UTC")]
        reported.to_csv(config.with_name(f"{asset}-lab.csv"), index=False)


async def _run_lab(config: Path, labs: dict[str, pd.DataFrame], clock: Clock) -> None:
    while True:
        await asyncio.sleep(60)
        _report_labs(config, labs, clock.now())


def _play_the_past(setup: Setup, frames: dict[str, pd.DataFrame], clock: Clock) -> list[Recent]:
    """Leave the state, events and trends of a daemon that has been running all along. Returns its last ticks."""
    now = clock.origin
    plan = setup.plan()
    pasts = {asset: frame[frame["time"] < pd.Timestamp(now, tz="UTC")] for asset, frame in frames.items()}
    players = list(Playback(setup, pasts, ReadOptions()).players(until=now - SECOND))  # the tick at `now` is live
    make_private_folder(setup.state_dir)
    past = Past(setup.state_dir, clock, lambda events: None)
    past.switch([runner for player in players for runner in player.engine.runners.values()], now)
    for _, results in chain.from_iterable(players):
        past.publish(results)
    past.close(60)
    tables = [table for player in players for table in player.engine.snapshot()]
    write_checkpoint(setup.state_dir, plan, Engine(plan.circuit, now, tables))
    return list(past.trends.recent.values())


async def _narrate(service: Service, past: list[Recent]) -> None:
    """Show the past, then print each change of label."""
    await service.started.wait()
    service.ticker.past.trends.recall(past)
    past.clear()
    for entry in service.ticker.board.entries().values():  # no broker has had these, and the next may be an hour away
        for sink in service.ticker.links.sinks.values():
            sink.worker.publish(replace(entry.results, repeat=False))
    said: dict[tuple[str, str], str] = {}
    while True:
        for entry in service.ticker.board.entries().values():
            for record, line in _label_lines(entry.results):
                if said.get((record.asset, record.monitor)) != line:
                    said[record.asset, record.monitor] = line
                    print(f"{record.time}  {record.asset:7} {record.monitor:12} {line}", flush=True)
        await asyncio.sleep(1)


def _label_lines(results: Results) -> Iterator[tuple[Payload, str]]:
    """Each result of a monitor that has labels, in words. A value that names a signal changes too often."""
    signals = {each.name for each in results.batch.common.inputs}
    fields = [each for each in results.batch.fields if each.labels and each.metric and each.labels[0] not in signals]
    columns = {each.name: results.column(each) for each in fields} if results.values else {}
    for index, record in enumerate(results.records() if fields else ()):
        words = []
        if record.quality != "bad":
            words = [f"{name}={column[index]}" for name, column in columns.items() if column[index]]
        if record.reason:
            cause = f"{record.reason} {record.signal}" if record.signal else record.reason
            words.append(f"({record.quality}: {cause})")
        yield record, " ".join(words)


def _free_port(wanted: int) -> int:
    """Asks as a server does, to which the closed connections of an earlier demo are no hindrance."""
    try:
        probe = socket.create_server(("127.0.0.1", wanted))
    except OSError:
        probe = socket.create_server(("127.0.0.1", 0))
    with probe:
        return int(probe.getsockname()[1])
