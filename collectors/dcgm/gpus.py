"""The GPUs and their MIG instances, as the engine sees them."""

import contextlib
import time
from collections.abc import Callable, Mapping, Sequence

from ..common.errors import CollectorError
from ..gpu.report import DriverReport, GpuReport, Versions
from ..gpu.values import release_of
from ..readings.dcgm import Entity, EntityKind
from ..readings.gpu import (
    UNSUPPORTED,
    ComputeInstance,
    DriverState,
    GpuIdentity,
    GpuState,
    MigInstance,
    NvLink,
)
from . import conversions
from .abi import DcgmCode, EntityGroup, Pair
from .connection import MigEntity
from .conversions import MEMORY, NAME, UTILIZATION, UUID, XID
from .extras import Extras
from .library import RefusedError
from .profiling import Profiling, why_missing
from .protocol import DcgmXid
from .values import NO_ROW, Gap, Row
from .watch import Groups, StaticWatch, Watch
from .xids import Place, Xids

# Every GPU has one of these, and the engine asks the driver for each every time.
_LIVENESS_FIELDS = (conversions.TEMPERATURE, conversions.POWER, conversions.SM_CLOCK, MEMORY[0])
_IDENTIFIERS = (UUID, conversions.BUS_ID, conversions.NVML_INDEX)
# Beside NVML too: they say who a GPU is, whether the engine reaches it, and whether its profiling has lapsed.
_ALWAYS_FIELDS = (*_IDENTIFIERS, *_LIVENESS_FIELDS, conversions.MIG_MODE, UTILIZATION, NAME)
_FIRST_WITH_GPM = (9,)  # compute capability

_Status = tuple[GpuState, str]
_OK = (GpuState.OK, "")
_LOST = (GpuState.LOST, "DCGM says that it is lost")
_BLANK = (GpuState.LOST, "DCGM gets no value from it")
# One thread samples every GPU, so old values may be no more than an engine that is slow.
_OLD = (GpuState.UNKNOWN, "DCGM's values for it have stopped")
_EMPTY = (GpuState.UNKNOWN, "DCGM has not sampled it yet")
_STATUS_BY_GAP = {Gap.LOST: _LOST, Gap.BLANK: _BLANK, Gap.OLD: _OLD, Gap.EMPTY: _EMPTY}
# When every GPU is like this, the trouble is the engine's or the driver's.
_DRIVER_STATUS = {
    _OLD: (DriverState.UNKNOWN, "the host engine has stopped sampling; it may be stuck in the driver"),
    _EMPTY: (DriverState.UNKNOWN, "the host engine has yet to take its first samples"),
    _BLANK: (
        DriverState.FAILED,
        "the host engine gets no value from the driver; after Xid 119 or 120 it must be restarted",
    ),
}


def _status_of(row: Row) -> _Status:
    if any(field in row.values for field in _LIVENESS_FIELDS):
        return _OK
    gaps = {row.gaps.get(field) for field in _LIVENESS_FIELDS}
    return next((status for gap, status in _STATUS_BY_GAP.items() if gap in gaps), _OK)


