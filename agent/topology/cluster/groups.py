"""Put every host in one group of each level, and name the groups.

A name comes from the cabling alone, so that replicas and restarts agree: a leaf group is named after its
first host, which one dead leaf or cable cannot hide, or after its leaf where hosts have only one cable.
A name that was published before takes precedence.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from statistics import median_high

from ..graph import Role
from .clustering import cluster, follow
from .model import Fabric, FabricNetwork, Level
from .names import most_common, safe, switch_name
from .tiers import Neighbours
from .wiring import Wiring

Levels = Mapping[str, Mapping[str, str]]  # group names, by host and level
UNPLACED = "unplaced"  # begins the names of groups that stand for no known place

_NOWHERE = "\1"  # begins the keys of those groups


@dataclass
class SwitchTree:
    neighbours: Neighbours
    tiers: Mapping[str, int]
    networks: Mapping[str, FabricNetwork]


def group_hosts(
    wiring: Wiring, tree: SwitchTree, published: Levels, previous: Levels
) -> dict[str, dict[Level, str]]:
    """`previous` only settles what the cabling leaves open; it gives no names."""
    return _Grouping(wiring, tree, published, previous).named()


class _Grouping:
    def __init__(self, wiring: Wiring, tree: SwitchTree, published: Levels, previous: Levels) -> None:
        self._wiring, self._tree = wiring, tree
        self._published = {level: names_at(level, published) for level in Level}
        self._previous = {level: names_at(level, previous) | self._published[level] for level in Level}
        self._leaves = {
            host: Counter(key for p in links if p.role is Role.COMPUTE and (key := p.proper_switch))
            for host, links in wiring.host_links.items()
        }
        leaf = self._leaf_groups()
        members = _members(leaf)
        leaves = {key: self._own_leaves(hosts) for key, hosts in members.items()}
        fabric = self._fabrics(members, leaves)
        spine = self._spine_groups(members, leaves, fabric)
        domains = self._nvlink_domains()
        self._keys = {
            Level.FABRIC: {host: fabric[key] for host, key in leaf.items()},
            Level.SPINE: {host: spine[key] for host, key in leaf.items()},
            Level.LEAF: leaf,
            Level.NVLINK: {host: f"{domains[host]}\0{key}" for host, key in leaf.items()},
        }

    def _leaf_groups(self) -> dict[str, str]:
        groups = cluster(self._leaves, self._previous[Level.LEAF])
        domains = self._wiring.nvlink_domains
        for host, key in follow(self._leaves.keys() - groups.keys(), domains, groups).items():
            groups[host] = f"{_NOWHERE}{key}" if key.startswith("\0") else key
        return {host: groups.get(host, f"{_NOWHERE}{host}") for host in self._leaves}

    def _own_leaves(self, hosts: list[str]) -> list[str]:
        """Without those that only a miswired cable or two lead to."""
        cables: Counter[str] = Counter()
        for host in hosts:
            cables.update(self._leaves[host])
        most = max(cables.values(), default=0)
        return [key for key, count in cables.items() if 2 * count > most]

    def _previous_above(self, level: Level, members: Mapping[str, list[str]]) -> dict[str, str]:
        known = self._previous[level]
        names = {key: most_common(known[h] for h in hosts if h in known) for key, hosts in members.items()}
        return {key: name for key, name in names.items() if name and not key.startswith(_NOWHERE)}

    def _fabrics(self, members: Mapping[str, list[str]], leaves: Mapping[str, list[str]]) -> dict[str, str]:
        networks = {
            key: Counter(self._tree.networks[leaf].name for leaf in own) for key, own in leaves.items()
        }
        fabrics = cluster(networks, self._previous_above(Level.FABRIC, members))
        # A group that is only remembered, with no word of what was above it, is most likely with the rest.
        usual = most_common(fabrics.values()) or Role.COMPUTE.value
        return {key: fabrics.get(key, _NOWHERE if key.startswith(_NOWHERE) else usual) for key in members}

    def _spine_groups(
        self, members: Mapping[str, list[str]], leaves: Mapping[str, list[str]], fabric: Mapping[str, str]
    ) -> dict[str, str]:
        above = {key: self._above(own) for key, own in leaves.items()}
        groups = cluster(above, self._previous_above(Level.SPINE, members))
        pods = defaultdict(set)
        for key, pod in groups.items():
            pods[fabric[key]].add(pod)
        for key in members.keys() - groups.keys():
            alone = key.startswith(_NOWHERE) or len(pods[fabric[key]]) > 1
            groups[key] = key if alone else min(pods[fabric[key]], default="")
        return {key: f"{pod}\0{fabric[key]}" for key, pod in groups.items()}

    def _above(self, leaves: list[str]) -> Counter[str]:
        """The spines of these leaves. Where there are none, as in a dragonfly, their neighbourhood."""
        spines: Counter[str] = Counter()
        peers: set[str] = set()
        for leaf in leaves:
            for near, links in self._tree.neighbours[leaf].items():
                if self._tree.tiers[near] > self._tree.tiers[leaf]:
                    spines[near] += links
                else:
                    peers.update((leaf, near))
        return spines or Counter(peers)

    def _nvlink_domains(self) -> dict[str, str]:
        known = self._wiring.nvlink_domains
        domains = known | follow(self._leaves.keys() - known.keys(), self._published[Level.NVLINK], known)
        return {host: domains.get(host, f"\2{host}") for host in self._leaves}

    def named(self) -> dict[str, dict[Level, str]]:
        members = {level: _members(keys) for level, keys in self._keys.items()}
        names: dict[Level, dict[str, str]] = {}
        taken: set[str] = set()
        for level in reversed(Level):
            names[level] = self._inherit(level, members[level], taken)
        anchors = self._anchors(members[Level.LEAF])
        pods = Counter(self._keys[Level.FABRIC][hosts[0]] for hosts in members[Level.SPINE].values())
        parts = Counter(self._wiring.nvlink_domains.get(hosts[0]) for hosts in members[Level.NVLINK].values())

        def fabric(host: str) -> str:
            key = self._keys[Level.FABRIC][host]
            return UNPLACED if key == _NOWHERE else key.lstrip("\0")

        def spine(host: str) -> str:
            key = self._keys[Level.FABRIC][host]
            only = pods[key] == 1 and key != _NOWHERE
            return self._title(Level.SPINE, host, names[Level.FABRIC][key] if only else anchors[host])

        def nvlink(host: str) -> str:
            domain = self._wiring.nvlink_domains.get(host)
            return f"nvlink-{host if not domain else domain if parts[domain] == 1 else f'{domain}-{host}'}"

        defaults: dict[Level, Callable[[str], str]] = {
            Level.FABRIC: fabric,
            Level.SPINE: spine,
            Level.LEAF: lambda host: self._title(Level.LEAF, host, anchors[host]),
            Level.NVLINK: nvlink,
        }
        for level, default in defaults.items():
            for key, hosts in members[level].items():
                if key not in names[level]:
                    names[level][key] = _unique(default(hosts[0]), taken)
        return {
            host: {level: names[level][self._keys[level][host]] for level in Level} for host in self._leaves
        }

    def _title(self, level: Level, host: str, anchor: str) -> str:
        if self._keys[Level.LEAF][host].startswith(_NOWHERE):
            return f"{UNPLACED}-{level}-{host}"
        return anchor if anchor.startswith(level) else f"{level}-{anchor}"

    def _inherit(self, level: Level, members: Mapping[str, list[str]], taken: set[str]) -> dict[str, str]:
        """Each published name goes to the group that has most of the hosts that bore it."""
        published = self._published[level]
        claims = [
            (-count, place, name, key)
            for place, (key, hosts) in enumerate(members.items())
            for name, count in Counter(published[host] for host in hosts if host in published).items()
            if not key.startswith(_NOWHERE)
        ]
        names = {}
        for _, _, name, key in sorted(claims):
            if key not in names and name not in taken:
                names[key] = name
                taken.add(name)
        return names

    def _anchors(self, members: Mapping[str, list[str]]) -> dict[str, str]:
        """By the first host of each leaf group, what that group is named after."""
        anchors = {hosts[0]: hosts[0] for hosts in members.values()}
        cables = [sum(p.role is Role.COMPUTE for p in links) for links in self._wiring.host_links.values()]
        if median_high([count for count in cables if count] or [0]) != 1:
            return anchors
        names = {key: switch_name(switch.name) for key, switch in self._wiring.switches.items()}
        uses = Counter(names.values())
        for hosts in members.values():
            if leaf := most_common(key for host in hosts for key in self._leaves[host]):
                # A name with blanks is the factory's, which the next switch will have too.
                own = uses[names[leaf]] == 1 and len(names[leaf].split()) == 1
                anchors[hosts[0]] = names[leaf] if own else leaf
        return anchors


def levels_of(fabric: Fabric) -> Levels:
    return {name: {level.value: host.levels[level] for level in Level} for name, host in fabric.hosts.items()}


def is_placed(levels: Mapping[Level, str]) -> bool:
    return not levels[Level.LEAF].startswith(f"{UNPLACED}-{Level.LEAF}-")


def names_at(level: Level, levels: Levels) -> dict[str, str]:
    names = ((host, own.get(level)) for host, own in levels.items())
    return {host: name for host, name in names if name and not name.startswith(UNPLACED)}


def _members(keys: Mapping[str, str]) -> dict[str, list[str]]:
    members = defaultdict(list)
    for host, key in keys.items():
        members[key].append(host)
    return members


def _unique(wanted: str, taken: set[str]) -> str:
    name, number = safe(wanted), 1
    while name in taken:
        number += 1
        name = safe(f"{wanted}-{number}")
    taken.add(name)
    return name
