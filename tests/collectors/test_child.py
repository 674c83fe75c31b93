"""The supervisor and the worker's inside together, with real processes."""

import asyncio
import os
import signal
import subprocess
import sys
import threading
import time

import psutil
import pytest

from railwatch.collectors.child import process as child_process
from railwatch.collectors.child.device_thread import DeviceThread, SharedThread
from railwatch.collectors.child.parent import WorkerMessage
from railwatch.collectors.child.supervisor import MAX_STUCK, STABLE_AFTER, Supervisor, WorkerDownError
from railwatch.collectors.common.clock import ManualClock
from support.waiting import eventually, until

# A request is a Python expression, and the reply is its value as text.
WORKER = """
import ctypes, os, signal, sys, threading, time
from railwatch.collectors.child.parent import Parent
print("noise before the pipe is taken over", end="", flush=True)
parent = Parent()
def clean_up():
    open(sys.argv[1], "w").close()
parent.serve(str, lambda code: str(eval(code)), clean_up)
"""
PID = "os.getpid()"
PATIENT = 60


class Rig:
    def __init__(self, directory, command=None):
        self.cleaned_up = directory / "cleaned-up"
        self.clock = ManualClock()
        self.notices = []
        self.changed = asyncio.Event()
        command = command or [sys.executable, "-c", WORKER, str(self.cleaned_up)]
        self.supervisor = Supervisor(
            command, WorkerMessage[str, str], self.notices.append, self.changed.set, self.clock
        )

    async def ask(self, code, timeout=PATIENT):
        return await self.supervisor.ask(code, timeout)

    async def pid(self):
        return int(await self.ask(PID))

    async def crash(self):
        with pytest.raises(WorkerDownError):
            await self.ask("os._exit(1)")


@pytest.fixture
async def rig(tmp_path):
    rig = Rig(tmp_path)
    yield rig
    await rig.supervisor.stop()


async def test_one_worker_answers_every_request_whatever_its_size(rig):
    pid = await rig.pid()
    assert await rig.ask("'é\\n' * 200_000") == "é\n" * 200_000
    assert await rig.pid() == pid


async def test_a_library_that_prints_cannot_forge_a_reply(rig):
    forge = """os.write(1, b'\\n{"reply":"forged"}\\n' * 20_000) and 'true'"""
    assert await rig.ask(forge) == "true"
    assert await rig.ask("os.read(0, 1)") == "b''"


async def test_the_terminals_signals_do_not_reach_the_worker(rig):
    assert os.getsid(await rig.pid()) != os.getsid(0)


async def test_a_worker_that_owes_a_reply_is_not_asked_again_and_its_late_reply_is_used(rig):
    pid = await rig.pid()
    os.kill(pid, signal.SIGSTOP)
    for code, timeout in (("'late'", 0.05), ("os._exit(1)", 3600)):
        with pytest.raises(TimeoutError):
            await rig.ask(code, timeout)
    os.kill(pid, signal.SIGCONT)
    await rig.changed.wait()
    assert await rig.ask("os._exit(1)") == "late"
    assert await rig.pid() == pid


async def test_a_crash_is_reported_with_its_last_line_of_stderr(rig):
    with pytest.raises(WorkerDownError, match="exited with status 1: ZeroDivisionError: division by zero"):
        await rig.ask("1 / 0")
    assert rig.changed.is_set()


async def test_a_worker_that_dies_is_replaced_at_once_then_ever_later(rig):
    await rig.crash()
    for delay in (10, 20):
        await rig.crash()
        restarts = rig.supervisor.restarts
        rig.clock.advance(delay - 1)
        with pytest.raises(WorkerDownError, match="status 1"):
            await rig.pid()
        assert rig.supervisor.restarts == restarts
        rig.clock.advance(1)
    await rig.pid()
    rig.clock.advance(STABLE_AFTER)
    await rig.crash()
    assert await rig.pid()
    assert rig.supervisor.restarts == 4


async def test_a_command_that_cannot_start_is_retried_every_five_minutes_at_most(tmp_path):
    rig = Rig(tmp_path, [str(tmp_path / "absent")])
    waits = []
    for _ in range(8):
        with pytest.raises(WorkerDownError, match=r"cannot start .*absent: No such file"):
            await rig.pid()
        began = rig.clock.monotonic()
        while rig.supervisor.backing_off:
            rig.clock.advance(5)
        waits.append(rig.clock.monotonic() - began)
    assert waits == [5, 10, 20, 40, 80, 160, 300, 300]
    assert rig.supervisor.restarts == 0


async def test_a_message_of_the_wrong_shape_ends_the_worker(rig):
    with pytest.raises(WorkerDownError, match="unreadable: Expected `str"):
        await rig.ask("parent.notify(7)")


@pytest.fixture
def signals(monkeypatch):
    """Records what is sent, and delivers nothing once `deaf` is set: a process in uninterruptible sleep."""

    class Signals(list):
        deaf = False

    sent, deliver = Signals(), subprocess.Popen.send_signal

    def send_signal(process, number):
        if process.poll() is None:
            sent.append(number)
            if not sent.deaf:
                deliver(process, number)

    monkeypatch.setattr(subprocess.Popen, "send_signal", send_signal)
    return sent


