import msgspec
import pytest

from railwatch.collectors.nvml.recording import pseudonym
from railwatch.collectors.readings.workloads import Workloads
from railwatch.collectors.workloads.privacy import blank
from support.kubelet_messages import DraDevice, SimulatedContainer, SimulatedPod
from support.workloads import GPU, bench, in_job, in_pod, pod, pod_uid


def populate(node):
    claims = [DraDevice("secret-0-gpu", "gpu-2", pool="host17")]
    node.kubelet.pods = [
        SimulatedPod("team", "secret-0", [SimulatedContainer("secret", claims=claims)]),
        pod("secret-1", GPU[1], namespace="team"),
    ]
    node.run(10, 0, in_pod(1))
    node.run(11, 2, in_job(812))
    node.run(12, 3)
    node.run(13, 3, uid=1001)


@pytest.mark.parametrize(
    ("hide", "visible"),
    [
        ([], ["alice", "bob", "secret"]),
        (["user"], ["secret"]),
        (["pod"], ["alice", "bob"]),
        (["user", "pod"], []),
    ],
)
async def test_hidden_names_appear_nowhere_and_workloads_stay_apart(hide, visible):
    async with bench(hide=hide) as node:
        populate(node)
        found = await node.read()
        await node.collector.close()
        node.collector = node.new_collector()
        assert await node.read() == found
    text = msgspec.json.encode(node.reading).decode()
    assert [name for name in ("alice", "bob", "secret") if name in text] == visible
    assert not {"user:1000", "user:1001", "1000"} & {*found, *(each.user for each in found.values())}
    assert (len(found), [each.namespace for each in found.values()].count("team")) == (5, 2)


async def test_users_can_be_told_apart_without_their_names():
    async with bench(hide=["user"]) as node:
        populate(node)
        found = await node.read()
    tokens = [each.user_token for each in found.values() if not each.pod]
    assert all(tokens)
    assert (len(tokens), len(set(tokens))) == (3, 2)  # alice has a job and a bare process


async def test_a_name_can_be_kept_out_of_the_id_alone():
    async with bench(hide=["user_id"]) as node:
        populate(node)
        found = await node.read()
    assert {each.user for each in found.values()} == {None, "alice", "bob"}
    assert [name for name in found if "alice" in name or "bob" in name] == []


async def test_a_blanked_reading_keeps_its_shape_and_no_name():
    async with bench() as node:
        populate(node)
        await node.read()
    blanked = blank(node.reading)
    text = msgspec.json.encode(blanked).decode()
    assert msgspec.json.decode(text, type=Workloads) == blanked == blank(node.reading)
    assert [
        n
        for n in ("alice", "bob", "secret", "team", "host17", '"812', ':812"', pod_uid(1), *GPU)
        if n in text
    ] == []
    by_gpu = {each.allocations[0].gpu: each for each in blanked.workloads}
    assert by_gpu.keys() == {pseudonym(uuid) for uuid in GPU[:4]}
    first, job = by_gpu[pseudonym(GPU[0])], by_gpu[pseudonym(GPU[2])]
    assert (first.id, job.id) == (f"pod:{first.namespace}/{first.pod}", f"slurm:{job.job}")
    assert first.bindings[0].gpus == (pseudonym(GPU[0]),)
    assert f"user:{job.user}" in [each.id for each in blanked.workloads]
