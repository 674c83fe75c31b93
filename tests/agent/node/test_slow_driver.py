"""Slow is not hung: the whole node in real time, with its timeouts scaled down."""

import asyncio
import contextlib
import signal

import psutil
import pytest

from railwatch.agent.node.hardware import simulated
from railwatch.agent.node.node import Node
from railwatch.agent.placement.cluster.placer import ClusterPlacer
from railwatch.agent.placement.cluster.request import FleetRequest
from railwatch.agent.placement.node.placer import place
from railwatch.agent.placement.request import NoFitError, PlacementRequest
from railwatch.agent.simulator.simulation import Simulation
from railwatch.collectors.common.clock import Clock
from support.nodes import settings_of
from support.waiting import eventually

HANG = 3  # seconds


class Watched:
    """A running node, and every finding that it has ever shown."""

    def __init__(self, simulation):
        self.simulation = simulation
        self.snapshot = None
        self.shown = set()

    def note(self, snapshot):
        self.snapshot = snapshot
        self.shown |= {(f.check, f.component) for f in snapshot.report.findings}

    async def until(self, condition):
        return await eventually(lambda: self.snapshot and condition(self.snapshot) and self.snapshot, 120)

    async def until_well(self):
        return await self.until(lambda snapshot: snapshot.report.status == "ok")

    def worker(self):
        marker = str(self.simulation.directory)
        (worker,) = [each for each in psutil.Process().children() if marker in " ".join(each.cmdline())]
        return worker


@pytest.fixture
async def watch(tmp_path):
    async with contextlib.AsyncExitStack() as stack:

        async def watch(machine, grace="1h"):
            simulation = stack.enter_context(Simulation(machine, tmp_path, load="busy"))
            settings = settings_of(
                collector_timeout="1500ms", hang_timeout=f"{HANG}s", threshold=[f"collector_grace={grace}"]
            )
            node = await stack.enter_async_context(Node(simulated(simulation, settings, Clock())))
            node.subscribe((watched := Watched(simulation)).note)
            stack.callback(asyncio.create_task(node.run(0.5)).cancel)
            await watched.until_well()
            watched.shown.clear()
            return watched

        yield watch


def gpus(snapshot):
    return snapshot.readings.gpus.devices


def states(snapshot):
    return [gpu.state for gpu in gpus(snapshot)]


def checks(snapshot):
    return [finding.check for finding in snapshot.report.findings]


def fleet_of(graph):
    placer = ClusterPlacer()
    placer.update_host("host", graph)
    return placer


@pytest.mark.parametrize("times", [{"call": 0.05}, {"field": 0.0015}], ids=["50 ms a call", "1.5 ms a field"])
async def test_a_slow_driver_is_unknown_until_its_late_samples_come(watch, times):
    node = await watch("gb200")
    node.simulation.slow_driver(**times)
    snapshot = await node.until(lambda snapshot: "unknown" in states(snapshot))
    assert snapshot.report.status == "unknown"
    snapshot = await node.until(
        lambda snapshot: states(snapshot) == ["ok"] * 4 and any(gpu.late for gpu in gpus(snapshot))
    )
    assert all(len(gpu.sample.nvlinks) == 18 for gpu in gpus(snapshot))
    assert (snapshot.report.status, node.shown) == ("ok", set())


async def test_a_slow_gpu_is_unknown_and_avoided_and_at_last_a_warning(watch):
    node = await watch("roce-l40s", grace=f"{2 * HANG}s")
    node.simulation.inject("gpu-slow-calls:gpu1")
    snapshot = await node.until(lambda snapshot: states(snapshot) == ["ok", "unknown", "ok", "ok"])
    assert snapshot.report.status == "unknown"
    assert place(snapshot.graph, PlacementRequest(gpus=3)).hosts[0].gpus == (0, 2, 3)
    assert fleet_of(snapshot.graph).place(FleetRequest(gpus=3)).hosts[0].gpus == (0, 2, 3)
    await node.until(checks)
    assert node.shown == {("collector_failing", "node")}


async def test_a_worker_that_is_stopped_in_its_calls_is_our_trouble(watch):
    node = await watch("roce-l40s", grace=f"{HANG + 1}s")
    node.simulation.slow_driver(call=0.05)
    await node.until(lambda snapshot: snapshot.readings.gpus.overdue)
    (worker := node.worker()).send_signal(signal.SIGSTOP)
    try:
        snapshot = await node.until(lambda snapshot: "worker" in snapshot.readings.gpus.detail)
        with pytest.raises(NoFitError):
            place(snapshot.graph, PlacementRequest(gpus=1))
        with pytest.raises(NoFitError):
            fleet_of(snapshot.graph).place(FleetRequest(gpus=1))
        await node.until(checks)
        node.simulation.slow_driver()
    finally:
        worker.send_signal(signal.SIGCONT)
    await node.until_well()
    assert node.shown == {("collector_failing", "node")}


async def test_a_hung_driver_is_one_finding_from_beginning_to_end(watch):
    node = await watch("dgx-h100")
    node.simulation.inject("driver-hang")
    await node.until(checks)
    node.simulation.slow_driver(call=0.005)  # so that the calls come back one by one
    node.simulation.heal("driver-hang")
    await node.until_well()
    assert node.shown == {("driver_hung", "node")}


@pytest.mark.parametrize(
    ("fault", "lacking"), [("gpu-hang-fields", "recovery_action"), ("gpu-hang-gpm", "activity")]
)
async def test_a_gpu_that_hangs_in_a_call_that_others_wait_for_is_hung_alone(watch, fault, lacking):
    node = await watch("dgx-h100")
    node.simulation.inject(f"{fault}:gpu3")
    await node.until(checks)
    node.simulation.inject("remap-failed:gpu5")
    node.simulation.inject("nvlink-down:gpu6")
    snapshot = await node.until(lambda s: len(checks(s)) == 3 and states(s).count("ok") == 7)
    assert node.shown == {("gpu_hung", "gpu3"), ("gpu_remap_failed", "gpu5"), ("nvlink_down", "gpu6")}
    sample = gpus(snapshot)[0].sample
    assert sample.unavailable[lacking] == "failed"
    assert sample.ecc.volatile["uncorrectable"] == 0
    assert [link.errors["replay"] is not None for link in sample.nvlinks] == [True] * 18
    node.simulation.reset_gpu("gpu3")
    await node.until(lambda s: "gpu_hung" not in checks(s) and lacking not in gpus(s)[0].sample.unavailable)
