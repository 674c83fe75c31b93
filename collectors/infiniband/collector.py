"""InfiniBand, RoCE and EFA adapters: which there are, when each is read, and which have vanished.

Nearly every file of a port is a firmware command. So states come first and counters after, each adapter
is read apart from the others, and what comes late goes into the next reading.
"""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from msgspec.structs import replace

from .. import pci_address
from ..common.clock import Clock
from ..common.errors import CollectorError, NotPresentError
from ..filetree import FileTree, devices, printable, resolved, text
from ..readings.rdma import Adapter, Rdma
from ..threads import run_batch
from . import layout
from .adapter import AdapterReader, ReadTask
from .layout import CLASS, Entry
from .port import PortReader

_NAMESPACE_MODE = "module/ib_core/parameters/netns_mode"
_LOCATE_EVERY = 60.0  # a driver reload can pass unseen
_WAIT = 0.3  # for states, and again for counters
_VIRTUAL_FUNCTIONS_A_READ = 16
_QUICK = 0.05  # for all states together, if they are to be read one after another


class _Probed(NamedTuple):
    """What a probe saw, when it left nothing to wait for."""

    listing: list[str] | None
    adapters: list[AdapterReader]
    states: list[tuple[PortReader, int | None]]


class InfinibandCollector:
    """`include` and `exclude` are shell patterns for device names. Exclusion wins.

    The first read is all that a one-shot command has, so it waits for most of `timeout`. While `brief` is
    set, a port's addresses are read only if its state or rate has changed.
    """

    def __init__(
        self,
        sysfs: FileTree,
        clock: Clock,
        include: Sequence[str] = (),
        exclude: Sequence[str] = (),
        timeout: float = 5.0,
    ) -> None:
        self.brief = False
        self._sysfs = sysfs
        self._clock = clock
        self._include = include or ("*",)
        self._exclude = exclude
        self._status_wait, self._counters_wait = 0.6 * timeout, 0.2 * timeout
        self._usual_wait = min(_WAIT, timeout / 4)
        self._listing: list[str] | None = None
        self._locate_at = 0.0
        self._entries: dict[str, Entry] = {}
        self._readers: dict[str, AdapterReader] = {}
        self._arrived: set[AdapterReader] = set()  # each may yet turn out to take a vanished one's place
        self._vanished: list[Adapter] = []
        self._skipped: dict[str, str] = {}
        self._management: set[str] = set()
        self._excluded_functions: set[str | None] = set()
        self._switch_cards: dict[str, bool] = {}  # by the path of a physical function
        self._parent_states: dict[str | None, list[int | None] | None] = {}
        self._reported_states: object = None
        self._next_virtual = 0
        self._probed: _Probed | None = None

    def read(self) -> Rdma:
        self._discover()
        physical, virtual = self._physical_and_virtual()
        urgent = self._reported_states not in (None, self._parent_states)
        # A change on a physical port does not wait for many virtual functions to be read.
        many = len(virtual) > _VIRTUAL_FUNCTIONS_A_READ
        chosen = physical if urgent and many else [*physical, *self._take_turn(virtual)]
        for reader in chosen:
            reader.status_due |= not self.brief or reader.identity.virtual_function
            reader.rates_due = True
        if self.brief:  # one batch saves waking a thread, and the states are still first in it
            self._read_status(chosen, then=self._due_counters(chosen))
        else:
            self._read_status(chosen)
            run_batch(self._due_counters(chosen), self._clock, self._counters_wait)
            self._counters_wait = self._usual_wait
        self._reported_states = self._parent_states
        return self._reading()

    def probe(self) -> object:
        """A value that changes when an adapter comes, goes or stalls, or a port changes state."""
        self._probed = None
        try:
            self._discover()
        except CollectorError:
            return None
        # A virtual function's link is its parent's.
        physical, virtual = self._physical_and_virtual()
        self._read_status([*physical, *(each for each in virtual if each.status_due or not physical)])
        watched = physical or virtual
        settled = all(each.settled for each in (*physical, *virtual)) and not self._registering
        if settled and sum(each.read_status.took for each in watched) < _QUICK:
            states = [(port, port.status.state) for each in watched for port in each.ports]
            self._probed = _Probed(self._listing, watched, states)
        return self._listing, [reader.states() for reader in self._readers.values()]

    def is_quiet(self) -> bool:
        """Whether a probe would give what the last one gave. Any thread may ask, and may get stuck."""
        probed = self._probed
        return (
            probed is not None
            and not any(adapter.read_status.running for adapter in probed.adapters)
            and devices(self._sysfs, CLASS) == probed.listing
            and all(port.read_state() == state for port, state in probed.states)
        )

    @property
    def _registering(self) -> bool:
        return any(not entry.ports for entry in self._entries.values())

    def _physical_and_virtual(self) -> tuple[list[AdapterReader], list[AdapterReader]]:
        readers = [reader for reader in self._readers.values() if not reader.switch_management]
        virtual = [reader for reader in readers if reader.identity.virtual_function]
        return [reader for reader in readers if not reader.identity.virtual_function], virtual

    def _take_turn(self, virtual: list[AdapterReader]) -> list[AdapterReader]:
        """Those whose turn it is, and those that have never had one."""
        start = self._next_virtual % (len(virtual) or 1)
        self._next_virtual = start + _VIRTUAL_FUNCTIONS_A_READ
        turn = (virtual[start:] + virtual[:start])[:_VIRTUAL_FUNCTIONS_A_READ]
        return [reader for reader in virtual if reader in turn or not reader.read_counters.has_begun]

    def _read_status(self, readers: list[AdapterReader], then: Sequence[ReadTask] = ()) -> None:
        jobs = [reader.read_status for reader in readers if not reader.read_status.running]
        run_batch([*jobs, *then], self._clock, self._status_wait)
        self._status_wait = self._usual_wait
        physical, virtual = self._physical_and_virtual()
        before, now = self._parent_states, {reader.entry.device: reader.states() for reader in physical}
        self._parent_states = now
        for reader in virtual:
            if reader.entry.parent in before and before[reader.entry.parent] != now.get(reader.entry.parent):
                reader.status_due = True

    def _due_counters(self, readers: list[AdapterReader]) -> list[ReadTask]:
        due = [reader for reader in readers if reader.counters_due]
        due.sort(key=lambda reader: (reader.identity.virtual_function, reader.read_counters.began))
        return [reader.read_counters for reader in due]

    def _reading(self) -> Rdma:
        settled = {reader for reader in self._arrived if reader.identified}
        managing = [reader for reader in self._readers.values() if reader.switch_management]
        present = [reader.reading() for reader in self._readers.values() if reader not in managing]
        arrived = [reader.identity for reader in self._arrived]
        self._vanished = _still_missing(self._vanished, arrived, {adapter.name for adapter in present})
        self._arrived -= settled
        skipped = self._skipped | {reader.identity.name: "switch_management" for reader in managing}
        functions = self._excluded_functions | {reader.entry.device for reader in managing}
        exclusive = {"N": True, "Y": False}.get(text(self._sysfs, _NAMESPACE_MODE) or "")
        if not (present or self._vanished or skipped or exclusive):
            raise NotPresentError("no RDMA device in /sys/class/infiniband")
        return Rdma(
            adapters=tuple(sorted(present + self._vanished, key=lambda adapter: adapter.name)),
            skipped=skipped,
            exclusive=exclusive,
            skipped_functions=tuple(sorted(filter(None, set(map(layout.address_of, functions))))),
        )

    def _discover(self) -> None:
        listing, now = devices(self._sysfs, CLASS), self._clock.monotonic()
        if listing == self._listing and not self._registering and now < self._locate_at:
            return
        self._probed = None
        self._listing, self._locate_at = listing, now + _LOCATE_EVERY
        known, self._entries, self._skipped, self._excluded_functions = self._entries, {}, {}, set()
        for name in listing:
            if layout.has_management_name(name):
                self._skipped[name] = "management"
                continue
            device = resolved(self._sysfs, f"{CLASS}/{name}/device")
            if not self._is_included(printable(name)):
                self._skipped[printable(name)] = "excluded"
                self._excluded_functions.add(device)
            elif (entry := known.get(name)) and entry.parent and entry.ports and entry.device == device:
                self._entries[name] = entry  # there may be hundreds, and the list changes with every pod
            else:
                self._entries[name] = layout.locate(self._sysfs, name, device)
        # One that is known stays so while a pod has the adapter that it belongs to.
        unchanged = {name for name in self._management if self._entries.get(name) == known[name]}
        management = self._management = unchanged | layout.management_devices(self._entries)
        self._skipped |= {printable(name): "management" for name in sorted(management)}
        self._replace_readers([e for name, e in self._entries.items() if e.ports and name not in management])

    def _replace_readers(self, entries: list[Entry]) -> None:
        before, self._readers = self._readers, {}
        taken = {entry.device for entry in entries} | self._excluded_functions
        self._switch_cards = {path: mark for path, mark in self._switch_cards.copy().items() if path in taken}
        for entry in entries:
            if entry.name in before and before[entry.name].entry == entry:
                self._readers[entry.name] = before.pop(entry.name)
                continue
            reader = AdapterReader(self._sysfs, self._clock, entry, taken, self._manages_switches)
            self._readers[entry.name] = reader
            if not entry.parent:
                self._arrived.add(reader)
        for reader in before.values():
            self._arrived.discard(reader)
            no_adapter = reader.switch_management or reader.identity.name in self._skipped
            if not reader.entry.parent and not no_adapter:  # virtual functions come and go with pods
                earlier = [old for old in self._vanished if not _is_same(reader.identity, old)]
                self._vanished = [*earlier, reader.vanished()]

    def _is_included(self, name: str) -> bool:
        included = any(fnmatchcase(name, pattern) for pattern in self._include)
        return included and not any(fnmatchcase(name, pattern) for pattern in self._exclude)

    def _manages_switches(self, entry: Entry) -> bool:
        if (function := entry.parent or entry.device) is None:
            return False
        if (mark := self._switch_cards.get(function)) is None:
            mark = self._switch_cards[function] = layout.manages_switches(self._sysfs, function)
        return mark


def _still_missing(vanished: list[Adapter], arrived: list[Adapter], taken: set[str]) -> list[Adapter]:
    """The vanished adapters whose place nothing has taken."""
    missing = []
    for old in vanished:
        if any(_succeeds(new, old) for new in arrived):
            continue
        # When the driver loads without one card, the next card inherits its name.
        name = f"{old.name}@{old.pci_address or old.guid}" if old.name in taken else old.name
        taken.add(name)
        missing.append(replace(old, name=name))
    return missing


def _is_same(new: Adapter, old: Adapter) -> bool:
    if not old.pci_address or not new.pci_address:
        return old.name == new.name
    return old.pci_address == new.pci_address


def _succeeds(new: Adapter, old: Adapter) -> bool:
    if _is_same(new, old) or (old.guid and old.guid == new.guid):
        return True
    if not old.pci_address or pci_address.slot(old.pci_address) != pci_address.slot(new.pci_address or ""):
        return False
    # Bonding merges a card's functions into one device, and a new card may have fewer functions.
    another_card = bool(old.system_guid and new.system_guid) and old.system_guid != new.system_guid
    return old.pci_address in new.merged_functions or "_bond_" in new.name or another_card
