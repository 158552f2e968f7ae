"""The `swap` command, in this process."""

import pytest

from plantwatch.cli import main


def swap(*arguments):
    """The message of a refusal, or 0."""
    with pytest.raises(SystemExit) as exit:
        main(["swap", *map(str, arguments)])
    return exit.value.code
