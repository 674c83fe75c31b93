"""A host that is unlike the others of its kind.

Links are compared by what their own agent expects of them. A link that has fallen below that is the agent's
finding; one that was never any better can only be seen from here.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

from ...topology.cluster.model import host_id
from ...topology.graph import NODE, Edge, EdgeKind, Graph, NodeVertex, PortVertex, Role
from ...topology.rates import gigabits
from ..engine.observation import BANDWIDTH, Evidence, Observation, Value
from ..thresholds import Thresholds

PEER_CHECKS = ("host_unlike_peers", "host_version_differs")
_FEWEST_PEERS = 3
_RARE = 0.1  # a larger share of the hosts is a second kind, or an upgrade under way
_TOLERANCE = 0.95

Kind = tuple[object, ...]
Traits = dict[str, float | str]  # numbers, of which more is better, and versions


def _gigabytes(rate: float) -> str:
    return f"{rate / 1e9:.0f} GB/s"


_WORDS: dict[str, Any] = {
    "slowest compute port": gigabits,
    "slowest PCIe link of a GPU": _gigabytes,
    "slowest PCIe link of a compute HCA": _gigabytes,
    "NVLink bandwidth of a GPU": _gigabytes,
}


class Peers:
    def __init__(self, thresholds: Thresholds) -> None:
        self._thresholds = thresholds
        self._hosts: dict[str, tuple[Kind, Traits]] = {}
        # Who has each value of each trait, so that a change costs as much as there are values.
        self._having: dict[Kind, dict[str, dict[Any, set[str]]]] = defaultdict(dict)
        self._changed: set[Kind] = set()
        self._observations: dict[Kind, list[Observation]] = {}

    def update_host(self, name: str, graph: Graph | None) -> None:
        """A host that is silent, or whose GPUs cannot be read, is taken to be as it was."""
        if graph is None or not (kind := _kind(graph)):
            return
        if (new := (kind, _traits(graph))) != self._hosts.get(name):
            self.forget(name)
            self._hosts[name] = new
            self._changed.add(kind)
            for trait, value in new[1].items():
                self._having[kind].setdefault(trait, {}).setdefault(value, set()).add(name)

    def forget(self, name: str) -> None:
        if name not in self._hosts:
            return
        kind, traits = self._hosts.pop(name)
        self._changed.add(kind)
        for trait, value in traits.items():
            values = self._having[kind][trait]
            values[value].remove(name)
            if not values[value]:
                del values[value]

    def observations(self) -> Iterable[Observation]:
        while self._changed:
            kind = self._changed.pop()
            self._observations[kind] = list(self._judge(kind))
        return chain(*self._observations.values())

    def _judge(self, kind: Kind) -> Iterator[Observation]:
        differences: dict[tuple[str, bool], list[tuple[str, Any, Any]]] = defaultdict(list)
        for trait, values in self._having[kind].items():
            for host, value, usual in _outliers(values):
                differences[host, isinstance(value, str)].append((trait, value, usual))
        for (host, of_version), traits in differences.items():
            if of_version:
                check, seconds = "host_version_differs", self._thresholds.sustained
            else:
                check, seconds = "host_unlike_peers", self._thresholds.training
            yield Observation(check, host_id(host), _evidence(host, traits), pending_for=seconds)


def _evidence(host: str, traits: list[tuple[str, Any, Any]]) -> Evidence:
    """The values are those of the first trait that differs."""
    clauses = []
    for trait, value, usual in traits:
        say = _WORDS.get(trait, str)
        clauses.append(f"{trait} {say(value)}, where its peers have {say(usual)}")
    trait, value, usual = traits[0]
    details: dict[str, Value] = {"host": host, "differences": "; ".join(clauses)}
    unit = BANDWIDTH if trait in _WORDS else None
    return Evidence("unlike_peers", "$host: $differences", value, usual, unit, details)


def _outliers(values: dict[Any, set[str]]) -> Iterator[tuple[str, Any, Any]]:
    """Each host, its value, and the usual one."""
    if len(values) < 2:
        return
    total = sum(map(len, values.values()))
    usual = max(values, key=lambda value: len(values[value]))
    if len(values[usual]) < _FEWEST_PEERS or 2 * len(values[usual]) <= total:
        return
    for value, hosts in values.items():
        worse = value != usual if isinstance(value, str) else value < usual * _TOLERANCE
        if worse and len(hosts) <= max(1, _RARE * total):
            yield from ((host, value, usual) for host in hosts)


def _kind(graph: Graph) -> Kind | None:
    models = Counter(gpu.model for gpu in graph.gpus if gpu.model)
    node = graph.vertex.get(NODE)
    if not models or not isinstance(node, NodeVertex):
        return None
    return models.most_common(1)[0][0], node.cpu_vendor, node.cpu_family, node.cpu_model


def _traits(graph: Graph) -> Traits:
    gpus = {gpu.id for gpu in graph.gpus}
    adapters = {each.id for each in graph.adapters if each.role is Role.COMPUTE and not each.virtual_function}
    ports = {port.id for port in graph.all(PortVertex) if port.adapter in adapters}
    by_kind: dict[EdgeKind, list[Edge]] = defaultdict(list)
    for edge in graph.edges:
        by_kind[edge.kind].append(edge)
    cables = [e for e in by_kind[EdgeKind.CABLE] if e.source in ports and e.wired]
    nvlink: dict[str, float] = defaultdict(float)
    for edge in by_kind[EdgeKind.NVLINK]:
        for end in gpus.intersection((edge.source, edge.target)):
            nvlink[end] += edge.expected_bandwidth or 0
    # MIG turns a GPU's NVLinks off.
    whole = (nvlink[gpu.id] for gpu in graph.gpus if not gpu.mig_enabled)
    traits = {
        "GPUs": len(gpus),
        "cabled compute ports": len(cables),
        "slowest compute port": _slowest(cables),
        "slowest PCIe link of a GPU": _slowest(e for e in by_kind[EdgeKind.PCIE] if e.source in gpus),
        "slowest PCIe link of a compute HCA": _slowest(
            e for e in by_kind[EdgeKind.PCIE] if e.source in adapters
        ),
        "NVLink bandwidth of a GPU": min(filter(None, whole), default=None),
    }
    versions = {
        name.removeprefix("version:"): value
        for name, value in graph.graph.items()
        if name.startswith("version:")
    }
    return versions | {
        trait: value for trait, value in traits.items() if value is not None and trait not in versions
    }


def _slowest(edges: Iterable[Edge]) -> float | None:
    return min(
        (e.expected_bandwidth for e in edges if e.expected_bandwidth and not e.estimated), default=None
    )
