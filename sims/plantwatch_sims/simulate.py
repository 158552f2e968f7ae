"""`plantwatch simulate`: a plant to try things on."""

import asyncio
import logging
import shutil
import time
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Annotated

import pandas as pd
import typer

from plantwatch.config.assets import check_name
from plantwatch.runtime.logs import set_up_logging
from plantwatch.runtime.loop import run_async
from plantwatch.values.clock import Clock
from plantwatch.values.errors import UserError, at, suggest
from plantwatch.values.progress import progress_bar
from plantwatch.values.settings import split_address
from plantwatch.values.times import SECOND, format_time
from plantwatch_export.history import History, ReadOptions, read_history, read_runs
from plantwatch_export.history.names import Names
from plantwatch_export.history.options import RunColumn, with_read_options
from plantwatch_export.history.sources import is_pattern
from plantwatch_export.terminal import print_notices
from plantwatch_sims import SIMULATORS, simulator
from plantwatch_sims.players import NAMESPACE, Track, mqtt_outlet, opcua_outlet, play

RECIPES = Path(__file__).with_name("recipes")


@with_read_options
def simulate_command(
    plant: Annotated[str, typer.Argument(help=f"A history file, or one of {', '.join(SIMULATORS)}.")],
    mqtt: Annotated[str, typer.Option(help="The broker to publish to, like mqtt://127.0.0.1:1883.")] = "",
    topic: Annotated[str, typer.Option(help="The topic of each asset's JSON objects.")] = "plant/{asset}",
    opcua: Annotated[str, typer.Option(help="Serve OPC UA here, like opc.tcp://127.0.0.1:4840.")] = "",
    opcua_signals: Annotated[str, typer.Option(help="Serve only these, like a,b, and publish only the rest.")] = "",
    asset: Annotated[str, typer.Option(help="The asset's name; with --run-column, each run is an asset.")] = "unit1",
    run_column: RunColumn = None,
    speed: Annotated[int, typer.Option(min=1, help="Run this many times faster than real time.")] = 1,
    clock: Annotated[str, typer.Option(help="Share this clock, like 60x@2027-01-02T10:00:00Z.")] = "",
    wait: Annotated[float, typer.Option(min=0, help="Seconds before the first sample, for a daemon to connect.")] = 0,
    repeat: Annotated[bool, typer.Option("--repeat", help="Start again at the end.")] = False,
    seed: Annotated[int, typer.Option(min=0, help="Another seed gives a simulator other noise and events.")] = 0,
    out: Annotated[Path | None, typer.Option(help="Write a simulator's history and recipes to this folder.")] = None,
    *,
    options: ReadOptions,
) -> None:
    """Play a simulator or a history file onto MQTT and an OPC UA server, or write a simulator's training files."""
    if out:
        with progress_bar("simulating"):
            paths = write_training_files(plant, out, seed)
        for path in paths:
            print("Wrote", path)
        return
    if not (mqtt or opcua):
        raise UserError("say where to play it, with --mqtt URL or --opcua URL or both; or write files with --out DIR")
    with progress_bar("preparing what to play"):
        if plant in SIMULATORS:
            histories = {asset: signals_of(plant, simulator(plant).live(seed))}
        elif Path(plant).exists() or is_pattern(Path(plant)):
            histories = {run or asset: each for run, each in read_runs(plant, run_column, options).items()}
        else:
            raise UserError(f'"{plant}" is neither a file nor a simulator; {suggest(plant, SIMULATORS)}')
    print_notices(list(dict.fromkeys(notice for each in histories.values() for notice in each.notices)))
    for name, history in histories.items():
        check_name(name)
        short = Names(history.tags).short
        histories[name] = History({short(heading): tag for heading, tag in history.tags.items()})
    signals = {name: None for each in histories.values() for name, tag in each.tags.items() if not tag.labels}
    chosen = [name.strip() for name in opcua_signals.split(",")] if opcua_signals else []
    for name in chosen:
        if name not in signals or not opcua:
            problem = f'there is no signal "{name}"; {suggest(name, signals)}' if opcua else "it needs --opcua URL"
            raise UserError(f"--opcua-signals: {problem}")
    shared = Clock.parse(clock) if clock else Clock(speed, time.time_ns() // SECOND * SECOND)

    async def run() -> None:
        served = [(name, signal) for name in histories for signal in chosen or signals]
        async with AsyncExitStack() as stack:
            outlets = []
            if mqtt:
                outlets.append(await stack.enter_async_context(mqtt_outlet(mqtt, topic, set(served if chosen else ()))))
                print(f"Publishing JSON objects on {topic}")
            if opcua:
                with at("--opcua"):
                    host, port = split_address(opcua.removeprefix("opc.tcp://").rstrip("/"))
                outlets.append(await stack.enter_async_context(opcua_outlet(host, port, served)))
                print(f"Serving nsu={NAMESPACE};s={{asset}}.SIGNAL")
            if shared.speed > 1:
                print(f"Run the daemon with --clock {shared}")
            start = shared.now() + int(wait * SECOND) * shared.speed
            tracks = [Track.of(name, history, start) for name, history in histories.items()]
            for track in tracks:
                print(f"{track.asset} starts at {format_time(histories[track.asset].start + track.shift)}", flush=True)
            await play(tracks, outlets, shared, start, repeat=repeat)
            await asyncio.sleep(1)  # for subscribers to fetch the last values

    set_up_logging(level=logging.WARNING)
    run_async(run())


def signals_of(plant: str, frame: pd.DataFrame) -> History:
    """A simulator's rows, without the truth that no plant would send."""
    units = simulator(plant).UNITS
    return read_history(frame[["time", *(name for name in units if name in frame)]])


def write_training_files(plant: str, folder: Path, seed: int = 0) -> list[Path]:
    """A simulator's history, and the shipped recipes that read it."""
    files = simulator(plant).training_files(seed)
    recipes = [
        each for each in sorted(RECIPES.glob("*.toml")) if any(f'"{name}"' in each.read_text() for name in files)
    ]
    paths = [folder / name for name in (*files, *(each.name for each in recipes))]
    if taken := next((path for path in paths if path.exists()), None):
        raise UserError(f"{taken} is there already; choose another folder")
    with at(folder):
        folder.mkdir(parents=True, exist_ok=True)
        for name, frame in files.items():
            if name.endswith(".csv"):
                frame.to_csv(folder / name, index=False)
            else:
                frame.to_parquet(folder / name)
        for recipe in recipes:
            shutil.copyfile(recipe, folder / recipe.name)
    return paths
