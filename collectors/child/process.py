"""One worker process, seen from the agent: its pipes, and how it is ended."""

import asyncio
import contextlib
import logging
import os
import signal
import subprocess
import time
from collections.abc import Callable, Sequence

log = logging.getLogger(__name__)

# Killing a process in the middle of a driver call has frozen GPUs, so SIGKILL comes last:
# https://github.com/NVIDIA/dcgm-exporter/issues/84
_STOP_SEQUENCE = ((None, 1.0), (signal.SIGTERM, 1.5), (signal.SIGKILL, 0.5))


class WorkerProcess:
    """A child and its pipes. asyncio's own would keep a thread for each, and SIGKILL it when closed."""

    def __init__(
        self,
        command: Sequence[str],
        on_line: Callable[[bytes], None],
        on_end: Callable[[], None],
        pass_fds: Sequence[int],
    ) -> None:
        pipe = subprocess.PIPE
        # In a session of its own, the terminal's Ctrl-C reaches the agent alone.
        self._child = subprocess.Popen(
            command,
            stdin=pipe,
            stdout=pipe,
            stderr=pipe,
            bufsize=0,
            start_new_session=True,
            pass_fds=pass_fds,
        )
        assert self._child.stdin
        assert self._child.stdout
        assert self._child.stderr
        self._stdin, self._stdout, self._stderr = self._child.stdin, self._child.stdout, self._child.stderr
        self._on_line, self._on_end = on_line, on_end
        self._unfinished = b""
        self._last_stderr_line = ""
        self._loop = asyncio.get_running_loop()
        for stream, reader in ((self._stdout, self._read_lines), (self._stderr, self._read_stderr)):
            os.set_blocking(stream.fileno(), False)
            self._loop.add_reader(stream, reader)

    def send(self, line: bytes) -> None:
        with contextlib.suppress(BrokenPipeError):  # the end of its output reports the death
            self._stdin.write(line)

    def alive(self) -> bool:
        return self._child.poll() is None

    def exit_reason(self) -> str:
        status = self._child.poll()
        if status is None:
            return "the worker closed its pipe"
        how = f"was ended by signal {-status}" if status < 0 else f"exited with status {status}"
        return f"the worker {how}" + (f": {self._last_stderr_line}" if self._last_stderr_line else "")

    async def stop(self) -> None:
        self._loop.remove_reader(self._stdout)
        self._stdout.close()
        self._stdin.close()
        try:
            for number, seconds in _STOP_SEQUENCE:
                if number:
                    self._child.send_signal(number)
                until = time.monotonic() + seconds
                # Polled, because pidfd_open is missing from older kernels and many sandboxes.
                while self.alive() and time.monotonic() < until:  # noqa: ASYNC110
                    await asyncio.sleep(0.01)
        finally:
            self._read_stderr()
            self._loop.remove_reader(self._stderr)
            self._stderr.close()

    def _read_lines(self) -> None:
        data = self._stdout.read(1 << 16)
        if data == b"":
            self._loop.remove_reader(self._stdout)
            self._on_end()
        elif data:
            *lines, self._unfinished = (self._unfinished + data).split(b"\n")
            for line in lines:
                if line.startswith((b'{"reply":', b'{"notice":')):
                    self._on_line(line)

    def _read_stderr(self) -> None:
        data = self._stderr.read(1 << 16)
        if data == b"":
            self._loop.remove_reader(self._stderr)
        elif data and (text := data.decode(errors="replace").strip()):
            log.debug("worker %d: %s", self._child.pid, text)
            self._last_stderr_line = text.splitlines()[-1][:200]
