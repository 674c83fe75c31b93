"""What the Nodes' own state means for maintenance and for the cap."""

import msgspec

from railwatch.agent.cluster.schedulers.action_log import ActionLog
from railwatch.agent.cluster.schedulers.kubernetes.nodes import Nodes, state_of
from railwatch.agent.cluster.schedulers.kubernetes.objects import TAINT, NodeObject
from railwatch.agent.settings.cluster import ClusterSettings
from railwatch.collectors.common.clock import ManualClock
from support.clusters import finding
from support.fleets import Fleet
from support.schedulers import fed_view


def node(name, ready="True", **spec):
    status = {"capacity": {"nvidia.com/gpu": "8"}, "conditions": [{"type": "Ready", "status": ready}]}
    document = {"metadata": {"name": name, "uid": name}, "spec": spec, "status": status}
    return state_of(msgspec.convert(document, NodeObject), {})


def nodes_of(view, clock, *listed):
    nodes = Nodes(view, ClusterSettings(), ActionLog("kubernetes", (), ()), clock)
    nodes.update({each.uid: each for each in listed})
    return nodes


async def test_a_cordon_counts_from_when_it_was_made_and_not_from_when_it_was_seen():
    def cordoned(name, time):
        taint = {"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule", "timeAdded": time}
        return node(name, unschedulable=True, taints=[taint])

    clock = ManualClock()
    async with fed_view(Fleet(2)) as view:
        nodes = nodes_of(view, clock, cordoned("gpu000", "2023-11-14T22:13:20Z"), cordoned("gpu001", None))
        states = nodes.states(nodes.exclusions())
    assert [each.maintenance.since for each in states.values()] == [1_700_000_000, clock.wall()]


async def test_a_tainted_node_that_is_switched_off_frees_its_place_after_an_hour():
    off = node("gpu000", "Unknown", unschedulable=True, taints=[{"key": TAINT, "effect": "NoSchedule"}])
    clock = ManualClock()
    async with fed_view(Fleet(3)) as view:
        view.silence("gpu000")
        await view.tell(["gpu001"], finding())
        nodes = nodes_of(view, clock, off, node("gpu001"), node("gpu002"))
        assert list(nodes.exclusions().decision.held_back) == ["gpu001"]
        clock.advance(3600)
        decision = nodes.exclusions().decision
    assert (list(decision.excluded), decision.kept) == (["gpu001"], {"gpu000"})
