"""Add each adapter's ports, and judge their cables."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from .....collectors.readings.neighbours import Neighbours
from .....collectors.readings.node import Readings
from .....collectors.readings.rdma import (
    PHYSICAL_DISABLED,
    PHYSICAL_LINK_UP,
    PORT_ACTIVE,
    PORT_DOWN,
    Adapter,
    Port,
)
from ... import rates
from ...graph import AdapterVertex, EdgeKind, PeerVertex, PortVertex, Role, State
from ..draft import Draft
from ..expected import Baseline
from ..models import by_pattern, fewest_infiniband_lanes
from ..roles import are_plainly_rails, card_of, gpu_distance
from .adapters import Adapters, listed_adapters
from .interfaces import Interfaces

_UNICAST_LIDS = range(1, 0xC000)


def add_cables(draft: Draft, readings: Readings, baseline: Baseline, *, with_roles: bool) -> None:
    """A second call replaces what the first added."""
    _Cables(draft, readings, baseline, with_roles).build()
    _name_switches(draft, readings.neighbours or Neighbours(), baseline)


class _Cables:
    def __init__(self, draft: Draft, readings: Readings, baseline: Baseline, with_roles: bool) -> None:
        self._draft = draft
        self._readings = readings
        self._baseline = baseline
        self._with_roles = with_roles
        self._interfaces = Interfaces(readings)
        self._placed = draft.so_far()
        owners = {(vertex.name, vertex.pci_address): vertex for vertex in self._placed.adapters}
        self._listed = {
            owner: adapter
            for adapter in listed_adapters(readings)
            if (owner := owners.get((adapter.name, adapter.pci_address)))
        }
        self._linked_cards = {
            card_of(owner) for owner, adapter in self._listed.items() if any(map(has_link, adapter.ports))
        }
        self._rail_ports = self._find_rail_ports()

    def _find_rail_ports(self) -> set[tuple[str, int]]:
        """The ports that should have a link because their cards are plainly rails, by adapter and number."""
        rails = [
            owner for owner in self._placed.adapters if self._is_rail(owner) and not owner.virtual_function
        ]
        if not are_plainly_rails(self._placed, rails):
            return set()
        ports = [
            (owner, port) for owner in rails if owner in self._listed for port in self._listed[owner].ports
        ]
        # A card's second port is often spare. Those that other cards use count, or else the first.
        used = {_position(owner, port) for owner, port in ports if has_link(port)}
        enabled = [(owner, port) for owner, port in ports if not is_disabled(port)]
        if enabled and not used:
            first = min(enabled, key=lambda each: (self._is_admin_down(*each), _position(*each)))
            used = {_position(*first)}
        return {
            (owner.id, port.number)
            for owner, port in enabled
            if _is_multi_plane(owner, self._listed[owner])
            or (card_of(owner) not in self._linked_cards and _position(owner, port) in used)
        }

    def build(self) -> None:
        # Siblings are the same port of the same card in the same kind of place.
        siblings: dict[object, list[tuple[AdapterVertex, Port]]] = defaultdict(list)
        for owner, adapter in self._listed.items():
            distance = gpu_distance(self._placed, owner.id)
            card = (adapter.model, adapter.board_id, adapter.virtual_function, distance)
            for port in adapter.ports:
                key = (card, _position(owner, port), port.link_layer)
                siblings[key].append((owner, port))
        for group in siblings.values():
            # A disabled port may well have no cable, so it does count against a majority.
            ports = [p for owner, p in group if is_disabled(p) or not self._is_admin_down(owner, p)]
            for owner, port in group:
                self._add(owner, port, () if owner.virtual_function else ports)
        for owner in self._placed.adapters:
            if owner not in self._listed:
                for port in self._unlisted_ports(owner):
                    self._add(owner, port, ())

    def _unlisted_ports(self, owner: AdapterVertex) -> Iterator[Port]:
        state = None if owner.state is State.UNKNOWN else PORT_DOWN
        ports = [port for port in self._baseline.graph.all(PortVertex) if port.adapter == owner.id]
        for known in ports:
            yield Port(
                known.number,
                state=state,
                link_layer=known.link_layer,
                guid=known.guid,
                subnet_prefix=known.subnet_prefix,
                partition_keys=known.partition_keys,
                interfaces=known.interfaces,
            )
        if not ports and owner.name is None:
            yield Port(1, state=state)

    def _presumed_link_layer(self, owner: AdapterVertex, port: Port) -> str | None:
        """So that an adapter which does not answer keeps its role."""
        known = self._baseline.graph.vertex.get(f"{owner.id}/{port.number}")
        remembered = known.link_layer if isinstance(known, PortVertex) else None
        return remembered or Adapters(self._readings).link_layer(owner.pci_address)

    def _is_admin_down(self, owner: AdapterVertex, port: Port) -> bool:
        if not owner.state.works:
            return owner.state is State.UNUSED
        if port.state is None or has_link(port):
            return False
        return self._is_turned_off(owner, port) or self._interfaces.are_admin_down(port)

    def _is_turned_off(self, owner: AdapterVertex, port: Port) -> bool:
        """An mlx5 port whose module is pulled is Disabled too, so this excuses no rail, no configured port
        and none that has been seen with a link."""
        best = self._baseline.best.get(f"cable:{owner.id}/{port.number}")
        wanted = self._is_rail(owner) or self._named_rate(owner, port) or (best and best.bandwidth)
        return self._with_roles and is_disabled(port) and not wanted

    def _named_rate(self, owner: AdapterVertex, port: Port) -> float | None:
        rates_by_name = self._baseline.configured.port_bandwidth
        return by_pattern(rates_by_name, f"{owner.id}/{port.number}", owner.name or owner.id)

    def _is_rail(self, owner: AdapterVertex) -> bool:
        return self._with_roles and owner.role is Role.COMPUTE

    def _had_cable(self, owner: AdapterVertex, port: Port, siblings: Sequence[Port]) -> bool:
        """What the machine itself shows, with no memory. A port may have been left without one on purpose."""
        return (
            has_link(port)
            or has_lid(port)
            or has_dropped(port)
            or (owner.id, port.number) in self._rail_ports
            or 2 * sum(map(has_link, siblings)) > len(siblings)
            or bool(self._interfaces.bonds(port.interfaces))
            or owner.name is None  # it has no device, so no port can be asked
        )

    def _configured(self, owner: AdapterVertex, port: Port, cabled: bool) -> float | None:
        named = self._named_rate(owner, port)
        second_port = not cabled and card_of(owner) in self._linked_cards
        if named is None and self._is_rail(owner) and not second_port:
            return self._baseline.configured.compute_bandwidth
        return named

    def _add(self, owner: AdapterVertex, port: Port, siblings: Sequence[Port]) -> None:
        name = f"cable:{owner.id}/{port.number}"
        best, accepted = self._baseline.best.get(name), name in self._baseline.accepted
        cabled = has_link(port) if accepted else self._had_cable(owner, port, siblings)
        cabled = cabled or bool(best and best.bandwidth != 0)
        lost = self._lost_legs(self._listed.get(owner), port)
        # A port with no link still reports a rate, which means nothing.
        now = port.bandwidth * (1 - lost) if port.bandwidth and has_link(port) else None
        shown = [(now, port.width), *([(best.bandwidth, best.width)] if best else [])]
        if not accepted:
            shown += _should_reach(port, siblings, self._is_rail(owner))
        known = [(rate, width) for rate, width in shown if rate and cabled]
        wanted, wanted_width = max(known, key=lambda each: each[0]) if known else (None, None)
        if (configured := self._configured(owner, port, cabled)) is not None:
            cabled, wanted = configured > 0, configured or None
        cabled = cabled and not owner.virtual_function

        admin_down = self._is_admin_down(owner, port)
        if admin_down and is_disabled(port):
            state, detail = State.UNUSED, "disabled" if cabled else "no cable"
        elif admin_down:
            state, detail = State.UNUSED, owner.detail or "its interface is set down, or in a pod"
        elif owner.virtual_function and port.state is not None and not _is_active(port):
            state, detail = State.UNUSED, "not in use"
        elif lost and now and now < (wanted or 0) <= (port.bandwidth or 0):
            state, detail = State.DEGRADED, f"{1 - lost:.0%} of its bond's members"
        else:
            state, detail = _judge(port, wanted, cabled)
        ends = self._draft.port(
            owner.id,
            port.number,
            State.UP if state.works else state,
            guid=port.guid,
            link_layer=port.link_layer or self._presumed_link_layer(owner, port),
            subnet_prefix=port.subnet_prefix,
            partition_keys=port.partition_keys,
            interfaces=port.interfaces,
        )
        self._draft.link(
            EdgeKind.CABLE,
            *ends,
            now if state.works else None if state is State.UNKNOWN else 0.0,
            state,
            detail=detail,
            expected_bandwidth=wanted,
            width=port.width if state.works else None,
            expected_width=wanted_width,
            admin_down=admin_down and cabled,
            no_carrier=state is State.DOWN and not has_link(port),
        )

    def _lost_legs(self, adapter: Adapter | None, port: Port) -> float:
        """The share of a bond that is down. Its port stays active, and reports the rate of one leg."""
        legs = self._interfaces.legs(adapter, port) if adapter and _is_active(port) else []
        # With no leg up the port is about to go down, and is judged then.
        return sum(not leg.up for leg in legs) / len(legs) if any(leg.up for leg in legs) else 0.0


def _position(owner: AdapterVertex, port: Port) -> tuple[str, int]:
    """Where a port is on its card: its PCI function, and its number."""
    return (owner.pci_address or "")[-1:], port.number


def _is_multi_plane(owner: AdapterVertex, adapter: Adapter) -> bool:
    """Two uplinks may be the two connectors of a card, of which one is spare."""
    return owner.switchdev and len(adapter.ports) > 2


def _should_reach(port: Port, siblings: Sequence[Port], rail: bool) -> list[tuple[float | None, int | None]]:
    """The rates and widths that the port's own report, its siblings and its kind of cable vouch for."""
    linked = sorted(filter(has_link, siblings), key=lambda each: each.bandwidth or 0)
    # The highest rate that at least half of the linked siblings reach.
    models = linked[len(linked) // 2 :][:1]
    if has_link(port):
        models.append(port)
    infiniband = port.link_layer == "InfiniBand"
    if not (_is_active(port) and port.width == 1 and port.bandwidth and (rail or infiniband)):
        return [(each.bandwidth, each.width) for each in models]
    # One lane is what a link falls back to, so a single wider sibling outweighs any number of those.
    models += [each for each in linked if (each.width or 0) > 1][-1:]
    lanes = fewest_infiniband_lanes(port.speed) if infiniband else 1
    return [*((each.bandwidth, each.width) for each in models), (port.bandwidth * lanes, lanes)]


def _name_switches(draft: Draft, neighbours: Neighbours, baseline: Baseline) -> None:
    """A port without a link cannot ask, so the stored answer stands for it, also after a restart."""
    graph = draft.so_far()
    for port in graph.all(PortVertex):
        owner, peer = graph.vertex[port.adapter], graph.vertex[f"{port.id}/peer"]
        answer = (
            neighbours.ports.get(f"{owner.name}/{port.number}") if isinstance(owner, AdapterVertex) else None
        )
        silent = peer.state is State.UNKNOWN or graph.edge[f"cable:{port.id}"].admin_down
        stored = baseline.graph.vertex.get(peer.id) if silent else None
        if far := answer or (stored if isinstance(stored, PeerVertex) else None):
            draft.add(
                replace(
                    peer, switch_id=far.switch_id, switch_name=far.switch_name, switch_port=far.switch_port
                )
            )


def has_dropped(port: Port) -> bool:
    """A port that has lost its link once had a cable."""
    return port.counters.get("link_downed", 0) > 0


def has_lid(port: Port) -> bool:
    """Only a subnet manager gives a LID, and only over a cable."""
    return port.link_layer == "InfiniBand" and (port.lid or 0) in _UNICAST_LIDS


def is_disabled(port: Port) -> bool:
    """An Ethernet port reads Disabled whatever took its link away."""
    return port.link_layer == "InfiniBand" and port.physical_state == PHYSICAL_DISABLED


def _is_active(port: Port) -> bool:
    return (port.state or 0) >= PORT_ACTIVE


def has_link(port: Port) -> bool:
    return (port.state or 0) > PORT_DOWN or port.physical_state == PHYSICAL_LINK_UP


def _judge(port: Port, wanted: float | None, cabled: bool) -> tuple[State, str]:
    if port.state is None:
        return State.UNKNOWN, "cannot be read"
    if _is_active(port):
        state = State.DEGRADED if rates.is_slow(port.bandwidth, wanted) else State.UP
        return state, rates.describe_cable(port.bandwidth, port.width, port.speed, wanted)
    if not cabled:
        return State.UNUSED, "no cable"
    if has_link(port):
        return State.DOWN, "no subnet manager" if port.link_layer == "InfiniBand" else "not active"
    return State.DOWN, rates.describe_no_link(wanted)
