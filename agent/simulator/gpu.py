"""One GPU's sensors and counters, from its load and its faults."""

import math
from functools import cached_property, partial, reduce
from operator import or_
from typing import NamedTuple

from .aging import baseline_errors
from .faults import Condition
from .layout import GpuInstance
from .load import SPIN_POWER, GpuLoad
from .machines import MACHINES, REPARTITIONED
from .parts import MIG_PROFILES
from .seeded_random import SeededRandom
from .state import SimulationState
from .timeline import Conditions, Timeline

_NVLINK_USE = 0.3  # of a link's rate, at full load
_CAPPED_CLOCK = 0.92
_IDLE = 0x1
_CLOCK_EVENTS = {
    Condition.POWER_CAP: 0x4,
    Condition.HW_SLOWDOWN: 0x8,
    Condition.SYNC_BOOST: 0x10,
    Condition.SW_THERMAL: 0x20,
    Condition.HW_THERMAL: 0x48,
    Condition.POWER_BRAKE: 0x88,
}


class SimulatedMigDevice(NamedTuple):
    index_in_gpu: int
    instance: GpuInstance
    compute_instance: int
    slices: int
    uuid: str

    @property
    def profile(self) -> str:
        whole = self.instance.profile
        return f"{self.slices}c.{whole}" if self.instance.compute_slices else whole


class SimulatedNvLink(NamedTuple):
    errors: Timeline  # its own end's
    health: Timeline  # of both ends, and both GPUs
    position: float  # among its GPU's links, from 0 to below 1

    @property
    def up(self) -> bool:
        return _link_share(self.health.conditions, self.position) > 0


def _link_share(conditions: Conditions, position: float) -> float:
    trained = position < conditions.get(Condition.NVLINKS_UP, 1)
    return conditions.get(Condition.NVLINK_SHARE, 1) if trained else 0


