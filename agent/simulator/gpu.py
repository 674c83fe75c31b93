"""One GPU's sensors and counters, from its load and its faults."""

import math
from functools import cached_property
from typing import NamedTuple

from .aging import background
from .faults import Condition
from .load import GpuLoad
from .machines import MACHINES, REPARTITIONED, GpuInstance
from .parts import MIG_PROFILES
from .seeded_random import SeededRandom
from .state import SimulationState
from .timeline import Holds, Timeline

_NVLINK_USE = 0.3  # of a link's rate, at full load
_CAPPED_CLOCK = 0.92


class SimulatedMigDevice(NamedTuple):
    index_in_gpu: int
    instance: GpuInstance
    compute_instance: int
    slices: int
    uuid: str

    @property
    def profile(self) -> str:
        return (
            f"{self.slices}c.{self.instance.profile}"
            if self.instance.compute_slices
            else self.instance.profile
        )


class SimulatedNvLink(NamedTuple):
    errors: Timeline  # its own end's
    health: Timeline  # of both ends, and both GPUs
    position: float  # among its GPU's links, from 0 to below 1

    @property
    def up(self) -> bool:
        return _link_share(self.health.holds, self.position) > 0


def _link_share(holds: Holds, position: float) -> float:
    return holds.get(Condition.NVLINK_SHARE, 1) * (position < holds.get(Condition.NVLINKS_UP, 1))


class SimulatedGpu:
    def __init__(self, state: SimulationState, number: int, load: GpuLoad) -> None:
        self.machine = MACHINES[state.machine]
        self.number = number  # its index while no GPU is missing
        self.name = f"gpu{number}"
        self.model = self.machine.gpu_model
        self.slot = self.machine.gpus[number]
        self.address = self.slot.path[-1]
        replaced = Condition.REPLACED in Timeline(state.episodes, {self.name}).holds
        age = None if replaced else background(state, "gpu", self.name)
        self.faults = Timeline(state.episodes, {self.name}, age)
        self.holds = self.faults.holds
        self.load = load
        self._state = state
        # Which card is in the slot: 0 is the first, and comes back when a replacement is undone.
        self.card = self.faults.changes(Condition.REPLACED) if replaced else 0
        self.installed = self.faults.since[Condition.REPLACED] if replaced else -math.inf
        self.started = max(
            state.boot, state.resets.get(self.name, state.boot)
        )  # when volatile counters were 0
        self.partition = self.faults.changes(Condition.REPARTITIONED)
        self._dice = SeededRandom(state.hostname, state.seed, number, self.card)
        self._warmth = self._dice.between(-2, 2, "warmth")
        self._span_watts = (self.model.limit_watts - self.model.idle_watts) * self._dice.between(
            0.985, 1, "power"
        )
        self._work_at_start = self.work(self.started)

    @cached_property
    def uuid(self) -> str:
        return f"GPU-{self._dice.uuid('uuid')}"

    @cached_property
    def serial(self) -> str:
        return f"165{self._dice.bits(33, 'serial'):010d}"

    @cached_property
    def mig_devices(self) -> list[SimulatedMigDevice]:
        layout = REPARTITIONED if Condition.REPARTITIONED in self.holds else self.slot.mig
        cuts = [
            (instance, compute_instance, slices)
            for instance in layout
            for compute_instance, slices in enumerate(
                instance.compute_slices or (MIG_PROFILES[instance.profile].slices,)
            )
        ]
        return [
            SimulatedMigDevice(index, *cut, f"MIG-{self._dice.uuid('mig', self.partition, index)}")
            for index, cut in enumerate(cuts)
        ]

    @cached_property
    def nvlinks(self) -> list[SimulatedNvLink]:
        ends = [self.name] if self.slot.bridged_to is None else [self.name, f"gpu{self.slot.bridged_to}"]
        episodes = self._state.episodes
        names = [f"{self.name}/link{link}" for link in range(self.model.nvlinks)]
        return [
            SimulatedNvLink(
                Timeline(episodes, {name}, background(self._state, "nvlink", name)),
                Timeline(
                    episodes,
                    {*ends, *(f"{end}/link{link}" for end in ends), f"nvswitch{self.switch_of(link)}"},
                ),
                link / self.model.nvlinks,
            )
            for link, name in enumerate(names)
        ]

    def switch_of(self, link: int) -> int:
        """An H100's 18 links go to its switches in fours and fives; an A100's 12 in pairs."""
        return link // 2 if len(self.machine.nvswitches) == 6 else (link + 1) // 5

    def work(self, time: float) -> float:
        return self.load.totals(self.number, time).work

    def level(self, now: float) -> float:
        return self.load.level(self.number, now)[0]

    def watts(self, now: float) -> float:
        share = self.holds.get(Condition.POWER_SHARE, 1)
        return self.model.idle_watts + self._span_watts * self.level(now) * share

    def joules(self, now: float) -> float:
        work = self.faults.integral(Condition.POWER_SHARE, 1, self.work, self.started, now)
        return self.model.idle_watts * max(now - self.started, 0) + self._span_watts * work

    def celsius(self, now: float) -> int:
        model = self.model
        if Condition.HW_THERMAL in self.holds:
            return model.slowdown_celsius + 1
        # The heat sink follows the last half minute's load.
        level = (self.work(now) - self.work(now - 30)) / 30 * self.holds.get(Condition.POWER_SHARE, 1)
        rise = (model.busy_celsius - model.idle_celsius) * level
        warm = model.idle_celsius + rise + self._warmth + self.holds.get(Condition.EXTRA_CELSIUS, 0)
        return min(round(warm), model.max_celsius - 1)

    def memory_celsius(self, now: float) -> int:
        return min(self.celsius(now) + 5, self.model.slowdown_celsius + 2)

    def sm_mhz(self, now: float) -> int:
        level, capped = self.load.level(self.number, now)
        if not level:
            return self.model.idle_mhz
        share = self.holds.get(Condition.CLOCK_SHARE, 1) * (_CAPPED_CLOCK if capped else 1)
        steps = round(self.model.sm_mhz * (1 - share) / 15)
        return max(self.model.sm_mhz - 15 * steps, self.model.idle_mhz)

    def clock_events(self, now: float) -> int:
        level, capped = self.load.level(self.number, now)
        capped = capped and Condition.HW_SLOWDOWN not in self.holds  # so slow a GPU is far from its limit
        mask = 0x4 if capped else 0x0 if level else 0x1
        for condition, bits in (
            (Condition.POWER_CAP, 0x4),
            (Condition.HW_SLOWDOWN, 0x8),
            (Condition.SYNC_BOOST, 0x10),
            (Condition.SW_THERMAL, 0x20),
            (Condition.HW_THERMAL, 0x48),
            (Condition.POWER_BRAKE, 0x88),
        ):
            mask |= bits if condition in self.holds else 0
        return mask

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
            carried = health.weighted(
                lambda holds: _link_share(holds, position), self.work, self.started, now
            )
        else:
            carried = max(work - self._work_at_start, 0)
        return carried * self.nvlink_rate(link)

    def nvlink_rate(self, link: int) -> float:
        """Bytes per second at full load. Traffic is spread almost evenly."""
        return self.model.nvlink_mbps * 1e6 * _NVLINK_USE * (1 - 0.004 * (link % 5))
