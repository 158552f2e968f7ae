"""One link to a broker: paho, driven from the event loop, with a new client for every try."""

import asyncio
import random
from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from time import monotonic, time
from typing import Any, cast

import paho.mqtt.client as paho
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

from plantwatch.connectors.link import Context, Link
from plantwatch.connectors.mqtt.dial import Dialer, explain
from plantwatch.connectors.mqtt.handler import Handler, Malformed
from plantwatch.connectors.mqtt.lag import Lag
from plantwatch.connectors.mqtt.sending import Outgoing, SendQueue
from plantwatch.connectors.mqtt.session import Session
from plantwatch.connectors.mqtt.settings import BrokerSettings, publishing_rate
from plantwatch.connectors.mqtt.stream import Stream
from plantwatch.connectors.mqtt.subscriptions import Subscriptions
from plantwatch.values.times import SECOND, format_duration

SLICE = 0.01  # seconds of reading, or of writing, before the rest of the loop gets a turn
FLUSH = 1.0  # seconds for what is queued to go out when we stop
BUSY = 10  # QoS 1 messages in one read that suggest the broker holds more until they are acknowledged
RETRY = 0.1, 2.0  # the first and the longest wait between tries, in seconds
LOST = "the connection was lost"


def pause(beat: float, qos: int) -> float:
    """Seconds until the next read. At QoS 1 messages wait in the broker, whose queue is short, so it comes sooner."""
    beat /= 1 + qos
    lead = beat / 10  # time for the reading, so that it is done by the beat
    return beat - (time() + lead) % beat


