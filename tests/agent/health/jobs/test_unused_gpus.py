"""A job may hold GPUs on which it runs nothing: an exclusive node's rest, a spare, or an earlier step's."""

import pytest

from railwatch.agent.health.jobs.activity import Activity
from railwatch.agent.health.jobs.checks import JOB_CHECKS
from railwatch.agent.health.jobs.fleet import FleetJobs, HostActivity, JobHost
from railwatch.agent.health.jobs.meter import ActivityMeter, GpuUse
from railwatch.agent.health.thresholds import Thresholds

JOB = "slurm:812"
USES = {
    "W": GpuUse(1, 0.4, 600, 2e9, 0.3, 6e10, 1e10, True),  # works
    "L": GpuUse(1, 0.4, 600, 2e9, 0.3, 6e10, 4e9, True),  # works, and sends less
    "S": GpuUse(1, 0, 120, 2e9, 0, 0, 0, True),  # spins
    "I": GpuUse(0, 0, 110, 2e9, 0, 0, 0, True),  # is idle
    "-": GpuUse(0, 0, 70, 3e8, 0, 0, 0, False),  # has no process
}


def follow(*phases):
    """A phase is its seconds, and a letter for each GPU of each host. Returns all findings' culprits."""
    jobs, meters, now, found = FleetJobs(Thresholds(), JOB_CHECKS), {}, 0, {}
    for seconds, letters in phases:
        for _ in range(seconds // 10):
            now, hosts = now + 10, {}
            for host, own in zip("ab", letters.split(), strict=False):
                meter = meters.setdefault(host, ActivityMeter(JOB, Thresholds(), now))
                uses = {f"gpu{at}": USES[letter] for at, letter in enumerate(own)}
                activity = Activity(workloads=(meter.update(uses, now, "H100", 700, False),))
                hosts[host] = JobHost(True, (), [JOB], HostActivity(activity, now))
            view = jobs.assess(hosts, (), {}, 1.8e9 + now, now)
            found |= {f.check: [each.place for each in view.diagnoses[JOB].culprits] for f in view.findings}
    return found


def test_a_hang_beside_unused_gpus_is_found_and_they_are_not_blamed():
    assert follow((900, "WW-- WW--"), (90, "SS-- SS--")) == {"job_stalled": []}
    assert follow((900, "W--- WW--"), (330, "S--- SI--")) == {"job_stalled": ["b gpu1"]}


@pytest.mark.parametrize(
    "phases",
    [
        pytest.param([(900, "WW WW"), (600, "WW --"), (240, "IS --")], id="a checkpoint without a host"),
        pytest.param([(900, "WW WW"), (1500, "LL --")], id="a step on fewer hosts that sends less"),
        pytest.param([(900, "WWWW WWWW"), (20, "---- ----"), (240, "IS-- SS--")], id="a step on fewer GPUs"),
        pytest.param([(900, "WW"), (20, "--"), (10, "I-"), (1200, "S-")], id="tiny kernels after training"),
        pytest.param([(900, "WW WW"), (20, "-- --"), (600, "SS SS")], id="a next program with no past"),
        pytest.param([(900, "--WW --WW"), (600, "--IS --SS")], id="the first rank is not on gpu0"),
    ],
)
def test_a_healthy_job_raises_nothing(phases):
    assert follow(*phases) == {}


def test_a_host_whose_ranks_exit_as_the_job_stops_is_still_the_culprit():
    assert follow((900, "WW WW"), (90, "SS --")) == {"job_stalled": ["b gpu0", "b gpu1"]}


def test_a_rank_that_exits_is_the_culprit_though_the_others_finish_a_long_step():
    assert follow((900, "WW WW"), (100, "WW W-"), (90, "SS S-")) == {"job_stalled": ["b gpu1"]}
