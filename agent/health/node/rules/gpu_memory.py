"""What a GPU says of its own memory, and the recovery action that the driver asks for."""

from collections.abc import Iterator

from .....collectors.readings.gpu import FAILED, GpuSample
from ....topology.graph import GpuVertex
from ...engine.counter_windows import per_hour
from ...engine.observation import Evidence, Observation, Outcomes, Unknown
from ..context import EvaluationContext, Rule
from ..recovery import needs_reset, observe_recovery

_RISING = "gpu_memory_errors_rising"
_RECOVERY = "gpu_recovery_needed"
_FEW_SPARES = "gpu_spare_rows_low"
_FLAGS = ("gpu_remap_pending", "gpu_remap_failed", "gpu_sram_threshold", _FEW_SPARES)


class GpuMemory(Rule):
    parts = ("gpus",)

    def evaluate(self, context: EvaluationContext) -> Outcomes:
        yield from context.unread_gpus(_FLAGS)
        yield from _keep_recovery(context)
        for gpu, sample in context.samples:
            for check, evidence in self._flags(sample):
                yield Observation(check, gpu.id, evidence)
            if (action := sample.recovery_action) and needs_reset(action):
                yield observe_recovery(_RECOVERY, action, gpu.id, self.thresholds.settle)
            if FAILED in sample.unavailable.values():  # a flag that was not read is not a flag that is off
                yield Unknown(_unread(sample), gpu.id)
            if "gpus" in context.fresh:
                yield from self._corrected(context, gpu, sample)

    def _flags(self, sample: GpuSample) -> Iterator[tuple[str, Evidence]]:
        bad, most = sample.bad_memory, self.thresholds.retired_pages
        if bad.remap_failed:
            yield "gpu_remap_failed", Evidence("remap_failed", "$device has failed to remap a bad memory row")
        if bad.remap_pending or bad.retirement_pending:
            template = "$device has faulty memory that stays in use until the GPU is reset"
            yield "gpu_remap_pending", Evidence("remap_pending", template)
        if sample.ecc.sram_threshold_exceeded:
            template = "$device has exceeded NVIDIA's threshold for uncorrectable SRAM errors"
            yield "gpu_sram_threshold", Evidence("sram_threshold", template)
        if bad.banks_by_spare_rows.get("none"):
            yield _FEW_SPARES, Evidence("spare_rows", "$device has a memory bank with no spare row left", 0)
        elif bad.banks_by_spare_rows.get("low"):
            yield _FEW_SPARES, Evidence("spare_rows", "$device has a memory bank with one spare row left", 1)
        elif (retired := sum(bad.retired_pages.values())) >= most:
            template = "$device has retired $observed memory pages, against a limit of $expected"
            yield _FEW_SPARES, Evidence("retired_pages", template, retired, most, measured=True)

    def _corrected(self, context: EvaluationContext, gpu: GpuVertex, sample: GpuSample) -> Outcomes:
        thresholds, counters = self.thresholds, self.windows[gpu.uuid]
        if "correctable" not in counters.read(sample.ecc.volatile, context.now):
            return
        subject = "$device reports corrected ECC errors"
        high = counters.exceeds("correctable", per_hour(thresholds.corrected_errors_per_hour), subject)
        growing = counters.grows("correctable", thresholds, (_RISING, gpu.id) in context.active, subject)
        if evidence := high or growing:
            yield Observation(_RISING, gpu.id, evidence, keep_firing_for=thresholds.trend_window)


def _unread(sample: GpuSample) -> list[str]:
    bad = sample.bad_memory
    answers = (
        bad.retirement_pending if bad.remap_pending is None else bad.remap_pending,
        bad.remap_failed,
        sample.ecc.sram_threshold_exceeded,
        bad.banks_by_spare_rows or bad.retired_pages or None,
    )
    return [check for check, answer in zip(_FLAGS, answers, strict=True) if answer is None]


def _keep_recovery(context: EvaluationContext) -> Outcomes:
    """Where NVML cannot be asked, a request for a reset stands until the log withdraws it."""
    if context.has_none("gpus"):
        return
    read = {
        gpu.id
        for gpu, sample in context.samples
        if sample.recovery_action or FAILED not in sample.unavailable.values()
    }
    withdrawn = set(_withdrawn(context))
    if not context.samples and not withdrawn:
        yield Unknown((_RECOVERY,))
        return
    for name in {gpu.id for gpu in context.graph.gpus} - read - withdrawn:
        yield Unknown((_RECOVERY,), name)


def _withdrawn(context: EvaluationContext) -> Iterator[str]:
    for event in (tally.last for tally in context.readings.events.tallies):
        gpu = context.index.at.get(event.device)
        if gpu and event.recovery and not needs_reset(event.recovery.after):
            active = context.active.get((_RECOVERY, gpu.id))
            if active and (event.time is None or round(event.time, 3) >= active.since):
                yield gpu.id