class Connection:
    """Reports its state and its troubles to `link`. Making one reads the secrets and certificates, and nothing else.

    With `persistent`, the broker keeps QoS 1 messages for us while we are away, and sends each again until `ack`.
    """

    def __init__(
        self,
        settings: BrokerSettings,
        link: Link,
        context: Context,
        handler: Handler,
        *,
        filters: Iterable[str] = (),
        qos: int = 0,
        persistent: bool = False,
    ) -> None:
        self.up = False
        self.lag = Lag()
        self.queue = SendQueue(link)
        self._clock = context.clock
        self._settings, self._link, self._handler = settings, link, handler
        self._filters = list(dict.fromkeys(filters))
        self._qos = 1 if persistent else qos
        self._session = None
        if persistent and not context.probe and self._filters:
            self._session = Session(self._filters, settings.url, link, context.state_dir)
        self._subscriptions = Subscriptions((), qos, 0)
        self._dialer = Dialer(settings, context, link.name, persistent=bool(self._session))
        self._wake, self._turned = asyncio.Event(), asyncio.Event()
        self._heard = self._retained = 0  # messages, and those of them that were retained
        self._awaited = 0  # the place in the queue that `deliver` waits for
        self._problem = ""
        self._accepted = False
        self._pause: float | None = None  # before the next turn; None is until something happens

    @property
    def refused(self) -> list[str]:
        """Filters."""
        return self._subscriptions.refused

    async def run(self) -> None:
        """Keep the link until cancelled."""
        wait = RETRY[0]
        while True:
            began = monotonic()
            try:
                await self._connect()
            except ConnectionError as error:
                self._link.set_down(f"{self._settings.url}: {error}")
            finally:
                queue, self.queue, self.up = self.queue, SendQueue(self._link), False
                self._turned.set()
                if self._session:
                    self._session.end()
                self._handler.on_down(queue.unsettled())
            wait = RETRY[0] if monotonic() - began > 5 else min(2 * wait, RETRY[1])
            await asyncio.sleep(wait * random.uniform(0.5, 1))

    def send(self, messages: Sequence[Outgoing]) -> bool:
        """Queue the messages, unless the link is down. A queue that outgrows its bound ends the connection."""
        if not self.up:
            return False
        if self.queue.full:
            self.drop("the broker takes messages more slowly than we make them")
        self.queue.put(messages)
        self._wake.set()
        return True

    async def deliver(self, messages: Sequence[Outgoing]) -> bool:
        """`send`, and wait until these and all before them are settled. False if the link fails first."""
        if not self.send(messages):
            return False
        queue, place = self.queue, self.queue.accepted
        self._awaited = place
        while queue is self.queue and queue.settled < place:
            self._turned.clear()
            await self._turned.wait()
        return queue.settled >= place

    async def offer(self, messages: Sequence[Outgoing]) -> set[Outgoing] | None:
        """`deliver`, and give those that the broker refuses. None if the link fails first."""
        refused: list[Outgoing] = []
        listeners = self.queue.on_refused
        listeners.append(refused.append)
        try:
            return set(refused).intersection(messages) if await self.deliver(messages) else None
        finally:
            listeners.remove(refused.append)

    def ack(self, message: paho.MQTTMessage) -> None:
        """In a persistent session, call this for every message, once it is safely stored."""
        if self._session:
            self._session.ack(message)
            self._wake.set()

    def subscribe(self, filters: Iterable[str]) -> None:
        """Subscribe again, so that the broker sends what it retains."""
        self._subscriptions.add(filters)

    def drop(self, problem: str) -> None:
        """End this connection, so that the broker sends the will, and try again."""
        self._problem = self._problem or problem
        self._wake.set()

    async def _connect(self) -> None:
        self._problem, self._accepted, self._awaited = "", False, 0
        self._subscriptions = Subscriptions(self._filters, self._qos, patience=self._settings.timeout / SECOND / 5)
        client = await self._dialer.dial(self._handler.will())
        stream = cast(Stream, client.socket())
        self._handler.on_dialled()
        client.on_connect, client.on_disconnect = self._on_connect, self._on_disconnect
        client.on_subscribe, client.on_message = self._on_subscribe, self._on_message
        client.on_unsubscribe = lambda _client, _data, packet_id, *_: self.lag.answer(packet_id)
        client.on_socket_register_write = lambda *_: None  # so that it leaves the writing to `_write`
        self.lag, stream.on_read = Lag(), self._stamp
        with closing(stream):
            try:
                while True:
                    self._turn(client, stream)
                    await self._rest(client, stream)
            except asyncio.CancelledError:
                with suppress(TimeoutError, ConnectionError):
                    async with asyncio.timeout(FLUSH):
                        await self._leave(client, stream)
                raise

    async def _leave(self, client: paho.Client, stream: Stream) -> None:
        """Flush and disconnect. If that fails the socket just closes, and the broker sends the will."""

        async def flush() -> None:
            self._turn(client, stream, leaving=True)
            while self.queue or self.lag.silence:
                await self._rest(client, stream)
                self._turn(client, stream, leaving=True)

        if self.up:
            self.send(self._handler.farewell())
            await flush()
            self.lag.ask(client)  # closing can discard what the broker has not read; an answer shows that it has
            await flush()
            with_will = ReasonCode(PacketTypes.DISCONNECT, "Disconnect with will message")
            client.disconnect(with_will if self._handler.leaves_with_will else None)  # MQTT 3.1.1 gives no reason
            client.loop_write()

    def _turn(self, client: paho.Client, stream: Stream, *, leaving: bool = False) -> None:
        self._wake.clear()
        before, retained = self._heard, self._retained
        more = self._read(client, stream)
        heard = self._heard - before
        busy = self._qos > 0 and heard >= BUSY
        if self.lag.update(client, heard - (self._retained - retained), overtaking=busy or more) and not leaving:
            self._link.count("overflows", "we fell so far behind that the broker may have dropped messages")
            self._handler.on_overflow()
        self._link.lag = self.lag.seconds
        self.queue.confirm(self.lag.answered)
        if self.lag.silence > self._settings.timeout / SECOND:
            self._link.count("timeouts")
            cause = "messages come faster than they can be read" if more else "no answer"
            self.drop(f"{cause} for {format_duration(self._settings.timeout)}")
        if self._accepted and not (self.up or self._subscriptions or self._problem):
            self._come_up()
        if self.up and not leaving:
            self._handler.on_turn()
        if self._accepted and self._subscriptions:
            self._subscriptions.send(client, self.lag.answered)
        if self._session:
            self._session.send_acks(client)
        client.loop_misc()
        more |= self._write(client, stream)
        if self._problem or not client.socket():
            raise ConnectionError(self._problem or LOST)
        self._turned.set()
        if more:
            self._pause = 0
        elif heard and not busy and not self._subscriptions:
            self._pause = pause(self._link.beat, self._qos)
        else:
            self._pause = None

    def _read(self, client: paho.Client, stream: Stream) -> bool:
        """True if there is more to read."""
        deadline = monotonic() + SLICE
        read = client.loop_read
        stream.dry = False
        while not (read() or stream.dry or self._problem):
            if monotonic() > deadline:
                return True
        return False

    def _stamp(self) -> None:
        self._handler.on_read(self._clock.now(), int(self.lag.seconds * SECOND) * self._clock.speed)

    def _write(self, client: paho.Client, stream: Stream) -> bool:
        """True if there is more to write."""
        more = self.queue.write(client, monotonic() + SLICE)
        if self.queue.awaits_answer(self._awaited) and not self.lag.silence:
            self.lag.ask(client)
            client.loop_write()
        try:
            stream.flush()
        except OSError:
            self._on_lost()
        return more

    async def _rest(self, client: paho.Client, stream: Stream) -> None:
        if self._pause is not None:
            return await asyncio.sleep(self._pause)
        descriptor = stream.fileno()
        loop = asyncio.get_running_loop()
        timer = loop.call_later(min(self.lag.until_probe, self.queue.until_allowed), self._wake.set)
        loop.add_reader(descriptor, self._wake.set)
        if writing := bool(stream.unsent) or client.want_write():
            loop.add_writer(descriptor, self._wake.set)
        try:
            await self._wake.wait()
        finally:
            timer.cancel()
            loop.remove_reader(descriptor)
            if writing:
                loop.remove_writer(descriptor)
        return None

    def _come_up(self) -> None:
        if self.refused:
            problem = f'the broker refuses to let us subscribe to "{self.refused[0]}"; check its access rules'
            if len(self.refused) == len(self._filters):
                raise ConnectionError(problem)
            self._link.count("refused", problem, len(self.refused))
        if self._session:
            self._session.subscribed(self._subscriptions.lowest_qos)
        self.up = True
        self._link.set_up()
        self._handler.on_up()

    def _on_connect(
        self, client: paho.Client, _: Any, flags: paho.ConnectFlags, code: ReasonCode, limits: Properties | None
    ) -> None:
        if problem := self._dialer.answered(code):
            return self.drop(problem)
        self._accepted, self.queue = True, SendQueue(self._link, limits, publishing_rate(self._settings))
        self.queue.on_refused.append(self._handler.on_refused)
        if self._session:
            self._session.resume(self._dialer.client_id, flags.session_present, limits)
        self.lag.answer(None)
        return self.lag.ask(client)

    def _on_subscribe(self, _: Any, __: Any, packet_id: int, codes: list[ReasonCode], ___: Any) -> None:
        self.lag.answer(packet_id)
        self._subscriptions.answer(packet_id, codes)

    def _on_message(self, client: paho.Client, _: Any, message: paho.MQTTMessage) -> None:
        self._heard += 1
        self._retained += message.retain
        try:
            if not self._session or self._session.take(client, message):
                self._handler.on_message(message)
        except Malformed as error:
            self._link.count(error.kind, f"{message.topic[:200]!r}: {error}")
            self.ack(message)
        except Exception as error:  # one message must never stop a source
            self._link.count("errors", f"a message could not be handled: {error!r}")
            if self._session:
                self.drop("a message could not be stored; the broker will send it again")

    def _on_disconnect(self, _: Any, __: Any, flags: paho.DisconnectFlags, code: ReasonCode, ___: Any) -> None:
        if flags.is_disconnect_packet_from_server:
            self.drop(f"the broker ended the connection: {explain(code)}")
        else:
            self._on_lost()

    def _on_lost(self) -> None:
        if not self._problem:
            self.drop(LOST if self._accepted else self._dialer.hung_up())
