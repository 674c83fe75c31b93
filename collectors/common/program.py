"""Runs another program to its end: no shell, a deadline, and a bound on what it may print."""

import asyncio
import contextlib
import os
import shutil
import signal
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from .errors import CollectorError, NotPresentError
from .text import printable

# Administrators' tools are here, and a service's PATH often leaves these out.
_SBIN = ("/usr/local/sbin", "/usr/sbin", "/sbin")
_KEPT_OF_STDERR = 64 << 10
_LONGEST_LINE = 200
_KILL_TIMEOUT = 2.0


class ProgramResult(NamedTuple):
    status: int
    output: bytes
    errors: list[str]  # the lines of standard error, sanitized


def _find(program: str) -> str:
    folders = os.pathsep.join((*os.get_exec_path(), *_SBIN))
    if path := shutil.which(program, path=folders):
        return path
    if path := shutil.which(program, os.F_OK, folders):  # Debian keeps lldpctl for the group adm
        raise NotPresentError(f"this user may not run {path}")
    raise NotPresentError(f"{program} is not installed")


async def run(
    program: str,
    arguments: Sequence[str],
    deadline: float,
    most_bytes: int,
    environment: Mapping[str, str] | None = None,
) -> ProgramResult:
    try:
        child = await asyncio.create_subprocess_exec(
            _find(program),
            *arguments,
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
            env=environment,
            start_new_session=True,
        )
    except OSError as error:
        raise CollectorError(f"{program} cannot be started: {error.strerror}") from None
    assert child.stdout
    assert child.stderr
    stderr = asyncio.create_task(_read_head(child.stderr))
    try:
        async with asyncio.timeout(deadline):
            output = bytearray()
            while chunk := await child.stdout.read(1 << 16):
                output += chunk
                if len(output) > most_bytes:
                    raise CollectorError(f"{program} printed more than {most_bytes} bytes")
            lines = (await stderr).decode(errors="replace").splitlines()
            return ProgramResult(
                await child.wait(), bytes(output), [sanitized(line) for line in lines if line.strip()]
            )
    except BaseException as error:
        await _kill(child)
        if isinstance(error, TimeoutError):
            raise CollectorError(f"{program} did not finish within {deadline:g} s") from None
        raise
    finally:
        stderr.cancel()


async def _read_head(stream: asyncio.StreamReader) -> bytes:
    """The rest is read and dropped, or the program would block on a full pipe."""
    kept = b""
    while chunk := await stream.read(1 << 16):
        kept += chunk[: _KEPT_OF_STDERR - len(kept)]
    return kept


async def _kill(child: asyncio.subprocess.Process) -> None:
    """The whole group goes, since the program may be a site's wrapper script."""
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(child.pid, signal.SIGKILL)
    with contextlib.suppress(TimeoutError):  # a process that is stuck in a driver cannot die yet
        async with asyncio.timeout(_KILL_TIMEOUT):
            while child.stdout and await child.stdout.read(1 << 16):
                pass
            await child.wait()


def sanitized(line: str, longest: int = _LONGEST_LINE) -> str:
    """What a program printed, made fit to show."""
    return printable(line.strip()[:longest])
