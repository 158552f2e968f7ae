"""Logs that are quiet in normal running and cannot flood in trouble."""

import logging
import time

import msgspec

from plantwatch.values.times import format_time

BURST, WINDOW_SECONDS = 10, 60


class _Limit(logging.Filter):
    """At most a burst of one kind of message about one thing per window; the next says how many were left out."""

    def __init__(self) -> None:
        super().__init__()
        self._seen: dict[tuple[str, int, str], tuple[float, int]] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        about = record.args[0] if isinstance(record.args, tuple) and len(record.args) > 1 else ""
        key = (record.pathname, record.lineno, str(about)[:100])
        now = time.monotonic()
        if len(self._seen) > 1000:
            self._seen.clear()
        since, count = self._seen.get(key, (now, 0))
        if now > since + WINDOW_SECONDS:
            if count > BURST:
                record.msg = f"{record.msg} ({count - BURST} like this were left out)"
            since, count = now, 0
        self._seen[key] = since, count + 1
        return count < BURST


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {"time": format_time(int(record.created * 1e9)), "level": record.levelname.lower()}
        return msgspec.json.encode(line | {"message": super().format(record)}).decode()


def set_up_logging(*, as_json: bool = False, level: int = logging.INFO) -> None:
    logging.raiseExceptions = False  # a log on a full disk loses its line, and gets no traceback for it
    handler = logging.StreamHandler()
    handler.addFilter(_Limit())
    handler.setFormatter(_Json() if as_json else logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    logging.basicConfig(level=logging.ERROR, handlers=[handler], force=True)
    logging.getLogger("plantwatch").setLevel(level)
    logging.getLogger("asyncua").setLevel(logging.CRITICAL)  # our links report its troubles, with the remedy
