import socket
from contextlib import closing, suppress

import pytest

from plantwatch.connectors.mqtt.connection import pause
from plantwatch.connectors.mqtt.stream import SIZE, Stream


@pytest.fixture
def ends():
    with (
        socket.create_server(("127.0.0.1", 0)) as server,
        closing(Stream(socket.create_connection(server.getsockname()))) as stream,
        server.accept()[0] as peer,
    ):
        yield stream, peer


def test_reads_are_served_from_one_buffer_until_it_is_dry_or_closed(ends):
    stream, peer = ends
    reads = []
    stream.on_read = lambda: reads.append(1)
    peer.sendall(b"abcde")
    assert [stream.recv(1), stream.recv(2), stream.recv(9)] == [b"a", b"bc", b"de"] and len(reads) == 1
    stream.setblocking(False)
    with pytest.raises(BlockingIOError):
        stream.recv(1)
    assert stream.dry
    stream.setblocking(True)
    peer.close()
    assert stream.recv(1) == b""


def test_writes_to_a_peer_that_does_not_read_are_bounded_and_none_is_lost(ends):
    stream, peer = ends
    stream.setblocking(False)
    sent = bytearray()
    with suppress(BlockingIOError):
        while True:
            stream.send(packet := b"%999d" % len(sent))
            sent += packet
    assert len(stream.unsent) < SIZE + 999
    heard = bytearray()
    while len(heard) < len(sent):
        stream.flush()
        heard += peer.recv(1 << 20)
    assert heard == sent


@pytest.mark.parametrize(("now", "qos", "read"), [(7.0, 0, 7.09), (7.08, 0, 7.09), (7.095, 0, 7.19), (7.0, 1, 7.045)])
def test_a_read_comes_just_before_each_beat(monkeypatch, now, qos, read):
    monkeypatch.setattr("plantwatch.connectors.mqtt.connection.time", lambda: now)
    assert now + pause(0.1, qos) == pytest.approx(read)
