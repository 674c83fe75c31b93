"""The fabric as Slurm must be told it: each of its nodes once, by its name, and none moved on ignorance."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from ....common.sorting import natural
from ....topology.cluster.groups import UNPLACED
from ....topology.cluster.model import Fabric, FabricHost, Group, Level, host_id
from ....topology.cluster.names import safe
from ....topology.graph import State
from ..translator import Levels

_TREE = (Level.LEAF, Level.SPINE, Level.FABRIC)


def fabric_for_slurm(
    nodes: Iterable[str], hosts: Mapping[str, str], fabric: Fabric, published: Mapping[str, Levels]
) -> Fabric:
    """A node keeps its `published` place unless a complete view shows another. One that has neither is
    listed as unplaced, because Slurm gives no job a node that its tree lacks."""
    sites = {node: fabric.hosts.get(hosts.get(node, "")) for node in sorted(nodes, key=natural)}
    before = {
        node: {
            level: safe(name)
            for level, name in published.get(node, {}).items()
            if not name.startswith(UNPLACED)
        }
        for node in sites
    }
    seen = {
        node: site
        for node, site in sites.items()
        if site and site.placed and (fabric.complete or Level.LEAF not in before[node])
    }
    tree, blocks, levels = _Tree(), dict[str, str](), {}
    # What is seen comes first, and so decides where a group hangs that it shares with what is remembered.
    for node in (*seen, *(node for node in sites if node not in seen)):
        own: Levels = (
            {level.value: name for level, name in seen[node].levels.items()} if node in seen else before[node]
        )
        levels[node] = (
            tree.path(own) if Level.LEAF in own else {level: f"{UNPLACED}-{level}" for level in _TREE}
        )
    placed_hosts = {}
    for node, site in sites.items():
        block = before[node].get(Level.NVLINK)
        if site and site.nvlink_domain:
            block = blocks.setdefault(site.nvlink_domain, site.levels[Level.NVLINK])
        placed_hosts[node] = FabricHost(
            id=host_id(node),
            state=State.UNKNOWN,
            name=node,
            agent=True,
            levels=levels[node] | {Level.NVLINK: block or f"{UNPLACED}-{Level.NVLINK}"},
            placed=not levels[node][Level.LEAF].startswith(UNPLACED),
            nvlink_domain=block,
        )
    return Fabric(hosts=placed_hosts, groups=_groups(placed_hosts.values()), simulated=fabric.simulated)


class _Tree:
    """slurmctld exits on a name that is used twice. A file that was written by hand may lack levels."""

    def __init__(self) -> None:
        self._levels: dict[str, Level] = {}
        self._parents: dict[str, str] = {}
        self._usual_fabric: str | None = None

    def path(self, wanted: Levels) -> dict[Level, str]:
        leaf = self._name(Level.LEAF, wanted[Level.LEAF])
        if leaf not in self._parents:
            self._parents[leaf] = self._name(Level.SPINE, wanted.get(Level.SPINE, "spine"))
        if (spine := self._parents[leaf]) not in self._parents:
            fabric = wanted.get(Level.FABRIC) or self._usual_fabric or "fabric"
            self._parents[spine] = self._name(Level.FABRIC, fabric)
            self._usual_fabric = self._usual_fabric or fabric
        return {Level.LEAF: leaf, Level.SPINE: spine, Level.FABRIC: self._parents[spine]}

    def _name(self, level: Level, name: str) -> str:
        while self._levels.setdefault(name, level) is not level:
            name = safe(f"{level}-{name}")
        return name


def _groups(hosts: Iterable[FabricHost]) -> dict[str, Group]:
    members: dict[tuple[Level, str], list[FabricHost]] = defaultdict(list)
    for host in hosts:
        for level in Level:
            members[level, host.levels[level]].append(host)
    return {
        name: Group(
            name=name,
            level=level,
            parent=own[0].levels[level.above] if level.above else None,
            hosts=tuple(host.name for host in own),
        )
        for wanted in Level
        for (level, name), own in members.items()
        if level is wanted
    }
