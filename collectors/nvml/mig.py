"""A GPU's MIG instances. Handles and ids are reused after a re-partition, so each read lists them anew."""

import re
from typing import NamedTuple

from ..readings.gpu import FAILED, ComputeInstance, MigInstance
from .card import Card, number, reason_for
from .gateway import NvmlCode, NvmlFailure
from .gpm import Gpm
from .memory import read_memory

_MOST_DEVICES = 64
_COMPUTE_SLICES = re.compile(r"^\d+c\.")


class _Geometry(NamedTuple):
    slices: int | None
    multiprocessors: int | None
    placement_start: int | None


class _CachedInstance(NamedTuple):
    made_of: frozenset[tuple[str, str]]  # its devices' UUIDs and profiles
    geometry: _Geometry
    gpm: Gpm


class Mig:
    def __init__(self, card: Card) -> None:
        self._card = card
        self._known: dict[int, _CachedInstance] = {}
        self.devices: list[Card] = []  # as of the last read

    def read(self) -> tuple[MigInstance, ...]:
        found = self._list()
        self.devices = [card for members in found.values() for _, card in members]
        for gone in self._known.keys() - found.keys():
            self._known.pop(gone).gpm.restart()
        return tuple(self._instance(gpu_instance, found[gpu_instance]) for gpu_instance in sorted(found))

    def close(self) -> None:
        self.devices = []
        while self._known:
            self._known.popitem()[1].gpm.restart()

    def _list(self) -> dict[int, list[tuple[ComputeInstance, Card]]]:
        parent = self._card
        found: dict[int, list[tuple[ComputeInstance, Card]]] = {}
        for index in range(min(parent.get("mig_instances", ("MaxMigDeviceCount",)) or 0, _MOST_DEVICES)):
            card = Card(parent.gateway, f"{parent.device}/{index}")
            failure = card.gateway.ask("Handle", card.device)
            if isinstance(failure, NvmlFailure):
                if failure.error != NvmlCode.NOT_FOUND:  # a gap, with more devices after it
                    parent.note("mig_instances", reason_for(failure))
                continue
            answers = [
                card.get(None, (call,)) for call in ("UUID", "Name", "GpuInstanceId", "ComputeInstanceId")
            ]
            if None in answers:  # destroyed while it was being read
                parent.note("mig_instances", FAILED)
                continue
            uuid, name, gpu_instance, compute_instance = answers
            # The driver's own name: one worked out from the memory size is 1g.11gb for a 1g.12gb.
            device = ComputeInstance(uuid, index, compute_instance, profile=name.rpartition("MIG ")[2])
            found.setdefault(gpu_instance, []).append((device, card))
        return found

    def _instance(self, gpu_instance: int, members: list[tuple[ComputeInstance, Card]]) -> MigInstance:
        devices = tuple(device for device, _ in members)
        made_of = frozenset((device.uuid, device.profile) for device in devices)
        known = self._known.get(gpu_instance)
        if known is None or known.made_of != made_of:
            gpm = Gpm(self._card, gpu_instance)
            gpm.restart()
            known = _CachedInstance(made_of, self._geometry(gpu_instance, members), gpm)
        elif known.geometry.slices is None:
            known = known._replace(geometry=self._geometry(gpu_instance, members))
        self._known[gpu_instance] = known
        return MigInstance(
            gpu_instance=gpu_instance,
            profile=_COMPUTE_SLICES.sub("", devices[0].profile),
            devices=devices,
            slices=known.geometry.slices,
            multiprocessors=known.geometry.multiprocessors,
            placement_start=known.geometry.placement_start,
            memory=read_memory(members[0][1]),  # each compute instance reports the whole of it
            activity=known.gpm.read(),
        )

    def _geometry(self, gpu_instance: int, members: list[tuple[ComputeInstance, Card]]) -> _Geometry:
        attributes = [card.get(None, ("Attributes",)) for _, card in members]
        placement = self._card.get(None, ("GpuInstancePlacement", gpu_instance))
        start = placement["start"] if placement else None
        if not all(attributes):
            return _Geometry(None, None, start)
        multiprocessors = sum(each["multiprocessorCount"] for each in attributes)
        return _Geometry(number(attributes[0]["gpuInstanceSliceCount"]), multiprocessors, start)
