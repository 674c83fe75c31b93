"""A job on several hosts, as its GPUs' sensors show it: its phases, and perhaps a hang or a slow host.

It gives samples directly, with no driver or files between, so that weeks of it can be scored.
"""

from collections.abc import Iterator
from enum import StrEnum
from random import Random
from typing import NamedTuple

from .load import SPIN_POWER
from .machines import MACHINES
from .parts import HOPPER
from .phases import EXITED, IDLE, KINDS, SPINNING, Duties, Duty, Phase, Shape, log_uniform

_RETRIES = 30.0  # seconds until InfiniBand gives up on a dead link, and a rank may abort
_BACKGROUND = 2e3  # bytes a second on a port with no job: management, and keep-alives


class Trouble(StrEnum):
    DEAD_RANK = "dead peer: a process"
    DEAD_HOST = "dead peer: a host"
    FROZEN_ON_CPU = "frozen rank: on its CPU"
    FROZEN_IN_KERNEL = "frozen rank: in a kernel"
    PULLED_CABLE = "pulled cable"
    SLOW_HOST = "slow clocks: a host"
    SLOW_GPU = "slow clocks: a GPU"
    STARVED_HOST = "host short of input"
    SLOW_CABLE = "slow cable"


HANGS, SLOWDOWNS = tuple(Trouble)[:5], tuple(Trouble)[5:]


class Injection(NamedTuple):
    trouble: Trouble
    start: float
    rank: int
    pace: float = 1  # what a slowdown leaves of the job's


class GpuSensors(NamedTuple):
    """The first four are of an instant, as NVML's are. The rest are means since the last sample."""

    utilization: float
    memory_utilization: float
    power: float
    clock: float
    tensor: float | None
    nvlink: float | None
    network: float
    process: bool


class ScriptedJob:
    def __init__(
        self, kind: str, machine: str, shape: Shape, seed: int, injection: Injection | None = None
    ) -> None:
        self.shape, self.model = shape, MACHINES[machine].gpu_model
        self._noise = Random(f"noise {seed}")
        random = Random(f"job {seed}")
        # Above 1, its kernels reach the power limit, and the clock gives way by up to 30%.
        self._intensity = random.uniform(0.55, 1.4)
        self._tensor, self._memory = random.uniform(0.1, 0.7), random.uniform(0.15, 0.6)
        self._nvlink = log_uniform(random, 1e9, 1e11)
        self._network = log_uniform(random, 1e8, 2e10) if shape.hosts > 1 else 0
        self._unevenness = random.choice((0.05, 0.15, 0.5))  # of steps, as with sequences of any length
        self._silicon = [random.uniform(0.94, 1) for _ in range(shape.ranks)]
        self._phases = KINDS[kind](random, shape)
        if injection:
            self._phases = _with_trouble(self._phases, shape, injection, Random(f"trouble {seed}"))
        self.phase = next(self._phases)
        self.phase_end = self.phase.seconds
        self._time = 0.0

    def sample(self, time: float, merged: int = 1) -> list[GpuSensors]:
        """By rank. Times must rise. Within one phase, it can be the mean of several `merged` samples."""
        spans, seconds = [], time - self._time
        while self.phase_end < time:
            spans.append(((self.phase_end - self._time) / seconds, self.phase.duties))
            self._time, self.phase = self.phase_end, next(self._phases)
            self.phase_end += self.phase.seconds
        spans.append(((time - self._time) / seconds, self.phase.duties))
        self._time = time
        # A sample holds no whole number of steps.
        steps = sum(self._noise.uniform(0.6, 1.4) for _ in range(merged)) / merged
        return [self._sensors(rank, spans, steps, merged) for rank in range(self.shape.ranks)]

    def _sensors(self, rank: int, spans: list[tuple[float, Duties]], steps: float, merged: int) -> GpuSensors:
        model, random = self.model, self._noise.random
        tensor = nvlink = network = 0.0
        for share, duties in spans:
            duty = duties[rank]
            tensor += share * duty.compute * duty.intensity
            nvlink += share * duty.nvlink
            network += share * duty.network
        # Each instant finds it computing, spinning or idle.
        instants = [random() for _ in range(merged)]
        computing = sum([each < duty.compute for each in instants]) / merged
        busy = sum([each < duty.compute + duty.spin for each in instants]) / merged
        demand, spinning = self._intensity * duty.intensity, busy - computing
        capped = self._silicon[rank] / demand if demand > 1 else 1
        clock = duty.clock * (computing * capped + 1 - computing)  # a process with a context keeps it up
        memory = computing * self._memory * duty.intensity + spinning * 0.01 * (random() < 0.1)
        level = (
            computing * max(min(demand, 1) * duty.clock**1.5, SPIN_POWER)
            + spinning * SPIN_POWER * (0.3 + 1.2 * random())
            + (1 - busy) * 0.06 * duty.process
        )
        uneven = steps * (1 + self._unevenness * (2 * random() - 1))
        return GpuSensors(
            busy,
            round(memory, 2),
            model.idle_watts + (model.limit_watts - model.idle_watts) * level,
            1e6 * (model.sm_mhz * clock if duty.process else model.idle_mhz),
            min(self._tensor * tensor * uneven, 1) if model.architecture >= HOPPER else None,
            self._nvlink * nvlink * steps if model.nvlinks else None,
            self._network * network * steps + _BACKGROUND * random(),
            duty.process,
        )


