"""How counters have risen lately, in bounded memory. A counter that stands still costs one comparison."""

from collections import deque
from collections.abc import Hashable, Mapping
from typing import NamedTuple

from ..thresholds import Thresholds

MINUTE, HOUR = 60.0, 3600.0
_SPANS = 24  # in a window


class CounterWindow:
    """One counter's rises over a window. Each is spread evenly over the time between its two readings."""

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
                total += amount * (end <= until)
            elif start < until:
                total += amount * (min(end, until) - max(start, since)) / (end - start)
        return total

    def slices(self, now: float, length: float, count: int) -> list[float]:
        """The last `length` seconds in equal parts, oldest first."""
        step = length / count
        return [self.between(now - step * back, now - step * (back - 1)) for back in range(count, 0, -1)]


class CounterLimit(NamedTuple):
    amount: float
    window: float
    words: str  # "120 an hour"


def per_second(rate: float) -> CounterLimit:
    return CounterLimit(rate * MINUTE, MINUTE, f"{rate:g} a second")


def per_minute(rate: float) -> CounterLimit:
    return CounterLimit(rate, MINUTE, f"{rate:g} a minute")


def per_hour(rate: float) -> CounterLimit:
    return CounterLimit(rate, HOUR, f"{rate:g} an hour")


class CounterWindows:
    """The counters of one link or device."""

    __slots__ = ("_histories", "_read_at", "_rises", "_start", "_values", "_watched_from")

    def __init__(self) -> None:
        self._values: Mapping[str, float] | None = None
        self._read_at = self._start = self._watched_from = 0.0
        self._rises: dict[str, float] = {}
        self._histories: dict[tuple[str, str], CounterWindow] = {}

    def read(self, values: Mapping[str, float], now: float) -> Mapping[str, float]:
        """Take a reading, and return what has risen by how much. A counter that fell was reset."""
        before, self._values = self._values, values
        self._start, self._read_at = self._read_at, now
        if before is None:
            self._watched_from = now
        if before is None or values == before:
            self._rises = {}
        else:
            self._rises = {
                name: rise for name, value in values.items() if (rise := value - before.get(name, value)) > 0
            }
        return self._rises

    def interrupt(self) -> None:
        """What is counted from the last reading to the next is not the link's fault: it was down."""
        self._values = {}

    # Each of these judges one counter's latest rise, and is called once for it.

    def exceeds(self, name: str, limit: CounterLimit) -> bool:
        history = self._record(name, "limit", limit.window)
        return history.between(self._read_at - limit.window, self._read_at) >= limit.amount

    def stays_above(self, name: str, rate: float, length: float) -> bool:
        slices = self._record(name, "sustained", length).slices(self._read_at, length, 5)
        return min(slices) >= rate * length / len(slices)

    def grows(self, name: str, thresholds: Thresholds, already: bool) -> bool:
        """Whether errors keep coming, and faster than before. One burst is no trend."""
        history = self._record(name, "trend", 2 * thresholds.trend_window)
        length = min(self._read_at - self._watched_from, 2 * thresholds.trend_window)
        if length < thresholds.trend_window:
            return False
        if (later := history.between(self._read_at - length / 2, self._read_at)) < thresholds.trend_errors:
            return False
        earlier = history.between(self._read_at - length, self._read_at - length / 2)
        # Steady growth is an ever smaller factor, so a trend that was found stands while there is any.
        if later <= earlier * (1.05 if already else thresholds.trend_growth):
            return False
        quarters = history.slices(self._read_at, length / 2, 4)
        return min(quarters) > earlier / len(quarters)

    def _record(self, name: str, use: str, window: float) -> CounterWindow:
        if (history := self._histories.get((name, use))) is None:
            history = self._histories[name, use] = CounterWindow(window)
        history.add(self._start, self._read_at, self._rises[name])
        return history


class WindowsByDevice(dict[Hashable, CounterWindows]):
    """Counters by the identity of what they count: never by an id, which can pass to another device."""

    def __missing__(self, key: Hashable) -> CounterWindows:
        counters = self[key] = CounterWindows()
        return counters

    def forget(self, serial: str) -> None:
        """Drop a card's counters, whose keys are its serial or begin with it."""
        for key in [key for key in self if (key[0] if isinstance(key, tuple) else key) == serial]:
            del self[key]
