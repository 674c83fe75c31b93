"""Slow and dead firmware. A file here blocks until the test lets it go, so nothing depends on speed."""

import threading

import pytest

from railwatch.collectors.common.clock import Clock, ManualClock
from railwatch.collectors.infiniband.collector import InfinibandCollector
from support.sysfs import Sysfs, add_virtual_functions, write
from support.waiting import until

ACTIVE, DOWN = 4, 1


class RunningClock(Clock):
    """Runs as the real one does, and can be put forward."""

    ahead = 0

    def monotonic(self):
        return super().monotonic() + self.ahead


class BlockingSysfs(Sysfs):
    def __init__(self, root):
        super().__init__(root)
        self.blocked = ()
        self.stuck = []
        self.answer = threading.Event()

    def read(self, path):
        if any(part in path for part in self.blocked) and not self.answer.is_set():
            self.stuck.append(path)
            self.answer.wait()
        return super().read(path)


class Rig:
    def __init__(self, root):
        self.sysfs, self.clock = BlockingSysfs(root), RunningClock()
        self.folders = [
            self.sysfs.add_adapter(f"mlx5_{n}", f"0000:{n + 32}:00.0", f"b83f:d203:0000:001{n}")
            for n in range(3)
        ]
        self.collector = InfinibandCollector(self.sysfs, self.clock, timeout=0.2)

    def ports_once(self, condition):
        def look():
            ports = [adapter.ports[0] for adapter in self.collector.read().adapters]
            return condition(ports) and ports

        return until(look)

    def settle(self):
        return self.ports_once(lambda ports: all(port.counters for port in ports))

    def block(self, *parts):
        self.sysfs.blocked = parts
        self.ports_once(lambda _: len(self.sysfs.stuck) == len(parts))


@pytest.fixture
def rig(tmp_path):
    rig = Rig(tmp_path)
    yield rig
    rig.sysfs.answer.set()


def states(ports):
    return [port.state for port in ports]


def test_slow_counters_cost_only_their_own_freshness(rig):
    rig.settle()
    rig.block("mlx5_0/ports/1/counters")
    held = rig.settle()[0]
    for folder in rig.folders:
        write(folder, {"ports/1/counters/symbol_error": 9})
    ports = rig.ports_once(lambda ports: [port.counters["symbol_error"] for port in ports] == [3, 9, 9])
    assert (ports[0].counters_time, ports[0].counters_outdated) == (held.counters_time, False)
    assert ports[1].counters_time > held.counters_time

    before = rig.collector.probe()
    write(rig.folders[0], {"ports/1/state": "1: DOWN"})
    until(lambda: rig.collector.probe() != before)
    slow = rig.ports_once(lambda ports: states(ports) == [DOWN, ACTIVE, ACTIVE])[0]
    assert (slow.counters["symbol_error"], slow.counters_outdated) == (3, True)

    rig.clock.ahead += 120
    assert rig.ports_once(lambda ports: not ports[0].counters and ports[0].state == DOWN)
    assert len(rig.sysfs.stuck) == 1


def test_a_late_answer_is_used_and_its_adapter_then_rests(rig):
    rig.settle()
    rig.block("mlx5_0/ports/1/counters")
    write(rig.folders[0], {"ports/1/counters/symbol_error": 9})
    rig.clock.ahead += 1000
    rig.sysfs.answer.set()
    rig.ports_once(lambda ports: ports[0].counters.get("symbol_error") == 9)
    rig.sysfs.take_asked()
    rig.settle()
    assert rig.sysfs.take_asked("mlx5_0/ports/1/counters") == []
    write(rig.folders[0], {"ports/1/counters/symbol_error": 10})
    rig.clock.ahead += 2000
    assert rig.ports_once(lambda ports: ports[0].counters.get("symbol_error") == 10)


@pytest.mark.parametrize("file", ["state", "rate"])  # the probe reads only the first
def test_dead_firmware_costs_its_own_adapter_and_one_thread(rig, file):
    rig.settle()
    rig.block(f"mlx5_0/ports/1/{file}")
    write(rig.folders[2], {"ports/1/state": "1: DOWN"})
    rig.ports_once(lambda ports: states(ports)[1:] == [ACTIVE, DOWN])
    rig.clock.ahead += 10
    dead = rig.ports_once(lambda ports: states(ports) == [None, ACTIVE, DOWN])[0]
    assert (dead.guid, dead.counters, len(rig.sysfs.stuck)) == ("b83fd20300000010", {}, 1)
    rig.sysfs.answer.set()
    assert rig.ports_once(lambda ports: states(ports) == [ACTIVE, ACTIVE, DOWN])


@pytest.mark.parametrize("part", ["mlx5_0/ports/1/state", "0000:32:00.0/vpd"])
def test_firmware_that_is_dead_from_the_start_is_unknown_and_not_missing(rig, part):
    rig.block(part)
    rig.ports_once(lambda ports: states(ports) == [None, ACTIVE, ACTIVE])
    dead = rig.collector.read().adapters[0]
    assert (dead.name, dead.present, dead.pci_address) == ("mlx5_0", True, "0000:32:00.0")


def test_every_state_is_read_before_any_counter(rig):
    InfinibandCollector(rig.sysfs, ManualClock()).read()
    kinds = [path.endswith("/state") for path in rig.sysfs.asked if "/state" in path or "counters" in path]
    assert kinds[:3] == [True] * 3
    assert not any(kinds[3:])


def test_virtual_functions_take_turns_and_follow_their_parent(rig):
    def read_at(part):
        return {path.split("/")[2] for path in rig.sysfs.take_asked(part) if "mlx5_0v" in path}

    add_virtual_functions(rig.sysfs.root, "mlx5_0", 48)
    collector = InfinibandCollector(rig.sysfs, ManualClock())
    collector.read()
    rig.sysfs.take_asked()
    collector.probe()
    assert read_at("") == set()
    turns = []
    for _ in range(3):
        assert all(adapter.ports[0].counters for adapter in collector.read().adapters)
        turns.append(read_at(""))
    assert ([len(turn) for turn in turns], len(set().union(*turns))) == ([16] * 3, 48)

    for state in rig.sysfs.root.glob("class/infiniband/mlx5_0*/ports/1/state"):
        state.write_text("1: DOWN\n")
    collector.probe()
    assert collector.read().adapters[0].ports[0].state == DOWN
    assert read_at("") == set()  # that news did not wait for them
    collector.probe()
    down = [adapter.name for adapter in collector.read().adapters if adapter.ports[0].state == DOWN]
    assert len(down) == 1 + 48
