"""Everything that scans have shown, and whether the latest still shows it."""

from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, field
from typing import Generic, TypeVar

import msgspec
from msgspec.structs import replace

from ..graph import State
from .model import Scan, ScannedLink, ScannedPort, ScannedSwitch, link_id

_T = TypeVar("_T", ScannedSwitch, ScannedPort, ScannedLink)


class ScanResult(msgspec.Struct, Generic[_T], frozen=True, gc=False):
    seen: _T  # as it last was
    source: str
    state: State  # up; down if a complete scan lacked it; unknown if an incomplete one did
    best: float  # the highest bandwidth that it has shown


@dataclass
class ScanChanges:
    layout: bool = False  # something is new, or somewhere else; the sets name what only changed state
    switches: set[str] = field(default_factory=set)
    ports: set[str] = field(default_factory=set)
    links: set[str] = field(default_factory=set)
    hosts: set[str] = field(default_factory=set)


class ScanResults(msgspec.Struct):
    switches: dict[str, ScanResult[ScannedSwitch]] = {}  # by key
    ports: dict[str, ScanResult[ScannedPort]] = {}  # by GUID
    links: dict[str, ScanResult[ScannedLink]] = {}  # by id
    complete: dict[str, bool] = {}  # by source

    def of(self, sources: Container[str]) -> "ScanResults":
        """A copy, with what those sources have shown."""
        return ScanResults(
            {key: each for key, each in self.switches.items() if each.source in sources},
            {key: each for key, each in self.ports.items() if each.source in sources},
            {key: each for key, each in self.links.items() if each.source in sources},
            {source: whole for source, whole in self.complete.items() if source in sources},
        )

    def add(self, source: str, scan: Scan, changes: ScanChanges) -> None:
        switches = {switch.key: switch for switch in scan.switches}
        self.complete[source] = scan.complete and not self._cut_off(source, switches)
        # A port with no link must not wipe out the memory of where it led.
        ports = {p.guid: p for p in scan.ports if p.bandwidth != 0 or not self._has_led_somewhere(p.guid)}
        links = {link_id(link.a, link.a_port, link.b, link.b_port): link for link in scan.links}
        changes.layout |= self._merge(self.switches, switches, source, changes.switches, lambda each: each)
        changes.layout |= self._merge(self.ports, ports, source, changes.ports, _plugged_into)
        changes.layout |= self._merge(self.links, links, source, changes.links, lambda each: None)
        if changes.layout:
            self._drop_replaced()

    def mark_unknown(self, guid: str | None, changes: ScanChanges) -> None:
        """An agent has seen this port come up, which is more recent than the scan that lacked it."""
        if (port := self.ports.get(guid or "")) and port.state is State.DOWN:
            self.ports[port.seen.guid] = replace(port, state=State.UNKNOWN)
            if (switch := self.switches.get(port.seen.switch or "")) and switch.state is State.DOWN:
                self.switches[switch.seen.key] = replace(switch, state=State.UNKNOWN)
                changes.switches.add(switch.seen.key)

    def forget_switch(self, key: str) -> bool:
        """With its cables. Returns whether any of that was known."""
        known = len(self.switches), len(self.ports), len(self.links)
        self.switches.pop(key, None)
        self.ports = {guid: port for guid, port in self.ports.items() if port.seen.switch != key}
        self.links = {
            name: link for name, link in self.links.items() if key not in (link.seen.a, link.seen.b)
        }
        return known != (len(self.switches), len(self.ports), len(self.links))

    def forget_cable(self, link: str, guid: str | None) -> bool:
        """Of a link by its id, or of an adapter's port. Returns whether it was known."""
        return bool(self.links.pop(link, None) or self.ports.pop(guid or "", None))

    def _has_led_somewhere(self, guid: str) -> bool:
        return guid in self.ports and self.ports[guid].seen.switch is not None

    def _cut_off(self, source: str, found: Mapping[str, ScannedSwitch]) -> bool:
        """When most switches vanish at once, it is the scanning host that has lost its way to them."""
        known = [
            k for k, each in self.switches.items() if each.source == source and each.state is not State.DOWN
        ]
        lost = sum(key not in found for key in known)
        return lost > max(len(known) / 2, 1 if found else 0)

    def _merge(
        self,
        known: dict[str, ScanResult[_T]],
        found: Mapping[str, _T],
        source: str,
        changed: set[str],
        place: Callable[[_T], object],
    ) -> bool:
        """Returns whether the layout has changed."""
        moved = False
        for key, seen in found.items():
            old = known.get(key)
            if old and old.state is State.UP and old.seen == seen:
                if old.source != source:
                    known[key] = replace(old, source=source)
                continue
            bandwidth = _bandwidth(seen)
            moved = moved or not old or bandwidth > old.best or place(old.seen) != place(seen)
            known[key] = ScanResult(seen, source, State.UP, max(bandwidth, old.best if old else 0.0))
            changed.add(key)
        absent = State.DOWN if self.complete[source] else State.UNKNOWN
        for key in known.keys() - found.keys():
            if (old := known[key]).source == source and old.state not in (absent, State.DOWN):
                known[key] = replace(old, state=absent)
                changed.add(key)
        return moved

    def _drop_replaced(self) -> None:
        """A missing cable whose switch port holds another was moved or replaced. So was a missing switch
        that is left with no cable."""
        missing_ports = [guid for guid, port in self.ports.items() if port.state is not State.UP]
        missing_links = [name for name, link in self.links.items() if link.state is not State.UP]
        missing_switches = [key for key, switch in self.switches.items() if switch.state is not State.UP]
        if not (missing_ports or missing_links or missing_switches):
            return
        taken = {(p.seen.switch, p.seen.switch_port) for p in self.ports.values() if p.state is State.UP}
        taken.update(
            end for link in self.links.values() if link.state is State.UP for end in _ends(link.seen)
        )
        for guid in missing_ports:
            port = self.ports[guid].seen
            if port.switch_port and (port.switch, port.switch_port) in taken:
                del self.ports[guid]
        for name in missing_links:
            if not taken.isdisjoint(_ends(self.links[name].seen)):
                del self.links[name]
        cabled = {port.seen.switch for port in self.ports.values() if not is_part_of_switch(port.seen)}
        cabled.update(key for link in self.links.values() for key, _ in _ends(link.seen))
        for key in missing_switches:
            if key not in cabled:
                self.forget_switch(key)


def is_part_of_switch(port: ScannedPort) -> bool:
    """The SHARP engine in a switch shows as an adapter on its last port."""
    return port.description.endswith("Aggregation Node")


def _bandwidth(seen: ScannedSwitch | ScannedPort | ScannedLink) -> float:
    return 0.0 if isinstance(seen, ScannedSwitch) else seen.bandwidth or 0.0


def _plugged_into(port: ScannedPort) -> object:
    return port.switch, port.switch_port, port.description


def _ends(link: ScannedLink) -> tuple[tuple[str, str], tuple[str, str]]:
    return (link.a, link.a_port), (link.b, link.b_port)
