"""From jobs and the faults on their paths to findings and diagnoses. Values and times in, values out."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

from msgspec import Struct
from msgspec.structs import asdict

from ....collectors.common.text import printable
from ...topology.cluster.model import host_id
from ...topology.words import plural
from ..diagnosis import Culprit, Diagnosis, Verdict
from ..engine.check import Check
from ..engine.observation import Evidence, Observation, RuleResult, Unknown
from ..engine.records import ActiveFinding
from ..engine.tracker import Context, FindingTracker, Presence
from ..thresholds import Thresholds
from .activity import JobFinding
from .checks import JOB_CHECKS, SLOW, STALLED
from .job import Conclusion, Job, PathFault, likeliest_first
from .slowness import outliers, pace
from .stall import Wait, is_paused

FaultsOf = Callable[[Job], Sequence[PathFault]]
_NO_PACE = 0.05  # of its usual traffic: it is doing something else, such as an evaluation
_SUMMARIES = {STALLED: "$job is stalled on $size; $blame", SLOW: "$job is held back on $size; $blame"}


class StoredJobFinding(Struct, frozen=True):
    """What a restarted cluster service needs to go on with a finding."""

    active: ActiveFinding
    reasons: tuple[str, ...]
    culprits: tuple[Culprit, ...]

    @property
    def conclusion(self) -> Conclusion:
        verdict = Verdict.STALLED if self.active.check == STALLED else Verdict.SLOW
        since, cause = self.active.since, self.active.evidence.reason
        return Conclusion(verdict, self.reasons, self.culprits, since, cause)


@dataclass
class _JobContext(Context):
    jobs: Mapping[str, Job]
    awaited: Collection[str]
    wall: float
    now: float

    def presence(self, finding: ActiveFinding) -> Presence:
        if finding.component in self.jobs:
            return Presence.PRESENT
        return Presence.UNREADABLE if finding.component in self.awaited else Presence.GONE


@dataclass
class _Pace:
    """What was last concluded of a job's speed."""

    due: float = 0
    kept: float | None = None  # its traffic, as a share of its usual level
    slowed_since: float | None = None
    conclusion: Conclusion | None = None


