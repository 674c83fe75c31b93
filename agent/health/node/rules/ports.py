"""Adapters that are gone, and ports that are down, slow or flapping."""

from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field

from msgspec.structs import replace

from .....collectors.readings.rdma import PORT_ACTIVE, Port
from ....topology.graph import NODE, AdapterVertex, Edge, PortVertex, Role, State
from ....topology.node.live.cables import has_link, is_disabled
from ....topology.node.live.interfaces import Interfaces
from ....topology.node.paths import paths_of
from ....topology.node.roles import card_of
from ...engine.observation import BANDWIDTH, Evidence, Key, Observation, Outcomes, Unknown, Value
from ...thresholds import Thresholds
from ..context import EvaluationContext, Rule
from .gpu_presence import GONE, passed_through

_SECONDARY = "secondary_port_fault"
_CHECKS = (
    *("adapter_missing", "port_down", "port_slow", _SECONDARY, "port_count_low", "subnet_manager_missing"),
    "port_bad_gid",
)


_NO_CARD = Evidence("no_card", "$device is not on the PCI bus, but this tray model has a compute HCA there")
_NO_DEVICE = Evidence("no_rdma_device", "$device is on the PCI bus, but has no RDMA device")
_NO_GID = Evidence("empty_gid", "$port is active, but its GID 0 is empty")


def cabled_ports(context: EvaluationContext) -> Iterator[tuple[AdapterVertex, Port, Edge]]:
    """An unused port is no fault, and neither is anything that a virtual function does."""
    edges = context.graph.edge
    for adapter in context.readings.all_adapters:
        if adapter.present and (vertex := context.index.adapters.get(adapter.name)):
            for port in adapter.ports:
                cable = edges.get(f"cable:{vertex.id}/{port.number}")
                if cable and cable.state is not State.UNUSED:
                    yield vertex, port, cable


@dataclass(slots=True)
class _Drops:
    """A drop shows in the port's state, in `link_downed`, or in both, and is counted once."""

    linked: bool
    counted: int | None
    uncounted: int = 0  # drops that were seen and that the counter has yet to show
    times: deque[float] = field(default_factory=lambda: deque(maxlen=100))

    def update(self, linked: bool, counted: int | None, context: EvaluationContext) -> bool:
        """Return whether the link has dropped since the last evaluation, if only for an instant."""
        increase = max(counted - self.counted, 0) if counted is not None and self.counted is not None else 0
        fell = int(self.linked and not linked)
        drops = fell + max(increase - fell - self.uncounted, 0)
        self.uncounted = 0 if linked else max(self.uncounted + fell - increase, 0)
        self.linked, self.counted = linked, counted
        if not drops or context.booting:
            return False
        self.times.extend([context.now] * min(drops, 100))
        return True


