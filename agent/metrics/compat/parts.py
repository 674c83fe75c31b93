"""What else DCGM measures: NVSwitches, links and Grace CPUs. Their fields are passed on as they come."""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from ....collectors.readings.dcgm import Entity, EntityKind, RawValue
from ....collectors.readings.node import Readings
from ..model import Labels
from .devices import bus_id


class ExportedEntity(NamedTuple):
    dcgm: Mapping[int, RawValue]


class Naming(NamedTuple):
    labels: Labels
    texts: Callable[[Entity, Readings], Labels]


def _gpu_link(entity: Entity, readings: Readings) -> Labels:
    for gpu in readings.gpus.devices if readings.gpus else ():
        if (identity := gpu.identity).uuid == entity.uuid:
            index = str(identity.index)
            return str(entity.link), index, identity.uuid, bus_id(identity), f"nvidia{index}", identity.name
    return str(entity.link), "", entity.uuid or "", "", "", ""


def _core(entity: Entity, readings: Readings) -> Labels:
    cores = readings.numa.cores if readings.numa else ()
    # DCGM numbers the sockets from 0, whatever ids the firmware gave them.
    packages = sorted({core.package for core in cores})
    socket = next((str(packages.index(core.package)) for core in cores if entity.number in core.cpus), "")
    return str(entity.number), socket


NAMINGS = {
    EntityKind.SWITCH: Naming(("nvswitch",), lambda entity, _: (f"nvswitch{entity.number}",)),
    EntityKind.SWITCH_LINK: Naming(
        ("nvlink", "nvswitch"), lambda entity, _: (str(entity.link), f"nvswitch{entity.number}")
    ),
    EntityKind.GPU_LINK: Naming(
        ("nvlink", "gpu", "gpu_uuid", "pci_bus_id", "device", "model_name"), _gpu_link
    ),
    EntityKind.CPU: Naming(("cpu",), lambda entity, _: (str(entity.number),)),
    EntityKind.CPU_CORE: Naming(("cpucore", "cpu"), _core),
}


def parts(kind: EntityKind, readings: Readings) -> Iterator[tuple[Labels, ExportedEntity]]:
    for each in readings.dcgm.fields if readings.dcgm else ():
        if each.entity.kind is kind:
            yield NAMINGS[kind].texts(each.entity, readings), ExportedEntity(each.values)
