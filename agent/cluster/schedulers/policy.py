"""Which nodes are kept from new jobs. The filter, the taint and the drain all ask here."""

import math
from collections.abc import Container, Iterable, Mapping, Set
from fractions import Fraction
from typing import NamedTuple

from ...health.finding import Drill, Finding, Severity

_LONGEST_REASON = 200


class ExclusionCause(NamedTuple):
    check: str
    reason: str  # one line of printable text
    since: float


class NodeHealth(NamedTuple):
    """What is freshly known, by the scheduler's node names. A node that is in neither is unknown."""

    faults: Mapping[str, ExclusionCause]
    healthy: Set[str]  # no critical finding, and nothing unseen that could be one


class Decision(NamedTuple):
    fleet: int
    cap: int
    excluded: dict[str, ExclusionCause]  # on fresh evidence
    kept: frozenset[str]  # excluded before, and not yet seen to be healthy
    held_back: dict[str, ExclusionCause]  # would be excluded but for the cap
    released: frozenset[str]


def cap_of(fleet: int, share: Fraction) -> int:
    """Rounded down, but a small fleet may still spare one node, if that is not its last."""
    return max(int(fleet * share), 1 if share > 0 and fleet > 1 else 0)


def decide(
    health: NodeHealth, in_service: Set[str], held: Set[str], share: Fraction, chosen: Container[str] = ()
) -> Decision:
    """`held` are the nodes that the scheduler's own state shows as excluded by railwatch, and `in_service`
    those that could take a job but for that.

    A held node keeps its place under the cap until it is healthy and the scheduler shows it released. That is
    so even if it is cordoned or rebooted: else a tool that cordons tainted nodes would work through the whole
    fleet. Free places go to those `chosen` last time, then to the oldest faults, so that the choice stands
    still and replicas agree.
    """
    fleet = len(in_service | held)
    cap, faults = cap_of(fleet, share), health.faults
    waiting = sorted(
        (node for node in faults if node in in_service and node not in held),
        key=lambda node: (node not in chosen, faults[node].since, node),
    )
    places = max(0, cap - len(held))
    still_faulty = sorted(node for node in held if node in faults)
    released = frozenset(node for node in held if node in health.healthy)
    return Decision(
        fleet=fleet,
        cap=cap,
        excluded={node: faults[node] for node in (*still_faulty, *waiting[:places])},
        kept=frozenset(held).difference(released, still_faulty),
        held_back={node: faults[node] for node in waiting[places:]},
        released=released,
    )


def fault_of(findings: Iterable[Finding], simulated: bool = False) -> ExclusionCause | None:
    """The oldest critical finding. Its words come from an agent, and end up in a scheduler's state."""
    critical = [f for f in findings if f.severity is Severity.CRITICAL and f.drill is not Drill.ADVISORY]
    if not critical:
        return None
    first = min(critical, key=lambda finding: finding.since)
    more = f" (and {len(critical) - 1} more)" if len(critical) > 1 else ""
    more += " (simulated)" if simulated else ""
    room = _LONGEST_REASON - len(more)
    text = f"{first.check}: {first.summary}"
    text = text if len(text) <= room else f"{text[: room - 3]}..."
    return ExclusionCause(
        first.check, "".join(c if c.isprintable() else " " for c in text).strip() + more, first.since
    )


class ReadmissionDelay:
    """Keeps a flapping part from letting a job in: a held node must stay healthy for a while."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._healthy_since: dict[str, float] = {}
        self._next_end = math.inf

    def has_expired(self, now: float) -> bool:
        """Whether some node has waited long enough since the last `apply`."""
        return now >= self._next_end

    def apply(self, health: NodeHealth, held: Set[str], now: float) -> NodeHealth:
        self._healthy_since = {
            node: self._healthy_since.get(node, now) for node in held if node in health.healthy
        }
        ends = {
            node: end for node, since in self._healthy_since.items() if (end := since + self._seconds) > now
        }
        self._next_end = min(ends.values(), default=math.inf)
        return health._replace(healthy=health.healthy - ends.keys()) if ends else health