class PortStates(Rule):
    parts = ("rdma", "network")

    def __init__(self, thresholds: Thresholds) -> None:
        super().__init__(thresholds)
        self._drops: dict[str, _Drops] = {}
        self._resuming: set[str] = set()  # cables that were set down, and have not had a link since

    def evaluate(self, context: EvaluationContext) -> Outcomes:
        if context.lacks("rdma"):
            yield Unknown(_CHECKS)
            return
        yield from self._missing_adapters(context)
        self._resuming = {
            cable.id
            for cable in context.index.cables
            if cable.admin_down or (cable.id in self._resuming and not cable.state.works)
        }
        before, self._drops = self._drops, {}
        interfaces, observations, unmanaged = Interfaces(context.readings), [], []
        for adapter, port, cable in cabled_ports(context):
            if port.state is None:
                yield Unknown(_CHECKS, adapter.id)
                continue
            linked = has_link(port)
            waiting = linked and port.state < PORT_ACTIVE and port.link_layer == "InfiniBand"
            counted = None if port.counters_outdated else port.counters.get("link_downed")
            # A pod may take an interface down and up as it likes, and a link trains when it is set up.
            routine = cable.id in self._resuming or interfaces.are_admin_down(port)
            history = before[cable.id] if cable.id in before and not routine else _Drops(linked, counted)
            self._drops[cable.id] = history
            dropped = history.update(linked, counted, context)
            if dropped and (recent := self._recent_drops(context, history)) >= self.thresholds.flap_drops:
                observations.append(self._flapping(adapter, cable, recent))
            if dropped or (cable.state is State.DOWN and not waiting):
                down = self._down(context, adapter, port, cable, history)
                observations.append(down._replace(pending_for=self.thresholds.training) if routine else down)
            if waiting:
                unmanaged.append(cable)
            elif cable.state is State.DEGRADED:
                observations.append(_slow(context, adapter, port, cable))
            if cable.state.works and _lacks_gid(port):
                bad_gid = Observation("port_bad_gid", adapter.id, _NO_GID, link=cable.id, normal_at_boot=True)
                observations.append(bad_gid._replace(pending_for=self.thresholds.training))
        yield from _one_for_each_rail(context, observations)
        if unmanaged:
            yield self._unmanaged(unmanaged)
        yield from self._count(context)

    def _missing_adapters(self, context: EvaluationContext) -> Outcomes:
        cards: dict[str, list[AdapterVertex]] = defaultdict(list)
        for adapter in context.graph.adapters:
            if adapter.state is State.DOWN and not adapter.virtual_function:
                cards[card_of(adapter)].append(adapter)
        passthrough = passed_through(context) if cards else ()
        # Cards that go together have one cause, such as their driver or a PCIe switch, and one finding.
        gone = (
            each for functions in cards.values() for each in functions if each.pci_address not in passthrough
        )
        needed = any(is_needed(context, function) for function in gone)
        for functions in cards.values():
            first = next((f for f in functions if ("adapter_missing", f.id) in context.active), functions[0])
            if first.pci_address in passthrough:
                continue
            names = tuple(function.id for function in functions)
            on_bus = f"pcie:{first.id}" in context.graph.edge
            evidence = GONE if first.name else _NO_DEVICE if on_bus else _NO_CARD
            if others := tuple(name for name in names if name != first.id):
                evidence = _also_on(evidence, others)
            check = "adapter_missing" if needed else _SECONDARY
            yield Observation(check, first.id, evidence, parts=names, normal_at_boot=True)

    def _flapping(self, adapter: AdapterVertex, cable: Edge, drops: int) -> Observation:
        template, quiet = "$port has lost its link $observed times in a short time", self.thresholds.quiet
        evidence = Evidence("flapping", template, drops, self.thresholds.flap_drops, measured=True)
        return Observation("port_flapping", adapter.id, evidence, link=cable.id, keep_firing_for=quiet)

    def _recent_drops(self, context: EvaluationContext, history: _Drops) -> int:
        return sum(context.now - time < self.thresholds.flap_window for time in history.times)

    def _down(
        self, context: EvaluationContext, adapter: AdapterVertex, port: Port, cable: Edge, history: _Drops
    ) -> Observation:
        disabled = is_disabled(port)
        # Outside the rails, that is as likely to be somebody's doing.
        needed = is_needed(context, adapter) and (adapter.role is Role.COMPUTE or not disabled)
        check = "port_down" if needed else _SECONDARY
        # The wording stays true while the finding waits to see that the link holds.
        reason, template = (
            ("disabled", "$port was disabled") if disabled else ("no_link", "$port lost its link")
        )
        if cable.expected_bandwidth:
            template += " (expected rate $expected)"
        evidence = Evidence(reason, template, 0, cable.expected_bandwidth, BANDWIDTH)
        flapping = (
            self._recent_drops(context, history) >= self.thresholds.flap_drops
            or ("port_flapping", cable.id) in context.active
        )
        keep = self.thresholds.quiet if flapping else self.thresholds.port_recovery
        return Observation(
            check, adapter.id, evidence, link=cable.id, keep_firing_for=keep, normal_at_boot=True
        )

    def _unmanaged(self, cables: list[Edge]) -> Observation:
        """Ports that are active stay so when the manager dies, so even one that waits is a sign of that."""
        template = "the physical link is up, but no subnet manager has activated $related"
        evidence = Evidence("not_activated", template, related=tuple(cable.source for cable in cables))
        parts, wait = tuple(cable.id for cable in cables), self.thresholds.training
        return Observation(
            "subnet_manager_missing", NODE, evidence, parts=parts, pending_for=wait, normal_at_boot=True
        )

    def _count(self, context: EvaluationContext) -> Outcomes:
        if (wanted := self.thresholds.ports) is None:
            return
        # One that is down, or whose adapter is gone, has a finding of its own.
        found = sum(cable.wired for cable in context.index.cables)
        if found < wanted:
            template = "the node has $observed cabled ports, but $expected are configured"
            evidence = Evidence("fewer_than_configured", template, found, wanted)
            yield Observation("port_count_low", NODE, evidence, normal_at_boot=True)


