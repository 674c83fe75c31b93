"""The switches of a simulated fleet: their faults, and what a scan and their counters would show."""

from collections import Counter, defaultdict
from collections.abc import Mapping

from ....collectors.readings.fabric import SwitchCounters, SwitchPort
from ...simulator import targets
from ...simulator.fabric import End, SimulatedFabric
from ...topology.cluster.model import host_id, link_id, switch_id
from .faults import OF_FABRIC, FabricTarget
from .plan import CABLES_PER_SPINE, HOSTS_PER_LEAF, SPINES

_LINE_RATE = 50e9
_UPLINK_SHARE = 0.6  # the share of a leaf's traffic that crosses the spines
_RATES = {"uplink-errors": ("port_rcv_errors", 50), "uplinks-congested": ("port_xmit_wait", 2e6)}

Port = tuple[str, str]  # a host's name, and an adapter's


class SimulatedSubnet:
    """A target is an id of the fabric, or a name: `spine-1`, `leaf-su0-r2/9` for an uplink, `gpu03`."""

    def __init__(self, guids: Mapping[str, Mapping[str, int]]) -> None:
        self._guids = guids
        fabric = self._fabric = SimulatedFabric(
            guids, per_leaf=HOSTS_PER_LEAF, spines=SPINES, cables=CABLES_PER_SPINE
        )
        self._keys = {name: f"{each.guid:016x}" for name, each in fabric.devices.items() if each.ports}
        self._uplinks = {
            near: far for near, far in fabric.cabling.items() if near[0] in self._keys and _is_spine(far[0])
        }
        switches = {name: switch_id(key) for name, key in self._keys.items()}
        self._ids: dict[FabricTarget, dict[str, str]] = {
            FabricTarget.SWITCH: switches,
            FabricTarget.LEAF: {name: each for name, each in switches.items() if not _is_spine(name)},
            FabricTarget.UPLINK: {
                _name(near): link_id(*self._end(near), *self._end(far)) for near, far in self._uplinks.items()
            },
            FabricTarget.HOST: {host: host_id(host) for host in guids},
        }
        self._faults: list[tuple[str, str]] = []  # with their targets' names
        self._totals: dict[End, dict[str, float]] = defaultdict(lambda: defaultdict(float))

    @property
    def active(self) -> list[str]:
        return [f"{fault}:{self._ids[OF_FABRIC[fault].target][target]}" for fault, target in self._faults]

    def targets(self, fault: str) -> list[str]:
        return list(self._ids[OF_FABRIC[fault].target].values())

    def parse(self, text: str) -> tuple[str, str]:
        """The fault, and the name of its target. Raises InputError."""
        fault, _, target = text.partition(":")
        known = self._ids[OF_FABRIC[fault].target]
        for name, component in known.items():
            if target in (name, component, ""):
                return fault, name
        raise targets.unknown(f"target of {fault}:", target, [*known, *known.values()])

    def inject(self, text: str) -> None:
        if (fault := self.parse(text)) not in self._faults:
            self._faults.append(fault)

    def heal(self, text: str) -> None:
        if (fault := self.parse(text)) in self._faults:
            self._faults.remove(fault)

    def adapters_on_dead_switches(self, host: str) -> list[str]:
        self._recable()
        dead, cabling = self._targets_with("switch-down"), self._fabric.cabling
        return [adapter for adapter in self._guids[host] if cabling[_end_of(host, adapter)][0] in dead]

    def ibnetdiscover(self, lanes: Mapping[Port, int]) -> str:
        """`lanes` are what the hosts' own ports have."""
        self._recable()
        for port, width in lanes.items():
            self._fabric.narrow(_end_of(*port), width)
        for end in self._uplinks:
            self._fabric.narrow(end, self._lanes(end))
        for switch in self._targets_with("switch-down"):
            self._fabric.kill(switch)
        return self._fabric.ibnetdiscover()

    def counters(self, sent: Mapping[Port, float], seconds: float) -> SwitchCounters:
        """Of the leaves' uplinks, after the hosts' ports have sent so many bytes a second for `seconds`."""
        offered: dict[str, float] = defaultdict(float)
        for port, rate in sent.items():
            offered[self._fabric.cabling[_end_of(*port)][0]] += _UPLINK_SHARE * rate
        linked = [end for end in self._uplinks if self._lanes(end)]
        sharing = Counter(leaf for leaf, _ in linked)
        ports = {}
        for end in linked:
            leaf, totals = end[0], self._totals[end]
            wanted = (
                _LINE_RATE
                if leaf in self._targets_with("uplinks-congested")
                else offered[leaf] / sharing[leaf]
            )
            totals["bytes"] += seconds * min(wanted, _LINE_RATE * self._lanes(end) / 4)
            for fault, (counter, rate) in _RATES.items():
                if self._targets_with(fault) & {leaf, _name(end)}:
                    totals[counter] += seconds * rate
            counts = {name: int(total) for name, total in totals.items()}
            carried = counts.pop("bytes")
            ports[self._end(end)] = SwitchPort(transmit_bytes=carried, receive_bytes=carried, counters=counts)
        return SwitchCounters(ports=ports)

    def _targets_with(self, fault: str) -> set[str]:
        return {target for name, target in self._faults if name == fault}

    def _recable(self) -> None:
        self._fabric.heal()
        for host in self._targets_with("cables-swapped"):
            first, second, *_ = self._guids[host]
            self._fabric.swap(_end_of(host, first), _end_of(host, second))

    def _lanes(self, uplink: End) -> int:
        switches = {uplink[0], self._uplinks[uplink][0]}
        if switches & self._targets_with("switch-down") or _name(uplink) in self._targets_with("uplink-down"):
            return 0
        return 1 if _name(uplink) in self._targets_with("uplink-slow") else 4

    def _end(self, end: End) -> tuple[str, str]:
        return self._keys[end[0]], str(end[1])


def _is_spine(name: str) -> bool:
    return name.startswith("spine-")


def _name(end: End) -> str:
    return f"{end[0]}/{end[1]}"


def _end_of(host: str, adapter: str) -> End:
    return f"{host} {adapter}", 1
