"""An agent's account of its jobs, all the way to their diagnoses and the page."""

import msgspec

from fuzz.target import Target
from railwatch.agent.cluster.answers import read_update
from railwatch.agent.cluster.page.job_view import job_view
from railwatch.agent.common.http import InvalidResponseError
from railwatch.agent.health.jobs.activity import Activity
from railwatch.agent.health.jobs.checks import JOB_CHECKS
from railwatch.agent.health.jobs.fleet import FleetJobs, HostActivity, JobHost
from railwatch.agent.health.thresholds import Thresholds
from support.clusters import answer
from support.jobs import workload


def judged(body):
    if (activity := read_update(body).activity) is None:
        return None
    peer = Activity(workloads=(workload("slurm:1", paused=500), workload("slurm:2")))
    hosts = {
        name: JobHost(True, (), (), HostActivity(each, 0)) for name, each in (("a", activity), ("b", peer))
    }
    view = FleetJobs(Thresholds(), JOB_CHECKS).assess(hosts, (), {}, 1.8e9, 0)
    return view.findings, [job_view(job, view.diagnoses[name], ()) for name, job in view.jobs.items()]


def samples():
    stalled = workload("slurm:1", paused=500, states={0: "idle", 1: "exited"}, gpus=3)
    slow = workload("slurm:2", recent={"clock": 1e9}, gpus=2)
    return [answer(activity=Activity(host="a", workloads=each)) for each in ((stalled,), (slow, stalled))]


TARGETS = [Target("activity", judged, samples(), (InvalidResponseError,), msgspec.json.encode)]
