"""List the Sparkplug metrics heard on a broker."""

import math
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from paho.mqtt.client import MQTTMessage

from plantwatch.connectors.sparkplug import spb
from plantwatch.connectors.sparkplug.columns import Columns


def find_metrics(message: MQTTMessage, notes: dict[str, None]) -> Iterator[tuple[dict[str, str], str]]:
    """The keys of a signal for each metric in a message, and its value. Adds to `notes` what the user should know."""
    with suppress(ValueError):
        _, group, kind, *rest = message.topic.split("/")
        if kind not in ("NBIRTH", "DBIRTH", "NDATA", "DDATA"):
            return
        notes['Lines with a metric need a source of kind = "sparkplug"'] = None
        found = list(_metrics(spb.metrics_of(message.payload)))
        values = _numbers([metric for _, metric in found])
        for (name, metric), value in zip(found, values, strict=True):
            own = name == "bdSeq" or name.startswith(("Node Control/", "Device Control/"))
            if not name:
                notes["Sparkplug metrics sent by alias are listed only if their birth is heard"] = None
            elif not own and (metric.is_null or not math.isnan(value)):
                unit = spb.unit_of(metric.properties)
                shown = f"{value:g}" + (f" {unit}" if unit else "")
                yield {"node": "/".join([group, *rest]), "metric": name}, shown


def _metrics(metrics: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for metric in metrics:
        if not metric.name or not metric.HasField("template_value"):
            yield metric.name and f"{prefix}{metric.name}", metric
        elif not metric.template_value.is_definition:
            yield from _metrics(metric.template_value.metrics, f"{prefix}{metric.name}/")


def _numbers(metrics: list[Any]) -> list[float]:
    columns = Columns([spb.Envelope(metrics=[each.SerializeToString() for each in metrics])])
    return list(columns.numbers(columns.filled("datatype")))
