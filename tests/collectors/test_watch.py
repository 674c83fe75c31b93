"""The watch between samples, and what each collector tells it."""

import os
import select
import threading
from pathlib import Path

import pytest

from railwatch.collectors import watch
from railwatch.collectors.common.clock import ManualClock
from railwatch.collectors.events import EventStore
from railwatch.collectors.infiniband.collector import InfinibandCollector
from railwatch.collectors.kernel_log.collector import KernelLogCollector
from support.sysfs import Sysfs, write
from support.waiting import eventually, until

XID = "NVRM: Xid (PCI:0000:9b:00): 79, GPU has fallen off the bus.\n"


async def test_a_member_that_is_stuck_does_not_keep_the_others_from_being_woken(monkeypatch):
    monkeypatch.setattr(watch, "INTERVAL", 0.01)
    answer, looks, woken = threading.Event(), [], []
    members = [(answer.wait, lambda: None), (lambda: not looks.append(1), lambda: woken.append(1))]
    watching = watch.Watch()
    for member in members:
        watching.add(*member)
    await eventually(lambda: len(woken) > 2)
    assert looks == []
    answer.set()
    await eventually(lambda: looks)
    for _, wake in members:
        watching.remove(wake)


@pytest.mark.parametrize(("answer", "wakes"), [(lambda: True, False), (bool, True), ({}.popitem, True)])
async def test_a_member_is_woken_unless_it_says_that_it_is_quiet(monkeypatch, answer, wakes):
    monkeypatch.setattr(watch, "INTERVAL", 0.01)
    monkeypatch.setattr(watch, "_LATE", 600)
    looks, woken, watching = [], [], watch.Watch()
    watching.add(lambda: looks.append(1) or answer(), wake := lambda: woken.append(1))
    await eventually(lambda: len(looks) > 2)
    watching.remove(wake)
    assert bool(woken) == wakes


async def test_a_paused_watch_stops_once_all_is_quiet_and_goes_on_when_its_notifier_is_readable(monkeypatch):
    monkeypatch.setattr(watch, "INTERVAL", 0.01)
    monkeypatch.setattr(watch, "_LATE", 600)
    answers, watching, (notifier, writer) = [False, False, True, "after the pause"], watch.Watch(), os.pipe()
    watching.pause(notifier)
    watching.add(lambda: answers.pop(0), wake := lambda: None)
    await eventually(lambda: watching._polling._cond._waiters)
    assert answers == ["after the pause"]
    os.write(writer, b"!")
    await eventually(lambda: not answers)
    assert not watching.paused
    watching.remove(wake)
    os.close(writer)


async def test_a_notifier_that_cannot_be_waited_for_is_closed_and_polling_goes_on():
    watching, notifier = watch.Watch(), os.open(os.devnull, os.O_RDONLY)
    with pytest.raises(PermissionError):
        watching.pause(notifier)
    assert not watching.paused
    with pytest.raises(OSError, match="Bad file descriptor"):
        os.fstat(notifier)


@pytest.mark.parametrize(
    "change", [lambda path: path.write_text(XID), lambda path: path.rename(f"{path}.1"), Path.unlink]
)
def test_a_logs_notifier_tells_when_it_grows_is_rotated_or_is_deleted(tmp_path, change):
    (path := tmp_path / "kern.log").write_text("")
    collector = KernelLogCollector(path, EventStore(), lambda: 0, ManualClock())
    collector.read()
    with open(collector.open_notifier()) as notifier:
        assert not select.select([notifier], [], [], 0)[0]
        change(path)
        assert select.select([notifier], [], [], 0)[0]
    collector.close()


def test_ports_are_quiet_while_they_are_as_the_last_probe_saw_them(tmp_path):
    sysfs = Sysfs(tmp_path)
    folder, collector = sysfs.add_adapter("mlx5_0"), InfinibandCollector(sysfs, ManualClock())
    collector.probe()
    write(folder, {"ports/1/counters/port_xmit_data": 2000})
    assert collector.is_quiet()
    write(folder, {"ports/1/state": "1: DOWN"})
    collector.read()  # a sample that sees it first must not hide it from the probe
    assert not collector.is_quiet()
    collector.probe()
    assert collector.is_quiet()
    sysfs.add_adapter("mlx5_1", "0000:29:00.0", "b83f:d203:0000:0020")
    assert not collector.is_quiet()


def test_a_slow_adapter_is_left_to_the_probe(tmp_path):
    class Slow(Sysfs):
        def read(self, path):
            clock.advance(0.15)
            return super().read(path)

    clock, sysfs = ManualClock(), Slow(tmp_path)
    sysfs.add_adapter("mlx5_0")
    collector = InfinibandCollector(sysfs, clock)
    for _ in range(2):
        collector.probe()
    sysfs.take_asked()
    assert (collector.is_quiet(), sysfs.asked) == (False, [])


def test_a_log_is_quiet_until_it_grows_or_is_rotated(tmp_path):
    path = tmp_path / "kern.log"
    path.write_text("")
    collector = KernelLogCollector(path, EventStore(), lambda: 0, ManualClock())
    assert not collector.is_quiet()
    collector.read()
    assert collector.is_quiet()
    path.write_text(XID[:-1])
    assert (collector.is_quiet(), collector.read(), collector.is_quiet()) == (False, 0, False)
    assert (collector.read(), collector.is_quiet()) == (1, True)
    os.rename(path, tmp_path / "kern.log.1")
    path.write_text("")
    assert not collector.is_quiet()
    collector.close()


def test_a_device_is_quiet_until_it_has_a_record():
    writer, device = os.openpty()
    collector = KernelLogCollector(Path(os.ttyname(device)), EventStore(), lambda: 0, ManualClock())
    collector.read()
    assert collector.is_quiet()
    os.write(writer, f"4,812,17500000,-;{XID}".encode())
    with open(collector.open_notifier()) as notifier:
        until(lambda: select.select([notifier], [], [], 0)[0])
    assert not collector.is_quiet()
    assert (collector.read(), collector.is_quiet()) == (1, True)
    collector.close()
    os.close(writer)
    os.close(device)
