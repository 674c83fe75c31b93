"""Which port leads where, from agents and scans together, whether or not it works today."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

import msgspec

from ...common.sorting import natural
from ..graph import Role, State
from .model import MAX_HOST_CABLES, Miswiring, ScannedLink, ScannedPort, ScannedSwitch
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
    host_links: dict[str, list[HostLink]] = field(default_factory=dict)  # by host
    unclaimed: list[ScannedPort] = field(default_factory=list)
    rail_counts: dict[str, int] = field(default_factory=dict)  # of hosts with agents, uncabled rails too
    nvlink_domains: dict[str, str] = field(default_factory=dict)
    declared_bandwidths: dict[str, float] = field(default_factory=dict)  # by link
    absent: set[str] = field(default_factory=set)  # declared switches and links that a scan would have shown


def observed_wiring(scans: ScanResults, reports: Mapping[str, HostReport], awaited: set[str]) -> Wiring:
    wiring = Wiring(
        {key: switch.seen for key, switch in scans.switches.items()},
        {name: link.seen for name, link in scans.links.items()},
    )
    for host in sorted(reports, key=natural):
        _add_reported(wiring, scans, host, reports[host])
    wiring.host_links.update({host: [] for host in sorted(awaited)})
    claimed = {host_port.guid for report in reports.values() for host_port in report.ports}
    rest = [port.seen for guid, port in scans.ports.items() if guid not in claimed]
    _add_described(wiring, scans, [port for port in rest if not is_part_of_switch(port)], reports)
    # A scan may name a switch only as the far end of a cable.
    ends = {end for link in wiring.links.values() for end in (link.a, link.b)}
    ends.update(port.seen.switch for port in scans.ports.values() if port.seen.switch)
    wiring.switches.update({key: ScannedSwitch(key) for key in ends - wiring.switches.keys()})
    return wiring


def _add_reported(wiring: Wiring, scans: ScanResults, host: str, report: HostReport) -> None:
    rails = _rails(report.ports)
    wiring.rail_counts[host] = len(rails)
    if report.nvlink_domain:
        wiring.nvlink_domains[host] = report.nvlink_domain
    links = wiring.host_links[host] = []
    for port in report.ports:
        if not port.used:
            continue
        link = HostLink(host=host, port=port.name, guid=port.guid, role=port.role, rail=rails.get(port.name))
        if status := report.statuses.get(port.name):
            link.expected_bandwidth = status.expected_bandwidth or 0.0
        scanned = scans.ports.get(port.guid or "")
        # A neighbour is the last that answered, so a scan knows better unless the port works.
        current = status and status.state.works
        if (near := port.neighbour) and (current or not scanned or scanned.state is not State.UP):
            link.switch, link.switch_port = near.key, near.port
            if near.key not in wiring.switches:
                wiring.switches[near.key] = ScannedSwitch(near.key, near.name, link_layer=port.link_layer)
        elif scanned:
            link.switch, link.switch_port = scanned.seen.switch, scanned.seen.switch_port
        links.append(link)


def _rails(ports: tuple[HostPort, ...]) -> dict[str, int]:
    """An adapter with no cable keeps its number, and a spare port beside a cabled one has none."""
    compute = [port for port in ports if port.role is Role.COMPUTE]
    counted = {port.place for port in compute if port.used}
    rails: dict[str, int] = {}
    for port in compute:
        if port.used or port.place not in counted:
            counted.add(port.place)
            rails[port.name] = len(rails)
    return rails


def _add_described(
    wiring: Wiring, scans: ScanResults, ports: list[ScannedPort], reports: Mapping[str, HostReport]
) -> None:
    # A description holds the short host name, and an agent may give the long one.
    reporting = {name.partition(".")[0] for name in reports}
    long_names = {name.partition(".")[0]: name for name in wiring.host_links}
    owners = {port.guid: _owner(port, long_names) for port in ports}
    # Cards of one model have one description, and only their GUIDs tell them apart.
    alike = Counter(owners.values())
    for port in ports:
        if (owner := owners[port.guid]) and alike[owner] > 1 and owner[1].startswith(f"{_UNNAMED}/"):
            owners[port.guid] = owner[0], f"HCA-{port.guid}/{port.number}"
    uses = Counter(owners[port.guid] for port in ports if scans.ports[port.guid].state is State.UP)
    ports_of = Counter(owner[0] for owner in set(owners.values()) if owner)
    taken = set()
    for port in sorted(ports, key=lambda port: (scans.ports[port.guid].state is not State.UP, port.guid)):
        owner = owners[port.guid]
        doubtful = owner and (uses[owner] > 1 or owner in taken or ports_of[owner[0]] > MAX_HOST_CABLES)
        if not owner or doubtful or owner[0].partition(".")[0] in reporting:
            wiring.unclaimed.append(port)
            continue
        taken.add(owner)
        link = HostLink(host=owner[0], port=owner[1], guid=port.guid, guessed=True)
        link.switch, link.switch_port = port.switch, port.switch_port
        link.expected_bandwidth = scans.ports[port.guid].best
        wiring.host_links.setdefault(link.host, []).append(link)
    wiring.unclaimed.sort(key=lambda port: port.guid)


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
