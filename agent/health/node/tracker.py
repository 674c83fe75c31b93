"""Turns signs, which come and go, into checks that are raised and cleared."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import TypeVar

from msgspec.structs import replace

from ...topology.graph import GpuVertex, State
from ..engine.check import Check
from .context import EvaluationContext, Key, Observation, RuleResult, serial_of
from .renumbering import Renumbering
from .stored import Accepted, ActiveFinding, Pending, Stored

_FEWEST_LOOKS = 3  # at a noisy sign, however far apart they are
_LAST_SEEN_STEP = 300.0
_LONGEST_GAP = 900.0  # between two runs that see a fault, for it to have lasted from one to the other


@dataclass(slots=True)
class _Pending:
    device: str
    wall: float
    start: float | None = None  # monotonic; None for one from an earlier run, until it is seen again
    hold: float = 0
    noisy: bool = False
    looks: int = 0

    @property
    def due(self) -> float:
        return (self.start or 0) + self.hold


class FindingTracker:
    def __init__(self, stored: Stored, checks: Mapping[str, Check], settle: float = 0) -> None:
        self.checks = checks
        self._settle = settle
        self._signed: Collection[Key] = ()  # what had a sign at the last look
        self._ended_at: dict[Key, float] = {}  # causes that are over, and whose consequences are not
        # A later release may have had checks that this one lacks, and a site may have turned one off.
        self.standing: dict[Key, ActiveFinding] = {
            (each.check, each.component): each
            for each in stored.standing
            if each.check in checks and (each.shown_as is None or each.shown_as[0] in checks)
        }
        self.accepted: dict[Key, Accepted] = {(each.check, each.component): each for each in stored.accepted}
        self.raised_at: dict[Key, float] = {}  # monotonic, for those that this run raised
        self.waiting: list[Key] = []  # hard faults that may yet prove to be routine
        self._seen_at: dict[Key, float] = {}
        self._pending = {
            (each.check, each.component): _Pending(each.device, each.since) for each in stored.pending
        }

    @property
    def due(self) -> float | None:
        return min((self._pending[key].due for key in self.waiting if key in self._pending), default=None)

    @property
    def pending(self) -> tuple[Pending, ...]:
        return tuple(
            Pending(check=check, component=component, device=each.device, since=round(each.wall, 3))
            for (check, component), each in self._pending.items()
            if not each.noisy
        )

    def last_due(self, longest_hold: float) -> float | None:
        """When every waiting fault whose hold is at most this long will have been decided."""
        waiting = (self._pending[key] for key in self.waiting if key in self._pending)
        return max((each.due for each in waiting if each.hold <= longest_hold), default=None)

    def reboot(self) -> None:
        self.remove(lambda _: True)
        self._pending.clear()

    def shift(self, seconds: float) -> None:
        for key, each in self.standing.items():
            since, last_seen = round(each.since + seconds, 3), each.last_seen and each.last_seen + seconds
            self.standing[key] = replace(each, since=since, last_seen=last_seen)
        for pending in self._pending.values():
            pending.wall += seconds

    def follow(self, new: Renumbering) -> None:
        self.standing = {new.key(key): new.standing(each) for key, each in self.standing.items()}
        self.accepted = {new.key(key): new.accepted(each) for key, each in self.accepted.items()}
        self.raised_at = {new.key(key): time for key, time in self.raised_at.items()}
        self._seen_at = {new.key(key): time for key, time in self._seen_at.items()}
        self._pending = {new.key(key): each for key, each in self._pending.items()}
        for each in self._pending.values():
            each.device = new.id(each.device)

    def remove(self, chosen: Callable[[ActiveFinding], bool]) -> list[ActiveFinding]:
        removed = [each for each in self.standing.values() if chosen(each)]
        for each in removed:
            key = (each.check, each.component)
            for table in (self.standing, self.raised_at, self._seen_at):
                table.pop(key, None)
        return removed

    def accept(self, chosen: Callable[[ActiveFinding], bool], present: Collection[Key]) -> None:
        """What is `present` stays until the next look, so that a fault that is still there is no new page."""
        for each in [each for each in self.standing.values() if chosen(each)]:
            key = (each.check, each.component)
            if self.checks[each.check].acceptable and (key in present or each.linger):
                self.accepted[key] = Accepted(
                    check=each.check, component=each.component, device=each.device, summary=each.summary
                )
            self.standing[key] = replace(each, linger=0)
        self.remove(
            lambda each: (
                chosen(each)
                and (self.checks[each.check].acceptable or (each.check, each.component) not in present)
            )
        )

    def update(self, verdict: RuleResult, moment: EvaluationContext, booting: bool) -> None:
        signs = _merged(sign for sign in verdict.signs if sign.check in self.checks)
        self._end(
            [e for e in self.standing.values() if self._is_over(e, signs, verdict, moment)], signs, moment
        )
        if not booting:
            self.accepted = _still(self.accepted, signs, verdict)
        self._pending = _still(self._pending, signs, verdict)
        self.waiting = []
        for key, sign in signs.items():
            if (accepted := self.accepted.get(key)) and accepted.summary == sign.summary:
                continue
            if key in self.standing:
                self._confirm(key, sign, moment)
            elif self._has_lasted(key, sign, moment) and not (booting and sign.normal_at_boot):
                self._raise(key, sign, moment)
            elif not sign.noisy:
                self.waiting.append(key)

    def _end(
        self, over: list[ActiveFinding], signs: dict[Key, Observation], moment: EvaluationContext
    ) -> None:
        """A repair reaches the evidence piece by piece. So a cause outlasts its sign by `settle`, and by one
        more sample of its GPU, while its consequences show: they must not be a new page on their way out."""
        before, self._ended_at = self._ended_at, {}
        for each in over:
            key, check = (each.check, each.component), self.checks[each.check]
            devices = (each.device, *each.parts)
            if (key in self._signed or key in before) and any(
                name in self.standing
                and (
                    sign.check in check.explains
                    if sign.device in devices
                    else sign.echo and sign.check in check.echoes
                )
                for name, sign in signs.items()
            ):
                ended_at = before.get(key, moment.now)
                of_gpu = isinstance(moment.graph.vertex.get(each.device), GpuVertex)
                unread = of_gpu and bool(moment.samples) and "gpus" not in moment.fresh
                if moment.now - ended_at < self._settle or unread:
                    self._ended_at[key] = ended_at
        self._signed = signs.keys()
        self.remove(lambda each: each in over and (each.check, each.component) not in self._ended_at)

    def _is_over(
        self,
        each: ActiveFinding,
        signs: dict[Key, Observation],
        verdict: RuleResult,
        moment: EvaluationContext,
    ) -> bool:
        key, graph = (each.check, each.component), moment.graph
        serial = serial_of(graph, each.device)
        if each.serial and serial and serial != each.serial:
            return True
        if key in signs:
            return False
        if (link := graph.edge.get(each.component)) and link.state is State.UNUSED:
            return True  # no link will come whose steadiness is worth waiting for
        if key not in self._seen_at:  # from before a restart
            self._seen_at[key] = moment.now - max(moment.wall - each.last_seen - _LAST_SEEN_STEP, 0)
        if each.component not in graph.vertex and each.component not in graph.edge:
            return not (moment.lacks("pci") or moment.lacks("gpus") or moment.lacks("rdma"))
        if verdict.is_blind(each.check, each.device) or (each.linger and _unread(each, moment)):
            self._seen_at[key] = moment.now  # time in the dark is not quiet time
            return False
        return moment.now - self._seen_at[key] >= each.linger

    def _has_lasted(self, key: Key, sign: Observation, moment: EvaluationContext) -> bool:
        pending = self._pending.setdefault(key, _Pending(sign.device, moment.wall, moment.now))
        if pending.start is None:
            if not 0 <= moment.wall - pending.wall <= sign.hold + _LONGEST_GAP:
                pending.wall = moment.wall
            pending.start = moment.now - (moment.wall - pending.wall)
        pending.looks += 1
        pending.hold, pending.noisy = sign.hold, sign.noisy
        return moment.now >= pending.due and (not sign.noisy or pending.looks >= _FEWEST_LOOKS)

    def _raise(self, key: Key, sign: Observation, moment: EvaluationContext) -> None:
        first_seen = self._pending.pop(key).wall
        self.raised_at[key] = self._seen_at[key] = moment.now
        self.standing[key] = ActiveFinding(
            check=sign.check,
            component=sign.component,
            device=sign.device,
            summary=sign.summary,
            since=round(first_seen if sign.since is None else sign.since, 3),
            action=sign.action,
            parts=sign.parts,
            serial=serial_of(moment.graph, sign.device),
            echo=sign.echo,
            linger=sign.linger,
            last_seen=moment.wall if sign.linger else 0,
        )

    def _confirm(self, key: Key, sign: Observation, moment: EvaluationContext) -> None:
        old = self.standing[key]
        self._seen_at[key] = moment.now
        if not sign.linger:
            fields = {"summary": sign.summary, "action": sign.action, "parts": sign.parts}
            new = replace(old, **fields, echo=old.echo and sign.echo, linger=0, last_seen=0)
        elif abs(moment.wall - old.last_seen) >= _LAST_SEEN_STEP or sign.linger > old.linger:
            # Which counter is over its limit varies from look to look, so the first words stay.
            new = replace(old, linger=max(sign.linger, old.linger), last_seen=moment.wall)
        else:
            return
        if new != old:
            self.standing[key] = new


def _merged(signs: Iterable[Observation]) -> dict[Key, Observation]:
    """One sign for each check and component: the first one's words, and the firmest one's timing."""
    merged: dict[Key, Observation] = {}
    for sign in signs:
        first = merged.setdefault((sign.check, sign.component), sign)
        if first is not sign:
            merged[sign.check, sign.component] = first._replace(
                hold=min(first.hold, sign.hold),
                normal_at_boot=first.normal_at_boot and sign.normal_at_boot,
                echo=first.echo and sign.echo,
                since=sign.since if first.since is None else first.since,
            )
    return merged


_Kept = TypeVar("_Kept", Accepted, _Pending)


def _still(table: dict[Key, _Kept], signs: dict[Key, Observation], verdict: RuleResult) -> dict[Key, _Kept]:
    return {key: each for key, each in table.items() if key in signs or verdict.is_blind(key[0], each.device)}


def _unread(each: ActiveFinding, moment: EvaluationContext) -> bool:
    """Whether the counters of a finding's device cannot be read just now."""
    vertex = moment.graph.vertex.get(each.device)
    on_bus = each.check.startswith("pcie_") and moment.lacks("pci")
    return on_bus or (vertex is not None and vertex.state is State.UNKNOWN)
