"""The state of each part of a layout, from the latest that scans and agents have said."""

from collections.abc import Mapping
from typing import Any

import msgspec

from ..graph import State
from ..rates import describe_cable, describe_no_link, is_slow
from .groups import is_placed
from .layout import FabricLayout, full_width
from .model import Cable, FabricHost, FabricSwitch, ScannedLink, ScannedPort, cable_id, host_id, unclaimed_ids
from .reports import HostReport, LinkStatus
from .scan_results import ScanResult, ScanResults
from .wiring import HostLink

_NO_REPORT = HostReport()
_NOT_SCANNED = "the latest scan was incomplete"
_UNSEEN = LinkStatus(State.UNKNOWN, "nothing reports on it")


class StatusResolver:
    def __init__(self, layout: FabricLayout, scans: ScanResults, reports: Mapping[str, HostReport]) -> None:
        self._layout, self._scans, self._reports = layout, scans, reports
        self._dead: set[str | None] = set()
        self._statuses: dict[tuple[object, ...], LinkStatus] = {}

    def switch(self, key: str) -> FabricSwitch:
        """Ask this before asking about the switch's cables."""
        state, detail = self._switch_state(key)
        if state is State.DOWN:
            self._dead.add(key)
        else:
            self._dead.discard(key)
        return msgspec.structs.replace(self._layout.switches[key], state=state, detail=detail)

    def _switch_state(self, key: str) -> tuple[State, str]:
        result = self._scans.switches.get(key)
        scanned = result.state if result else None
        if scanned is State.DOWN:
            return State.DOWN, "missing from the latest scan"
        links = self._layout.host_links_on.get(key, [])
        statuses = [status for link in links if (status := self._reported(link))]
        if any(status.state.works for status in statuses):
            return State.UP, ""
        if key in self._layout.wiring.absent:
            return State.DOWN, "declared, but in no scan"
        # Agents notice before the next scan does, unless that scan has already seen the switch outlive them.
        if self._all_without_carrier(links, statuses, least=3 if scanned is State.UP else 2):
            ports = (self._scans.ports.get(link.guid or "") for link in links)
            if scanned is not State.UP or any(port and port.state is State.UP for port in ports):
                return State.DOWN, "every host has lost its link to it"
        if scanned is State.UP:
            return State.UP, ""
        return State.UNKNOWN, _NOT_SCANNED if result else _UNSEEN.detail

    def _all_without_carrier(self, links: list[HostLink], statuses: list[LinkStatus], least: int) -> bool:
        hosts = {link.host for link in links if self._reported(link)}
        return (
            len(hosts) >= least
            and 2 * len(statuses) > len(links)
            and all(each.no_carrier for each in statuses)
        )

    def host(self, name: str) -> FabricHost:
        report = self._reports.get(name, _NO_REPORT)
        agent = report is not _NO_REPORT
        return FabricHost(
            id=host_id(name),
            state=State.UP if report.answering else State.UNKNOWN,
            detail="" if report.answering else "its agent is silent" if agent else "no agent",
            name=name,
            agent=agent,
            levels=self._layout.levels[name],
            placed=is_placed(self._layout.levels[name]),
            nvlink_domain=self._layout.wiring.nvlink_domains.get(name),
            partition_keys=report.partition_keys,
            cables=tuple(self._cable(link) for link in self._layout.wiring.host_links[name]),
        )

    def link(self, name: str) -> Cable:
        lower, lower_port, upper, upper_port = self._layout.upwards(self._layout.wiring.links[name])
        expected = self._layout.expected[name]
        if lower in self._dead or upper in self._dead or name in self._layout.wiring.absent:
            status = self._lost(expected)
        else:
            status = self._scanned(self._scans.links.get(name), expected)
        source, target = self._layout.switches[lower].id, self._layout.switches[upper].id
        return _cable(
            name, status, source=source, target=target, source_port=lower_port, target_port=upper_port
        )

    def unclaimed(self, port: ScannedPort) -> Cable:
        result = self._scans.ports[port.guid]
        adapter, cable = unclaimed_ids(port.guid)
        expected = self._layout.expected_of_ports.get(port.guid, result.best)
        return _cable(
            cable,
            self._lost(expected) if port.switch in self._dead else self._scanned(result, expected),
            source=adapter,
            target=self._switch_id(port.switch),
            source_port=str(port.number),
            target_port=port.switch_port,
            guid=port.guid,
            description=port.description,
        )

    def _reported(self, link: HostLink) -> LinkStatus | None:
        status = self._reports.get(link.host, _NO_REPORT).statuses.get(link.port)
        return status if status and status.state is not State.UNKNOWN else None

    def _cable(self, link: HostLink) -> Cable:
        return _cable(
            cable_id(link.host, link.port),
            self._judge(link),
            source=host_id(link.host),
            target=self._switch_id(link.switch),
            source_port=link.port,
            target_port=link.switch_port,
            guid=link.guid,
            role=link.role,
            rail=link.rail,
            inferred=link.inferred,
            miswired=link.miswired,
            expected_target=self._switch_id(link.expected_switch) if link.miswired else None,
        )

    def _judge(self, link: HostLink) -> LinkStatus:
        """The agent's word is the fresher, but a port that has left the fabric is down whatever it says."""
        own, result = self._reported(link), self._scans.ports.get(link.guid or "")
        known = (own and own.expected_bandwidth) or link.expected_bandwidth or (result and result.best)
        expected = link.declared_bandwidth or known or 0.0
        if own and not own.state.works:
            return msgspec.structs.replace(own, expected_bandwidth=expected or None)
        if link.switch in self._dead or (result and result.state is State.DOWN):
            return self._lost(expected)
        if not own:
            return self._scanned(result, expected)
        # The agent has judged the lanes: it knows the link layer, and what the operator has accepted.
        if own.state is State.UP and is_slow(own.bandwidth, expected):
            return self._running(own.bandwidth, own.width, None, expected)
        return msgspec.structs.replace(own, expected_bandwidth=expected or None)

    def _scanned(
        self, result: ScanResult[ScannedPort] | ScanResult[ScannedLink] | None, expected: float
    ) -> LinkStatus:
        if not result:
            return LinkStatus(State.UNKNOWN, _UNSEEN.detail, None, expected or None)
        if result.state is State.DOWN or result.seen.bandwidth == 0:
            return self._lost(expected)
        seen = result.seen
        expected = max(expected, full_width(seen.bandwidth, seen.width))
        if result.state is State.UNKNOWN:
            return LinkStatus(State.UNKNOWN, _NOT_SCANNED, seen.bandwidth, expected or None, seen.width)
        return self._running(seen.bandwidth, seen.width, seen.speed, expected)

    def _running(
        self, bandwidth: float | None, width: int | None, speed: str | None, expected: float
    ) -> LinkStatus:
        # Thousands of cables are alike, and share their words.
        if not (status := self._statuses.get(key := (bandwidth, width, speed, expected))):
            state = State.DEGRADED if is_slow(bandwidth, expected) else State.UP
            status = LinkStatus(state, describe_cable(*key), bandwidth, expected or None, width)
            self._statuses[key] = status
        return status

    def _lost(self, expected: float) -> LinkStatus:
        return LinkStatus(State.DOWN, describe_no_link(expected), 0.0, expected or None)

    def _switch_id(self, key: str | None) -> str | None:
        return self._layout.switches[key].id if key else None


def _cable(name: str, status: LinkStatus, **fields: Any) -> Cable:
    return Cable(
        id=name,
        state=status.state,
        detail=status.detail,
        bandwidth=status.bandwidth,
        expected_bandwidth=status.expected_bandwidth,
        width=status.width,
        **fields,
    )
