"""Events on Nodes. Each is named after what it reports, so that a new holder of the Lease repeats none."""

import hashlib
from collections.abc import Mapping
from typing import NamedTuple

from ....settings.schedulers import Action
from ..action_log import Intent
from ..policy import ExclusionCause, NodeHealth
from .changes import NodeChange, camel_case
from .nodes import ExclusionState, NodeState
from .objects import TAINT

_CLEARED = "FindingCleared"
# Seconds. A new holder of the Lease comes sooner, and an event that was posted keeps its name for an hour.
_HANDOVER = 600.0


class _EventKey(NamedTuple):
    node: str
    reason: str
    check: str
    since: float


class EventRecorder:
    def __init__(self) -> None:
        self._faults: dict[str, ExclusionCause] = {}  # by node, until it is healthy and that is posted
        self._due: dict[str, _EventKey] = {}  # by the name of its event
        self._posted: set[_EventKey] = set()
        self._healthy_since: dict[str, float] = {}  # by node

    def stand_by(self, health: NodeHealth, nodes: Mapping[str, NodeState], now: float) -> None:
        """While another replica writes. It may die before it has posted that a fault has cleared."""
        faults = {**self._faults, **health.faults}
        self._healthy_since = {
            name: self._healthy_since.get(name, now) for name in faults if name in health.healthy
        }
        self._faults = {
            name: fault
            for name, fault in faults.items()
            if name in nodes and now - self._healthy_since.get(name, now) < _HANDOVER
        }

    def due(self, exclusions: ExclusionState, nodes: Mapping[str, NodeState], now: str) -> list[NodeChange]:
        health, decision = exclusions.health, exclusions.decision
        self._faults = {
            name: fault
            for name, fault in {**self._faults, **health.faults}.items()
            if name in nodes and not (name in health.healthy and _key(name, _CLEARED, fault) in self._posted)
        }
        capped = f"stays in service: at most {decision.cap} of {decision.fleet} nodes may be excluded"
        current: dict[_EventKey, str] = {}
        for name, fault in self._faults.items():
            if name in health.healthy:
                current[_key(name, _CLEARED, fault)] = f"{fault.check} has cleared"
                continue
            current[_key(name, "CriticalFinding", fault)] = fault.reason
            plan = exclusions.devices.get(name)
            if nodes[name].tainted:
                why = (
                    f"; the whole node is tainted because {plan.whole_node}"
                    if plan and plan.whole_node
                    else ""
                )
                current[_key(name, "Tainted", fault)] = f"{TAINT} keeps new pods away{why}"
            elif plan and plan.in_force:
                devices = ", ".join(sorted({rule.device.name for rule in plan.rules}))
                key = _EventKey(name, "DeviceTainted", devices, fault.since)
                current[key] = f"{TAINT} keeps new claims from {devices}: {fault.reason}"
            elif name in decision.held_back:
                current[_key(name, "ExclusionCapReached", fault)] = capped
        for name, cause in decision.waiting.items():
            current[_key(name, camel_case(cause.check), cause)] = cause.reason
        self._posted.intersection_update(current)
        events = {
            key: _event(nodes[key.node], key, current[key], now) for key in current if key not in self._posted
        }
        self._due = {event.document["metadata"]["name"]: key for key, event in events.items()}
        return list(events.values())

    def posted(self, event: NodeChange) -> None:
        self._posted.add(self._due[event.document["metadata"]["name"]])


def _key(node: str, reason: str, fault: ExclusionCause) -> _EventKey:
    return _EventKey(node, reason, fault.check, fault.since)


def _event(node: NodeState, key: _EventKey, message: str, now: str) -> NodeChange:
    digest = hashlib.sha256(repr((node.uid, *key)).encode()).hexdigest()
    event = {
        "metadata": {"name": f"railwatch.{digest[:24]}"},
        "involvedObject": {"apiVersion": "v1", "kind": "Node", "name": node.name, "uid": node.uid},
        "source": {"component": "railwatch"},
        "type": "Normal" if key.reason == _CLEARED else "Warning",
        "reason": key.reason,
        "message": message,
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    }
    return NodeChange(
        Intent(Action.EVENTS, f"post the event {key.reason} on {node.name}: {message}"), node, event
    )
