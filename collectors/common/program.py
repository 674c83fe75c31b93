"""Runs another program to its end: no shell, a deadline, and a bound on what it may print."""

import asyncio
import contextlib
import os
import shutil
import signal
from collections.abc import Sequence
from typing import NamedTuple

from .errors import CollectorError, NotPresentError

# Administrators' tools are here, and a service's PATH often leaves these out.
_SBIN = ("/usr/local/sbin", "/usr/sbin", "/sbin")
_KEPT_OF_STDERR = 64 << 10
_LONGEST_COMPLAINT = 200
_TIME_TO_DIE = 2.0


class ProgramResult(NamedTuple):
    status: int
    output: bytes
    complaints: list[str]  # the lines of standard error, made fit to show


def _find(program: str) -> str:
    folders = os.pathsep.join((*os.get_exec_path(), *_SBIN))
    if path := shutil.which(program, path=folders):
        return path
    if path := shutil.which(program, os.F_OK, folders):  # Debian keeps lldpctl for the group adm
        raise NotPresentError(f"this user may not run {path}")
    raise NotPresentError(f"{program} is not installed")


async def run(program: str, arguments: Sequence[str], deadline: float, most_bytes: int) -> ProgramResult:
    try:
        child = await asyncio.create_subprocess_exec(
            _find(program),
            *arguments,
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
            start_new_session=True,
        )
    except OSError as error:
        raise CollectorError(f"{program} cannot be started: {error.strerror}") from None
    assert child.stdout
    assert child.stderr
    complaints = asyncio.create_task(_beginning(child.stderr))
    try:
        async with asyncio.timeout(deadline):
            output = bytearray()
            while chunk := await child.stdout.read(1 << 16):
                output += chunk
                if len(output) > most_bytes:
                    raise CollectorError(f"{program} printed more than {most_bytes} bytes")
            lines = (await complaints).decode(errors="replace").splitlines()
            return ProgramResult(
                await child.wait(), bytes(output), [shown(line) for line in lines if line.strip()]
            )
    except BaseException as error:
        await _end(child)
        if isinstance(error, TimeoutError):
            raise CollectorError(f"{program} did not finish within {deadline:g} s") from None
        raise
    finally:
        complaints.cancel()


async def _beginning(stream: asyncio.StreamReader) -> bytes:
    """The rest is read and dropped, or the program would block on a full pipe."""
    kept = b""
    while chunk := await stream.read(1 << 16):
        kept += chunk[: _KEPT_OF_STDERR - len(kept)]
    return kept


async def _end(child: asyncio.subprocess.Process) -> None:
    """The whole group goes, since the program may be a site's wrapper script."""
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(child.pid, signal.SIGKILL)
    with contextlib.suppress(TimeoutError):  # a process that is stuck in a driver cannot die yet
        async with asyncio.timeout(_TIME_TO_DIE):
            while child.stdout and await child.stdout.read(1 << 16):
                pass
            await child.wait()


def shown(line: str, longest: int = _LONGEST_COMPLAINT) -> str:
    """What a program printed, made fit to show."""
    return "".join(char if char.isprintable() else "?" for char in line.strip()[:longest])
