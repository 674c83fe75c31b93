"""Whether an excluded node can stay in service without its faulty devices. Nothing here sends anything."""

import math
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from ....health.finding import Finding
from ....settings.schedulers import SchedulerSettings
from ....topology.cluster.model import host_of
from ....topology.graph import Graph
from ...answers import unpack_graph
from ...state import ClusterState
from ..policy import Decision, fault_of
from .devices import WHOLE_NODE, Identifiers, Rule, SliceState, StoredRule, devices_in, parts_at_fault


class DevicePlan(NamedTuple):
    rules: frozenset[Rule]
    missing: frozenset[Rule]  # those that the API server lacks
    whole_node: str  # why the rules are not enough; empty if they are

    @property
    def in_force(self) -> bool:
        return not (self.whole_node or self.missing)


class ExcludedNode(NamedTuple):
    host: str
    tainted: bool
    has_device_plugin: bool


class DevicePlanner:
    """A part that has recovered stays out for the readmission delay, as a node does."""

    def __init__(self, view: ClusterState, settings: SchedulerSettings) -> None:
        self.stored: Collection[StoredRule] = ()
        self.next_expiry = math.inf  # when a plan will change by itself
        self._view = view
        self._delay = math.inf if settings.require_verify else settings.readmit_after
        self._slices: Collection[SliceState] = ()
        self._unavailable = ""
        self._recovered_at: dict[str, dict[Identifiers, float]] = {}  # by node; infinite while it is faulty
        self._faulty: dict[str, tuple[object, set[Identifiers]]] = {}  # by host, with what it was made from

    def update(
        self, slices: Collection[SliceState], stored: Collection[StoredRule], unavailable: str
    ) -> None:
        """`unavailable` is why no rule can be written."""
        self._slices, self.stored, self._unavailable = slices, stored, unavailable

    def held(self) -> set[str]:
        return {each.node for each in self.stored if each.rule}

    def plan(
        self, nodes: Mapping[str, ExcludedNode], decision: Decision, now: float
    ) -> dict[str, DevicePlan]:
        slices: dict[str, list[SliceState]] = {name: [] for name in nodes}
        for each in self._slices:
            slices.get(each.node, []).append(each)
        self._recovered_at = {name: self._recovered_at.get(name, {}) for name in nodes}
        hosts, waiting = {node.host for node in nodes.values()}, decision.waiting
        self._faulty = {host: entry for host, entry in self._faulty.items() if host in hosts}
        self.next_expiry, plans = math.inf, {}
        for name, node in nodes.items():
            stored = {each.rule for each in self.stored if each.rule and each.node == name}
            out = {rule.part for rule in stored} | ({WHOLE_NODE} if node.tainted else set())
            faulty = self._faulty_parts(node.host) if name in decision.excluded else set()
            parts = self._parts_to_exclude(self._recovered_at[name], out, faulty, now)
            rules = _rules(name, parts, slices[name], stored)
            if self._unavailable:
                rules, whole_node = stored, self._unavailable
            elif name in waiting:
                whole_node = "it waits for railwatch verify or railwatch readmit"
            elif WHOLE_NODE in parts or not parts:
                whole_node = "the fault is not one device's"
            elif node.has_device_plugin:
                whole_node = "a device plugin hands out its GPUs"
            else:
                unmatched = parts - {rule.part for rule in rules}
                whole_node = "no ResourceSlice lists the faulty device" if unmatched else ""
            plans[name] = DevicePlan(frozenset(rules), frozenset(rules - stored), whole_node)
        return plans

    def _parts_to_exclude(
        self,
        recovered_at: dict[Identifiers, float],
        out: set[Identifiers],
        faulty: set[Identifiers],
        now: float,
    ) -> set[Identifiers]:
        """Without a fault there is no evidence on any one part, and what is out stays out."""
        if not faulty:
            recovered_at.clear()
            return out
        times = {part: min(recovered_at.get(part, now), now) for part in out} | dict.fromkeys(
            faulty, math.inf
        )
        recovered_at.clear()
        recovered_at.update(times)
        ends = {part: end for part, time in times.items() if (end := time + self._delay) > now}
        self.next_expiry = min([self.next_expiry, *ends.values()])
        return set(ends)

    def _faulty_parts(self, host: str) -> set[Identifiers]:
        view = self._view
        on_fabric = (each for each in view.fabric_findings if host_of(each.component) == host)
        findings, packed = _excluding(view.hosts[host].findings), view.packed_graphs.get(host)
        if self._faulty.get(host, (None,))[0] != (findings, packed):
            parts = parts_at_fault(findings, unpack_graph(packed) if packed else Graph())
            self._faulty[host] = (findings, packed), parts
        return self._faulty[host][1] | ({WHOLE_NODE} if _excluding(on_fabric) else set())


def _excluding(findings: Iterable[Finding]) -> list[Finding]:
    return [each for each in findings if fault_of([each])]


def _rules(node: str, parts: set[Identifiers], slices: list[SliceState], stored: set[Rule]) -> set[Rule]:
    """A rule outlasts its device, which a restarting driver withdraws and then publishes anew."""
    devices = devices_in(slices)
    matched = {Rule(node, part, device) for part in parts for device, ids in devices.items() if part & ids}
    return matched | {rule for rule in stored if rule.part in parts and rule.device not in devices}
