"""All that a fault does not change: tiers, networks, groups, rails, and what each cable should carry."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from statistics import median_high

from ...common.sorting import natural
from ..graph import Role, State
from . import declared
from .groups import Levels, SwitchTree, group_hosts, names_at
from .model import Declaration, FabricSwitch, Group, Level, ScannedLink, switch_id
from .names import most_common, switch_name
from .rails import check_group, number_rails
from .reports import HostReport
from .scan_results import ScanResults, is_part_of_switch
from .storage import guess_roles
from .tiers import islands_of, neighbours_of, networks_of, switch_roles, tiers_of
from .wiring import HostLink, observed_wiring

_ROLE_ORDER = {role: place for place, role in enumerate(Role)}
_SDR_LANE = 2.5e9 / 8  # every link starts at this speed, and stays there if it can train to no other
_FEWEST_PEERS = 2


def full_width(bandwidth: float | None, width: int | None) -> float:
    """No cable is built with one lane: a link at 1x has lost three."""
    return 4 * bandwidth if bandwidth and width == 1 else bandwidth or 0.0


class FabricLayout:
    def __init__(
        self,
        scans: ScanResults,
        reports: Mapping[str, HostReport],
        awaited: set[str],
        declaration: Declaration,
        published: Levels,
        previous: Levels,
    ) -> None:
        scanned = set(scans.switches)
        self.wiring = wiring = observed_wiring(scans, reports, awaited)
        declared.apply(declaration, wiring, scanned)
        wiring.host_links = {host: wiring.host_links[host] for host in sorted(wiring.host_links, key=natural)}
        neighbours = neighbours_of(wiring)
        islands = islands_of(neighbours)
        guess_roles(wiring, islands)
        self._schemes = number_rails(wiring)
        self._sort_host_links()
        self.tiers = tiers_of(wiring, neighbours)
        hints = declared.declared_levels(declaration)
        names = {host: {**hints.get(host, {}), **published.get(host, {})} for host in wiring.host_links}
        fabrics = names_at(Level.FABRIC, names)
        if len(declaration.roots) > 1:  # separate trees stay apart, even if they were once published as one
            fabrics |= names_at(Level.FABRIC, hints)
        networks = networks_of(wiring, neighbours, islands, self.tiers, scanned, fabrics)
        self._tree = SwitchTree(neighbours, self.tiers, networks)
        self.levels = group_hosts(wiring, self._tree, names, previous)
        self._members: dict[tuple[Level, str], list[str]] = defaultdict(list)
        for level in Level:
            for host, levels in self.levels.items():
                self._members[level, levels[level]].append(host)
        self._group_of = self._assign_switches()
        self._rails = self._check_rails()
        self._sort_host_links()
        self.host_links_on: dict[str | None, list[HostLink]] = defaultdict(list)
        self.expected_of_ports = _expected_of_ports(scans)
        for links in wiring.host_links.values():
            _expect_as_siblings(links)
            for link in links:
                if link.guessed and (expected := self.expected_of_ports.get(link.guid or "")):
                    link.expected_bandwidth = max(link.expected_bandwidth, expected)
                self.host_links_on[link.switch].append(link)
        self.host_by_guid = {link.guid: host for host, links in wiring.host_links.items() for link in links}
        self.expected = self._expect_of_links(scans)
        self._down, self._up = self._capacities(scans)
        self.switches = self._switches()  # by key, in order, with no state yet
        self.groups = self._groups()
        by_name = {network.name: network for network in networks.values()}
        self.networks = {name: by_name[name] for name in sorted(by_name, key=natural)}

    def upwards(self, link: ScannedLink) -> tuple[str, str, str, str]:
        """The lower switch and its port, then the upper."""
        if (self.tiers[link.a], link.a, link.a_port) <= (self.tiers[link.b], link.b, link.b_port):
            return link.a, link.a_port, link.b, link.b_port
        return link.b, link.b_port, link.a, link.a_port

    def _sort_host_links(self) -> None:
        for links in self.wiring.host_links.values():
            links.sort(key=lambda link: (_ROLE_ORDER[link.role], link.rail or 0, natural(link.port)))

    def _assign_switches(self) -> dict[str, str]:
        """A leaf belongs to the leaf group of most of its hosts, and a spine to its leaves' spine group."""
        hosts = defaultdict(list)
        for host, links in self.wiring.host_links.items():
            for link in links:
                if link.role is Role.COMPUTE and (key := link.proper_switch) and self.tiers[key] == 1:
                    hosts[key].append(host)
        leaves = {
            key: most_common(self.levels[host][Level.LEAF] for host in own) or ""
            for key, own in hosts.items()
        }
        pods = {
            key: self.levels[self._members[Level.LEAF, name][0]][Level.SPINE] for key, name in leaves.items()
        }
        spines = {
            key: most_common(pods[near] for near in self._tree.neighbours[key] if near in pods)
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
                links = {h: [p for p in self.wiring.host_links[h] if p.role is Role.COMPUTE] for h in hosts}
                for rail, leaf in check_group(links, self._schemes, leaves[name]).items():
                    rails[leaf].append(rail)
        return rails

    def _expect_of_links(self, scans: ScanResults) -> dict[str, float]:
        """As declared; else the best it has shown, or what most of its lower switch's like links show."""
        siblings = defaultdict(list)
        shown = {}
        for name, link in self.wiring.links.items():
            result = scans.links.get(name)
            shown[name] = max(result.best, full_width(link.bandwidth, link.width)) if result else 0.0
            lower, _, upper, _ = self.upwards(link)
            # Between equals neither end is the lower, and only parallel cables are surely alike.
            level = self.tiers[lower] == self.tiers[upper]
            siblings[lower, upper if level else self.tiers[upper]].append(name)
        expected = {}
        for names in siblings.values():
            usual = median_high(shown[name] for name in names)
            expected.update({name: max(shown[name], usual) for name in names})
        return expected | self.wiring.declared_bandwidths

    def _capacities(self, scans: ScanResults) -> tuple[dict[str | None, float], dict[str, float]]:
        down: dict[str | None, float] = defaultdict(float)
        up: dict[str, float] = defaultdict(float)
        for key, links in self.host_links_on.items():
            down[key] = sum(
                host_link.declared_bandwidth or host_link.expected_bandwidth for host_link in links
            )
        for port in self.wiring.unclaimed:
            down[port.switch] += scans.ports[port.guid].best
        for name, link in self.wiring.links.items():
            lower, _, upper, _ = self.upwards(link)
            up[lower] += self.expected[name]
            if self.tiers[lower] == self.tiers[upper]:
                up[upper] += self.expected[name]
            else:
                down[upper] += self.expected[name]
        return down, up

    def _oversubscription(self, keys: Sequence[str]) -> float | None:
        down, up = sum(self._down[key] for key in keys), sum(self._up[key] for key in keys)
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
                network=self._tree.networks[key].name,
                role=roles.get(key, self._tree.networks[key].role),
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
                oversubscription=self._oversubscription([switch.key for switch in own[name]]),
            )
            for (level, name), hosts in self._members.items()
        }


