"""A job's incidents, and its diagnosis from them once it has ended."""

from collections.abc import Collection, Sequence

from ..common.dates import date
from ..health.diagnosis import Culprit, Diagnosis, Verdict
from ..health.finding import Severity
from ..health.jobs.checks import STALLED
from ..history.history import History
from ..history.query import Query
from ..history.records import Excuse, Incident

_MOST_INCIDENTS, _MOST_CULPRITS = 50, 8
# A job may outlive any other fault, such as a port that goes down.
_ENDS_A_RANK = ("gpu_lost", "gpu_hung", "gpu_missing", "gpu_ecc_uncorrectable", "gpu_xid_critical")


async def incidents_of(history: History, workloads: Collection[str]) -> Sequence[Incident]:
    """Newest first. Only a Kubernetes job's own incidents tell which pods it had."""
    found = (await history.query(Query(workloads=tuple(workloads), limit=_MOST_INCIDENTS))).incidents
    pods = {name for each in found if each.excused is Excuse.JOB for name in each.workloads}
    if pods <= set(workloads):
        return found
    return (await history.query(Query(workloads=(*workloads, *pods), limit=_MOST_INCIDENTS))).incidents


def past_diagnosis(asked: str, incidents: Sequence[Incident]) -> Diagnosis:
    """Of its last stall, a failed GPU, or its last slowdown. `incidents` are newest first, and not empty."""
    own = [each for each in incidents if each.excused is Excuse.JOB]
    faults = [each for each in incidents if each.excused not in (Excuse.JOB, Excuse.DRILL)]
    fatal = [each for each in reversed(faults) if each.check in _ENDS_A_RANK]
    if fatal and not any(each.check == STALLED for each in own):
        return Diagnosis(
            job=asked,
            verdict=Verdict.STALLED,
            since=fatal[0].opened,
            culprits=tuple(map(_blamed, fatal[:_MOST_CULPRITS])),
            reasons=("It is not running. One of its GPUs failed while it ran.", *map(_affected_by, faults)),
        )
    if not own:
        critical = [each for each in faults if each.severity is Severity.CRITICAL]
        return Diagnosis(
            job=asked,
            verdict=Verdict.UNKNOWN,
            culprits=tuple(map(_blamed, critical[:_MOST_CULPRITS])),
            reasons=("It is not running, and was not seen to stall or slow.", *map(_affected_by, faults)),
        )
    last = next((each for each in own if each.check == STALLED), own[0])
    host = last.device.removeprefix("host:") or None
    culprit = Culprit(host=host, component=last.part, evidence=(last.summary,))
    return Diagnosis(
        job=last.component,
        verdict=Verdict.STALLED if last.check == STALLED else Verdict.SLOW,
        since=last.opened,
        until=last.closed,
        culprits=(culprit,) if culprit.place else (),
        reasons=(
            "It is not running. This is from the history.",
            *(() if culprit.place else (last.summary,)),
            *(
                _affected_by(each)
                for each in incidents
                if each in faults or (each in own and each is not last)
            ),
        ),
    )


def earlier_trouble(incidents: Sequence[Incident]) -> tuple[str, ...]:
    """Of a job that is still running."""
    return tuple(
        _affected_by(each) for each in incidents if each.excused is Excuse.JOB and each.closed is not None
    )


def _blamed(incident: Incident) -> Culprit:
    evidence = f"{incident.check}: {incident.summary}"
    return Culprit(host=incident.host, component=incident.component, evidence=(evidence,))


def _affected_by(incident: Incident) -> str:
    host = f" on {incident.host}" if incident.host else ""
    return f"It was affected by {incident.check}{host} at {date(incident.opened)}: {incident.summary}"
