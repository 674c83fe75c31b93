"""Child processes and scratch folders that are cleaned up even if this process is killed.

Each child is a shell that waits for a pipe to close, in a session of its own so that Ctrl-C misses it.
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
_SHARED_MEMORY, _MIN_FREE_BYTES = "/dev/shm", 2 << 30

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
        self.pid = self._process.pid  # also of its process group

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


def remove_when_released(folder: str) -> ChildProcess:
    # After a kill, programs that are on their way out may still write there.
    twice = 'rm -rf -- "$0" || { sleep 3; rm -rf -- "$0"; }'
    return run_when_released(["/bin/sh", "-c", twice, folder], subprocess.DEVNULL)


@contextlib.asynccontextmanager
async def scratch_folder() -> AsyncIterator[Path]:
    """In memory if there is room: a fleet is 50,000 small files, which a busy disk is slow to delete."""
    usable = "TMPDIR" not in os.environ and os.access(_SHARED_MEMORY, os.W_OK)
    in_memory = usable and shutil.disk_usage(_SHARED_MEMORY).free > _MIN_FREE_BYTES
    folder = tempfile.mkdtemp(prefix="railwatch-", dir=_SHARED_MEMORY if in_memory else None)
    remover = remove_when_released(folder)
    try:
        yield Path(folder)
    finally:
        await remover.release()
