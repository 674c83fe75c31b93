"""Which port leads where, from agents and scans together, whether or not it works today."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

import msgspec

from ..graph import Role, State
from .model import MAX_HOST_CABLES, Miswiring, ScannedLink, ScannedPort, ScannedSwitch
from .names import natural
from .reports import HostPort, HostReport
from .scan_results import ScanResults, is_part_of_switch

# rdma-ndd writes "HOST DEVICE". Vendors' scripts write "HOST HCA-1", the host alone, or the host before the
# factory's description, as in "HOST MT4123 ConnectX6 Mellanox Technologies".
_DESCRIPTION = re.compile(r"(\S{1,255})\s+(HCA-\d+|[A-Za-z][\w.-]{0,63}\d\w{0,63})(?:\s.*)?")
_HOST_ALONE = re.compile(r"[a-z][a-z0-9.-]{0,254}")
_FACTORY = re.compile(r"MT\d{4,5}\b|ConnectX|BlueField|Mellanox\b|NVIDIA\b")
# A host that booted before it had a name, and UFM appliances, which manage the fabric and run no jobs.
_NO_HOST = re.compile(r"(localhost|ubuntu|debian|\(none\))(\..*)?|(.*[^a-z])?c?ufm([^a-z].*)?", re.IGNORECASE)
_UNNAMED = "HCA-0"  # for a device that its description does not name; vendors' scripts count from 1


class HostLink(msgspec.Struct, kw_only=True, gc=False):
    """A host's cable, while the layout is worked out."""

    host: str
    port: str
    guid: str | None = None
    role: Role = Role.COMPUTE
    guessed: bool = False  # its host and role come from its description alone
    rail: int | None = None
    switch: str | None = None
    switch_port: str = ""
    inferred: bool = False
    as_declared: bool = False
    expected_switch: str | None = None  # only where that is another
    miswired: Miswiring | None = None
    expected_bandwidth: float = 0.0
    declared_bandwidth: float | None = None

    @property
    def proper_switch(self) -> str | None:
        return self.expected_switch or self.switch


@dataclass
class Wiring:
    switches: dict[str, ScannedSwitch]  # by key
    links: dict[str, ScannedLink]  # by id
    plugs: dict[str, list[HostLink]] = field(default_factory=dict)  # by host
    strays: list[ScannedPort] = field(default_factory=list)
    rail_counts: dict[str, int] = field(default_factory=dict)  # of hosts with agents, uncabled rails too
    nvlink_domains: dict[str, str] = field(default_factory=dict)
    declared_bandwidths: dict[str, float] = field(default_factory=dict)  # by link
    absent: set[str] = field(default_factory=set)  # declared switches and links that a scan would have shown


def observed_wiring(sightings: ScanResults, reports: Mapping[str, HostReport], awaited: set[str]) -> Wiring:
    wiring = Wiring(
        {key: switch.seen for key, switch in sightings.switches.items()},
        {name: link.seen for name, link in sightings.links.items()},
    )
    for host in sorted(reports, key=natural):
        _add_reported(wiring, sightings, host, reports[host])
    wiring.plugs.update({host: [] for host in sorted(awaited)})
    claimed = {socket.guid for report in reports.values() for socket in report.sockets}
    rest = [port.seen for guid, port in sightings.ports.items() if guid not in claimed]
    _add_described(wiring, sightings, [port for port in rest if not is_part_of_switch(port)], reports)
    # A scan may name a switch only as the far end of a cable.
    ends = {end for link in wiring.links.values() for end in (link.a, link.b)}
    ends.update(port.seen.switch for port in sightings.ports.values() if port.seen.switch)
    wiring.switches.update({key: ScannedSwitch(key) for key in ends - wiring.switches.keys()})
    return wiring


