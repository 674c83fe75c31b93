"""How near each host is to the hosts or storage servers that a job wants to be near."""

from collections.abc import Sequence

from ....collectors.common.errors import InputError
from ...topology.graph import Role
from .hosts import PlacementHost
from .network import SwitchNetwork

PER_SWITCH = 0.02  # of the score, for each switch on the way beyond the first
UNREACHABLE = 9  # counts as this many switches
_OTHER_HOST_FACTOR = 0.99  # on any host but one that is named, so that data on its own disks wins


class Proximity:
    def __init__(self, network: SwitchNetwork, names: Sequence[str]) -> None:
        self._names = frozenset(names)
        by_leaves: dict[frozenset[str], dict[str, int]] = {}
        self._targets = []
        for name in dict.fromkeys(names):
            if not (host := network.fabric.hosts.get(name)):
                raise InputError(f"near: the fabric has no host {name!r}")
            # A storage switch that all hosts share must not make every host look near to every other.
            cables = host.compute_cables or [c for c in host.cables if c.role is Role.STORAGE] or host.cables
            leaves = frozenset(cable.target for cable in cables if cable.target and not cable.state.broken)
            if leaves not in by_leaves:
                by_leaves[leaves] = network.distances(leaves)
            self._targets.append(by_leaves[leaves])
        self._known: dict[tuple[str | None, ...], float] = {}

    def switches(self, host: PlacementHost) -> float:
        """On the way to each target, on average."""
        leaves = tuple([cable.target for cable in host.cables if cable.bandwidth != 0])
        if leaves not in self._known:
            each = [
                min((far.get(leaf or "", UNREACHABLE) for leaf in leaves), default=UNREACHABLE)
                for far in self._targets
            ]
            self._known[leaves] = sum(each) / len(each)
        return self._known[leaves]

    def factor(self, host: PlacementHost) -> float:
        far = 1 - PER_SWITCH * (min(self.switches(host), UNREACHABLE) - 1)
        return far if host.name in self._names else far * _OTHER_HOST_FACTOR
