"""Tell the rows that somebody took out of a lab file from those that the file has only moved on from."""

from collections import Counter
from collections.abc import Iterable, Mapping

Key = tuple[str, str, int]  # asset, signal, sample time
Said = Mapping[Key, float | None]  # by a file; None withdraws


def deleted(before: Said, said: Said) -> list[Key]:
    """A file that rolls on, starts afresh or holds only each test's latest result drops its oldest results."""
    gone = [each for each in before if each not in said]
    if not gone:
        return []
    new = [each for each in said if each not in before]
    oldest_left = _oldest(each for each in said if each in before)
    oldest_of_all = min(oldest_left.values(), default=None)
    renewed = {each[:2] for each in new}
    counts = Counter(each[:2] for each in gone)
    new_times = {(each[2], said[each]) for each in new}
    new_values = {(each[:2], said[each]): each[2] for each in sorted(new, reverse=True)}

    def was_deleted(key: Key) -> bool:
        signal, time, value = key[:2], key[2], before[key]
        moved = (time, value) in new_times  # to another asset or signal
        redated = new_values.get((signal, value), time) < time
        if moved or redated or oldest_left.get(signal, time) < time:
            return True
        if signal in renewed or oldest_of_all is None:
            return False
        if signal not in oldest_left and counts[signal] > 1:  # its column has gone, which withdraws nothing
            return False
        return oldest_of_all < time or (oldest_of_all == time and not new)

    return list(filter(was_deleted, gone))


def _oldest(keys: Iterable[Key]) -> dict[tuple[str, str], int]:
    """By asset and signal."""
    return {each[:2]: each[2] for each in sorted(keys, reverse=True)}
