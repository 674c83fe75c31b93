"""One adapter's port: its identity, state and counters, from its load and its faults."""

import re
from enum import Enum, auto
from functools import cached_property, partial

from .aging import baseline_errors
from .faults import FLAP_DOWN, FLAP_PERIOD, Condition
from .layout import AdapterSlot
from .load import BUSY_ALONE, GpuLoad
from .seeded_random import SeededRandom
from .state import SimulationState
from .timeline import Timeline

_COMPUTE_USE, _STORAGE_USE = 0.35, 0.04  # of the line rate, at full load
_UNICAST_LIDS = 0xBF00
_SERVICED_EVERY, _PODS_EVERY = 7, 3  # rounds of jobs


class DeviceLocation(Enum):
    ABSENT = auto()
    UNBOUND = auto()  # on the PCI bus, and no more
    IN_POD = auto()  # bound too, with its device and interface in another namespace
    HOST = auto()


class SimulatedPort:
    def __init__(self, state: SimulationState, adapter: AdapterSlot, number: int, load: GpuLoad) -> None:
        self.adapter = adapter
        self.number = number  # among the node's ports
        self.address = adapter.path[-1]
        baseline = baseline_errors(state, "port", adapter.name) if adapter.cabled else None
        # What befalls a card befalls its virtual functions.
        self.faults = Timeline(state.episodes, {adapter.name, adapter.parent or adapter.name}, baseline)
        self.conditions = self.faults.conditions
        self._state = state
        self._load = load

    @cached_property
    def card_guid(self) -> int:
        card = self.address.rpartition(".")[0]
        return 0xA088C2_0300_000000 | SeededRandom(self._state.hostname, self._state.seed).bits(28, card) << 4

    @property
    def guid(self) -> int:
        """A virtual function has none until an administrator assigns one."""
        unassigned = self.adapter.virtual and not self.adapter.cabled
        return 0 if unassigned else self.card_guid + int(self.address[-1])

    def mac(self, function: int = 0) -> bytes:
        guid = (self.card_guid + int(self.address[-1]) + function).to_bytes(8)
        return guid[:2] + guid[4:]

    @cached_property
    def lid(self) -> int:
        """Distinct across hosts whose names end in distinct numbers."""
        digits = re.search(r"[0-9]{1,9}$", self._state.hostname)
        host = int(digits[0]) if digits else SeededRandom(self._state.hostname).bits(11)
        return 2 + (16 * host + self.number) % _UNICAST_LIDS

    def interface(self, offset: int = 0) -> str:
        address = self.adapter.function_path(offset)[-1]
        domain, bus, device, function = (int(part, 16) for part in re.split("[:.]", address))
        name = f"{'en' if self.adapter.ethernet else 'ib'}{f'P{domain}' if domain else ''}p{bus}s{device}"
        if self.adapter.parent:
            return f"{name}v{function}"
        if self.adapter.virtual:
            return name
        if self.adapter.ethernet:
            return f"{name}f{function}np{function}"
        return f"{name}f{function}" if self.adapter.manages_nvswitches else name

    def presence(self, now: float) -> DeviceLocation:
        unbound = Condition.UNBOUND in self.conditions
        serviced = self.adapter.removable and self._load.position(now).number % _SERVICED_EVERY == 0
        if Condition.ABSENT in self.conditions or serviced or (unbound and self.adapter.parent):
            return DeviceLocation.ABSENT
        if unbound:
            return DeviceLocation.UNBOUND
        return DeviceLocation.IN_POD if self._in_pod(now) else DeviceLocation.HOST

    def _in_pod(self, now: float) -> bool:
        """On an aged machine, the jobs of some rounds take their GPUs' adapters with them."""
        if not self.adapter.movable or not self.adapter.cabled:
            return False
        pods = self._state.aged and self._load.position(now).number % _PODS_EVERY == _PODS_EVERY - 1
        return Condition.IN_POD in self.conditions or (pods and self._has_job(now))

    def admin_up(self, now: float) -> bool:
        """A virtual function of the host's own is set up for a job, and down after it."""
        idle = self.adapter.parent and self.adapter.ethernet and not self._has_job(now)
        return not idle and Condition.SET_DOWN not in self.conditions

    def _has_job(self, now: float) -> bool:
        return self.adapter.gpu is not None and self._load.level(self.adapter.gpu, now)[0] > 0

    def carrier(self, function: int, now: float) -> bool:
        flapping = self.faults.since.get(Condition.PORT_FLAPPING)
        if flapping is not None and (now - flapping) % FLAP_PERIOD < FLAP_DOWN:
            return False
        if Condition.LEG_DOWN in self.conditions and 0 < function == self.adapter.functions - 1:
            return False
        return self.adapter.cabled and self.admin_up(now) and Condition.PORT_DOWN not in self.conditions

    def carriers(self, now: float) -> list[bool]:
        return [self.carrier(function, now) for function in range(self.adapter.functions)]

    def link_up(self, now: float) -> bool:
        return any(self.carriers(now))

    def active(self, now: float) -> bool:
        return self.link_up(now) and Condition.NO_SUBNET_MANAGER not in self.conditions

    def count(self, counter: str, now: float) -> int:
        """A card's errors are not its virtual functions'."""
        return 0 if self.adapter.parent else self.faults.count(counter, self._state.boot, now)

    def work(self, now: float) -> float:
        """Seconds at full load since boot."""
        if not self.adapter.cabled or self.adapter.manages_nvswitches:
            return 0
        work, boot, loads = (
            partial(self._load.work, self.adapter.gpu or 0),
            self._state.boot,
            self._state.loads,
        )
        ends = [*(start for start, _ in loads[1:]), now]
        return sum(
            self.faults.integral(Condition.PORT_SHARE, 1, work, max(start, boot), min(end, now))
            for (start, load), end in zip(loads, ends, strict=True)
            if load != BUSY_ALONE
        )

    @property
    def full_load_rate(self) -> float:
        use = _STORAGE_USE if self.adapter.gpu is None else _COMPUTE_USE
        model = self.adapter.model
        return self.adapter.functions * model.lanes * model.lane_gbps * 1e9 / 8 * use