def _add_reported(wiring: Wiring, sightings: ScanResults, host: str, report: HostReport) -> None:
    rails = _rails(report.sockets)
    wiring.rail_counts[host] = len(rails)
    if report.nvlink_domain:
        wiring.nvlink_domains[host] = report.nvlink_domain
    plugs = wiring.plugs[host] = []
    for socket in report.sockets:
        if not socket.used:
            continue
        plug = HostLink(
            host=host, port=socket.name, guid=socket.guid, role=socket.role, rail=rails.get(socket.name)
        )
        if signal := report.signals.get(socket.name):
            plug.expected_bandwidth = signal.expected_bandwidth or 0.0
        scanned = sightings.ports.get(socket.guid or "")
        # A neighbour is the last that answered, so a scan knows better unless the port works.
        current = signal and signal.state.works
        if (near := socket.neighbour) and (current or not scanned or scanned.state is not State.UP):
            plug.switch, plug.switch_port = near.key, near.port
            if near.key not in wiring.switches:
                wiring.switches[near.key] = ScannedSwitch(near.key, near.name, link_layer=socket.link_layer)
        elif scanned:
            plug.switch, plug.switch_port = scanned.seen.switch, scanned.seen.switch_port
        plugs.append(plug)


def _rails(sockets: tuple[HostPort, ...]) -> dict[str, int]:
    """An adapter with no cable keeps its number, and a spare port beside a cabled one has none."""
    compute = [socket for socket in sockets if socket.role is Role.COMPUTE]
    counted = {socket.place for socket in compute if socket.used}
    rails: dict[str, int] = {}
    for socket in compute:
        if socket.used or socket.place not in counted:
            counted.add(socket.place)
            rails[socket.name] = len(rails)
    return rails


def _add_described(
    wiring: Wiring, sightings: ScanResults, ports: list[ScannedPort], reports: Mapping[str, HostReport]
) -> None:
    # A description holds the short host name, and an agent may give the long one.
    reporting = {name.partition(".")[0] for name in reports}
    long_names = {name.partition(".")[0]: name for name in wiring.plugs}
    owners = {port.guid: _owner(port, long_names) for port in ports}
    # Cards of one model have one description, and only their GUIDs tell them apart.
    alike = Counter(owners.values())
    for port in ports:
        if (owner := owners[port.guid]) and alike[owner] > 1 and owner[1].startswith(f"{_UNNAMED}/"):
            owners[port.guid] = owner[0], f"HCA-{port.guid}/{port.number}"
    uses = Counter(owners[port.guid] for port in ports if sightings.ports[port.guid].state is State.UP)
    ports_of = Counter(owner[0] for owner in set(owners.values()) if owner)
    taken = set()
    for port in sorted(ports, key=lambda port: (sightings.ports[port.guid].state is not State.UP, port.guid)):
        owner = owners[port.guid]
        doubtful = owner and (uses[owner] > 1 or owner in taken or ports_of[owner[0]] > MAX_HOST_CABLES)
        if not owner or doubtful or owner[0].partition(".")[0] in reporting:
            wiring.strays.append(port)
            continue
        taken.add(owner)
        plug = HostLink(host=owner[0], port=owner[1], guid=port.guid, guessed=True)
        plug.switch, plug.switch_port = port.switch, port.switch_port
        plug.expected_bandwidth = sightings.ports[port.guid].best
        wiring.plugs.setdefault(plug.host, []).append(plug)
    wiring.strays.sort(key=lambda port: port.guid)


def _owner(port: ScannedPort, long_names: Mapping[str, str]) -> tuple[str, str] | None:
    host, *rest = port.description.split(None, 1) or [""]
    if _FACTORY.match(host) or _NO_HOST.fullmatch(host):
        return None
    if _FACTORY.match(rest[0]) if rest else _HOST_ALONE.fullmatch(host):
        device = _UNNAMED
    elif found := _DESCRIPTION.fullmatch(port.description):
        device = found[2]
    else:
        return None
    return long_names.get(host, host), f"{device}/{port.number}"
