"""Which nodes are kept from new jobs. The filter, the taint and the drain all ask here."""

import math
from collections.abc import Container, Iterable, Mapping, Set
from enum import IntEnum
from fractions import Fraction
from typing import NamedTuple

from ...health.engine.check import Area, Effect
from ...health.finding import Drill, Finding, Severity
from ...health.node.checks import CHECKS

_LONGEST_REASON = 200


class Harm(IntEnum):
    """What a job suffers on the node. The greater harm gets the place under the cap."""

    NONE = 0  # it is healthy now, and has yet to be trusted
    SLOW = 1
    NO_NETWORK = 2  # a job of several nodes fails
    NO_GPU = 3  # any job may fail


class ExclusionCause(NamedTuple):
    check: str
    reason: str  # one line of printable text
    since: float
    harm: Harm = Harm.NO_GPU


class NodeHealth(NamedTuple):
    """What is freshly known, by the scheduler's node names. A node that is in neither is unknown."""

    faults: Mapping[str, ExclusionCause]
    healthy: Set[str]  # no critical finding, and nothing unseen that could be one
    holds: Mapping[str, ExclusionCause] = {}  # why a healthy node that is excluded stays so
    offenders: Set[str] = frozenset()  # those of `holds` that are excluded even if they are in service


class Decision(NamedTuple):
    fleet: int
    cap: int
    excluded: dict[str, ExclusionCause]  # on fresh evidence
    kept: frozenset[str]  # excluded before, and not yet seen to be healthy
    held_back: dict[str, ExclusionCause]  # would be excluded but for the cap
    released: frozenset[str]  # healthy, or giving its place to a node that does more harm

    @property
    def waiting(self) -> dict[str, ExclusionCause]:
        """The excluded nodes that are healthy, and wait for a test or a person."""
        return {node: cause for node, cause in self.excluded.items() if cause.harm is Harm.NONE}


def cap_of(fleet: int, share: Fraction) -> int:
    """Rounded down, but a small fleet may still spare one node, if that is not its last."""
    return max(int(fleet * share), 1 if share > 0 and fleet > 1 else 0)


def decide(
    health: NodeHealth, in_service: Set[str], held: Set[str], share: Fraction, chosen: Container[str] = ()
) -> Decision:
    """`held` are the nodes that the scheduler's own state shows as excluded by railwatch, and `in_service`
    those that could take a job but for that.

    A held node keeps its place until it is healthy, or a node that does more harm needs the place, and the
    scheduler shows it released. That is so even if it is cordoned or rebooted: else a tool that cordons
    tainted nodes would work through the whole fleet. Among equal harms, free places go to those `chosen` last
    time, then to the oldest faults, so that the choice stands still and replicas agree.
    """
    fleet = len(in_service | held)
    cap = cap_of(fleet, share)
    holds = (held & health.healthy | health.offenders) & health.holds.keys()
    causes = {**{node: health.holds[node] for node in holds}, **health.faults}

    def priority(node: str) -> tuple[object, ...]:
        return -causes[node].harm, node not in chosen, causes[node].since, node

    candidates = sorted((node for node in causes if node in in_service and node not in held), key=priority)
    staying = sorted((node for node in held if node in causes), key=priority)
    recovered = frozenset(node for node in held if node in health.healthy and node not in causes)
    room = cap - len(held) + len(recovered)
    displaced = _displaced([causes[n].harm for n in staying], [causes[n].harm for n in candidates], room)
    staying, leaving = staying[: len(staying) - displaced], staying[len(staying) - displaced :]
    places = max(0, cap - len(held))
    return Decision(
        fleet=fleet,
        cap=cap,
        excluded={node: causes[node] for node in (*sorted(staying), *candidates[:places])},
        kept=frozenset(held).difference(recovered, causes),
        held_back={node: causes[node] for node in (*candidates[places:], *leaving)},
        released=recovered.union(leaving),
    )


def _displaced(staying: list[Harm], candidates: list[Harm], room: int) -> int:
    """How many of the last of `staying` must leave. The lists are worst first; `room` may be negative."""
    leaving = 0
    for number, harm in enumerate(candidates, 1):
        if (needed := number - room) > 0:
            if needed > len(staying) or staying[-needed] >= harm:
                break
            leaving = needed
    return leaving


def fault_of(findings: Iterable[Finding], simulated: bool = False) -> ExclusionCause | None:
    """The oldest of the most harmful critical findings."""
    critical = [f for f in findings if f.severity is Severity.CRITICAL and f.drill is not Drill.ADVISORY]
    if not critical:
        return None
    first = min(critical, key=lambda finding: (-_harm(finding), finding.since))
    more = f" (and {len(critical) - 1} more)" if len(critical) > 1 else ""
    more += " (simulated)" if simulated else ""
    reason = one_line(f"{first.check}: {first.summary}", _LONGEST_REASON - len(more)) + more
    return ExclusionCause(first.check, reason, first.since, _harm(first))


def one_line(text: str, room: int = _LONGEST_REASON) -> str:
    """The words come from an agent, and end up in a scheduler's state."""
    text = text if len(text) <= room else f"{text[: room - 3]}..."
    return "".join(c if c.isprintable() else " " for c in text).strip()


def _harm(finding: Finding) -> Harm:
    if (check := CHECKS.get(finding.check)) is None:  # the cluster's own, or a later release's
        return Harm.NO_NETWORK
    if check.effect is not Effect.FAILS:
        return Harm.SLOW
    return Harm.NO_NETWORK if check.area is Area.NETWORK else Harm.NO_GPU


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
