"""What a GPU says of its own memory, and whether it wants to be recovered."""

from collections.abc import Iterator

from .....collectors.readings.gpu import GpuSample
from ....topology.graph import GpuVertex
from ...engine.counter_windows import per_hour
from ..context import EvaluationContext, Observation, RuleResult, named
from ..recovery import needs_reset, recovery_sign
from .rule import Rule

_RISING = "gpu_memory_errors_rising"
_RECOVERY = "gpu_recovery_needed"
_FLAGS = ("gpu_remap_pending", "gpu_remap_failed", "gpu_sram_threshold", "gpu_spare_rows_low")


class GpuMemory(Rule):
    parts = ("gpus",)

    def look(self, moment: EvaluationContext, verdict: RuleResult) -> None:
        moment.hold_silent_gpus(verdict, _FLAGS)
        _hold_recovery(moment, verdict)
        for gpu, sample in moment.samples:
            for check, words in self._flags(sample):
                verdict.add(Observation(check, gpu.id, gpu.id, f"{named(gpu)} {words}"))
            if (action := sample.recovery_action) and needs_reset(action):
                verdict.add(recovery_sign(_RECOVERY, action, gpu.id, named(gpu), self.thresholds.settle))
            if "failed" in sample.unavailable.values():  # a flag that was not read is not a flag that is off
                verdict.cannot_tell(_unread(sample), gpu.id)
            if "gpus" in moment.fresh:
                self._corrected(moment, gpu, sample, verdict)

    def _flags(self, sample: GpuSample) -> Iterator[tuple[str, str]]:
        bad = sample.bad_memory
        if bad.remap_failed:
            yield "gpu_remap_failed", "has failed to remap a bad memory row"
        if bad.remap_pending or bad.retirement_pending:
            yield "gpu_remap_pending", "has bad memory that stays in use until it is reset"
        if sample.ecc.sram_threshold_exceeded:
            yield "gpu_sram_threshold", "has passed the threshold of uncorrectable SRAM errors"
        if bad.banks_by_spare_rows.get("none"):
            yield "gpu_spare_rows_low", "has a memory bank with no spare row left"
        elif bad.banks_by_spare_rows.get("low"):
            yield "gpu_spare_rows_low", "has a memory bank with one spare row left"
        elif sum(bad.retired_pages.values()) >= self.thresholds.retired_pages:
            yield "gpu_spare_rows_low", f"has retired {self.thresholds.retired_pages:g} memory pages or more"

    def _corrected(
        self, moment: EvaluationContext, gpu: GpuVertex, sample: GpuSample, verdict: RuleResult
    ) -> None:
        thresholds, counters = self.thresholds, self.meters[gpu.uuid]
        if "correctable" not in counters.read(sample.ecc.volatile, moment.now):
            return
        limit = per_hour(thresholds.corrected_errors_per_hour)
        high = counters.exceeds("correctable", limit)
        if counters.grows("correctable", thresholds, (_RISING, gpu.id) in moment.standing) or high:
            how = f"at {limit.words} or more" if high else "at a growing rate"
            summary = f"{named(gpu)} corrects memory errors {how}"
            verdict.add(Observation(_RISING, gpu.id, gpu.id, summary, linger=thresholds.trend_window))


def _unread(sample: GpuSample) -> Iterator[str]:
    bad = sample.bad_memory
    answers = (
        bad.retirement_pending if bad.remap_pending is None else bad.remap_pending,
        bad.remap_failed,
        sample.ecc.sram_threshold_exceeded,
        bad.banks_by_spare_rows or bad.retired_pages or None,
    )
    return (check for check, answer in zip(_FLAGS, answers, strict=True) if answer is None)


def _hold_recovery(moment: EvaluationContext, verdict: RuleResult) -> None:
    """Where NVML cannot be asked, a request for a reset stands until the log withdraws it."""
    if moment.has_none("gpus"):
        return
    read = {
        gpu.id
        for gpu, sample in moment.samples
        if sample.recovery_action or "failed" not in sample.unavailable.values()
    }
    withdrawn = set(_withdrawn(moment))
    if not moment.samples and not withdrawn:
        verdict.cannot_tell((_RECOVERY,))
        return
    for name in {gpu.id for gpu in moment.graph.gpus} - read - withdrawn:
        verdict.cannot_tell((_RECOVERY,), name)


def _withdrawn(moment: EvaluationContext) -> Iterator[str]:
    for event in (tally.last for tally in moment.readings.events.tallies):
        gpu = moment.index.at.get(event.device)
        if gpu and event.recovery and not needs_reset(event.recovery.after):
            standing = moment.standing.get((_RECOVERY, gpu.id))
            if standing and (event.time is None or round(event.time, 3) >= standing.since):
                yield gpu.id
