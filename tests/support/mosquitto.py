"""A real Mosquitto on loopback that a test can stop, freeze and restart, and an independent client of it."""

import getpass
import json
import os
import signal
import socket
import subprocess
import threading
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import paho.mqtt.client as paho

from tests.support import free_port, need, wait_for


class Mosquitto:
    """`with Mosquitto(tmp_path) as broker:`. `config` holds more lines of mosquitto.conf, such as TLS for the port."""

    def __init__(self, folder, config="allow_anonymous true", *, new=False):
        """A `new` one is 2.0.16 or later, which drops its own answers too when a client's queue is full."""
        self._program = need("mosquitto")
        if new:
            self._program = need("Mosquitto 2.0.16 or later, at $NEW_MOSQUITTO,", os.environ.get("NEW_MOSQUITTO", ""))
        self.port = free_port()
        self.url = f"mqtt://127.0.0.1:{self.port}"
        self.log = Path(folder) / f"mosquitto-{self.port}.log"
        self._config = self.log.with_suffix(".conf")
        self._config.write_text(f"user {getpass.getuser()}\nlistener {self.port} 127.0.0.1\n{config}\n")
        self._clients = []
        self._publisher = None
        self.process = None

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        for client in self._clients:
            client.close()
        self.stop()

    def start(self):
        with self.log.open("ab") as log:
            self.process = subprocess.Popen([self._program, "-c", str(self._config)], stdout=log, stderr=log)
        wait_for(self._listening)

    def stop(self):
        """Kill the broker. Its retained messages and sessions are lost."""
        self.process.kill()
        self.process.wait()
        self._publisher = None

    def restart(self):
        self.stop()
        self.start()

    @contextmanager
    def frozen(self):
        """The broker keeps its connections open and answers nothing."""
        self.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    @contextmanager
    def repeating(self, seconds, messages):
        """Publish `messages(count)`, payloads by topic, at this interval. The count starts at 1."""
        client, stop = self.subscribe().client, threading.Event()

        def send():
            count = 0
            while not stop.wait(seconds):
                count += 1
                for topic, payload in messages(count).items():
                    client.publish(topic, payload)

        (thread := threading.Thread(target=send)).start()
        try:
            yield
        finally:
            stop.set()
            thread.join()

    def subscribe(self, *filters):
        """A subscriber, ready on return, that is closed with the broker."""
        self._clients.append(Subscriber(self.port, *filters))
        return self._clients[-1]

    def publish(self, topic, payload, *, qos=1, retain=False):
        """Returns once the broker has the message. Dicts and lists go as JSON."""
        self._publisher = self._publisher or self.subscribe()
        payload = json.dumps(payload) if isinstance(payload, dict | list) else payload
        self._publisher.client.publish(topic, payload, qos, retain).wait_for_publish(10)

    def retained(self, topic_filter="#"):
        """Topic -> payload of the retained messages."""
        with Subscriber(self.port, topic_filter) as subscriber:
            subscriber.sync()
            return {message.topic: message.payload for message in subscriber.messages if message.retain}

    def _listening(self):
        assert self.process.poll() is None, self.log.read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


class Received(NamedTuple):
    topic: str
    payload: bytes
    retain: bool


class Subscriber:
    """Collects `messages` on paho's own thread, from any broker on loopback, and resubscribes after a restart."""

    def __init__(self, port, *filters):
        self.messages = []
        self._filters = [(each, 1) for each in filters or ["nothing"]]
        self._answered = threading.Event()
        self.client = paho.Client(paho.CallbackAPIVersion.VERSION2)
        self.client.reconnect_delay_set(0.05, 0.05)
        self.client.on_connect = lambda client, *_: client.subscribe(self._filters)
        self.client.on_subscribe = self.client.on_unsubscribe = lambda *_: self._answered.set()
        self.client.on_message = lambda _, __, m: self.messages.append(Received(m.topic, bytes(m.payload), m.retain))
        self.client.connect("127.0.0.1", port)
        self.client.loop_start()
        assert self._answered.wait(10)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self.client.disconnect()
        self.client.loop_stop()

    def sync(self):
        """Wait until the broker has no more for us: a round trip that brings no message."""
        count = None
        while count != len(self.messages):
            count = len(self.messages)
            self._answered.clear()
            self.client.unsubscribe("never/subscribed")
            assert self._answered.wait(10)

    def payloads(self, topic_filter="#"):
        return [each.payload for each in list(self.messages) if paho.topic_matches_sub(topic_filter, each.topic)]

    def results(self, topic_filter="plantwatch/+/+"):
        """The JSON objects received so far on matching topics."""
        return [json.loads(payload) for payload in self.payloads(topic_filter) if payload.startswith(b"{")]
