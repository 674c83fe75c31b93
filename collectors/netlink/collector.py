"""The RDMA ports' network interfaces: dumped once, then followed by the kernel's events."""

import asyncio
import socket
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, TypeVar

from ..common.clock import Clock
from ..common.errors import CollectorError, NotPresentError
from ..events import EventStore
from ..readings.events import Event, EventKind
from ..readings.network import Network
from ..threads import Threads
from .links import LinkTable

if TYPE_CHECKING:
    from .messages import PauseFrames
    from .queries import LinkSocket, PauseSocket

_Result = TypeVar("_Result")
_RECEIVE_BUFFER = 1 << 20  # room for a few hundred events; the kernel caps it at net.core.rmem_max
_DEADLINE = 5.0
_STUCK = "the kernel is not answering over netlink: a network driver may be stuck"


def open_kernel_socket(protocol: int, groups: int) -> socket.socket:
    channel = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, protocol)
    try:
        channel.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _RECEIVE_BUFFER)
        channel.bind((0, groups))
    except OSError:
        channel.close()
        raise
    return channel


class NetlinkCollector:
    def __init__(
        self,
        open_socket: Callable[[int, int], socket.socket],
        events: EventStore,
        clock: Clock,
        wanted: Callable[[], Collection[str]],
    ) -> None:
        self._open_socket = open_socket
        self._events = events
        self._clock = clock
        self._wanted = wanted
        self._changed: Callable[[], None] = lambda: None
        self._table = LinkTable(self._record_transition)
        self._links: LinkSocket | None = None
        self._pause: PauseSocket | None = None
        self._thread = Threads()
        self._reading = asyncio.Lock()
        self._closed = False

    async def start(self, changed: Callable[[], None]) -> None:
        self._changed = changed

    async def read(self) -> Network:
        async with self._reading:
            self._table.want(frozenset(self._wanted()))
            if not self._table.wanted:
                self._stop_listening()
                raise NotPresentError("no RDMA port has a network interface")
            self._take_events()
            if self._table.needs_dump:
                await self._resynchronise()
            ports = self._table.ethernet_ports()
            frames = await self._in_thread(lambda: self._read_pause_frames(ports)) if ports else {}
            if interfaces := self._table.interfaces(frames):
                return Network(interfaces)
            raise NotPresentError("the RDMA ports' interfaces are not in this network namespace")

    async def close(self) -> None:
        self._closed = True
        self._stop_listening()
        if self._pause and self._thread.idle:
            self._pause.close()

    async def _resynchronise(self) -> None:
        self._stop_listening()
        try:
            links = await self._in_thread(self._dump_links, if_late=lambda links: links.close())
            try:
                if self._closed:
                    raise CollectorError("the netlink collector is closed")
                self._table.load(links.dump)
            except Exception:
                links.close()
                raise
        except OSError as error:
            raise CollectorError(f"cannot list interfaces over netlink: {error.strerror or error}") from error
        self._table.needs_dump = not links.complete
        links.dump.clear()
        self._links = links
        asyncio.get_running_loop().add_reader(links.fileno(), self._on_readable)

    def _dump_links(self) -> "LinkSocket":
        from .queries import LinkSocket

        return LinkSocket(self._open_socket)

    def _read_pause_frames(self, ports: list[int]) -> dict[int, "PauseFrames"]:
        from .queries import PauseSocket

        self._pause = self._pause or PauseSocket(self._open_socket)
        return self._pause.read(ports)

    def _on_readable(self) -> None:
        if self._take_events():
            self._changed()

    def _take_events(self) -> bool:
        if self._links is None:
            return False
        try:
            changed = [self._table.apply(message) for message in self._links.changes()]
            return any(changed)
        except OSError:  # events were dropped or malformed, and only a new dump can say what they were
            self._stop_listening()
            return True

    def _stop_listening(self) -> None:
        self._table.needs_dump = True
        if self._links:
            asyncio.get_running_loop().remove_reader(self._links.fileno())
            self._links.close()
            self._links = None

    def _record_transition(self, interface: str, up: bool) -> None:
        code = "up" if up else "down"
        self._events.add(
            Event(EventKind.LINK, code, interface, self._clock.wall(), "netlink", f"{interface} is {code}")
        )

    async def _in_thread(
        self, ask: Callable[[], _Result], if_late: Callable[[_Result], object] = lambda _: None
    ) -> _Result:
        if not self._thread.idle:
            raise CollectorError(_STUCK)
        outcome = self._thread.submit(ask)
        try:
            async with asyncio.timeout(_DEADLINE):
                return await asyncio.wrap_future(outcome)
        except (TimeoutError, asyncio.CancelledError) as error:
            outcome.add_done_callback(lambda late: late.exception() or if_late(late.result()))
            if isinstance(error, TimeoutError):
                raise CollectorError(_STUCK) from error
            raise
