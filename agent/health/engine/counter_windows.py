"""How counters have increased lately, in bounded memory. One that stands still costs one comparison."""

from collections import deque
from collections.abc import Collection, Hashable, Mapping
from typing import NamedTuple

from ..thresholds import Thresholds
from .observation import Evidence, Value

MINUTE, HOUR = 60.0, 3600.0
_SPANS = 24  # in a window
_SLICES = 5  # of the time for which a rate must be sustained
_SHORTEST = 1.0  # seconds over which a rate is told


class CounterWindow:
    """One counter's increases over a window. Each is spread evenly over the time between its two readings."""

    __slots__ = ("_spans", "_window")

    def __init__(self, window: float) -> None:
        self._window = window
        # Two neighbours that were not merged cover more than one span's share, so this covers the window.
        self._spans: deque[tuple[float, float, float]] = deque(maxlen=2 * _SPANS + 2)

    def add(self, start: float, end: float, amount: float) -> None:
        if self._spans and end - self._spans[-1][0] <= self._window / _SPANS:
            start, _, earlier = self._spans.pop()
            amount += earlier
        self._spans.append((start, end, amount))

    def between(self, since: float, until: float) -> float:
        total = 0.0
        for start, end, amount in reversed(self._spans):
            if end <= since:
                break
            if start == end:
                total += amount if end <= until else 0
            elif start < until:
                total += amount * (min(end, until) - max(start, since)) / (end - start)
        return total

    def start_within(self, since: float) -> float:
        """When the increases began that count from this time on."""
        return max(since, min(start for start, end, _ in self._spans if end > since))

    def slices(self, now: float, length: float, count: int) -> list[float]:
        """The last `length` seconds in equal parts, oldest first."""
        step = length / count
        return [self.between(now - step * back, now - step * (back - 1)) for back in range(count, 0, -1)]


class CounterLimit(NamedTuple):
    rate: float
    unit: str
    period: float  # the seconds in that unit
    window: float  # over which it is averaged

    @property
    def per_second(self) -> float:
        return self.rate / self.period

    def evidence(self, reason: str, template: str, per_second: float, details: dict[str, Value]) -> Evidence:
        observed = float(f"{per_second * self.period:.6g}")
        return Evidence(reason, template, observed, self.rate, self.unit, details, measured=True)


def per_second(rate: float) -> CounterLimit:
    return CounterLimit(rate, "per_second", 1, MINUTE)


def per_minute(rate: float) -> CounterLimit:
    return CounterLimit(rate, "per_minute", MINUTE, MINUTE)


def per_hour(rate: float) -> CounterLimit:
    return CounterLimit(rate, "per_hour", HOUR, HOUR)


