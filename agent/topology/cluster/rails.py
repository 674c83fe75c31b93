"""Number the rails, and hold each cable against those of the other hosts in its group."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from ..graph import Role
from .model import Miswiring
from .names import natural
from .wiring import HostLink, Wiring

Scheme = tuple[str, ...]  # the names of a kind of host's compute ports, by rail


def number_rails(wiring: Wiring) -> dict[str, Scheme]:
    """Without an agent, rails follow the ports' names. A host that lacks some of the names that most
    hosts like it have has cables out, and its other ports keep their numbers."""
    schemes = {host: ("",) * count for host, count in wiring.rail_counts.items() if count}
    names = {
        host: tuple(sorted((plug.port for plug in plugs if plug.role is Role.COMPUTE), key=natural))
        for host, plugs in wiring.plugs.items()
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
        for plug in wiring.plugs[host]:
            plug.rail = schemes[host].index(plug.port) if plug.role is Role.COMPUTE else None
    return schemes


def check_group(
    hosts: Mapping[str, Sequence[HostLink]], schemes: Mapping[str, Scheme], leaves: set[str]
) -> dict[int, str]:
    """Given one leaf group's compute plugs and leaves, mark the miswired and place the unseen.
    Returns the leaf of each rail, where the hosts agree on one."""
    counts = Counter(schemes[host] for host in hosts)
    usual = min(counts, key=lambda scheme: (-counts[scheme], -len(scheme), scheme))
    leaf_of = _agreed(plug for host, plugs in hosts.items() if schemes[host] == usual for plug in plugs)
    rails_on = Counter(leaf_of.values())
    rail_of = {leaf: rail for rail, leaf in leaf_of.items() if rails_on[leaf] == 1}
    for host, plugs in hosts.items():
        # Hosts that fill leaves port by port straddle two now and then, which is no mistake.
        outside = sum(plug.switch not in leaves for plug in plugs if plug.switch)
        straddles = not rail_of and outside > max(1, len(plugs) / 4)
        for plug in plugs:
            if schemes[host] != usual:
                # Its own numbers mean something else, or have shifted because an adapter is missing.
                plug.rail = rail_of.get(plug.proper_switch or "", plug.rail)
            elif not straddles and plug.rail in leaf_of:
                _hold_against(plug, leaf_of[plug.rail])
            if plug.expected_switch:
                plug.miswired = Miswiring.RAIL if plug.switch in leaves else Miswiring.LEAF
    return leaf_of


def _hold_against(plug: HostLink, leaf: str) -> None:
    if not plug.switch:
        plug.switch, plug.inferred = leaf, True
    elif plug.switch != leaf and not (plug.expected_switch or plug.inferred or plug.as_declared):
        plug.expected_switch = leaf


def _agreed(plugs: Iterable[HostLink]) -> dict[int, str]:
    votes: dict[int, Counter[str]] = defaultdict(Counter)
    for plug in plugs:
        if plug.rail is not None and plug.proper_switch:
            votes[plug.rail][plug.proper_switch] += 1
    return {
        rail: leaf
        for rail, own in votes.items()
        for leaf, count in own.items()
        if 3 * count >= 2 * own.total()
    }
