"""Tell storage cables from compute cables on hosts that have no agent to say which is which."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from itertools import combinations

from ..graph import Role
from .names import commonest
from .wiring import HostLink, Wiring


def guess_roles(wiring: Wiring, islands: Mapping[str, str]) -> None:
    """A switch serves one role. Agents' word for it decides; else its cables must mostly look the part."""
    hosts = [
        guessed
        for plugs in wiring.plugs.values()
        if (guessed := [p for p in plugs if p.guessed and p.switch])
    ]
    if not hosts:
        return
    told = defaultdict(list)
    for plugs in wiring.plugs.values():
        for plug in plugs:
            if not plug.guessed:
                told[plug.switch].append(plug.role)
    several = [plugs for plugs in hosts if len(plugs) > 1]
    storage = _lesser(several, islands) | _shared(several)
    roles = {key: Role(commonest(found) or Role.COMPUTE) for key, found in told.items()}
    for plugs in hosts:
        for plug in plugs:
            if plug.role is Role.COMPUTE:
                plug.role = roles.get(plug.switch, Role.STORAGE if plug.switch in storage else Role.COMPUTE)


def _lesser(hosts: list[list[HostLink]], islands: Mapping[str, str]) -> set[str | None]:
    """Switches whose hosts have twice the rate on another port, or twice the bandwidth on another network."""
    cables: Counter[str | None] = Counter()
    lesser: Counter[str | None] = Counter()
    for plugs in hosts:
        totals: dict[str, float] = defaultdict(float)
        for plug in plugs:
            totals[islands[plug.switch or ""]] += plug.expected_bandwidth
        fastest, widest = max(plug.expected_bandwidth for plug in plugs), max(totals.values())
        for plug in plugs:
            cables[plug.switch] += 1
            slow = 0 < 2 * plug.expected_bandwidth <= fastest
            lesser[plug.switch] += slow or 0 < 2 * totals[islands[plug.switch or ""]] <= widest
    return {key for key, count in lesser.items() if count > max(1, cables[key] / 2)}


def _shared(hosts: list[list[HostLink]]) -> set[str | None]:
    """Switches that gather hosts which another of their ports keeps on separate leaves."""
    ports = defaultdict(list)
    together: Counter[tuple[str, str]] = Counter()
    size: Counter[str] = Counter()
    for plugs in hosts:
        for plug in plugs:
            ports[plug.switch].append(plug.port)
    for keys, count in Counter(frozenset(plug.switch or "" for plug in plugs) for plugs in hosts).items():
        size.update(dict.fromkeys(keys, count))
        together.update(dict.fromkeys(combinations(sorted(keys), 2), count))
    usual_port = {key: commonest(names) for key, names in ports.items()}
    gathered: Counter[tuple[str, str | None]] = Counter()
    for pair, count in together.items():
        for wide, leaf in (pair, pair[::-1]):
            if count > max(1, size[leaf] / 2) and usual_port[leaf] != usual_port[wide]:
                gathered[wide, usual_port[leaf]] += 1
    return {wide for (wide, _), leaves in gathered.items() if leaves > 1}
