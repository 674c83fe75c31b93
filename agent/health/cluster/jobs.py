"""Whom a fault in the fabric hurts."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Protocol

from ...topology.cluster.model import Cable, Fabric, FabricHost, FabricSwitch, Level
from .cabling import Cabling


class AdapterUser(Protocol):
    @property
    def id(self) -> str: ...

    @property
    def adapters(self) -> tuple[str, ...]: ...


class AffectedJobs:
    def __init__(self, cabling: Cabling) -> None:
        self.revision = 0
        self._cabling = cabling
        self._on_host: dict[str, dict[str, tuple[str, ...]]] = {}  # each workload's adapters
        self._hosts: dict[str, set[str]] = defaultdict(set)

    def update(self, host: str, workloads: Iterable[AdapterUser]) -> None:
        old, new = self._on_host.pop(host, {}), {each.id: each.adapters for each in workloads}
        for job in old:
            self._hosts[job].discard(host)
            if not self._hosts[job]:
                del self._hosts[job]
        for job in new:
            self._hosts[job].add(host)
        if new:
            self._on_host[host] = new
        self.revision += new != old

    def hurt_by(self, fabric: Fabric, components: Iterable[str]) -> set[str]:
        if not self._on_host:
            return set()
        jobs: set[str] = set()
        crossed: set[str] = set()  # switches whose way up is hurt
        for component in components:
            match fabric.part(component):
                case FabricHost(name=name):
                    jobs.update(self._on_host.get(name, ()))
                case FabricSwitch(tier=1, id=leaf):
                    jobs.update(self._on_leaf(leaf))
                case FabricSwitch(id=switch):
                    crossed.add(switch)
                case Cable() as link if link.id in fabric.links:
                    crossed.add(link.source)
                case Cable(source=source) as cable if isinstance(host := fabric.part(source), FabricHost):
                    jobs.update(self._on_cable(host.name, cable))
        below = {job for leaf in _leaves_under(fabric, crossed) for job in self._on_leaf(leaf)}
        return jobs | {job for job in below if self._may_leave_group(fabric, job)}

    def _on_cable(self, host: str, cable: Cable) -> Iterator[str]:
        return (job for job, adapters in self._on_host.get(host, {}).items() if cable.adapter in adapters)

    def _on_leaf(self, leaf: str) -> Iterator[str]:
        for host, cable in self._cabling.on_leaf(leaf):
            yield from self._on_cable(host, cable)

    def _may_leave_group(self, fabric: Fabric, job: str) -> bool:
        """A Slurm job has one id on all its hosts. A pod's or a container's other ranks are not known."""
        hosts = (fabric.hosts[name] for name in self._hosts[job] if name in fabric.hosts)
        return not job.startswith("slurm:") or len({host.levels.get(Level.LEAF) for host in hosts}) > 1


def _leaves_under(fabric: Fabric, switches: set[str]) -> set[str]:
    seen, waiting = set(switches), list(switches)
    while waiting:
        switch = fabric.switches[waiting.pop()]
        if switch.tier <= 1:
            continue
        for link in switch.links:
            lower = fabric.links[link].source
            if lower not in seen and fabric.switches[lower].tier < switch.tier:
                seen.add(lower)
                waiting.append(lower)
    return {each for each in seen if fabric.switches[each].tier == 1}