def _slow(context: EvaluationContext, adapter: AdapterVertex, port: Port, cable: Edge) -> Observation:
    if (port.bandwidth or 0) >= (cable.expected_bandwidth or 0):
        check, reason, template = _SECONDARY, "lost_leg", "$port runs on only $state"
    else:
        check = "port_slow" if is_needed(context, adapter) else _SECONDARY
        reason, template = "low_rate", "$port runs at $state"
    details: dict[str, Value] = {"state": cable.detail}
    evidence = Evidence(reason, template, cable.bandwidth, cable.expected_bandwidth, BANDWIDTH, details)
    return Observation(check, adapter.id, evidence, link=cable.id, normal_at_boot=True)


def _one_for_each_rail(context: EvaluationContext, observations: list[Observation]) -> list[Observation]:
    """The planes of a multi-plane rail leave the card through one connector, and tend to fail together."""
    planar = {adapter.id for adapter in context.graph.adapters if adapter.switchdev}
    alike: dict[Key, list[Observation]] = defaultdict(list)
    for each in observations:
        alike[each.check, each.device if each.device in planar else each.component].append(each)
    merged = []
    for group in alike.values():
        first = next((each for each in group if each.key in context.active), group[0])
        if others := [each.component for each in group if each is not first]:
            ports = tuple(cable.removeprefix("cable:") for cable in others)
            first = first._replace(evidence=_also_on(first.evidence, ports), parts=(first.component, *others))
        merged.append(first)
    return merged


def _also_on(evidence: Evidence, others: tuple[str, ...]) -> Evidence:
    return replace(evidence, template=f"{evidence.template}; this also affects $related", related=others)


def _lacks_gid(port: Port) -> bool:
    """An iWARP port's GID is its MAC address and then zeros, so on Ethernet the first half counts too."""
    if not port.gid or port.gid[20:].strip("0:"):
        return False
    return port.link_layer == "InfiniBand" or not port.gid.removeprefix("fe80").strip("0:")


def is_needed(context: EvaluationContext, adapter: AdapterVertex) -> bool:
    """Whether jobs fail without it: a rail, or storage that no other port can carry."""
    graph = context.graph
    if adapter.virtual_function or adapter.role is Role.MANAGEMENT or not paths_of(graph).cabled(adapter.id):
        return False
    if adapter.role is Role.COMPUTE:
        return True
    storage = {each.id for each in graph.adapters if each.role is Role.STORAGE and not each.virtual_function}
    ports = [port for port in graph.all(PortVertex) if port.adapter in storage]
    own = [port for port in ports if port.adapter == adapter.id]
    # Storage and front-end ports come in pairs, and one that is left keeps the node on that network.
    spare = {port.link_layer for port in ports if port.state.works and port.adapter != adapter.id}
    if spare and all(port.link_layer in spare for port in own):
        return False
    return not Interfaces(context.readings).have_partner([name for port in own for name in port.interfaces])
