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
_LONGEST_REBOOT = 3600.0  # seconds; a node that is down for longer has been switched off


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
    scheduler shows it released. That is so even if it is cordoned or rebooting: else a tool that cordons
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


class ExclusionPolicy:
    """`decide`, with the rules that depend on time.

    A held node must stay healthy for a while, so that a flapping part lets no job in. One that is switched
    off stays excluded, and gives up its place: it is not railwatch that keeps jobs from it.
    """

    def __init__(self, share: Fraction, readmit_after: float) -> None:
        self._share = share
        self._healthy, self._down = _Timers(readmit_after), _Timers(_LONGEST_REBOOT)
        self._chosen: Container[str] = ()

    def has_expired(self, now: float) -> bool:
        """Whether time alone may have changed the last decision."""
        return now >= min(self._healthy.next_end, self._down.next_end)

    def decide(
        self, health: NodeHealth, in_service: Set[str], held: Set[str], down: Set[str], now: float
    ) -> Decision:
        """`down` are the nodes that do not answer the scheduler."""
        silent = {node for node in down & held if node not in health.faults and node not in health.healthy}
        off = silent - self._down.running(silent, now)
        if recovering := self._healthy.running(held & health.healthy, now):
            health = health._replace(healthy=health.healthy - recovering)
        decision = decide(health, in_service - off, held - off, self._share, self._chosen)
        self._chosen = decision.excluded
        return decision._replace(kept=decision.kept | off)


class _Timers:
    """One for each node, for as long as some condition holds of it."""

    def __init__(self, seconds: float) -> None:
        self.next_end = math.inf
        self._seconds = seconds
        self._ends: dict[str, float] = {}

    def running(self, nodes: Set[str], now: float) -> set[str]:
        """Of the nodes of which it holds now, those of which it has not held for long enough."""
        self._ends = {node: self._ends.get(node, now + self._seconds) for node in nodes}
        running = {node: end for node, end in self._ends.items() if end > now}
        self.next_end = min(running.values(), default=math.inf)
        return set(running)
