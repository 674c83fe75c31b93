"""What the cluster service says of its jobs: their activity, and their diagnoses."""

import asyncio
from collections.abc import Sequence
from http import HTTPStatus
from typing import Annotated

from aiohttp import web
from msgspec import Meta, Struct
from msgspec.structs import replace

from ..health.diagnosis import Diagnosis, Verdict
from ..health.jobs.activity import JobFinding, WorkloadActivity
from ..health.jobs.grouping import job_id
from ..health.jobs.job import Job
from ..web.responses import JSON, HttpError, as_json, json_response
from ..web.routes import Route
from .cluster import Cluster
from .past_jobs import earlier_trouble, incidents_of, past_diagnosis
from .state import ClusterState

_JOB = {"job": "A Slurm job's number, NAMESPACE/NAME of a Kubernetes job or pod, or a workload's id."}
_NO_JOB = {HTTPStatus.NOT_FOUND: "No such job is known."}
_UNMEASURED = "No activity is reported for it: it shares its GPUs, or its agents are of an earlier release."


class JobMember(Struct, frozen=True, kw_only=True):
    host: str
    silent: Annotated[bool, Meta(description="Its activity is what its agent said last.")]
    ended: Annotated[bool, Meta(description="It has gone, and the rest of the job has not gone on.")]
    activity: WorkloadActivity


class RunningJob(Struct, frozen=True, kw_only=True):
    id: str
    hosts: int
    gpus: int
    diagnosis: Diagnosis
    members: Annotated[Sequence[JobMember], Meta(description="Only for the job that is asked for.")] = ()


class FleetActivity(Struct, frozen=True, kw_only=True):
    """The running jobs that have whole GPUs, and their findings, whichever service raised them."""

    schema: int = 1
    simulated: bool = False
    jobs: Sequence[RunningJob]
    findings: Sequence[JobFinding]


class JobRoutes:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._fleet = cluster, cluster.fleet
        self.routes = [
            Route(
                "GET",
                "/v1/activity",
                self._activity,
                "The running jobs and their findings, or one job with its hosts' activity.",
                FleetActivity,
                query=_JOB,
                errors=_NO_JOB,
            ),
            Route(
                "GET",
                "/v1/diagnosis",
                self._diagnosis,
                "Whether a running or past job is stalled or slow, and why.",
                Diagnosis,
                query=_JOB,
                errors=_NO_JOB | {HTTPStatus.BAD_REQUEST: "No job is given."},
            ),
        ]

    async def _activity(self, request: web.Request) -> web.Response:
        fleet, asked = self._fleet, request.query.get("job")
        view, jobs = fleet.running_jobs, list(fleet.running_jobs.jobs.values())
        if asked is not None:
            if not (job := running_job(fleet, asked)):
                raise _unknown(asked)
            jobs = [job]
        findings = all_job_findings(fleet)
        if asked is not None:
            findings = [each for each in findings if jobs[0].members[0].activity.id in each.workloads]
        simulated, in_full = fleet.simulated, asked is not None
        document = FleetActivity(
            simulated=simulated,
            jobs=[
                _described(job, replace(view.diagnoses[job.id], simulated=simulated), in_full=in_full)
                for job in jobs
            ],
            findings=findings,
        )
        return web.Response(body=await asyncio.to_thread(as_json, document), content_type=JSON)

    async def _diagnosis(self, request: web.Request) -> web.Response:
        fleet = self._fleet
        if not (asked := request.query.get("job")):
            raise HttpError(HTTPStatus.BAD_REQUEST, "job: give one, as in ?job=812")
        job = running_job(fleet, asked)
        diagnosis = fleet.running_jobs.diagnoses[job.id] if job else self._unmeasured(asked)
        incidents = await incidents_of(self._cluster.history, names_of(job, asked))
        if diagnosis:
            diagnosis = replace(diagnosis, reasons=(*diagnosis.reasons, *earlier_trouble(incidents)))
        elif incidents:
            diagnosis = past_diagnosis(asked, incidents)
        else:
            raise _unknown(asked)
        return json_response(replace(diagnosis, simulated=fleet.simulated))

    def _unmeasured(self, asked: str) -> Diagnosis | None:
        fleet, names = self._fleet, _spellings(asked)
        for host in fleet.hosts.values():
            for workload in host.workloads:
                if (name := job_id(workload.id, host.name, fleet.pod_jobs)) in names or workload.id in names:
                    return Diagnosis(job=name, verdict=Verdict.UNKNOWN, reasons=(_UNMEASURED,))
        return None


def running_job(fleet: ClusterState, asked: str) -> Job | None:
    jobs, names = fleet.running_jobs.jobs, _spellings(asked)
    by_id = (jobs[name] for name in names if name in jobs)
    by_member = (job for job in jobs.values() if any(each.activity.id in names for each in job.members))
    return next(by_id, None) or next(by_member, None)


def all_job_findings(fleet: ClusterState) -> list[JobFinding]:
    """The service's own, and the agents' of jobs that are indeed within one node."""
    local = (job.members[0] for job in fleet.running_jobs.jobs.values() if job.within_one_node)
    of_agents = (
        each
        for member in local
        if member.silent_since is None and (reported := fleet.activity.get(member.host))
        for each in reported.activity.findings
        if each.component == member.activity.id
    )
    return [*fleet.job_findings, *of_agents]


def names_of(job: Job | None, asked: str) -> tuple[str, ...]:
    """What the history may know it by."""
    return (job.id, *(member.activity.id for member in job.members)) if job else _spellings(asked)


def _spellings(asked: str) -> tuple[str, ...]:
    return asked, f"slurm:{asked}", f"job:{asked}", f"pod:{asked}"


def _unknown(asked: str) -> HttpError:
    return HttpError(HTTPStatus.NOT_FOUND, f"job: no job {asked[:253]!r} is running, or has an incident")


def _described(job: Job, diagnosis: Diagnosis, *, in_full: bool) -> RunningJob:
    members = [
        JobMember(
            host=each.host,
            silent=each.silent_since is not None,
            ended=each.ended is not None,
            activity=each.activity,
        )
        for each in (job.members if in_full else ())
    ]
    return RunningJob(id=job.id, hosts=job.hosts, gpus=job.gpus, diagnosis=diagnosis, members=members)
