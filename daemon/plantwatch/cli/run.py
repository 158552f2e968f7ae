"""`plantwatch run`"""

import asyncio
import logging
import os
from pathlib import Path
from typing import Annotated

import typer

from plantwatch.config.shard import Shard
from plantwatch.runtime.logs import set_up_logging
from plantwatch.runtime.service import Service
from plantwatch.values.clock import Clock


def run_command(
    config: Annotated[Path, typer.Argument(help="The config file.")],
    shard: Annotated[str, typer.Option(metavar="I/N", help="Serve share I, from 0, of N shares of the assets.")] = "",
    listen: Annotated[str, typer.Option(metavar="HOST:PORT", help="Serve HTTP here, whatever the config says.")] = "",
    log_json: Annotated[bool, typer.Option("--log-json", help="Log one JSON object per line.")] = False,
    clock: Annotated[str, typer.Option(help="Share a simulator's faster clock, like 60x@2027-01-02T10:00:00Z.")] = "",
) -> None:
    """Run the daemon until it is interrupted. It reloads on SIGHUP, and when the config or a model changes."""
    set_up_logging(as_json=log_json)
    run(Service(config, Clock.parse(clock) if clock else Clock(), Shard.parse(shard) if shard else None, listen))


def run(service: Service) -> None:
    loop = asyncio.SelectorEventLoop()  # Windows's default loop cannot watch sockets
    try:
        loop.run_until_complete(service.run())
    except BaseException:
        loop.close()  # left to the interpreter's exit, it may find its sockets closed, and say so in a traceback
        raise
    logging.shutdown()
    os._exit(0)  # Python would wait for a model, or a connection attempt, that hangs
