"""Logged events that keep firing until there is evidence that they were dealt with."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from ....collectors.readings.events import EventKind, Events, EventTally, Subcode
from ....collectors.readings.gpu import Gpu, GpuSample, GpuState, NvLinkState
from ....collectors.readings.node import CollectorState
from ..thresholds import Thresholds
from .context import EvaluationContext
from .events import (
    ADAPTER_FAILURES,
    ECC,
    RECOVERY,
    check_of,
    classify,
    functions_of_card,
    needs_its_line,
    override,
)
from .recovery import needs_no_reset, needs_reset
from .repeated_xids import RepeatedXids
from .stored import Latch, LatchKey, Stored
from .xids import RECOVERY_XID, XidClass

_Part = tuple[Subcode, bool | None] | None  # of a tally: a subcode and whether it is fatal, or the whole
_MOST_LATCHES = 512
_LOG_DRIFT = 1e-4  # the kernel log's clock is not steered by NTP
_LOG_SLACK = 2.0
_SAME_INCIDENT = 60.0
# States of a GPU. A latch remembers those that it has seen, because their end is evidence.
_SILENT, _RECOVERY, _REMAP, _UNLINKED = "silent", "recovery", "remap", "unlinked"
_REMAP_XIDS = ("63", "64")
_ADAPTER_RECOVERIES = ("recovered", "firmware_started")
_FIRMWARE_TROUBLE = (*ADAPTER_FAILURES, "health_compromised", "command_timeout")


class Latches:
    def __init__(self, thresholds: Thresholds, stored: Stored) -> None:
        self._thresholds = thresholds
        self._latches: dict[LatchKey, Latch] = {}
        for latch in stored.latches:
            kind = override(latch.kind, latch.code, thresholds)
            if kind is not XidClass.IGNORE:
                critical = latch.critical if kind is None else kind is XidClass.CRITICAL
                self._latches[latch.key] = replace(latch, critical=critical)
        self.resolved_until = stored.resolved_until
        self._resolved_earlier = stored.resolved_until  # by an earlier run, whose log this one reads again
        self._events: Events | None = None
        self._tallies: dict[LatchKey, EventTally] = {}
        self._counted: dict[tuple[LatchKey, _Part], tuple[int, int]] = {}
        self._recovered_at: dict[
            LatchKey, float
        ] = {}  # monotonic, for adapters whose ports have yet to follow
        self._last: dict[LatchKey, float] = {}  # monotonic time of each latch's latest event
        self._highest: dict[LatchKey, dict[str, float]] = {}
        self._samples: dict[str, GpuSample] = {}  # by address, from the reading before
        self._uncorrectable: dict[str, tuple[str, int]] = {}
        self._repeats = RepeatedXids(thresholds)

    @property
    def all(self) -> tuple[Latch, ...]:
        return tuple(self._latches.values())

    @property
    def standing(self) -> list[Latch]:
        return [each for each in self._latches.values() if not each.accepted]

    def reboot(self) -> None:
        self.resolved_until = self._resolved_earlier = {}
        for latch in self.all:
            self._drop(latch)
        self._samples.clear()
        self._uncorrectable.clear()

    def shift(self, seconds: float) -> None:
        self._latches = {
            key: replace(each, since=each.since + seconds) for key, each in self._latches.items()
        }

    def forget(self, serial: str) -> None:
        self._repeats.forget(serial)

    def accept(self, latch: Latch, uptime: float | None) -> None:
        """It stays, so that this can be undone. Another such event raises it anew."""
        self._latches[latch.key] = replace(latch, accepted=True)
        self._resolve(latch, uptime)

    def undo(self, keys: Iterable[LatchKey]) -> None:
        for key in self._latches.keys() & keys:
            self._latches[key] = replace(self._latches[key], accepted=False)

    def _dismiss(self, latch: Latch, uptime: float | None) -> None:
        self._drop(latch)
        self._resolve(latch, uptime)

    def _resolve(self, latch: Latch, uptime: float | None) -> None:
        self._repeats.forget(latch.serial)
        self.resolved_until = self.resolved_until | {latch.address: uptime or 0.0}

    def update(self, context: EvaluationContext) -> None:
        gpus = {gpu.identity.pci_address: gpu for _, gpu in context.gpus}
        # Evidence first: what it clears came before it, and an event in this evaluation may have come after.
        for latch in self.all:
            self._review(latch, gpus.get(latch.address), context)
        if context.readings.events is not self._events:
            self._read_events(context, gpus)
        for latch in self.all:
            self._review_log(latch, context)
        if "gpus" in context.fresh:
            self._read_memory_errors(context, gpus)
            self._samples = {address: gpu.sample for address, gpu in gpus.items() if gpu.sample}

    def _read_events(self, context: EvaluationContext, gpus: dict[str, Gpu]) -> None:
        self._events = events = context.readings.events
        self._tallies = {(t.last.kind.value, t.last.code, t.last.device): t for t in events.tallies}
        before, self._counted = self._counted, {}
        for key, whole in self._tallies.items():
            parts: dict[_Part, EventTally] = {
                (each.last.subcode, each.last.fatal): each for each in whole.by_subcode if each.last.subcode
            }
            for part, tally in (*parts.items(), (None, whole)):
                counts = (tally.count, tally.fatal_count)
                count, fatal_count = before.get((key, part), (0, 0))
                if counts != (count, fatal_count) and (part or not whole.last.subcode):
                    if self._awaits_kernel(tally, context):
                        self._events, counts = None, (count, fatal_count)
                    else:
                        self._take(key, tally, tally.fatal_count > fatal_count, gpus.get(key[2]), context)
                self._counted[key, part] = counts

    def _awaits_kernel(self, tally: EventTally, context: EvaluationContext) -> bool:
        event, log = tally.last, context.statuses.get("kernel_log")
        return (
            needs_its_line(event)
            and event.source != "kernel"
            and log is not None
            and log.state is CollectorState.OK
            and 0 <= context.wall - (event.time or 0) < self._thresholds.settle
        )

    def _take(
        self, key: LatchKey, tally: EventTally, fatal: bool, gpu: Gpu | None, context: EvaluationContext
    ) -> None:
        event = tally.last
        kind = classify(event, fatal, self._thresholds)
        by_default = kind is XidClass.IGNORE and not override(event.kind, event.code, self._thresholds)
        if by_default and event.recovery and (action := event.recovery.after) != "none":
            key = (RECOVERY, action, event.device)
            kind = XidClass.CRITICAL if needs_reset(action) else XidClass.WARNING
        elif by_default and gpu and self._repeats.blames_gpu(event, gpu.identity.uuid, context):
            kind = XidClass.WARNING
        time = (tally.last_fatal_time if fatal else None) or event.time
        age = max(context.wall - time, 0) if time else 0
        uptime = context.uptime - age if time and context.uptime is not None else None
        if kind is XidClass.IGNORE or self._is_over(event.device, uptime, event.source, context):
            return
        critical = kind is XidClass.CRITICAL
        if not critical and age >= self._thresholds.event_quiet:
            return
        # A tally that was never dealt with has stood since its first event.
        whole = event.device not in self.resolved_until and critical and not fatal and not event.recovery
        whole = whole and event.kind is not EventKind.MLX5  # an adapter may have recovered in between
        first = tally.first_time if whole and tally.first_time else time
        # The boot time is rounded down to the second, and no driver logs in a boot's first one.
        this_boot = first and (context.uptime is None or context.wall - first <= context.uptime - 1)
        since = first if this_boot else time
        self._raise(key, critical, since or context.wall, uptime, gpu, context)
        self._last[key] = context.now - age
        if age > self._thresholds.quiet and self._recovery_was_logged(event.device, time, context):
            self._note(key, _RECOVERY)
            if latch := self._latches.get(key):
                self._review(latch, gpu, context)

    def _is_over(self, address: str, uptime: float | None, source: str, context: EvaluationContext) -> bool:
        if source != "kernel":
            return False  # only the log has a past
        if uptime is None:
            return address in self._resolved_earlier
        slack = _LOG_SLACK + _LOG_DRIFT * (context.uptime or 0)
        earlier = self._resolved_earlier.get(address)
        return uptime < self.resolved_until.get(address, 0) - slack or (
            earlier is not None and uptime <= earlier + slack
        )

    def _recovery_was_logged(self, address: str, time: float | None, context: EvaluationContext) -> bool:
        tally = self._tallies.get((EventKind.XID, str(RECOVERY_XID), address))
        if tally is None or (tally.last.time or 0) < (time or 0) - _SAME_INCIDENT:
            return False
        change = tally.last.recovery
        return change is None or needs_reset(change.before) or needs_reset(change.after)

    def _review_log(self, latch: Latch, context: EvaluationContext) -> None:
        """End what a later line has ended."""
        if latch.kind == EventKind.NVLINK:
            # The line names no GPU. Beside a GPU's fatal error, it is that error's consequence.
            if any(each.critical and each.kind in (EventKind.XID, RECOVERY) for each in self.standing):
                self._dismiss(latch, context.uptime)
        elif latch.kind == EventKind.MLX5 and latch.code in _FIRMWARE_TROUBLE:
            tallies = (self._tallies.get((latch.kind, code, latch.address)) for code in _ADAPTER_RECOVERIES)
            if not any(later and self._came_after(later, latch) for later in tallies):
                self._recovered_at.pop(latch.key, None)
            elif not self._awaits_ports(latch, context):
                self._drop(latch)
        elif latch.kind in (EventKind.XID, RECOVERY):
            later = self._tallies.get((EventKind.XID, str(RECOVERY_XID), latch.address))
            if later is None or (change := later.last.recovery) is None:
                return
            if latch.kind == RECOVERY:
                if change.after != latch.code:
                    self._drop(latch)
            elif needs_reset(change.before) and change.after == "none" and self._came_after(later, latch):
                self._drop(latch)

    def _came_after(self, later: EventTally, latch: Latch) -> bool:
        if own := self._tallies.get(latch.key):
            return later.sequence > own.sequence
        return (later.last.time or 0) >= latch.since  # it is from an earlier run

    def _awaits_ports(self, latch: Latch, context: EvaluationContext) -> bool:
        """A port comes back after its firmware, and must not be a page of its own meanwhile."""
        since = self._recovered_at.setdefault(latch.key, context.now)
        if context.now - since >= self._thresholds.training + self._thresholds.port_recovery:
            return False
        functions = {each.id for each in functions_of_card(latch.address, context)}
        checks = {each.check for each in context.active.values() if each.device in functions}
        return (
            latch.critical and "adapter_failed" in checks and bool(checks & {"port_down", "adapter_missing"})
        )

    def _read_memory_errors(self, context: EvaluationContext, gpus: dict[str, Gpu]) -> None:
        for address, gpu in gpus.items():
            if not gpu.sample or (count := gpu.sample.ecc.volatile.get("uncorrectable")) is None:
                continue
            uuid, before = self._uncorrectable.get(address, (None, 0))
            self._uncorrectable[address] = (gpu.identity.uuid, count)
            if uuid == gpu.identity.uuid:
                new = count > before
            else:  # counted before we looked: a fault, unless the driver or the operator says otherwise
                no_reset = needs_no_reset(gpu.sample.recovery_action)
                new = count > 0 and not no_reset and address not in self.resolved_until
            if new:
                self._raise((ECC, "", address), True, context.wall, context.uptime, gpu, context)

    def _raise(
        self,
        key: LatchKey,
        critical: bool,
        since: float,
        uptime: float | None,
        gpu: Gpu | None,
        context: EvaluationContext,
    ) -> None:
        kind, code, address = key
        latch = self._latches.get(key)
        if latch and latch.accepted:
            self._drop(latch)
        elif latch and (latch.critical or not critical):
            if gpu and gpu.state is GpuState.RELEASED:  # it may have come after the reset
                self._latches[key] = replace(latch, counters={}, seen=())
                self._highest.pop(key, None)
            return
        if len(self._latches) >= _MOST_LATCHES:
            self._drop(min(self.all, key=lambda each: (each.critical, each.since)))
        sample = (gpu and gpu.sample) or self._samples.get(address)
        vertex = context.index.at.get(address)
        self._latches[key] = Latch(
            kind=kind,
            code=code,
            address=address,
            critical=critical,
            since=since,
            uptime=uptime,
            serial=context.serial_of(vertex.id) if vertex else None,
            counters=_volatile(sample) if sample else {},
        )
        for state in _states(gpu):
            self._note(key, state)

    def _review(self, latch: Latch, gpu: Gpu | None, context: EvaluationContext) -> None:
        key = latch.key
        if key not in self._last:
            age = 0 if latch.uptime is None or context.uptime is None else context.uptime - latch.uptime
            self._last[key] = context.now - age
        vertex = context.index.at.get(latch.address)
        serial = context.serial_of(vertex.id) if vertex else None
        replaced = latch.serial and serial and serial != latch.serial
        if replaced or (gpu and gpu.sample and self._has_recovered(latch, gpu.sample, context)):
            self._dismiss(latch, context.uptime)
        elif not latch.critical and context.now - self._last[key] >= self._thresholds.event_quiet:
            self._drop(latch)
        else:
            if gpu and gpu.sample and not latch.counters and (counters := _volatile(gpu.sample)):
                self._latches[key] = replace(latch, counters=counters)
            if vertex and not gpu and context.samples:  # the driver answers, and does not know it
                self._note(key, _SILENT)
            for state in _states(gpu):
                self._note(key, state)

    def _has_recovered(self, latch: Latch, sample: GpuSample, context: EvaluationContext) -> bool:
        counters, highest = _volatile(sample), self._highest.get(latch.key, latch.counters)
        self._highest[latch.key] = highest | counters
        if any(value < highest.get(name, 0) for name, value in counters.items()):
            return True
        if "gpus" not in context.fresh or needs_reset(sample.recovery_action):
            return False
        no_reset = needs_no_reset(sample.recovery_action)
        if latch.kind == RECOVERY:  # a sample that began before the line was logged proves nothing
            settled = context.now - self._last[latch.key] >= self._thresholds.settle
            return no_reset and settled and sample.recovery_action != latch.code
        if _RECOVERY in latch.seen:
            return no_reset
        check, ended = check_of(latch), set(latch.seen).difference(_states_of(sample))
        if latch.kind == EventKind.XID and latch.code in _REMAP_XIDS:
            return _REMAP in ended and sample.bad_memory.remap_pending is not None
        if check == "nvlink_down":  # a link that has failed trains again only in a reset
            return _UNLINKED in ended and bool(sample.nvlinks)
        # Firmware that timed out may answer again without being healthy, so the driver must confirm it.
        return _SILENT in ended and (check == "gpu_lost" or (check == "gpu_hung" and no_reset))

    def _note(self, key: LatchKey, state: str) -> None:
        if (latch := self._latches.get(key)) and state not in latch.seen:
            self._latches[key] = replace(latch, seen=(*latch.seen, state))

    def _drop(self, latch: Latch) -> None:
        for each in (self._latches, self._last, self._highest, self._recovered_at):
            each.pop(latch.key, None)


def _states(gpu: Gpu | None) -> Iterator[str]:
    if gpu and gpu.state in (GpuState.LOST, GpuState.HUNG):
        yield _SILENT
    if gpu and gpu.sample:
        yield from _states_of(gpu.sample)


def _states_of(sample: GpuSample) -> Iterator[str]:
    if needs_reset(sample.recovery_action):
        yield _RECOVERY
    if sample.bad_memory.remap_pending or sample.bad_memory.remap_failed:
        yield _REMAP
    if any(link.state is NvLinkState.DOWN for link in sample.nvlinks):
        yield _UNLINKED


def _volatile(sample: GpuSample) -> dict[str, float]:
    """Counters that restart when the GPU is reset or the driver is loaded again."""
    if sample.energy is not None:
        return {"energy": sample.energy}
    return dict(sample.ecc.volatile)  # second best, since `nvidia-smi --reset-ecc-errors` clears them too
