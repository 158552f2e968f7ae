import argparse
import asyncio
import logging
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from tests.bench.faults import faults
from tests.bench.faults.checks import differences_from_replay, usage
from tests.bench.faults.run import run


def main():
    parser = argparse.ArgumentParser(description="Run the real daemon through seeded faults, and check its results.")
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--faults", type=int, default=300, help="the least number; the run goes on until it is reached")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--only", nargs="+", metavar="FAULT", help="run just these, once each, in this order")
    options, done, started = parser.parse_args(), Counter(), time.monotonic()

    def shuffled(random):
        """The second half spares the process, so that a leak has time to show."""
        deck = []
        while (share := min((time.monotonic() - started) / 60 / options.minutes, done.total() / options.faults)) < 1:
            if not deck:
                deck = faults.ENDING + faults.LINKS + faults.HOST + faults.STATE + faults.EDITS + 2 * faults.RELOADS
                deck += faults.HISTORY
                random.shuffle(deck)
            if (fault := deck.pop()) not in faults.ENDING or share < 0.5:
                yield fault

    def schedule(random):
        for fault in [getattr(faults, name) for name in options.only] if options.only else shuffled(random):
            done[fault.__name__] += 1
            yield fault

    logging.getLogger("asyncua").setLevel(logging.ERROR)
    folder = Path(tempfile.mkdtemp(prefix="plantwatch-faults-"))
    print(f"The daemon's log is in {folder}")
    rig, found = asyncio.run(run(folder, options.seed, schedule))
    print(f"\n{done.total()} faults in {(time.monotonic() - started) / 60:.1f} minutes: {dict(sorted(done.items()))}")
    print("Use, early and late in the last process's {} faults: {}".format(*usage(rig)))
    if not options.only:
        (folder := folder / "calm").mkdir()
        found |= asyncio.run(run(folder, options.seed, lambda _: [faults.calm] * 20, [differences_from_replay]))[1]
    for name, (count, wrong) in found.items():
        print(f"{name}: {len(wrong)} of {count:,}", *wrong[:200], sep="\n    ")
    sys.exit(any(wrong or not count for count, wrong in found.values()))


main()
