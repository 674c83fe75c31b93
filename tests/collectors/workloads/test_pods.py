"""Pods, through a real gRPC server on a Unix socket."""

import asyncio
import gc
import os
import subprocess
import sys
import threading
import types

import pytest

from railwatch.agent.metrics.model import collect
from railwatch.agent.metrics.node import gpu as gpu_metrics
from railwatch.agent.metrics.node.workloads import METRICS
from railwatch.agent.metrics.text import Renderer
from railwatch.collectors.readings.gpu import GpuProcess
from railwatch.collectors.readings.rdma import Adapter, Rdma
from railwatch.collectors.readings.workloads import Claim
from railwatch.collectors.workloads import pod_resources
from support.kubelet_messages import DraDevice, SimulatedContainer, SimulatedPod
from support.waiting import eventually
from support.workloads import GIB, GPU, Bench, bench, in_job, in_pod, mig, mig_uuid, pod, pod_uid, series

NOT_WEIGHED = (type, types.FunctionType, types.ModuleType, asyncio.AbstractEventLoop, Bench)
LAYOUT = {
    1: [mig(1, 3, "2g.20gb", 0), mig(1, 9, "1g.10gb", 2), mig(1, 10, "1g.10gb", 3)],
    6: [
        mig(6, 2, "3g.40gb", parts=(1, 2)),
        mig(6, 9, "1g.10gb"),
        mig(6, 10, "1g.10gb"),
        mig(6, 11, "1g.10gb+me"),
    ],
}


def place(allocation):
    return GPU.index(allocation.gpu), allocation.gpu_instance, allocation.mig_uuid, allocation.replicas


@pytest.mark.parametrize(
    ("device_id", "expected"),
    [
        (GPU[3], (3, None, None, ())),
        (f"{GPU[3]}::0", (3, None, None, (0,))),
        ("nvidia2", (0, None, None, ())),
        ("nvidia2/vgpu3", (0, None, None, (3,))),
        (mig_uuid(1, 9), (1, 9, mig_uuid(1, 9), ())),
        (f"{mig_uuid(1, 9)}::7", (1, 9, mig_uuid(1, 9), (7,))),
        (f"MIG-{GPU[6]}/2/1", (6, 2, mig_uuid(6, 2, 1), ())),
        ("nvidia3/gi3", (1, 3, mig_uuid(1, 3), ())),
        ("nvidia3/gi3/vgpu1", (1, 3, mig_uuid(1, 3), (1,))),
        ("nvidia0/gi2", (6, 2, None, ())),
    ],
)
async def test_every_form_of_device_id_under_any_resource_name(device_id, expected):
    async with bench() as node:
        node.instances = LAYOUT
        node.kubelet.pods = [pod("trainer-0", device_id, resource="example.org/renamed"), pod("web")]
        (workload,) = (await node.read()).values()
    assert (workload.id, workload.namespace, workload.pod) == ("pod:ml/trainer-0", "ml", "trainer-0")
    (allocation,) = workload.allocations
    assert place(allocation) == expected
    assert (allocation.container, allocation.resource, allocation.share) == ("main", "example.org/renamed", 1)


@pytest.mark.parametrize(
    ("device", "expected"),
    [
        ("gpu-2", (0, None)),
        ("gpu-3-mig-1g10gb-19-3", (1, 10)),
        ("gpu-0-mig-3g40gb-9-4", (6, 2)),  # placements are unknown, but it is the only one of its profile
        ("gpu-0-mig-1g10gb-me-20-3", (6, 11)),
        ("gpu-0-mig-1g10gb-19-1", None),  # either of two
        ("gpu-3-mig-1g10gb-19-6", None),
        ("gpu-3-mig-14-0-2", (1, 3)),
        ("gpu-0-mig-19-1-1", None),
        ("gpu-9", None),
        ("a-later-spelling", None),
    ],
)
async def test_dra_claims(device, expected):
    async with bench() as node:
        node.instances = LAYOUT
        claims = [DraDevice("gpus", device), DraDevice("imex", "channel-0", "compute-domain.nvidia.com")]
        node.kubelet.pods = [pod("trainer-0", claims=claims)]
        allocations = [each for workload in (await node.read()).values() for each in workload.allocations]
    assert [(place(each)[:2], each.claim) for each in allocations] == (
        [(expected, Claim("gpus", "ml", "gpu.nvidia.com", "node", device))] if expected else []
    )
    assert node.reading.unmatched == (() if expected else (device,))


