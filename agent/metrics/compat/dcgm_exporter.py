"""dcgm-exporter's series, built from rows of counters."""

from collections.abc import Iterator
from typing import Any

from ....collectors.readings.dcgm import EntityKind
from ...settings.compat import Compat
from ...snapshot import Snapshot
from ..model import Labels, Metric, Scope
from . import unserved, values
from .computed import XID_GAUGE, computed
from .counters import LABEL, Counter
from .devices import ExportedDevice, NvLinkRates, bus_id, devices
from .entities import ENTITY_LABELS, entities
from .names import meanings
from .requested_rows import LabelStyle, requested
from .workload_labels import WorkloadLabels, label_names

_PER_POD = (values.GPU_UTILIZATION, values.MEMORY_USED)
_CONTROLS = dict.fromkeys(set(range(32)) - set(b"\t\n"))  # a NUL can end a scraper's parsing
_LINKS = (EntityKind.GPU_LINK, EntityKind.SWITCH_LINK)


def metrics(settings: Compat) -> list[Metric]:
    styles = {}
    for counter, style in requested(settings).items():
        if reason := unserved.why_unservable(counter):
            unserved.report(counter, f"is not served: {reason}")
        else:
            styles[counter] = style
    scopes = _Scopes(settings, unserved.UnservedRows(styles))
    return [_metric(row, style, scopes, settings) for row, style in styles.items() if row.type != LABEL]


def dcgm_fields(settings: Compat) -> tuple[int, ...]:
    """The ids in the counters file that NVML may not supply."""
    rows = [row for row in requested(settings) if row.name in meanings() and not unserved.why_unservable(row)]
    ids = {meanings()[row.name].field.id for row in rows}
    return tuple(sorted(id for id in ids if id not in values.READERS or id in values.NVLINK_ERRORS))


def _metric(counter: Counter, style: LabelStyle, scopes: "_Scopes", settings: Compat) -> Metric:
    meaning = meanings().get(counter.name)
    number = meaning.field.id if meaning else None
    scope = scopes.get(_entity_kind(counter), style, number in _PER_POD)
    if counter.type not in ("gauge", "counter"):
        unserved.report(counter, f"is served as a gauge: one value cannot make a {counter.type}")
    declare = scope.counter if counter.type == "counter" else scope.gauge
    help = counter.help.translate(_CONTROLS) or f"{counter.name} of the counters file."
    if meaning and number != values.XID:
        return declare(counter.name, help, values.getter(meaning))
    keyed = XID_GAUGE if meaning else computed(counter.name, settings)
    return declare(counter.name, help, keyed.get, keyed.by)


def _entity_kind(counter: Counter) -> EntityKind | None:
    """None for a row that describes GPUs and their instances."""
    meaning = meanings().get(counter.name)
    return meaning.field.level if meaning and meaning.field.level in ENTITY_LABELS else None


class _Scopes:
    """One scope for each set of labels, all over one view of the snapshot."""

    def __init__(self, settings: Compat, unserved_rows: unserved.UnservedRows) -> None:
        self._settings = settings
        self._unserved = unserved_rows
        self._rates = NvLinkRates()
        self._scopes: dict[tuple[EntityKind | None, LabelStyle, bool], Scope[Any]] = {}
        self._seen: tuple[Snapshot, list[ExportedDevice], WorkloadLabels] | None = None

    def get(self, kind: EntityKind | None, style: LabelStyle, per_pod: bool) -> Scope[Any]:
        key = kind, style, per_pod and "vgpu" in self._settings.compat_workload_labels
        if key not in self._scopes:
            self._scopes[key] = self._scope(*key)
        return self._scopes[key]

    def _scope(self, kind: EntityKind | None, style: LabelStyle, per_pod: bool) -> Scope[Any]:
        settings = self._settings
        label_rows = [
            row for row in style.label_rows if not unserved.why_unservable(row) and _entity_kind(row) is kind
        ]
        getters = [values.label_getter(meanings()[row.name]) for row in label_rows]
        # Links had the lower-case label before GPUs did.
        hosts = ("hostname",) if kind in _LINKS and not settings.compat_host_label else style.host_labels

        def rows(snapshot: Snapshot) -> Iterator[tuple[Labels, Any]]:
            found, workloads = self._view(snapshot)
            host = (snapshot.host,) * len(hosts)
            named = entities(kind, snapshot) if kind else self._device_rows(found, workloads, per_pod)
            for labels, row in named:
                yield (*labels, *host, *[get(row) for get in getters]), row

        own = ENTITY_LABELS[kind].labels if kind else self._device_labels()
        return Scope((*own, *hosts, *(row.name for row in label_rows)), rows, prefix="")

    def _view(self, snapshot: Snapshot) -> tuple[list[ExportedDevice], WorkloadLabels]:
        if self._seen is None or self._seen[0] is not snapshot:
            found = list(devices(snapshot, self._settings.compat_devices, self._rates.update(snapshot)))
            self._seen = snapshot, found, WorkloadLabels(snapshot, self._settings.compat_workload_labels)
            self._unserved.observe(snapshot, found)
        return self._seen[1:]

    def _device_labels(self) -> Labels:
        uuid = "uuid" if self._settings.compat_old_labels else "UUID"
        own = ("gpu", uuid, "pci_bus_id", "device", "modelName", "GPU_I_PROFILE", "GPU_I_ID")
        return own + label_names(self._settings)

    def _device_rows(
        self, found: list[ExportedDevice], workloads: WorkloadLabels, per_pod: bool
    ) -> Iterator[tuple[Labels, ExportedDevice]]:
        for device in found:
            identity, instance = device.identity, device.instance
            own = (
                str(identity.index),
                identity.uuid,
                bus_id(identity),
                f"nvidia{identity.index}",  # the index, though /dev has the minor number
                "-".join(identity.name.split()) if self._settings.compat_dashed_model else identity.name,
                *((instance.profile, str(instance.gpu_instance)) if instance else ("", "")),
            )
            for labels, row in workloads.series(device, per_pod):
                yield own + labels, row
