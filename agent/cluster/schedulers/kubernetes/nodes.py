"""What is kept of each Node, and which nodes are excluded."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec

from .....collectors.common.clock import Clock
from ....settings.schedulers import SchedulerSettings
from ....topology.cluster.writers.labels import LabelKeys
from ...state import ClusterState
from ..action_log import ActionLog
from ..policy import Decision, NodeHealth, ReadmissionDelay, decide
from ..translator import Translator
from .objects import CONDITION, TAINT, NodeCondition, NodeObject, is_gpu


class NodeState(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    name: str
    uid: str
    levels: dict[str, str] = {}  # as labelled
    taints: tuple[dict[str, Any], ...] = ()  # everybody's
    tainted: bool = False  # by railwatch
    condition: NodeCondition | None = None
    has_gpus: bool = True
    usable: bool = True  # ready, and not cordoned


def is_ours(taint: Mapping[str, Any]) -> bool:
    return taint.get("key") == TAINT and taint.get("effect") == "NoSchedule"


def state_of(node: NodeObject, label_keys: LabelKeys) -> NodeState:
    labels, taints = node.metadata.labels or {}, node.spec.taints or ()
    conditions = {each.type: each for each in node.status.conditions or ()}
    return NodeState(
        name=node.metadata.name,
        uid=node.metadata.uid,
        levels={level: labels[key] for level, key in label_keys.items() if key in labels},
        taints=taints,
        tainted=any(map(is_ours, taints)),
        condition=conditions.get(CONDITION),
        has_gpus=any(map(is_gpu, node.status.capacity or ())),
        usable=not node.spec.unschedulable and "Ready" in conditions and conditions["Ready"].status == "True",
    )


class ExclusionState(NamedTuple):
    nodes: Mapping[str, NodeState] | None  # None until the API server has listed them
    hosts: Mapping[str, str]  # by node
    health: NodeHealth
    decision: Decision


class Nodes:
    """The filter and the taint share one decision, so that together they stay under the cap.

    Without the API server's list of nodes, the fleet is the hosts whose agents have answered.
    """

    def __init__(
        self, view: ClusterState, settings: SchedulerSettings, action_log: ActionLog, clock: Clock
    ) -> None:
        self.translator = Translator(view)
        self._view, self._action_log, self._clock = view, action_log, clock
        self._share = settings.max_excluded
        self._readmission = ReadmissionDelay(settings.readmit_after)
        self._listed: Mapping[str, NodeState] | None = None
        self._exclusions: ExclusionState | None = None
        self._revision: int | None = None

    def update(self, listed: Mapping[str, NodeState]) -> None:
        self._listed, self._revision = listed, None

    def exclusions(self) -> ExclusionState:
        if (
            not self._exclusions
            or self._revision != self._view.revision
            or self._readmission.has_expired(self._clock.monotonic())
        ):
            self._revision, self._exclusions = self._view.revision, self._decide()
            self._action_log.decided(self._exclusions.decision)
        return self._exclusions

    def _decide(self) -> ExclusionState:
        nodes = None if self._listed is None else {node.name: node for node in self._listed.values()}
        held: set[str] = set()
        hosts: Mapping[str, str]
        if nodes is None:
            hosts = {name: name for name in self._view.hosts}
            in_service = set(hosts)
        else:
            hosts = self.translator.pair_all(nodes.keys())
            fleet = self.translator.gpu_nodes({name: node.has_gpus for name, node in nodes.items()}, hosts)
            self._action_log.unpaired = self.translator.without_agent(fleet, hosts)
            in_service = {name for name in fleet if nodes[name].usable}
            held = {name for name, node in nodes.items() if node.tainted}
        health = self.translator.health(hosts)
        proven = self._readmission.apply(health, held, self._clock.monotonic())
        chosen = self._exclusions.decision.excluded if self._exclusions else ()
        return ExclusionState(nodes, hosts, health, decide(proven, in_service, held, self._share, chosen))
