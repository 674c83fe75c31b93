"""What the history hands to the conditions for a node's return, after a restart too."""

import asyncio
import time
from types import SimpleNamespace

import msgspec
import pytest

from railwatch.agent.cluster.history_copy import HistoryCopier
from railwatch.agent.cluster.readmission import Readmissions
from railwatch.agent.cluster.state import ClusterState
from railwatch.agent.cluster.stored import NOTHING_STORED
from railwatch.agent.cluster.view import SchedulerNode
from railwatch.agent.health.finding import Severity
from railwatch.agent.health.maintenance import Maintenance, MaintenanceSource
from railwatch.agent.health.verification import Outcome, Verification
from railwatch.agent.history.history import History
from railwatch.agent.history.records import Excuse, HostHistory, Incident, Release
from railwatch.agent.settings.cluster import ClusterSettings
from railwatch.agent.settings.loading import load
from railwatch.agent.settings.schedulers import SchedulerSettings
from railwatch.collectors.common.clock import Clock
from support.waiting import eventually

START = round(time.time()) - 86400


def fault(at, **rest):
    what = {"check": "gpu_lost", "severity": Severity.CRITICAL, "component": "gpu3", "device": "gpu3"}
    return Incident(id=str(at), host="a", opened=START + at, closed=START + at + 50, **what | rest)


def verify(at, outcome):
    times = {"started": START + at, "finished": START + at + 100}
    return Verification(host="a", outcome=Outcome(outcome), summary=outcome, **times)


async def history_of(*records):
    history = History(None, Clock(), 1 << 30)
    history.add(*records)
    await history.flush()
    return history


async def readmissions_after(*records, **settings):
    history = await history_of(*records)
    await history.close()
    readmissions = Readmissions(load(SchedulerSettings, {"repeat_offender": "off", **settings}, {}))
    readmissions.update_history("a", history.hosts["a"])
    return readmissions


FAILED = fault(0), verify(1000, "failed")


@pytest.mark.parametrize(
    ("records", "by_default", "where_required"),
    [
        pytest.param(
            (*FAILED, fault(1030)), "verify_failed", "verify_failed", id="fault under the test's load"
        ),
        pytest.param(
            (*FAILED, fault(2000)), "verify_failed", "awaiting_verify", id="fault during the repair"
        ),
        pytest.param((*FAILED, verify(2000, "inconclusive")), "verify_failed", "verify_failed", id="no tool"),
        pytest.param((*FAILED, verify(2000, "warning")), None, None, id="pass"),
        pytest.param((*FAILED, Release(host="a", time=START + 2000)), None, "verify_failed", id="readmit"),
        pytest.param(
            (verify(0, "passed"), fault(900, excused=Excuse.SHARED)), None, "awaiting_verify", id="shared"
        ),
        pytest.param((verify(0, "passed"), fault(900, excused=Excuse.DRILL)), None, None, id="drill"),
    ],
)
async def test_only_a_pass_or_a_person_clears_a_failed_test(records, by_default, where_required):
    for required, expected in ((False, by_default), (True, where_required)):
        hold = (await readmissions_after(*records, require_verify=required)).hold("a")
        assert (hold and hold.check) == expected


async def test_a_node_that_never_failed_is_not_said_to_wait_for_a_test():
    readmissions = await readmissions_after(fault(0, severity=Severity.WARNING), require_verify=True)
    assert readmissions.listing(time.time()) == {}


async def test_a_drain_that_is_heard_of_late_excuses_the_work_and_not_a_fault_that_met_a_job():
    node = await history_of(fault(100, workloads=("slurm:812",)), fault(1000))
    history, fleet = await history_of(), ClusterState(ClusterSettings(), Clock(), NOTHING_STORED)
    agent = SimpleNamespace(host="a", up=True, tags={"history": node.head}, url="")

    async def get(url, path, query, _):
        return msgspec.json.encode(await node.page(query["after"]))

    def outages():
        return [each.began - START for each in history.hosts.get("a", HostHistory()).outages]

    copier = HistoryCopier(history, SimpleNamespace(agents={"": agent}), fleet, 10)
    task = asyncio.create_task(copier.run(SimpleNamespace(get=get)))
    try:
        await eventually(lambda: outages() == [100, 1000])
        drain = Maintenance("firmware", START, source=MaintenanceSource.SLURM)
        fleet.update_scheduler_nodes("slurm", {"a": SchedulerNode(drain, "drained")})
        await eventually(lambda: outages() == [100])
    finally:
        task.cancel()
        await asyncio.gather(node.close(), history.close())
