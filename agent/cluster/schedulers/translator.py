"""The fleet view, by a scheduler's node names."""

import time
from collections.abc import Collection, Iterable, Mapping, Set

from ...health.engine.check import Area
from ...health.finding import Finding, Severity, Status
from ...health.node.checks import CHECKS
from ...topology.cluster.model import host_of
from ..state import ClusterState
from ..view import HostView
from .names import HostNames
from .policy import NodeHealth, fault_of

Levels = Mapping[str, str]  # the name of a node's group at each level

_HEALTHY = (Status.OK, Status.WARNING)


class Translator:
    def __init__(self, view: ClusterState) -> None:
        self._view = view
        self._revision: int | None = None
        self._with_agent = self._without_agent = HostNames(())
        self._all: tuple[frozenset[str], Mapping[str, str]] | None = None
        self._submitted: dict[str, Levels] = {}

    def pair(self, nodes: Collection[str]) -> dict[str, str]:
        """The host of each node that has one. An agent's name wins over one from a switch's description."""
        self._learn_hosts()
        pairs = self._with_agent.pair(nodes)
        if len(pairs) < len(nodes) and self._without_agent.hosts:
            pairs |= self._without_agent.pair([node for node in nodes if node not in pairs])
        return pairs

    def pair_all(self, nodes: Set[str]) -> Mapping[str, str]:
        """For a scheduler's whole list of nodes, which seldom changes."""
        self._learn_hosts()
        if self._all is None or nodes != self._all[0]:
            self._all = frozenset(nodes), self.pair(nodes)
        return self._all[1]

    def _learn_hosts(self) -> None:
        view = self._view
        if self._revision != view.revision:
            self._revision = view.revision
            if view.hosts.keys() != self._with_agent.hosts:
                self._with_agent, self._all = HostNames(view.hosts), None
            if (others := view.fabric.hosts.keys() - self._with_agent.hosts) != self._without_agent.hosts:
                self._without_agent, self._all = HostNames(others), None

    def gpu_nodes(self, has_gpus: Mapping[str, bool], pairs: Mapping[str, str]) -> set[str]:
        """A thousand CPU nodes must not raise the cap for thirty GPU nodes.

        A node whose driver is broken, or whose GPUs come through DRA, offers none, so its agent is asked too.
        """
        hosts, placer = self._view.hosts, self._view.placer

        def has_any(host: HostView | None) -> bool:
            return bool(host and (placer.usable_gpus(host.name) or any(map(_is_about_gpus, host.findings))))

        return {
            node for node, offers in has_gpus.items() if offers or has_any(hosts.get(pairs.get(node, "")))
        }

    def without_agent(self, nodes: Iterable[str], pairs: Mapping[str, str]) -> int:
        hosts = self._view.hosts
        return sum(pairs.get(node) not in hosts for node in nodes)

    def health(self, pairs: Mapping[str, str]) -> NodeHealth:
        """A finding on a switch or an uplink is no node's fault: it only lowers scores."""
        from_fabric: dict[str | None, list[Finding]] = {}
        for finding in self._view.fabric_findings:
            if finding.severity is Severity.CRITICAL:
                from_fabric.setdefault(host_of(finding.component), []).append(finding)
        hosts, readmissions, now = self._view.hosts, self._view.readmissions, time.time()
        faults, healthy, holds, offenders = {}, set(), {}, set()
        for node, name in pairs.items():
            host = hosts.get(name)
            if host is None or not host.fresh:
                continue
            if (host.findings or name in from_fabric) and (
                fault := fault_of((*host.findings, *from_fabric.get(name, ())), host.simulated)
            ):
                faults[node] = fault
            elif host.status in _HEALTHY:
                healthy.add(node)
                if hold := readmissions.hold(name):
                    holds[node] = hold
                    if readmissions.excludes(name, now):
                        offenders.add(node)
        return NodeHealth(faults, healthy, holds, offenders)

    async def read_back(self, published: Mapping[str, Levels], pairs: Mapping[str, str]) -> None:
        """Makes the view adopt the group names that the scheduler has."""
        known = {pairs.get(node, node): levels for node, levels in published.items() if levels}
        changed = {host: levels for host, levels in known.items() if self._submitted.get(host) != levels}
        if changed:
            self._view.remember(changed)
            await self._view.settled()
        self._submitted = known


def _is_about_gpus(finding: Finding) -> bool:
    return finding.check in CHECKS and CHECKS[finding.check].area is Area.GPU
