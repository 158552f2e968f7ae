"""Manifests of older bundle formats, converted as they are read."""

from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

_CAUTION = 30  # as training would choose it


def upgrade(table: dict[str, Any]) -> dict[str, Any]:
    """The decoded JSON of a manifest, as the present format would hold it."""
    if table.get("format", 1) == 1 and table.get("task") == "classify":
        table = _state_scores(table)
    if table.get("format", 1) == 1 and (heads := table.get("details", {}).get("heads")):
        table = table | {"details": table["details"] | {"heads": [_upgrade_head(head) for head in heads]}}
    return table


def _upgrade_head(head: dict[str, Any]) -> dict[str, Any]:
    """Format 1 had no `caution`, but barred the labels that `departs` marks while the window was near normal.

    It also judged a leap by the largest step of any label.
    """
    envelope = head.get("envelope")
    if not envelope:
        return head
    step = np.max([each["step"] for each in envelope], axis=0).tolist()
    normal = [label for label, each in zip(head["labels"], envelope, strict=True) if each["normal"]]
    guarded = normal and head.get("hold") and any(each["departs"] for each in envelope)
    envelope = [each if each["normal"] and guarded else each | {"step": step} for each in envelope]
    return head | {"envelope": envelope, "normal": normal, "caution": _CAUTION if guarded else 1}


def _state_scores(table: dict[str, Any]) -> dict[str, Any]:
    """Format 1 did not say what a wrapped classifier's scores are, so its self-test has to show it."""
    details, labels = table.get("details", {}), table.get("labels")
    outputs = (table.get("example") or {}).get("outputs")
    if details.get("heads") or not labels or not outputs:
        return table
    stored = msgspec.convert(next(iter(outputs.values())), bytes)
    if _are_probabilities(np.frombuffer(stored, "<f4").reshape(-1, len(labels))):
        return table
    return table | {"details": details | {"scores": "logits"}}


def _are_probabilities(scores: NDArray[Any]) -> bool:
    """`scores: [n, labels]`. Rounding may leave a probability a little below zero."""
    return bool((scores >= -1e-4).all() and np.allclose(scores.sum(1), 1, atol=0.01))