async def test_rdma_devices_and_what_is_pinned_for_the_container_with_the_gpu():
    trainer = SimulatedContainer(
        "trainer",
        # A device on two NUMA nodes is listed twice.
        {"nvidia.com/gpu": [GPU[0], GPU[0]], "nvidia.com/vf": ["0000:18:00.2"], "rdma/shared": ["0", "1"]},
        [DraDevice("nic", "pci-0000-40-00-0", "dra.net")],
        cpus=[4, 5, 200],
        memory_nodes=[0, 1],
    )
    async with bench() as node:
        names = {"mlx5_0": "0000:18:00.0", "mlx5_3": "0000:40:00.0", "mlx5_9": "0000:18:00.2", "rdmap1": None}
        node.rdma = Rdma(tuple(Adapter(name, pci_address=address) for name, address in names.items()))
        node.kubelet.pods = [
            SimulatedPod("ml", "a", [trainer, SimulatedContainer("sidecar", cpus=[90], memory_nodes=[3])]),
            pod("storage", "rdmap1", resource="vpc.amazonaws.com/efa"),
            pod("vm", "kvm12", resource="devices.kubevirt.io/kvm"),
        ]
        found = await node.read()
    assert {id: each.rdma_devices for id, each in found.items()} == {
        "pod:ml/a": ("mlx5_3", "mlx5_9"),
        "pod:ml/storage": ("rdmap1",),
    }
    a = found["pod:ml/a"]
    assert (len(a.allocations), a.cpus, a.memory_nodes) == (1, (4, 5, 200), (0, 1))


async def test_thirty_mig_pods_cost_one_call_a_read_and_none_a_scrape(monkeypatch):
    """https://github.com/NVIDIA/dcgm-exporter/issues/599"""
    decoded, decode = [], pod_resources._pod
    monkeypatch.setattr(pod_resources, "_pod", lambda message: decoded.append(1) or decode(message))
    async with bench() as node:
        node.instances = {gpu: [mig(gpu, n, "1g.10gb") for n in range(7, 13)] for gpu in range(5)}
        node.kubelet.pods = [pod(f"p{g}-{n}", mig_uuid(g, n)) for g in range(5) for n in range(7, 13)]
        node.kubelet.pods.append(pod("stale", mig_uuid(7, 7)))
        for _ in range(3):
            assert len(await node.read()) == 30
            for _ in range(5):
                assert len(series(node.snapshot())["railwatch_workload_gpu_allocation_ratio"]) == 30
    assert (node.kubelet.calls, len(decoded), node.reading.unmatched) == (3, 31, (mig_uuid(7, 7),))


async def test_time_sliced_pods_need_no_configuration():
    """https://github.com/NVIDIA/dcgm-exporter/issues/151"""
    async with bench() as node:
        node.kubelet.pods = [pod(f"p{n}", f"{GPU[2]}::{n}", resource="nvidia.com/gpu.shared") for n in (0, 1)]
        await node.read()
    assert series(node.snapshot())["railwatch_workload_gpu_replicas"] == [
        ({"gpu": "2", "uuid": GPU[2], "workload": f"pod:ml/p{n}"}, 1) for n in (0, 1)
    ]


async def test_three_pods_on_one_gpu_add_up_to_its_power_and_keep_their_own_load():
    """https://github.com/NVIDIA/dcgm-exporter/issues/587"""
    async with bench() as node:
        ids = [f"{GPU[0]}::{n}" for n in range(4)]
        node.kubelet.pods = [pod("a", *ids[:2]), pod("b", ids[2]), pod("c", ids[3])]
        for number, name in enumerate("ab", start=1):
            (node.logs / f"ml_{name}_{pod_uid(number)}").mkdir()
            node.run(number, 0, in_pod(number), memory=number * GIB, busy=number / 4)
        await node.read()
    found = series(node.snapshot(), (*gpu_metrics.METRICS, *METRICS))
    (power,) = (value for labels, value in found["railwatch_gpu_power_watts"] if labels["gpu"] == "0")

    def of_pods(name):
        return [value for _, value in found[f"railwatch_workload_gpu_{name}"]]

    assert [power * share for share in of_pods("allocation_ratio")] == [300, 150, 150]
    assert (of_pods("memory_used_bytes"), of_pods("utilization_ratio")) == ([GIB, 2 * GIB, 0], [0.25, 0.5, 0])


