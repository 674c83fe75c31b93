"""The little that the fabric needs from an agent's graph."""

import sys

import msgspec

from ..graph import AdapterVertex, Graph, PeerVertex, PortVertex, Role, State
from .model import Record
from .names import most_common


class PeerSwitch(Record, frozen=True):
    key: str
    name: str
    port: str


class HostPort(Record, frozen=True):
    """What a port is and where it leads. No fault changes it."""

    name: str
    guid: str | None
    role: Role
    link_layer: str | None
    place: str  # sorts adapters in PCI order
    used: bool
    neighbour: PeerSwitch | None


class LinkStatus(Record, frozen=True):
    """How a port's cable is doing."""

    state: State
    detail: str = ""
    bandwidth: float | None = None
    expected_bandwidth: float | None = None
    width: int | None = None
    # A port that only lacks a subnet manager is down too, but its switch is alive. An agent that does not
    # say which it is casts no doubt on the switch.
    no_carrier: bool = False


class HostReport(Record, frozen=True):
    ports: tuple[HostPort, ...] = ()
    nvlink_domain: str | None = None
    statuses: dict[str, LinkStatus] = {}  # by port
    partition_keys: tuple[int, ...] = ()
    answering: bool = False
    simulated: bool = False

    @property
    def layout(self) -> object:
        """All that the layout of the fabric depends on."""
        expected = {port: status.expected_bandwidth for port, status in self.statuses.items()}
        return self.ports, self.nvlink_domain, self.simulated, expected

    def silenced(self) -> "HostReport":
        statuses = {
            port: LinkStatus(State.UNKNOWN, expected_bandwidth=status.expected_bandwidth)
            for port, status in self.statuses.items()
        }
        return msgspec.structs.replace(self, statuses=statuses, answering=False)


def extract(graph: Graph, before: HostReport) -> HostReport:
    """What the graph no longer says is taken from the report before it."""
    earlier = {host_port.name: host_port for host_port in before.ports}
    adapters = {adapter.id: adapter for adapter in graph.all(AdapterVertex)}
    physical = {name: adapter for name, adapter in adapters.items() if not adapter.virtual_function}
    peers = {peer.id: peer for peer in graph.all(PeerVertex)}
    cables = {edge.source: edge for edge in graph.edges if edge.target in peers}
    ports, statuses = {}, {}
    keys: set[int] = set()
    for port in graph.all(PortVertex):
        adapter, cable = (physical or adapters).get(port.adapter), cables.get(port.id)
        if not adapter or not cable:
            continue
        name, known = sys.intern(port.id), earlier.get(port.id)
        ports[name] = HostPort(
            name,
            port.guid or (known.guid if known else None),
            adapter.role,
            port.link_layer and sys.intern(port.link_layer),
            sys.intern(adapter.pci_address or adapter.id),
            cable.wired,
            _neighbour(peers[cable.target]) or (known.neighbour if known else None),
        )
        statuses[name] = LinkStatus(
            cable.state,
            sys.intern(cable.detail),
            cable.bandwidth,
            cable.expected_bandwidth,
            cable.width,
            cable.no_carrier,
        )
        if adapter.role is Role.COMPUTE:
            keys.update(port.partition_keys)
    gone = LinkStatus(State.DOWN, "the adapter is gone", 0.0) if ports else LinkStatus(State.UNKNOWN)
    guids = {host_port.guid for host_port in ports.values()} - {None}
    for name, host_port in earlier.items():
        if name not in ports and host_port.guid not in guids:
            expected = before.statuses.get(name, gone).expected_bandwidth
            ports[name] = host_port
            statuses[name] = msgspec.structs.replace(gone, expected_bandwidth=expected)
    return HostReport(
        tuple(sorted(ports.values(), key=lambda host_port: (host_port.place, host_port.name))),
        _nvlink_domain(graph) or before.nvlink_domain,
        statuses,
        tuple(sorted(keys)),
        answering=True,
        simulated=graph.simulated,
    )


def _neighbour(peer: PeerVertex) -> PeerSwitch | None:
    return (
        PeerSwitch(peer.switch_id, peer.switch_name or "", peer.switch_port or "") if peer.switch_id else None
    )


def _nvlink_domain(graph: Graph) -> str | None:
    """Spelt as NVIDIA's device plugin spells `nvidia.com/gpu.clique`. A lone host's UUID is all zeros."""
    return most_common(
        f"{gpu.cluster_uuid}.{gpu.clique or 0}" for gpu in graph.gpus if (gpu.cluster_uuid or "").strip("0-")
    )
