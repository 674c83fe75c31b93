"""Which adapters a job is given, on a node and on a fleet."""

import pytest
from msgspec.structs import replace

from railwatch.agent.placement.cluster.placer import ClusterPlacer
from railwatch.agent.placement.cluster.request import FleetRequest
from railwatch.agent.placement.node.placer import place
from railwatch.agent.placement.request import NoFitError, PlacementRequest
from railwatch.agent.simulator.machines import MACHINES
from railwatch.agent.topology.graph import Mark, Role, State, mark
from support.placers import changed, without
from support.topologies import simulated_graph

FUNCTIONS = tuple(f"rdma_vf_rail{number}" for number in range(4))


def on_node(graph):
    return place(graph, PlacementRequest(gpus=len(graph.gpus)))


def on_fleet(graph, hosts):
    placer = ClusterPlacer()
    for number in range(hosts):
        placer.update_host(f"host{number}", graph)
    return placer.place(FleetRequest(gpus=hosts * len(graph.gpus), best_effort=True))


@pytest.mark.parametrize("machine", ["gb300", "gb300-roce"])
def test_rails_that_pods_have_are_taken(machine):
    graph = simulated_graph(machine, "ib-in-pod:all")
    for placement in (on_node(graph), on_fleet(graph, 1)):
        assert (placement.hosts[0].nics, placement.score) == ((), 50)
    with pytest.raises(NoFitError, match="2 hosts: no working HCA"):
        on_fleet(graph, 2)


def test_a_switchdev_rail_is_free_while_one_virtual_function_is_left():
    graph = simulated_graph("gb300-roce")
    spare = replace(graph.vertex[FUNCTIONS[0]], id="spare", name="spare")
    graph = without(replace(graph, nodes=(*graph.nodes, spare)), f"{FUNCTIONS[0]}/1")
    placement = on_node(without(graph, FUNCTIONS[0]))
    assert (placement.hosts[0].nics, placement.score) == (("spare", *FUNCTIONS[1:]), 100)


@pytest.mark.parametrize(
    "fields", [{"role": Role.STORAGE}, {"role": Role.MANAGEMENT}, {"state": State.FAILED}], ids=str
)
def test_a_virtual_function_that_is_not_for_jobs_leaves_its_rail_to_a_neighbour(fields):
    graph = changed(simulated_graph("gb300-roce"), FUNCTIONS[0], **fields)
    for placement in (on_node(graph), on_fleet(graph, 1), on_fleet(graph, 2)):
        assert set(placement.hosts[0].nics) == set(FUNCTIONS[1:])
        assert placement.score < 100


@pytest.mark.parametrize("machine", [name for name in MACHINES if MACHINES[name].adapters])
@pytest.mark.parametrize("failed", ["adapter", "port"])
def test_with_every_rail_failed_no_other_adapter_is_given(machine, failed):
    graph = simulated_graph(machine)
    rails = {each.id for each in graph.adapters if each.role is Role.COMPUTE and not each.virtual_function}
    parts = [n.id for n in graph.nodes if n.kind == failed and getattr(n, "adapter", n.id) in rails]
    graph = mark(graph, [Mark(part, "check", State.FAILED) for part in parts])
    placer = ClusterPlacer()
    for name in ("a", "b"):
        placer.update_host(name, graph)
    assert place(graph, PlacementRequest()).hosts[0].nics == ()
    assert placer.place(FleetRequest()).hosts[0].nics == ()
    with pytest.raises(NoFitError, match="2 hosts: no working HCA"):
        placer.place(FleetRequest(gpus=2, gpus_per_host=1))


@pytest.mark.parametrize("text", ["", "no link, expected Gen5, in another network namespace"])
def test_the_wording_of_a_detail_decides_nothing(text):
    graph = simulated_graph("dgx-h100", "ib-down:mlx5_0", "ib-slow:mlx5_4")
    nodes, edges = (
        tuple(replace(part, detail=text) for part in parts) for parts in (graph.nodes, graph.edges)
    )
    reworded = replace(graph, nodes=nodes, edges=edges)
    for ask in (on_node, lambda each: on_fleet(each, 2)):
        assert ask(graph).score < 100
        assert replace(ask(reworded), reasons=()) == replace(ask(graph), reasons=())