async def test_a_mig_gpu_is_divided_by_slices_then_by_replicas():
    async with bench() as node:
        node.instances = LAYOUT
        shared = mig_uuid(6, 9)
        node.kubelet.pods = [pod("a", mig_uuid(6, 2, 1)), pod("b", mig_uuid(6, 2, 0))]
        node.kubelet.pods += [pod("c", f"{shared}::0"), pod("d", f"{shared}::1")]
        node.run(10, 6, in_pod(1), instance=2, compute=1)
        allocations = [workload.allocations[0] for workload in (await node.read()).values()]
    assert [each.share for each in allocations] == [1 / 2, 1 / 4, 1 / 8, 1 / 8]
    assert [(each.memory, each.utilization) for each in allocations] == [(GIB, None), *[(0, None)] * 3]


def usage(workloads):
    return {id: [(each.share, each.memory) for each in w.allocations] for id, w in workloads.items()}


async def test_without_log_folders_a_process_is_joined_to_the_sole_holder_of_its_gpus():
    async with bench() as node:
        node.kubelet.pods = [pod("a", GPU[0], GPU[1])]
        node.run(10, 0, in_pod(1))
        found = await node.read()
    assert usage(found) == {"pod:ml/a": [(1, GIB), (1, 0)]}
    assert (found["pod:ml/a"].pod_uid, found["pod:ml/a"].user) == (pod_uid(1), None)


@pytest.mark.parametrize(
    ("pods", "processes"),
    [
        ([pod("a", f"{GPU[0]}::0"), pod("b", f"{GPU[0]}::1")], [(1, 0)]),
        ([pod("a", f"{GPU[0]}::0")], [(1, 0)]),  # it could be the MPS daemon's pod
        ([pod(name, claims=[DraDevice("shared", "gpu-2")]) for name in "ab"], [(1, 0)]),
        ([pod("a", GPU[0])], [(1, 0), (2, 0)]),  # two pods use it, and only one can be the holder
        ([pod("a", GPU[0])], [(1, 0), (1, 5)]),  # it also uses a GPU that the holder lacks
    ],
)
async def test_a_process_is_never_guessed_to_be_a_pods(pods, processes):
    async with bench() as node:
        node.kubelet.pods = pods
        for pid, (number, gpu) in enumerate(processes, start=10):
            node.run(pid, gpu, in_pod(number))
        found = usage(await node.read())
    assert [found[f"pod:ml/{each.name}"] for each in pods] == [[(1 / len(pods), None)]] * len(pods)
    assert found[f"pod:{pod_uid(1)}"][0] == (0, GIB)


async def test_a_pod_that_uses_anothers_gpu_is_named_but_not_charged():
    async with bench() as node:
        node.kubelet.pods = [pod("holder", GPU[0])]
        (node.logs / f"ops_debug_{pod_uid(1)}").mkdir()
        node.run(10, 0, in_pod(1))
        assert usage(await node.read()) == {"pod:ml/holder": [(1, None)], "pod:ops/debug": [(0, GIB)]}


async def test_a_slurm_job_inside_a_pod_is_charged_in_its_place():
    async with bench() as node:
        node.kubelet.pods = [pod("slurmd-0", GPU[0], GPU[1])]
        node.run(10, 0, in_pod(1) + in_job(812))
        assert usage(await node.read()) == {"pod:ml/slurmd-0": [(0, None), (1, 0)], "slurm:812": [(1, GIB)]}


async def test_a_large_reply_is_asked_for_seldom():
    async with bench() as node:
        ids = [f"{GPU[0]}-_-{n}" for n in range(30_000)]
        node.kubelet.pods = [pod("a", GPU[1]), pod("b", *ids, resource="example.org/gpu-memory")]
        assert [list(await node.read()) for _ in range(3)] == [["pod:ml/a"]] * 3
        assert node.kubelet.calls == 1
        node.kubelet.pods = []
        assert await node.read(120) == {}


async def test_a_kubelet_that_comes_fails_dies_and_returns_costs_only_pod_labels():
    """https://github.com/NVIDIA/dcgm-exporter/issues/509"""

    async def outcome():
        return list(await node.read()), node.sources["kubelet"].state

    async with bench(kubelet=False) as node:
        node.run(10, 1, in_job(812))
        node.kubelet.pods = [pod("a", GPU[0])]
        assert await outcome() == (["slurm:812"], "absent")
        with node.kubelet:
            assert await outcome() == (["pod:ml/a", "slurm:812"], "ok")
            node.kubelet.rate_limited = True
            assert await outcome() == (["slurm:812"], "failed")
            assert "RESOURCE_EXHAUSTED" in node.sources["kubelet"].detail
            node.kubelet.rate_limited = False
            assert await outcome() == (["pod:ml/a", "slurm:812"], "ok")
        assert [await outcome() for _ in range(2)] == [(["slurm:812"], "failed")] * 2
        assert node.sources["kubelet"].detail.startswith(f"cannot ask the kubelet at {node.kubelet.socket}: ")
        with node.kubelet:
            assert await outcome() == (["pod:ml/a", "slurm:812"], "ok")


