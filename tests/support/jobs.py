"""What agents report of a job's hosts, written out directly."""

from railwatch.agent.cluster.answers import HostUpdate
from railwatch.agent.health.jobs.activity import (
    Activity,
    GpuActivity,
    Means,
    Pause,
    RankState,
    WorkloadActivity,
)

# An H100 that trains. The tensor activity is that of marin-community/marin's issue 7344.
TRAINING = {
    "utilization": 0.99,
    "power": 560,
    "clock": 1.98e9,
    "tensor": 0.324,
    "nvlink": 6e10,
    "network": 1.2e10,
}


def workload(name, *, paused=None, states=(), recent=(), gpus=8, **fields):
    """`states` is by GPU, for those that differ from the rest. `recent` is what differs from its past."""
    rest = "working" if paused is None else "spinning"
    return WorkloadActivity(
        id=name,
        gpus=tuple(
            GpuActivity(
                id=f"gpu{number}",
                state=RankState(dict(states).get(number, rest)),
                power=560 if paused is None else 120,
                recent=Means(**TRAINING | dict(recent)),
                usual=Means(**TRAINING),
            )
            for number in range(gpus)
        ),
        pause=None if paused is None else Pause(paused, paused),
        **{"model": "H100", "power_limit": 700, "steady": True} | fields,
    )


def activity_update(host, *workloads):
    return HostUpdate(host, {"activity": "x"}, activity=Activity(host=host, workloads=workloads))