def grace(monkeypatch, *seconds):
    steps = zip((number for number, _ in child_process._STOP_SEQUENCE), seconds, strict=True)
    monkeypatch.setattr(child_process, "_STOP_SEQUENCE", tuple(steps))


async def test_an_idle_worker_leaves_without_a_signal(rig, signals, monkeypatch):
    grace(monkeypatch, PATIENT, PATIENT, PATIENT)
    pid = await rig.pid()
    assert await rig.supervisor.stop()
    assert (signals, rig.cleaned_up.exists(), psutil.pid_exists(pid)) == ([], True, False)


async def test_a_busy_worker_gets_sigterm_and_still_cleans_up(rig, signals, monkeypatch):
    grace(monkeypatch, 0.05, PATIENT, PATIENT)
    await rig.pid()
    asking = asyncio.create_task(rig.ask("parent.notify('busy') or threading.Event().wait()"))
    await eventually(lambda: rig.notices)
    assert await rig.supervisor.stop()
    assert (signals, rig.cleaned_up.exists()) == ([signal.SIGTERM], True)
    with pytest.raises(WorkerDownError, match="was stopped"):
        await asking


async def test_sigkill_comes_last(rig, signals, monkeypatch):
    grace(monkeypatch, 0.05, 0.05, PATIENT)
    os.kill(await rig.pid(), signal.SIGSTOP)
    assert await rig.supervisor.stop()
    assert signals == [signal.SIGTERM, signal.SIGKILL]


async def test_workers_that_cannot_be_killed_do_not_pile_up(rig, signals, monkeypatch):
    grace(monkeypatch, 0.02, 0.02, 0.02)
    signals.deaf = True
    pids = []
    try:
        for _ in range(MAX_STUCK):
            pids.append(await rig.pid())
            os.kill(pids[-1], signal.SIGSTOP)
            assert not await rig.supervisor.stop()
        assert rig.supervisor.stuck == MAX_STUCK
        with pytest.raises(WorkerDownError, match="have not exited"):
            await rig.pid()
    finally:
        for pid in pids:
            os.kill(pid, signal.SIGCONT)
    await eventually(lambda: rig.supervisor.stuck == 0)
    assert await rig.pid() not in pids


def test_a_worker_ends_when_its_parent_is_killed(tmp_path):
    agent = f"""
import asyncio, sys
from railwatch.collectors.child.parent import WorkerMessage
from railwatch.collectors.child.supervisor import Supervisor
from railwatch.collectors.common.clock import Clock
async def main():
    command = [sys.executable, "-c", {WORKER!r}, {str(tmp_path / "cleaned-up")!r}]
    supervisor = Supervisor(command, WorkerMessage[str, str], print, print, Clock())
    print(await supervisor.ask({PID!r}, 60), flush=True)
    await asyncio.Event().wait()
asyncio.run(main())
"""
    with subprocess.Popen([sys.executable, "-c", agent], stdout=subprocess.PIPE) as parent:
        worker = psutil.Process(int(parent.stdout.readline()))
        parent.kill()

    def ended():
        try:
            return worker.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    until(ended)
    assert (tmp_path / "cleaned-up").exists()


def test_a_device_thread_takes_no_job_while_one_hangs_and_keeps_its_late_outcome():
    gate, returned, ran = threading.Event(), threading.Event(), []
    thread = DeviceThread(returned.set)
    thread.start(gate.wait)
    with pytest.raises(TimeoutError):
        thread.finish(time.monotonic())
    thread.start(lambda: ran.append("while hung"))
    with pytest.raises(TimeoutError):
        thread.finish(time.monotonic() + 3600)
    gate.set()
    assert returned.wait(PATIENT)
    thread.start(lambda: ran.append("before it was collected"))
    assert thread.finish(time.monotonic()) is True
    thread.start(lambda: "fresh")
    assert (thread.finish(time.monotonic() + PATIENT), ran) == ("fresh", [])


def test_a_device_thread_hands_back_its_jobs_error():
    thread = DeviceThread(lambda: None)
    thread.start(lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        thread.finish(time.monotonic() + PATIENT)


def test_prompt_jobs_share_one_thread():
    shared, devices = SharedThread(), [DeviceThread(lambda: None) for _ in range(3)]
    ran_in = []
    for _ in range(2):
        for device in devices:
            device.start(threading.current_thread)
        shared.run(devices, PATIENT)
        ran_in += [device.finish(time.monotonic()) for device in devices]
    assert len(set(ran_in) - {threading.current_thread()}) == 1


def test_a_job_that_sticks_in_the_shared_thread_holds_up_no_other():
    shared, gate = SharedThread(), threading.Event()
    stuck, *others = devices = [DeviceThread(lambda: None) for _ in range(3)]
    together = threading.Barrier(len(others))
    stuck.start(gate.wait)
    for _ in range(2):
        for device in others:
            device.start(lambda: together.wait(PATIENT))
        shared.run(devices, 0.01)
        assert {device.finish(time.monotonic() + PATIENT) for device in others} == {0, 1}
    gate.set()
    assert stuck.finish(time.monotonic() + PATIENT) is True
