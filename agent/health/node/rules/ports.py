"""Adapters that are gone, and ports that are down, slow or flapping."""

from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field

from .....collectors.readings.rdma import PHYSICAL_DISABLED, PORT_ACTIVE, Port
from ....topology import rates
from ....topology.graph import NODE, AdapterVertex, Edge, EdgeKind, PortVertex, Role, State
from ....topology.node.live.cables import has_link
from ....topology.node.live.interfaces import Interfaces
from ....topology.node.paths import paths_of
from ....topology.node.roles import card_of
from ...thresholds import Thresholds
from ..context import EvaluationContext, Observation, RuleResult, named
from .gpu_presence import given_to_guests
from .rule import Rule

_SECONDARY = "secondary_port_fault"
_CHECKS = (
    *("adapter_missing", "port_down", "port_slow", _SECONDARY, "port_count_low", "subnet_manager_missing"),
    "port_bad_gid",
)


def cabled_ports(moment: EvaluationContext) -> Iterator[tuple[AdapterVertex, Port, Edge]]:
    """An unused port is no fault, and neither is anything that a virtual function does."""
    edges = moment.graph.edge
    for adapter in moment.readings.rdma.adapters if moment.readings.rdma else ():
        if adapter.present and (vertex := moment.index.adapters.get(adapter.name)):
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

    def update(self, linked: bool, counted: int | None) -> int:
        rise = max(counted - self.counted, 0) if counted is not None and self.counted is not None else 0
        fell = int(self.linked and not linked)
        drops = fell + max(rise - fell - self.uncounted, 0)
        self.uncounted = 0 if linked else max(self.uncounted + fell - rise, 0)
        self.linked, self.counted = linked, counted
        return drops


class PortStates(Rule):
    parts = ("rdma", "network")

    def __init__(self, thresholds: Thresholds) -> None:
        super().__init__(thresholds)
        self._drops: dict[str, _Drops] = {}
        self._resuming: set[str] = set()  # cables that were set down, and have not had a link since

    def look(self, moment: EvaluationContext, verdict: RuleResult) -> None:
        if moment.lacks("rdma"):
            verdict.cannot_tell(_CHECKS)
            return
        interfaces = Interfaces(moment.readings)
        self._missing_adapters(moment, verdict)
        self._resuming = {
            cable.id
            for cable in moment.index.edges[EdgeKind.CABLE]
            if cable.admin_down or (cable.id in self._resuming and not cable.state.works)
        }
        unmanaged, drops, self._drops = [], self._drops, {}
        for adapter, port, cable in cabled_ports(moment):
            if port.state is None:
                verdict.cannot_tell(_CHECKS, adapter.id)
                continue
            linked = has_link(port)
            waiting = linked and port.state < PORT_ACTIVE and port.link_layer == "InfiniBand"
            counted = None if port.counters_outdated else port.counters.get("link_downed")
            # A pod may take an interface down and up as it likes, and a link trains when it is set up.
            routine = cable.id in self._resuming or interfaces.are_admin_down(port)
            history = self._drops[cable.id] = (not routine and drops.get(cable.id)) or _Drops(linked, counted)
            dropped = self._flaps(moment, adapter, cable, history, history.update(linked, counted), verdict)
            if dropped or (cable.state is State.DOWN and not waiting):
                down = self._down(moment, adapter, port, cable, history)
                verdict.add(down._replace(hold=self.thresholds.training) if routine else down)
            if waiting:
                unmanaged.append(cable)
            elif cable.state is State.DEGRADED:
                lost_leg = (port.bandwidth or 0) >= (cable.expected_bandwidth or 0)
                check = "port_slow" if is_needed(moment, adapter) and not lost_leg else _SECONDARY
                summary = f"{cable.source} runs {'on' if lost_leg else 'at'} {cable.detail}"
                verdict.add(Observation(check, cable.id, adapter.id, summary, normal_at_boot=True))
            if cable.state.works and _lacks_gid(port):
                summary, hold = f"{cable.source} is active, but its GID 0 is empty", self.thresholds.training
                verdict.add(
                    Observation("port_bad_gid", cable.id, adapter.id, summary, hold=hold, normal_at_boot=True)
                )
        verdict.signs = _one_for_each_rail(moment, verdict.signs)
        if unmanaged:
            self._unmanaged(unmanaged, verdict)
        self._count(moment, verdict)

    def _missing_adapters(self, moment: EvaluationContext, verdict: RuleResult) -> None:
        cards: dict[str, list[AdapterVertex]] = defaultdict(list)
        for adapter in moment.graph.adapters:
            if adapter.state is State.DOWN and not adapter.virtual_function:
                cards[card_of(adapter)].append(adapter)
        guests = given_to_guests(moment) if cards else ()
        # Cards that go together have one cause, such as their driver or a PCIe switch, and one finding.
        gone = (each for functions in cards.values() for each in functions if each.pci_address not in guests)
        needed = any(is_needed(moment, function) for function in gone)
        for functions in cards.values():
            first = next((f for f in functions if ("adapter_missing", f.id) in moment.standing), functions[0])
            if first.pci_address in guests:
                continue
            names = tuple(function.id for function in functions)
            others = "".join(f", with {name}" for name in names if name != first.id)
            what = (
                "was here before, and is gone" if first.name else "is on the PCI bus, but has no RDMA device"
            )
            check, summary = "adapter_missing" if needed else _SECONDARY, f"{named(first)} {what}{others}"
            verdict.add(Observation(check, first.id, first.id, summary, parts=names, normal_at_boot=True))

    def _flaps(
        self,
        moment: EvaluationContext,
        adapter: AdapterVertex,
        cable: Edge,
        history: _Drops,
        drops: int,
        verdict: RuleResult,
    ) -> bool:
        """Return whether the link has dropped since the last look, if only for an instant."""
        thresholds = self.thresholds
        if not drops or (moment.uptime is not None and moment.uptime < thresholds.boot_grace):
            return False
        history.times.extend([moment.now] * min(drops, 100))
        if self._is_flapping(moment, history):
            summary = (
                f"{cable.source} has lost its link {thresholds.flap_drops:g} times or more in a short time"
            )
            verdict.add(Observation("port_flapping", cable.id, adapter.id, summary, linger=thresholds.quiet))
        return True

    def _is_flapping(self, moment: EvaluationContext, history: _Drops) -> bool:
        recent = sum(moment.now - time < self.thresholds.flap_window for time in history.times)
        return recent >= self.thresholds.flap_drops

    def _down(
        self, moment: EvaluationContext, adapter: AdapterVertex, port: Port, cable: Edge, history: _Drops
    ) -> Observation:
        check = "port_down" if is_needed(moment, adapter) else _SECONDARY
        # These words stay true while the finding waits to see that the link holds.
        # An Ethernet port reads Disabled, whatever took its link away.
        disabled = port.physical_state == PHYSICAL_DISABLED and port.link_layer == "InfiniBand"
        how = "was disabled" if disabled else "lost its link"
        rate = f", expected {rates.gigabits(cable.expected_bandwidth)}" if cable.expected_bandwidth else ""
        flapping = self._is_flapping(moment, history) or ("port_flapping", cable.id) in moment.standing
        linger = self.thresholds.quiet if flapping else self.thresholds.port_recovery
        return Observation(
            check, cable.id, adapter.id, f"{cable.source} {how}{rate}", linger=linger, normal_at_boot=True
        )

    def _unmanaged(self, cables: list[Edge], verdict: RuleResult) -> None:
        """Ports that are active stay so when the manager dies, so even one that waits is a sign of that."""
        names = ", ".join(cable.source for cable in cables)
        summary = f"no subnet manager has activated {names}, though the link is up"
        parts, hold = tuple(cable.id for cable in cables), self.thresholds.training
        verdict.add(
            Observation(
                "subnet_manager_missing", NODE, NODE, summary, parts=parts, hold=hold, normal_at_boot=True
            )
        )

    def _count(self, moment: EvaluationContext, verdict: RuleResult) -> None:
        if (wanted := self.thresholds.ports) is None:
            return
        # One that is down, or whose adapter is gone, has a finding of its own.
        found = sum(cable.wired for cable in moment.index.edges[EdgeKind.CABLE])
        if found < wanted:
            summary = f"the node has {found} cabled ports, but {wanted} are configured"
            verdict.add(Observation("port_count_low", NODE, NODE, summary, normal_at_boot=True))


