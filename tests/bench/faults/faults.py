"""Each fault happens, lasts a while, and is put right."""

import asyncio
import json
import resource
import signal
from contextlib import asynccontextmanager, suppress

from plantwatch.values.times import HOUR, SECOND
from tests.bench.faults.checks import time_of


async def a_while(rig, least=0.3, most=3):
    await asyncio.sleep(rig.random.uniform(least, most))


async def metric(rig, name, test):
    """Wait until the metric passes the test, and return it."""
    async with asyncio.timeout(40):
        while (value := await asyncio.to_thread(rig.daemon.metric, f"plantwatch_{name}")) is None or not test(value):
            await asyncio.sleep(0.2)
    return value


@asynccontextmanager
async def counted(rig, name):
    before = await metric(rig, name, lambda _: True)
    yield
    await metric(rig, name, lambda value: value > before)


@asynccontextmanager
async def killed(rig):
    await asyncio.to_thread(rig.daemon.stop, signal.SIGKILL)
    await asyncio.to_thread(rig.heard.sync)
    rig.kills.append(
        max(time_of(json.loads(each.payload)) for each in rig.heard.messages[-30:] if each.payload[:1] == b"{")
    )
    yield
    await asyncio.to_thread(rig.daemon.start)


@asynccontextmanager
async def broker_away(rig):
    rig.broker.stop()
    yield
    await asyncio.to_thread(rig.broker.start)


@asynccontextmanager
async def disk_full(rig):
    """Without a disk of its own, the daemon is allowed no file over 64 bytes."""
    filler = rig.folder / "state" / "filler"
    async with counted(rig, "state_errors_total"):
        if rig.own_disk:
            with suppress(OSError):
                filler.write_bytes(bytes(20 << 20))
        else:
            resource.prlimit(rig.daemon.process.pid, resource.RLIMIT_FSIZE, (64, resource.RLIM_INFINITY))
    yield
    filler.unlink(missing_ok=True)
    resource.prlimit(rig.daemon.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)


@asynccontextmanager
async def host_ahead(rig):
    """Only the daemon's clock is wrong, so samples look older than they are."""
    start, step = rig.host_now(), rig.random.randint(2, 5) * SECOND
    rig.step_clocks(0, step)
    yield
    rig.skews.append((start, rig.host_now(), step))
    rig.step_clocks(0, -step)


async def reloaded(rig):
    async with counted(rig, "reloads_total"):
        rig.daemon.process.send_signal(signal.SIGHUP)


async def refused(rig, path, data):
    whole = path.read_bytes()
    path.write_bytes(data)
    rig.daemon.process.send_signal(signal.SIGHUP)
    await metric(rig, "reload_ok", lambda ok: not ok)
    await a_while(rig, most=1)
    path.write_bytes(whole)
    await reloaded(rig)


async def stalled(rig, proxy):
    proxy.flowing.clear()
    await a_while(rig, 1, 4)
    proxy.flowing.set()


async def calm(rig):
    """No fault."""
    await asyncio.sleep(2)


async def kill(rig):
    async with killed(rig):
        pass


async def kill_in_broker_outage(rig):
    async with broker_away(rig):
        await a_while(rig, 2.5)
        await kill(rig)


async def kill_on_full_disk(rig):
    async with disk_full(rig):
        await a_while(rig)
        await kill(rig)


async def kill_between_clock_steps(rig):
    async with host_ahead(rig):
        await a_while(rig, 1, 2)
        await (death := killed(rig)).__aenter__()
    await death.__aexit__(None, None, None)


async def restart(rig):
    assert await asyncio.to_thread(rig.daemon.stop) == 0
    await asyncio.to_thread(rig.daemon.start)


async def pause(rig):
    rig.daemon.process.send_signal(signal.SIGSTOP)
    await a_while(rig, 3.5, 5)
    rig.daemon.process.send_signal(signal.SIGCONT)


async def broker_restart(rig):
    async with broker_away(rig):
        await a_while(rig)


async def broker_stall(rig):
    await stalled(rig, rig.tap)


async def sink_edit_in_broker_stall(rig):
    rig.tap.flowing.clear()
    await a_while(rig, most=0.8)
    rig.sink_timeout = 5 - rig.sink_timeout
    rig.daemon.write(rig.config)
    await reloaded(rig)
    await stalled(rig, rig.tap)


async def server_restart(rig):
    rig.serving = False
    await rig.dcs.stop()
    await a_while(rig, most=2)
    await rig.dcs.start(rig.nodes)
    for asset, value in rig.nodes.items():  # it may have changed during the start
        await rig.dcs.server.get_node(rig.dcs.node(asset)).write_value(value)
    rig.serving = True


async def server_stall(rig):
    await stalled(rig, rig.proxy)


async def clock_forward(rig):
    rig.step_clocks(HOUR, HOUR)


async def clock_back(rig):
    step = rig.random.randint(1, 3) * SECOND
    rig.step_clocks(-step, -step)


async def clock_wrong(rig):
    async with host_ahead(rig):
        await a_while(rig, most=1.5)


async def full_disk(rig):
    async with disk_full(rig):
        await a_while(rig, most=1.5)


async def full_disk_in_broker_outage(rig):
    async with disk_full(rig):
        await broker_restart(rig)


async def broken_config(rig):
    await refused(rig, rig.daemon.path, rig.random.choice([b"[[", b"", b"\xff", b"typo = 1\n" + rig.config.encode()]))


async def broken_model(rig):
    path = rig.folder / "mqtt.onnx"
    await refused(rig, path, path.read_bytes()[: rig.random.randrange(path.stat().st_size // 2)])


async def new_model(rig):
    rig.write_model("opcua", rig.random.choice([1, 2, 4]))
    await reloaded(rig)


ENDING = [kill, kill_in_broker_outage, kill_on_full_disk, kill_between_clock_steps, restart]  # these end the process
LINKS = [broker_restart, broker_stall, sink_edit_in_broker_stall, server_restart, server_stall]
HOST = [pause, clock_forward, clock_back, clock_wrong, full_disk, full_disk_in_broker_outage]
RELOADS = [broken_config, broken_model, new_model]
