"""Users' names inside PromQL, where they must stay text."""

import hashlib
import json
import re
from collections.abc import Iterable, Sequence

from plantwatch.engine.quality import FIRST_BAD, Reason
from plantwatch.engine.task import Batch

JOB = "plantwatch"
# A stopped machine is in neither, and a monitor that is filling its window will see soon.
NO_RESULT = [str(each.text) for each in Reason if each >= FIRST_BAD and each != Reason.NOT_APPLICABLE]
BLIND = [each for each in NO_RESULT if each != Reason.WARMING_UP.text]


def quote(text: str) -> str:
    """A Go string in which Grafana finds neither `$name` nor `[[name]]` to replace."""
    return json.dumps(text, ensure_ascii=False).replace("$", r"\x24").replace("[", r"\x5b")


def any_of(names: Iterable[str]) -> str:
    return quote("|".join(map(re.escape, names)))


def select(metric: str, *matchers: str, **labels: str | Sequence[str]) -> str:
    """A label may be given one value or several."""
    tests = [
        f"{key}={quote(each)}" if isinstance(each, str) else f"{key}=~{any_of(each)}" for key, each in labels.items()
    ]
    return f"{metric}{{{', '.join([*tests, *matchers])}}}"


def scope(some: Sequence[Batch], batches: Sequence[Batch]) -> dict[str, str | Sequence[str]]:
    """The labels that pick out some batches of one name. Assets are listed only where others share that name."""
    name = some[0].name
    if len(some) == sum(batch.name == name for batch in batches):
        return {"monitor": name}
    return {"monitor": name, "asset": [asset for batch in some for asset in batch.assets]}


def fingerprint(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]
