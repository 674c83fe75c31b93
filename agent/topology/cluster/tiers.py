"""The shape of the switches: their tiers, and the separate networks that they form."""

from collections import Counter, defaultdict
from collections.abc import Mapping

from ...common.sorting import natural
from ..graph import Role
from .clustering import components
from .model import FabricNetwork
from .names import most_common
from .wiring import Wiring

Neighbours = Mapping[str, Counter[str]]  # by switch, the number of links to each other switch


def neighbours_of(wiring: Wiring) -> Neighbours:
    neighbours: dict[str, Counter[str]] = {key: Counter() for key in wiring.switches}
    for (a, b), links in Counter((link.a, link.b) for link in wiring.links.values()).items():
        if a != b:
            neighbours[a][b] += links
            neighbours[b][a] += links
    return neighbours


def islands_of(neighbours: Neighbours) -> dict[str, str]:
    return components(neighbours, ((a, b) for a, near in neighbours.items() for b in near if a < b))


def tiers_of(wiring: Wiring, neighbours: Neighbours) -> dict[str, int]:
    """Leaves hold the adapters, and every other switch is as high as it is far from one."""
    adapters = Counter(link.proper_switch for links in wiring.host_links.values() for link in links)
    adapters.update(port.switch for port in wiring.unclaimed)

    def is_spine(key: str) -> bool:
        """A management host is often plugged into a spine."""
        busier = sum(adapters[near] > 2 * adapters[key] for near in neighbours[key])
        return busier >= max(2, len(neighbours[key]) / 2) and 2 * adapters[key] <= neighbours[key].total()

    leaves = {key for key in neighbours if adapters[key] and not is_spine(key)}
    tiers = _distances(leaves, neighbours)
    # A leaf with no host yet looks like a core, but its spines are all those of some other leaf.
    # Cores above a single pod look the same; only its name can tell such a switch from a leaf.
    empty = {
        key
        for key, tier in tiers.items()
        if tier == 3
        and "core" not in wiring.switches[key].name.lower()
        and _has_leaf_twin(key, leaves, neighbours)
        and neighbours[key].keys() != {min(neighbours[key])}
    }
    tiers = _distances(leaves | empty, neighbours) if empty else tiers
    return {key: tiers.get(key, 1) for key in neighbours}


def _has_leaf_twin(key: str, leaves: set[str], neighbours: Neighbours) -> bool:
    spines = neighbours[key].keys()
    return any(spines <= neighbours[other].keys() for other in neighbours[min(spines)] if other in leaves)


def _distances(leaves: set[str], neighbours: Neighbours) -> dict[str, int]:
    tiers: dict[str, int] = {}
    tier, reached = 1, leaves
    while reached:
        tiers.update(dict.fromkeys(reached, tier))
        tier, reached = tier + 1, {near for key in reached for near in neighbours[key] if near not in tiers}
    return tiers


def switch_roles(wiring: Wiring) -> dict[str, Role]:
    """Of the switches that hosts are plugged into: the role of most of those cables."""
    roles = defaultdict(list)
    for links in wiring.host_links.values():
        for link in links:
            if link.proper_switch:
                roles[link.proper_switch].append(link.role)
    return {key: Role(most_common(found) or Role.COMPUTE) for key, found in roles.items()}


def networks_of(
    wiring: Wiring,
    neighbours: Neighbours,
    islands: Mapping[str, str],
    tiers: Mapping[str, int],
    scanned: set[str],
    fabrics: Mapping[str, str],
) -> dict[str, FabricNetwork]:
    """By switch. A leaf that only agents know, or a switch with no cable at all, joins its like, unless
    the `fabrics` that hosts are declared or published to be in keep them apart."""
    roles = switch_roles(wiring)
    members = defaultdict(list)
    for key in sorted(neighbours):
        members[islands[key]].append(key)

    def kind(keys: list[str]) -> tuple[Role, str | None]:
        found = {roles[key] for key in keys if key in roles}
        layer = most_common(layer for key in keys if (layer := wiring.switches[key].link_layer))
        return next((role for role in Role if role in found), Role.COMPUTE), layer

    said = defaultdict(list)
    for host, name in fabrics.items():
        for link in wiring.host_links[host]:
            if link.role is Role.COMPUTE and link.proper_switch:
                said[islands[link.proper_switch]].append(name)

    largest: dict[tuple[Role, str | None], dict[str | None, list[str]]] = defaultdict(dict)  # by fabric
    merged = []
    for keys in sorted(members.values(), key=lambda keys: (-len(keys), keys[0] not in scanned, keys[0])):
        fabric, known = most_common(said[islands[keys[0]]]), largest[kind(keys)]
        if fabric and fabric not in known and None in known:
            known[fabric] = known.pop(None)
        like = next(iter(known.values())) if known and not fabric else known.setdefault(fabric, keys)
        if like is not keys and len(keys) == 1 and (keys[0] not in scanned or keys[0] not in roles):
            like += keys
        else:
            merged.append(keys)

    first_cable: dict[str | None, tuple[int, int]] = {}
    for place, links in enumerate(wiring.host_links.values()):
        for number, link in enumerate(links):
            first_cable.setdefault(link.switch, (place, number))
    last = (len(wiring.host_links), 0)
    merged.sort(key=lambda keys: min((first_cable.get(key, last), natural(key)) for key in keys))
    networks: dict[str, FabricNetwork] = {}
    count: Counter[Role] = Counter()
    for keys in merged:
        role, layer = kind(keys)
        count[role] += 1
        network = FabricNetwork(
            name=role.value if count[role] == 1 else f"{role}-{count[role]}",
            role=role,
            link_layer=layer,
            tiers=max(tiers[key] for key in keys),
            tree=all(tiers[near] != tiers[key] for key in keys for near in neighbours[key]),
        )
        networks.update(dict.fromkeys(keys, network))
    return networks