async def test_a_hung_kubelet_delays_nothing_and_its_last_answer_expires():
    async with bench(timeout=0.05) as node:
        node.kubelet.pods = [pod("a", GPU[0])]
        await eventually(lambda: node.read(0))
        node.kubelet.hung = True
        node.run(10, 1, in_job(812))

        async def reads(*ids):
            return tuple(await node.read(0)) == ids

        await eventually(lambda: reads("pod:ml/a", "slurm:812"))
        await eventually(lambda: node.clock.advance(30) or reads("slurm:812"))
        assert node.sources["kubelet"].state == "stale"
        node.changes.clear()
        node.kubelet.hung = False
        await eventually(lambda: node.changes)
        await eventually(lambda: reads("pod:ml/a", "slurm:812"))


class PodProcfs:
    """Process N is in pod N. It needs no disk, so ten thousand of them are quick."""

    def read(self, path):
        pid, name = path.split("/")
        files = {"stat": f"{pid} (a) S 1 {'0 ' * 17}{pid} 0", "cgroup": f"0::{in_pod(int(pid))}"}
        return files.get(name, "\nUid:\t1000\nCpus_allowed_list:\t0-3").encode()


def weight(*roots):
    """The bytes that can be reached from these objects, short of code, the event loop and the test's own."""
    seen, waiting, total = set(), list(roots), 0
    while waiting:
        each = waiting.pop()
        if id(each) not in seen and not isinstance(each, NOT_WEIGHED):
            seen.add(id(each))
            total += sys.getsizeof(each)
            waiting += gc.get_referents(each)
    return total


async def test_ten_thousand_pods_leave_memory_and_series_flat():
    """Fifty at a time, each with a process, a container and a log folder of its own."""
    renderer, counts, sizes = Renderer(), set(), []
    async with bench() as node:
        node.collector = node.new_collector(PodProcfs())
        threads = threading.active_count()
        for wave in range(200):
            numbers = range(50 * wave, 50 * wave + 50)
            node.kubelet.pods = [pod(f"p{n}", f"{GPU[n % 8]}::{n % 50}") for n in numbers]
            node.on_gpu = {g: [GpuProcess(n, GIB, 0.1) for n in numbers if n % 8 == g] for g in range(8)}
            folders = [f"{node.logs}/ml_p{n}_{pod_uid(n)}" for n in numbers]
            for folder in folders:
                os.mkdir(folder)
            assert {w.allocations[0].memory for w in (await node.read()).values()} == {GIB}
            counts.add(renderer.render(collect(METRICS, node.snapshot())).count(b"\n"))
            for folder in folders:
                os.rmdir(folder)
            if wave in (50, 150, 199):
                gc.collect()
                sizes.append((sys.getallocatedblocks(), weight(node.collector, renderer)))
        await eventually(lambda: threading.active_count() <= threads + 1)  # the spare one
    (blocks, size), (_, size_later), (blocks_at_last, _) = sizes
    assert len(counts) == 1
    assert blocks_at_last - blocks < 1500  # one object kept for each pod would be 7,450
    assert size_later == pytest.approx(size, abs=5000)  # a byte for each pod between


def test_grpc_and_netlink_libraries_load_only_where_they_are_needed(tmp_path):
    program = """
import asyncio, pathlib, sys
from railwatch.collectors.common.clock import Clock
from railwatch.collectors.workloads.collector import WorkloadCollector
from railwatch.collectors.filetree import DiskTree
folder = pathlib.Path(sys.argv[1])
async def main():
    collector = WorkloadCollector(
        DiskTree(folder), lambda: None, lambda: None, None, Clock(), kubelet_socket=folder / "k", timeout=60
    )
    for _ in range(2):
        await collector.read()
        print([name for name in ("grpclib", "google.protobuf", "pyroute2") if name in sys.modules])
        (folder / "k").touch()
asyncio.run(main())
"""
    assert (
        subprocess.check_output([sys.executable, "-c", program, tmp_path], text=True)
        == "[]\n['grpclib', 'google.protobuf']\n"
    )
