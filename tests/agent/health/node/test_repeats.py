"""An application's Xid is a ticket only when the GPU is all that its victims have in common."""

import pytest

from railwatch.collectors.readings.workloads import Allocation, Scheduler, Workload, Workloads

HOUR = 3600


def crash(bench, user, gpus, after):
    held = tuple(Allocation(bench.readings.gpus.devices[gpu].identity.uuid) for gpu in gpus)
    bench.set(workloads=Workloads((Workload("slurm:1", Scheduler.SLURM, user=user, allocations=held),)))
    bench.evaluate(after=after)
    for gpu in gpus:
        bench.log(31, gpu)
    return bench.evaluate(after=1)


def test_four_owners_on_one_gpu_are_a_ticket_that_a_quiet_day_ends(bench):
    assert [crash(bench, user, [3], HOUR) for user in "abcd"] == [[], [], [], [("gpu_xid_warning", "gpu3")]]
    assert "Xid 31 under the jobs of several users" in bench.report.findings[0].summary
    assert bench.evaluate(after=24 * HOUR) == bench.pages == []


@pytest.mark.parametrize(
    ("users", "gpus", "apart", "xids"),
    [
        ("aaaaaa", [3], HOUR, []),
        ("abcdef", [3, 4], HOUR, []),
        ("abcdef", [3], 9 * HOUR, []),
        ("abcdef", [3], HOUR, ["31=ignore"]),
    ],
    ids=["one owner", "other GPUs too", "far apart", "turned off"],
)
def test_anything_less_is_the_applications_own_fault(make_bench, users, gpus, apart, xids):
    bench = make_bench(xids=xids)
    assert not any(crash(bench, user, gpus, apart) for user in users)
