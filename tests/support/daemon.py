"""The real daemon, in a process of its own."""

import mmap
import signal
import subprocess
import sys
import urllib.error
import urllib.request
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from tests.support import free_port, wait_for

# The daemon, after some lines of Python, on a clock that `step_clock` moves.
_RIGGED = """
import pathlib, sys, time
from plantwatch.cli import main
from plantwatch.values.clock import Clock
folder, now = pathlib.Path(sys.argv[1]).parent, Clock.now
Clock.now = lambda self: now(self) + int((folder / "step").read_text())
{}
main(["run", *sys.argv[1:]])
"""


def rigged(folder, config, lines="", step=0):
    """A daemon that first runs `lines`, which can see its `folder`, and whose clock starts `step` ns ahead."""
    step_clock(folder, step)
    return Daemon(folder, config, command=("-c", _RIGGED.format(lines)))


def step_clock(folder, step):
    (folder / "step.new").write_text(str(step))
    (folder / "step.new").replace(folder / "step")


class Daemon:
    """`with Daemon(folder, toml) as daemon:` writes the config, with an [http] table on a free port, and runs it."""

    def __init__(self, folder, config, *options, name="plant", command=("-m", "plantwatch", "run"), env=None):
        self.port, self.path, self._log = free_port(), folder / f"{name}.toml", folder / f"{name}.log"
        self._command, self._env = [sys.executable, *command, str(self.path), *map(str, options)], env
        self.write(config)

    def write(self, config):
        self.path.write_text(f'{config}\n[http]\nlisten = "127.0.0.1:{self.port}"\n')

    def start(self):
        def answers():
            assert self.process.poll() is None, self.log
            return self.get("/healthz")[0] == 200

        with self._log.open("ab") as log:
            self.process = subprocess.Popen(self._command, stdout=log, stderr=log, env=self._env)
        wait_for(answers, 90, "the daemon to start")
        return self

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        return self.process.wait(20)

    def __enter__(self):
        return self.start()

    def __exit__(self, *exception):
        self.stop(signal.SIGKILL)
        print(self.log)  # pytest shows it on a failure
        assert exception[0] or "Traceback" not in self.log

    @property
    def log(self):
        return self._log.read_text()

    def get(self, path):
        """The status and text of the answer; status 0 if there is none."""
        try:
            with urllib.request.urlopen(f"http://127.0.0.1:{self.port}{path}", timeout=20) as answer:
                return answer.status, answer.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode()
        except OSError:
            return 0, ""

    def usage(self):
        """Resident MB, threads and open descriptors."""
        folder = Path(f"/proc/{self.process.pid}")
        pages = int((folder / "statm").read_text().split()[1])
        return pages * mmap.PAGESIZE / 1e6, *(len(list((folder / each).iterdir())) for each in ("task", "fd"))

    def wait_ready(self):
        wait_for(lambda: self.get("/readyz")[0] == 200, what="every link to be up")

    def series(self, name, **labels):
        """The samples of a metric that have these labels."""
        samples = (
            each for family in text_string_to_metric_families(self.get("/metrics")[1]) for each in family.samples
        )
        return [each for each in samples if each.name == name and labels.items() <= each.labels.items()]

    def metric(self, name, **labels):
        """The value of the first such series, or None."""
        return next((each.value for each in self.series(name, **labels)), None)
