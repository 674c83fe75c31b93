"""Tell storage cables from compute cables on hosts that have no agent to say which is which."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from itertools import combinations

from ..graph import Role
from .names import most_common
from .wiring import HostLink, Wiring


def guess_roles(wiring: Wiring, islands: Mapping[str, str]) -> None:
    """A switch serves one role. Agents' word for it decides; else its cables must mostly look the part."""
    hosts = [
        guessed
        for links in wiring.host_links.values()
        if (guessed := [p for p in links if p.guessed and p.switch])
    ]
    if not hosts:
        return
    told = defaultdict(list)
    for links in wiring.host_links.values():
        for link in links:
            if not link.guessed:
                told[link.switch].append(link.role)
    several = [links for links in hosts if len(links) > 1]
    storage = _slower(several, islands) | _shared(several)
    roles = {key: Role(most_common(found) or Role.COMPUTE) for key, found in told.items()}
    for links in hosts:
        for link in links:
            if link.role is Role.COMPUTE:
                link.role = roles.get(link.switch, Role.STORAGE if link.switch in storage else Role.COMPUTE)


def _slower(hosts: list[list[HostLink]], islands: Mapping[str, str]) -> set[str | None]:
    """Switches whose hosts have twice the rate on another port, or twice the bandwidth on another network."""
    cables: Counter[str | None] = Counter()
    slower: Counter[str | None] = Counter()
    for links in hosts:
        totals: dict[str, float] = defaultdict(float)
        for link in links:
            totals[islands[link.switch or ""]] += link.expected_bandwidth
        fastest, widest = max(link.expected_bandwidth for link in links), max(totals.values())
        for link in links:
            cables[link.switch] += 1
            slow = 0 < 2 * link.expected_bandwidth <= fastest
            slower[link.switch] += slow or 0 < 2 * totals[islands[link.switch or ""]] <= widest
    return {key for key, count in slower.items() if count > max(1, cables[key] / 2)}


def _shared(hosts: list[list[HostLink]]) -> set[str | None]:
    """Switches that gather hosts which another of their ports keeps on separate leaves."""
    ports = defaultdict(list)
    together: Counter[tuple[str, str]] = Counter()
    size: Counter[str] = Counter()
    for links in hosts:
        for link in links:
            ports[link.switch].append(link.port)
    for keys, count in Counter(frozenset(link.switch or "" for link in links) for links in hosts).items():
        size.update(dict.fromkeys(keys, count))
        together.update(dict.fromkeys(combinations(sorted(keys), 2), count))
    usual_port = {key: most_common(names) for key, names in ports.items()}
    gathered: Counter[tuple[str, str | None]] = Counter()
    for pair, count in together.items():
        for wide, leaf in (pair, pair[::-1]):
            if count > max(1, size[leaf] / 2) and usual_port[leaf] != usual_port[wide]:
                gathered[wide, usual_port[leaf]] += 1
    return {wide for (wide, _), leaves in gathered.items() if leaves > 1}
