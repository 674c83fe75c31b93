"""libdcgm's calls as Python methods. Any of them can block for a minute, so only the worker makes them."""

import contextlib
import ctypes
import itertools
import os
from collections.abc import Iterator, Sequence
from ctypes import byref, sizeof
from typing import Any, NamedTuple, TypeVar

from ..common.errors import CollectorError
from ..gpu.values import release_of
from ..readings.dcgm import SwitchBackend
from . import abi, values
from .abi import EntityGroup, Pair
from .address import EngineAddress
from .library import DcgmLibrary, MismatchError, RefusedError, version_in

Item = TypeVar("Item")

_VALUES_AT_ONCE = 512  # each takes 4 KiB
_MOST_LISTED = 1024  # CPU cores are the longest list


class MigEntity(NamedTuple):
    pair: Pair
    parent: Pair
    gpu_instance: int  # these two are NVML's ids
    compute_instance: int
    profile: int
    slices: int


class LinkStates(NamedTuple):
    """By DCGM's id of the device, each link's state."""

    gpus: dict[int, list[int]]
    switches: dict[int, list[int]]


def chunks(items: Sequence[Item], size: int) -> list[tuple[Item, ...]]:
    return [tuple(items[start : start + size]) for start in range(0, len(items), size)]


class EngineConnection:
    """The engine forgets a connection's groups and watches when it ends, however that happens."""

    def __init__(self, library: DcgmLibrary, address: EngineAddress, timeout: float) -> None:
        self._library, self._address = library, address
        handle = abi.Handle()
        if address.embedded:
            library.call("dcgmStartEmbedded", abi.AUTOMATIC_MODE, byref(handle))
        else:
            wait = max(int(timeout * 1000), 1)  # 0 would mean the library's own 5 s
            parameters = abi.ConnectParameters(persist=0, timeout_ms=wait, unix_socket=address.unix)
            library.call("dcgmConnect_v2", os.fsencode(address.target), byref(parameters), byref(handle))
        self._handle = handle.value
        try:
            self._call("dcgmHostengineVersionInfo", byref(info := abi.VersionInfo()))
            self.version = version_in(info) or library.version
            self.release = release_of(self.version)
            if self.release[0] != library.major:
                raise MismatchError(library.version, self.version)
        except CollectorError:
            self.close()
            raise
        # A field group's name must be unique in the engine, which may still hold a dead connection's.
        prefix = f"railwatch-{os.urandom(4).hex()}"
        self._names = (f"{prefix}-{serial}".encode() for serial in itertools.count())
        self._buffer = (ctypes.c_ubyte * (sizeof(abi.LatestValue) * _VALUES_AT_ONCE))()
        self._hierarchy = abi.MigHierarchy()
        self._links = abi.LINK_STATUS[library.major]()
        self._health = abi.HEALTH[library.major]()

    def close(self) -> None:
        with contextlib.suppress(CollectorError):
            self._call("dcgmStopEmbedded" if self._address.embedded else "dcgmDisconnect")

    def entities(self, entity_group: EntityGroup, *, working: bool = False) -> list[Pair]:
        ids, count = (ctypes.c_uint * _MOST_LISTED)(), ctypes.c_int(_MOST_LISTED)
        self._call("dcgmGetEntityGroupEntities", entity_group, ids, byref(count), working)
        return [(entity_group, number) for number in ids[: count.value]]

    def mig_entities(self) -> tuple[MigEntity, ...]:
        hierarchy = self._fill("dcgmGetGpuInstanceHierarchy", self._hierarchy)
        return tuple(
            MigEntity(
                (entry.entity.entity_group, entry.entity.id),
                (entry.parent.entity_group, entry.parent.id),
                entry.info.gpu_instance,
                entry.info.compute_instance,
                entry.info.profile,
                entry.info.slices,
            )
            for entry in hierarchy.entries[: hierarchy.count]
        )

    def link_states(self) -> LinkStates:
        status = self._fill("dcgmGetNvLinkLinkStatus", self._links)
        return LinkStates(
            {gpu.id: gpu.states[:] for gpu in status.gpus[: status.gpu_count]},
            {switch.id: switch.states[:] for switch in status.switches[: status.switch_count]},
        )

    def switch_backend(self) -> SwitchBackend | None:
        """The library through which the engine reads NVSwitches; None if it will not say."""
        if self.release < (4,):
            return SwitchBackend.NSCQ
        name = ctypes.create_string_buffer(64)
        try:
            self._call("dcgmNvswitchGetBackend", byref(ctypes.c_bool()), name, len(name))
            return SwitchBackend(name.value.decode())
        except (RefusedError, ValueError):
            return None

    def create_group(self) -> int:
        self._call("dcgmGroupCreate", abi.EMPTY_GROUP, next(self._names), byref(group := abi.Handle()))
        return group.value

    def add_to_group(self, group: int, entity: Pair) -> None:
        self._call("dcgmGroupAddEntity", group, *entity)

    def destroy_group(self, group: int) -> None:
        self._undo("dcgmGroupDestroy", group)

    def create_field_group(self, fields: Sequence[int]) -> int:
        ids = (ctypes.c_ushort * len(fields))(*fields)
        self._call("dcgmFieldGroupCreate", len(fields), ids, next(self._names), byref(group := abi.Handle()))
        return group.value

    def destroy_field_group(self, field_group: int) -> None:
        self._undo("dcgmFieldGroupDestroy", field_group)

    def watch(self, group: int, field_group: int, period: float, keep: float) -> None:
        self._call("dcgmWatchFields", group, field_group, int(period * 1e6), keep, 0)

    def unwatch(self, group: int, field_group: int) -> None:
        self._undo("dcgmUnwatchFields", group, field_group)

    def latest(self, entities: Sequence[Pair], fields: Sequence[int]) -> Iterator[tuple[Pair, int, int, Any]]:
        """What the engine has cached, however old: see `values.decode`."""
        for some_fields in chunks(fields, abi.MOST_FIELDS):
            ids = (ctypes.c_ushort * len(some_fields))(*some_fields)
            for some in chunks(entities, min(abi.MOST_ENTITIES, _VALUES_AT_ONCE // len(ids))):
                pairs = (abi.EntityPair * len(some))(*itertools.starmap(abi.EntityPair, some))
                self._call("dcgmEntitiesGetLatestValues", pairs, len(some), ids, len(ids), 0, self._buffer)
                size = len(some) * len(ids) * sizeof(abi.LatestValue)
                yield from values.decode(memoryview(self._buffer)[:size])

    def history(self, group: int, field_group: int, since: int, most: int) -> list[tuple[Pair, int, int]]:
        """The entity, time and value of an integer field's samples."""
        found: list[tuple[Pair, int, int]] = []

        def take(entity_group: int, number: int, samples: Any, count: int, _: object) -> bool:
            for sample in samples[:count]:
                if not sample.status and sample.value.integer < abi.BLANK_INT32:
                    found.append(((entity_group, number), sample.time, sample.value.integer))
            return len(found) >= most  # true ends the listing

        until = ctypes.c_int64()
        self._call("dcgmGetValuesSince_v2", group, field_group, since, byref(until), abi.OnValues(take), None)
        return found

    def watch_health(self, group: int) -> None:
        self._call("dcgmHealthSet", group, abi.EVERY_HEALTH_SYSTEM)

    def incidents(self, group: int) -> list[abi.IncidentInfo]:
        """Good until the next call."""
        health = self._fill("dcgmHealthCheck", self._health, group)
        return list(health.incidents[: health.count])

    def _fill(self, name: str, answer: abi.Versioned, *arguments: int) -> Any:
        abi.Versioned.__init__(answer)  # the library may have cleared the version
        self._call(name, *arguments, byref(answer))
        return answer

    def _undo(self, name: str, *arguments: int) -> None:
        with contextlib.suppress(RefusedError):  # it went with a MIG instance, or an operator removed it
            self._call(name, *arguments)

    def _call(self, name: str, *arguments: Any) -> None:
        self._library.call(name, self._handle, *arguments)
