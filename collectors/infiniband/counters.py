"""A port's counter files: each is read, fails and is backed off on its own."""

import re
from collections.abc import Mapping
from itertools import filterfalse

from ..common.backoff import Backoff, doubling
from ..filetree import FileTree, names, printable
from ..readings.rdma import COUNTER_CEILINGS, TRAFFIC_COUNTERS

# Read in each pass even while they stand still: traffic, congestion, and the only trace of a brief drop.
_ALWAYS_READ = re.compile(
    r"port_(xmit|rcv)_(data|packets)(_64)?|[tr]x_(bytes|pkts)|(sent|rcvd)_pkts|port_xmit_wait|link_downed"
)
_RETRY_DELAYS = (0.0, 0.0, *doubling(60.0, 1800.0))  # only the third failure in a row begins a wait


class CounterFolder:
    """One folder of counters. A failed read can cost a line in the kernel log, hence the back-off.

    A counter that stood still from one full pass to the next is read in full passes alone.
    """

    def __init__(self, sysfs: FileTree) -> None:
        self.errors = 0
        self._sysfs = sysfs
        self.kept: tuple[str, ...] = ()  # the counters that the last pass did not read
        self._paths: dict[str, str] = {}
        self._last_full: dict[str, int] = {}
        self._still: tuple[str, ...] = ()
        self._moving: dict[str, str] = {}  # the paths of the others
        self._file_backoffs: dict[str, Backoff] = {}
        self._folder_backoff: Backoff | None = None  # while no file at all answers

    def scan(self, folder: str) -> bool:
        """Learn which files there are, and return whether there are any."""
        # `lifespan` is a setting, and vport_ files count for representors: on an uplink they stay 0.
        listed = names(self._sysfs, folder)
        files = [name for name in listed if name != "lifespan" and not name.startswith("vport_")]
        self._paths = {printable(name): f"{folder}/{name}" for name in files}
        return bool(files)

    def retry_now(self) -> None:
        self._file_backoffs, self._folder_backoff = {}, None

    def read(self, now: float, *, full: bool) -> dict[str, int]:
        if self._still and not full:
            values = self._read(self._moving, now, self._last_full)
            self.kept = self._still
            return values
        before, values = self._last_full, self._read_all(now)
        still = tuple([name for name, value in values.items() if before.get(name) == value])
        self._still = tuple(filterfalse(_ALWAYS_READ.fullmatch, still))
        self._moving = {name: path for name, path in self._paths.items() if name not in self._still}
        self._last_full, self.kept = values, ()
        return values

    def _read_all(self, now: float) -> dict[str, int]:
        if not self._paths or (self._folder_backoff and not self._probe(self._folder_backoff, now)):
            return {}
        if not (values := self._read(self._paths, now, {})):
            self._folder_backoff = Backoff(_RETRY_DELAYS)
            self._folder_backoff.fail(now)
        return values

    def _read(self, paths: dict[str, str], now: float, known: dict[str, int]) -> dict[str, int]:
        values = dict(known)  # in its order, so that the series keep theirs
        for name, path in paths.items():
            backoff = self._file_backoffs.get(name)
            if backoff and not backoff.due(now):
                values.pop(name, None)
                continue
            value = self._value(path)
            if value is None:
                self._file_backoffs.setdefault(name, Backoff(_RETRY_DELAYS)).fail(now)
                values.pop(name, None)
                continue
            values[name] = value
            if backoff:
                del self._file_backoffs[name]
        return values

    def _probe(self, backoff: Backoff, now: float) -> bool:
        """One file tests an adapter that refused them all, and the files take turns."""
        if not backoff.due(now):
            return False
        paths = list(self._paths.values())
        if self._value(paths[backoff.failures % len(paths)]) is None:
            backoff.fail(now)
            return False
        self.retry_now()
        return True

    def _value(self, path: str) -> int | None:
        try:
            value = int(self._sysfs.read(path))
        except (OSError, ValueError):  # EINVAL from firmware, or the text "N/A (no PMA)"
            value = -1
        if 0 <= value < 2**64:
            return value
        self.errors += 1
        return None


class Saturation:
    """Tells which of a port's counters are stuck at their ceiling."""

    def __init__(self) -> None:
        self._ceilings = dict(COUNTER_CEILINGS)
        self._previous: Mapping[str, int] = {}

    def update(self, counters: Mapping[str, int]) -> tuple[str, ...]:
        previous, self._previous = self._previous, counters
        high = [name for name, ceiling in self._ceilings.items() if counters.get(name, 0) >= ceiling]
        if not high:
            return ()
        wider = {name for name in high if counters[name] > self._ceilings[name]}
        # The kernel offers the unicast counters only with the 64-bit set.
        if "unicast_xmit_packets" in counters or not wider.isdisjoint(TRAFFIC_COUNTERS):
            wider.update(TRAFFIC_COUNTERS)
        for name in wider:
            self._ceilings.pop(name, None)
        # A traffic counter of unknown width that has just arrived at 2^32-1 may be passing through.
        passing = {
            name
            for name in high
            if name in TRAFFIC_COUNTERS and previous.get(name) not in (None, counters[name])
        }
        return tuple(sorted(set(high) - wider - passing))
