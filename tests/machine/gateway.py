"""A relay in front of the IOC that, like a gateway, keeps its clients' connections when the IOC goes."""

import contextlib
import socket
import struct
import threading

from machine import loopback
from machine.loopback import CA_PORT, LOOPBACK

HEADER = struct.Struct(">HHHHII")  # command, size of the payload, type, count, and two parameters
VERSION, SEARCH, CREATE_CHAN, CLIENT_NAME, HOST_NAME, CREATE_CH_FAIL, SERVER_DISCONN = 0, 6, 18, 20, 21, 26, 27
MINOR_VERSION = 13


def message(command, kind=0, count=0, first=0, second=0, payload=b""):
    return HEADER.pack(command, len(payload), kind, count, first, second) + payload


def messages(stream):
    """The command, the first parameter and the bytes of each."""
    with contextlib.suppress(OSError):
        while len(header := stream.read(HEADER.size)) == HEADER.size:
            command, size, _, _, first, _ = HEADER.unpack(header)
            yield command, first, header + stream.read(size)


def in_background(function, *arguments):
    threading.Thread(target=function, args=arguments, daemon=True).start()


def reach_ioc():
    with contextlib.suppress(ConnectionError):
        return socket.create_connection((LOOPBACK, CA_PORT))


class Gateway:
    """A `hasty` one answers searches even while the IOC is away, and then fails to make the channel."""

    def __init__(self, hasty=False):
        assert loopback.outside
        self._hasty, self.sent = hasty, set()
        self._searches, self._listener = socket.socket(type=socket.SOCK_DGRAM), socket.socket()
        self._searches.bind((LOOPBACK, 0))
        self._listener.bind((LOOPBACK, 0))
        self.address = f"{LOOPBACK}:{self._searches.getsockname()[1]}"
        in_background(self._answer_searches)

    def listen(self):
        self._listener.listen()
        in_background(self._accept)

    def _answer_searches(self):
        port, version = self._listener.getsockname()[1], struct.pack(">H6x", MINOR_VERSION)
        while True:
            data, client = self._searches.recvfrom(1 << 16)
            answer = message(VERSION, count=MINOR_VERSION)
            while data:
                command, size, _, _, search, _ = HEADER.unpack_from(data)
                answer += message(SEARCH, port, 0, 0xFFFFFFFF, search, version) if command == SEARCH else b""
                data = data[HEADER.size + size :]
            if ioc := reach_ioc():
                ioc.close()
            if ioc or self._hasty:
                self._searches.sendto(answer, client)

    def _accept(self):
        while True:
            in_background(self._pass_up, self._listener.accept()[0])

    def _pass_up(self, client):
        greeting, ioc = b"", None
        client.sendall(message(VERSION, count=MINOR_VERSION))
        for command, cid, data in messages(client.makefile("rb")):
            if command in (VERSION, CLIENT_NAME, HOST_NAME):
                greeting += data
                continue
            if command == CREATE_CHAN and (ioc is None or ioc.fileno() < 0):
                if not (ioc := reach_ioc()):
                    self._tell(client, CREATE_CH_FAIL, cid)
                    continue
                in_background(self._pass_down, ioc, client)
                data = greeting + data
            if ioc:
                with contextlib.suppress(OSError):
                    ioc.sendall(data)

    def _pass_down(self, ioc, client):
        made = []
        with ioc, ioc.makefile("rb") as stream, contextlib.suppress(OSError):
            for command, cid, data in messages(stream):
                made += [cid] if command == CREATE_CHAN else []
                if command != VERSION:
                    client.sendall(data)
        for cid in made:
            self._tell(client, SERVER_DISCONN, cid)

    def _tell(self, client, command, cid):
        self.sent.add(command)
        with contextlib.suppress(OSError):
            client.sendall(message(command, first=cid))
