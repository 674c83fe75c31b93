"""Which of a node's DRA devices are a faulty GPU or adapter, and the DeviceTaintRules that keep them out."""

import hashlib
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from ....health.finding import Finding
from ....topology.graph import AdapterVertex, GpuVertex, Graph, NodeVertex, State
from .objects import DOMAIN, MANAGED_BY, NO_SCHEDULE, TAINT, DeviceTaintRule, ResourceSlice

# Without their domains. A MIG device has its GPU's parentUUID; NVIDIA's driver had pcieBusID until 25.8.
_IDENTIFYING = frozenset({"uuid", "parentUUID", "pciBusID", "pcieBusID", "pciAddress"})
_NODE, _PART, _REASON = (f"{DOMAIN}/{name}" for name in ("node", "part", "reason"))

Identifiers = frozenset[str]  # UUIDs and PCI addresses, in lower case
WHOLE_NODE: Identifiers = frozenset()


@dataclass(frozen=True, order=True, slots=True)
class Device:
    """One device. A selector that lacks a field matches every value of it, on every node."""

    driver: str
    pool: str
    name: str

    def __post_init__(self) -> None:
        if not (self.driver and self.pool and self.name):
            raise ValueError("a device needs its driver, its pool and its name")

    def __str__(self) -> str:
        return f"{self.driver}/{self.pool}/{self.name}"


class SliceState(NamedTuple):
    node: str
    pool: tuple[str, str]  # with its driver
    generation: int
    devices: dict[Device, Identifiers]


def slice_of(published: ResourceSlice) -> SliceState | None:
    spec = published.spec
    if not (spec.node_name and spec.driver and spec.pool.name):
        return None
    devices = {
        Device(spec.driver, spec.pool.name, device.name): _identifiers(
            value.string for key, value in device.attributes.items() if key.rpartition("/")[2] in _IDENTIFYING
        )
        for device in spec.devices or ()
        if device.name
    }
    return SliceState(spec.node_name, (spec.driver, spec.pool.name), spec.pool.generation, devices)


def devices_in(slices: Iterable[SliceState]) -> dict[Device, Identifiers]:
    """Of each pool's newest generation, which is all that the scheduler allocates from."""
    ordered = sorted(slices, key=lambda each: each.generation)
    newest = {each.pool: each.generation for each in ordered}
    current = (each for each in ordered if each.generation == newest[each.pool])
    return {device: identifiers for each in current for device, identifiers in each.devices.items()}


def parts_at_fault(findings: Collection[Finding], graph: Graph) -> set[Identifiers]:
    """A lost GPU inhibits the findings of the parts that it takes with it, and then marks the node."""
    named = {finding.device for finding in findings}
    parts = {_part(device, graph) for device in named}
    others = (gpu.state for gpu in graph.gpus if gpu.id not in named)
    on_node = {check for node in graph.all(NodeVertex) for check in node.findings}
    spread = State.UNKNOWN in others or any(finding.check in on_node for finding in findings)
    return parts | {WHOLE_NODE} if parts and spread else parts


def _part(device: str, graph: Graph) -> Identifiers:
    vertex = graph.vertex.get(device)
    if isinstance(vertex, GpuVertex):
        return _identifiers((vertex.uuid, vertex.pci_address))
    if isinstance(vertex, AdapterVertex) and (address := vertex.pci_address):
        functions = (each.pci_address for each in graph.adapters if each.physical_function == address)
        return _identifiers((address, *functions))
    return WHOLE_NODE


def _identifiers(values: Iterable[str | None]) -> Identifiers:
    return frozenset(value.lower() for value in values if value)


class Rule(NamedTuple):
    """It names its part, so that it can follow the part to another device while the agent is silent."""

    node: str
    part: Identifiers
    device: Device

    @property
    def name(self) -> str:
        digest = hashlib.sha256(repr((self.node, sorted(self.part), str(self.device))).encode()).hexdigest()
        return f"railwatch.{self.device.name}.{digest[:16]}"

    def document(self, reason: str) -> dict[str, Any]:
        annotations = {_NODE: self.node, _PART: ",".join(sorted(self.part)), _REASON: reason}
        device = self.device
        return {
            "metadata": {"name": self.name, "labels": {MANAGED_BY: "railwatch"}, "annotations": annotations},
            "spec": {
                "deviceSelector": {"driver": device.driver, "pool": device.pool, "device": device.name},
                "taint": {"key": TAINT, "effect": NO_SCHEDULE},
            },
        }


class StoredRule(NamedTuple):
    name: str
    node: str
    rule: Rule | None  # None if it is not as railwatch writes it, and so is to be deleted


def stored_rule(stored: DeviceTaintRule) -> StoredRule:
    name, notes, selector = (
        stored.metadata.name,
        stored.metadata.annotations or {},
        stored.spec.device_selector,
    )
    node, part = notes.get(_NODE, ""), _identifiers(notes.get(_PART, "").split(","))
    try:
        rule = Rule(node, part, Device(selector.driver, selector.pool, selector.device))
    except ValueError:
        return StoredRule(name, node, None)
    return StoredRule(name, node, rule if rule.name == name else None)
