"""What a connection tells its owner."""

import paho.mqtt.client as paho

from plantwatch.connectors.mqtt.sending import Outgoing


class Malformed(ValueError):
    """A message that cannot be read. It is counted and acknowledged, and the next one is read."""

    kind = "malformed"


class Handler:
    """Its methods are always called on the event loop."""

    leaves_with_will = False  # under MQTT 5, a clean stop asks the broker to send the will all the same

    def will(self) -> Outgoing | None:
        """Asked before each try."""
        return None

    def on_dialled(self) -> None:
        """CONNECT is sent, with the will."""

    def farewell(self) -> list[Outgoing]:
        """Sent last on a clean stop, when the broker discards the will."""
        return []

    def on_up(self) -> None:
        """Connected, and every subscription answered. Messages can come before this."""

    def on_read(self, arrival: int, age: int) -> None:
        """When the next messages were read, and by how much they must be older than that. Both by the clock."""

    def on_message(self, message: paho.MQTTMessage) -> None:
        """May raise Malformed."""

    def on_turn(self) -> None:
        """After each round of reading, and at least once a second while up."""

    def on_overflow(self) -> None:
        """We have caught up with a backlog so long that the broker may have dropped some of it."""

    def on_refused(self, message: Outgoing) -> None:
        """The broker will not take this. It says so only under MQTT 5, and at QoS 1."""

    def on_down(self, unsettled: list[Outgoing]) -> None:
        """After each try. `unsettled` may or may not have reached the broker, and will not be sent again."""
