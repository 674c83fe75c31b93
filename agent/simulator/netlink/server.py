"""Answers netlink requests and sends link events, from a thread that sleeps until it is asked."""

import contextlib
import selectors
import socket
import threading
from collections.abc import Iterable, Sequence
from pathlib import Path

from . import messages
from .client import GREETING, socket_address
from .interfaces import SimulatedInterface

_RTMGRP_LINK = 1


class NetlinkServer:
    def __init__(self, directory: Path) -> None:
        self._lock = threading.Lock()
        self._interfaces: Sequence[SimulatedInterface] = ()
        self._clients: dict[socket.socket, tuple[int, int] | None] = {}  # protocol and groups, once greeted
        self._listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        with socket_address(directory) as address:
            self._listener.bind(address)
        self._listener.listen()
        self._stop, self._stopped = socket.socketpair()
        self._thread = threading.Thread(target=self._serve, name="simulator-netlink", daemon=True)
        self._thread.start()

    def update(self, interfaces: Sequence[SimulatedInterface]) -> None:
        with self._lock:
            before = {interface.name: interface for interface in self._interfaces}
            self._interfaces = interfaces
            events = []
            for interface in interfaces:
                old = before.pop(interface.name, None)
                if old is None or (old.up, old.admin_up) != (interface.up, interface.admin_up):
                    events.append(messages.link_event(messages.RTM_NEWLINK, interface))
            events += [messages.link_event(messages.RTM_DELLINK, interface) for interface in before.values()]
            for client, greeting in self._clients.items():
                if greeting and greeting[0] == messages.NETLINK_ROUTE and greeting[1] & _RTMGRP_LINK:
                    _send(client, events)

    def close(self) -> None:
        self._stop.close()
        self._thread.join()
        for each in (self._listener, self._stopped, *self._clients):
            each.close()

    def _serve(self) -> None:
        with selectors.DefaultSelector() as selector:
            selector.register(self._listener, selectors.EVENT_READ, self._listener)
            selector.register(self._stopped, selectors.EVENT_READ, self._stopped)
            while True:
                for key, _ in selector.select():
                    if key.data is self._stopped:
                        return
                    with self._lock:
                        if key.data is self._listener:
                            client, _ = self._listener.accept()
                            client.setblocking(False)
                            self._clients[client] = None
                            selector.register(client, selectors.EVENT_READ, client)
                        elif not self._answer(key.data):
                            selector.unregister(key.data)
                            del self._clients[key.data]
                            key.data.close()

    def _answer(self, client: socket.socket) -> bool:
        """False once the client has gone."""
        try:
            data = client.recv(65536)
        except OSError:
            return False
        if greeting := self._clients[client]:
            _send(client, messages.answer(greeting[0], data, self._interfaces))
            return bool(data)
        if len(data) != GREETING.size:
            return False
        self._clients[client] = GREETING.unpack(data)
        _send(client, [b"!"])
        return True


def _send(client: socket.socket, datagrams: Iterable[bytes]) -> None:
    with contextlib.suppress(OSError):  # the kernel, too, drops what a slow reader has no room for
        for datagram in datagrams:
            client.send(datagram)
