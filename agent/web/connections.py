"""A server's open connections. Each has a deadline, and at the limit the longest idle is closed.

Refusing the new connection instead would let idle clients lock out Prometheus and the probes.
"""

import asyncio
import contextlib
import logging
import socket
import ssl
import time
from collections.abc import Sized
from http import HTTPStatus
from itertools import islice

from aiohttp import web
from aiohttp.http_exceptions import HttpProcessingError, LineTooLong

from .limits import MAX_HEADER_BYTES, MOST_HEADERS, Limits
from .responses import error_response

GRACE = 0.25  # seconds that a new client has to send a request before it can be closed to make room
_TLS_HANDSHAKE = b"\x16"
_USE_HTTPS = b'HTTP/1.0 400 Bad Request\r\n\r\n{"schema":1,"error":"this port speaks https"}\n'
_WARNING_PERIOD = 600.0

_log = logging.getLogger(__name__)


class Connections:
    def __init__(self, server: web.Server, limits: Limits) -> None:
        self.server, self.limits = server, limits
        self.open: dict[Connection, float] = {}  # when each was last active, the stalest first
        self.holding: dict[Connection, Sized] = {}
        self._next_warning = 0.0

    @property
    def room(self) -> int:
        return self.limits.connections - len(self.open)

    def make_room(self) -> bool:
        """False if the connection that would go is too new."""
        if self.room:
            return True
        # Long polls are spared, unless they leave too little for everyone else.
        quarter = self.limits.connections // 4
        awaited = list(islice((each for each in self.open if not each.served), quarter))
        stalest = awaited[0] if awaited and len(awaited) == quarter else next(iter(self.open))
        if time.monotonic() - self.open[stalest] < GRACE:
            return False
        self._displace(stalest, f"{self.limits.connections} connections are open")
        return True

    def hold(self, connection: "Connection", body: Sized) -> None:
        """Clients that are sent the same document share it, so it counts once."""
        self.holding.pop(connection, None)
        self.holding[connection] = body
        while len(self.holding) > 1 and self._held_bytes() > self.limits.held_bytes:
            self._displace(next(iter(self.holding)), f"bodies take {self.limits.held_bytes >> 20} MiB")

    def _held_bytes(self) -> int:
        return sum({id(body): len(body) for body in self.holding.values()}.values())

    def _displace(self, connection: "Connection", reason: str) -> None:
        if time.monotonic() >= self._next_warning:
            self._next_warning = time.monotonic() + _WARNING_PERIOD
            _log.warning(
                "%s; closing the longest idle connections, such as one from %s", reason, connection.peer
            )
        connection.drop()


class Connection(web.RequestHandler):
    """From the moment that it is accepted, which is before aiohttp would see a TLS client.

    aiohttp does not document this base class, so pyproject.toml bounds its version.
    """

    def __init__(
        self, owner: Connections, client: socket.socket, peer: str, tls: ssl.SSLContext | None
    ) -> None:
        super().__init__(
            owner.server,
            loop=asyncio.get_running_loop(),
            access_log=None,  # type: ignore[arg-type]
            auto_decompress=False,  # else even a refused body is inflated, to be thrown away
            max_line_size=MAX_HEADER_BYTES,
            max_field_size=MAX_HEADER_BYTES,
            max_headers=MOST_HEADERS,
            read_bufsize=1 << 16,
        )
        self.peer, self.tls, self.limits = peer, tls, owner.limits
        self._owner = owner
        self._wire: asyncio.Transport | None = None  # aiohttp lets go of its own before that has closed
        self._request: web.BaseRequest | None = None
        self._deadline: asyncio.TimerHandle | None = None
        owner.open[self] = 0
        self.expect(owner.limits.request_seconds)
        self._opening = asyncio.create_task(self._open(client))
        self._opening.add_done_callback(lambda _: self._opened(client))

    @property
    def served(self) -> bool:
        """Its whole request has arrived, and it waits for the response."""
        return self._request is not None and self._request.content.is_eof()

    def serve(self, request: web.BaseRequest) -> None:
        self._touch()
        self._request = request

    def expect(self, seconds: float) -> None:
        """Closes the connection unless the client sends or reads something within this time."""
        self._request = None
        if self._touch():
            self._allow(seconds)

    def hold(self, body: Sized) -> None:
        if self in self._owner.open:
            self._owner.hold(self, body)

    def release(self) -> None:
        self._owner.holding.pop(self, None)

    def drop(self) -> None:
        self._forget()
        if self._wire:
            self._wire.abort()
        else:
            self._opening.cancel()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._wire = self.transport

    def connection_lost(self, exc: BaseException | None) -> None:
        self._forget()
        super().connection_lost(exc)

    def handle_error(
        self,
        request: web.BaseRequest,
        status: int = 500,
        exc: BaseException | None = None,
        message: str | None = None,
    ) -> web.StreamResponse:
        """aiohttp would log and echo the line that it could not parse, which may hold a password."""
        unparsed = exc.message if isinstance(exc, HttpProcessingError) else None
        # Before any middleware runs, aiohttp quotes an Expect that it does not know, and may fail to.
        if unparsed is None and request.headers.get("Expect", "").isascii():
            return super().handle_error(request, status, exc, message)
        if isinstance(exc, LineTooLong) or (unparsed or "").startswith("Too many headers"):
            reason = f"a request may have {MOST_HEADERS} headers, and lines of {MAX_HEADER_BYTES} bytes"
            response = error_response(HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE, reason)
        else:
            response = error_response(HTTPStatus.BAD_REQUEST, "not a valid HTTP request")
        response.force_close()
        return response

    async def _open(self, client: socket.socket) -> None:
        try:
            client.setblocking(False)
            if self.tls and await _first_byte(client) != _TLS_HANDSHAKE:
                client.recv(1 << 16)  # to close with a request unread would reset the connection
                client.send(_USE_HTTPS)
            else:
                await asyncio.get_running_loop().connect_accepted_socket(lambda: self, client, ssl=self.tls)
        except OSError as error:
            _log.debug("no connection with %s: %s", self.peer, error)

    def _opened(self, client: socket.socket) -> None:
        if not self._wire:
            self._forget()
            client.close()

    def _allow(self, seconds: float) -> None:
        loop = asyncio.get_running_loop()
        self._deadline = loop.call_later(seconds, self._expire, loop.time() + seconds, seconds)

    def _expire(self, due: float, seconds: float) -> None:
        """A late timer means that the event loop is busy, so the request may have arrived unread."""
        if asyncio.get_running_loop().time() - due > GRACE:
            self._allow(min(seconds, self.limits.request_seconds))
        else:
            self.drop()

    def _touch(self) -> bool:
        if self._deadline:
            self._deadline.cancel()
        if is_open := self._owner.open.pop(self, None) is not None:
            self._owner.open[self] = time.monotonic()
        return is_open

    def _forget(self) -> None:
        self._owner.open.pop(self, None)
        self._request = None
        self._touch()
        self.release()


async def _first_byte(client: socket.socket) -> bytes:
    loop, readable = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(client, readable.set)
    try:
        await readable.wait()
    finally:
        loop.remove_reader(client)
    with contextlib.suppress(BlockingIOError):
        return client.recv(1, socket.MSG_PEEK)
    return _TLS_HANDSHAKE
