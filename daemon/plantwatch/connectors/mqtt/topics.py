"""Topic names and filters."""

from collections.abc import Iterable

from paho.mqtt.matcher import MQTTMatcher

from plantwatch.values.errors import UserError

MAX_LENGTH = 1000  # characters; far below the protocol's limit, whatever `{asset}` stands for


def check_topic(key: str, topic: str, *, wildcards: bool) -> None:
    """A broker drops the whole connection over one bad topic, so it must not get that far."""
    if not topic or len(topic) > MAX_LENGTH or not topic.isprintable():
        raise UserError(f"{key} must be 1 to {MAX_LENGTH} printable characters")
    if topic.startswith(("$share/", "$queue/")):
        raise UserError(f'{key} "{topic}": a shared subscription would split the samples of a signal; use shards')
    if not wildcards and has_wildcard(topic):
        raise UserError(f'{key} "{topic}" may not hold + or #')
    *parents, last = topic.split("/")
    if "#" in parents or any(has_wildcard(level) and len(level) > 1 for level in (*parents, last)):
        raise UserError(f'{key} "{topic}": + must be a whole level, and # the whole last level')


def has_wildcard(topic: str) -> bool:
    return "+" in topic or "#" in topic


class Filters:
    def __init__(self, filters: Iterable[str]) -> None:
        self._matcher = MQTTMatcher()  # type: ignore[no-untyped-call]
        for each in filters:
            self._matcher[each] = each

    def matching(self, topic: str) -> list[str]:
        return list(self._matcher.iter_match(topic))  # type: ignore[no-untyped-call]
