"""Reads `NAME[:TARGET]`, and knows what each fault can target on a machine."""

import difflib
import re
from collections.abc import Collection

from msgspec.structs import replace

from ...collectors.common.errors import InputError
from .aging import AGED
from .faults import ANY_XID, FAULTS, Fault, FaultTarget
from .layout import Machine
from .parts import HOPPER
from .state import NODE

_ALL = "all"
_USUAL_GPU, _USUAL_LINK = "gpu3", "link5"


def unknown(kind: str, name: str, known: Collection[str]) -> InputError:
    nearest = difflib.get_close_matches(name, known, n=1, cutoff=0)
    return InputError(f"unknown {kind} {name!r}; the nearest is {nearest[0]!r}")


def targets(machine: Machine, kind: FaultTarget) -> list[str]:
    model = machine.gpu_model
    gpus = {f"gpu{index}": slot for index, slot in enumerate(machine.gpus)}
    cabled = [adapter for adapter in machine.adapters if adapter.cabled and not adapter.manages_nvswitches]
    adapters = {adapter.name: adapter for adapter in cabled if not adapter.parent}
    paths = {name: gpus[name].path for name in gpus} | {name: adapters[name].path for name in adapters}
    linked = [name for name, slot in gpus.items() if model.nvlinks and not slot.mig]
    modern = list(gpus) if model.architecture >= HOPPER else []
    return {
        FaultTarget.NODE: [NODE],
        FaultTarget.GPU: list(gpus),
        FaultTarget.MIG_GPU: [name for name, slot in gpus.items() if slot.mig],
        FaultTarget.GPM_GPU: modern,
        FaultTarget.NVLINK_GPU: linked,
        FaultTarget.FABRIC_GPU: modern,
        FaultTarget.RACK_GPU: modern if machine.multi_node_nvlink else [],
        FaultTarget.NVLINK: [f"{name}/link{link}" for name in linked for link in range(model.nvlinks)],
        FaultTarget.NVSWITCH: [f"nvswitch{index}" for index in range(len(machine.nvswitches))],
        FaultTarget.PCI: list(paths),
        FaultTarget.SWITCHED: [name for name, path in paths.items() if len(path) > 2],
        FaultTarget.ADAPTER: list(adapters),
        FaultTarget.INFINIBAND: [name for name, adapter in adapters.items() if not adapter.ethernet],
        FaultTarget.ROCE: [name for name, adapter in adapters.items() if adapter.ethernet],
        FaultTarget.BONDED: [name for name, adapter in adapters.items() if adapter.functions > 1],
        FaultTarget.MOVABLE: [adapter.name for adapter in cabled if adapter.movable],
        FaultTarget.SRIOV: [name for name, each in adapters.items() if not (each.virtual or each.switchdev)],
        FaultTarget.FILES: ["infiniband", "pcie", "numa", "host"],
    }[kind]


def parse(machine: Machine, text: str) -> tuple[Fault, list[str]]:
    name, colon, target = text.partition(":")
    fault = _fault(name)
    known = targets(machine, fault.target)
    if not known:
        raise InputError(f"the fault {name} does not fit {machine.name}, which has no {fault.target}")
    if target == _ALL:
        return fault, known
    if not colon:
        devices = [each.partition("/")[0] for each in known]
        usual = fault.target != FaultTarget.MIG_GPU and _USUAL_GPU in devices
        target = _USUAL_GPU if usual else devices[0]
    if f"{target}/{_USUAL_LINK}" in known:
        target = f"{target}/{_USUAL_LINK}"
    if target not in known:
        raise unknown(f"target of {name} on {machine.name}:", target, known)
    return fault, [target]


def _fault(name: str) -> Fault:
    if match := re.fullmatch(r"xid-([1-9][0-9]{0,2})", name):
        return replace(FAULTS[ANY_XID], xids=(int(match[1]),))
    if re.fullmatch(r"xid(-N|-[0-9]*)?", name):
        raise InputError(f"the fault {name!r} needs a code from 1 to 999, as in 'xid-79'")
    if name == AGED:
        raise InputError(f"{AGED!r} takes no target, and a machine can be aged only before it starts")
    if name not in FAULTS:
        raise unknown("fault", name, (*FAULTS, AGED))
    return FAULTS[name]
