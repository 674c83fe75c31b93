"""Lay the operator's declaration over what has been observed.

A declared switch is a real one if its GUID or name is known from a scan or an agent. Otherwise it may be
a mere heading, as in most Slurm files, and it gives way where its hosts are seen on real switches.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import count

import msgspec

from ...common.sorting import natural
from ..graph import Role
from .groups import UNPLACED
from .model import Declaration, DeclaredCable, Level, link_id
from .names import safe, switch_name
from .wiring import HostLink, Wiring


def merged(declarations: Sequence[Declaration]) -> Declaration:
    return Declaration(
        switches=tuple({switch.key: switch for each in declarations for switch in each.switches}.values()),
        cables=tuple(dict.fromkeys(cable for each in declarations for cable in each.cables)),
        links=tuple(dict.fromkeys(link for each in declarations for link in each.links)),
        nvlink_domains={host: name for each in declarations for host, name in each.nvlink_domains.items()},
        roots=tuple(root for each in declarations for root in each.roots),
    )


def declared_levels(declaration: Declaration) -> dict[str, dict[str, str]]:
    """Group names by host and level, as far as the declaration is a plain tree."""
    names = {switch.key: safe(switch.name or switch.key) for switch in declaration.switches}
    leaves, parents = defaultdict(set), _parents(declaration)
    for cable in declaration.cables:
        if cable.role is Role.COMPUTE:
            leaves[cable.host].add(cable.switch)
    levels, tops = {}, {}
    for host, above in leaves.items():
        path: list[str] = []
        while len(above) == 1 and (key := min(above)) not in path:
            path.append(key)
            above = parents[key]
        named = zip((Level.LEAF, Level.SPINE, Level.FABRIC), path[:2] + path[2:][-1:], strict=False)
        if path and names[path[0]] != UNPLACED:
            levels[host] = {level.value: names[key] for level, key in named}
            tops[host] = path[-1]
    roots = set(declaration.roots)
    if len(roots.intersection(tops.values())) > 1:
        _name_islands(levels, {host: top for host, top in tops.items() if top in roots}, set(names.values()))
    return levels


def _name_islands(levels: dict[str, dict[str, str]], roots: Mapping[str, str], taken: set[str]) -> None:
    """Slurm runs no job across two trees. Each is a fabric, even if it has too few levels to name one."""
    usual = (Role.COMPUTE.value if number == 1 else f"{Role.COMPUTE}-{number}" for number in count(1))
    unused = (name for name in usual if name not in taken)
    fabrics: dict[str, str] = defaultdict(lambda: next(unused))
    for host in sorted(roots, key=natural):
        if Level.FABRIC not in (own := levels[host]):
            own[Level.FABRIC.value] = fabrics[roots[host]]
            own.setdefault(Level.SPINE.value, f"{Level.SPINE}-{own[Level.FABRIC]}")


def apply(declaration: Declaration, wiring: Wiring, scanned: set[str]) -> None:
    """`scanned` holds the keys of the switches that scans have shown."""
    wiring.nvlink_domains = declaration.nvlink_domains | wiring.nvlink_domains
    for host in declaration.nvlink_domains:
        wiring.host_links.setdefault(host, [])
    real = _real_keys(declaration, wiring)
    pairs = _pair_with_host_links(declaration, wiring)
    seen_elsewhere: Counter[str] = Counter()
    for cable, host_link, _ in pairs:
        seen_elsewhere[cable.switch] += 1 if host_link.switch else -1
    headings = {key for key, votes in seen_elsewhere.items() if votes > 0 and key not in real}
    for cable, host_link, exact in pairs:
        host_link.declared_bandwidth = cable.bandwidth
        if cable.adapter:
            host_link.role = cable.role
        key = real.get(cable.switch, cable.switch)
        if cable.switch in headings:
            continue
        if not host_link.switch:
            host_link.switch, host_link.inferred = key, True
        elif host_link.switch == key:
            host_link.as_declared = True
        elif exact and (cable.switch in real or cable.adapter):
            host_link.expected_switch = key
    _add_links(declaration, wiring, real, headings, scanned)
    used = {key for _, host_link, _ in pairs for key in (host_link.switch, host_link.expected_switch)}
    used.update(end for link in wiring.links.values() for end in (link.a, link.b))
    for switch in declaration.switches:
        if switch.key not in real and switch.key in used:
            wiring.switches[switch.key] = switch


def _real_keys(declaration: Declaration, wiring: Wiring) -> dict[str, str]:
    by_name = defaultdict(set)
    for key, switch in wiring.switches.items():
        for name in (switch.name, switch_name(switch.name)):
            by_name[name].add(key)
    real = {}
    for switch in declaration.switches:
        if switch.key in wiring.switches:
            real[switch.key] = switch.key
        elif len(by_name[switch.name]) == 1:
            real[switch.key] = min(by_name[switch.name])
    return real


def _pair_with_host_links(
    declaration: Declaration, wiring: Wiring
) -> list[tuple[DeclaredCable, HostLink, bool]]:
    """The flag says that this very port was meant. A host that lacks a declared one is given it."""
    pairs = []
    vague: dict[tuple[str, Role], list[DeclaredCable]] = defaultdict(list)
    for cable in declaration.cables:
        links = wiring.host_links.setdefault(cable.host, [])
        if not cable.adapter:
            vague[cable.host, cable.role].append(cable)
            continue
        own = [link for link in links if cable.adapter in (link.port, link.port.rpartition("/")[0])]
        if not own:
            port = cable.adapter if "/" in cable.adapter else f"{cable.adapter}/1"
            own = [HostLink(host=cable.host, port=port)]
            links += own
        pairs += [(cable, link, True) for link in own]
    named = {(link.host, link.port) for _, link, _ in pairs}
    for (host, role), cables in vague.items():
        own = [
            link for link in wiring.host_links[host] if link.role is role and (host, link.port) not in named
        ]
        if not own:
            own = [HostLink(host=host, port=f"{role}{number}/1", role=role) for number in range(len(cables))]
            wiring.host_links[host] += own
        own.sort(key=lambda link: (link.rail or 0, natural(link.port)))
        pairs += [(cables[n * len(cables) // len(own)], link, len(cables) == 1) for n, link in enumerate(own)]
    return pairs


def _add_links(
    declaration: Declaration, wiring: Wiring, real: Mapping[str, str], headings: set[str], scanned: set[str]
) -> None:
    if not declaration.links:
        return
    observed = defaultdict(list)
    for name in sorted(wiring.links):
        observed[frozenset((wiring.links[name].a, wiring.links[name].b))].append(name)
    linked = {key for pair in observed for key in pair}
    # Where some upper switch is real, the declaration is about hardware, and what it adds is missing.
    literal = any(link.b in real for link in declaration.links)
    non_empty = _non_empty(declaration, headings)
    for declared in declaration.links:
        a, b = real.get(declared.a, declared.a), real.get(declared.b, declared.b)
        if cables := observed[frozenset((a, b))]:
            name = cables.pop()
        elif a != b and declared.a in non_empty and (literal or a not in linked):
            link = msgspec.structs.replace(declared, a=a, b=b, bandwidth=None)
            name = link_id(a, link.a_port, b, link.b_port)
            wiring.links[name] = link
            if literal and (a in scanned or b in scanned):
                wiring.absent |= {name, *({a, b} - scanned)}
        else:
            continue
        if declared.bandwidth:
            wiring.declared_bandwidths[name] = declared.bandwidth


def _non_empty(declaration: Declaration, headings: set[str]) -> set[str]:
    """The switches that are left with something beneath them."""
    parents = _parents(declaration)
    bottom = {cable.switch for cable in declaration.cables}
    bottom |= parents.keys() - {link.b for link in declaration.links}
    non_empty, reached = set[str](), bottom - headings
    while reached:
        non_empty |= reached
        reached = {parent for key in reached for parent in parents[key]} - non_empty
    return non_empty


def _parents(declaration: Declaration) -> dict[str, set[str]]:
    parents = defaultdict(set)
    for link in declaration.links:
        parents[link.a].add(link.b)
    return parents
