"""What else DCGM measures: NVSwitches, links and Grace CPUs. Their fields are passed on as they come."""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from ....collectors.readings.dcgm import Entity, EntityKind, RawValue
from ...snapshot import Snapshot
from ..model import Labels
from ..node.scopes import gpus
from .devices import bus_id


class ExportedEntity(NamedTuple):
    dcgm: Mapping[int, RawValue]


class EntityLabels(NamedTuple):
    labels: Labels
    texts: Callable[[Entity, Snapshot], Labels]


def _gpu_link(entity: Entity, snapshot: Snapshot) -> Labels:
    for (index, uuid), gpu in gpus(snapshot):
        if uuid == entity.uuid:
            return str(entity.link), index, uuid, bus_id(gpu.identity), f"nvidia{index}", gpu.identity.name
    return str(entity.link), "", entity.uuid or "", "", "", ""


def _core(entity: Entity, snapshot: Snapshot) -> Labels:
    cores = snapshot.readings.numa.cores if snapshot.readings.numa else ()
    # DCGM numbers the sockets from 0, whatever ids the firmware gave them.
    packages = sorted({core.package for core in cores})
    socket = next((str(packages.index(core.package)) for core in cores if entity.number in core.cpus), "")
    return str(entity.number), socket


ENTITY_LABELS = {
    EntityKind.SWITCH: EntityLabels(("nvswitch",), lambda entity, _: (f"nvswitch{entity.number}",)),
    EntityKind.SWITCH_LINK: EntityLabels(
        ("nvlink", "nvswitch"), lambda entity, _: (str(entity.link), f"nvswitch{entity.number}")
    ),
    EntityKind.GPU_LINK: EntityLabels(
        ("nvlink", "gpu", "gpu_uuid", "pci_bus_id", "device", "model_name"), _gpu_link
    ),
    EntityKind.CPU: EntityLabels(("cpu",), lambda entity, _: (str(entity.number),)),
    EntityKind.CPU_CORE: EntityLabels(("cpucore", "cpu"), _core),
}


def entities(kind: EntityKind, snapshot: Snapshot) -> Iterator[tuple[Labels, ExportedEntity]]:
    if dcgm := snapshot.readings.dcgm:
        for each in dcgm.fields:
            if each.entity.kind is kind:
                yield ENTITY_LABELS[kind].texts(each.entity, snapshot), ExportedEntity(each.values)
