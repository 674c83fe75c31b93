"""Processes that act when this one lets go of them, which it also does by being killed.

Each is a shell that waits for the end of a pipe, in a session of its own so that Ctrl-C does not reach it.
"""

import asyncio
import contextlib
import os
import shutil
import subprocess
import tempfile
from collections.abc import AsyncIterator, Mapping, Sequence
from pathlib import Path
from typing import IO

_AFTER_RELEASE = 'read -r _; exec "$@"'
_UNTIL_RELEASE = 'exec 3<&0; (read -r _ <&3; kill 0) & exec "$@" </dev/null 3<&-'
_POLL = 0.02

_Output = IO[bytes] | int


class ChildProcess:
    def __init__(
        self, script: str, command: Sequence[str], output: _Output, env: Mapping[str, str] | None
    ) -> None:
        # asyncio's own processes are killed when their loop closes.
        self._process = subprocess.Popen(
            ["/bin/sh", "-c", script, "railwatch", *command],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            env=env,
            start_new_session=True,
        )

    @property
    def pid(self) -> int:
        """Also of its process group."""
        return self._process.pid

    @property
    def status(self) -> int | None:
        return self._process.poll()

    async def ended(self) -> int:
        while (status := self.status) is None:  # noqa: ASYNC110 - older kernels lack pidfd_open
            await asyncio.sleep(_POLL)
        return status

    async def release(self) -> int:
        assert self._process.stdin
        self._process.stdin.close()
        return await self.ended()


def run_until_released(
    command: Sequence[str], output: _Output, env: Mapping[str, str] | None = None
) -> ChildProcess:
    """It and its children then get SIGTERM."""
    return ChildProcess(_UNTIL_RELEASE, command, output, env)


def run_when_released(
    command: Sequence[str], output: _Output, env: Mapping[str, str] | None = None
) -> ChildProcess:
    return ChildProcess(_AFTER_RELEASE, command, output, env)


_MEMORY, _ROOM = "/dev/shm", 2 << 30


def remove_when_released(folder: str) -> ChildProcess:
    # After a kill, programs that are on their way out may still write there.
    twice = 'rm -rf -- "$0" || { sleep 3; rm -rf -- "$0"; }'
    return run_when_released(["/bin/sh", "-c", twice, folder], subprocess.DEVNULL)


def _in_memory() -> str | None:
    """A fleet is 50,000 small files, which a busy disk can take minutes to delete."""
    usable = "TMPDIR" not in os.environ and os.access(_MEMORY, os.W_OK)
    return _MEMORY if usable and shutil.disk_usage(_MEMORY).free > _ROOM else None


@contextlib.asynccontextmanager
async def scratch_folder() -> AsyncIterator[Path]:
    folder = tempfile.mkdtemp(prefix="railwatch-", dir=_in_memory())
    remover = remove_when_released(folder)
    try:
        yield Path(folder)
    finally:
        await remover.release()
