"""What happens around a running daemon: its folder is deleted, and its port is crowded."""

import asyncio
import resource
import shutil
import signal
import socket
from contextlib import ExitStack

import pytest
from aiohttp import web

from plantwatch.state.journal import journal_files
from plantwatch.state.lock import locked
from plantwatch.values.errors import UserError
from plantwatch.web.listener import Listener
from tests.support import free_port, plantwatch, wait_for
from tests.support.daemon import Daemon

CONFIG = """
sources.lab = { kind = "lab" }
[[assets]]
names = ["x"]
signals.carbon = { source = "lab", unit = "%", max_age = "never" }
monitors.loss = { calculator = "carbon_loss", period = "200ms", parameters = { coal_ash = 20, heating_value = 20000 } }
"""


def test_a_state_folder_that_is_deleted_or_restored_is_made_again(tmp_path):
    state = tmp_path / "state"
    with Daemon(tmp_path, CONFIG) as daemon:
        wait_for(lambda: journal_files(state))
        shutil.copytree(state, tmp_path / "backup")
        plantwatch("lab", "add", daemon.path, "carbon", "1.25", "--time", "2026-03-02T07:00Z")
        wait_for(lambda: daemon.metric("plantwatch_monitor_quality", quality="good"))
        state.rename(tmp_path / "gone")
        wait_for(lambda: "is locked again" in daemon.log and journal_files(state) and (state / "lab.sqlite").exists())
        assert daemon.metric("plantwatch_state_errors_total") == 1
        assert state.stat().st_mode & 0o077 == 0
        with pytest.raises(UserError, match="another plantwatch"), locked(state):
            pass

        shutil.copytree(tmp_path / "backup", state, dirs_exist_ok=True)
        wait_for(lambda: daemon.metric("plantwatch_state_errors_total") == 2 and len(journal_files(state)) == 2)
        daemon.stop(signal.SIGKILL)
        daemon.start()
        wait_for(lambda: daemon.metric("plantwatch_monitor_quality", quality="good"))


def test_idle_connections_leave_descriptors_for_the_rest(tmp_path):
    with Daemon(tmp_path, CONFIG) as daemon, ExitStack() as sockets:
        resource.prlimit(daemon.process.pid, resource.RLIMIT_NOFILE, (600, 600))
        for _ in range(700):
            sockets.enter_context(socket.create_connection(("127.0.0.1", daemon.port), 20))
        assert daemon.get("/healthz") == (200, "ok\n")
        wait_for(lambda: daemon.usage()[2] < 160)


async def test_a_connection_that_never_finishes_its_request_is_closed(monkeypatch):
    monkeypatch.setattr("plantwatch.web.listener.IDLE_SECONDS", 0.1)
    port = free_port()
    async with Listener().listening(web.Server(asyncio.sleep), "127.0.0.1", port), asyncio.timeout(10):
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        writer.write(b"GET / HTTP/1.1\r\n")
        assert await reader.read() == b""
        writer.close()
