"""Lab results, from MQTT, a watched file or `plantwatch lab add`. All go to the store, and from there to the engine."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import tzinfo
from pathlib import Path
from typing import ClassVar
from zoneinfo import ZoneInfo

import paho.mqtt.client as paho

from plantwatch.config.bindings import Binding
from plantwatch.connectors.lab.file import LabFile, read_lab_file
from plantwatch.connectors.lab.follower import Follower
from plantwatch.connectors.lab.message import read_record, records
from plantwatch.connectors.link import Context
from plantwatch.connectors.mqtt.connection import Connection
from plantwatch.connectors.mqtt.handler import Handler, Malformed
from plantwatch.connectors.mqtt.settings import BrokerSourceSettings
from plantwatch.connectors.mqtt.topics import Filters, check_topic
from plantwatch.connectors.source import Inbox
from plantwatch.engine.log import LabResult
from plantwatch.engine.settings import Signal, for_asset
from plantwatch.state.lab import LabStore, Rule
from plantwatch.state.lab_edits import Said
from plantwatch.values.cells import Spelling
from plantwatch.values.errors import UserError, at
from plantwatch.values.times import NEVER, SECOND, Duration

log = logging.getLogger(__name__)

POLL = 0.25  # seconds between looks at the file and the store
MAX_UNSTORED = 100_000  # results that wait for the disk


class LabSettings(BrokerSourceSettings, frozen=True, kw_only=True):
    lab: ClassVar[bool] = True

    url: str = ""
    file: Path | None = None
    timezone: ZoneInfo | None = None
    day_first: bool | None = None
    lab_delay: Duration | None = None  # for replay, of a file without reported times

    def __post_init__(self) -> None:
        if self.url:
            super().__post_init__()
        if self.time != "source" or self.clock_offset:
            raise UserError('a lab result is known by its sample time, so "time" and "clock_offset" do not apply')
        if self.lab_delay is not None and self.lab_delay < 0:
            raise UserError("lab_delay cannot be negative")

    def default_lateness(self) -> int:
        return 0

    def check_signal(self, signal: Signal) -> None:
        if signal.topic is not None:
            if not self.url:
                raise UserError('"topic" needs a broker; give the lab source a "url"')
            check_topic("topic", signal.topic, wildcards=True)

    def create(self, bindings: Sequence[Binding], inbox: Inbox, context: Context) -> "LabSource":
        if self.url and not self.filters(bindings):
            raise UserError('has a "url", but none of its signals has a "topic"')
        return LabSource(self, bindings, inbox, context)

    def files(self, bindings: Sequence[Binding], path: Path | None = None) -> dict[Path, list[Binding]]:
        """The signals in each file; `{asset}` in the name gives each asset its own."""
        files = defaultdict(list)
        for each in bindings if path or self.file else ():
            files[Path(for_asset(str(path or self.file), each.asset))].append(each)
        return files

    def read_history(
        self, bindings: Sequence[Binding], path: Path | None, timezone: tzinfo | None, lab_delay: int | None
    ) -> LabFile:
        """For replay: the results in `path`, or else in the source's own file."""
        zone = self.timezone or timezone
        delay = self.lab_delay if lab_delay is None else lab_delay
        parts = [
            read_lab_file(file, wanted, timezone=zone, day_first=self.day_first, lab_delay=delay)
            for file, wanted in self.files(bindings, path).items()
        ]
        results = sorted((result for part in parts for result in part.results), key=lambda each: each.reported_time)
        return LabFile(results, [notice for part in parts for notice in part.notices])


class WatchedFile:
    def __init__(self, path: Path, bindings: list[Binding]) -> None:
        self.path, self.bindings = path, bindings
        self.problem = ""
        self.notices: list[str] = []
        self._glimpsed: object = None
        self._read: object = None
        self._due = NEVER  # the first result in it that is dated ahead

    def read_again(self) -> None:
        self._read = None

    def follow(
        self, keep: Callable[["WatchedFile", Said, int], None], day_first: bool | None, zone: ZoneInfo | None, now: int
    ) -> None:
        """Read the file once it has changed and come to rest, since programs do not save in one step."""
        with at(self.path):
            status = self.path.stat()
        last, self._glimpsed = self._glimpsed, (status.st_mtime_ns, status.st_size, status.st_ino)
        if last != self._glimpsed or (self._read == last and now < self._due):
            return
        self._read, self._due = last, now + 10 * SECOND  # when to try again, if this fails
        try:
            results, notices = read_lab_file(self.path, self.bindings, timezone=zone, day_first=day_first, live=True)
        except UserError:
            raise
        except BaseException as error:  # a panic of the workbook reader is no Exception, and would end the source
            raise UserError(f"{self.path}: cannot be read ({error!r}); save it again, or as CSV") from None
        known = [each for each in results if each.reported_time <= now]
        keep(self, {(r.asset, r.signal, r.sample_time): r.value for r in known}, now)
        if len(known) < len(results):
            notices.append(f"{self.path}: results that are dated ahead wait for their time; check the time zone")
        self._due = results[len(known)].reported_time if len(known) < len(results) else NEVER
        self.problem, self.notices = "", notices


