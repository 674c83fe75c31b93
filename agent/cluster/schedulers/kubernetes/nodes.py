"""What is kept of each Node, and which nodes are excluded."""

from collections.abc import Collection, Iterable, Mapping, Set
from typing import Any, NamedTuple

import msgspec

from .....collectors.common.clock import Clock
from ....health.maintenance import Maintenance
from ....settings.schedulers import Action, SchedulerSettings
from ....topology.cluster.writers.labels import LabelKeys
from ...readmission import AWAITING_VERIFY
from ...state import ClusterState
from ...view import SchedulerNode
from ..action_log import ActionLog
from ..policy import Decision, ExclusionPolicy, NodeHealth
from ..translator import Translator
from .device_plans import DevicePlan, DevicePlanner, ExcludedNode
from .devices import SliceState, StoredRule
from .maintenance import RESTARTING_DRIVER, UPGRADE_STATE, PlannedWork, cordon_time, planned_work
from .objects import (
    CONDITION,
    GPU,
    NO_SCHEDULE,
    PREFER_NO_SCHEDULE,
    TAINT,
    VERIFY_LABEL,
    NodeCondition,
    NodeObject,
    is_gpu,
)


class NodeState(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    name: str
    uid: str
    levels: dict[str, str] = {}  # as labelled
    taints: tuple[dict[str, Any], ...] = ()  # everybody's
    tainted: str = ""  # the effect of railwatch's taint
    condition: NodeCondition | None = None
    has_gpus: bool = True
    has_device_plugin: bool = False
    verify: str | None = None  # the value of its label
    unavailable: str = ""  # why it takes no pod, whatever railwatch says
    unreachable: bool = False  # its kubelet has stopped reporting
    planned: PlannedWork | None = None
    cordoned_at: float | None = None
    restarting_driver: bool = False


def is_ours(taint: Mapping[str, Any]) -> bool:
    return taint.get("key") == TAINT and taint.get("effect") in (NO_SCHEDULE, PREFER_NO_SCHEDULE)


def state_of(node: NodeObject, label_keys: LabelKeys) -> NodeState:
    labels, taints = node.metadata.labels or {}, node.spec.taints or ()
    conditions = {each.type: each for each in node.status.conditions or ()}
    ready = conditions["Ready"].status if "Ready" in conditions else None
    gpus = [amount for name, amount in (node.status.capacity or {}).items() if is_gpu(name)]
    return NodeState(
        name=node.metadata.name,
        uid=node.metadata.uid,
        levels={level: labels[key] for level, key in label_keys.items() if key in labels},
        taints=taints,
        tainted=min((taint["effect"] for taint in taints if is_ours(taint)), default=""),
        condition=conditions.get(CONDITION),
        has_device_plugin=any(amount != "0" for amount in gpus),
        verify=labels.get(VERIFY_LABEL),
        has_gpus=bool(gpus) or labels.get(f"{GPU}.present") == "true",
        unavailable="cordoned" if node.spec.unschedulable else "" if ready == "True" else "down",
        unreachable=ready == "Unknown",
        planned=planned_work(node),
        cordoned_at=cordon_time(node),
        restarting_driver=labels.get(UPGRADE_STATE) == RESTARTING_DRIVER,
    )


class ExclusionState(NamedTuple):
    nodes: Mapping[str, NodeState] | None  # None until the API server has listed them
    hosts: Mapping[str, str]  # by node
    health: NodeHealth
    decision: Decision
    awaiting_driver: Set[str] = frozenset()  # excluded nodes that a driver's pod must be able to reach
    devices: Mapping[str, DevicePlan] = {}  # by excluded node, if device taints are on
    rules: Collection[StoredRule] = ()
    to_verify: Set[str] = frozenset()  # tainted nodes that owe a test, and that no person is working on


class Nodes:
    """The filter and the taint share one decision, so that together they stay under the cap.

    Without the API server's list of nodes, the fleet is the hosts whose agents have answered.
    """

    def __init__(
        self, view: ClusterState, settings: SchedulerSettings, action_log: ActionLog, clock: Clock
    ) -> None:
        self.translator = Translator(view)
        self._view, self._action_log, self._clock = view, action_log, clock
        self._policy = ExclusionPolicy(settings.max_excluded, settings.readmit_after)
        self._devices = DevicePlanner(view, settings)
        self._listed: Mapping[str, NodeState] | None = None
        self._by_name: Mapping[str, NodeState] | None = None
        self._exclusions: ExclusionState | None = None
        self._revision: int | None = None

    def update(self, listed: Mapping[str, NodeState]) -> None:
        """By uid."""
        self._listed, self._by_name, self._revision = listed, None, None

    def hosts(self, names: Iterable[str]) -> Mapping[str, str]:
        """By node, for at least those of these nodes that have a host."""
        nodes = self._nodes()
        return self.translator.pair(set(names)) if nodes is None else self.translator.pair_all(nodes.keys())

    def update_devices(
        self, slices: Collection[SliceState], rules: Collection[StoredRule], unavailable: str
    ) -> None:
        self._devices.update(slices, rules, unavailable)
        self._revision = None

    def exclusions(self) -> ExclusionState:
        if (
            not self._exclusions
            or self._revision != self._view.revision
            or self._policy.has_expired(self._clock.monotonic())
            or self._devices.next_expiry <= self._clock.monotonic()
        ):
            self._revision, self._exclusions = self._view.revision, self._decide()
            self._action_log.decided(self._exclusions.decision)
        return self._exclusions

    def states(self, exclusions: ExclusionState) -> dict[str, SchedulerNode]:
        """By host. A GPU node whose agent has not been heard goes by its own name."""
        before, states = self._view.scheduler_nodes.get("kubernetes", {}), {}
        for name, node in (exclusions.nodes or {}).items():
            unavailable = node.unavailable or ("tainted" if node.tainted else "")
            if not (unavailable or node.planned) or not (node.has_gpus or name in exclusions.hosts):
                continue
            host, maintenance = exclusions.hosts.get(name, name), None
            if node.planned:
                earlier = before.get(host, SchedulerNode()).maintenance
                since = earlier.since if earlier else self._clock.wall()
                since = min(since, node.cordoned_at or since)  # which a new replica has not seen
                maintenance = Maintenance(node.planned.reason, since, source=node.planned.source)
            states[host] = SchedulerNode(maintenance, unavailable)
        return states

    def _nodes(self) -> Mapping[str, NodeState] | None:
        if self._by_name is None and self._listed is not None:
            self._by_name = {node.name: node for node in self._listed.values()}
        return self._by_name

    def _decide(self) -> ExclusionState:
        nodes = self._nodes()
        held: set[str] = set()
        hosts: Mapping[str, str]
        if nodes is None:
            hosts = {name: name for name in self._view.hosts}
            in_service = set(hosts)
        else:
            hosts = self.translator.pair_all(nodes.keys())
            fleet = self.translator.gpu_nodes({name: node.has_gpus for name, node in nodes.items()}, hosts)
            self._action_log.unpaired = self.translator.without_agent(fleet, hosts)
            in_service = {name for name in fleet if not nodes[name].unavailable}
            held = {name for name, node in nodes.items() if node.tainted}
            held |= self._devices.held() & nodes.keys()
        health = self.translator.health(hosts)
        down = {name for name in held if nodes and nodes[name].unreachable}
        decision = self._policy.decide(health, in_service, held, down, self._clock.monotonic())
        out = (*decision.excluded, *decision.kept)
        awaiting_driver = {
            name
            for name in out
            if (nodes and nodes[name].restarting_driver) or self._lacks_driver(hosts.get(name, ""))
        }
        plans = {}
        if nodes and Action.DEVICE_TAINTS in self._action_log.actions:
            excluded = {
                name: ExcludedNode(
                    hosts.get(name, ""), bool(nodes[name].tainted), nodes[name].has_device_plugin
                )
                for name in out
            }
            plans = self._devices.plan(excluded, decision, self._clock.monotonic())
        to_verify = {name for name in out if nodes and self._may_verify(nodes[name], hosts.get(name, ""))}
        return ExclusionState(
            nodes, hosts, health, decision, awaiting_driver, plans, self._devices.stored, to_verify
        )

    def _may_verify(self, node: NodeState, host: str) -> bool:
        hold = self._view.readmissions.hold(host)
        planned = node.planned or host in self._view.maintenance.current
        return bool(node.tainted and not planned and hold and hold.check == AWAITING_VERIFY)

    def _lacks_driver(self, name: str) -> bool:
        """By its agent's last word: the GPU Operator removes the agent while it installs a driver."""
        host = self._view.hosts.get(name)
        return host is not None and any(each.check == "driver_not_loaded" for each in host.findings)
