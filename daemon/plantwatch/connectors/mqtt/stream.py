"""A buffered socket for paho, which makes four system calls to read a message and one to write each packet.

paho talks through whatever its TLS context makes of the connection, so that is where the buffer goes in, for plain
TCP too. That is not what the hook is for, so paho's version is pinned. No other public way in exists, and without the
buffer a result costs about a seventh more.
"""

import io
import socket
import ssl
from collections.abc import Callable
from contextlib import suppress
from typing import Any

SIZE = 32 << 10  # bytes that are read, or gathered for writing, at once
_NOT_YET = BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError


class Stream:
    """What paho sends stays here until `flush`, or until there is enough of it."""

    def __init__(self, sock: socket.socket) -> None:
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)  # or TCP holds the last packet for 40 ms
        self.dry = False  # the last read found nothing
        self.on_read: Callable[[], None] = lambda: None  # called when more has come in
        self.unsent = bytearray()
        self._sock = sock
        self._read = io.BytesIO().read
        self.fileno = sock.fileno
        self.setblocking = sock.setblocking
        self.settimeout = sock.settimeout

    def do_handshake(self) -> None:
        if isinstance(self._sock, ssl.SSLSocket):
            self._sock.do_handshake()

    def recv(self, size: int) -> bytes:
        return self._read(size) or self._refill(size)

    def send(self, data: bytes | bytearray) -> int:
        if len(self.unsent) >= SIZE:
            self.flush()
            if self.unsent:
                raise BlockingIOError
        self.unsent += data
        return len(data)

    def flush(self) -> None:
        """Write as much as the socket takes. Raises OSError if it is broken."""
        with suppress(*_NOT_YET):
            while self.unsent:
                del self.unsent[: self._sock.send(self.unsent)]

    def close(self) -> None:
        with self._sock, suppress(OSError):
            self.flush()

    def _refill(self, size: int) -> bytes:
        self.dry = True
        self._read = io.BytesIO(self._sock.recv(max(size, SIZE))).read
        self.dry = False
        self.on_read()
        return self._read(size)


class Buffering:
    """Stands in for paho's TLS context. With `tls` None the connection is plain."""

    check_hostname = True  # `tls` does, so paho need not

    def __init__(self, tls: ssl.SSLContext | None) -> None:
        self._tls = tls

    def wrap_socket(self, sock: socket.socket, **options: Any) -> Stream:
        return Stream(self._tls.wrap_socket(sock, **options) if self._tls else sock)
