"""A port's counter files: each is read, fails and is backed off on its own."""

from collections.abc import Mapping
from dataclasses import dataclass

from ..filetree import FileTree, names, printable

_FAILURES_BEFORE_BACKOFF = 3
_FIRST_BACKOFF = 60.0
_LONGEST_BACKOFF = 1800.0

# 32 bits wide, or 64 on an adapter with extended counters. The four change width together.
_TRAFFIC = ("port_xmit_data", "port_rcv_data", "port_xmit_packets", "port_rcv_packets")
# Widths from the PortCounters attribute. These counters stop at the ceiling; they do not wrap.
_BITS = {
    "symbol_error": 16,
    "link_error_recovery": 8,
    "link_downed": 8,
    "port_rcv_errors": 16,
    "port_rcv_remote_physical_errors": 16,
    "port_rcv_switch_relay_errors": 16,
    "port_xmit_discards": 16,
    "port_xmit_constraint_errors": 8,
    "port_rcv_constraint_errors": 8,
    "local_link_integrity_errors": 4,
    "excessive_buffer_overrun_errors": 4,
    "VL15_dropped": 16,
    "port_xmit_wait": 32,
} | dict.fromkeys(_TRAFFIC, 32)


@dataclass(slots=True)
class _Backoff:
    failures: int = 0  # in a row
    due: float = 0.0

    def fail(self, now: float) -> None:
        self.failures += 1
        doublings = min(self.failures - _FAILURES_BEFORE_BACKOFF, 16)
        self.due = now + min(_FIRST_BACKOFF * 2**doublings, _LONGEST_BACKOFF) if doublings >= 0 else now


class CounterFolder:
    """One folder of counters. A failed read can cost a line in the kernel log, hence the back-off."""

    def __init__(self, sysfs: FileTree) -> None:
        self.errors = 0
        self._sysfs = sysfs
        self._paths: dict[str, str] = {}
        self._failing: dict[str, _Backoff] = {}
        self._refusing: _Backoff | None = None  # while no file at all answers

    def scan(self, folder: str) -> bool:
        """Learn which files there are, and return whether there are any."""
        # `lifespan` is a setting, and vport_ files count for representors: on an uplink they stay 0.
        listed = names(self._sysfs, folder)
        files = [name for name in listed if name != "lifespan" and not name.startswith("vport_")]
        self._paths = {printable(name): f"{folder}/{name}" for name in files}
        return bool(files)

    def retry_now(self) -> None:
        self._failing, self._refusing = {}, None

    def read(self, now: float) -> dict[str, int]:
        if not self._paths or (self._refusing and not self._answers_again(self._refusing, now)):
            return {}
        values = {}
        for name, path in self._paths.items():
            backoff = self._failing.get(name)
            if backoff and now < backoff.due:
                continue
            value = self._value(path)
            if value is None:
                self._failing.setdefault(name, _Backoff()).fail(now)
                continue
            values[name] = value
            if backoff:
                del self._failing[name]
        if not values:
            self._refusing = _Backoff(failures=1)
        return values

    def _answers_again(self, refusing: _Backoff, now: float) -> bool:
        """One file tests an adapter that refused them all, and the files take turns."""
        if now < refusing.due:
            return False
        paths = list(self._paths.values())
        if self._value(paths[refusing.failures % len(paths)]) is None:
            refusing.fail(now)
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
        self._ceilings = {name: 2**bits - 1 for name, bits in _BITS.items()}
        self._previous: Mapping[str, int] = {}

    def update(self, counters: Mapping[str, int]) -> tuple[str, ...]:
        previous, self._previous = self._previous, counters
        high = [name for name, ceiling in self._ceilings.items() if counters.get(name, 0) >= ceiling]
        if not high:
            return ()
        wider = {name for name in high if counters[name] > self._ceilings[name]}
        # The kernel offers the unicast counters only with the 64-bit set.
        if "unicast_xmit_packets" in counters or not wider.isdisjoint(_TRAFFIC):
            wider.update(_TRAFFIC)
        for name in wider:
            self._ceilings.pop(name, None)
        # A traffic counter of unknown width that has just arrived at 2^32-1 may be passing through.
        passing = {
            name for name in high if name in _TRAFFIC and previous.get(name) not in (None, counters[name])
        }
        return tuple(sorted(set(high) - wider - passing))
