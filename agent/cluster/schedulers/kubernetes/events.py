"""Events on Nodes. Each is named after what it tells, so that a new holder of the Lease repeats none."""

import hashlib
from collections.abc import Mapping
from typing import NamedTuple

from ....settings.schedulers import Action
from ..action_log import Intent
from ..policy import ExclusionCause, NodeHealth
from .changes import NodeChange
from .nodes import ExclusionState, NodeState
from .objects import TAINT

_CLEARED = "FindingCleared"
# Seconds. A new holder of the Lease comes sooner, and an event that was posted keeps its name for an hour.
_HANDOVER = 600.0


class _News(NamedTuple):
    node: str
    reason: str
    check: str
    since: float


class EventRecorder:
    def __init__(self) -> None:
        self._faults: dict[str, ExclusionCause] = {}  # by node, until it is sound and that has been told
        self._due: dict[str, _News] = {}  # by the name of its event
        self._told: set[_News] = set()
        self._sound_since: dict[str, float] = {}  # by node

    def stand_by(self, evidence: NodeHealth, nodes: Mapping[str, NodeState], now: float) -> None:
        """While another replica writes. It may die before it has told that a fault has cleared."""
        faults = {**self._faults, **evidence.faults}
        self._sound_since = {
            name: self._sound_since.get(name, now) for name in faults if name in evidence.sound
        }
        self._faults = {
            name: fault
            for name, fault in faults.items()
            if name in nodes and now - self._sound_since.get(name, now) < _HANDOVER
        }

    def due(self, standing: ExclusionState, nodes: Mapping[str, NodeState], now: str) -> list[NodeChange]:
        evidence, decision = standing.evidence, standing.decision
        self._faults = {
            name: fault
            for name, fault in {**self._faults, **evidence.faults}.items()
            if name in nodes and not (name in evidence.sound and _news(name, _CLEARED, fault) in self._told)
        }
        capped = f"stays in service: at most {decision.cap} of {decision.fleet} nodes may be excluded"
        true: dict[_News, str] = {}
        for name, fault in self._faults.items():
            if name in evidence.sound:
                true[_news(name, _CLEARED, fault)] = f"{fault.check} has cleared"
                continue
            true[_news(name, "CriticalFinding", fault)] = fault.reason
            if nodes[name].tainted:
                true[_news(name, "Tainted", fault)] = f"{TAINT} keeps new pods away"
            elif name in decision.held_back:
                true[_news(name, "ExclusionCapReached", fault)] = capped
        self._told.intersection_update(true)
        events = {
            news: _event(nodes[news.node], news, true[news], now) for news in true if news not in self._told
        }
        self._due = {event.document["metadata"]["name"]: news for news, event in events.items()}
        return list(events.values())

    def told(self, event: NodeChange) -> None:
        self._told.add(self._due[event.document["metadata"]["name"]])


def _news(node: str, reason: str, fault: ExclusionCause) -> _News:
    return _News(node, reason, fault.check, fault.since)


def _event(node: NodeState, news: _News, message: str, now: str) -> NodeChange:
    digest = hashlib.sha256(repr((node.uid, *news)).encode()).hexdigest()
    event = {
        "metadata": {"name": f"railwatch.{digest[:24]}"},
        "involvedObject": {"apiVersion": "v1", "kind": "Node", "name": node.name, "uid": node.uid},
        "source": {"component": "railwatch"},
        "type": "Normal" if news.reason == _CLEARED else "Warning",
        "reason": news.reason,
        "message": message,
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    }
    return NodeChange(
        Intent(Action.EVENTS, f"post the event {news.reason} on {node.name}: {message}"), node, event
    )
