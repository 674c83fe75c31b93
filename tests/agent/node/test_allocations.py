import json

from railwatch.agent.node.allocations import allocations
from support.agents import simulated_agent
from support.nodes import stepped_node
from support.waiting import until

RAILS = dict(enumerate(f"mlx5_{number}" for number in (0, 3, 4, 5, 6, 9, 10, 11)))  # of a DGX H100


async def test_a_job_holds_its_gpus_and_their_rails_whatever_its_load(tmp_path):
    async with stepped_node(tmp_path, simulation={"load": "busy"}) as node:
        before = await node.step()
        held, indexes = allocations(before), {gpu.uuid: gpu.index for gpu in before.graph.gpus}
        after = await node.step(1)

    assert held.workloads
    for workload in held.workloads:
        assert set(workload.adapters) == {RAILS[indexes[uuid]] for uuid in workload.gpus}
    assert set(held.taken_gpus) == {uuid for workload in held.workloads for uuid in workload.gpus}
    assert after.readings.gpus != before.readings.gpus
    assert allocations(after) == held


async def test_a_mig_device_is_taken_without_its_gpu(tmp_path):
    async with stepped_node(tmp_path, "h100-mig", simulation={"load": "busy"}) as node:
        held = allocations(await node.step())
    parts = [workload for workload in held.workloads if workload.mig_devices]
    assert parts
    assert set(held.taken_mig_devices) == {uuid for workload in parts for uuid in workload.mig_devices}
    assert set(held.taken_gpus).isdisjoint(uuid for workload in parts for uuid in workload.gpus)


def test_a_follower_is_sent_the_workloads_alone_when_a_job_starts(tmp_path):
    with simulated_agent(tmp_path, "dgx-h100", "--interval=500ms", load="idle") as agent:
        first = agent.json("/v1/changes")
        tags = {name: first[name]["etag"] for name in ("topology", "findings", "workloads")}
        assert {name: agent.get(f"/v1/{name}").headers["ETag"].strip('"') for name in tags} == tags
        assert first["workloads"]["document"]["workloads"] == []

        agent.simulation.set_load("busy")
        query = "&".join(f"{name}={tag}" for name, tag in tags.items())
        assert json.loads(agent.get(f"/v1/changes?{query}&wait=50s").body).keys() == {"schema", "workloads"}
        until(lambda: len(agent.json("/v1/workloads")["taken_gpus"]) == 8)
