"""Switches, links and hosts' cables that are down, slow or in the wrong place."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

from ...topology.cluster.model import Cable, Fabric, FabricHost, Miswiring, host_of
from ...topology.graph import EdgeKind, Graph, Role, State
from ...topology.rates import gigabits
from ...topology.words import plural, printable
from ..thresholds import Thresholds
from .signs import Sign, cable_name, switch_name

_MISWIRED = {Miswiring.RAIL: "cable_wrong_rail", Miswiring.LEAF: "cable_wrong_leaf"}
_OUTLAST_PORTS = 1.5


class _Said(NamedTuple):
    """What an agent says of its ports."""

    linked: tuple[str, ...]
    slow: tuple[str, ...]
    erroring: tuple[str, ...]  # or down


class Cabling:
    def __init__(self, thresholds: Thresholds) -> None:
        self.moves = 0  # rises when a host's cable appears, goes, or changes its leaf
        self._thresholds = thresholds
        self._fabric = Fabric()
        self._said: dict[str, _Said] = {}  # by host, while its agent answers
        self._told: set[str] = set()
        self._link_changed = False
        self._on_leaf: dict[str, dict[str, tuple[str, Cable]]] = defaultdict(dict)
        self._of_host: dict[str, list[Sign]] = {}
        self._of_switch: dict[str, Sign] = {}
        self._of_links: list[Sign] = []

    def update_host(self, name: str, graph: Graph | None) -> None:
        old = self._said.pop(name, None)
        if graph is not None:
            new = self._said[name] = _said(graph)
            self._link_changed |= old is not None and new.linked != old.linked
        if self._said.get(name) != old:
            self._told.add(name)

    def on_leaf(self, leaf: str) -> Iterable[tuple[str, Cable]]:
        """Hosts' names and cables."""
        return self._on_leaf.get(leaf, {}).values()

    def agent_reports(self, sign: Sign) -> bool:
        """Whether the agent has a finding of its own for the errors on a cable."""
        said = self._said.get(host_of(sign.component) or "")
        cable = self._fabric.part(sign.component) if said else None
        return bool(said and isinstance(cable, Cable) and cable.source_port in said.erroring)

    def signs(self) -> Iterable[Sign]:
        return chain(self._of_switch.values(), self._of_links, *self._of_host.values())

    def look(self, fabric: Fabric) -> bool:
        """Returns whether an agent has seen a link come or go since the last look."""
        old, self._fabric = self._fabric, fabric
        hosts, self._told = self._told, set()
        if fabric.hosts is not old.hosts:
            hosts.update(name for name, host in fabric.hosts.items() if old.hosts.get(name) is not host)
            hosts.update(old.hosts.keys() - fabric.hosts.keys())
        switches = {
            leaf for name in hosts for leaf in self._move(old.hosts.get(name), fabric.hosts.get(name))
        }
        if fabric.switches is not old.switches:
            switches.update(key for key, each in fabric.switches.items() if old.switches.get(key) is not each)
            switches.update(old.switches.keys() - fabric.switches.keys())
        for name in hosts:
            self._of_host.pop(name, None)
            if name in fabric.hosts and (signs := list(self._judge_host(fabric.hosts[name]))):
                self._of_host[name] = signs
        for switch in switches:
            self._of_switch.pop(switch, None)
            if switch in fabric.switches and (sign := self._judge_switch(switch)):
                self._of_switch[switch] = sign
        if fabric.links is not old.links:
            unwell = (link for link in fabric.links.values() if link.state is not State.UP)
            self._of_links = [sign for link in unwell for sign in self._judge_link(link)]
        changed, self._link_changed = self._link_changed, False
        return changed

    def _move(self, old: FabricHost | None, new: FabricHost | None) -> set[str]:
        """Keeps the index of leaves. Returns those that have gained or lost a cable."""
        before, after = (
            {(c.target, c.id): (host.name, c) for c in host.cables if c.target} if host else {}
            for host in (old, new)
        )
        for leaf, cable in before.keys() - after.keys():
            del self._on_leaf[leaf][cable]
        for (leaf, cable), plugged in after.items():
            self._on_leaf[leaf][cable] = plugged
        self.moves += before.keys() != after.keys()
        return {leaf for leaf, _ in before.keys() ^ after.keys()}

    def _judge_switch(self, name: str) -> Sign | None:
        if self._fabric.switches[name].state is not State.DOWN:
            return None
        hosts = {host for host, _ in self.on_leaf(name)}
        summary = f"{switch_name(self._fabric, name)} is down"
        summary += f", with {plural(len(hosts), 'host')} on it" if hosts else ""
        return Sign("switch_down", name, summary, linger=_OUTLAST_PORTS * self._thresholds.port_recovery)

    def _judge_link(self, link: Cable) -> Iterator[Sign]:
        name, limits = cable_name(self._fabric, link), self._thresholds
        if link.state is State.DOWN:
            yield Sign("uplink_down", link.id, f"{name} is down", limits.settle, limits.port_recovery)
        elif _is_slow(link):  # also as last seen, so that an incomplete scan does not clear it
            yield Sign("uplink_slow", link.id, f"{name} {_rate(link)}")

    def _judge_host(self, host: FabricHost) -> Iterator[Sign]:
        said, fabric, settle = self._said.get(host.name), self._fabric, self._thresholds.settle
        cabled = [cable for cable in host.cables if cable.state is not State.UNUSED]
        # Its other cables may be on a network that nothing scans.
        states = {cable.state for cable in cabled if cable.role is Role.COMPUTE or cable.state.works}
        if not said and states == {State.DOWN}:
            yield Sign("host_unplugged", host.id, f"{printable(host.name)} has no link to any switch", settle)
            return
        for cable in cabled:
            if cable.miswired:
                summary = (
                    f"{cable_name(fabric, cable)} belongs on {switch_name(fabric, cable.expected_target)}"
                )
                yield Sign(_MISWIRED[cable.miswired], cable.id, summary, settle)
            if cable.state is State.DOWN and not said:
                yield Sign("cable_down", cable.id, f"{cable_name(fabric, cable)} is down", settle)
            elif cable.state is State.DOWN and said and cable.source_port in said.linked:
                summary = f"{cable_name(fabric, cable)} has a link, yet the scan does not reach it"
                yield Sign("cable_down", cable.id, summary, self._thresholds.training)
            elif _is_slow(cable) and not (said and cable.source_port in said.slow):
                yield Sign("cable_slow", cable.id, f"{cable_name(fabric, cable)} {_rate(cable)}", settle)


def _said(graph: Graph) -> _Said:
    cables = [edge for edge in graph.edges if edge.kind is EdgeKind.CABLE]
    return _Said(
        linked=tuple(e.source for e in cables if e.bandwidth),
        slow=tuple(e.source for e in cables if (e.bandwidth or 0) < (e.expected_bandwidth or 0)),
        erroring=tuple(e.source for e in cables if "port_errors" in e.findings or e.state is State.DOWN),
    )


def _is_slow(cable: Cable) -> bool:
    return 0 < (cable.bandwidth or 0) < (cable.expected_bandwidth or 0)


def _rate(cable: Cable) -> str:
    lanes = f" ({cable.width}x)" if cable.width else ""
    return (
        f"runs at {gigabits(cable.bandwidth or 0)}{lanes}, expected {gigabits(cable.expected_bandwidth or 0)}"
    )