class JobMonitor:
    def __init__(
        self,
        thresholds: Thresholds,
        checks: Mapping[str, Check] = JOB_CHECKS,
        stored: tuple[StoredJobFinding, ...] = (),
    ) -> None:
        self.findings: tuple[JobFinding, ...] = ()  # the same object while they are unchanged
        self.stored = stored
        self._thresholds = thresholds
        self._tracker = FindingTracker(checks, active=(each.active for each in stored))
        self._paces: dict[str, _Pace] = {}
        self._waits: dict[str, Conclusion] = {}
        self._found = {each.active.key: each.conclusion for each in stored}
        # After a restart, a job is unknown until its agents, and Kubernetes, have answered.
        self._awaited = {each.active.component for each in stored}
        self._started: float | None = None

    def assess(self, jobs: Mapping[str, Job], faults_of: FaultsOf, wall: float, now: float) -> None:
        result, self._waits = RuleResult(), {}
        self._started = now if self._started is None else self._started
        starting = now - self._started < self._thresholds.sustained
        self._awaited = {name for name in self._awaited if starting and name not in jobs}
        self._paces = {name: self._paces.get(name) or _Pace() for name in jobs}
        for name, job in jobs.items():
            if not job.present:
                result.add([Unknown(JOB_CHECKS, name)])
            elif is_paused(job):
                wait = Wait(job, faults_of(job), self._thresholds, wall, now)
                self._waits[name] = found = wait.conclusion(self._found.get((STALLED, name)))
                if found.verdict is Verdict.STALLED:
                    result.add([self._observe(STALLED, name, found)])
                result.add([Unknown((SLOW,), name)])
            elif slow := self._slowness(job, faults_of, wall, now):
                lasting = self._thresholds.sustained
                observation = self._observe(SLOW, name, slow)
                result.add([observation._replace(pending_for=lasting, keep_firing_for=lasting)])
        self._tracker.update(result, _JobContext(jobs, self._awaited, wall, now))
        active = self._tracker.active
        self._found = {key: each for key, each in self._found.items() if key in active}
        findings = tuple(
            self._finding(each, jobs[name])
            for (check, name), each in sorted(active.items())
            if name in jobs and (check == STALLED or (STALLED, name) not in active)
        )
        # Reasons change with every sample, which is no cause to write the state file.
        if findings != self.findings or list(active.values()) != [each.active for each in self.stored]:
            self.stored = tuple(
                StoredJobFinding(each, self._found[key].reasons, self._found[key].culprits)
                for key, each in active.items()
            )
        if findings != self.findings:
            self.findings = findings

    def diagnose(self, job: Job) -> Diagnosis:
        """As of the last `assess`."""
        active = self._tracker.active
        if key := next((key for key in ((STALLED, job.id), (SLOW, job.id)) if key in active), None):
            found = self._found[key]._replace(since=active[key].since)
        else:
            found = self._waits.get(job.id) or self._unremarkable(job)
        silent = sorted({member.host for member in job.members if member.silent_since is not None})
        unseen = (f"Not seen: {plural(len(silent), 'silent host')}, such as {silent[0]}.",) if silent else ()
        return Diagnosis(
            job=job.id,
            verdict=Verdict.UNKNOWN if silent and found.verdict is Verdict.HEALTHY else found.verdict,
            since=found.since,
            culprits=found.culprits,
            reasons=(*found.reasons, *unseen),
        )

    def _unremarkable(self, job: Job) -> Conclusion:
        last = self._paces[job.id]
        if slow := last.conclusion:
            reasons = (*slow.reasons, "That has not lasted long enough to be a finding.")
            return slow._replace(verdict=Verdict.UNKNOWN, reasons=reasons)
        if not job.present:
            return Conclusion(Verdict.UNKNOWN, ())
        if not any(gpu.usual for _, gpu in job.ranks()):
            return Conclusion(
                Verdict.UNKNOWN, ("It has not been seen to work for long enough to be judged.",)
            )
        reasons = (f"It works on {_size(job)}, and none stays behind the rest.", *_pace_in_words(last.kept))
        return Conclusion(Verdict.HEALTHY, reasons)

    def _slowness(self, job: Job, faults_of: FaultsOf, wall: float, now: float) -> Conclusion | None:
        last, firing = self._paces[job.id], self._tracker.active.get((SLOW, job.id))
        sustained, share = self._thresholds.sustained, self._thresholds.slower_share
        if now < last.due:
            return last.conclusion
        last.due, last.conclusion = now + sustained / 5, None
        kept = last.kept = pace(job)
        behind = outliers(job, share)
        slowed = job.steady and kept is not None and _NO_PACE < kept <= 1 - share
        last.slowed_since = (last.slowed_since or (firing.since if firing else wall)) if slowed else None
        if behind:
            hosts = {each.host for each in behind}
            faults = [each.culprit() for each in faults_of(job) if each.slows_jobs and each.host in hosts]
            none = () if faults else ("No hardware cause seen on that host.",)
            reasons = ("A part of the job is slower than the rest.", *_pace_in_words(kept), *none)
            last.conclusion = Conclusion(Verdict.SLOW, reasons, (*behind, *faults), cause="outlier")
        # A short evaluation sends nothing, and lowers the mean for up to 1.5 times `sustained`.
        elif (onset := last.slowed_since) and wall - onset >= sustained / 2:
            # A mean takes `sustained` to fall, and congestion takes as long to be a finding.
            near = (each for each in faults_of(job) if abs(each.finding.since - onset) <= 2 * sustained)
            if causes := likeliest_first([each for each in near if each.slows_jobs]):
                reasons = ("It slowed down when a part on its path became degraded.", *_pace_in_words(kept))
                culprits = tuple(each.culprit() for each in causes)
                last.conclusion = Conclusion(Verdict.SLOW, reasons, culprits, cause="fault")
        return last.conclusion

    def _observe(self, check: str, job: str, found: Conclusion) -> Observation:
        self._found[check, job] = found
        return Observation(check, job, Evidence(found.cause, _SUMMARIES[check]), since=found.since)

    def _finding(self, active: ActiveFinding, job: Job) -> JobFinding:
        culprit = next(iter(self._found[active.key].culprits), None)
        blame = "culprit unknown, and no hardware cause seen"
        if culprit:
            blame = f"likeliest culprit {culprit.place}: {culprit.evidence[0]}"
        summary = printable(active.evidence.describe(job=job.id, size=_size(job), blame=blame))
        finding = asdict(active.finding(self._tracker.checks[active.check], summary))
        finding["workloads"] = tuple(dict.fromkeys((job.id, *(member.activity.id for member in job.members))))
        part = (culprit.component or culprit.gpu) if culprit else None
        # These two say where to go, as they do for any finding, and the history keeps them.
        finding |= {"device": host_id(culprit.host) if culprit and culprit.host else "", "part": part}
        return JobFinding(
            **finding,
            gpus=job.gpus,
            culprit_host=culprit.host if culprit else None,
            culprit_component=part,
        )


def _size(job: Job) -> str:
    return f"{plural(job.gpus, 'GPU')} of {plural(job.hosts, 'host')}"


def _pace_in_words(share: float | None) -> tuple[str, ...]:
    return () if share is None else (f"Its traffic is {share:.0%} of its usual level.",)
