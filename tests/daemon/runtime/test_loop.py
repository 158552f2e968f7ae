import asyncio
from pathlib import Path

from plantwatch.runtime.loop import run_async

ROOT = Path(__file__).parents[3]


def test_the_loop_can_watch_sockets_whatever_the_platforms_default(monkeypatch):
    async def running():
        return asyncio.get_running_loop()

    monkeypatch.setattr(asyncio.events, "new_event_loop", asyncio.BaseEventLoop)
    assert isinstance(run_async(running()), asyncio.SelectorEventLoop)


def test_no_command_takes_the_default_loop():
    files = [path for package in ("daemon", "export", "sims") for path in (ROOT / package).rglob("*.py")]
    assert files and not [path for path in files if "asyncio.run(" in path.read_text()]
