"""From the faults that are there now to incidents that open and close. Values and times in, values out."""

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Literal

from msgspec.structs import replace

from ..health.finding import Finding, Severity
from ..health.maintenance import Maintenance
from .records import Excuse, Incident, record_id

MOST_KERNEL_LINES = 20
LONGEST_DOUBT = 300.0  # after a start, how long it may take to find the last run's faults again
_MOST_LATER_JOBS = 200
_MOST_CLOSED = 256  # that are remembered, in case they turn out not to be over
_CHARGE_PERIOD = 300.0  # between two writes of an incident's GPU time


def incident_of(
    finding: Finding, host: str | None, scope: Literal["host", "fabric"], maintenance: Maintenance | None
) -> Incident:
    planned = Excuse.PLANNED if maintenance and maintenance.since <= finding.since else None
    return Incident(
        id=record_id(host, finding.key, finding.since),
        host=host,
        scope=scope,
        check=finding.check,
        severity=finding.severity,
        component=finding.component,
        device=finding.device,
        part=finding.part,
        serial=finding.serial,
        opened=finding.since,
        workloads=finding.workloads,
        excused=Excuse.DRILL if finding.drill else planned,
        summary=finding.summary,
        reason=finding.reason,
        observed=finding.observed,
        expected=finding.expected,
        unit=finding.unit,
        peer=finding.peer,
    )


def job_incident(finding: Finding, host: str | None, scope: Literal["host", "fabric"]) -> Incident:
    return replace(incident_of(finding, host, scope, None), excused=Excuse.JOB)


def is_of_running_job(incident: Incident, running: Collection[str]) -> bool:
    return incident.excused is Excuse.JOB and any(job in running for job in incident.workloads)


class Recorder:
    """Each method returns the incidents that it has changed."""

    def __init__(self, recent: Iterable[Incident] = ()) -> None:
        known = sorted(recent, key=lambda each: each.opened)
        self.open = {each.id: each for each in known if each.closed is None}
        self.inherited = set(self.open)  # from an earlier run, and not seen in this one
        self._closed = {_key(each): each for each in known if each.closed is not None}
        self._uncharged: dict[str, float] = {}
        self._holding: dict[str, float] = {}  # by incident, the GPUs that are held under it
        self._charged_at = self._written_at = 0.0

    @property
    def known(self) -> list[Incident]:
        return [*self._closed.values(), *self.open.values()]

    def update(
        self, faults: Iterable[Incident], now: float, undecided: Callable[[Incident], bool] = lambda _: False
    ) -> list[Incident]:
        """`faults` is all that is wrong, each as a new incident. Those that are `undecided` stay open."""
        before, self.open = self.open, {}
        unmatched, by_key = dict(before), {_key(each): each for each in before.values()}
        for fault in faults:
            old = by_key.get(_key(fault))
            if not (old and old.id in unmatched and _same_part(old, fault)):
                old = _renumbered(unmatched.values(), fault) or self._not_over(fault)
            incident = _continued(old or fault, fault)
            unmatched.pop(incident.id, None)
            self.open[incident.id] = incident
        self.inherited.intersection_update(unmatched)
        closed = []
        for each in unmatched.values():
            if undecided(each):
                self.open[each.id] = each
            else:
                closed.append(self._close(each, now))
        return [*closed, *(each for each in self.open.values() if each != before.get(each.id))]

    def charge(self, held: Mapping[str, float], now: float) -> list[Incident]:
        """`held` is how many GPUs each job has. A job is charged to its oldest critical incident only.

        Call it before `update`, to settle the time so far, and after.
        """
        for name, gpus in self._holding.items():
            self._uncharged[name] = self._uncharged.get(name, 0) + gpus * max(now - self._charged_at, 0)
        free, self._holding, self._charged_at = dict(held), {}, now
        for each in sorted(self.open.values(), key=lambda each: each.opened):
            if each.severity is Severity.CRITICAL and each.excused not in (Excuse.DRILL, Excuse.JOB):
                gpus = sum(free.pop(job, 0) for job in (*each.workloads, *each.later_workloads))
                self._holding |= {each.id: gpus} if gpus else {}
        if self._holding and abs(now - self._written_at) < _CHARGE_PERIOD:
            return []
        self._written_at = now
        return self.settle()

    def settle(self) -> list[Incident]:
        """Adds the GPU time that is still to be written."""
        charged = {name: self._charged(self.open[name]) for name in list(self._uncharged)}
        self.open |= charged
        return list(charged.values())

    def shift(self, seconds: float) -> list[Incident]:
        """The wall clock has been stepped. Incidents keep their ages, as findings do."""
        self._charged_at += seconds
        self._closed.clear()
        self.open = {
            name: replace(each, opened=round(each.opened + seconds, 3)) for name, each in self.open.items()
        }
        return list(self.open.values())

    def _charged(self, incident: Incident) -> Incident:
        return replace(
            incident, gpu_seconds=round(incident.gpu_seconds + self._uncharged.pop(incident.id, 0), 3)
        )

    def _close(self, incident: Incident, now: float) -> Incident:
        closed = replace(self._charged(incident), closed=max(round(now, 3), incident.opened))
        self.inherited.discard(closed.id)
        self._holding.pop(closed.id, None)
        self._closed.pop(_key(closed), None)
        self._closed[_key(closed)] = closed
        if len(self._closed) > _MOST_CLOSED:
            del self._closed[next(iter(self._closed))]
        return closed

    def _not_over(self, fault: Incident) -> Incident | None:
        """A fault that dates from before its incident closed was only hidden, by its cause or a restart."""
        last = self._closed.get(_key(fault))
        if last and last.closed is not None and fault.opened <= last.closed and _same_part(last, fault):
            return self._closed.pop(_key(fault))
        return None


def _key(incident: Incident) -> tuple[object, ...]:
    return incident.host, incident.key, incident.excused is Excuse.DRILL


def _same_part(old: Incident, new: Incident) -> bool:
    return not (old.uuid and new.uuid) or old.uuid == new.uuid


def _renumbered(candidates: Iterable[Incident], fault: Incident) -> Incident | None:
    if not fault.uuid:
        return None
    same = fault.uuid, fault.check, fault.opened
    return next((each for each in candidates if (each.uuid, each.check, each.opened) == same), None)


def _later_jobs(jobs: Iterable[str], at_onset: Iterable[str]) -> tuple[str, ...]:
    first = set(at_onset)
    return tuple(job for job in dict.fromkeys(jobs) if job not in first)[-_MOST_LATER_JOBS:]


def _continued(old: Incident, now: Incident) -> Incident:
    """The evidence stays that of the onset, unless a cause, or a job's culprit, has come to light."""
    later = (*old.later_workloads, *now.workloads, *now.later_workloads)
    return replace(
        old if now.reason == old.reason and old.excused is not Excuse.JOB else now,
        id=old.id,
        severity=now.severity,
        component=now.component,
        device=now.device,
        serial=now.serial if old.serial in (None, old.uuid) else old.serial,
        uuid=old.uuid or now.uuid,
        opened=old.opened,
        closed=None,
        workloads=old.workloads,
        later_workloads=_later_jobs(later, old.workloads),
        gpu_seconds=old.gpu_seconds,
        excused=old.excused,
        hosts=tuple(dict.fromkeys((*old.hosts, *now.hosts))),
        kernel_lines=tuple(dict.fromkeys((*old.kernel_lines, *now.kernel_lines)))[:MOST_KERNEL_LINES],
        counts=old.counts or now.counts,
    )