def _expect_as_siblings(links: list[HostLink]) -> None:
    """An agent does this for its own ports, and knows more about which are alike."""
    if guessed := [link for link in links if link.guessed and link.role is Role.COMPUTE]:
        usual = median_high(link.expected_bandwidth for link in guessed)
        for link in guessed:
            link.expected_bandwidth = max(link.expected_bandwidth, usual)


def _expected_of_ports(scans: ScanResults) -> dict[str, float]:
    """By GUID, the due bandwidth of each port whose lanes are far slower than two thirds of its switch's.

    One switch often has hosts of several kinds. So fewer lanes are no fault, nor lanes of half the speed,
    nor a speed that a second port has too, unless that is SDR.
    """
    lanes: dict[str, dict[str, float]] = defaultdict(dict)  # by switch and port, the speed of one
    for guid, result in scans.ports.items():
        port = result.seen
        if port.switch and port.bandwidth and port.width and not is_part_of_switch(port):
            lanes[port.switch][guid] = port.bandwidth / port.width
    expected = {}
    for speeds in lanes.values():
        trained = Counter(speed for speed in speeds.values() if speed != _SDR_LANE)
        usual = max(trained, key=lambda speed: (trained[speed], speed), default=0.0)
        for guid, speed in speeds.items():
            others = trained.total() - trained[speed]
            agreed = trained[usual] >= max(_FEWEST_PEERS, 2 * others / 3)
            if agreed and 2 * speed < usual and trained[speed] <= 1:
                result = scans.ports[guid]
                lanes_built = 2 if result.seen.width == 2 else 4
                expected[guid] = max(result.best, usual * lanes_built)
    return expected