def _one_for_each_rail(moment: EvaluationContext, signs: list[Observation]) -> list[Observation]:
    """The planes of a multi-plane rail leave the card through one connector, and tend to fail together."""
    planar = {adapter.id for adapter in moment.graph.adapters if adapter.switchdev}
    alike: dict[tuple[str, str], list[Observation]] = defaultdict(list)
    for sign in signs:
        alike[sign.check, sign.device if sign.device in planar else sign.component].append(sign)
    merged = []
    for group in alike.values():
        first = next((sign for sign in group if (sign.check, sign.component) in moment.standing), group[0])
        if others := [sign.component.removeprefix("cable:") for sign in group if sign is not first]:
            parts = (first.component, *(sign.component for sign in group if sign is not first))
            first = first._replace(summary=f"{first.summary}; likewise {', '.join(others)}", parts=parts)
        merged.append(first)
    return merged


def _lacks_gid(port: Port) -> bool:
    """An iWARP port's GID is its MAC address and then zeros, so on Ethernet the first half counts too."""
    if not port.gid or port.gid[20:].strip("0:"):
        return False
    return port.link_layer == "InfiniBand" or not port.gid.removeprefix("fe80").strip("0:")


def is_needed(moment: EvaluationContext, adapter: AdapterVertex) -> bool:
    """Whether jobs fail without it: a rail, or storage that no other port can carry."""
    graph = moment.graph
    if adapter.virtual_function or adapter.role is Role.MANAGEMENT or not paths_of(graph).cabled(adapter.id):
        return False
    if adapter.role is Role.COMPUTE:
        return True
    storage = {each.id for each in graph.adapters if each.role is Role.STORAGE and not each.virtual_function}
    ports = [port for port in graph.all(PortVertex) if port.adapter in storage]
    own = [port for port in ports if port.adapter == adapter.id]
    # Ethernet front ends come in pairs, and one that is left keeps the node on the network.
    spare = any(p.link_layer == "Ethernet" and p.state.works and p.adapter != adapter.id for p in ports)
    if spare and all(port.link_layer == "Ethernet" for port in own):
        return False
    return not Interfaces(moment.readings).have_partner([name for port in own for name in port.interfaces])
