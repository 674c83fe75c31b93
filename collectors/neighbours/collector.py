"""Asks which switch each port is cabled to: by a directed-route query on InfiniBand, and by LLDP on RoCE.

It asks when a link comes up, and seldom after. Not knowing is never a failure, since both ways are optional.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from ..common.backoff import Backoff
from ..common.clock import Clock
from ..common.errors import CollectorError, NotPresentError
from ..common.program import ProgramResult
from ..readings.neighbours import Neighbour, Neighbours
from ..readings.rdma import PORT_DOWN, Port, Rdma
from .answers import parse_lldp, parse_node_description, parse_node_info

Run = Callable[[str, Sequence[str], float, int], Awaitable[ProgramResult]]

REFRESH = 1800.0
_RETRY_DELAYS = (10.0, 20.0, 40.0, 300.0, REFRESH)  # a switch sends LLDP every 30 s
_DEADLINE = 10.0
_MOST_BYTES = 4 << 20
_FIRST_WAIT = 1.0  # so that a command that samples once has its answers
_ETHERNET, _INFINIBAND = "Ethernet", "InfiniBand"


@dataclass(slots=True)
class _Link:
    """One port, from when its link comes up until it next drops."""

    adapter: str
    port: Port
    backoff: Backoff
    due: float = 0.0


class NeighbourCollector:
    """With no `run`, nothing is ever asked: the ports are not this machine's."""

    def __init__(self, rdma: Callable[[], Rdma | None], run: Run | None, clock: Clock) -> None:
        self._rdma, self._run, self._clock = rdma, run, clock
        self._links: dict[str, _Link] = {}
        self._reading = Neighbours()
        self._why_none = ""
        self._query_task: asyncio.Task[None] | None = None
        self._changed: Callable[[], None] = lambda: None

    async def start(self, changed: Callable[[], None]) -> None:
        self._changed = changed

    async def read(self) -> Neighbours:
        if self._run is None:
            raise NotPresentError("these are not this machine's own ports, so no switch is asked")
        if rdma := self._rdma():
            self._update_links(rdma)
        now, first = self._clock.monotonic(), self._query_task is None
        due = {name: link for name, link in self._links.items() if link.due <= now}
        if due and (self._query_task is None or self._query_task.done()):
            self._query_task = asyncio.create_task(self._ask(self._run, due))
            if first:
                await asyncio.wait([self._query_task], timeout=_FIRST_WAIT)
        if not self._reading.ports:
            why = self._why_none or "no switch has answered yet"
            raise NotPresentError(why if self._links else "no InfiniBand or RoCE port has a link")
        return self._reading

    async def close(self) -> None:
        if self._query_task:
            self._query_task.cancel()
            await asyncio.wait([self._query_task])

    def _update_links(self, rdma: Rdma) -> None:
        known, self._links = self._links, {}
        for adapter in rdma.adapters:
            if adapter.virtual_function:
                continue
            for port in adapter.ports:
                if (port.state or 0) > PORT_DOWN and port.link_layer in (_INFINIBAND, _ETHERNET):
                    name = f"{adapter.name}/{port.number}"
                    link = known.get(name)
                    # A cable can be moved between two readings, which only the count of drops shows.
                    if link is None or _drops(link.port) != _drops(port):
                        link = _Link(adapter.name, port, Backoff(_RETRY_DELAYS))
                    link.port = port
                    self._links[name] = link

    async def _ask(self, run: Run, links: dict[str, _Link]) -> None:
        ports, by_interface = dict(self._reading.ports), None
        for name, link in links.items():
            delay = REFRESH
            try:
                if link.port.link_layer == _INFINIBAND:
                    ports[name] = await _infiniband_neighbour(run, link)
                else:
                    by_interface = await _lldp(run) if by_interface is None else by_interface
                    ports[name] = _lldp_neighbour(by_interface, link)
                link.backoff.reset()
            except CollectorError as error:
                self._why_none, delay = str(error), link.backoff.next_delay()
                if isinstance(error, NotPresentError):
                    delay = REFRESH
                if delay == REFRESH and self._links.get(name) is link:
                    ports.pop(name, None)  # it has a link, which may no longer lead where it did
            link.due = self._clock.monotonic() + delay
        if ports != self._reading.ports:
            self._reading = Neighbours(ports)
            self._changed()


def _drops(port: Port) -> int | None:
    return port.counters.get("link_downed")


async def _infiniband_neighbour(run: Run, link: _Link) -> Neighbour:
    async def query(attribute: str) -> bytes:
        number = str(link.port.number)
        arguments = ["--Ca", link.adapter, "--Port", number, "--Direct", attribute, f"0,{number}"]
        result = await run("smpquery", arguments, _DEADLINE, _MOST_BYTES)
        if result.status and any("UMAD" in line for line in result.errors):
            raise NotPresentError("smpquery cannot open /dev/infiniband/umad*, which needs root and ib_umad")
        if result.status:
            raise CollectorError(f"the switch on {link.adapter}/{number} does not answer smpquery")
        return result.output

    if not (switch := parse_node_info(await query("nodeinfo"))):
        raise NotPresentError(f"{link.adapter}/{link.port.number} is not cabled to a switch")
    return replace(switch, switch_name=parse_node_description(await query("nodedesc")))


async def _lldp(run: Run) -> dict[str, Neighbour]:
    result = await run("lldpctl", ["-f", "json"], _DEADLINE, _MOST_BYTES)
    if result.status:
        raise NotPresentError("lldpctl cannot reach lldpd, which must run and let this user open its socket")
    return parse_lldp(result.output)


def _lldp_neighbour(by_interface: dict[str, Neighbour], link: _Link) -> Neighbour:
    found = {by_interface[interface] for interface in link.port.interfaces if interface in by_interface}
    if len(found) != 1:
        raise CollectorError(f"LLDP names no one switch on {link.adapter}/{link.port.number}")
    return found.pop()
