"""From one workload's samples on one node to its activity. Only the agent has the job's past."""

from collections import deque
from collections.abc import Collection, Iterable, Mapping, Sequence
from statistics import median, median_high
from typing import NamedTuple

from ..thresholds import Thresholds
from .activity import GpuActivity, Means, Pause, RankState, WorkloadActivity

_BLOCKS = 5  # in `sustained`
_PAST_STEP, _PAST_STEPS = 10, 48  # blocks; at the defaults the past is 8 hours long
# Training keeps its pace from one block to the third next, and seldom pauses. A server does neither.
_PACE_BLOCKS, _LAG, _MOST_CHANGE, _MOST_PAUSES = 60, 3, 0.18, 1 / 6
# A server at its peak load is as even as training, so its quieter hours are remembered for a day.
_UNEVEN_AFTER, _UNEVEN_FOR = 30, 24 * 60  # blocks
_BUSY, _IDLE, _MEMORY_AT_REST, _TENSOR_AT_REST = 0.9, 0.1, 0.02, 0.005
_COLLAPSED, _BACKGROUND = 0.01, 1e5  # a share of its usual traffic; bytes a second
_LOW_POWER, _LOW_OF_LIMIT = 0.85, 0.5  # shares of its usual power; of the limit, while it has no past
_WORKING, _SPINNING, _IDLE_STATE = RankState.WORKING, RankState.SPINNING, RankState.IDLE
_Row = Sequence[float | None]
_NO_PAST = Means()


class GpuUse(NamedTuple):
    """One sample. Utilisation, power and clock are of an instant, and the rest are since the last sample."""

    utilization: float | None
    memory_utilization: float | None
    power: float | None
    clock: float | None
    tensor: float | None
    nvlink: float | None
    network: float | None
    process: bool


class _GpuPast:
    def __init__(self) -> None:
        self.state = RankState.UNKNOWN
        self.has_worked = False
        self.power: float | None = None
        self.recent: Means | None = None
        self.usual: Means | None = None
        self.idle_for = self.longest_idle = 0.0
        self.samples: list[GpuUse] = []  # of the open block
        self._blocks: deque[_Row] = deque(maxlen=_BLOCKS)
        self._past: deque[_Row] = deque(maxlen=_PAST_STEPS)
        self._closed = 0

    def state_of(self, use: GpuUse | None, power_limit: float | None, stopped: bool) -> RankState:
        if use and not use.process and self.has_worked:
            return RankState.EXITED
        if not use or use.utilization is None:
            return RankState.UNKNOWN
        usual = self.usual or _NO_PAST
        if (
            (use.tensor or 0) > _TENSOR_AT_REST
            or (use.memory_utilization or 0) >= _MEMORY_AT_REST
            or (use.nvlink or 0) > max(_COLLAPSED * (usual.nvlink or 0), _BACKGROUND)
            or (use.network or 0) > max(_COLLAPSED * (usual.network or 0), _BACKGROUND)
        ):
            return _WORKING
        if stopped:
            return RankState.STOPPED
        if use.utilization <= _IDLE:
            return _IDLE_STATE if use.process else RankState.UNUSED
        low = _LOW_POWER * usual.power if usual.power else _LOW_OF_LIMIT * (power_limit or 0)
        return _SPINNING if use.utilization >= _BUSY and use.power and use.power <= low else _WORKING

    def close_block(self) -> float:
        """Returns its traffic in the block."""
        if not self.samples:
            return 0
        utilization, _, power, clock, tensor, nvlink, network, _ = _means(self.samples)
        self.samples = []
        self._blocks.append((utilization, power, clock, tensor, nvlink, network))
        self._closed += 1
        if self._closed >= _BLOCKS:
            recent = _means(self._blocks)
            self.recent = Means(*recent)
            if self._closed % _PAST_STEP == _BLOCKS:
                self._past.append(recent)
                known = (
                    [each for each in column if each is not None] for column in zip(*self._past, strict=True)
                )
                self.usual = Means(*(median_high(each) if each else None for each in known))
        return (nvlink or 0) + (network or 0)


