"""What each rank of a healthy job does over its life, with all that looks like a hang or a slow host.

A rank that waits in a collective spins, whatever it waits for. So a checkpoint, a compilation or a late
batch on one rank is, to a counter, the same as that rank having frozen.
The lengths are plausible, not measured.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from random import Random
from typing import NamedTuple

MINUTE, HOUR, DAY = 60.0, 3600.0, 86400.0


class Duty(NamedTuple):
    """How a rank spends its time. For the rest of it, its GPU has no kernel."""

    compute: float = 0
    spin: float = 0
    nvlink: float = 0  # shares of the job's full traffic
    network: float = 0
    intensity: float = 1  # of its kernels, against the job's usual ones
    clock: float = 1  # what a fault leaves of its clock
    process: bool = True


IDLE, SPINNING, EXITED = Duty(), Duty(spin=1), Duty(process=False)
Duties = tuple[Duty, ...]  # by rank


class Phase(NamedTuple):
    name: str
    seconds: float
    duties: Duties


class Shape(NamedTuple):
    hosts: int
    gpus: int  # on each

    @property
    def ranks(self) -> int:
        return self.hosts * self.gpus

    def all(self, duty: Duty) -> Duties:
        return (duty,) * self.ranks

    def waiting_for(self, rank: int, duty: Duty = IDLE) -> Duties:
        return tuple(duty if each == rank else SPINNING for each in range(self.ranks))


def log_uniform(random: Random, low: float, high: float) -> float:
    return math.exp(random.uniform(math.log(low), math.log(high)))


def data_parallel(random: Random, shape: Shape) -> Iterator[Phase]:
    compute, starved = random.uniform(0.6, 0.95), random.choice((0, 0, random.uniform(0, 0.3)))
    compute *= 1 - starved  # some jobs are bound by their input on every rank
    return _training(random, shape, shape.all(Duty(compute, 1 - compute - starved, 1, 1)))


def pipeline(random: Random, shape: Shape) -> Iterator[Phase]:
    """A stage to a host, or to a pair of GPUs. The ends send half as much, and the first loads the data."""
    size = shape.gpus if shape.hosts > 1 else 2
    stages = shape.ranks // size
    shares = [random.uniform(0.4, 0.75) for _ in range(stages)]
    shares[random.choice((-1, random.randrange(stages)))] = 0.97
    duties: list[Duty] = []
    for stage, compute in enumerate(shares):
        loading = 0 if stage else random.uniform(0, 1 - compute) * 0.7
        network = 0.5 if stage in (0, stages - 1) else 1
        duties += [Duty(compute, 1 - compute - loading, compute, network, 0.5 + compute / 2)] * size
    return _training(random, shape, tuple(duties))


def _training(random: Random, shape: Shape, step: Duties) -> Iterator[Phase]:
    yield Phase("start", random.uniform(20, 5 * MINUTE), shape.all(IDLE))
    yield from _one_by_one(random, shape, "compilation", log_uniform(random, 30, 10 * MINUTE))
    checkpoints, evaluations = random.uniform(15 * MINUTE, 4 * HOUR), random.uniform(HOUR, 12 * HOUR)
    late_batches, recompilations = log_uniform(random, 20 * MINUTE, DAY), random.choice((6 * HOUR, 7 * DAY))
    pauses: list[tuple[Callable[[], float], Callable[[], Iterator[Phase]]]] = [
        (lambda: checkpoints, _checkpoint(random, shape)),
        (lambda: evaluations, _evaluation(random, shape)),
        (lambda: random.expovariate(1 / late_batches), lambda: _late_batch(random, shape)),
        (lambda: random.expovariate(1 / recompilations), lambda: _recompilation(random, shape)),
    ]
    due = [after() for after, _ in pauses]  # in seconds of training
    while True:
        seconds = min(due)
        yield Phase("training", seconds, step)
        index, due = due.index(seconds), [each - seconds for each in due]
        after, pause = pauses[index]
        due[index] = after()
        yield from pause()


def _one_by_one(random: Random, shape: Shape, name: str, seconds: float) -> Iterator[Phase]:
    """Every rank works on its CPU, and then spins until the last has done."""
    order = random.sample(range(shape.ranks), shape.ranks)
    for share, late in ((0.5, order), (0.2, order[: shape.ranks // 2]), (0.3, order[:1])):
        duties = tuple(IDLE if rank in late else SPINNING for rank in range(shape.ranks))
        yield Phase(name, share * seconds, duties)


def _checkpoint(random: Random, shape: Shape) -> Callable[[], Iterator[Phase]]:
    sharded = random.random() < 0.5
    usual = log_uniform(random, 10, 3 * MINUTE) if sharded else log_uniform(random, 20, 6 * MINUTE)

    def phases() -> Iterator[Phase]:
        # Storage is shared, and now and then takes twice as long.
        seconds = usual * random.uniform(0.8, 1.25) * (2 if random.random() < 0.02 else 1)
        if sharded:
            yield from _one_by_one(random, shape, "checkpoint", seconds)
        else:
            yield Phase("checkpoint", 5, shape.all(Duty(0.05, 0.9, 0.5, 0.5)))  # gathering the weights
            yield Phase("checkpoint", seconds, shape.waiting_for(0))

    return phases


def _evaluation(random: Random, shape: Shape) -> Callable[[], Iterator[Phase]]:
    alone, usual = random.random() < 0.4, log_uniform(random, MINUTE, 20 * MINUTE)
    scoring = log_uniform(random, 5, 2 * MINUTE)
    forward = Duty(random.uniform(0.3, 0.9), intensity=random.uniform(0.3, 0.8))

    def phases() -> Iterator[Phase]:
        duties = shape.waiting_for(0, forward) if alone else shape.all(forward)
        yield Phase("evaluation", usual * random.uniform(0.9, 1.1), duties)
        yield Phase("evaluation", scoring, shape.waiting_for(0))  # on the first rank's CPU

    return phases


def _late_batch(random: Random, shape: Shape) -> Iterator[Phase]:
    seconds = min(random.lognormvariate(math.log(10), 1), 4 * MINUTE)
    everywhere = random.random() < 0.3
    duties = shape.all(IDLE) if everywhere else shape.waiting_for(random.randrange(shape.ranks))
    yield Phase("data loading", seconds, duties)


def _recompilation(random: Random, shape: Shape) -> Iterator[Phase]:
    """One rank meets a new shape."""
    rank = random.randrange(shape.ranks)
    yield Phase("compilation", log_uniform(random, 15, 4 * MINUTE), shape.waiting_for(rank))


def notebook(random: Random, shape: Shape) -> Iterator[Phase]:
    """It holds its GPUs for hours between cells. Some cells keep them 100% busy with tiny kernels."""
    cells = (Duty(0.9, 0.1, nvlink=1), Duty(0.8), Duty(1, intensity=0.04))
    while True:
        yield Phase("idle", log_uniform(random, 20, 10 * HOUR), shape.all(IDLE))
        for _ in range(random.randint(1, 3)):
            duty, used = random.choice(cells), random.choice((1, shape.ranks))
            duties = (duty,) * used + (IDLE,) * (shape.ranks - used)
            yield Phase("cell", log_uniform(random, 5, 40 * MINUTE), duties)


def inference(random: Random, shape: Shape) -> Iterator[Phase]:
    """Requests follow the time of day. Between them, some servers' ranks wait in a broadcast from the first,
    and some poll in a kernel. Now and then a server is taken out of its load balancer."""
    quiet = random.choice((shape.all(IDLE), shape.waiting_for(0), shape.all(SPINNING)))
    peak, time = log_uniform(random, 0.3, 3), random.uniform(0, DAY)
    yield Phase("start", random.uniform(MINUTE, 10 * MINUTE), shape.all(IDLE))
    while True:
        demand = peak * (0.51 + 0.49 * math.sin(math.tau * time / DAY))
        busy, gap = random.expovariate(1 / (2 * MINUTE)), 0.0
        if random.random() > demand:
            gap = random.expovariate(demand / MINUTE)
        if random.random() < busy / (2 * DAY):
            gap = log_uniform(random, 5 * MINUTE, 2 * HOUR)
        load = min(demand * random.uniform(0.4, 1.6), 1)
        serving = Duty(0.5 + 0.4 * load, 0.1, load, load, 0.25 + 0.5 * load)
        yield Phase("serving", busy, shape.all(serving))
        if gap:
            yield Phase("no requests", gap, quiet)
        time += busy + gap


KINDS: Mapping[str, Callable[[Random, Shape], Iterator[Phase]]] = {
    "data-parallel": data_parallel,
    "pipeline": pipeline,
    "notebook": notebook,
    "inference": inference,
}
