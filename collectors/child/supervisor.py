"""Keeps one worker process (see `parent`) for a collector: starts it, asks it, replaces it, ends it."""

import asyncio
import time
from collections.abc import Callable, Sequence
from typing import Generic

import msgspec

from ..common.backoff import Backoff, doubling
from ..common.clock import Clock
from ..common.errors import CollectorError
from .parent import Notice, Reply, WorkerMessage
from .process import WorkerProcess

MAX_STUCK = 2
_RESTART_DELAYS = doubling(5.0, 300.0)
STABLE_AFTER = 60.0  # a worker that has worked this long clears the back-off


class WorkerDownError(CollectorError):
    """There is no worker to ask. The message says why."""


class Supervisor(Generic[Reply, Notice]):
    """Waits are in real time; the back-off is by `clock`. Callbacks run on the event loop.

    `on_change` is called when a worker dies, and when one answers after `ask` has given up on it.
    """

    def __init__(
        self,
        command: Sequence[str],
        message_type: type[WorkerMessage[Reply, Notice]],
        on_notice: Callable[[Notice], object],
        on_change: Callable[[], object],
        clock: Clock,
        pass_fds: Sequence[int] = (),
    ) -> None:
        self._command, self._pass_fds = list(command), pass_fds
        self._decode = msgspec.json.Decoder(message_type).decode
        self._on_notice, self._on_change = on_notice, on_change
        self._clock = clock
        self._process: WorkerProcess | None = None
        self._started = 0.0
        self._reply: asyncio.Future[Reply | None] | None = None  # of the open request; None if it dies
        self._abandoned = False
        self._late_reply: Reply | None = None
        self._stopping: dict[WorkerProcess, asyncio.Task[None]] = {}
        self._backoff = Backoff(_RESTART_DELAYS)
        self._down_reason: Callable[[], str] = str
        self.restarts = 0

    @property
    def running(self) -> bool:
        return self._process is not None

    @property
    def stuck(self) -> int:
        """How many workers have outlived SIGKILL."""
        self._stopping = {old: task for old, task in self._stopping.items() if old.alive() or not task.done()}
        return sum(task.done() for task in self._stopping.values())

    @property
    def backing_off(self) -> bool:
        return self._process is None and not self._backoff.due(self._clock.monotonic())

    async def ask(self, request: object, timeout: float) -> Reply:
        """Return the reply, starting a worker if one is due. Raise `TimeoutError` or `WorkerDownError`.

        One caller at a time. A worker that still owes a reply is not asked again, and the call
        after its late reply returns that.
        """
        if (reply := self._late_reply) is not None:
            self._late_reply = None
            return reply
        if self._reply is not None:
            raise TimeoutError
        process = self._process or self._spawn()
        future: asyncio.Future[Reply | None] = asyncio.get_running_loop().create_future()
        self._reply = future
        self._abandoned = False
        process.send(msgspec.json.encode(request) + b"\n")
        until = time.monotonic() + timeout
        try:
            await asyncio.wait([future], timeout=timeout)
        finally:
            self._abandoned = True
        if not future.done():
            raise TimeoutError
        if (reply := future.result()) is not None:
            return reply
        if stopping := self._stopping.get(process):  # its exit status says what happened
            await asyncio.wait([stopping], timeout=max(until - time.monotonic(), 0))
        raise WorkerDownError(self._down_reason())

    def terminate(self, reason: str, *, had_worked: bool) -> None:
        """End a worker that is of no use, and wait longer each time before starting another."""
        self._fail(lambda: reason, had_worked=had_worked)

    def reset_backoff(self) -> None:
        self._backoff.reset()

    async def stop(self) -> bool:
        """End the worker, within about 3 s. Return whether no process is left."""
        self._stop_process()
        self._down_reason = lambda: "the worker was stopped"
        if self._stopping:
            await asyncio.wait(self._stopping.values())
        return not self.stuck

    def _spawn(self) -> WorkerProcess:
        if self.backing_off:
            raise WorkerDownError(self._down_reason())
        if sum(old.alive() for old in self._stopping) >= MAX_STUCK:
            raise WorkerDownError(f"{MAX_STUCK} earlier workers have not exited, so no other is started")
        self._started = self._clock.monotonic()
        try:
            self._process = WorkerProcess(self._command, self._on_line, self._on_exit, self._pass_fds)
        except OSError as error:
            reason = f"cannot start {self._command[0]}: {error.strerror}"
            self.terminate(reason, had_worked=False)
            raise WorkerDownError(reason) from None
        return self._process

    def _on_line(self, line: bytes) -> None:
        if self._process is None:
            return
        try:
            message = self._decode(line)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            self.terminate(f"the worker's answer is unreadable: {error}", had_worked=True)
            return
        if message.notice is not None:
            self._on_notice(message.notice)
        elif self._reply is not None:
            future, self._reply = self._reply, None
            future.set_result(message.reply)
            if self._abandoned:
                self._late_reply = message.reply
                self._on_change()

    def _on_exit(self) -> None:
        if self._process is not None:
            self._fail(self._process.exit_reason, had_worked=True, crashed=True)
            self._on_change()

    def _fail(self, why: Callable[[], str], *, had_worked: bool, crashed: bool = False) -> None:
        now = self._clock.monotonic()
        if had_worked:
            self.restarts += 1
            if now - self._started >= STABLE_AFTER:
                self._backoff.reset()
        if crashed and not self._backoff.failures:
            self._backoff.failures = 1  # the first crash counts, but the worker is replaced at once
        else:
            self._backoff.fail(now)
        self._down_reason = why
        self._stop_process()

    def _stop_process(self) -> None:
        process, self._process = self._process, None
        future, self._reply, self._late_reply = self._reply, None, None
        if process is not None:
            self._stopping[process] = asyncio.create_task(process.stop())
        if future is not None:
            future.set_result(None)
