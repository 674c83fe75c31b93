"""The real collectors on a simulated node, whose job hangs."""

import contextlib

import pytest

from support.nodes import stepped_node

JOB = "slurm:832"


@contextlib.asynccontextmanager
async def working_node(folder, machine="dgx-h100", *, local=True, **flags):
    """Its job has worked for long enough to have a past. A local one sends nothing to the network."""
    flags = {"threshold": ["sustained=50s"], **flags}
    async with stepped_node(
        folder, machine, simulation={"load": "busy-alone" if local else "busy"}, **flags
    ) as node:
        for _ in range(10):
            await node.step()
        yield node


async def seconds_to_finding(node, most):
    for seconds in range(10, most + 1, 10):
        if (await node.step_in_turn()).activity.findings:
            return seconds
    return None


@pytest.mark.parametrize("machine", ["dgx-h100", "dgx-a100"])
async def test_an_agent_finds_a_hung_job_within_its_node_and_the_node_stays_ok(tmp_path, machine):
    async with working_node(tmp_path, machine) as node:
        node.simulation.inject("job-hang")
        assert 60 <= await seconds_to_finding(node, 120) <= 80
        [finding] = node.snapshot.activity.findings
        assert (finding.check, finding.component, finding.culprit_host) == ("job_stalled", JOB, None)
        assert "culprit unknown, and no hardware cause seen" in finding.summary
        assert (node.snapshot.report.status, node.snapshot.report.findings) == ("ok", ())
        scrape = node.scrape()
        assert scrape.value("railwatch_health_status") == 0
        lost = scrape.value("railwatch_job_stalled_gpu_seconds", workload=JOB)
        assert lost == pytest.approx(70 * len(node.snapshot.graph.gpus), rel=0.15)
        node.simulation.heal("job-hang")
        assert (await node.step()).activity.findings == ()


async def test_a_dead_rank_is_named_within_two_minutes(tmp_path):
    async with working_node(tmp_path) as node:
        node.simulation.inject("rank-dead:gpu5")
        await node.step()  # the others finish their step
        node.simulation.inject("job-hang")
        assert await seconds_to_finding(node, 110)
        [finding] = node.snapshot.activity.findings
        assert (finding.culprit_component, finding.gpus) == ("gpu5", 8)
        assert "its process has exited" in finding.summary


@pytest.mark.parametrize("samples_into_the_minute", [0, 3])
async def test_a_stopped_rank_is_named_within_100_seconds(tmp_path, samples_into_the_minute):
    async with working_node(tmp_path) as node:
        for _ in range(1 + samples_into_the_minute):
            await node.step_in_turn()
        for fault in ("rank-frozen:gpu0", "job-hang"):
            node.simulation.inject(fault)
        stat = min(node.simulation.procfs_root.glob("*/stat"), key=lambda path: int(path.parent.name))
        stat.write_text(stat.read_text().replace(") R ", ") T "))
        assert await seconds_to_finding(node, 100)
        [finding] = node.snapshot.activity.findings
        assert (finding.culprit_component, finding.reason) == ("gpu0", "rank_stopped")


async def test_a_job_that_often_waits_is_still_known_to_after_the_agents_restart(tmp_path):
    async with working_node(tmp_path) as node:
        for _ in range(8):
            node.simulation.inject("job-hang")
            await node.step(30)
            node.simulation.heal("job-hang")
            for _ in range(4):
                await node.step()
        await node.restart()
        for _ in range(12):
            await node.step()
        assert node.snapshot.activity.workloads[0].steady
        node.simulation.inject("job-hang")
        assert await seconds_to_finding(node, 120) is None


async def test_a_gpu_that_falls_off_the_bus_is_the_culprit(tmp_path):
    async with working_node(tmp_path) as node:
        for fault in ("gpu-lost:gpu2", "job-hang"):
            node.simulation.inject(fault)
        assert await seconds_to_finding(node, 120)
        [finding] = node.snapshot.activity.findings
        assert (finding.culprit_component, finding.reason) == ("gpu2", "fault")


async def test_a_job_that_talks_to_other_hosts_is_left_to_the_cluster_service(tmp_path):
    async with working_node(tmp_path, local=False) as node:
        node.simulation.inject("job-hang")
        assert await seconds_to_finding(node, 100) is None
        [workload] = node.snapshot.activity.workloads
        assert (workload.local, workload.steady, workload.pause is None) == (False, True, False)
        assert {gpu.state for gpu in workload.gpus} == {"spinning"}


async def test_the_check_can_be_turned_off(tmp_path):
    async with working_node(tmp_path, check=["job_stalled=off"]) as node:
        node.simulation.inject("job-hang")
        assert await seconds_to_finding(node, 100) is None


async def test_a_working_job_is_reported_once_a_minute_and_shared_gpus_never(tmp_path):
    async with stepped_node(tmp_path, "h100-mig", simulation={"load": "busy"}) as node:
        await node.step()
        documents = [(await node.step()).activity for _ in range(12)]
        assert len({id(each) for each in documents}) <= 3
        [workload] = documents[-1].workloads
        assert [gpu.id for gpu in workload.gpus] == ["gpu4", "gpu5", "gpu6", "gpu7"]
