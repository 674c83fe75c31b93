"""Xid, SXid, mlx5 and AER events from the kernel log, from the start of this boot."""

import logging
import re
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path

from ..common.clock import Clock
from ..events import EventStore
from ..readings.events import Events
from .lines import Line, parse_line
from .messages import MARKERS, MessageParser, without_process_name
from .sources import LogSource, open_source, unreadable

_LONGEST_READ = 1.0  # seconds; the rest of a storm waits for the next call
_LONGEST_TURN, _REST = 0.001, 0.0001
_CLOCK_SLACK = 5.0  # the boot time is known only to the second
_MARKED = re.compile(b"|".join(map(re.escape, MARKERS)))
_XID = re.compile(rb"NVRM: *Xid")
_MOST_COMPLAINTS = 5

_log = logging.getLogger(__name__)


class KernelLogCollector:
    """`behind` is true while the last read stopped short of the end of the log."""

    def __init__(
        self,
        path: Path,
        store: EventStore,
        boot_time: Callable[[], float | None],
        clock: Clock,
        *,
        blocking: bool = False,
    ) -> None:
        self._blocking = blocking
        self.behind = False
        self._path = path
        self._store = store
        self._boot_time = boot_time
        self._clock = clock
        self._source: LogSource | None = None
        self._tried = False
        self._parser = MessageParser()
        self.ignored = 0  # lines with an Xid that are not the kernel's
        self._events = 0
        self._caught_up_at: float | None = None  # monotonic

    def read(self) -> int:
        """Move what is new into the store, and return how many events the log has held so far."""
        self._tried = True
        source = self._source = self._source or open_source(
            self._path, self._store.add_overrun, blocking=self._blocking
        )
        started = self._clock.monotonic()
        began = rested = time.monotonic()  # real time, even under a simulated clock
        self.behind = False
        try:
            while (text := source.take()) is not None:
                self._record(text, source.live)
                if time.monotonic() - began > _LONGEST_READ:
                    self.behind = True
                    return self._events
                if time.monotonic() - rested > _LONGEST_TURN:
                    # A read lets go of the GIL too briefly for a waiting thread to get it, yet restarts
                    # that thread's wait for a forced switch. Without a real pause, scrapes stall for seconds.
                    time.sleep(_REST)
                    rested = time.monotonic()
        except OSError as error:
            raise unreadable(self._path, error) from error
        self._caught_up_at = started
        return self._events

    def is_quiet(self) -> bool:
        """Whether a read would find nothing. Any thread may ask."""
        source, now = self._source, self._clock.monotonic()
        if source is None:
            return self._tried  # a log that cannot be opened is tried again by the samples
        if self._caught_up_at is None or self.behind or not source.is_quiet():
            return False
        self._caught_up_at = now
        return True

    def open_notifier(self) -> int | None:
        """A new descriptor that becomes readable when the log has more. Raises OSError."""
        return self._source.open_notifier() if self._source else None

    def mark_caught_up(self) -> None:
        """The notifier has been silent until now, so whatever is waiting has only just been logged."""
        if self._caught_up_at is not None and not self.behind:
            self._caught_up_at = self._clock.monotonic()

    def close(self) -> None:
        if self._source:
            self._source.close()
            self._source = None

    def _record(self, text: bytes, live: bool) -> None:
        now, boot_time = self._clock.wall(), self._boot_time()
        for raw, line in _marked_lines(text, now):
            if line and (event := self._parser.parse(line, self._time_of(line, live, now, boot_time))):
                self._events += 1
                self._store.add(event)
            elif _XID.search(raw):
                self._complain(raw)

    def _time_of(self, line: Line, live: bool, now: float, boot_time: float | None) -> float | None:
        when = line.time if line.uptime is None or boot_time is None else boot_time + line.uptime
        if live:
            return self._since_last_read(when, now)
        from_another_boot = line.uptime is not None and when is not None and when > now + _CLOCK_SLACK
        return None if from_another_boot else when

    def _complain(self, raw: bytes) -> None:
        self.ignored += 1
        if self.ignored <= _MOST_COMPLAINTS:
            _log.warning(
                "%s: this Xid is not counted, since the line is a program's or is damaged%s: %r",
                self._path,
                " (later ones will not be listed)" if self.ignored == _MOST_COMPLAINTS else "",
                raw[:200].decode(errors="replace"),
            )

    def _since_last_read(self, when: float | None, now: float) -> float | None:
        """The kernel's log clock is not steered by NTP, and drifts by minutes over months. A record that
        was not there at the last read happened since then, whatever it says."""
        if self._caught_up_at is None:
            return when and min(when, now)
        earliest = now - (self._clock.monotonic() - self._caught_up_at)
        return now if when is None else min(max(when, earliest), now)


def saved_events(path: Path, boot_time: float | None) -> tuple[Events, int]:
    """The events, and how many Xids were ignored. Reads to the end, also of a pipe whose writer is slow."""
    store = EventStore()
    with closing(KernelLogCollector(path, store, lambda: boot_time, Clock(), blocking=True)) as collector:
        collector.read()
        while collector.behind:
            collector.read()
        collector.read()  # a pipe's last line, if it has no newline
    return store.reading(), collector.ignored


def relevant_lines(path: Path) -> list[str]:
    """The lines of a log that make events, without the names of processes and hosts."""
    parser, now, kept = MessageParser(), time.time(), []
    with closing(open_source(path, on_overrun=lambda: None)) as source:
        try:
            for text in iter(source.take, None):
                for _, line in _marked_lines(text, now):
                    if line and parser.parse(line, None):
                        lines = filter(None, (parser.opening_line, line))
                        kept += [part.prefix + without_process_name(part.message) for part in lines]
        except OSError as error:
            raise unreadable(path, error) from error
    return kept


def _marked_lines(text: bytes, now: float) -> Iterator[tuple[bytes, Line | None]]:
    if any(marker in text for marker in MARKERS):
        for raw in filter(_MARKED.search, text.splitlines()):
            yield raw, parse_line(raw.decode(errors="replace"), now)