class CounterWindows:
    """The counters of one link or device."""

    __slots__ = ("_increases", "_kept", "_read_at", "_starts", "_values", "_watched_from", "_windows")

    def __init__(self) -> None:
        self._values: Mapping[str, float] | None = None
        self._read_at = self._watched_from = 0.0
        self._kept: dict[str, float] = {}  # when each was last read
        self._starts: dict[str, float] = {}  # of the increases
        self._increases: dict[str, float] = {}
        self._windows: dict[tuple[str, str], CounterWindow] = {}

    def read(
        self, values: Mapping[str, float], now: float, kept: Collection[str] = ()
    ) -> Mapping[str, float]:
        """Take a reading, and return each increase. The values of `kept` are from an earlier time."""
        before, self._values = self._values, values
        last, self._read_at = self._read_at, now
        read_at = self._kept
        if kept or read_at:
            self._kept = {name: read_at.get(name, last if before else now) for name in kept if name in values}
        if before is None:
            self._watched_from = now
        self._increases = {}
        if before is not None and values != before:
            self._increases = {
                name: amount
                for name, value in values.items()
                if value != (old := before.get(name, value)) and (amount := _increase(old, value)) > 0
            }
            self._starts = {name: read_at.get(name, last) for name in self._increases}
        return self._increases

    @property
    def values(self) -> Mapping[str, float]:
        return self._values or {}

    def interrupt(self) -> None:
        """What is counted from the last reading to the next is not the link's fault: it was down."""
        self._values = {}

    def rate(self, name: str) -> float:
        """A second, between the last two readings."""
        if name not in self._increases:
            return 0.0
        return self._increases[name] / max(self._read_at - self._starts[name], _SHORTEST)

    # Each of these judges one counter's latest increase, and is called once for it. `subject` begins the
    # template of the evidence, which goes on "at 300 an hour".

    def total(self, name: str, window: float) -> float:
        return self._record(name, "limit", window).between(self._read_at - window, self._read_at)

    def exceeds(self, name: str, limit: CounterLimit, subject: str, **details: Value) -> Evidence | None:
        allowed, count = limit.rate * limit.window / limit.period, self.total(name, limit.window)
        if count < allowed:
            return None
        start = self._windows[name, "limit"].start_within(self._read_at - limit.window)
        if self._increases[name] >= allowed:  # a burst, which older and rarer errors must not dilute
            count, start = self._increases[name], self._starts[name]
        seconds = max(self._read_at - start, _SHORTEST)
        template = f"{subject} at $observed ($count in $seconds s), against a limit of $expected"
        details |= {"counter": name, "count": round(count), "seconds": round(seconds)}
        return limit.evidence("high_rate", template, count / seconds, details)

    def stays_above(self, name: str, limit: CounterLimit, length: float, subject: str) -> Evidence | None:
        window, least = self._record(name, "sustained", length), limit.per_second * length / _SLICES
        if window.between(self._read_at - length / _SLICES, self._read_at) < least:  # as on any busy port
            return None
        if min(slices := window.slices(self._read_at, length, _SLICES)) < least:
            return None
        template = f"{subject} steadily at $observed, against a limit of $expected"
        return limit.evidence("sustained_rate", template, sum(slices) / length, {"counter": name})

    def grows(
        self, name: str, thresholds: Thresholds, already: bool, subject: str, **details: Value
    ) -> Evidence | None:
        """Errors that keep coming, and faster than before. One burst is no trend."""
        window = self._record(name, "trend", 2 * thresholds.trend_window)
        length = min(self._read_at - self._watched_from, 2 * thresholds.trend_window)
        if length < thresholds.trend_window:
            return None
        if (later := window.between(self._read_at - length / 2, self._read_at)) < thresholds.trend_errors:
            return None
        earlier = window.between(self._read_at - length, self._read_at - length / 2)
        # Steady growth is an ever smaller factor, so a trend that was found stands while there is any.
        if later <= earlier * (1.05 if already else thresholds.trend_growth):
            return None
        quarters = window.slices(self._read_at, length / 2, 4)
        if min(quarters) <= earlier / len(quarters):
            return None
        before = per_hour(round(earlier * HOUR / (length / 2), 3))
        template = f"{subject} at a growing rate: $observed, up from $expected"
        return before.evidence("growing_rate", template, later / (length / 2), details | {"counter": name})

    def _record(self, name: str, use: str, window: float) -> CounterWindow:
        if (counted := self._windows.get((name, use))) is None:
            counted = self._windows[name, use] = CounterWindow(window)
        counted.add(self._starts[name], self._read_at, self._increases[name])
        return counted


def _increase(before: float, now: float) -> float:
    """After a reset, all that a counter holds is new. A small fall is more likely a stale reading."""
    return now if now < before / 2 else now - before


class WindowsByDevice(dict[Hashable, CounterWindows]):
    """Counters by the identity of what they count: never by an id, which can pass to another device."""

    def __missing__(self, key: Hashable) -> CounterWindows:
        counters = self[key] = CounterWindows()
        return counters

    def forget(self, serial: str) -> None:
        """Drop a card's counters, whose keys are its serial or begin with it."""
        for key in [key for key in self if (key[0] if isinstance(key, tuple) else key) == serial]:
            del self[key]
