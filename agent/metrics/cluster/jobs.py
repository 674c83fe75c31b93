"""The running jobs, as the cluster service knows them across their hosts."""

from operator import attrgetter

from ...health.diagnosis import Diagnosis
from ...health.jobs.job import Job
from ..jobs import job_finding_metrics
from ..model import ScopeOf
from .snapshot import ClusterSnapshot

_JOB: ScopeOf[ClusterSnapshot, tuple[Job, Diagnosis]] = ScopeOf(
    ("workload",), lambda s: [((name,), (job, s.jobs.diagnoses[name])) for name, job in s.jobs.jobs.items()]
)
_MEMBER: ScopeOf[ClusterSnapshot, Job] = ScopeOf(
    ("host", "workload"),
    lambda s: [
        ((member.host, member.activity.id), job)
        for job in s.jobs.jobs.values()
        if not job.within_one_node
        for member in job.members
    ],
)

METRICS = (
    _JOB.gauge(
        "job_gpus",
        "The whole GPUs of a running job, with its verdict: healthy, slow, stalled or unknown.",
        lambda row: {row[1].verdict: row[0].gpus},
        by="verdict",
    ),
    _MEMBER.info(
        "job_member_info",
        "A workload of a job that the cluster service judges in its agent's place, and that job's id.",
        job_id=lambda job: job.id,
    ),
    *job_finding_metrics(attrgetter("jobs.findings"), attrgetter("time")),
)
