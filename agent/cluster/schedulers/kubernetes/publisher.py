"""Writes labels, the condition, events and taints, while this replica holds the Lease."""

import asyncio
import time
from collections.abc import Callable, Iterable
from http import HTTPStatus
from itertools import islice

from ....settings.schedulers import Action
from ....topology.cluster.model import Fabric, FabricHost
from ....topology.cluster.writers.labels import LabelKeys
from ..action_log import ActionLog
from ..policy import ExclusionCause
from .api import ApiError, KubernetesClient, timestamp
from .changes import (
    NodeChange,
    PerNode,
    condition_change,
    label_change,
    rule_changes,
    taint_changes,
    verify_changes,
)
from .device_watch import DeviceWatch
from .events import EventRecorder
from .informer import Informer
from .nodes import ExclusionState, NodeState
from .objects import NodeObject, Object

_BATCH = 100  # then plan afresh, so that a taint never waits for thousands of labels
_REST = 10.0  # seconds before a write that was refused is tried again, so that it holds up no other
_EVENTS = "/api/v1/namespaces/default/events"


class NodePublisher:
    def __init__(
        self,
        api: KubernetesClient,
        informer: Informer[NodeObject, NodeState],
        devices: DeviceWatch | None,
        label_keys: LabelKeys,
        may_write: Callable[[], bool],
        action_log: ActionLog,
    ) -> None:
        self._api, self._informer, self._devices = api, informer, devices
        self._may_write, self._action_log = may_write, action_log
        self._labels = PerNode[tuple[FabricHost, bool]](
            lambda node, own: label_change(node, *own, label_keys)
        )
        self._conditions = PerNode[tuple[ExclusionCause | None, bool]](
            lambda node, own: condition_change(node, *own, _now())
        )
        self._recorder = EventRecorder()
        self._retry_after: dict[tuple[Action, str], float] = {}
        self._paused_until = 0.0  # the server has asked for a rest from all writes

    async def plan(self, exclusions: ExclusionState, fabric: Fabric) -> list[NodeChange]:
        """The most urgent first."""
        nodes, sites = exclusions.nodes or {}, fabric.hosts
        faults, healthy = (
            {**exclusions.health.faults, **exclusions.decision.waiting},
            exclusions.health.healthy,
        )
        health = ((name, (faults.get(name), name in healthy)) for name in (*faults, *nodes))
        places = (
            (name, (sites[host], fabric.complete)) for name, host in exclusions.hosts.items() if host in sites
        )
        planners: dict[Action, Callable[[], Iterable[NodeChange]]] = {
            Action.DEVICE_TAINTS: lambda: rule_changes(exclusions, nodes),
            Action.TAINT: lambda: taint_changes(exclusions, nodes, self._rules_coming),
            Action.VERIFY: lambda: verify_changes(exclusions, nodes),
            Action.EVENTS: lambda: self._recorder.due(exclusions, nodes, _now()),
            Action.CONDITION: lambda: self._conditions.changes(nodes, health),
            Action.LABELS: lambda: self._labels.changes(nodes, places),
        }
        wanted = self._action_log.actions if self._may_write() else self._action_log.dry
        if Action.EVENTS in self._action_log.actions - wanted:
            self._recorder.stand_by(exclusions.health, nodes, time.monotonic())
        changes: list[NodeChange] = []
        for action, planner in planners.items():
            if action in wanted:
                await asyncio.sleep(0)  # the scheduler may be waiting
                changes += planner()
        return changes

    def _rules_coming(self, node: str) -> bool:
        """If not, the node is tainted in their place. A dry run of both shows what both would do."""
        dry = self._action_log.dry
        refused = (Action.DEVICE_TAINTS, node) in self._retry_after
        return Action.TAINT in dry if Action.DEVICE_TAINTS in dry else not refused

    def _is_clear_to_write(self) -> bool:
        current = self._informer.current and (self._devices is None or self._devices.settled)
        return self._may_write() and current and time.monotonic() >= self._paused_until

    async def apply(self, changes: list[NodeChange]) -> None:
        now = time.monotonic()
        self._retry_after = {key: until for key, until in self._retry_after.items() if until > now}
        due = (
            change
            for change in changes
            if change.intent.action not in self._action_log.dry and _key(change) not in self._retry_after
        )
        for change in islice(due, _BATCH):
            if not self._is_clear_to_write():
                return
            try:
                await self._write(change)
            except ApiError as error:
                is_rule = change.intent.action is Action.DEVICE_TAINTS  # whose whole API may have gone
                if error.status == HTTPStatus.CONFLICT or (
                    error.status == HTTPStatus.NOT_FOUND and not is_rule
                ):
                    continue  # the watch is about to show why
                self._action_log.failed(change.intent, error)
                if error.retry_after:
                    self._paused_until = time.monotonic() + error.retry_after
                    return
                self._retry_after[_key(change)] = time.monotonic() + _REST
                if error.status is None:
                    self._informer.list_again()  # the write may have taken effect
                    return

    async def _write(self, change: NodeChange) -> None:
        intent, node, document, deletes = change
        path = f"/api/v1/nodes/{node.name}"
        if intent.action is Action.EVENTS:
            await self._post_event(change)
        elif intent.action is Action.DEVICE_TAINTS:
            assert self._devices
            await (self._devices.delete(deletes) if deletes else self._devices.create(document))
        elif intent.action is Action.TAINT:
            # A patch replaces the whole list of taints, so it must meet the very node that it was made from.
            if (now := self._informer.items.get(node.uid)) is None or now.taints != node.taints:
                return
            precondition = {"metadata": {"resourceVersion": self._informer.versions[node.uid]}}
            self._informer.written(await self._api.send("PATCH", path, document | precondition, NodeObject))
        else:
            path += "/status" if intent.action is Action.CONDITION else ""
            self._informer.written(await self._api.send("PATCH", path, document, NodeObject))
        self._action_log.done(intent)

    async def _post_event(self, event: NodeChange) -> None:
        try:
            await self._api.send("POST", _EVENTS, event.document, Object)
        except ApiError as error:
            if error.status != HTTPStatus.CONFLICT:
                raise
        self._recorder.posted(event)


def _now() -> str:
    return timestamp(int(time.time()))


def _key(change: NodeChange) -> tuple[Action, str]:
    return change.intent.action, change.node.name
