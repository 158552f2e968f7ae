"""A table-top engine that leaves a recording, as the daemon does."""

import numpy as np

from plantwatch.config.daemon import Recording
from plantwatch.engine.log import Samples
from plantwatch.state.frames import Step
from plantwatch.state.journal import Journal, journal_files
from plantwatch_export.playing.recording import play_files
from tests.support.timeline import ns

DEFAULT = Recording()


class Recorded:
    """`with Recorded(folder, timeline) as made:`, and then `made.play(...)`. Times are in seconds."""

    def __init__(self, folder, line, limits=DEFAULT):
        self.line, self.journal = line, Journal(folder, limits)
        self.checkpoint(continues=False)

    def checkpoint(self, continues=True):
        self.journal.checkpoint(self.line.plan, self.line.engine, [], continues=continues)

    def play(self, seconds, until=None, status=0, **values):
        """Samples at these times, of each named signal on every asset. A value may be a function of the asset."""
        times, parts = ns(0) + np.round(np.asarray(seconds) * 1e9).astype(np.int64), []
        for (asset, name), channel in self.line.channel.items():
            if (value := values.get(name)) is not None:
                parts.append(Samples.of(channel, times, times, value(asset) if callable(value) else value, status))
        samples = Samples._make(map(np.concatenate, zip(*parts, strict=True))) if parts else None
        now = ns(seconds[-1] + 0.5 if until is None else until)
        if samples:
            self.line.engine.feed(samples)
        for _ in self.line.engine.run(now):
            pass
        self.journal.add(Step(now, Step.pack(samples)))

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.journal.close(60)


def play_recording(plan, state_dir):
    """The jobs and results of all of one daemon's samples."""
    return play_files(plan, journal_files(state_dir))
