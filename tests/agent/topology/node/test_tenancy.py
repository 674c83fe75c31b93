import pytest
from msgspec.structs import replace

from railwatch.agent.simulator.machines import MACHINES
from railwatch.agent.topology.graph import Graph, Mark, State, mark
from railwatch.agent.topology.node.alignment import misalignments
from railwatch.agent.topology.node.builder import GraphBuilder
from railwatch.agent.topology.node.tenancy import affected
from railwatch.collectors.filetree import DiskTree
from railwatch.collectors.readings.workloads import Allocation, Binding, Scheduler, Workload, Workloads
from railwatch.collectors.workloads.collector import WorkloadCollector
from support.topologies import SimulatedNode, simulated_graph, simulated_readings
from support.workloads import GIB, series, snapshot

NEAR, FAR, ALL = (0, 1, 2), (56, 57), tuple(range(224))  # CPUs, for GPUs 0 to 3 of a DGX H100


def job(graph, name, *gpus, instance=None, **fields):
    allocations = tuple(Allocation(graph.gpus[gpu].uuid, instance) for gpu in gpus)
    return Workload(name, **{"scheduler": Scheduler.SLURM} | fields, allocations=allocations)


def rank(graph, *gpus, **fields):
    return Binding(tuple(graph.gpus[gpu].uuid for gpu in gpus), **fields)


def judge(graph, *gpus, **binding):
    workload = job(graph, "slurm:812", *gpus, bindings=(rank(graph, *gpus, **binding),))
    return misalignments(graph, Workloads((workload,)))


@pytest.mark.parametrize(
    ("component", "hurt"),
    [
        ("node", "one pair wide storage"),
        ("gpu0", "one"),
        ("gpu7", ""),
        ("pcie:gpu1", "pair"),
        ("switch-0000:16:00.0", "one"),
        ("pcie:switch-0000:3e:00.0", "pair"),
        ("root-0000:15", "one"),
        ("numa1", "wide storage"),
        ("socket:numa0-numa1", "wide"),
        ("mlx5_0", "one"),
        ("pcie:mlx5_3", "pair"),
        ("cable:mlx5_4/1", "pair wide"),
        ("mlx5_4/1", "pair wide"),
        ("cable:mlx5_7/1", "storage"),
        ("pcie:mlx5_8", "storage"),  # the other function of the same card
        ("mlx5_1", ""),
        ("nvswitch2", "pair wide"),
        ("nvlink:gpu1-nvswitch0", "pair"),
        ("nvlink:gpu0-nvswitch0", ""),
        ("no-such-part", ""),
    ],
)
def test_whom_a_fault_hurts(component, hurt):
    graph = simulated_graph("dgx-h100")
    assert component in {*graph.vertex, *graph.edge, "no-such-part"}
    workloads = (
        job(graph, "one", 0),
        job(graph, "pair", 1, 2),
        job(graph, "wide", 3, 4, queue_pairs={"mlx5_4": 2}),
        job(graph, "storage", rdma_devices=("mlx5_7",)),
    )
    assert affected(graph, Workloads(workloads), component) == tuple(hurt.split())
    assert affected(graph, None, component) == ()


def test_a_mig_instance_hurts_its_own_holder_and_its_gpu_hurts_all():
    graph = simulated_graph("h100-mig")
    workloads = Workloads(
        (job(graph, "a", 0, instance=2), job(graph, "b", 0, instance=3), job(graph, "c", 0))
    )
    assert [affected(graph, workloads, part) for part in ("gpu0/mig2", "gpu0")] == [
        ("a", "c"),
        ("a", "b", "c"),
    ]


def test_a_bridge_matters_to_a_job_with_both_its_ends():
    graph = simulated_graph("pcie-bridged")
    workloads = Workloads((job(graph, "a", 0, 2), job(graph, "b", 1, 4)))
    assert [affected(graph, workloads, f"nvlink:{ends}") for ends in ("gpu0-gpu2", "gpu1-gpu3")] == [
        ("a",),
        (),
    ]


