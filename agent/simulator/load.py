"""How hard each GPU works, as a function of time whose integrals have a closed form.

A schedule is a cycle of rounds. In each round the GPUs are divided among runs, then idle. A run's level
swings about its mean as a sine wave, so a counter can be had for any time without stepping through others.
"""

import math
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

from .faults import Condition
from .seeded_random import SeededRandom
from .state import NODE, SimulationState, Stop
from .timeline import Timeline

BUSY_ALONE = "busy-alone"  # with a job that has no other host
LOADS = ("varying", "idle", "busy", BUSY_ALONE)
# Of the span from idle to the power limit, while a kernel waits in a collective.
SPIN_POWER = 0.09
_REMEMBERED = 512
_ROUNDS = 41
_SWING = 0.07
_HEAVY = 0.93  # a run with this mean reaches the power limit, and is capped for the top half of each swing
_FOREVER = 1e9


class JobRun(NamedTuple):
    gpus: range
    mean: float
    period: float
    xid: int | None = None  # what its end logs

    def level(self, age: float) -> float:
        return self.mean + _SWING * math.sin(math.tau * age / self.period)

    def work(self, age: float) -> float:
        swing = _SWING * self.period / math.tau * (1 - math.cos(math.tau * age / self.period))
        return self.mean * age + swing

    def capped(self, age: float) -> bool:
        return self.mean >= _HEAVY and age % self.period < self.period / 2

    def capped_seconds(self, age: float) -> float:
        swings, rest = divmod(age, self.period)
        return swings * self.period / 2 + min(rest, self.period / 2) if self.mean >= _HEAVY else 0.0


class JobRound(NamedTuple):
    length: float
    idle: float
    runs: tuple[JobRun, ...]

    def run_on(self, gpu: int) -> JobRun | None:
        return next((run for run in self.runs if gpu in run.gpus), None)

    def totals(self, gpu: int, age: float) -> tuple[float, float, float]:
        run, age = self.run_on(gpu), min(age, self.length)
        return (run.work(age), age, run.capped_seconds(age)) if run else (0.0, 0.0, 0.0)


class Totals(NamedTuple):
    """Seconds since an arbitrary start: only differences mean anything."""

    work: float  # the integral of the level
    busy: float
    capped: float


class SchedulePosition(NamedTuple):
    number: int  # of the round, counted over all cycles
    age: float
    job_round: JobRound


class JobSchedule:
    def __init__(self, rounds: Sequence[JobRound], start: float, gpus: int, first_number: int) -> None:
        self._rounds, self._start, self._first_number = rounds, start, first_number
        self._starts = [0.0, *accumulate(job_round.length + job_round.idle for job_round in rounds)]
        self._before = []  # for each GPU and each of `Totals`, the sum by the start of each round
        for gpu in range(gpus):
            columns = zip(*(job_round.totals(gpu, job_round.length) for job_round in rounds), strict=True)
            self._before.append([[0.0, *accumulate(column)] for column in columns])

    def _locate(self, time: float) -> tuple[int, int, float]:
        cycle, offset = divmod(time - self._start, self._starts[-1])
        index = min(bisect_right(self._starts, offset), len(self._rounds)) - 1
        return int(cycle), index, offset - self._starts[index]

    def _number(self, cycle: int, index: int) -> int:
        return self._first_number + cycle * len(self._rounds) + index

    def position(self, time: float) -> SchedulePosition:
        cycle, index, age = self._locate(time)
        return SchedulePosition(self._number(cycle, index), age, self._rounds[index])

    def totals(self, gpu: int, time: float) -> list[float]:
        cycle, index, age = self._locate(time)
        partial = self._rounds[index].totals(gpu, age)
        return [
            cycle * sums[-1] + sums[index] + part
            for sums, part in zip(self._before[gpu], partial, strict=True)
        ]

    def endings(self, after: float, until: float) -> Iterator[tuple[int, JobRun]]:
        """The runs that end in a span of time, with their rounds' numbers."""
        cycle, index, _ = self._locate(after)
        while True:
            job_round = self._rounds[index]
            end = self._start + cycle * self._starts[-1] + self._starts[index] + job_round.length
            if end > until:
                return
            if end > after:
                yield from ((self._number(cycle, index), run) for run in job_round.runs)
            cycle, index = divmod(cycle * len(self._rounds) + index + 1, len(self._rounds))


def _rounds(rng: SeededRandom, gpus: int) -> Iterator[JobRound]:
    generator = rng.generator("shifts")
    # Every simulation opens some way into a job on the whole node, so nothing ends in its first minutes.
    yield JobRound(
        generator.uniform(900, 1200), 45, (JobRun(range(gpus), _HEAVY, generator.uniform(70, 130)),)
    )
    half, quarter = gpus // 2, gpus // 4
    divisions = ([gpus], [gpus], [half, half], [half, quarter, quarter], [half], [quarter])
    for _ in range(_ROUNDS - 1):
        runs, first = [], 0
        for size in generator.choice(divisions):
            mean = generator.choice((_HEAVY, generator.uniform(0.45, 0.9), generator.uniform(0.45, 0.9)))
            xid = generator.choices((None, 45, 43, 31, 13), (80, 10, 4, 3, 3))[0]
            runs.append(JobRun(range(first, first + size), mean, generator.uniform(50, 240), xid))
            first += size
        yield JobRound(generator.uniform(420, 3000), generator.uniform(30, 240), tuple(runs))


