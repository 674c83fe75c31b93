"""Who is blamed for a call that does not return, and how often a slow GPU is asked. Time is the test's."""

import collections
import threading
import time

import pytest

from railwatch.collectors.child.device_thread import DeviceThread
from railwatch.collectors.common.clock import ManualClock
from railwatch.collectors.nvml import watchdog
from railwatch.collectors.nvml.device import NvmlDevice
from railwatch.collectors.nvml.gateway import NvmlFailure
from railwatch.collectors.nvml.protocol import NvmlRequest
from railwatch.collectors.nvml.recorder import ReplayGateway
from railwatch.collectors.nvml.recording import RecordedRead, Recording
from railwatch.collectors.nvml.schedule import Schedule
from railwatch.collectors.nvml.watchdog import Watchdog
from support.waiting import until

DEADLINE, HANG = 4, 45


class Driver(ReplayGateway):
    """Its calls take `seconds`, except "Block", which lasts until `unblock`."""

    def __init__(self, clock):
        gpu = {"Handle": None, "UUID": "GPU-a", "PowerUsage": 1000}
        super().__init__(Recording([RecordedRead(dict.fromkeys("012", gpu))]))
        self.begin_read()
        self.clock = clock
        self.seconds = 0
        self.calls = collections.Counter()
        self._blocked = {}
        self.watchdog = Watchdog(self, lambda: None, DEADLINE, HANG)

    def ask(self, call, device, *arguments):
        self.calls[call] += 1
        if call == "Block":
            self._blocked[device] = gate = threading.Event()
            return gate.wait(60)
        self.pass_time(self.seconds)
        return super().ask(call, device, *arguments)

    def block(self, *gpus):
        for gpu in gpus:
            threading.Thread(target=self.watchdog.ask, args=("Block", gpu), daemon=True).start()
        until(lambda: self._blocked.keys() >= set(gpus))

    def unblock(self, gpu):
        self._blocked.pop(gpu).set()
        until(lambda: gpu not in self.watchdog._calls)

    def pass_time(self, seconds, answering=()):
        """With the worker running all the while."""
        for _ in range(round(seconds * 2)):
            self.clock.advance(0.5)
            self.watchdog._time.tick()
            for gpu in answering if self.watchdog._admitting.is_set() else ():
                self.watchdog.ask("PowerUsage", gpu)
        if not self.watchdog._admitting.is_set():
            self.watchdog._time.tick()

    def hung(self):
        return [gpu for gpu in "012" if self.watchdog.hung(gpu)]


@pytest.fixture
def driver(monkeypatch):
    monkeypatch.setattr(watchdog, "time", clock := ManualClock())
    monkeypatch.setattr(watchdog, "start_thread", lambda target: None)
    yield (driver := Driver(clock))
    for gpu in list(driver._blocked):
        driver.unblock(gpu)


def test_a_gpu_is_hung_once_the_driver_has_answered_past_it_for_the_timeout(driver):
    driver.block("1")
    driver.pass_time(HANG - 1, answering="0")
    assert driver.hung() == []
    driver.pass_time(1, answering="0")
    assert (driver.hung(), driver.watchdog.silent()) == (["1"], False)


def test_time_for_which_the_worker_was_stopped_does_not_count(driver):
    driver.block("1")
    driver.clock.advance(3600)
    assert not driver.watchdog.silent()
    driver.pass_time(1, answering="0")
    assert driver.hung() == []


def test_calls_that_outlast_a_hung_driver_start_afresh(driver):
    driver.block(*"012")
    driver.pass_time(HANG)
    assert (driver.hung(), driver.watchdog.silent()) == ([], True)
    driver.unblock("0")
    driver.pass_time(HANG - 1, answering="0")
    assert (driver.hung(), driver.watchdog.silent()) == ([], False)
    driver.unblock("1")
    driver.pass_time(1, answering="0")
    assert driver.hung() == ["2"]


def test_a_queue_that_moves_is_no_hang_however_long(driver):
    driver.block(*"012")
    for gpu in "012012":
        driver.pass_time(HANG - 5)
        assert not driver.watchdog.silent()
        driver.unblock(gpu)
        driver.block(gpu)
        assert driver.hung() == []


def test_calls_in_a_row_are_timed_one_by_one_when_they_are_slow(driver):
    driver.seconds = 1.5
    assert driver.watchdog.ask_each("0", (("PowerUsage",),) * 40) == [1000] * 40
    assert driver.watchdog.took("0") == 1.5


def test_failures_and_cached_answers_do_not_show_that_the_driver_works(driver):
    driver.block("1")
    for _ in range(HANG + 1):
        driver.pass_time(1)
        driver.watchdog.ask("UUID", "0")
        assert isinstance(driver.watchdog.ask("FanSpeed", "0"), NvmlFailure)
    assert (driver.hung(), driver.watchdog.silent()) == ([], True)


def test_other_calls_pause_for_one_that_an_unfair_lock_may_be_starving(driver):
    driver.block("1")
    driver.pass_time(HANG / 2, answering="0")
    before = driver.calls["PowerUsage"]
    driver.pass_time(10, answering="0")
    assert driver.calls["PowerUsage"] - before == 10  # of 20 ticks


@pytest.mark.parametrize(("xid", "hung"), [(119, ["1"]), (120, ["1"]), (13, [])])
def test_an_xid_of_the_firmware_shortens_the_wait(driver, xid, hung):
    driver.block("1", "2")
    driver._events.append({"eventData": xid, "device": "1"})
    driver.watchdog.next_event(0)
    driver.pass_time(DEADLINE)
    assert driver.hung() == hung


def read_for_an_hour(driver):
    """As the agent reads: every 10 s, or at once after a sample that took longer."""
    schedule = Schedule(NvmlDevice(driver.watchdog, 0, None), DeviceThread(lambda: None), driver.watchdog)
    reports = []
    while (now := driver.clock.monotonic()) < 3600:
        schedule.start(request := NvmlRequest(now, 0, 1), register=False, only_if_changed=False)
        reports.append(schedule.finish(request, time.monotonic() + 60))
        driver.pass_time(now + 10 - driver.clock.monotonic())
    return reports


@pytest.mark.parametrize(("seconds", "samples", "probes"), [(0, 360, 6), (4, 150, 3)])
def test_a_slow_gpu_is_sampled_and_probed_less_often_and_always_has_a_sample(
    driver, seconds, samples, probes
):
    """A sample is three calls here, so at 4 s a call it takes 12 s and the GPU is then left for 12 s."""
    ask = driver.ask

    def slow_if_supported(call, device, *arguments):
        driver.seconds = seconds * (call in ("Handle", "UUID", "PowerUsage"))
        return ask(call, device, *arguments)

    driver.ask = slow_if_supported
    assert {report.sample.power for report in read_for_an_hour(driver)} == {1}
    assert 0.7 * samples <= driver.calls["PowerUsage"] <= samples
    assert driver.calls["Serial"] == probes
