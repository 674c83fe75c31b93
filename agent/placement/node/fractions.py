"""Place a MIG device or a time-sliced share beside others, so that whole GPUs stay free for training."""

from collections import Counter, defaultdict
from typing import NamedTuple

from ...topology.graph import Graph, MigVertex
from ...topology.words import listing, plural
from ..model.faults import describe, faulty, is_sound
from ..model.links import links_of, members
from ..model.search import Criterion, best_of, criteria
from ..request import NoFitError, Occupancy
from .allocatable import Allocatable, Choice


class _Device(NamedTuple):
    uuid: str
    profile: str
    instance: MigVertex


def place_mig(graph: Graph, allocatable: Allocatable, profile: str) -> Choice:
    devices: dict[int, list[_Device]] = defaultdict(list)
    for instance in graph.all(MigVertex):
        bit = links_of(graph).bit_of[instance.gpu]
        devices[bit] += [_Device(each.uuid, each.profile, instance) for each in instance.devices]
    free = {
        bit: [each for each in own if each.uuid not in allocatable.mig_taken and each.instance.state.works]
        for bit, own in devices.items()
        if bit & allocatable.shareable
    }
    matching = {
        bit: min(fitting, key=lambda each: not is_sound(each.instance))
        for bit, own in free.items()
        if (fitting := [each for each in own if each.profile == profile])
    }
    if not matching:
        raise NoFitError(_no_mig_device(allocatable, profile, devices, free))
    in_use = {bit: sum(each.uuid in allocatable.mig_taken for each in devices[bit]) for bit in matching}
    bandwidth, health, *_ = criteria(graph, allocatable.whole)
    by: list[Criterion] = [
        lambda bit: in_use[bit] > 0,
        lambda bit: is_sound(matching[bit].instance),
        bandwidth,
        health,
        lambda bit: in_use[bit] / len(devices[bit]),
    ]
    chosen = best_of(list(matching), by)
    device = matching[chosen]
    reason = (
        f"{device.instance.id} has a free {profile} device; "
        f"{in_use[chosen]} of the {plural(len(devices[chosen]), 'MIG device')} of its GPU in use."
    )
    return Choice(chosen, reason, (device.uuid,), faulty([device.instance]))


def _no_mig_device(
    allocatable: Allocatable, profile: str, devices: dict[int, list[_Device]], free: dict[int, list[_Device]]
) -> str:
    if not any(devices.values()):
        return f"needs a {profile} MIG device, but this node has no MIG devices"
    fitting = {bit: [each for each in own if each.profile == profile] for bit, own in devices.items()}

    def why(bit: int) -> str:
        broken = [describe(each.instance) for each in fitting[bit] if not each.instance.state.works]
        return broken[0] if broken else "in use"

    holders = sum(bit for bit in fitting if fitting[bit])
    causes = allocatable.why_not(holders, why)
    others = Counter(each.profile for own in free.values() for each in own)
    if others:
        causes.append("free: " + listing([f"{count} x {name}" for name, count in sorted(others.items())]))
    missing = "none is free" if holders else "this node has none"
    return "; ".join([f"needs a {profile} MIG device, but {missing}", *causes])


def place_share(
    graph: Graph, allocatable: Allocatable, occupancy: Occupancy, memory: int, max_sharers: int | None
) -> Choice:
    links = links_of(graph)
    room = {
        bit: max(0, gpu.memory - occupancy.memory_used.get(gpu.uuid or "", 0))
        for bit, gpu in links.gpu.items()
        if gpu.memory is not None
    }

    def blocker(bit: int) -> str:
        if links.gpu[bit].mig_enabled:
            return "in MIG mode"
        if bit not in room:
            return "memory size not known"
        if max_sharers is not None and allocatable.sharers[bit] >= max_sharers:
            return f"already shared by {plural(allocatable.sharers[bit], 'job')}"
        return f"{_gibibytes(room[bit])} free" if room[bit] < memory else ""

    fitting = [bit for bit in members(allocatable.shareable) if not blocker(bit)]
    if not fitting:
        causes = allocatable.why_not(links.everything, blocker)
        raise NoFitError("; ".join([f"needs a share of a GPU with {_gibibytes(memory)} free", *causes]))
    bandwidth, health, *left_behind = criteria(graph, allocatable.whole)
    if shared := [bit for bit in fitting if allocatable.sharers[bit]]:
        chosen = best_of(shared, [bandwidth, health, lambda bit: -room[bit]])
        sharing = f"is already shared by {plural(allocatable.sharers[chosen], 'job')}"
    else:
        chosen = best_of(fitting, [bandwidth, health, *left_behind])
        sharing = "starts to be shared, as no shared GPU has room"
    left = f"{_gibibytes(room[chosen] - memory)} of its memory stays free"
    return Choice(chosen, f"{links.gpu[chosen].id} {sharing}; {left}.")


def _gibibytes(size: int) -> str:
    return f"{round(size / 2**30, 2):g} GiB"
