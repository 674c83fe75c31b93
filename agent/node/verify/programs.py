"""Runs the programs that load the node, and sees that none outlives its turn."""

import asyncio
import contextlib
import ctypes
import os
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import AsyncIterator, Collection, Sequence
from pathlib import Path
from typing import IO, NamedTuple

import psutil

from ....collectors.common.program import sanitized
from ....collectors.common.text import decode_text

MAX_OUTPUT_BYTES = 16 << 20
_GRACE = 10.0  # on SIGTERM dcgmi stops the diagnostic in the host engine, which SIGKILL would leave running
_POLL = 0.05
_PR_SET_PDEATHSIG = 1


class ToolError(Exception):
    """A tool gave no verdict, which says nothing about the hardware."""


class Output(NamedTuple):
    text: str  # standard output and error together
    status: int = 0  # negative for a signal

    @property
    def last_line(self) -> str:
        return sanitized(self.text.strip().rpartition("\n")[2]) or "it printed nothing"


class Program:
    """Its output goes to a file: a pipe would stay open for as long as any of its children lived."""

    def __init__(self, process: subprocess.Popen[bytes], name: str, output: IO[bytes]) -> None:
        self._process, self._name, self._output = process, name, output

    @property
    def running(self) -> bool:
        return self._process.poll() is None

    async def wait(self, seconds: float) -> Output:
        until, descriptor = time.monotonic() + seconds, self._output.fileno()
        while self.running:
            if time.monotonic() > until:
                raise ToolError(f"{self._name} did not finish within {seconds:g} s")
            if os.fstat(descriptor).st_size > MAX_OUTPUT_BYTES:
                raise ToolError(f"{self._name} printed more than {MAX_OUTPUT_BYTES >> 20} MiB")
            await asyncio.sleep(_POLL)
        return Output(decode_text(os.pread(descriptor, MAX_OUTPUT_BYTES, 0)), self._process.returncode)


class Programs:
    def __init__(self, folders: Sequence[Path | str], timeout: float) -> None:
        self.timeout = timeout
        self._folders = os.pathsep.join(map(str, folders))

    def find(self, name: str) -> str | None:
        return shutil.which(name, path=self._folders)

    async def run(self, command: Sequence[str]) -> Output:
        async with self.started(command) as program:
            return await program.wait(self.timeout)

    @contextlib.asynccontextmanager
    async def started(self, command: Sequence[str], cpus: Collection[int] = ()) -> AsyncIterator[Program]:
        with tempfile.TemporaryFile() as output:
            process = _start([self.find(command[0]) or command[0], *command[1:]], output, cpus)
            try:
                yield Program(process, Path(command[0]).name, output)
            finally:
                _stop(process)


def _start(command: Sequence[str], output: IO[bytes], cpus: Collection[int]) -> subprocess.Popen[bytes]:
    # CUDA then shows every GPU, in the driver's order.
    environment = os.environ | {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
    environment.pop("CUDA_VISIBLE_DEVICES", None)
    prctl, allowed = ctypes.CDLL(None).prctl, os.sched_getaffinity(0) & set(cpus)

    def in_child() -> None:
        prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)  # should this process be killed outright
        if allowed:
            os.sched_setaffinity(0, allowed)

    try:
        return subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            env=environment,
            start_new_session=True,
            preexec_fn=in_child,
        )
    except OSError as error:
        raise ToolError(f"{command[0]} cannot be started: {error.strerror}") from None


def _stop(process: subprocess.Popen[bytes]) -> None:
    """It blocks, so that a second Ctrl-C cannot cut it short. mpirun gives its ranks groups of their own."""
    family: set[psutil.Process] = set()
    for number in (signal.SIGTERM, signal.SIGKILL):
        family |= _session_of(process.pid)  # a script may have started more meanwhile
        for each in family:
            with contextlib.suppress(psutil.Error):
                each.send_signal(number)
        until = time.monotonic() + _GRACE
        while (family := set(filter(_is_alive, family))) and time.monotonic() < until:
            time.sleep(_POLL)
    process.poll()


def _session_of(leader: int) -> set[psutil.Process]:
    """With the descendants that have left it."""
    found = set()
    for each in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError):
            if os.getsid(each.pid) == leader:
                found |= {each, *each.children(recursive=True)}
    return found


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False
