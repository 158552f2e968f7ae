"""CPU time, within this process."""

import time
from contextlib import redirect_stderr, redirect_stdout
from io import StringIO

from plantwatch.cli import main
from plantwatch_export.compare.command import NOT_SAFE


def cpu(function, *arguments, rounds=2, **options):
    """Seconds, the least of some rounds."""
    seconds = []
    for _ in range(rounds):
        start = time.process_time()
        function(*arguments, **options)
        seconds.append(time.process_time() - start)
    return min(seconds)


def command(*arguments):
    """As a user types it, but without the start of Python and the imports, which would flatter every ratio."""
    try:
        with redirect_stdout(StringIO()), redirect_stderr(StringIO()):
            main(list(map(str, arguments)))
    except SystemExit as end:
        if end.code not in (None, 0, NOT_SAFE):
            raise
