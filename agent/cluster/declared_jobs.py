"""The running jobs that are declared over HTTP, so that placement keeps others off their uplinks."""

import asyncio
from collections.abc import Callable
from functools import partial
from http import HTTPStatus

from aiohttp import web

from ..placement.cluster.request import MOST_JOBS, DeclaredJob
from ..web.bodies import read_json
from ..web.responses import HttpError, json_response
from ..web.routes import Route
from .cluster import Cluster
from .documents import MAX_REQUEST_BYTES, Jobs

_MOST_NAMED_HOSTS = 65_536  # in all jobs together
_NO_JOBS = {HTTPStatus.FORBIDDEN: "The service runs without --accept-jobs."}


class DeclaredJobs:
    def __init__(self, lifetime: float, publish: Callable[[list[DeclaredJob]], None]) -> None:
        self._lifetime = lifetime
        self._publish = publish
        self._jobs: dict[str, DeclaredJob] = {}
        self._timers: dict[str, asyncio.TimerHandle] = {}

    def declare(self, job: DeclaredJob) -> None:
        """It takes the place of a job of the same name, and its time starts again."""
        jobs = self._jobs | {job.name: job}
        if len(jobs) > MOST_JOBS:
            raise HttpError(HTTPStatus.TOO_MANY_REQUESTS, f"name: {MOST_JOBS} jobs are already declared")
        if sum(len(each.hosts) for each in jobs.values()) > _MOST_NAMED_HOSTS:
            reason = f"hosts: the declared jobs may name {_MOST_NAMED_HOSTS} hosts in all"
            raise HttpError(HTTPStatus.TOO_MANY_REQUESTS, reason)
        if timer := self._timers.get(job.name):
            timer.cancel()
        self._jobs = jobs
        self._timers[job.name] = asyncio.get_running_loop().call_later(
            self._lifetime, self.withdraw, job.name
        )
        self._publish(list(jobs.values()))

    def withdraw(self, name: str) -> bool:
        if self._jobs.pop(name, None) is None:
            return False
        self._timers.pop(name).cancel()
        self._publish(list(self._jobs.values()))
        return True


class DeclaredJobRoutes:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._fleet = cluster, cluster.fleet
        self._jobs = DeclaredJobs(cluster.settings.job_lifetime, partial(cluster.fleet.declare, "http"))
        self.routes = [
            Route("GET", "/v1/jobs", self._list_jobs, "The running jobs whose needs are known.", Jobs),
            Route(
                "POST",
                "/v1/jobs",
                self._declare_job,
                "Declare a running job to this replica, for --job-lifetime.",
                DeclaredJob,
                takes=DeclaredJob,
                errors=_NO_JOBS | {HTTPStatus.TOO_MANY_REQUESTS: "Too many jobs are declared."},
                max_body=MAX_REQUEST_BYTES,
                changes_state=True,
            ),
            Route(
                "DELETE",
                "/v1/jobs/{name}",
                self._withdraw_job,
                "Withdraw such a job.",
                ("text/plain",),
                errors=_NO_JOBS | {HTTPStatus.NOT_FOUND: "No such job was declared here."},
                changes_state=True,
            ),
        ]

    async def _list_jobs(self, _: web.Request) -> web.Response:
        return json_response(Jobs(jobs=self._fleet.jobs))

    async def _declare_job(self, request: web.Request) -> web.Response:
        self._check_jobs_accepted()
        job = await read_json(request, DeclaredJob)
        self._jobs.declare(job)
        return json_response(job)

    async def _withdraw_job(self, request: web.Request) -> web.Response:
        self._check_jobs_accepted()
        if not self._jobs.withdraw(name := request.match_info["name"]):
            raise HttpError(HTTPStatus.NOT_FOUND, f"name: no job {name[:253]!r} was declared here")
        return web.Response(text="ok\n")

    def _check_jobs_accepted(self) -> None:
        if not self._cluster.settings.accept_jobs:
            reason = "this service runs without --accept-jobs; give `running` with each placement instead"
            raise HttpError(HTTPStatus.FORBIDDEN, reason)