@lru_cache(maxsize=256)
def _schedule(load: str, hostname: str, seed: int, gpus: int) -> JobSchedule:
    if load == "varying":
        return JobSchedule(list(_rounds(SeededRandom(hostname, seed), gpus)), -180, gpus, first_number=100)
    runs = (JobRun(range(gpus), _HEAVY, 90),) if load in ("busy", BUSY_ALONE) else ()
    return JobSchedule([JobRound(_FOREVER, 0, runs)], -1e5, gpus, first_number=12 + (load == BUSY_ALONE))


class GpuLoad:
    """The schedules that a node has followed, less what failed or hung jobs left undone."""

    def __init__(self, state: SimulationState, gpus: int) -> None:
        history = state.loads
        self._ranks = [Timeline(state.episodes, {NODE, f"gpu{gpu}"}) for gpu in range(gpus)]
        self._ever_hung = any(rank.changes(Condition.WORK_SHARE) for rank in self._ranks)
        self._starts = [start for start, _ in history]
        self._schedules = [_schedule(load, state.hostname, state.seed, gpus) for _, load in history]
        # What joins each schedule's totals to those of the one before.
        self._offsets = [[[0.0] * 3] * gpus]
        for index, start in enumerate(self._starts[1:], 1):
            self._offsets.append([self._offset(index, gpu, start) for gpu in range(gpus)])
        self._stops: list[list[tuple[Stop, Totals]]] = [[] for _ in range(gpus)]  # with the totals by then
        for stop in state.stops:
            self._stops[stop.gpu].append((stop, self._less_stops(stop.gpu, stop.start)))
        # After a hang each total is an integral over all hangs, and many counters ask for the same ones.
        self._shares: dict[tuple[int, str, Condition, float], float] = {}

    def _offset(self, index: int, gpu: int, start: float) -> list[float]:
        before, after = self._totals(index - 1, gpu, start), self._schedules[index].totals(gpu, start)
        return [old - new for old, new in zip(before, after, strict=True)]

    def _last_stop(self, gpu: int, time: float) -> tuple[Stop, Totals] | None:
        index = bisect_right(self._stops[gpu], time, key=lambda entry: entry[0].start)
        return self._stops[gpu][index - 1] if index else None

    def stopped(self, gpu: int, time: float) -> bool:
        last = self._last_stop(gpu, time)
        return last is not None and time < last[0].end

    def _index(self, time: float) -> int:
        return max(bisect_right(self._starts, time) - 1, 0)

    def _totals(self, index: int, gpu: int, time: float) -> Totals:
        work, busy, capped = self._schedules[index].totals(gpu, time)
        offset = self._offsets[index][gpu]
        return Totals(work + offset[0], busy + offset[1], capped + offset[2])

    def totals(self, gpu: int, time: float) -> Totals:
        if not self._ever_hung:
            return self._less_stops(gpu, time)
        return Totals(
            self._share_of(gpu, "work", Condition.WORK_SHARE, time),
            self._share_of(gpu, "busy", Condition.BUSY_SHARE, time),
            self._share_of(gpu, "capped", Condition.WORK_SHARE, time),
        )

    def spun(self, gpu: int, time: float) -> float:
        """Seconds for which it has waited in a collective."""
        if not self._ever_hung:
            return 0
        busy = self._share_of(gpu, "busy", Condition.BUSY_SHARE, time)
        return busy - self._share_of(gpu, "busy", Condition.WORK_SHARE, time)

    def spinning(self, gpu: int, time: float) -> bool:
        conditions = self._ranks[gpu].conditions
        waits = Condition.WORK_SHARE in conditions and Condition.BUSY_SHARE not in conditions
        return waits and self._run(gpu, time) is not None

    def _share_of(self, gpu: int, total: str, share: Condition, time: float) -> float:
        def planned(time: float) -> float:
            return float(getattr(self._less_stops(gpu, time), total))

        key, start = (gpu, total, share, time), self._starts[0]
        if (done := self._shares.get(key)) is None:
            if len(self._shares) >= _REMEMBERED:
                self._shares = {}
            done = planned(start) + self._ranks[gpu].integral(share, 1, planned, start, time)
            self._shares[key] = done
        return done

    def _less_stops(self, gpu: int, time: float) -> Totals:
        planned = self._totals(self._index(time), gpu, time)
        if not (last := self._last_stop(gpu, time)):
            return planned
        stop, done = last
        if time < stop.end:
            return done
        resumed = self._totals(self._index(stop.end), gpu, stop.end)
        return Totals(*(old + max(new - at, 0) for old, new, at in zip(done, planned, resumed, strict=True)))

    def work(self, gpu: int, time: float) -> float:
        return self.totals(gpu, time).work

    def position(self, time: float) -> SchedulePosition:
        return self._schedules[self._index(time)].position(time)

    def level(self, gpu: int, time: float) -> tuple[float, bool]:
        """From 0 when idle to 1 at the power limit, and whether the power cap is at work."""
        if Condition.WORK_SHARE in self._ranks[gpu].conditions or not (running := self._run(gpu, time)):
            return 0.0, False
        run, age = running
        return run.level(age), run.capped(age)

    def _run(self, gpu: int, time: float) -> tuple[JobRun, float] | None:
        _, age, job_round = self.position(time)
        run = job_round.run_on(gpu) if age < job_round.length and not self.stopped(gpu, time) else None
        return (run, age) if run else None

    def endings(self, after: float, until: float) -> Iterator[tuple[int, JobRun]]:
        """The span must lie within the latest schedule."""
        return self._schedules[-1].endings(after, until)