class SimulatedGpu:
    def __init__(self, state: SimulationState, number: int, load: GpuLoad) -> None:
        self.machine = MACHINES[state.machine]
        self.number = number  # its index while no GPU is missing
        self.name = f"gpu{number}"
        self.model = self.machine.gpu_model
        self.slot = self.machine.gpus[number]
        self.address = self.slot.path[-1]
        replaced = Condition.REPLACED in Timeline(state.episodes, {self.name}).conditions
        baseline = None if replaced else baseline_errors(state, "gpu", self.name)
        self.faults = Timeline(state.episodes, {self.name}, baseline)
        self.conditions = self.faults.conditions
        self.load = load
        self.work = partial(load.work, number)  # seconds at full load, by a time
        self._state = state
        # Which card is in the slot: 0 is the first, and comes back when a replacement is undone.
        self.card = self.faults.changes(Condition.REPLACED) if replaced else 0
        self.installed = self.faults.since[Condition.REPLACED] if replaced else -math.inf
        # When its volatile counters were last zero.
        self.started = max(state.boot, state.resets.get(self.name, state.boot))
        self.partition = self.faults.changes(Condition.REPARTITIONED)
        self._rng = SeededRandom(state.hostname, state.seed, number, self.card)
        self._celsius_offset = self._rng.between(-2, 2, "warmth")
        efficiency = self._rng.between(0.985, 1, "power")
        self._span_watts = (self.model.limit_watts - self.model.idle_watts) * efficiency
        self._work_at_start = self.work(self.started)

    @cached_property
    def uuid(self) -> str:
        return f"GPU-{self._rng.uuid('uuid')}"

    @cached_property
    def serial(self) -> str:
        return f"165{self._rng.bits(33, 'serial'):010d}"

    @cached_property
    def mig_devices(self) -> list[SimulatedMigDevice]:
        layout = REPARTITIONED if Condition.REPARTITIONED in self.conditions else self.slot.mig
        devices: list[SimulatedMigDevice] = []
        for instance in layout:
            sizes = instance.compute_slices or (MIG_PROFILES[instance.profile].slices,)
            for compute_instance, slices in enumerate(sizes):
                uuid = f"MIG-{self._rng.uuid('mig', self.partition, len(devices))}"
                devices.append(SimulatedMigDevice(len(devices), instance, compute_instance, slices, uuid))
        return devices

    @cached_property
    def nvlinks(self) -> list[SimulatedNvLink]:
        ends = [self.name] if self.slot.bridged_to is None else [self.name, f"gpu{self.slot.bridged_to}"]
        episodes, links = self._state.episodes, []
        for link in range(self.model.nvlinks):
            name = f"{self.name}/link{link}"
            errors = Timeline(episodes, {name}, baseline_errors(self._state, "nvlink", name))
            along = {*ends, *(f"{end}/link{link}" for end in ends), f"nvswitch{self.switch_of(link)}"}
            links.append(SimulatedNvLink(errors, Timeline(episodes, along), link / self.model.nvlinks))
        return links

    def switch_of(self, link: int) -> int:
        """An H100's 18 links go to its switches in fours and fives; an A100's 12 in pairs."""
        return link // 2 if len(self.machine.nvswitches) == 6 else (link + 1) // 5

    def level(self, now: float) -> float:
        return self.load.level(self.number, now)[0]

    def spinning(self, now: float) -> bool:
        return self.load.spinning(self.number, now)

    def idle(self, now: float) -> bool:
        return not self.level(now) and not self.spinning(now)

    def watts(self, now: float) -> float:
        share = self.conditions.get(Condition.POWER_SHARE, 1)
        level = self.level(now) + SPIN_POWER * self.spinning(now)
        return self.model.idle_watts + self._span_watts * level * share

    def joules(self, now: float) -> float:
        def drawn(time: float) -> float:
            return self.work(time) + SPIN_POWER * self.load.spun(self.number, time)

        work = self.faults.integral(Condition.POWER_SHARE, 1, drawn, self.started, now)
        return self.model.idle_watts * max(now - self.started, 0) + self._span_watts * work

    def celsius(self, now: float) -> int:
        model = self.model
        if Condition.HW_THERMAL in self.conditions:
            return model.slowdown_celsius + 1
        # The heat sink follows the last half minute's load.
        level = (self.work(now) - self.work(now - 30)) / 30 * self.conditions.get(Condition.POWER_SHARE, 1)
        rise = (model.busy_celsius - model.idle_celsius) * level
        warm = (
            model.idle_celsius + rise + self._celsius_offset + self.conditions.get(Condition.EXTRA_CELSIUS, 0)
        )
        return min(round(warm), model.max_celsius - 1)

    def memory_celsius(self, now: float) -> int:
        return min(self.celsius(now) + 5, self.model.slowdown_celsius + 2)

    def sm_mhz(self, now: float) -> int:
        level, capped = self.load.level(self.number, now)
        if not level and not self.spinning(now):
            return self.model.idle_mhz
        share = self.conditions.get(Condition.CLOCK_SHARE, 1) * (_CAPPED_CLOCK if capped else 1)
        steps = round(self.model.sm_mhz * (1 - share) / 15)
        return max(self.model.sm_mhz - 15 * steps, self.model.idle_mhz)

    def clock_events(self, now: float) -> int:
        level, capped = self.load.level(self.number, now)
        reasons = {_CLOCK_EVENTS[condition] for condition in self.conditions if condition in _CLOCK_EVENTS}
        if capped and Condition.HW_SLOWDOWN not in self.conditions:  # so slow a GPU is far from its limit
            reasons.add(_CLOCK_EVENTS[Condition.POWER_CAP])
        return reduce(or_, reasons, 0 if level or self.spinning(now) else _IDLE)

    def capped_seconds(self, now: float) -> float:
        totals = self.load.totals
        return max(totals(self.number, now).capped - totals(self.number, self.started).capped, 0)

    def volatile(self, counter: str, now: float) -> int:
        return self.faults.count(counter, self.started, now)

    def lifetime(self, counter: str, now: float) -> int:
        return self.faults.count(counter, self.installed, now)

    def pcie_replays(self, now: float) -> int:
        # Link training leaves a few on healthy cards.
        return (9 if self.number == 0 else 0) + self.volatile("pcie_replays", now)

    def nvlink_bytes(self, link: int, now: float, work: float) -> float:
        """The payload that a link has carried each way. `work` is `self.work(now)`, which all links share."""
        _, health, position = self.nvlinks[link]
        if health.changes(Condition.NVLINK_SHARE) or health.changes(Condition.NVLINKS_UP):
            carried = health.weighted(partial(_link_share, position=position), self.work, self.started, now)
        else:
            carried = max(work - self._work_at_start, 0)
        return carried * self.nvlink_rate(link)

    def nvlink_rate(self, link: int) -> float:
        """Bytes per second at full load. Traffic is spread almost evenly."""
        return self.model.nvlink_mbps * 1e6 * _NVLINK_USE * (1 - 0.004 * (link % 5))
