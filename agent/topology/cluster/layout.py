"""All that a fault does not change: tiers, networks, groups, rails, and what each cable should carry."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from statistics import median_high

from ..graph import Role, State
from . import declared
from .groups import Levels, SwitchTree, group_hosts, names_at
from .model import Declaration, FabricSwitch, Group, Level, ScannedLink, switch_id
from .names import commonest, natural, switch_name
from .port_speeds import expected_of_ports
from .rails import check_group, number_rails
from .reports import HostReport
from .scan_results import ScanResults
from .storage import guess_roles
from .tiers import islands_of, neighbours_of, networks_of, switch_roles, tiers_of
from .wiring import HostLink, observed_wiring

_ROLE_ORDER = {role: place for place, role in enumerate(Role)}


def full_width(bandwidth: float | None, width: int | None) -> float:
    """No cable is built with one lane: a link at 1x has lost three."""
    return (bandwidth or 0.0) * (4 if width == 1 else 1)


class FabricLayout:
    def __init__(
        self,
        sightings: ScanResults,
        reports: Mapping[str, HostReport],
        awaited: set[str],
        declaration: Declaration,
        published: Levels,
        previous: Levels,
    ) -> None:
        scanned = set(sightings.switches)
        self.wiring = wiring = observed_wiring(sightings, reports, awaited)
        declared.apply(declaration, wiring, scanned)
        wiring.plugs = {host: wiring.plugs[host] for host in sorted(wiring.plugs, key=natural)}
        neighbours = neighbours_of(wiring)
        islands = islands_of(neighbours)
        guess_roles(wiring, islands)
        self._schemes = number_rails(wiring)
        self._sort_plugs()
        self.tiers = tiers_of(wiring, neighbours)
        hints = declared.declared_levels(declaration)
        names = {host: {**hints.get(host, {}), **published.get(host, {})} for host in wiring.plugs}
        fabrics = names_at(Level.FABRIC, names)
        if len(declaration.roots) > 1:  # separate trees stay apart, even if they were once published as one
            fabrics |= names_at(Level.FABRIC, hints)
        networks = networks_of(wiring, neighbours, islands, self.tiers, scanned, fabrics)
        self._shape = SwitchTree(neighbours, self.tiers, networks)
        self.levels = group_hosts(wiring, self._shape, names, previous)
        self._members: dict[tuple[Level, str], list[str]] = defaultdict(list)
        for level in Level:
            for host, levels in self.levels.items():
                self._members[level, levels[level]].append(host)
        self._group_of = self._assign_switches()
        self._rails = self._check_rails()
        self._sort_plugs()
        self.plugs_on: dict[str | None, list[HostLink]] = defaultdict(list)
        self.expected_of_ports = expected_of_ports(sightings)
        for plugs in wiring.plugs.values():
            _expect_as_siblings(plugs)
            for plug in plugs:
                if plug.guessed and (expected := self.expected_of_ports.get(plug.guid or "")):
                    plug.expected_bandwidth = max(plug.expected_bandwidth, expected)
                self.plugs_on[plug.switch].append(plug)
        self.host_by_guid = {plug.guid: host for host, plugs in wiring.plugs.items() for plug in plugs}
        self.expected = self._expect_of_links(sightings)
        self._down, self._up = self._capacities(sightings)
        self.switches = self._switches()  # by key, in order, with no state yet
        self.groups = self._groups()
        by_name = {network.name: network for network in networks.values()}
        self.networks = {name: by_name[name] for name in sorted(by_name, key=natural)}

    def upwards(self, link: ScannedLink) -> tuple[str, str, str, str]:
        """The lower switch and its port, then the upper."""
        if (self.tiers[link.a], link.a, link.a_port) <= (self.tiers[link.b], link.b, link.b_port):
            return link.a, link.a_port, link.b, link.b_port
        return link.b, link.b_port, link.a, link.a_port

    def _sort_plugs(self) -> None:
        for plugs in self.wiring.plugs.values():
            plugs.sort(key=lambda plug: (_ROLE_ORDER[plug.role], plug.rail or 0, natural(plug.port)))

    def _assign_switches(self) -> dict[str, str]:
        """A leaf belongs to the leaf group of most of its hosts, and a spine to its leaves' spine group."""
        hosts = defaultdict(list)
        for host, plugs in self.wiring.plugs.items():
            for plug in plugs:
                if plug.role is Role.COMPUTE and (key := plug.proper_switch) and self.tiers[key] == 1:
                    hosts[key].append(host)
        leaves = {
            key: commonest(self.levels[host][Level.LEAF] for host in own) or "" for key, own in hosts.items()
        }
        pods = {
            key: self.levels[self._members[Level.LEAF, name][0]][Level.SPINE] for key, name in leaves.items()
        }
        spines = {
            key: commonest(pods[near] for near in self._shape.neighbours[key] if near in pods)
            for key, tier in self.tiers.items()
            if tier == 2
        }
        return leaves | {key: name for key, name in spines.items() if name}

    def _check_rails(self) -> dict[str, list[int]]:
        leaves = defaultdict(set)
        for key, name in self._group_of.items():
            leaves[name].add(key)
        rails = defaultdict(list)
        for (level, name), hosts in self._members.items():
            if level is Level.LEAF:
                plugs = {h: [p for p in self.wiring.plugs[h] if p.role is Role.COMPUTE] for h in hosts}
                for rail, leaf in check_group(plugs, self._schemes, leaves[name]).items():
                    rails[leaf].append(rail)
        return rails

    def _expect_of_links(self, sightings: ScanResults) -> dict[str, float]:
        """As declared; else the best it has shown, or what most of its lower switch's like links show."""
        siblings = defaultdict(list)
        shown = {}
        for name, link in self.wiring.links.items():
            sighting = sightings.links.get(name)
            shown[name] = max(sighting.best, full_width(link.bandwidth, link.width)) if sighting else 0.0
            lower, _, upper, _ = self.upwards(link)
            # Between equals neither end is the lower, and only parallel cables are surely alike.
            level = self.tiers[lower] == self.tiers[upper]
            siblings[lower, upper if level else self.tiers[upper]].append(name)
        expected = {}
        for names in siblings.values():
            usual = median_high(shown[name] for name in names)
            expected.update({name: max(shown[name], usual) for name in names})
        return expected | self.wiring.declared_bandwidths

    def _capacities(self, sightings: ScanResults) -> tuple[dict[str | None, float], dict[str, float]]:
        down: dict[str | None, float] = defaultdict(float)
        up: dict[str, float] = defaultdict(float)
        for key, plugs in self.plugs_on.items():
            down[key] = sum(plug.declared_bandwidth or plug.expected_bandwidth for plug in plugs)
        for port in self.wiring.strays:
            down[port.switch] += sightings.ports[port.guid].best
        for name, link in self.wiring.links.items():
            lower, _, upper, _ = self.upwards(link)
            up[lower] += self.expected[name]
            if self.tiers[lower] == self.tiers[upper]:
                up[upper] += self.expected[name]
            else:
                down[upper] += self.expected[name]
        return down, up

    def _oversubscription(self, keys: Iterable[str]) -> float | None:
        down, up = (
            sum(side) for side in zip((0.0, 0.0), *((self._down[k], self._up[k]) for k in keys), strict=True)
        )
        return round(down / up, 2) if down and up else None

    def _switches(self) -> dict[str, FabricSwitch]:
        links = defaultdict(list)
        for name in sorted(self.wiring.links):
            for key in {self.wiring.links[name].a, self.wiring.links[name].b}:
                links[key].append(name)
        roles = switch_roles(self.wiring)
        switches = [
            FabricSwitch(
                id=switch_id(key),
                state=State.UNKNOWN,
                key=key,
                name=switch_name(switch.name) or key,
                tier=self.tiers[key],
                network=self._shape.networks[key].name,
                role=roles.get(key, self._shape.networks[key].role),
                group=self._group_of.get(key),
                rails=tuple(sorted(set(self._rails.get(key, ())))),
                ports=switch.ports,
                lid=switch.lid,
                oversubscription=self._oversubscription([key]),
                links=tuple(links[key]),
            )
            for key, switch in self.wiring.switches.items()
        ]
        switches.sort(key=lambda each: (natural(each.network), each.tier, natural(each.name), each.key))
        return {switch.key: switch for switch in switches}

    def _groups(self) -> dict[str, Group]:
        own = defaultdict(list)
        for switch in sorted(self.switches.values(), key=lambda switch: switch.rails):
            own[switch.group].append(switch)
        return {
            name: Group(
                name=name,
                level=level,
                parent=self.levels[hosts[0]][level.above] if level.above else None,
                hosts=tuple(hosts),
                switches=tuple(switch.id for switch in own[name]),
                oversubscription=self._oversubscription(switch.key for switch in own[name]),
            )
            for (level, name), hosts in self._members.items()
        }


def _expect_as_siblings(plugs: list[HostLink]) -> None:
    """An agent does this for its own ports, and knows more about which are alike."""
    if guessed := [plug for plug in plugs if plug.guessed and plug.role is Role.COMPUTE]:
        usual = median_high(plug.expected_bandwidth for plug in guessed)
        for plug in guessed:
            plug.expected_bandwidth = max(plug.expected_bandwidth, usual)
