"""Listening sockets, and serving an application on them."""

import asyncio
import contextlib
import errno
import resource
import socket
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING

from aiohttp import web

from ...collectors.common.errors import InputError
from ..settings.security import ServerSecurity
from ..settings.values import Address
from .connections import GRACE, Connection, Connections
from .delivery import delivering
from .limits import AGENT_LIMITS, BACKLOG, Limits
from .routes import AUTH

if TYPE_CHECKING:
    from .authentication import AuthenticationMiddleware

_SHUTDOWN_TIMEOUT = 0.25  # for requests in flight; a long poll would otherwise hold up the exit
_ACCEPTED_AT_ONCE = 32  # so that open connections are served in between


def listen(address: Address) -> socket.socket:
    try:
        if not address.host and socket.has_dualstack_ipv6():
            return socket.create_server(address, family=socket.AF_INET6, dualstack_ipv6=True, backlog=BACKLOG)
        host = address.host or "0.0.0.0"
        family, *_, target = socket.getaddrinfo(host, address.port, type=socket.SOCK_STREAM)[0]
        return socket.create_server(target, family=family, backlog=BACKLOG)
    except UnicodeError:
        raise InputError(f"cannot listen on {address}: that is not a host name") from None
    except OSError as error:
        reason = str(error.strerror).partition(" (while")[0].lower()
        hint = "; choose another with --listen" if error.errno == errno.EADDRINUSE else ""
        raise InputError(f"cannot listen on {address}: {reason}{hint}") from None


def authentication_of(settings: ServerSecurity) -> "AuthenticationMiddleware | None":
    """Raises InputError if a file is not valid."""
    if not (settings.web_config_file or settings.bearer_token_file):
        return None
    from .authentication import AuthenticationMiddleware

    return AuthenticationMiddleware(settings)


def base_url(address: Address, listener: socket.socket, auth: "AuthenticationMiddleware | None") -> str:
    bound = Address(address.host or "localhost", listener.getsockname()[1])
    return f"{'https' if auth and auth.tls else 'http'}://{bound}/"


@contextlib.asynccontextmanager
async def serving(
    app: web.Application, listener: socket.socket, limits: Limits = AGENT_LIMITS
) -> AsyncIterator[None]:
    """Closes the listener on the way out."""
    auth = app.get(AUTH)
    app.middlewares.insert(0, delivering())
    runner = web.AppRunner(app, shutdown_timeout=_SHUTDOWN_TIMEOUT, handler_cancellation=True)
    await runner.setup()
    assert runner.server
    descriptors, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    limits = limits._replace(connections=min(limits.connections, descriptors // 2))
    connections = Connections(runner.server, limits)
    acceptor = _Acceptor(listener, connections, auth)
    try:
        with auth.watched() if auth else contextlib.nullcontext():
            yield
    finally:
        acceptor.close()
        await runner.cleanup()
        for connection in list(connections.open):
            connection.drop()


class _Acceptor:
    """asyncio's own server accepts without limit, and keeps its first certificate for good."""

    def __init__(
        self, listener: socket.socket, connections: Connections, auth: "AuthenticationMiddleware | None"
    ) -> None:
        self._listener, self._connections, self._auth = listener, connections, auth
        self._loop = asyncio.get_running_loop()
        self._pause: asyncio.TimerHandle | None = None
        listener.setblocking(False)
        listener.listen(BACKLOG)
        self._open()

    def close(self) -> None:
        if self._pause:
            self._pause.cancel()
        self._loop.remove_reader(self._listener)
        self._listener.close()

    def _open(self) -> None:
        self._loop.add_reader(self._listener, self._accept)

    def _accept(self) -> None:
        """Room is made only for the first client, since that alone is known to be there."""
        if not self._connections.make_room():
            self._wait()
            return
        for _ in range(min(_ACCEPTED_AT_ONCE, self._connections.room)):
            try:
                client, peer = self._listener.accept()
            except (BlockingIOError, ConnectionAbortedError):
                return
            except OSError:  # no descriptor or no memory
                self._wait()
                return
            tls = self._auth.tls if self._auth else None
            Connection(self._connections, client, peer[0] if peer else "this host", tls)

    def _wait(self) -> None:
        """New clients stay in the kernel's queue meanwhile."""
        self._loop.remove_reader(self._listener)
        self._pause = self._loop.call_later(GRACE / 5, self._open)
