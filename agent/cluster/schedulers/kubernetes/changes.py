"""What must be written to make the Nodes say what railwatch knows. Nothing here sends anything."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Generic, NamedTuple, TypeVar

from ....settings.schedulers import Action
from ....topology.cluster.groups import UNPLACED
from ....topology.cluster.model import FabricHost
from ....topology.cluster.writers.labels import LabelKeys, node_labels
from ..action_log import Intent
from ..policy import ExclusionCause
from .nodes import ExclusionState, NodeState, is_ours
from .objects import CONDITION, NO_SCHEDULE, PREFER_NO_SCHEDULE, TAINT, VERIFY_LABEL

_DUE = "due"

Inputs = TypeVar("Inputs")


class NodeChange(NamedTuple):
    intent: Intent
    node: NodeState
    document: dict[str, Any]  # a strategic merge patch, an Event or a DeviceTaintRule
    deletes: str = ""  # the name of a DeviceTaintRule


def rule_changes(exclusions: ExclusionState, nodes: Mapping[str, NodeState]) -> Iterator[NodeChange]:
    """New rules first, so that a part which has changed its name is never free."""
    for name, plan in exclusions.devices.items():
        reason = _why_excluded(exclusions, name)
        for rule in sorted(plan.missing, key=lambda rule: rule.device):
            intent = Intent(Action.DEVICE_TAINTS, f"taint the device {rule.device}: {reason}")
            yield NodeChange(intent, nodes[name], rule.document(reason))
    for stored in exclusions.rules:
        own = exclusions.devices.get(stored.node)
        if not (own and stored.rule in own.rules):
            words = f"untaint the device {stored.rule.device}" if stored.rule else f"delete {stored.name}"
            node = nodes.get(stored.node) or NodeState(name=stored.node, uid="")
            yield NodeChange(Intent(Action.DEVICE_TAINTS, words), node, {}, stored.name)


def taint_changes(
    exclusions: ExclusionState, nodes: Mapping[str, NodeState], rules_coming: Callable[[str], bool]
) -> Iterator[NodeChange]:
    """`rules_coming` tells whether a node's missing DeviceTaintRules are about to be written."""
    decision = exclusions.decision
    for name in sorted(decision.released):
        if nodes[name].tainted:
            yield _set_taint(nodes[name], "", f"untaint {name}")
    for name in (*decision.excluded, *sorted(decision.kept)):
        node, plan = nodes[name], exclusions.devices.get(name)
        if plan and plan.in_force:
            if node.tainted:
                yield _set_taint(node, "", f"untaint {name}, whose faulty devices have taints of their own")
        elif not (plan and not plan.whole_node and rules_coming(name)):
            effect = PREFER_NO_SCHEDULE if name in exclusions.awaiting_driver else NO_SCHEDULE
            if node.tainted != effect:
                how = f" {effect}, so that its driver can start" if effect == PREFER_NO_SCHEDULE else ""
                yield _set_taint(node, effect, f"taint {name}{how}: {_why_excluded(exclusions, name)}")


def _why_excluded(exclusions: ExclusionState, name: str) -> str:
    fault = exclusions.decision.excluded.get(name)
    return fault.reason if fault else "not yet seen to be healthy"


def verify_changes(exclusions: ExclusionState, nodes: Mapping[str, NodeState]) -> Iterator[NodeChange]:
    """A DaemonSet runs the test where the label is. A fault that the load brings out does not stop it."""
    waiting = exclusions.decision.waiting
    for name, node in nodes.items():
        if node.verify is None:
            if name in waiting and name in exclusions.to_verify:
                patch = {"metadata": {"labels": {VERIFY_LABEL: _DUE}}}
                yield NodeChange(Intent(Action.VERIFY, f"start verify on {name}"), node, patch)
        # Any other value is a person's, who wants the test run again.
        elif not (name in exclusions.to_verify if node.verify == _DUE else node.tainted):
            yield NodeChange(
                Intent(Action.VERIFY, f"end verify on {name}"),
                node,
                {"metadata": {"labels": {VERIFY_LABEL: None}}},
            )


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
    if fault:  # or, on a healthy node, what it waits for
        status, reason, message = str(not healthy), camel_case(fault.check), fault.reason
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


def camel_case(check: str) -> str:
    return "".join(c for c in check[:100].title() if c.isascii() and c.isalnum()) or "CriticalFinding"
