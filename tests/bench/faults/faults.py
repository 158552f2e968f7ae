"""Each fault happens, lasts a while, and is put right."""

import asyncio
import json
import resource
import shutil
import signal
import sqlite3
from contextlib import asynccontextmanager, closing, contextmanager, suppress

import pandas as pd

from plantwatch.values.times import HOUR, SECOND, format_time
from plantwatch_export.history import ReadOptions
from plantwatch_export.playing.playback import Playback
from plantwatch_export.seed import live
from tests.bench.faults.checks import time_of
from tests.bench.faults.quiet import SENTINEL
from tests.bench.faults.rig import ASSETS, LONG_WINDOW, OTHER_SENSOR, PERIOD, is_result
from tests.support import plantwatch, until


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
        max(time_of(json.loads(each.payload)) for each in rig.heard.messages[-100:] if is_result(each.payload))
    )
    yield
    await asyncio.to_thread(rig.daemon.start)


@asynccontextmanager
async def broker_away(rig):
    rig.broker.stop()
    try:
        yield
    finally:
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


@contextmanager
def field_still(rig):
    """No later change covers up one that was missed."""
    rig.field.still = True
    yield
    rig.field.still = False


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


async def whole_again(rig, monitor):
    """Wait for good results of a long window that reaches back to before now, which it cannot have by waiting."""
    since = rig.host_now()

    def good():
        results = (json.loads(each.payload) for each in rig.heard.messages[-100:] if each.topic.endswith(monitor))
        return [time_of(each) for each in results if each["quality"] == "good" and time_of(each) > since]

    await until(good, what=f"a good result of {monitor}")
    return min(good()) < since + (LONG_WINDOW - 10) * PERIOD


@asynccontextmanager
async def repaired(rig, monitor):
    """The window is whole before the fault, and is so again sooner than its gap could pass through it."""
    await whole_again(rig, monitor)
    yield
    assert await whole_again(rig, monitor), f"{monitor} was not repaired"


@asynccontextmanager
async def restless(rig):
    rig.restless = True
    await asyncio.sleep(3.2)  # a pause may just have begun
    yield
    rig.restless = False


async def gateway_away(rig):
    """Gives the messages that it has stored."""
    rig.stored = []
    await a_while(rig, 3, 6)
    stored, rig.stored = rig.stored, None
    return stored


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
    await rig.store_history()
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


async def broker_and_publisher_die(rig):
    """The broker comes back first, with the retained value and "online", and no last will was sent."""
    with field_still(rig):
        await asyncio.sleep(1.2)  # until it has saved them
        rig.field_broker.stop()
        await asyncio.to_thread(rig.field.stop)
        rig.field.change()
        await asyncio.to_thread(rig.field_broker.start)
        await a_while(rig, 5.5, 6.5)
        rig.field.start()


async def stall_under_load(rig):
    """The broker's queue overflows, and the change is among what it drops."""
    with field_still(rig):
        flood = asyncio.create_task(rig.field.flood())
        rig.field_proxy.flowing.clear()
        await a_while(rig, 2.5, 4)
        rig.field.change()
        await asyncio.sleep(0.2)
        flood.cancel()
        rig.field_proxy.flowing.set()
        await asyncio.sleep(5)


async def new_source(rig):
    for rig.source, added in ("other", OTHER_SENSOR), ("broker", 0):
        rig.sensor.begin(added)
        rig.daemon.write(rig.config)
        await reloaded(rig)
        rig.sensor.settle()
        await a_while(rig, 1, 1.5)


async def new_limits(rig):
    """The config comes to rule out the value that a signal holds."""
    with field_still(rig):
        rig.field.change(SENTINEL)
        await asyncio.sleep(1)
        loose, rig.limits = rig.limits, rig.random.choice([f"sentinels = [{SENTINEL}]", "range = [0, 1e7]"])
        rig.daemon.write(rig.config)
        await reloaded(rig)
        start = rig.published_until()
        await asyncio.sleep(1.5)
        rig.sentinel_known.append((start, rig.host_now() - SECOND))
    rig.field.change()
    rig.limits = loose
    rig.daemon.write(rig.config)
    await reloaded(rig)


async def state_deleted(rig):
    state = rig.folder / "state"
    installation = (state / "installation").read_bytes()
    shutil.rmtree(state, ignore_errors=True)  # a mount point stays
    await until(lambda: all(any(state.glob(name)) for name in ("lock", "lab.sqlite", "journal/*.log", "installation")))
    assert (state / "installation").read_bytes() == installation


async def state_deleted_in_broker_outage(rig):
    """What waited in the outbox, and what the folder holds anew, must outlast a kill."""
    async with broker_away(rig):
        await a_while(rig, 2.5)
        await state_deleted(rig)
        await a_while(rig, 1, 2)
        await kill(rig)


