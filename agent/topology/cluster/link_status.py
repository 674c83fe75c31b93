"""The state of each part of a layout, from the latest that scans and agents have said."""

from collections.abc import Mapping
from typing import Any

import msgspec

from ..graph import State
from ..rates import describe_cable, describe_no_link, is_slow
from .groups import is_placed
from .layout import FabricLayout, full_width
from .model import Cable, FabricHost, FabricSwitch, ScannedLink, ScannedPort, cable_id, host_id, stray_ids
from .reports import HostReport, LinkStatus
from .scan_results import ScanResult, ScanResults
from .wiring import HostLink

_NO_REPORT = HostReport()
_NOT_SCANNED = "the latest scan was incomplete"
_UNSEEN = LinkStatus(State.UNKNOWN, "nothing reports on it")


class StatusResolver:
    def __init__(
        self, layout: FabricLayout, sightings: ScanResults, reports: Mapping[str, HostReport]
    ) -> None:
        self._layout, self._sightings, self._reports = layout, sightings, reports
        self._dead: set[str | None] = set()
        self._words: dict[tuple[object, ...], LinkStatus] = {}

    def switch(self, key: str) -> FabricSwitch:
        """Ask this before asking about the switch's cables."""
        state, detail = self._switch_state(key)
        (self._dead.add if state is State.DOWN else self._dead.discard)(key)
        return msgspec.structs.replace(self._layout.switches[key], state=state, detail=detail)

    def _switch_state(self, key: str) -> tuple[State, str]:
        sighting = self._sightings.switches.get(key)
        scanned = sighting.state if sighting else None
        if scanned is State.DOWN:
            return State.DOWN, "missing from the latest scan"
        plugs = self._layout.plugs_on.get(key, [])
        signals = [signal for plug in plugs if (signal := self._signal(plug))]
        if any(signal.state.works for signal in signals):
            return State.UP, ""
        if key in self._layout.wiring.absent:
            return State.DOWN, "declared, but in no scan"
        # Agents notice before the next scan does, unless that scan has already seen the switch outlive them.
        if self._all_dark(plugs, signals, least=3 if scanned is State.UP else 2):
            ports = (self._sightings.ports.get(plug.guid or "") for plug in plugs)
            if scanned is not State.UP or any(port and port.state is State.UP for port in ports):
                return State.DOWN, "every host has lost its link to it"
        if scanned is State.UP:
            return State.UP, ""
        return State.UNKNOWN, _NOT_SCANNED if sighting else _UNSEEN.detail

    def _all_dark(self, plugs: list[HostLink], signals: list[LinkStatus], least: int) -> bool:
        hosts = {plug.host for plug in plugs if self._signal(plug)}
        return (
            len(hosts) >= least and 2 * len(signals) > len(plugs) and all(each.no_carrier for each in signals)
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
            cables=tuple(self._cable(plug) for plug in self._layout.wiring.plugs[name]),
        )

    def link(self, name: str) -> Cable:
        lower, lower_port, upper, upper_port = self._layout.upwards(self._layout.wiring.links[name])
        expected = self._layout.expected[name]
        if lower in self._dead or upper in self._dead or name in self._layout.wiring.absent:
            signal = self._lost(expected)
        else:
            signal = self._scanned(self._sightings.links.get(name), expected)
        source, target = self._layout.switches[lower].id, self._layout.switches[upper].id
        return _cable(
            name, signal, source=source, target=target, source_port=lower_port, target_port=upper_port
        )

    def stray(self, port: ScannedPort) -> Cable:
        sighting = self._sightings.ports[port.guid]
        adapter, cable = stray_ids(port.guid)
        expected = self._layout.expected_of_ports.get(port.guid, sighting.best)
        return _cable(
            cable,
            self._lost(expected) if port.switch in self._dead else self._scanned(sighting, expected),
            source=adapter,
            target=self._switch_id(port.switch),
            source_port=str(port.number),
            target_port=port.switch_port,
            guid=port.guid,
            description=port.description,
        )

    def _signal(self, plug: HostLink) -> LinkStatus | None:
        signal = self._reports.get(plug.host, _NO_REPORT).signals.get(plug.port)
        return signal if signal and signal.state is not State.UNKNOWN else None

    def _cable(self, plug: HostLink) -> Cable:
        return _cable(
            cable_id(plug.host, plug.port),
            self._judge(plug),
            source=host_id(plug.host),
            target=self._switch_id(plug.switch),
            source_port=plug.port,
            target_port=plug.switch_port,
            guid=plug.guid,
            role=plug.role,
            rail=plug.rail,
            inferred=plug.inferred,
            miswired=plug.miswired,
            expected_target=self._switch_id(plug.expected_switch) if plug.miswired else None,
        )

    def _judge(self, plug: HostLink) -> LinkStatus:
        """The agent's word is the fresher, but a port that has left the fabric is down whatever it says."""
        own, sighting = self._signal(plug), self._sightings.ports.get(plug.guid or "")
        known = (own and own.expected_bandwidth) or plug.expected_bandwidth or (sighting and sighting.best)
        expected = plug.declared_bandwidth or known or 0.0
        if own and not own.state.works:
            return msgspec.structs.replace(own, expected_bandwidth=expected or None)
        if plug.switch in self._dead or (sighting and sighting.state is State.DOWN):
            return self._lost(expected)
        if not own:
            return self._scanned(sighting, expected)
        expected = max(expected, full_width(own.bandwidth, own.width))
        if own.state is State.UP and is_slow(own.bandwidth, expected):
            return self._running(own.bandwidth, own.width, None, expected)
        return msgspec.structs.replace(own, expected_bandwidth=expected or None)

    def _scanned(
        self, sighting: ScanResult[ScannedPort] | ScanResult[ScannedLink] | None, expected: float
    ) -> LinkStatus:
        if not sighting:
            return LinkStatus(State.UNKNOWN, _UNSEEN.detail, None, expected or None)
        if sighting.state is State.DOWN or sighting.seen.bandwidth == 0:
            return self._lost(expected)
        seen = sighting.seen
        expected = max(expected, full_width(seen.bandwidth, seen.width))
        if sighting.state is State.UNKNOWN:
            return LinkStatus(State.UNKNOWN, _NOT_SCANNED, seen.bandwidth, expected or None, seen.width)
        return self._running(seen.bandwidth, seen.width, seen.speed, expected)

    def _running(
        self, bandwidth: float | None, width: int | None, speed: str | None, expected: float
    ) -> LinkStatus:
        # Thousands of cables are alike, and share their words.
        if not (signal := self._words.get(key := (bandwidth, width, speed, expected))):
            state = State.DEGRADED if is_slow(bandwidth, expected) else State.UP
            signal = LinkStatus(state, describe_cable(*key), bandwidth, expected or None, width)
            self._words[key] = signal
        return signal

    def _lost(self, expected: float) -> LinkStatus:
        return LinkStatus(State.DOWN, describe_no_link(expected), 0.0, expected or None)

    def _switch_id(self, key: str | None) -> str | None:
        return self._layout.switches[key].id if key else None


def _cable(name: str, signal: LinkStatus, **fields: Any) -> Cable:
    return Cable(
        id=name,
        state=signal.state,
        detail=signal.detail,
        bandwidth=signal.bandwidth,
        expected_bandwidth=signal.expected_bandwidth,
        width=signal.width,
        **fields,
    )