def _with_trouble(
    phases: Iterator[Phase], shape: Shape, injection: Injection, random: Random
) -> Iterator[Phase]:
    left = injection.start
    while (phase := next(phases)).seconds < left:
        yield phase
        left -= phase.seconds
    yield phase._replace(seconds=left)
    if injection.trouble in HANGS:
        yield from _hang(phase.duties, shape, injection, random)
    else:
        yield _slowed(phase._replace(seconds=phase.seconds - left), shape, injection)
        yield from (_slowed(phase, shape, injection) for phase in phases)


def _hang(before: Duties, shape: Shape, injection: Injection, random: Random) -> Iterator[Phase]:
    trouble, _, culprit, _ = injection
    hung = list(shape.all(SPINNING))
    if random.random() < 0.15:  # the first rank is innocent, and waits on its CPU, for a store or a logger
        hung[0] = IDLE
    hung[culprit] = {Trouble.DEAD_RANK: EXITED, Trouble.FROZEN_ON_CPU: IDLE}.get(trouble, SPINNING)
    # The other ranks go on until they need the culprit's part of the step.
    first = tuple(hung[rank] if rank == culprit else duty for rank, duty in enumerate(before))
    yield Phase("hang", random.uniform(1, 20), first)
    yield Phase("hang", _RETRIES, tuple(hung))
    if trouble is Trouble.PULLED_CABLE and random.random() < 0.5:
        hung[culprit] = EXITED
    yield Phase("hang", float("inf"), tuple(hung))


def _slowed(phase: Phase, shape: Shape, injection: Injection) -> Phase:
    """Every rank keeps the pace of the slowest, so all send alike, and a slow GPU looks the busiest."""
    trouble, _, culprit, pace = injection

    def slowed(rank: int, duty: Duty) -> Duty:
        on_host = rank // shape.gpus == culprit // shape.gpus
        duty = duty._replace(nvlink=duty.nvlink * pace, network=duty.network * pace)
        if (trouble is Trouble.SLOW_HOST and on_host) or (trouble is Trouble.SLOW_GPU and rank == culprit):
            return duty._replace(clock=pace)
        if phase.name != "training":
            return duty
        if trouble is Trouble.STARVED_HOST and on_host:
            return duty._replace(compute=duty.compute * pace, spin=duty.spin * pace)
        return duty._replace(compute=duty.compute * pace, spin=duty.spin + duty.compute * (1 - pace))

    return phase._replace(duties=tuple(slowed(*each) for each in enumerate(phase.duties)))
