"""Number the rails, and hold each cable against those of the other hosts in its group."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from ...common.sorting import natural
from ..graph import Role
from .model import Miswiring
from .wiring import HostLink, Wiring

Scheme = tuple[str, ...]  # the names of a kind of host's compute ports, by rail


def number_rails(wiring: Wiring) -> dict[str, Scheme]:
    """Without an agent, rails follow the ports' names. A host that lacks some of the names that most
    hosts like it have has cables out, and its other ports keep their numbers."""
    schemes = {host: ("",) * count for host, count in wiring.rail_counts.items() if count}
    names = {
        host: tuple(sorted((link.port for link in links if link.role is Role.COMPUTE), key=natural))
        for host, links in wiring.host_links.items()
        if host not in schemes
    }
    counts = Counter(names.values())
    usual = sorted(counts, key=lambda scheme: (-counts[scheme], -len(scheme), scheme))
    having = defaultdict(list)  # where ports are named by GUID, each host has a scheme of its own
    for scheme in usual:
        for name in scheme:
            having[name].append(scheme)
    fitting = {
        own: next(scheme for scheme in (having[own[0]] if own else usual) if set(own) <= set(scheme))
        for own in counts
    }
    for host, own in names.items():
        schemes[host] = fitting[own]
        for link in wiring.host_links[host]:
            link.rail = schemes[host].index(link.port) if link.role is Role.COMPUTE else None
    return schemes


def check_group(
    hosts: Mapping[str, Sequence[HostLink]], schemes: Mapping[str, Scheme], leaves: set[str]
) -> dict[int, str]:
    """Given one leaf group's compute cables and leaves, mark the miswired and place the unseen.
    Returns the leaf of each rail, where the hosts agree on one."""
    counts = Counter(schemes[host] for host in hosts)
    usual = min(counts, key=lambda scheme: (-counts[scheme], -len(scheme), scheme))
    leaf_of = _agreed(link for host, links in hosts.items() if schemes[host] == usual for link in links)
    rails_on = Counter(leaf_of.values())
    rail_of = {leaf: rail for rail, leaf in leaf_of.items() if rails_on[leaf] == 1}
    for host, links in hosts.items():
        # Hosts that fill leaves port by port straddle two now and then, which is no mistake.
        outside = sum(link.switch not in leaves for link in links if link.switch)
        straddles = not rail_of and outside > max(1, len(links) / 4)
        for link in links:
            if schemes[host] != usual:
                # Its own numbers mean something else, or have shifted because an adapter is missing.
                link.rail = rail_of.get(link.proper_switch or "", link.rail)
            elif not straddles and link.rail in leaf_of:
                _expect_on(link, leaf_of[link.rail])
            if link.expected_switch:
                link.miswired = Miswiring.RAIL if link.switch in leaves else Miswiring.LEAF
    return leaf_of


def _expect_on(link: HostLink, leaf: str) -> None:
    if not link.switch:
        link.switch, link.inferred = leaf, True
    elif link.switch != leaf and not (link.expected_switch or link.inferred or link.as_declared):
        link.expected_switch = leaf


def _agreed(links: Iterable[HostLink]) -> dict[int, str]:
    votes: dict[int, Counter[str]] = defaultdict(Counter)
    for link in links:
        if link.rail is not None and link.proper_switch:
            votes[link.rail][link.proper_switch] += 1
    return {
        rail: leaf
        for rail, own in votes.items()
        for leaf, count in own.items()
        if 3 * count >= 2 * own.total()
    }
