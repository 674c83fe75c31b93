"""The part of a port that is costly to read: its counters and its partition table."""

from typing import Any

from ..common.clock import Clock
from ..common.pace import SlowPace
from ..filetree import FileTree, integer, names
from .counters import CounterFolder, Saturation

# The partition table is 128 files, so it is read this often and when the port changes.
_DESCRIBE_EVERY = 600.0
_PARTITION_NUMBER = 0x7FFF  # the top bit is membership; a key with none of these bits is an empty entry

_STANDARD, _HARDWARE, _LEGACY = range(3)
_WORD = 4  # InfiniBand counts data in 4-byte words, whatever the link's width
# Folder, file and scale, by preference. EFA and bnxt_re have tx_bytes; soft-RoCE has sent_pkts.
_TRAFFIC_SOURCES = {
    "transmit_bytes": (
        (_STANDARD, "port_xmit_data", _WORD),
        (_LEGACY, "port_xmit_data_64", _WORD),
        (_HARDWARE, "tx_bytes", 1),
    ),
    "receive_bytes": (
        (_STANDARD, "port_rcv_data", _WORD),
        (_LEGACY, "port_rcv_data_64", _WORD),
        (_HARDWARE, "rx_bytes", 1),
    ),
    "transmit_packets": (
        (_STANDARD, "port_xmit_packets", 1),
        (_LEGACY, "port_xmit_packets_64", 1),
        (_HARDWARE, "tx_pkts", 1),
        (_HARDWARE, "sent_pkts", 1),
    ),
    "receive_packets": (
        (_STANDARD, "port_rcv_packets", 1),
        (_LEGACY, "port_rcv_packets_64", 1),
        (_HARDWARE, "rx_pkts", 1),
        (_HARDWARE, "rcvd_pkts", 1),
    ),
}


class PortCounters:
    def __init__(self, sysfs: FileTree, clock: Clock, adapter: str, number: int, *, only_port: bool) -> None:
        self._sysfs = sysfs
        self._clock = clock
        self._adapter = adapter
        self._path = f"{adapter}/ports/{number}"
        self._only_port = only_port
        self._folders = [CounterFolder(sysfs) for _ in (_STANDARD, _HARDWARE, _LEGACY)]
        self._pace = SlowPace(self._path, clock.monotonic())
        self._saturation = Saturation()
        self._traffic_sources: dict[str, tuple[tuple[int, str, int], ...]] = {}
        self._description: dict[str, Any] = {}
        self._describe_at = 0.0
        self._drops: int | None = None

    @property
    def errors(self) -> int:
        return sum(folder.errors for folder in self._folders)

    def read(self, *, port_changed: bool) -> dict[str, Any]:
        """Fields of a Port."""
        if describing := port_changed or self._clock.monotonic() >= self._describe_at:
            self._description = self._describe()
            self._describe_at = self._clock.monotonic() + _DESCRIBE_EVERY
        now = self._clock.monotonic()
        if port_changed:
            self._pace.hurry(now)
            for folder in self._folders:
                folder.retry_now()
        full = self._pace.is_due(now) or describing
        counters = [folder.read(now, full=full) for folder in self._folders]
        drops = counters[_STANDARD].get("link_downed")
        if drops != self._drops and not full:  # the link went down and came back between two looks
            self._pace.hurry(now)
            counters = [folder.read(now, full=True) for folder in self._folders]
        self._drops = drops
        return {
            **self._description,
            **self._traffic(counters),
            "counters": counters[_STANDARD],
            "hw_counters": counters[_HARDWARE],
            "legacy_counters": counters[_LEGACY],
            "saturated": self._saturation.update(counters[_STANDARD]),
            "counters_time": now,
            "counters_kept": self._folders[_STANDARD].kept + self._folders[_HARDWARE].kept,
        }

    def _traffic(self, counters: list[dict[str, int]]) -> dict[str, int]:
        # A total keeps to the first file that answered: changing files would make it jump.
        totals = {}
        for field, sources in _TRAFFIC_SOURCES.items():
            for source in self._traffic_sources.get(field, sources):
                folder, name, scale = source
                if name in counters[folder]:
                    self._traffic_sources[field] = (source,)
                    totals[field] = counters[folder][name] * scale
                    break
        return totals

    def _describe(self) -> dict[str, Any]:
        sysfs, path = self._sysfs, self._path
        self._folders[_STANDARD].scan(f"{path}/counters")
        self._folders[_LEGACY].scan(f"{path}/counters_ext")
        hardware = f"{path}/hw_counters"
        if not self._folders[_HARDWARE].scan(hardware) and self._only_port:
            hardware = f"{self._adapter}/hw_counters"  # some drivers count by adapter alone
            self._folders[_HARDWARE].scan(hardware)
        lifespan = integer(sysfs, f"{hardware}/lifespan")
        indexes = sorted(names(sysfs, f"{path}/pkeys"), key=len)  # stable, so in numeric order
        keys = (integer(sysfs, f"{path}/pkeys/{index}", 16) for index in indexes)
        return {
            "partition_keys": tuple(dict.fromkeys(key for key in keys if key and key & _PARTITION_NUMBER)),
            "hw_counters_lifespan": None if lifespan is None else lifespan / 1000,
        }
