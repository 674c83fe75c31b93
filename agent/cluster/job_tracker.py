"""Judges the fleet's jobs every few seconds, in a thread. A job's activity changes nothing else."""

import asyncio
from collections.abc import Mapping

from ...collectors.common.clock import Clock
from ..health.finding import Finding
from ..health.jobs.fleet import FleetJobs, HostActivity, JobHost, JobsView
from ..health.jobs.monitor import StoredJobFinding
from ..health.overrides import job_checks
from ..health.thresholds import parse_thresholds
from ..settings.cluster import ClusterSettings
from .state import ClusterState
from .view import HostView, Plugin

_TURNS = 12  # in `stall`


def job_tracker(
    fleet: ClusterState, settings: ClusterSettings, stored: tuple[StoredJobFinding, ...] = ()
) -> Plugin:
    thresholds, checks, clock = parse_thresholds(settings.threshold), job_checks(settings.check), Clock()
    fleet.show_jobs(JobsView(stored=stored))

    async def run() -> None:
        jobs = FleetJobs(thresholds, checks, fleet.running_jobs.stored)

        def assess(
            views: Mapping[str, HostView],
            activity: Mapping[str, HostActivity],
            findings: tuple[Finding, ...],
            pod_jobs: Mapping[str, str],
        ) -> JobsView:
            hosts = {name: _job_host(view, activity.get(name)) for name, view in views.items()}
            return jobs.assess(hosts, findings, pod_jobs, clock.wall(), clock.monotonic())

        await fleet.changed(-1)
        while True:
            given = dict(fleet.hosts), dict(fleet.activity), tuple(fleet.fabric_findings), fleet.pod_jobs
            fleet.show_jobs(await asyncio.to_thread(assess, *given))
            await asyncio.sleep(min(thresholds.stall / _TURNS, 5))

    return Plugin(tasks={"jobs": run})


def _job_host(view: HostView, reported: HostActivity | None) -> JobHost:
    workloads = [each.id for each in view.workloads if each.gpus and not each.mig_devices]
    return JobHost(view.fresh, view.findings, workloads, reported)
