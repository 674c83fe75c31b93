"""Place a MIG device or a time-sliced share beside others, so that whole GPUs stay free for training."""

from collections import Counter, defaultdict
from typing import NamedTuple

from ...topology.graph import Graph, MigVertex, State
from ...topology.words import plural
from ..model.faults import Flaw, describe, faulty
from ..model.links import members, wiring_of
from ..request import NoFitError, Occupancy
from ..words import gibibytes, listing
from .allocatable import Allocatable
from .search import best_of, criteria


class Fraction(NamedTuple):
    gpu: int
    reason: str
    mig_uuids: tuple[str, ...] = ()
    flaw: Flaw = ()


class _Device(NamedTuple):
    uuid: str
    profile: str
    instance: MigVertex


def place_mig(graph: Graph, vacancy: Allocatable, profile: str) -> Fraction:
    wiring = wiring_of(graph)
    bit = {gpu.id: one for one, gpu in wiring.gpu.items()}
    devices: dict[int, list[_Device]] = defaultdict(list)
    for instance in graph.all(MigVertex):
        devices[bit[instance.gpu]] += [
            _Device(each.uuid, each.profile, instance) for each in instance.devices
        ]
    free = {
        one: [each for each in own if each.uuid not in vacancy.mig_taken and each.instance.state.works]
        for one, own in devices.items()
        if one & vacancy.open
    }
    offers = {
        one: min(fitting, key=lambda each: each.instance.state is not State.UP)
        for one, own in free.items()
        if (fitting := [each for each in own if each.profile == profile])
    }
    if not offers:
        raise NoFitError(_no_mig_device(vacancy, profile, devices, free))
    in_use = {one: sum(each.uuid in vacancy.mig_taken for each in devices[one]) for one in offers}
    bandwidth, health, *_ = criteria(graph, vacancy.whole)
    chosen = best_of(
        list(offers),
        [
            lambda one: in_use[one] > 0,
            lambda one: offers[one].instance.state is State.UP,
            bandwidth,
            health,
            lambda one: in_use[one] / len(devices[one]),
        ],
    )
    device = offers[chosen]
    reason = (
        f"{device.instance.id} has a free {profile} device; "
        f"{in_use[chosen]} of the {plural(len(devices[chosen]), 'MIG device')} of its GPU in use."
    )
    return Fraction(chosen, reason, (device.uuid,), faulty([device.instance]))


def _no_mig_device(
    vacancy: Allocatable, profile: str, devices: dict[int, list[_Device]], free: dict[int, list[_Device]]
) -> str:
    if not any(devices.values()):
        return f"needs a {profile} MIG device, but this node has no MIG devices"
    fitting = {one: [each for each in own if each.profile == profile] for one, own in devices.items()}

    def why(one: int) -> str:
        broken = [describe(each.instance) for each in fitting[one] if not each.instance.state.works]
        return broken[0] if broken else "in use"

    holders = sum(one for one in fitting if fitting[one])
    causes = vacancy.why_not(holders, why)
    others = Counter(each.profile for own in free.values() for each in own)
    if others:
        causes.append("free: " + listing([f"{count} x {name}" for name, count in sorted(others.items())]))
    lack = "none is free" if holders else "this node has none"
    return "; ".join([f"needs a {profile} MIG device, but {lack}", *causes])


def place_share(
    graph: Graph, vacancy: Allocatable, occupancy: Occupancy, memory: int, max_sharers: int | None
) -> Fraction:
    wiring = wiring_of(graph)
    room = {
        one: max(0, gpu.memory - occupancy.memory_used.get(gpu.uuid or "", 0))
        for one, gpu in wiring.gpu.items()
        if gpu.memory is not None
    }

    def obstacle(one: int) -> str:
        if wiring.gpu[one].mig_enabled:
            return "in MIG mode"
        if one not in room:
            return "memory size not known"
        if max_sharers is not None and vacancy.sharers[one] >= max_sharers:
            return f"already shared by {plural(vacancy.sharers[one], 'job')}"
        return f"{gibibytes(room[one])} free" if room[one] < memory else ""

    fitting = [one for one in members(vacancy.open) if not obstacle(one)]
    if not fitting:
        causes = vacancy.why_not(wiring.everything, obstacle)
        raise NoFitError("; ".join([f"needs a share of a GPU with {gibibytes(memory)} free", *causes]))
    bandwidth, health, *left_behind = criteria(graph, vacancy.whole)
    if shared := [one for one in fitting if vacancy.sharers[one]]:
        chosen = best_of(shared, [bandwidth, health, lambda one: -room[one]])
        company = f"is already shared by {plural(vacancy.sharers[chosen], 'job')}"
    else:
        chosen = best_of(fitting, [bandwidth, health, *left_behind])
        company = "starts to be shared, as no shared GPU has room"
    left = f"{gibibytes(room[chosen] - memory)} of its memory stays free"
    return Fraction(chosen, f"{wiring.gpu[chosen].id} {company}; {left}.")
