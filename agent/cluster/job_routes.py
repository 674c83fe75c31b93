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
            if not (job := self._running(asked)):
                raise _unknown(asked)
            jobs = [job]
        members = {
            (each.host, each.activity.id) for job in jobs if job.within_one_node for each in job.members
        }
        findings = [each for each in view.findings if asked is None or each.component == jobs[0].id]
        findings += (
            each
            for host, (activity, _) in fleet.activity.items()
            for each in activity.findings
            if (host, each.component) in members and fleet.hosts[host].fresh
        )
        document = FleetActivity(
            simulated=fleet.simulated,
            jobs=[_described(job, view.diagnoses[job.id], in_full=asked is not None) for job in jobs],
            findings=findings,
        )
        return web.Response(body=await asyncio.to_thread(as_json, document), content_type=JSON)

    async def _diagnosis(self, request: web.Request) -> web.Response:
        fleet = self._fleet
        if not (asked := request.query.get("job")):
            raise HttpError(HTTPStatus.BAD_REQUEST, "job: give one, as in ?job=812")
        if job := self._running(asked):
            diagnosis = fleet.running_jobs.diagnoses[job.id]
        elif name := self._unmeasured(asked):
            diagnosis = Diagnosis(job=name, verdict=Verdict.UNKNOWN, reasons=(_UNMEASURED,))
        else:
            raise _unknown(asked)
        return json_response(replace(diagnosis, simulated=fleet.simulated))

    def _running(self, asked: str) -> Job | None:
        jobs, names = self._fleet.running_jobs.jobs, _spellings(asked)
        by_id = (jobs[name] for name in names if name in jobs)
        by_member = (job for job in jobs.values() if any(each.activity.id in names for each in job.members))
        return next(by_id, None) or next(by_member, None)

    def _unmeasured(self, asked: str) -> str | None:
        fleet, names = self._fleet, _spellings(asked)
        for host in fleet.hosts.values():
            for workload in host.workloads:
                if (name := job_id(workload.id, host.name, fleet.pod_jobs)) in names or workload.id in names:
                    return name
        return None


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
