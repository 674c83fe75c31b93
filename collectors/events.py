"""Counts events from every source, each once, in bounded memory."""

import threading
from collections import OrderedDict, defaultdict, deque
from dataclasses import dataclass, field

from msgspec.structs import replace

from .common.clock import Clock, WallSteps
from .readings.events import Event, EventKind, Events, EventTally, Subcode

RECENT_EVENTS = 256
TALLIES_PER_KIND = 256  # by kind, so that noise from adapters cannot push out an Xid
_SUBCODES_PER_TALLY = 64
_SAME_EVENT_WITHIN = 30.0  # NVML is late with an Xid while the driver waits out a timeout
_RICHEST_SOURCE = "kernel"


@dataclass(slots=True)
class _Burst:
    """A run of like events with no long gap. Every source sees the same run, so the nth report from one
    is the nth from another, and a count for each source pairs them up however long the run is."""

    start: float
    end: float
    size: int = 0
    reports: dict[str, int] = field(default_factory=dict)
    # Serial numbers of the newest events that the kernel has yet to report.
    undescribed: deque[int] = field(default_factory=lambda: deque(maxlen=RECENT_EVENTS))


@dataclass(slots=True)
class _Tally:
    last: Event
    last_serial: int = 0
    count: int = 0
    first_time: float | None = None
    fatal_count: int = 0
    last_fatal_time: float | None = None
    burst: _Burst | None = None
    by_subcode: dict[tuple[Subcode, bool | None], "_Tally"] = field(default_factory=dict)

    def burst_at(self, time: float | None) -> _Burst | None:
        """None for an event that no other source can have seen: undated, or from the backlog."""
        burst = self.burst
        if time is None or (burst and time < burst.start - _SAME_EVENT_WITHIN):
            return None
        if burst is None or time > burst.end + _SAME_EVENT_WITHIN:
            burst = self.burst = _Burst(time, time)
        elif time > burst.end:
            burst.end = time
        return burst

    def record(self, event: Event, serial: int) -> None:
        self.count += 1
        time = event.time
        if time is not None and (self.first_time is None or time < self.first_time):
            self.first_time = time
        if time is None or self.last.time is None or time >= self.last.time:
            self.last, self.last_serial = event, serial

    def record_fatal(self, time: float | None) -> None:
        self.fatal_count += 1
        if time is not None:
            self.last_fatal_time = max(time, self.last_fatal_time or time)

    def record_subcode(self, event: Event, subcode: Subcode, serial: int) -> None:
        key = (subcode, event.fatal)
        part = self.by_subcode.pop(key, _Tally(event))
        self.by_subcode[key] = part
        if len(self.by_subcode) > _SUBCODES_PER_TALLY:
            del self.by_subcode[next(iter(self.by_subcode))]  # the one that has been quiet for longest
        part.record(event, serial)
        if event.fatal:
            part.record_fatal(event.time)

    def shift(self, seconds: float) -> None:
        for part in self.by_subcode.values():
            part.shift(seconds)
        self.last = _shifted(self.last, seconds)
        if self.first_time is not None:
            self.first_time += seconds
        if self.last_fatal_time is not None:
            self.last_fatal_time += seconds
        if self.burst:
            self.burst.start += seconds
            self.burst.end += seconds

    def reading(self) -> EventTally:
        return EventTally(
            self.count,
            self.last,
            self.first_time,
            self.fatal_count,
            self.last_fatal_time,
            self.last_serial,
            tuple(part.reading() for part in self.by_subcode.values()),
        )


class EventStore:
    """Safe to call from any thread."""

    def __init__(self, clock: Clock | None = None) -> None:
        self._lock = threading.Lock()
        self._steps = WallSteps(clock or Clock())
        self._tallies: dict[EventKind, OrderedDict[tuple[str, str], _Tally]] = defaultdict(OrderedDict)
        self._recent: deque[Event] = deque(maxlen=RECENT_EVENTS)
        self._total = 0
        self._overruns = 0
        self._reading: Events | None = None

    def add(self, event: Event) -> bool:
        """Count an event. False means that another source has reported it already."""
        with self._lock:
            self._follow_clock()
            tally = self._tally_for(event)
            if event.subcode:
                tally.record_subcode(event, event.subcode, self._total)
            burst = tally.burst_at(event.time)
            if burst:
                reports = burst.reports[event.source] = burst.reports.get(event.source, 0) + 1
                if reports <= burst.size:
                    if event.source == _RICHEST_SOURCE:
                        self._enrich(tally, burst, event)
                    return False
                burst.size = reports
                if event.source != _RICHEST_SOURCE:
                    burst.undescribed.append(self._total)
            tally.record(event, self._total)
            if event.fatal:
                tally.record_fatal(event.time)
            self._recent.append(event)
            self._total += 1
            self._reading = None
            return True

    def add_overrun(self) -> None:
        """Note that the kernel overwrote records before they were read."""
        with self._lock:
            self._overruns += 1
            self._reading = None

    def reading(self) -> Events:
        """The same object until something changes."""
        with self._lock:
            self._follow_clock()
            if self._reading is None:
                tallies = tuple(
                    self._tallies[kind][key].reading()
                    for kind in sorted(self._tallies)
                    for key in sorted(self._tallies[kind])
                )
                self._reading = Events(tallies, self._total, tuple(self._recent), self._overruns)
            return self._reading

    def _follow_clock(self) -> None:
        """Or a step back would make new events look like the backlog, which is counted for each source."""
        if step := self._steps.take():
            for tallies in self._tallies.values():
                for tally in tallies.values():
                    tally.shift(step)
            self._recent = deque((_shifted(event, step) for event in self._recent), RECENT_EVENTS)
            self._reading = None

    def _tally_for(self, event: Event) -> _Tally:
        tallies, key = self._tallies[event.kind], (event.device, event.code)
        if tally := tallies.get(key):
            tallies.move_to_end(key)
            return tally
        if len(tallies) == TALLIES_PER_KIND:
            tallies.popitem(last=False)  # the one that has been quiet for longest
        tally = tallies[key] = _Tally(event)
        return tally

    def _enrich(self, tally: _Tally, burst: _Burst, event: Event) -> None:
        """Give an event that is already counted the kernel's message."""
        self._reading = None
        if event.fatal:
            tally.record_fatal(event.time)
        if burst.size - burst.reports[_RICHEST_SOURCE] >= len(burst.undescribed):
            return  # too far back to be among the recent events
        serial = burst.undescribed.popleft()
        if (age := self._total - serial) <= len(self._recent):
            self._recent[-age] = _merged(self._recent[-age], event)
        if serial == tally.last_serial:
            tally.last = _merged(tally.last, event)


def _shifted(event: Event, seconds: float) -> Event:
    return event if event.time is None else replace(event, time=event.time + seconds)


def _merged(first: Event, richer: Event) -> Event:
    # The time stays, so that the event does not look like a new one.
    instance = first.gpu_instance if richer.gpu_instance is None else richer.gpu_instance
    return replace(richer, time=first.time, gpu_instance=instance)
