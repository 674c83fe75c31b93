"""What must be written to make the Nodes say what railwatch knows. Nothing here sends anything."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Generic, NamedTuple, TypeVar

from ....settings.schedulers import Action
from ....topology.cluster.groups import UNPLACED
from ....topology.cluster.model import FabricHost
from ....topology.cluster.writers.labels import LabelKeys, node_labels
from ..action_log import Intent
from ..policy import ExclusionCause
from .nodes import NO_SCHEDULE, PREFER_NO_SCHEDULE, ExclusionState, NodeState, is_ours
from .objects import CONDITION, TAINT

Inputs = TypeVar("Inputs")


class NodeChange(NamedTuple):
    intent: Intent
    node: NodeState
    document: dict[str, Any]  # a strategic merge patch, or an Event


def taint_changes(exclusions: ExclusionState, nodes: Mapping[str, NodeState]) -> Iterator[NodeChange]:
    decision = exclusions.decision
    for name in sorted(decision.released):
        yield _set_taint(nodes[name], "", f"untaint {name}")
    for name in (*decision.excluded, *sorted(decision.kept)):
        effect = PREFER_NO_SCHEDULE if name in exclusions.awaiting_driver else NO_SCHEDULE
        if nodes[name].tainted != effect:
            fault = decision.excluded.get(name)
            how = f" {effect}, so that its driver can start" if effect == PREFER_NO_SCHEDULE else ""
            why = fault.reason if fault else "not yet seen to be healthy"
            yield _set_taint(nodes[name], effect, f"taint {name}{how}: {why}")


def _set_taint(node: NodeState, effect: str, words: str) -> NodeChange:
    taints = [taint for taint in node.taints if not is_ours(taint)]
    if effect:
        taints.append({"key": TAINT, "effect": effect})
    return NodeChange(Intent(Action.TAINT, words), node, {"spec": {"taints": taints}})


class PerNode(Generic[Inputs]):
    """Plans a node again only when it, or the inputs of its change, differ: a round that planned
    thousands of nodes afresh would hold up the scheduler's calls."""

    def __init__(self, plan: Callable[[NodeState, Inputs], NodeChange | None]) -> None:
        self._plan = plan
        self._last: dict[str, tuple[NodeState, Inputs, NodeChange | None]] = {}

    def changes(
        self, nodes: Mapping[str, NodeState], inputs: Iterable[tuple[str, Inputs]]
    ) -> list[NodeChange]:
        last, planned = self._last, {}
        for name, own in inputs:
            entry, node = last.get(name), nodes[name]
            if entry is None or entry[0] is not node or entry[1] != own:
                entry = node, own, self._plan(node, own)
            planned[name] = entry
        self._last = planned
        return [change for _, _, change in planned.values() if change]


def label_change(node: NodeState, site: FabricHost, complete: bool, keys: LabelKeys) -> NodeChange | None:
    """No label is ever removed, since Kueue leaves out a node that lacks one; and knowing less than before
    changes none."""
    wanted = node_labels(site, keys)
    if not (site.placed and complete):
        kept = (
            level for level, name in node.levels.items() if not (site.placed and name.startswith(UNPLACED))
        )
        for level in kept:
            del wanted[keys[level]]
    has = {keys[level]: name for level, name in node.levels.items()}
    if not (labels := {key: name for key, name in wanted.items() if has.get(key) != name}):
        return None
    words = " ".join(f"{key}={name}" for key, name in labels.items())
    return NodeChange(
        Intent(Action.LABELS, f"label {node.name} {words}"), node, {"metadata": {"labels": labels}}
    )


def condition_change(
    node: NodeState, fault: ExclusionCause | None, healthy: bool, now: str
) -> NodeChange | None:
    """True means trouble, as with the kubelet's pressure conditions."""
    old = node.condition
    if fault:
        status, reason, message = "True", _camel_case(fault.check), fault.reason
    elif healthy:
        status, reason, message = "False", "NoCriticalFinding", "railwatch has no critical finding"
    elif old:
        status, reason, message = "Unknown", "NoEvidence", "the agent is silent, or cannot check everything"
    else:
        return None
    if old and (old.status, old.reason, old.message) == (status, reason, message):
        return None
    since = old.last_transition_time if old and old.status == status else now
    condition = {"type": CONDITION, "status": status, "reason": reason, "message": message}
    condition |= {"lastTransitionTime": since or now, "lastHeartbeatTime": now}
    intent = Intent(Action.CONDITION, f"set {CONDITION}={status} on {node.name}: {message}")
    return NodeChange(intent, node, {"status": {"conditions": [condition]}})


def _camel_case(check: str) -> str:
    return "".join(c for c in check[:100].title() if c.isascii() and c.isalnum()) or "CriticalFinding"
