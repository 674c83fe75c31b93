"""GPUs that are held back by heat or power, or that stand out from the other GPUs in the node."""

from statistics import median
from typing import NamedTuple

from .....collectors.readings.gpu import CLOCK_EVENTS, GpuSample
from ....topology.graph import GpuVertex
from ...engine.observation import Evidence, Observation, Outcomes, Unknown, Value
from ..context import EvaluationContext, Rule

# By clock event. A power cap is not among them: it is usual under load.
_SLOWDOWNS = {
    "hw_thermal": ("gpu_thermal_slowdown", "is in hardware thermal slowdown"),
    "hw_power_brake": ("gpu_power_brake", "is throttled by the external power brake"),
    "hw_slowdown": ("gpu_hw_slowdown", "is in hardware slowdown for an unknown reason"),
    "sw_thermal": ("gpu_thermal_capped", "is throttled by the driver at its temperature limit"),
}
_SLOWDOWN_CHECKS = tuple(check for check, _ in _SLOWDOWNS.values())
_ANY_SLOWDOWN = sum(CLOCK_EVENTS[name] for name in _SLOWDOWNS)
_HARDWARE_REASONS = CLOCK_EVENTS["hw_thermal"] | CLOCK_EVENTS["hw_power_brake"]
_BUSY = 0.5
_SAME_LOAD = 0.15  # of utilisation, or of the power drawn
_FEWEST_PEERS = 2


class _Busy(NamedTuple):
    gpu: GpuVertex
    load: float
    events: int
    power: float | None
    temperature: float | None
    clock: float | None


def _slowdown(reason: str, words: str, sample: GpuSample) -> Evidence:
    clock, temperature = sample.clocks.get("sm"), sample.temperature
    if clock is None or temperature is None:
        return Evidence(reason, f"$device {words}")
    template = f"$device {words} (SM clock $megahertz MHz, temperature $celsius °C)"
    details: dict[str, Value] = {"megahertz": clock / 1e6, "celsius": temperature}
    return Evidence(reason, template, clock, None, "hertz", details, measured=True)


class GpuThrottling(Rule):
    parts = ("gpus",)

    def evaluate(self, context: EvaluationContext) -> Outcomes:
        yield from context.unread_gpus((*_SLOWDOWN_CHECKS, "gpu_hot", "gpu_slow"))
        busy = []
        for gpu, sample in context.samples:
            yield from self._slowdowns(context, gpu, sample)
            if (load := _load(sample)) >= _BUSY:
                clock, events = sample.clocks.get("sm"), sample.clock_events or 0
                busy.append(_Busy(gpu, load, events, sample.power, sample.temperature, clock))
            else:
                yield Unknown(("gpu_hot", "gpu_slow"), gpu.id)
        for each in busy:
            others = [other for other in busy if other is not each and other.gpu.model == each.gpu.model]
            yield from self._heat(each, others)
            yield from self._clock(each, others)

    def _slowdowns(self, context: EvaluationContext, gpu: GpuVertex, sample: GpuSample) -> Outcomes:
        thresholds, counters, events = self.thresholds, self.windows[gpu.uuid], sample.clock_events or 0
        increases = counters.read(sample.throttled_seconds, context.now) if "gpus" in context.fresh else {}
        if not events & _ANY_SLOWDOWN and increases.keys().isdisjoint(_SLOWDOWNS):
            return
        if events & _HARDWARE_REASONS:  # each of which sets the general bit too
            events &= ~CLOCK_EVENTS["hw_slowdown"]
        for name, (check, words) in _SLOWDOWNS.items():
            by_driver = name == "sw_thermal"
            seconds = thresholds.sustained / 2 if by_driver else thresholds.slowdown
            evidence = _slowdown(name, words, sample)
            observation = Observation(check, gpu.id, evidence, keep_firing_for=thresholds.quiet)
            # The mask is one instant; the time counter also adds up episodes between samples.
            if name in increases and counters.total(name, thresholds.sustained) >= seconds:
                yield observation
            elif events & CLOCK_EVENTS[name]:
                yield observation._replace(pending_for=seconds, noisy=by_driver)

    def _heat(self, one: _Busy, others: list[_Busy]) -> Outcomes:
        power = one.power or 0
        peers = sorted(
            other.temperature
            for other in others
            if other.temperature and other.power and abs(other.power - power) <= _SAME_LOAD * power
        )
        if one.temperature is None or len(peers) < _FEWEST_PEERS:
            yield Unknown(("gpu_hot",), one.gpu.id)
            return
        # In an air-cooled chassis the whole rear row is warmer, so the median would not do. Passing over
        # the hottest keeps two bad GPUs from hiding each other.
        usual = peers[-2 if len(peers) > 3 else -1]
        if one.temperature - usual >= self.thresholds.hotter_celsius:
            template = "$device is at $observed °C, while other GPUs at the same power are at $expected °C"
            evidence = Evidence(
                "hotter_than_siblings", template, one.temperature, usual, "celsius", measured=True
            )
            yield self._outlier("gpu_hot", one.gpu, evidence)

    def _clock(self, one: _Busy, others: list[_Busy]) -> Outcomes:
        # Heavier work meets the power cap at a lower clock, so capped GPUs are compared with each other.
        capped = CLOCK_EVENTS["power_cap"]
        peers = [
            other.clock
            for other in others
            if other.clock
            and abs(other.load - one.load) <= _SAME_LOAD
            and (other.events & capped or not one.events & capped)
        ]
        if one.clock is None or len(peers) < _FEWEST_PEERS:
            yield Unknown(("gpu_slow",), one.gpu.id)
        elif one.clock <= (usual := median(peers)) * (1 - self.thresholds.slower_share):
            template = "$device has a clock $percent% below that of the other equally busy GPUs in the node"
            details: dict[str, Value] = {"percent": round(100 * (1 - one.clock / usual))}
            evidence = Evidence(
                "slower_than_siblings", template, one.clock, usual, "hertz", details, measured=True
            )
            yield self._outlier("gpu_slow", one.gpu, evidence)

    def _outlier(self, check: str, gpu: GpuVertex, evidence: Evidence) -> Observation:
        sustained, quiet = self.thresholds.sustained, self.thresholds.quiet
        return Observation(check, gpu.id, evidence, pending_for=sustained, noisy=True, keep_firing_for=quiet)


def _load(sample: GpuSample) -> float:
    """A GPU in MIG mode reports no utilisation of its own."""
    return sample.utilization.get("gpu") or sample.activity.busy.get("graphics", 0)
