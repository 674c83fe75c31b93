import pytest

from railwatch.agent.cluster.schedulers.kubernetes.events import EventRecorder
from railwatch.agent.cluster.schedulers.kubernetes.nodes import ExclusionState, NodeState
from railwatch.agent.cluster.schedulers.policy import Decision, ExclusionCause, NodeHealth

NODES = {"n": NodeState(name="n", uid="1")}
DECISION = Decision(1, 0, {}, frozenset(), {}, frozenset())
BROKEN, MENDED = NodeHealth({"n": ExclusionCause("gpu_lost", "x", 1)}, set()), NodeHealth({}, {"n"})


@pytest.mark.parametrize(("seconds_ago", "reasons"), [(20, ["FindingCleared"]), (3600, [])])
def test_a_new_writer_tells_of_a_recent_recovery_and_not_of_an_old_one(seconds_ago, reasons):
    announcements = EventRecorder()
    for health, now in ((BROKEN, 0), (MENDED, 9000), (MENDED, 9000 + seconds_ago)):
        announcements.stand_by(health, NODES, now)
    due = announcements.due(ExclusionState(NODES, {"n": "n"}, MENDED, DECISION), NODES, "now")
    assert [event.document["reason"] for event in due] == reasons
