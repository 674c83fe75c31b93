"""InfiniBand, RoCE and EFA ports, and their network interfaces."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import lru_cache
from itertools import compress
from operator import ne
from typing import NamedTuple

from msgspec.structs import replace

from ....collectors.readings.network import Interface
from ....collectors.readings.rdma import PHYSICAL_STATES, PORT_ACTIVE, PORT_STATES, Adapter, Port
from ...snapshot import Snapshot
from ..model import Labels, Metric, Scope
from .changes import CounterGroup, Counters, Shown

# Drivers name their counter files freely. The first pattern that matches gives a file its family.
_FAMILIES = {
    "own_metric": re.compile(r"^port_(xmit|rcv)_(data|packets)(_64)?$|^port_xmit_wait$|^[tr]x_(bytes|pkts)$"),
    "packets": re.compile(r"(unicast|multicast)_(xmit|rcv)_packets"),
    "congestion": re.compile(r"cnp|ecn|slow_restart", re.IGNORECASE),
    "errors": re.compile(
        r"err|drop|discard|downed|out_of_|duplicate|retrans|retr(y|ies)|icrc|nak|timeout|unresponsive",
        re.IGNORECASE,
    ),
    "resources": re.compile(r"^(active|watermark)_"),
    "other": re.compile(""),
}


class _Served(NamedTuple):
    families: dict[str, Mapping[str, int]]  # the counters that have series
    errors: int | None


@lru_cache(maxsize=4096)
def _family(file: str) -> str:
    return next(family for family, pattern in _FAMILIES.items() if pattern.search(file))


def adapters(snapshot: Snapshot) -> Iterator[tuple[Labels, Adapter]]:
    if rdma := snapshot.readings.rdma:
        yield from (((adapter.name,), adapter) for adapter in rdma.adapters)


def ports(snapshot: Snapshot) -> Iterator[tuple[Labels, Port]]:
    for _, adapter in adapters(snapshot):
        for port in adapter.ports:
            yield (adapter.name, str(port.number)), port


def counter_families(port: Port) -> dict[str, dict[str, int]]:
    families: dict[str, dict[str, int]] = {family: {} for family in _FAMILIES}
    for file, count in (port.legacy_counters | port.hw_counters | port.counters).items():
        families[_family(file)][file] = count
    return families


class _PortFiles:
    """One port's counter files, by family. Few of them move from one snapshot to the next."""

    def __init__(self, shown: Shown) -> None:
        routine = Shown.ALL if shown is Shown.ALL else Shown.NONZERO
        self._errors = CounterGroup(shown)
        self._routine = {family: Counters(routine) for family in ("packets", "congestion", "other")}
        self._counts: dict[str, int] = {}
        self._families: dict[str, dict[str, int]] = {family: {} for family in _FAMILIES}

    def served(self, port: Port, now: float) -> _Served:
        before, families = self._counts, self._families
        self._counts = counts = port.legacy_counters | port.hw_counters | port.counters
        if list(counts) != list(before):
            families = self._families = counter_families(port)
        else:
            for file in compress(counts, map(ne, counts.values(), before.values())):
                if (family := _family(file)) != "own_metric":
                    families[family] = families[family] | {file: counts[file]}
        served = {
            "resources": families["resources"],
            "errors": self._errors.update(port.number, families["errors"], now).series(now),
        }
        for family, counters in self._routine.items():
            counters.update(families[family], now)
            served[family] = counters.series(now)
        return _Served(served, self._errors.totals.total() if families["errors"] else None)


def _status(port: Port) -> Port:
    """Without what moves with load."""
    return Port(
        *(port.number, port.state, port.physical_state, port.link_layer),
        *(port.bandwidth, port.width, port.speed, port.guid),
        partition_keys=port.partition_keys,
        interfaces=port.interfaces,
        saturated=port.saturated,
        read_errors=port.read_errors,
    )


def _interfaces(snapshot: Snapshot) -> Iterator[tuple[Labels, Interface]]:
    if network := snapshot.readings.network:
        yield from (((interface.name,), interface) for interface in network.interfaces)


_ADAPTER: Scope[Adapter] = Scope(
    ("device",), lambda s: [(labels, replace(a, ports=())) for labels, a in adapters(s)]
)
_STATUS: Scope[Port] = Scope(("device", "port"), lambda s: [(labels, _status(p)) for labels, p in ports(s)])
_PORT = Scope(("device", "port"), ports)
_INTERFACE = Scope(("interface",), _interfaces)


def _legend(states: dict[int, str]) -> str:
    return ", ".join(f"{number} {name}" for number, name in states.items())