def test_in_a_multi_node_domain_one_gpu_uses_nvlink():
    graph = simulated_graph("gb200")
    workloads = Workloads((job(graph, "a", 0), job(graph, "b", 1)))
    assert [affected(graph, workloads, part) for part in ("nvswitches", "c2c:gpu1")] == [("a", "b"), ("b",)]


@pytest.mark.parametrize(
    ("gpus", "binding", "kinds"),
    [
        ([0], {"cpus": NEAR, "memory": {0: 9 * GIB, 1: GIB}}, []),
        ([0], {"cpus": FAR}, ["cpu"]),
        ([0], {"cpus": FAR, "memory": {1: 9 * GIB}}, ["cpu", "memory"]),
        ([0], {"cpus": NEAR, "memory": {0: GIB, 1: 9 * GIB}}, ["memory"]),
        ([0], {"cpus": NEAR, "memory": {0: 9 * GIB, 1: 9 * GIB}}, []),  # interleaved
        ([0], {"cpus": NEAR, "memory": {1: GIB // 2}}, []),
        ([0], {"cpus": ALL, "memory": {1: 9 * GIB}}, []),
        ([0], {"cpus": ALL, "memory": {1: 9 * GIB}, "memory_bound": True}, ["memory"]),
        ([0], {"cpus": ALL, "memory_nodes": (1,)}, ["memory"]),
        ([0], {"cpus": ALL, "memory_nodes": (0, 1)}, []),
        # In a cgroup with the ranks of the other socket, or with strangers, who have much more memory.
        ([0], {"cpus": NEAR, "anonymous": 9 * GIB, "memory": {0: 9 * GIB, 1: 900 * GIB}}, []),
        ([0], {"cpus": NEAR, "anonymous": GIB // 2, "memory": {1: 900 * GIB}}, []),
        ([0], {"cpus": NEAR, "anonymous": 9 * GIB, "memory": {0: GIB, 1: 900 * GIB}}, ["memory"]),
        # It took its memory before it was moved into this cgroup.
        ([0], {"cpus": NEAR, "anonymous": 90 * GIB, "memory": {0: GIB, 1: 2 * GIB}}, []),
        ([0], {"cpus": NEAR + FAR}, []),
        ([0], {"memory": {1: 9 * GIB}}, []),
        ([0], {"cpus": (999,)}, []),
        ([0, 7], {"cpus": FAR, "memory": {1: 9 * GIB}, "queue_pairs": {"mlx5_11": 4}}, []),
        ([0], {"queue_pairs": {"mlx5_11": 4}}, ["adapter"]),
        ([0], {"queue_pairs": {"mlx5_11": 4, "mlx5_0": 4}}, []),
        ([0], {"queue_pairs": {"mlx5_4": 4}}, []),  # a neighbour's, on the same socket
        ([0], {"queue_pairs": {"mlx5_7": 4}}, []),  # storage
        ([0], {"queue_pairs": {"unknown": 4}}, []),
    ],
)
def test_what_counts_as_misaligned(gpus, binding, kinds):
    assert [each.kind for each in judge(simulated_graph("dgx-h100"), *gpus, **binding)] == kinds


def test_each_rank_is_judged_against_its_own_gpu_and_told_its_binding():
    graph = simulated_graph("dgx-h100")
    ranks = tuple(rank(graph, gpu, cpus=NEAR, queue_pairs={"mlx5_0": 2}) for gpu in (0, 7, 7))
    cpu, adapter = misalignments(graph, Workloads((job(graph, "slurm:812", 0, 7, bindings=ranks),)))
    assert (cpu.workload, cpu.gpu, cpu.far, cpu.near) == ("slurm:812", "gpu7", ("0",), ("1",))
    assert "--gres-flags=enforce-binding" in cpu.action
    assert "numactl --cpunodebind=1 --membind=1" in cpu.action
    assert (adapter.gpu, adapter.action.split()[1]) == ("gpu7", "NCCL_IB_HCA==mlx5_11")


def test_a_far_adapter_is_right_when_no_near_one_works():
    far = {"queue_pairs": {"mlx5_1": 2}}
    graph = simulated_graph("pcie-bridged")
    assert len(judge(graph, 0, **far)) == 1
    assert judge(simulated_graph("pcie-bridged", "ib-down:mlx5_0"), 0, **far) == ()
    for part in ("mlx5_0", "cable:mlx5_0/1", "pcie:mlx5_0"):
        assert judge(mark(graph, [Mark(part, "check", State.DEGRADED)]), 0, **far) == ()


def test_another_node_of_the_same_socket_is_near():
    graph = simulated_graph("dgx-a100")  # GPU 0 is on node 3, and nodes 0 to 3 are one socket
    assert judge(graph, 0, cpus=(0,), memory={0: 9 * GIB}, queue_pairs={"mlx5_2": 1}) == ()
    assert [each.kind for each in judge(graph, 0, cpus=(64,))] == ["cpu"]


def test_a_grace_gpus_own_memory_is_not_far():
    assert judge(simulated_graph("gb200"), 0, cpus=(0,), memory={0: GIB, 2: 90 * GIB}) == ()


def test_what_the_kubelet_pinned_is_judged_before_a_process_starts():
    graph = simulated_graph("dgx-h100")
    pinned = {"scheduler": Scheduler.KUBERNETES, "cpus": FAR, "memory_nodes": (1,)}
    pods = (job(graph, "far", 0, **pinned), job(graph, "both", 1, 6, **pinned), job(graph, "free", 2))
    found = misalignments(graph, Workloads(pods))
    assert [(each.workload, each.kind) for each in found] == [("far", "cpu"), ("far", "memory")]
    assert "topologyManagerPolicy" in found[0].action


def test_unknown_affinity_gives_none():
    readings = simulated_readings("dgx-h100")
    graph = simulated_graph("dgx-h100")
    binding = rank(graph, 0, cpus=FAR, memory={1: 9 * GIB}, queue_pairs={"mlx5_11": 1})
    workloads = Workloads((job(graph, "a", 0, bindings=(binding,)),))
    devices = tuple(
        replace(g, identity=replace(g.identity, cpus=(), numa_nodes=())) for g in readings.gpus.devices
    )
    blind = GraphBuilder().build(replace(readings, pci=None, gpus=replace(readings.gpus, devices=devices)))
    assert [len(misalignments(each, workloads)) for each in (graph, blind, Graph())] == [3, 0, 0]


@pytest.mark.parametrize("machine", MACHINES)
async def test_from_the_driver_to_the_metric_on_a_simulated_machine(machine, tmp_path):
    async with SimulatedNode(machine, tmp_path, load="busy") as node:
        simulation, builder, now = node.simulation, GraphBuilder(), {}
        collector = WorkloadCollector(
            DiskTree(simulation.procfs_root),
            lambda: now["gpus"],
            lambda: now["rdma"],
            simulation.open_netlink,
            node.clock,
            cgroups=DiskTree(simulation.sysfs_root / "fs/cgroup"),
            timeout=60,
        )

        async def sample():
            readings = await node.read()
            now.update(gpus=readings.gpus, rdma=readings.rdma)
            return snapshot(replace(readings, workloads=await collector.read()), builder.build(readings))

        def misaligned(moment):
            return {
                (each["workload"], each["kind"])
                for each, _ in series(moment)["railwatch_workload_numa_misaligned"]
            }

        healthy = await sample()
        assert misaligned(healthy) == set()
        shares = [value for _, value in series(healthy)["railwatch_workload_gpu_allocation_ratio"]]
        assert sum(shares) == pytest.approx(len(healthy.graph.gpus))
        jobs = affected(healthy.graph, healthy.readings.workloads, "gpu3")
        assert [id.partition(":")[0] for id in jobs] == ["slurm"]

        simulation.inject("numa-misbound:gpu3")
        assert misaligned(await sample()) == {(jobs[0], "cpu"), (jobs[0], "memory")}
        simulation.heal("numa-misbound:gpu3")
        assert misaligned(await sample()) == set()

        simulation.inject("gpu-lost:gpu3")
        lost = await sample()
        assert affected(lost.graph, lost.readings.workloads, "gpu3") == jobs
        await collector.close()
