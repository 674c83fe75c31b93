import pytest
from msgspec.structs import replace

from railwatch.agent.cluster.schedulers.kubernetes.changes import condition_change, label_change
from railwatch.agent.cluster.schedulers.kubernetes.nodes import NodeState
from railwatch.agent.cluster.schedulers.kubernetes.objects import NodeCondition
from railwatch.agent.cluster.schedulers.policy import ExclusionCause
from support.fleets import Fleet

KEYS = {level: level for level in ("fabric", "spine", "leaf", "nvlink")}


@pytest.mark.parametrize(
    ("placed", "complete", "written"),
    [
        (True, True, {"leaf", "spine", "nvlink"}),
        (True, False, {"spine", "nvlink"}),
        (False, True, {"nvlink"}),
    ],
)
def test_only_a_complete_view_changes_a_label_that_names_a_place(placed, complete, written):
    site = replace(Fleet(2).fabric().hosts["gpu000"], placed=placed)
    node = NodeState(
        name="n", uid="1", levels={"fabric": "compute", "spine": "unplaced-spine-n", "leaf": "old"}
    )
    assert label_change(node, site, complete, KEYS).document["metadata"]["labels"].keys() == written


def test_a_condition_keeps_its_time_while_its_status_stands():
    node = NodeState(
        name="n", uid="1", condition=NodeCondition("RailwatchFault", "True", "GpuLost", "x", "then")
    )

    def since(fault, healthy):
        return condition_change(node, fault, healthy, "now").document["status"]["conditions"][0][
            "lastTransitionTime"
        ]

    assert (since(ExclusionCause("port_down", "y", 1), False), since(None, True)) == ("then", "now")
    assert condition_change(node, ExclusionCause("gpu_lost", "x", 1), False, "now") is None
    assert condition_change(replace(node, condition=None), None, False, "now") is None