class GpuReader:
    """`poll`, then `report`: between them the caller learns whether it is safe to ask about links."""

    def __init__(
        self, groups: Groups, extras: Extras, period: float, on_xids: Callable[[Sequence[DcgmXid]], None]
    ) -> None:
        self._connection, self._extras, self._on_xids = groups.connection, extras, on_xids
        asked = (*extras.of(EntityKind.NODE), *extras.of(EntityKind.GPU))
        sampled = [id for id in (*conversions.SAMPLE_FIELDS, *asked) if id != XID]
        of_instances = [id for id in (NAME, *MEMORY, *extras.of(EntityKind.GPU_INSTANCE)) if id != XID]
        self._sampled, self._of_instances = sampled, of_instances
        self._beside_nvml = {*_ALWAYS_FIELDS, *asked}
        self._gpu_watch = Watch(groups, sampled, period)
        self._static = StaticWatch(groups, [id for id in conversions.STATIC_FIELDS if id not in sampled])
        self._instance_watch = Watch(groups, of_instances, period)
        self._device_watch = Watch(groups, [UUID], period)
        self._xids = Xids(groups, period)
        self.profiling = Profiling(groups, extras.of(EntityKind.GPU, profiling=True), period)
        self._skips_gpm = False
        self._identities: dict[Pair, GpuIdentity] = {}
        self._identified_by: dict[Pair, dict[int, object]] = {}
        self._versions = Versions()
        self._statuses: dict[Pair, _Status] = {}
        self._rows: dict[Pair, Row] = {}
        self._profiles: dict[Pair, Row] = {}
        self._parts: dict[Pair, list[MigEntity]] = {}  # by parent
        self._last_seen: dict[Pair, MigEntity] = {}
        self._reused_at: dict[Pair, float] = {}
        self.driver = (DriverState.OK, "")
        self.working: list[Pair] = []
        self.names: dict[Pair, Entity] = {}

    @property
    def why_no_profiling(self) -> str | None:
        rows = self._profiles.values()
        return None if any(row.values for row in rows) else why_missing(rows)

    def poll(self, now: float, nvml_lacks: frozenset[int] | None) -> None:
        self._choose_fields(nvml_lacks)
        skips_gpm = nvml_lacks is not None and not self._extras.of(EntityKind.GPU, profiling=True)
        if skips_gpm != self._skips_gpm:
            self._skips_gpm = skips_gpm
            self.profiling.stop(now)
        listed = self._list()
        self._gpu_watch.cover(self.working, now)
        if error := self._gpu_watch.error:
            raise CollectorError(f"the host engine will not watch the GPUs: {error}")
        self._rows = self._gpu_watch.read(self.working)
        static = self._static.read(self.working, now)
        self._statuses = {gpu: _status_of(self._rows[gpu]) if gpu in self._rows else _LOST for gpu in listed}
        for gpu, row in self._rows.items():
            self._rows[gpu] = self._identify(gpu, row, static.get(gpu, NO_ROW))
        statuses = {self._statuses[gpu] for gpu in self.working}
        if len(statuses) == 1 and (trouble := _DRIVER_STATUS.get(statuses.pop())):
            self.driver = trouble
            self._statuses |= dict.fromkeys(self.working, (GpuState.UNKNOWN, trouble[1]))
        self._poll_instances(now)

    def report(self, links_of: Callable[[Pair, GpuIdentity], tuple[NvLink, ...]]) -> DriverReport:
        reports = []
        for gpu, (state, detail) in self._statuses.items():
            identity, sample = self._identities.get(gpu), None
            if identity and state is GpuState.OK:
                profile = self._profiles.get(gpu)
                instances = [each for each in self._parts.get(gpu, ()) if self._value(each.pair, NAME)]
                reasons = {
                    "activity": why_missing([profile]) if profile else UNSUPPORTED,
                    "mig_activity": why_missing(self._profiles.get(each.pair, NO_ROW) for each in instances),
                }
                sample = conversions.sample(
                    self._rows[gpu],
                    conversions.activity((profile or NO_ROW).values),
                    links_of(gpu, identity),
                    tuple(map(self._instance, sorted(instances, key=lambda each: each.gpu_instance))),
                    {what: reason for what, reason in reasons.items() if reason},
                )
            reports.append(GpuReport(identity.index if identity else gpu[1], identity, state, detail, sample))
        stale = any(status in (_OLD, _EMPTY) for status in self._statuses.values())
        overdue = stale or self.driver[0] is DriverState.UNKNOWN
        return DriverReport(*self.driver, self._versions, tuple(reports), overdue=overdue)

    def _choose_fields(self, nvml_lacks: frozenset[int] | None) -> None:
        """A field that NVML has lacked once stays, so that a value which comes and goes restarts no watch."""
        self._beside_nvml.update(nvml_lacks or ())
        for watch, fields in ((self._gpu_watch, self._sampled), (self._instance_watch, self._of_instances)):
            watch.want(id for id in fields if nvml_lacks is None or id in self._beside_nvml)

    def _list(self) -> list[Pair]:
        self.driver, self.working = (DriverState.OK, ""), []
        try:
            self.working = self._connection.entities(EntityGroup.GPU, working=True)
            return self._connection.entities(EntityGroup.GPU)
        except RefusedError as error:
            if error.code != DcgmCode.NO_NVML:
                raise
            self.driver = (DriverState.NOT_LOADED, "the host engine could not load NVML")
            return []

    def _identify(self, gpu: Pair, row: Row, static: Row) -> Row:
        """Return the row with what is static added. A GPU that falls silent keeps its identity."""
        values = static.values | row.values
        before = self._identified_by.get(gpu, {})
        facts = before | {
            id: values[id] for id in (*conversions.STATIC_FIELDS, *_IDENTIFIERS) if id in values
        }
        if facts != before:
            self._identified_by[gpu] = facts
            self._versions = conversions.versions(facts)
            if UUID in facts:
                self._identities[gpu] = conversions.identity(gpu[1], facts)
        return Row(values, row.gaps)

    def _poll_instances(self, now: float) -> None:
        """Instances, profiling and Xids. DCGM has its own ids for instances, and reuses them."""
        layout: tuple[MigEntity, ...] = ()
        with contextlib.suppress(RefusedError):
            layout = self._connection.mig_entities()
        known = [gpu for gpu in self._statuses if gpu in self._identities]
        healthy = [gpu for gpu in known if self._statuses[gpu] == _OK]
        self._parts = {}
        for part in layout:
            self._parts.setdefault(part.parent, []).append(part)
            # The engine still has the last instance's values under this id.
            if self._last_seen.get(part.pair, part) != part:
                self._reused_at[part.pair] = time.time()
            self._last_seen[part.pair] = part
        places = self._name(known)
        instances = [part.pair for gpu in healthy for part in self._parts.get(gpu, ())]
        devices = [part.pair for instance in instances for part in self._parts.get(instance, ())]
        epoch = layout or None
        xids, xid_rows = self._xids.read(places, [*self.working, *instances, *devices], now, epoch)
        if xids:
            self._on_xids(xids)
        for watch, entities in ((self._instance_watch, instances), (self._device_watch, devices)):
            watch.cover(entities, now, epoch)
            self._rows |= watch.read(entities, self._reused_at)
        profiled = [entity for gpu in healthy for entity in self._to_profile(gpu)]
        loads = {entity: self._rows[entity].values.get(UTILIZATION) for entity in profiled}
        self._profiles = self.profiling.read(loads, now, epoch, self._reused_at)
        self._add_extras(healthy, instances, xid_rows)

    def _to_profile(self, gpu: Pair) -> list[Pair]:
        """From Hopper on the engine profiles through GPM, as the NVML collector does. Two GPM calls at once
        have crashed the driver, and the engine's cannot be made to wait for ours."""
        capability = self._identities[gpu].compute_capability
        if self._skips_gpm and (capability is None or release_of(capability) >= _FIRST_WITH_GPM):
            return []
        if gpu in self._parts:
            return [part.pair for part in self._parts[gpu]]
        return [] if self._value(gpu, conversions.MIG_MODE) else [gpu]

    def _value(self, entity: Pair, field: int) -> str | int | None:
        return self._rows.get(entity, NO_ROW).values.get(field)

    def _name(self, gpus: Sequence[Pair]) -> dict[Pair, Place]:
        self.names, places = {}, {}
        for gpu in gpus:
            uuid, address = self._identities[gpu].uuid, self._identities[gpu].pci_address
            self.names[gpu], places[gpu] = Entity(EntityKind.GPU, uuid), Place(address)
            for instance in self._parts.get(gpu, ()):
                self.names[instance.pair] = Entity(EntityKind.GPU_INSTANCE, uuid, instance.gpu_instance)
                places[instance.pair] = Place(address, instance.gpu_instance)
                for device in self._parts.get(instance.pair, ()):
                    places[device.pair] = Place(address, instance.gpu_instance, device.compute_instance)
        return places

    def _add_extras(self, gpus: list[Pair], instances: list[Pair], xids: Mapping[Pair, Row]) -> None:
        for entity in (*gpus, *instances):
            self._extras.add(self.names[entity], self._rows[entity])
            self._extras.add(self.names[entity], self._profiles.get(entity, NO_ROW))
        for entity, name in self.names.items():
            self._extras.add(name, xids.get(entity, NO_ROW))
        if gpus:  # the engine gives the node's fields for any entity
            self._extras.add(Entity(EntityKind.NODE), self._rows[gpus[0]])

    def _instance(self, instance: MigEntity) -> MigInstance:
        values = self._rows[instance.pair].values
        profile = values[NAME]
        return MigInstance(
            instance.gpu_instance,
            profile,
            devices=tuple(
                ComputeInstance(
                    str(uuid),
                    index,
                    device.compute_instance,
                    profile if device.slices == instance.slices else f"{device.slices}c.{profile}",
                )
                for index, device in self._devices_beside(instance)
                if device.parent == instance.pair and (uuid := self._value(device.pair, UUID))
            ),
            slices=instance.slices,
            memory=conversions.memory(values),
            activity=conversions.activity(self._profiles.get(instance.pair, NO_ROW).values, whole_gpu=False),
        )

    def _devices_beside(self, instance: MigEntity) -> list[tuple[int, MigEntity]]:
        """All compute instances of the instance's GPU, numbered."""
        siblings = self._parts[instance.parent]
        return list(enumerate(device for each in siblings for device in self._parts.get(each.pair, ())))