class LabSource(Handler):
    def __init__(self, settings: LabSettings, bindings: Sequence[Binding], inbox: Inbox, context: Context) -> None:
        self._inbox, self._now, self._probe = inbox, context.clock.now, context.probe
        self._zone = settings.timezone or context.timezone
        self._spelling = Spelling(self._zone, settings.day_first)
        self._store = LabStore(context.state_dir, bindings)
        self._files = [WatchedFile(path, wanted) for path, wanted in settings.files(bindings).items()]
        self._listeners: dict[str, list[Binding]] = defaultdict(list)
        for each in bindings:
            if each.signal.topic:
                self._listeners[for_asset(each.signal.topic, each.asset)].append(each)
        self._filters = Filters(self._listeners)
        self._connection = None
        if settings.url:
            self._connection = Connection(settings, inbox, context, self, filters=self._listeners, persistent=True)
        self._unstored: list[tuple[LabResult, Rule]] = []
        self._unacknowledged: list[paho.MQTTMessage] = []
        self._wake = asyncio.Event()
        self._follower = Follower(self._store)
        self._said: set[str] = set()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            if self._connection:
                group.create_task(self._connection.run())
            while True:
                self._wake.clear()
                problems = await self._turn()
                to_say = {*problems, *(notice for file in self._files for notice in file.notices)}
                for text in to_say - self._said:
                    log.warning("%s: %s", self._inbox.name, text)
                    self._inbox.count("malformed")
                self._said = to_say
                if problems and (self._inbox.up or not self._connection):
                    self._inbox.up = False
                    self._inbox.detail = problems[0]
                elif not problems and (not self._connection or self._connection.up):
                    self._inbox.set_up()
                with suppress(TimeoutError):
                    async with asyncio.timeout(POLL):
                        await self._wake.wait()

    def on_message(self, message: paho.MQTTMessage) -> None:
        assert self._connection
        if len(self._unstored) + len(self._unacknowledged) >= MAX_UNSTORED:
            raise OSError("results come faster than they can be stored")
        bindings = [each for match in self._filters.matching(message.topic) for each in self._listeners[match]]
        try:
            found = records(bytes(message.payload))
        except UserError as error:
            raise Malformed(error) from None
        now = self._now()
        again = message.retain or message.dup
        for record in found:
            for each in read_record(record, bindings, self._spelling, now):
                if isinstance(each, UserError):
                    self._inbox.count("malformed", f"{message.topic[:200]!r}: {each}")
                    continue
                result, rule = each
                if again and rule == "always":  # a message that comes again must not undo a later correction
                    rule = "if_new"
                self._unstored.append((result, rule))
        self._unacknowledged.append(message)
        self._wake.set()

    async def _turn(self) -> list[str]:
        """Store what has come, and pass on what is new in the store. Returns what stands in the way."""
        for file in self._files:
            try:
                await asyncio.to_thread(file.follow, self._keep, self._spelling.day_first, self._zone, self._now())
            except UserError as error:
                file.problem = str(error)
        problems = [file.problem for file in self._files if file.problem]
        try:
            await self._store_messages()
            await self._send_reports()
        except UserError as error:
            problems.insert(0, str(error))
        return problems

    def _keep(self, file: WatchedFile, said: Said, now: int) -> None:
        if self._probe:  # it shows what the file holds, and leaves the store to the daemon
            self._unstored += [(LabResult(*sample, now, value), "always") for sample, value in said.items()]
        else:
            self._follower.catch_up()
            LabStore(self._store.path.parent, file.bindings).follow_file(str(file.path), said, now)

    async def _store_messages(self) -> None:
        results, messages = list(self._unstored), list(self._unacknowledged)
        if self._probe:
            self._inbox.labs += [result for result, _ in results]
        elif results:
            await asyncio.to_thread(self._follower.add, results, "mqtt")
        del self._unstored[: len(results)], self._unacknowledged[: len(messages)]
        for message in messages:
            assert self._connection
            self._connection.ack(message)

    async def _send_reports(self) -> None:
        follower = self._follower
        started = follower.started
        news = await asyncio.to_thread(follower.news, self._now())
        self._inbox.labs += news
        if started and news:
            self._inbox.count("results", n=len(news))
        if follower.replacements > self._inbox.counts["store_replaced"]:
            self._inbox.counts["store_replaced"] = follower.replacements
            for file in self._files:
                file.read_again()
