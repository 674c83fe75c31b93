"""One RDMA device. Its `read_` methods may wait for the firmware; the others give what is known so far."""

import math
import threading
from collections.abc import Callable, Collection

from msgspec.structs import replace

from ..common.clock import Clock
from ..filetree import FileTree, printable, text
from ..readings.rdma import PORT_DOWN, Adapter, Port
from .layout import Entry, address_of, lay_out
from .port import PortReader
from .values import parse_guid

_IDENTIFY_EVERY = 60.0  # node_desc is set some time after boot, and a driver reload can pass unseen
_SLOW = 1.0  # for a pass over the counters
_STATUS_STALLED_AFTER = 10.0
_COUNTERS_STALLED_AFTER = 120.0


class ReadTask:
    """Work that one thread does at a time, so a device that never answers costs one thread for each task."""

    def __init__(self, work: Callable[[], None], clock: Clock) -> None:
        self.began = -math.inf
        self.took = 0.0
        self._work = work
        self._clock = clock
        self._lock = threading.Lock()
        self._running_since: float | None = None

    def __call__(self) -> None:
        if not self._lock.acquire(blocking=False):
            return
        self.began = self._running_since = self._clock.monotonic()
        try:
            self._work()
        finally:
            self.took, self._running_since = self._clock.monotonic() - self.began, None
            self._lock.release()

    @property
    def running(self) -> bool:
        return self._lock.locked()

    @property
    def has_begun(self) -> bool:
        return self.began > -math.inf

    def has_run_for(self, seconds: float) -> bool:
        since = self._running_since
        return since is not None and self._clock.monotonic() - since >= seconds


class AdapterReader:
    """`taken` is as for `lay_out`. `manages_switches` is asked before any file of the device is opened."""

    def __init__(
        self,
        sysfs: FileTree,
        clock: Clock,
        entry: Entry,
        taken: Collection[str | None],
        manages_switches: Callable[[Entry], bool],
    ) -> None:
        self.entry = entry
        self.identity = Adapter(
            name=printable(entry.name),
            pci_address=address_of(entry.device),
            virtual_function=entry.parent is not None,
            physical_function=address_of(entry.parent),
        )
        self.switch_management = False
        self.status_due = True  # else `read_status` reads the ports' states alone
        self.rates_due = False  # or their rates too
        self.read_status = ReadTask(self._read_status, clock)
        self.read_counters = ReadTask(self._read_counters, clock)
        self._sysfs = sysfs
        self._clock = clock
        self._taken = taken
        self._manages_switches = manages_switches
        self.ports: list[PortReader] = []
        self._identify_at = 0.0

    @property
    def identified(self) -> bool:
        return bool(self.ports)

    @property
    def settled(self) -> bool:
        return self.identified and not self.status_due and not self.read_status.running

    @property
    def stalled(self) -> bool:
        return self.read_status.has_run_for(_STATUS_STALLED_AFTER)

    @property
    def counters_due(self) -> bool:
        """A slow device rests for as long as it took."""
        task = self.read_counters
        rested = task.took < _SLOW or self._clock.monotonic() >= task.began + 2 * task.took
        return rested and self.identified and not task.running and not self.stalled

    def states(self) -> list[int | None] | None:
        return None if self.stalled else [port.status.state for port in self.ports]

    def reading(self) -> Adapter:
        identity, readers = self.identity, self.ports
        if not readers:  # which of many ports are physical is not known yet, but the last is the likeliest
            ports = [Port(number) for number in self.entry.ports[-1:]]
        elif self.stalled:
            ports = [port.unread(None) for port in readers]
        else:
            fresh = not self.read_counters.has_run_for(_COUNTERS_STALLED_AFTER)
            ports = [port.reading(with_counters=fresh) for port in readers]
        return replace(identity, ports=tuple(ports))

    def vanished(self) -> Adapter:
        ports = tuple(port.unread(PORT_DOWN) for port in self.ports)
        return replace(self.identity, present=False, ports=ports)

    def _read_status(self) -> None:
        due, self.status_due = self.status_due, False
        rates_due, self.rates_due = self.rates_due, False
        if not self.identified:
            self._identify()
            return
        for port in self.ports:
            if due:
                port.read_status()
            else:
                port.watch(rate=rates_due)
        if due and self._clock.monotonic() >= self._identify_at:
            self._identify_again()

    def _read_counters(self) -> None:
        for port in self.ports:
            port.read_counters()

    def _identify(self) -> None:
        self.switch_management = self._manages_switches(self.entry)
        if self.switch_management:
            return
        layout = lay_out(self._sysfs, self.entry, self._taken)
        identity = replace(
            self.identity,
            guid=parse_guid(self._text("node_guid")),
            system_guid=parse_guid(self._text("sys_image_guid")),
            description=self._text("node_desc"),
            firmware=self._text("fw_ver"),
            board_id=self._text("board_id"),
            model=self._text("hca_type"),
            merged_functions=tuple(filter(None, map(address_of, layout.merged))),
            switchdev=layout.switchdev,
        )
        ports = [PortReader(self._sysfs, self._clock, self.entry.path, each, layout) for each in layout.ports]
        for port in ports:
            port.read_status()
        self.identity, self.ports = identity, ports
        self._identify_at = self._clock.monotonic() + _IDENTIFY_EVERY

    def _identify_again(self) -> None:
        known = self.identity
        self._identify_at = self._clock.monotonic() + _IDENTIFY_EVERY
        # A failed read does not make it another card.
        if parse_guid(self._text("node_guid")) not in (None, known.guid):
            self._identify()
        else:
            self.identity = replace(
                known,
                description=self._text("node_desc") or known.description,
                firmware=self._text("fw_ver") or known.firmware,
            )

    def _text(self, file: str) -> str | None:
        return text(self._sysfs, f"{self.entry.path}/{file}") or None
