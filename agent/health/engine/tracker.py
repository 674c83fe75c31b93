"""Turns observations, which come and go, into findings that are pending, firing, cleared or accepted."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import Protocol, TypeVar

from msgspec.structs import replace

from .check import Check
from .observation import RATES, Evidence, Key, Observation, RuleResult
from .records import MIGRATED, Accepted, ActiveFinding, Pending

_FEWEST_EVALUATIONS = 3  # of a noisy observation, however far apart they are
_LAST_SEEN_STEP = 300.0
_MUCH_WORSE = 10  # the factor by which an accepted rate must grow to be reported again
_LONGEST_GAP = 900.0  # between two runs that see a fault, for it to have lasted from one to the other


class Presence(Enum):
    PRESENT = auto()
    UNREADABLE = auto()
    GONE = auto()


class Context(Protocol):
    """What the tracker asks of a node, or of the fabric, at one evaluation."""

    wall: float
    now: float  # monotonic

    def presence(self, finding: ActiveFinding) -> Presence: ...

    def serial_of(self, device: str) -> str | None:
        """What tells a card from its replacement."""
        return None

    def awaits_sample(self, device: str) -> bool:
        """Whether this evaluation has nothing new of a device that is being sampled."""
        return False


@dataclass(slots=True)
class _Timer:
    device: str
    wall: float
    start: float | None = None  # monotonic; None for one from an earlier run, until it is seen again
    due: float = 0
    noisy: bool = False
    evaluations: int = 0


class FindingTracker:
    def __init__(
        self,
        checks: Mapping[str, Check],
        settle: float = 0,
        active: Iterable[ActiveFinding] = (),
        accepted: Iterable[Accepted] = (),
        pending: Iterable[Pending] = (),
    ) -> None:
        self.checks = checks
        # A later release may have had checks that this one lacks, and a site may have turned one off.
        self.active = {
            each.key: each
            for each in active
            if each.check in checks and (each.shown_as is None or each.shown_as[0] in checks)
        }
        self.accepted = {each.key: each for each in accepted}
        self.raised_at: dict[Key, float] = {}  # monotonic, for those that this run raised
        self.waiting: dict[Key, Observation] = {}  # pending, and not noisy
        self.recovering: set[Key] = set()  # no longer observed, and kept firing
        self._settle = settle
        self._observed: Mapping[Key, Observation] = {}
        self._seen_at: dict[Key, float] = {}
        self._ended_at: dict[Key, float] = {}  # causes that are over, and whose consequences are not
        self._timers = {each.key: _Timer(each.device, each.since) for each in pending}

    @property
    def pending(self) -> tuple[Pending, ...]:
        return tuple(
            Pending(check=check, component=component, device=timer.device, since=round(timer.wall, 3))
            for (check, component), timer in self._timers.items()
            if not timer.noisy
        )

    def firing_times(self, longest_pending: float = float("inf")) -> Iterator[float]:
        """When each waiting fault fires, if it is still observed then."""
        return (
            self._timers[key].due for key, each in self.waiting.items() if each.pending_for <= longest_pending
        )

    def clearing_times(self) -> Iterator[float]:
        return (self._seen_at[key] + self.active[key].keep_firing_for for key in self.recovering)

    def reboot(self) -> None:
        self._remove(list(self.active))
        self._timers, self.waiting = {}, {}

    def shift(self, seconds: float) -> None:
        for key, each in self.active.items():
            last_seen = each.last_seen + seconds if each.last_seen else 0
            self.active[key] = replace(each, since=round(each.since + seconds, 3), last_seen=last_seen)
        for timer in self._timers.values():
            timer.wall += seconds

    def rename(self, new_id: Callable[[str], str]) -> None:
        """Devices have been renumbered, and what is known of each goes with it."""

        def rekeyed(table: Mapping[Key, _T]) -> dict[Key, _T]:
            return {(check, new_id(component)): value for (check, component), value in table.items()}

        self.active = {key: each.renamed(new_id) for key, each in rekeyed(self.active).items()}
        self.accepted = {key: each.renamed(new_id) for key, each in rekeyed(self.accepted).items()}
        self.raised_at, self._seen_at = rekeyed(self.raised_at), rekeyed(self._seen_at)
        self._timers, self.waiting = rekeyed(self._timers), rekeyed(self.waiting)
        self._observed, self._ended_at = rekeyed(self._observed), rekeyed(self._ended_at)
        for timer in self._timers.values():
            timer.device = new_id(timer.device)

    def accept(self, findings: Iterable[ActiveFinding], present: Collection[Key]) -> None:
        """A fault that is `present` and cannot be accepted stays, so that it is no new page."""
        for each in findings:
            acceptable = self.checks[each.check].acceptable
            if acceptable and (each.key in present or each.keep_firing_for):
                self.accepted[each.key] = Accepted(
                    check=each.check, component=each.component, device=each.device, evidence=each.evidence
                )
            if acceptable or each.key not in present:
                self._remove([each.key])
            else:
                self.active[each.key] = replace(each, keep_firing_for=0)

    def keep_accepted(self, key: Key, seconds: float) -> None:
        if key in self.accepted:
            self.accepted[key] = replace(self.accepted[key], keep_for=seconds)

    def undo(self, finding: ActiveFinding) -> None:
        """It is back at once, with its age, and clears as any other if it is no longer observed."""
        self.accepted.pop(finding.key, None)
        if finding.since and finding.check in self.checks:
            self.active.setdefault(finding.key, replace(finding, shown_as=None))

    def extend(self, now: float) -> None:
        """For a caller that evaluates only on a change: what was last observed has held until now."""
        self._seen_at.update((key, now) for key in self.active if key not in self.recovering)

    def update(self, result: RuleResult, context: Context, booting: bool = False) -> None:
        observations = _merged(each for each in result.observations if each.check in self.checks)
        self.recovering = set()
        over = [each for each in self.active.values() if self._is_over(each, observations, result, context)]
        self._clear(over, observations, context)
        self._observed, self.waiting = observations, {}
        if not booting:
            self._drop_ended_acceptances(result, context.now)
        self._timers = _still_there(self._timers, observations, result)
        for key, observation in observations.items():
            if self._is_accepted(observation):
                continue
            if key in self.active:
                self._confirm(observation, context)
            elif self._has_lasted(observation, context) and not (booting and observation.normal_at_boot):
                self._fire(observation, context)
            elif not observation.noisy:
                self.waiting[key] = observation

    def _drop_ended_acceptances(self, result: RuleResult, now: float) -> None:
        present = _still_there(self.accepted, self._observed, result)
        for key, each in list(self.accepted.items()):
            if key in present:
                self._seen_at[key] = now
            elif not each.keep_for or now - self._seen_at.setdefault(key, now) >= each.keep_for:
                del self.accepted[key]

    def _is_accepted(self, observation: Observation) -> bool:
        key = observation.key
        if (accepted := self.accepted.get(key)) is None:
            # Errors that were accepted must not come back as a trend.
            return any(
                each.keep_for
                and each.component == observation.component
                and observation.check in self.checks[each.check].inhibits
                for each in self.accepted.values()
                if each.check in self.checks
            )
        if accepted.keep_for:  # one bad link moves several counters, and each gives other evidence
            return not _has_grown(observation.evidence, accepted.evidence, _MUCH_WORSE)
        if accepted.evidence.reason == MIGRATED:  # it stands for the fault as that is first seen
            accepted = self.accepted[key] = replace(accepted, evidence=observation.evidence)
        return accepted.evidence.fingerprint(key) == observation.evidence.fingerprint(key)

    def _is_over(
        self, finding: ActiveFinding, observed: Collection[Key], result: RuleResult, context: Context
    ) -> bool:
        key = finding.key
        if finding.serial and context.serial_of(finding.device) not in (None, finding.serial):
            return True
        if key in observed:
            return False
        presence = context.presence(finding)
        if presence is Presence.GONE:
            return True
        if presence is Presence.UNREADABLE or result.is_unknown(finding.check, finding.device):
            self._seen_at[key] = context.now  # time without a reading is not quiet time
            return False
        if key not in self._seen_at:  # from before a restart
            self._seen_at[key] = context.now - max(context.wall - finding.last_seen - _LAST_SEEN_STEP, 0)
        if context.now >= self._seen_at[key] + finding.keep_firing_for:
            return True
        self.recovering.add(key)
        return False

    def _clear(
        self, over: list[ActiveFinding], observations: dict[Key, Observation], context: Context
    ) -> None:
        """A repair reaches the evidence piece by piece. So a cause stays for `settle`, and one more sample
        of its device, while its consequences are observed: they must not be a new page on their way out."""
        before, self._ended_at = self._ended_at, {}
        for each in over:
            ended_at = before.get(each.key, context.now)
            recent = context.now - ended_at < self._settle or context.awaits_sample(each.device)
            was_observed = each.key in self._observed or each.key in before
            if recent and was_observed and self._has_consequences(each, observations):
                self._ended_at[each.key] = ended_at
        self._remove([each.key for each in over if each.key not in self._ended_at])

    def _has_consequences(self, cause: ActiveFinding, observations: dict[Key, Observation]) -> bool:
        check, devices = self.checks[cause.check], (cause.device, *cause.parts)
        for each in observations.values():
            if each.device in devices:
                inhibited = each.check in check.inhibits
            else:
                inhibited = each.secondary and each.check in check.inhibits_elsewhere
            if inhibited and each.key in self.active:
                return True
        return False

    def _remove(self, keys: list[Key]) -> None:
        self.recovering.difference_update(keys)
        for key in keys:
            for table in (self.active, self.raised_at, self._seen_at):
                table.pop(key, None)

    def _has_lasted(self, observation: Observation, context: Context) -> bool:
        timer = self._timers.setdefault(
            observation.key, _Timer(observation.device, context.wall, context.now)
        )
        if timer.start is None:
            if not 0 <= context.wall - timer.wall <= observation.pending_for + _LONGEST_GAP:
                timer.wall = context.wall
            timer.start = context.now - (context.wall - timer.wall)
        timer.evaluations += 1
        timer.due, timer.noisy = timer.start + observation.pending_for, observation.noisy
        return context.now >= timer.due and (not timer.noisy or timer.evaluations >= _FEWEST_EVALUATIONS)

    def _fire(self, observation: Observation, context: Context) -> None:
        key = observation.key
        first_seen = self._timers.pop(key).wall
        self.raised_at[key] = self._seen_at[key] = context.now
        self.active[key] = ActiveFinding(
            check=observation.check,
            component=observation.component,
            device=observation.device,
            evidence=observation.evidence,
            since=round(first_seen if observation.since is None else observation.since, 3),
            action=observation.action,
            parts=observation.parts,
            serial=context.serial_of(observation.device),
            secondary=observation.secondary,
            keep_firing_for=observation.keep_firing_for,
            last_seen=context.wall if observation.keep_firing_for else 0,
        )

    def _confirm(self, observation: Observation, context: Context) -> None:
        new = old = self.active[observation.key]
        self._seen_at[old.key] = context.now
        keep = observation.keep_firing_for
        if not keep or _supersedes(observation.evidence, old.evidence):
            new = replace(
                old, evidence=observation.evidence, action=observation.action, parts=observation.parts
            )
        if not keep:
            new = replace(
                new, secondary=old.secondary and observation.secondary, keep_firing_for=0, last_seen=0
            )
        elif abs(context.wall - old.last_seen) >= _LAST_SEEN_STEP or keep > old.keep_firing_for:
            new = replace(new, keep_firing_for=max(keep, old.keep_firing_for), last_seen=context.wall)
        if new != old:
            self.active[old.key] = new


def _supersedes(new: Evidence, old: Evidence) -> bool:
    """Rates vary from sample to sample, so a finding keeps its first evidence until that rate has doubled."""
    return old.reason == MIGRATED or _has_grown(new, old, 2)


def _has_grown(new: Evidence, old: Evidence, factor: float) -> bool:
    if new.unit not in RATES or (new.reason, new.unit, new.expected) != (old.reason, old.unit, old.expected):
        return False
    return float(new.observed or 0) >= factor * float(old.observed or 0)


def _merged(observations: Iterable[Observation]) -> dict[Key, Observation]:
    """One for each check and component: the first one's evidence, and the firmest one's timing."""
    merged: dict[Key, Observation] = {}
    for each in observations:
        first = merged.setdefault(each.key, each)
        if first is not each:
            merged[each.key] = first._replace(
                pending_for=min(first.pending_for, each.pending_for),
                normal_at_boot=first.normal_at_boot and each.normal_at_boot,
                secondary=first.secondary and each.secondary,
                since=each.since if first.since is None else first.since,
            )
    return merged


_T = TypeVar("_T")
_Kept = TypeVar("_Kept", Accepted, _Timer)


def _still_there(table: dict[Key, _Kept], observed: Collection[Key], result: RuleResult) -> dict[Key, _Kept]:
    return {
        key: each for key, each in table.items() if key in observed or result.is_unknown(key[0], each.device)
    }
