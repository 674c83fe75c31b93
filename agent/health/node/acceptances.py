"""The faults that a person has accepted: what each acceptance changed, and when it is over.

A fault falls silent in one of three ways. The tracker ignores its fingerprint, its latches are set aside,
or the node is held to less hardware. What the node has shown is kept whole, so each can be undone.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping

from msgspec.structs import replace

from ....collectors.readings.node import Readings
from ...topology.graph import NODE, Edge, EdgeKind, Graph, Mark, State
from ...topology.node import shortfall
from ...topology.node.builder import GraphBuilder
from ...topology.node.expected import Expected
from ..engine.check import Check, Effect
from ..engine.observation import Evidence, Key, Observation
from ..engine.records import MIGRATED, ActiveFinding
from ..finding import AcceptedFault
from .causes import summary_of
from .context import EvaluationContext
from .stored import Acceptance, LatchKey, Stored


def from_stored(stored: Stored) -> dict[Key, Acceptance]:
    """A version 1 state file has fingerprints with no reason and no time."""
    bare = (
        ActiveFinding(check=a.check, component=a.component, device=a.device, evidence=a.evidence, since=0)
        for a in stored.accepted
    )
    return {each.key: each for each in (*map(Acceptance, bare), *stored.acceptances)}


def from_expectations(known: Expected, readings: Readings) -> tuple[Expected, list[Acceptance]]:
    """Version 1 lowered the expectations themselves. A fault that still shows gets a record."""
    graph, found = GraphBuilder().build(readings, replace(known, accepted=())), {}
    for edge in graph.edges:
        if edge.id in known.accepted and edge.state in (State.DEGRADED, State.DOWN):
            evidence = Evidence(MIGRATED, "$text", details={"text": edge.detail})
            device = edge.source.partition("/")[0]
            finding = ActiveFinding(
                check=_check_of(edge), component=edge.id, device=device, evidence=evidence, since=0
            )
            found[edge.id] = Acceptance(finding, shortfall=shortfall.of(graph, {edge.id}, known.configured))
    rest = tuple(name for name in known.accepted if name not in found)
    return replace(known, accepted=rest), list(found.values())


def _check_of(edge: Edge) -> str:
    if edge.kind is EdgeKind.CABLE:
        return "port_down" if edge.state is State.DOWN else "port_slow"
    return "pcie_link_degraded" if edge.kind is EdgeKind.PCIE else "nvlink_down"


def with_links(graph: Graph, component: str) -> set[str]:
    """A component, the ports or instances that it holds, and their links."""
    if component == NODE:
        return {NODE}
    held = {component, *(name for name in graph.vertex if name.startswith(f"{component}/"))}
    return held | {edge.id for edge in graph.edges if edge.source in held or edge.target in held}


def is_about(finding: ActiveFinding, ids: Collection[str]) -> bool:
    """By its own component, or by the one under which it is shown."""
    names = (finding.component, *finding.parts[:1], *(finding.shown_as or ())[1:2])
    return any(name in ids for name in names)


def parts_of(finding: ActiveFinding, graph: Graph, faults: Iterable[ActiveFinding | Observation]) -> set[str]:
    """What it impairs, and the links of its device that no other fault accounts for."""
    others = {part for each in faults if each.key != finding.key for part in (each.component, *each.parts)}
    return {finding.component, *finding.parts} | (with_links(graph, finding.component) - others)


def what_remains(
    acceptance: Acceptance,
    context: EvaluationContext,
    silenced: Collection[Key],
    latches: Collection[LatchKey],
) -> Acceptance | None:
    """None once the fault is over, so that it is a finding again if it comes back."""
    finding = acceptance.finding
    replaced = finding.serial and context.serial_of(finding.device) not in (None, finding.serial)
    if replaced and not acceptance.shortfall:
        return None
    if acceptance.shortfall:
        # The name of a device that is gone may pass to another.
        if not (replaced and not acceptance.shortfall.gone) and not shortfall.has_improved(
            acceptance.shortfall, context.graph
        ):
            return acceptance
        acceptance = replace(acceptance, shortfall=None, finding=replace(finding, keep_firing_for=0))
    quiet_time = context.wall < (acceptance.since or 0) + acceptance.finding.keep_firing_for
    latched = any(key in latches for key in acceptance.latches)
    return acceptance if finding.key in silenced or latched or quiet_time else None


def shown(acceptance: Acceptance, graph: Graph) -> AcceptedFault:
    finding = acceptance.finding
    return AcceptedFault(
        check=finding.check,
        component=finding.component,
        device=finding.device,
        summary=summary_of(finding, graph),
        reason=acceptance.reason,
        since=acceptance.since,
        until=acceptance.until,
    )


def marks(acceptances: Iterable[Acceptance], checks: Mapping[str, Check]) -> Iterator[Mark]:
    for each in acceptances:
        finding = each.finding
        if finding.check in checks and checks[finding.check].effect is not Effect.NONE:
            # No job's path crosses a part that is no longer expected, so the node bears its mark.
            gone = each.shortfall and (
                each.shortfall.gone or not all(e.bandwidth for e in each.shortfall.edges)
            )
            for part in (NODE,) if gone else finding.parts or (finding.component,):
                yield Mark(part, finding.check, accepted=True)