_ALWAYS = (
    _ADAPTER.info(
        "infiniband_device_info",
        "The adapter's identity.",
        guid=lambda adapter: adapter.guid,
        pci_address=lambda adapter: adapter.pci_address,
        model=lambda adapter: adapter.model,
        board_id=lambda adapter: adapter.board_id,
        firmware=lambda adapter: adapter.firmware,
    ),
    _STATUS.info(
        "infiniband_port_info",
        "The port's identity, link layer and signalling.",
        guid=lambda port: port.guid,
        link_layer=lambda port: port.link_layer,
        speed=lambda port: port.speed,
        lanes=lambda port: port.width,
        interfaces=lambda port: ",".join(port.interfaces),
        partition_keys=lambda port: ",".join([f"{key:#06x}" for key in port.partition_keys]),
    ),
    _STATUS.gauge(
        "infiniband_up",
        "Whether the port is active. The port of an adapter that has vanished keeps this series, at 0.",
        lambda port: None if port.state is None else port.state == PORT_ACTIVE,
    ),
    _STATUS.gauge("infiniband_state", f"Logical state: {_legend(PORT_STATES)}.", lambda port: port.state),
    _STATUS.gauge(
        "infiniband_physical_state",
        f"Physical state: {_legend(PHYSICAL_STATES)}.",
        lambda p: p.physical_state,
    ),
    _STATUS.gauge(
        "infiniband_rate_bytes_per_second", "The rate that the link trained at.", lambda p: p.bandwidth
    ),
    _PORT.counter("infiniband_transmit_bytes_total", "Data sent.", lambda port: port.transmit_bytes),
    _PORT.counter("infiniband_receive_bytes_total", "Data received.", lambda port: port.receive_bytes),
    _PORT.counter("infiniband_transmit_packets_total", "Packets sent.", lambda port: port.transmit_packets),
    _PORT.counter("infiniband_receive_packets_total", "Packets received.", lambda port: port.receive_packets),
    _PORT.counter(
        "infiniband_transmit_wait_ticks_total",
        "Ticks in which the port had data to send but no credit: congestion, not an error.",
        lambda port: port.counters.get("port_xmit_wait"),
    ),
    _STATUS.gauge(
        "infiniband_counter_saturated",
        "1 for each counter that is stuck at its ceiling, where its rate reads 0 whatever happens.",
        lambda port: dict.fromkeys(port.saturated, 1),
        by="counter",
    ),
    _STATUS.counter(
        "infiniband_read_failures_total",
        "Counter files that could not be read.",
        lambda port: port.read_errors,
    ),
    _INTERFACE.info(
        "network_info",
        "An RDMA port's network interface, its state and the bond that it belongs to.",
        state=lambda interface: interface.state,
        bond=lambda interface: interface.bond,
    ),
    _INTERFACE.gauge("network_up", "Whether the interface can pass traffic.", lambda interface: interface.up),
    _INTERFACE.gauge("network_mtu_bytes", "The interface's MTU.", lambda interface: interface.mtu),
    _INTERFACE.counter(
        "network_carrier_changes_total", "Times that the carrier came or went.", lambda i: i.carrier_changes
    ),
    _INTERFACE.counter(
        "network_transmit_pause_frames_total",
        "Ethernet pause frames sent.",
        lambda i: i.pause_transmit_frames,
    ),
    _INTERFACE.counter(
        "network_receive_pause_frames_total",
        "Ethernet pause frames received.",
        lambda i: i.pause_receive_frames,
    ),
)


def metrics(shown: Shown) -> tuple[Metric, ...]:
    files: defaultdict[Labels, _PortFiles] = defaultdict(lambda: _PortFiles(shown))
    scope: Scope[_Served] = Scope(
        ("device", "port"),
        lambda s: [(labels, files[labels].served(port, s.time)) for labels, port in ports(s)],
    )
    return (
        *_ALWAYS,
        scope.counter(
            "infiniband_port_errors_total",
            "All the port's errors, drops and retransmissions since the agent started.",
            lambda port: port.errors,
        ),
        scope.counter(
            "infiniband_packets_total",
            "Unicast and multicast packets, by counter file. Only if not 0.",
            lambda port: port.families["packets"],
            by="counter",
        ),
        scope.counter(
            "infiniband_congestion_events_total",
            "RoCE congestion marks, notifications and slow restarts, by counter file. Only if not 0.",
            lambda port: port.families["congestion"],
            by="counter",
        ),
        scope.counter(
            "infiniband_errors_total",
            "Errors, drops and retransmissions, by counter file. Only while they rise.",
            lambda port: port.families["errors"],
            by="counter",
        ),
        scope.counter(
            "infiniband_other_events_total",
            "Every other counter file, such as RDMA requests served, in the file's own unit. Only if not 0.",
            lambda port: port.families["other"],
            by="counter",
        ),
        scope.gauge(
            "infiniband_resources",
            "Counter files that hold a level, such as queue pairs in use.",
            lambda port: port.families["resources"],
            by="counter",
        ),
    )
