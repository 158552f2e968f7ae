"""Put the daemon through faults, one after another, and see that it recovers from each."""

import asyncio
import json
import time

from plantwatch.values.times import format_time
from tests.bench.faults.checks import CHECKS, time_of
from tests.bench.faults.rig import ASSETS, MONITORS, Rig
from tests.support import until

RECOVERY_SECONDS = 45


async def recovered(rig):
    """Wait for every link to be up, and for a good result of every monitor on a tick that is yet to come."""
    since, seen = rig.host_now(), len(rig.delivered)
    waiting = {f"plantwatch/{asset}/{monitor}" for asset in ASSETS for monitor in MONITORS}
    deadline = time.monotonic() + RECOVERY_SECONDS
    while waiting:
        assert time.monotonic() < deadline, f"no good result on {waiting}\n{rig.daemon.log[-3000:]}"
        await asyncio.sleep(0.1)
        for topic, payload in rig.delivered[seen : (seen := len(rig.delivered))]:
            if (result := json.loads(payload))["quality"] == "good" and time_of(result) > since:
                waiting.discard(topic)


async def run(folder, seed, schedule, checks=CHECKS):
    """`schedule(random)` gives the faults. Returns the rig, and by name what each check found."""
    async with Rig(folder, seed).running() as rig:
        await recovered(rig)
        for fault in schedule(rig.random):
            started, began = time.monotonic(), format_time(rig.host_now())
            try:
                await fault(rig)
                ended = time.monotonic()
                await recovered(rig)
            except (AssertionError, TimeoutError) as error:  # what the run has found so far still counts
                rig.unrecovered.append(f"{began} {fault.__name__}: {error!r}")
                break
            rig.usage.append((rig.daemon.process.pid, *rig.daemon.usage()))
            print(f"{began} {fault.__name__}: {ended - started:.1f} s, good {time.monotonic() - ended:.1f} s later")
        acknowledged = len(rig.labs)
        await until(lambda: len(rig.labs) > acknowledged, what="one more lab result")
        async with asyncio.timeout(RECOVERY_SECONDS):
            while any(each.value for each in await asyncio.to_thread(rig.daemon.series, "plantwatch_link_backlog")):
                await asyncio.sleep(0.2)
        assert await asyncio.to_thread(rig.daemon.stop) == 0
        await asyncio.to_thread(rig.heard.sync)
        return rig, {check.__name__: check(rig) for check in checks}
