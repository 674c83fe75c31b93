"""From one workload's samples on one node to its activity. Only the agent has the job's past."""

from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from statistics import quantiles
from typing import NamedTuple

from msgspec.structs import astuple

from ..thresholds import Thresholds
from .activity import GpuActivity, Means, Pause, RankState, WorkloadActivity

_BLOCKS = 5  # in `sustained`
_PACE_BLOCKS, _MOST_SPREAD = 60, 0.3  # a pace is even if its quartiles lie within this share of its median
_BUSY, _IDLE, _MEMORY_AT_REST, _TENSOR_AT_REST = 0.9, 0.1, 0.02, 0.005
_COLLAPSED, _BACKGROUND = 0.01, 1e5  # a share of its best traffic; bytes a second
_LOW_POWER, _LOW_OF_LIMIT = 0.85, 0.5  # shares of its best; of the limit, while it has no past
_WORKING, _SPINNING, _IDLE_STATE = RankState.WORKING, RankState.SPINNING, RankState.IDLE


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
        self.best: Means | None = None
        self.idle_for = self.longest_idle = 0.0
        self.samples: list[GpuUse] = []  # of the open block
        self._blocks: deque[Means] = deque(maxlen=_BLOCKS)

    def state_of(self, use: GpuUse | None, power_limit: float | None) -> RankState:
        if use and not use.process and self.has_worked:
            return RankState.EXITED
        if not use or use.utilization is None:
            return RankState.UNKNOWN
        best = self.best or Means()
        if (
            (use.tensor or 0) > _TENSOR_AT_REST
            or (use.memory_utilization or 0) >= _MEMORY_AT_REST
            or (use.nvlink or 0) > max(_COLLAPSED * (best.nvlink or 0), _BACKGROUND)
            or (use.network or 0) > max(_COLLAPSED * (best.network or 0), _BACKGROUND)
        ):
            return _WORKING
        if use.utilization <= _IDLE:
            return _IDLE_STATE
        low = _LOW_POWER * best.power if best.power else _LOW_OF_LIMIT * (power_limit or 0)
        return _SPINNING if use.utilization >= _BUSY and use.power and use.power <= low else _WORKING

    def close_block(self) -> Means | None:
        if not self.samples:
            return None
        utilization, _, *others, _ = zip(*self.samples, strict=True)
        self.samples = []
        self._blocks.append(block := Means(*map(_mean, (utilization, *others))))
        if len(self._blocks) == _BLOCKS:
            recent = [_rounded(_mean(column)) for column in zip(*map(astuple, self._blocks), strict=True)]
            pairs = zip(recent, astuple(self.best or Means()), strict=True)
            self.recent = Means(*recent)
            self.best = Means(*(old if new is None else max(new, old or 0) for new, old in pairs))
        return block


class ActivityMeter:
    def __init__(self, workload: str, thresholds: Thresholds, now: float) -> None:
        self._workload = workload
        self._block_seconds = thresholds.sustained / _BLOCKS
        self._shortest_pause = thresholds.stall / 3  # shorter ones come all day, and are not worth a message
        self._gpus: dict[str, _GpuPast] = {}
        self._sampled_at = self._changed_at = self._reported_at = now
        self._worked_at: float | None = None
        self._began = now
        self._block_work = self._longest_spin = 0.0
        self._paces: deque[float] = deque(maxlen=_PACE_BLOCKS)
        self._steady = False
        self._activity: WorkloadActivity | None = None

    @property
    def gpus(self) -> Iterable[str]:
        """Those whose process has exited too."""
        return self._gpus

    @property
    def network(self) -> float:
        """The most that any of its GPUs has kept sending to the network, in bytes a second."""
        return max(((past.best.network or 0) for past in self._gpus.values() if past.best), default=0)

    def update(
        self,
        uses: Mapping[str, GpuUse | None],
        now: float,
        model: str,
        power_limit: float | None,
        local: bool,
    ) -> WorkloadActivity:
        """The same object until there is something to report. None is a GPU that could not be read."""
        seconds, self._sampled_at = now - self._sampled_at, now
        before = [past.state for past in self._gpus.values()]
        for name, use in uses.items():
            if (past := self._gpus.get(name)) is None:
                past = self._gpus[name] = _GpuPast()
            past.state, past.power = past.state_of(use, power_limit), use.power if use else None
        states = [past.state for past in self._gpus.values()]
        if _WORKING in states:
            self._worked(uses, before, states, seconds)
        for past in self._gpus.values():
            if past.state is _IDLE_STATE:
                past.idle_for += seconds * (_SPINNING in states and past.has_worked)
            elif past.idle_for:
                past.longest_idle, past.idle_for = max(past.longest_idle, past.idle_for), 0
        if states != before:
            self._changed_at = now
        elif _WORKING in states and _SPINNING not in states and now - self._changed_at > self._block_seconds:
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
                steady=self._steady,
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
        if self._worked_at is not None and before and all(state is _SPINNING for state in before):
            self._longest_spin = max(self._longest_spin, now - self._changed_at)
        self._worked_at = now
        # While some wait for the rest, as in an evaluation on one rank, this is not the job's usual work.
        usual = _SPINNING not in states
        for name, past in self._gpus.items():
            if past.state is _WORKING:
                past.has_worked = True
                if usual and (use := uses[name]):
                    past.samples.append(use)
        self._block_work += seconds * usual
        if self._block_work >= self._block_seconds:
            self._block_work = 0
            blocks = [block for past in self._gpus.values() if (block := past.close_block())]
            self._note_pace(blocks)

    def _note_pace(self, blocks: Sequence[Means]) -> None:
        """With NVLink, a block without traffic is an evaluation, or ranks that work apart."""
        pace = sum((each.nvlink or 0) + (each.network or 0) for each in blocks)
        if pace < _BACKGROUND:
            if self.network >= _BACKGROUND or any(each.nvlink is not None for each in blocks):
                return
            pace = sum(each.power or 0 for each in blocks)  # nothing counts the traffic over PCIe
        self._paces.append(pace)
        if len(self._paces) >= _BLOCKS:
            low, median, high = quantiles(self._paces, method="inclusive")
            self._steady = high - low <= _MOST_SPREAD * median


def _activity(name: str, past: _GpuPast) -> GpuActivity:
    return GpuActivity(
        id=name,
        state=past.state,
        power=_rounded(past.power),
        recent=past.recent,
        best=past.best,
        longest_idle=round(past.longest_idle),
    )


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return sum(known) / len(known) if known else None


def _rounded(value: float | None) -> float | None:
    return None if value is None else float(f"{value:.3g}")
