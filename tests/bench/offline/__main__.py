"""python -m tests.bench.offline [floors | growth] [ROW ...]

Every figure is a ratio of CPU times from one run. One that is over its target has a star. A row is named as the
function that makes it, like `soft_sensor`.
"""

import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

MOST_TIMES_THE_FLOOR = 4
MOST_GROWTH = 12


def shown(ratio, most):
    return f"{ratio:.1f}{'*' * (round(ratio, 1) > most)}"


def is_wanted(make):
    rows = set(sys.argv[1:]) - {"floors", "growth"}
    return not rows or make.__name__ in rows


def floors():
    from tests.bench.offline.floors import HEADER, ratios
    from tests.bench.offline.plants import PLANTS

    print(f"Times reading, bare onnxruntime and writing; at most {MOST_TIMES_THE_FLOOR}")
    print(f"{'':30}{'us a result':>12}", *(f"{each:>19}" for each in HEADER))
    for make in filter(is_wanted, PLANTS):
        with TemporaryDirectory() as folder:
            found, microseconds = ratios(make(Path(folder)), Path(folder))
        cells = (f"{shown(each, MOST_TIMES_THE_FLOOR):>19}" for each in found)
        print(f"{make.__name__.replace('_', ' '):30}{microseconds:12.1f}", *cells, flush=True)


def growth():
    from tests.bench.offline.growth import CASES
    from tests.bench.offline.timing import cpu

    print(f"\nTen times the input; at most {MOST_GROWTH} times the CPU")
    print(f"{'':16}{'from':>16}{'seconds':>10}{'then':>10}{'times':>8}")
    for make, what, count, rest in (case for case in CASES if is_wanted(case[0])):
        with TemporaryDirectory() as small, TemporaryDirectory() as large:
            before = cpu(make(Path(small), **{what: count}, **rest))
            after = cpu(make(Path(large), **{what: 10 * count}, **rest), rounds=2 if before < 0.2 else 1)
        name, ratio = make.__name__.replace("_", " "), shown(after / before, MOST_GROWTH)
        print(f"{name:16}{f'{count:,} {what}':>16}{before:10.2f}{after:10.2f}{ratio:>8}", flush=True)


if __name__ == "__main__":
    os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"  # before numpy is imported
    named = [part for part in (floors, growth) if part.__name__ in sys.argv]
    for part in named or (floors, growth):
        part()