class ActivityMeter:
    def __init__(self, workload: str, thresholds: Thresholds, now: float, uneven: bool = False) -> None:
        """`uneven` is what it reported before the agent restarted."""
        self._workload = workload
        self._block_seconds = thresholds.sustained / _BLOCKS
        self._shortest_pause = thresholds.stall / 3  # shorter ones come all day, and are not worth a message
        self._exit_kept = 2 * thresholds.stall  # the others go on until they need the lost rank's part
        self._gpus: dict[str, _GpuPast] = {}
        self._sampled_at = self._changed_at = self._reported_at = now
        self._worked_at: float | None = None
        self._began = now
        self._block_work = self._longest_spin = 0.0
        self._paces: deque[float] = deque(maxlen=_PACE_BLOCKS)
        self._pauses: deque[int] = deque([0], maxlen=_PACE_BLOCKS)  # in each block
        self._work_less_pauses = 0.0  # seconds
        self._steady = False
        self._uneven_left = _UNEVEN_FOR if uneven else 0  # blocks
        self._activity: WorkloadActivity | None = None

    @property
    def gpus(self) -> Iterable[str]:
        """Those whose process has exited too."""
        return self._gpus

    @property
    def network(self) -> float:
        """The most that any of its GPUs usually sends to the network, in bytes a second."""
        return max(((past.usual.network or 0) for past in self._gpus.values() if past.usual), default=0)

    def update(
        self,
        uses: Mapping[str, GpuUse | None],
        now: float,
        model: str,
        power_limit: float | None,
        local: bool,
        stopped: Collection[str] = (),
    ) -> WorkloadActivity:
        """The same object until there is something to report. None is a GPU that could not be read."""
        seconds, self._sampled_at = now - self._sampled_at, now
        before = [past.state for past in self._gpus.values()]
        self._gpus.update({name: _GpuPast() for name in uses if name not in self._gpus})
        exited = {name: past for name, past in self._gpus.items() if past.state is RankState.EXITED}
        if any((use := uses.get(name)) and use.process for name in exited):
            # The job's next program has begun, and may need fewer GPUs, or keep no even pace.
            self._paces.clear()
            self._steady, self._uneven_left = False, 0
            for past in exited.values():
                past.has_worked = False
        for name, past in self._gpus.items():
            use = uses.get(name)
            past.state = past.state_of(use, power_limit, name in stopped)
            past.power = use.power if use else None
        states = [past.state for past in self._gpus.values()]
        if _WORKING in states:
            self._worked(uses, before, states, seconds)
        for past in self._gpus.values():
            if past.state is _IDLE_STATE:
                awaited = _SPINNING in states or not local  # the ranks that wait may all be elsewhere
                past.idle_for += seconds * (awaited and past.has_worked)
            elif past.idle_for:
                past.longest_idle, past.idle_for = max(past.longest_idle, past.idle_for), 0
        if states != before:
            self._changed_at = now
        elif _WORKING in states and _SPINNING not in states and now - self._changed_at > self._exit_kept:
            # The job goes on without those that have exited.
            self._gpus = {
                name: past for name, past in self._gpus.items() if past.state is not RankState.EXITED
            }
        paused = now - (self._began if self._worked_at is None else self._worked_at)
        is_paused = self._worked_at is None or paused >= self._shortest_pause
        last = self._activity
        if (
            last is None
            or (is_paused, local) != (last.pause is not None, last.local)
            or (is_paused and states != before)
            or now - self._reported_at >= self._block_seconds
        ):
            self._reported_at = now
            last = self._activity = WorkloadActivity(
                id=self._workload,
                gpus=tuple(_activity(*each) for each in self._gpus.items()),
                model=model,
                power_limit=power_limit,
                local=local,
                steady=self._steady and self._work_less_pauses >= 0,
                uneven=self._uneven_left > 0,
                pause=Pause(round(paused, 1), round(now - self._changed_at, 1)) if is_paused else None,
                longest_spin=round(self._longest_spin),
            )
        return last

    def _worked(
        self,
        uses: Mapping[str, GpuUse | None],
        before: list[RankState],
        states: list[RankState],
        seconds: float,
    ) -> None:
        now = self._sampled_at
        if self._worked_at is not None and set(before) - {RankState.UNUSED} == {_SPINNING}:
            self._longest_spin = max(self._longest_spin, now - self._changed_at)
        if (
            self._worked_at is not None
            and (paused := now - seconds - self._worked_at) >= self._shortest_pause
        ):
            self._pauses[-1] += 1
            self._work_less_pauses -= paused
        self._worked_at = now
        self._work_less_pauses += seconds
        # While some wait for the rest, as in an evaluation on one rank, this is not the job's usual work.
        ordinary = _SPINNING not in states
        for name, past in self._gpus.items():
            if past.state is _WORKING:
                past.has_worked = True
                if ordinary and (use := uses[name]):
                    past.samples.append(use)
        self._block_work += seconds * ordinary
        if self._block_work >= self._block_seconds:
            self._block_work = 0
            # A block without traffic is an evaluation, or ranks that work apart and so cannot wait.
            if (pace := sum(past.close_block() for past in self._gpus.values())) >= _BACKGROUND:
                self._paces.append(pace)
            self._pauses.append(0)
            self._steady = self._keeps_its_pace()
            uneven = not self._steady and len(self._paces) >= _UNEVEN_AFTER
            self._uneven_left = _UNEVEN_FOR if uneven else max(self._uneven_left - 1, 0)

    def _keeps_its_pace(self) -> bool:
        paces = list(self._paces)
        if len(paces) < _BLOCKS + _LAG or sum(self._pauses) > _MOST_PAUSES * len(self._pauses):
            return False
        change = median(abs(later - earlier) for earlier, later in zip(paces, paces[_LAG:], strict=False))
        return change <= _MOST_CHANGE * median(paces)


def _activity(name: str, past: _GpuPast) -> GpuActivity:
    return GpuActivity(
        id=name,
        state=past.state,
        power=past.power,
        recent=past.recent,
        usual=past.usual,
        longest_idle=round(past.longest_idle),
    )


def _means(rows: Collection[_Row]) -> list[float | None]:
    """By column, of the values that are known."""
    means: list[float | None] = []
    for column in zip(*rows, strict=True):
        known = len(column) - column.count(None)
        means.append(sum(filter(None, column)) / known if known else None)
    return means
