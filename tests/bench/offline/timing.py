"""CPU time, within this process."""

import time
from contextlib import redirect_stderr, redirect_stdout
from io import StringIO

from plantwatch.cli import load_command


def cpu(function, *arguments, rounds=2, **options):
    """Seconds, the least of some rounds."""
    seconds = []
    for _ in range(rounds):
        start = time.process_time()
        function(*arguments, **options)
        seconds.append(time.process_time() - start)
    return min(seconds)


def command(name, *arguments):
    """As a user types it, but without the start of Python and the imports."""
    with redirect_stdout(StringIO()), redirect_stderr(StringIO()):
        load_command(name)(list(map(str, arguments)), standalone_mode=False)