async def lab_store_restored(rig):
    store, backup = rig.folder / "state" / "lab.sqlite", rig.folder / "backup.sqlite"
    with closing(sqlite3.connect(store)) as old, closing(sqlite3.connect(backup)) as new:
        old.backup(new)
    rig.sheet.add()
    rig.sheet.save()
    await a_while(rig, 2)
    shutil.copy(backup, store)
    rig.sheet.add()
    rig.sheet.save()
    await asyncio.sleep(1)


async def journal_restored(rig):
    """The daemon starts from a backup that holds values which have changed since."""
    journal, backup = rig.folder / "state" / "journal", rig.folder / "backup"
    shutil.rmtree(backup, ignore_errors=True)
    with suppress(shutil.Error):  # a file was pruned meanwhile
        shutil.copytree(journal, backup)
    rig.field.change()
    await lab_file_edited(rig)
    assert await asyncio.to_thread(rig.daemon.stop) == 0
    shutil.rmtree(journal)
    shutil.copytree(backup, journal)
    await asyncio.to_thread(rig.daemon.start)


async def lab_file_edited(rig):
    """A result is added; then it is corrected, deleted, or left as the only one in the file."""
    sheet = rig.sheet
    sheet.add()
    sheet.save()
    await a_while(rig, 1, 1.5)
    newest = max(sheet.rows)
    match rig.random.choice(["corrected", "deleted", "alone"]):
        case "corrected":
            sheet.enter(newest, sheet.fresh())
        case "deleted":
            del sheet.rows[newest], sheet.standing[newest]
        case "alone":
            sheet.rows = {newest: sheet.rows[newest]}
    sheet.save()
    await asyncio.sleep(1.5)


async def lab_file_cut_after_correction(rig):
    """A result is corrected by command, and then the file lacks its row for a while."""
    sheet = rig.sheet
    sheet.add()
    sheet.save()
    await asyncio.sleep(1)
    newest = max(sheet.rows)
    sheet.standing[newest] = value = sheet.fresh()
    sheet.truth.begin(value)
    for asset, base in ASSETS.items():
        options = "--time", format_time(newest), "--asset", asset
        await asyncio.to_thread(plantwatch, "lab", "add", rig.daemon.path, "f", base + value, *options)
    sheet.save({time: each for time, each in sheet.rows.items() if time != newest})
    await a_while(rig, 1, 2)
    sheet.save()
    await asyncio.sleep(1)


async def store_and_forward(rig):
    """The backlog comes before the live samples or among them, oldest first or newest first."""
    async with repaired(rig, "long_mqtt"):
        stored, pause = await gateway_away(rig), rig.random.choice([0, 0.02])
        for payload in stored[:: rig.random.choice([1, -1])]:
            rig.gateway.publish("plant/a", payload)
            if pause:
                await asyncio.sleep(pause)


async def seeded_while_running(rig):
    async with repaired(rig, "long_mqtt"):
        frame = pd.DataFrame(map(json.loads, await gateway_away(rig))).rename(columns={"x": "x.a", "y": "y.a"})
        frame = frame.assign(time=pd.to_datetime(frame.time, utc=True))
        frame = frame.assign(**{f"{asset}.{name}": -9999.0 for asset in ASSETS for name in "bdef"})
        await asyncio.sleep(1)

        def seed():
            plan, tags = Playback(rig.daemon.path, frame, ReadOptions(), lab_delay=0).samples()
            own = {key: tag for key, tag in tags.items() if key[1] == "a"}
            return live.hand_over(rig.folder / "state", plan, live.history_for(plan, own, rig.host_now()))

        assert await asyncio.to_thread(seed)


async def history_after_stall(rig):
    """The server goes on, and keeps what we cannot hear."""
    async with restless(rig), repaired(rig, "long_opcua"):
        rig.proxy.flowing.clear()
        await a_while(rig, 5, 7)
        rig.proxy.flowing.set()


async def history_after_kill(rig):
    async with restless(rig), repaired(rig, "long_opcua"), killed(rig):
        await a_while(rig, 2, 4)


ENDING = [kill, kill_in_broker_outage, kill_on_full_disk, kill_between_clock_steps, restart]  # these end the process
ENDING += [journal_restored, history_after_kill, state_deleted_in_broker_outage]
LINKS = [broker_restart, broker_stall, sink_edit_in_broker_stall, server_restart, server_stall]
LINKS += [broker_and_publisher_die, stall_under_load]
STATE = [state_deleted, lab_store_restored, lab_file_edited, lab_file_cut_after_correction]
HISTORY = [store_and_forward, seeded_while_running, history_after_stall]
EDITS = [new_source, new_limits]
HOST = [pause, clock_forward, clock_back, clock_wrong, full_disk, full_disk_in_broker_outage]
RELOADS = [broken_config, broken_model, new_model]
