"""Switches, links and hosts' cables that are down, slow or in the wrong place."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

from msgspec.structs import replace

from ...topology.cluster.model import Cable, Fabric, FabricHost, Miswiring, host_of
from ...topology.graph import EdgeKind, Graph, Role, State
from ...topology.words import plural
from ..engine.observation import BANDWIDTH, Evidence, Observation, Value
from ..thresholds import Thresholds
from .names import cable_name, switch_name

_MISWIRED = {Miswiring.RAIL: "cable_wrong_rail", Miswiring.LEAF: "cable_wrong_leaf"}
_OUTLAST_PORTS = 1.5
_DOWN = Evidence("no_link", "$cable is down")
_NOT_SCANNED = Evidence("not_scanned", "$cable has a link, yet the scan does not reach it")


class _AgentPorts(NamedTuple):
    """What an agent reports of its ports."""

    linked: tuple[str, ...]
    slow: tuple[str, ...]  # or down
    erroring: tuple[str, ...]  # or down


class Cabling:
    def __init__(self, thresholds: Thresholds) -> None:
        self.moves = 0  # rises when a host's cable appears, goes, or changes its leaf
        self._thresholds = thresholds
        self._fabric = Fabric()
        self._agent_ports: dict[str, _AgentPorts] = {}  # by host, while its agent answers
        self._updated: set[str] = set()
        self._link_changed = False
        self._on_leaf: dict[str, dict[str, tuple[str, Cable]]] = defaultdict(dict)
        self._of_host: dict[str, list[Observation]] = {}
        self._of_switch: dict[str, Observation] = {}
        self._of_links: list[Observation] = []

    def update_host(self, name: str, graph: Graph | None) -> None:
        old = self._agent_ports.pop(name, None)
        if graph is not None:
            new = self._agent_ports[name] = _agent_ports(graph)
            self._link_changed |= old is not None and new.linked != old.linked
        if self._agent_ports.get(name) != old:
            self._updated.add(name)

    def on_leaf(self, leaf: str) -> Iterable[tuple[str, Cable]]:
        """Hosts' names and cables."""
        return self._on_leaf.get(leaf, {}).values()

    def agent_reports(self, observation: Observation) -> bool:
        """Whether the agent has a finding of its own for the errors on a cable."""
        reported = self._agent_ports.get(host_of(observation.component) or "")
        cable = self._fabric.part(observation.component) if reported else None
        return bool(reported and isinstance(cable, Cable) and cable.source_port in reported.erroring)

    def observations(self) -> Iterable[Observation]:
        return chain(self._of_switch.values(), self._of_links, *self._of_host.values())

    def update(self, fabric: Fabric) -> bool:
        """Returns whether an agent has seen a link come or go since the last call."""
        old, self._fabric = self._fabric, fabric
        hosts, self._updated = self._updated, set()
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
            if name in fabric.hosts and (observations := list(self._judge_host(fabric.hosts[name]))):
                self._of_host[name] = observations
        for switch in switches:
            self._of_switch.pop(switch, None)
            if switch in fabric.switches and (observation := self._judge_switch(switch)):
                self._of_switch[switch] = observation
        if fabric.links is not old.links:
            faulty = (link for link in fabric.links.values() if link.state is not State.UP)
            self._of_links = [observation for link in faulty for observation in self._judge_link(link)]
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
        for (leaf, cable), entry in after.items():
            self._on_leaf[leaf][cable] = entry
        self.moves += before.keys() != after.keys()
        return {leaf for leaf, _ in before.keys() ^ after.keys()}

    def _judge_switch(self, name: str) -> Observation | None:
        if self._fabric.switches[name].state is not State.DOWN:
            return None
        hosts = len({host for host, _ in self.on_leaf(name)})
        details: dict[str, Value] = {
            "switch": switch_name(self._fabric, name),
            "hosts": plural(hosts, "host"),
        }
        evidence = Evidence(
            "down", "$switch is down, with $hosts on it" if hosts else "$switch is down", details=details
        )
        keep = _OUTLAST_PORTS * self._thresholds.port_recovery
        return Observation("switch_down", name, evidence, keep_firing_for=keep)

    def _judge_link(self, link: Cable) -> Iterator[Observation]:
        if link.state is State.DOWN:
            down = self._observe("uplink_down", link, _DOWN, self._thresholds.settle)
            yield down._replace(keep_firing_for=self._thresholds.port_recovery)
        elif link.slow:  # also as last seen, so that an incomplete scan does not clear it
            yield self._observe("uplink_slow", link, _low_rate(link), 0)

    def _judge_host(self, host: FabricHost) -> Iterator[Observation]:
        reported, settle = self._agent_ports.get(host.name), self._thresholds.settle
        cabled = [cable for cable in host.cables if cable.state is not State.UNUSED]
        # Its other cables may be on a network that nothing scans.
        states = {cable.state for cable in cabled if cable.role is Role.COMPUTE or cable.state.works}
        if not reported and states == {State.DOWN}:
            evidence = Evidence("no_links", "$host has no link to any switch", details={"host": host.name})
            yield Observation("host_unplugged", host.id, evidence, pending_for=settle)
            return
        for cable in cabled:
            if cable.miswired:
                leaf, right = (
                    switch_name(self._fabric, each) for each in (cable.target, cable.expected_target)
                )
                evidence = Evidence("miswired", "$cable belongs on $expected", leaf, right)
                yield self._observe(_MISWIRED[cable.miswired], cable, evidence, settle)
            if cable.state is State.DOWN and not reported:
                yield self._observe("cable_down", cable, _DOWN, settle)
            elif cable.state is State.DOWN and reported and cable.source_port in reported.linked:
                yield self._observe("cable_down", cable, _NOT_SCANNED, self._thresholds.training)
            elif cable.slow and not (reported and cable.source_port in reported.slow):
                yield self._observe("cable_slow", cable, _low_rate(cable), settle)

    def _observe(self, check: str, cable: Cable, evidence: Evidence, pending_for: float) -> Observation:
        evidence = replace(evidence, details=evidence.details | {"cable": cable_name(self._fabric, cable)})
        return Observation(check, cable.id, evidence, pending_for=pending_for)


def _agent_ports(graph: Graph) -> _AgentPorts:
    cables = [edge for edge in graph.edges if edge.kind is EdgeKind.CABLE]
    return _AgentPorts(
        linked=tuple(e.source for e in cables if e.bandwidth),
        slow=tuple(e.source for e in cables if e.slow or e.state.broken),
        erroring=tuple(e.source for e in cables if "port_errors" in e.findings or e.state is State.DOWN),
    )


def _low_rate(cable: Cable) -> Evidence:
    template = "$cable runs at $observed" + (" (${lanes}x)" if cable.width else "") + ", expected $expected"
    details: dict[str, Value] = {"lanes": cable.width or 0}
    return Evidence("low_rate", template, cable.bandwidth, cable.expected_bandwidth, BANDWIDTH, details)
