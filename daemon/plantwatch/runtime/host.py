"""What the daemon asks of the interpreter and of systemd."""

import contextlib
import gc
import os
import socket


def spare_the_collector() -> None:
    """What a config makes lives as long as it does; walking it again and again would stall ticks."""
    gc.unfreeze()
    gc.collect()
    gc.freeze()
    gc.set_threshold(400, 250, 50)  # paho leaves a cycle per message, which is cheapest to collect while cached


def notify(message: str) -> None:
    """Tell systemd, if it started us."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
            channel.setblocking(False)
            channel.sendto(message.encode(), address.replace("@", "\0", 1) if address[0] == "@" else address)
