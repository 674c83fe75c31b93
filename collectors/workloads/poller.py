"""Asks a slow source in the background, so that it delays no other. A reading uses its latest answer."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Generic, NamedTuple, TypeVar

from ..common.clock import Clock
from ..common.errors import CollectorError, NotPresentError
from ..readings.workloads import SourceState
from ..threads import StuckError

_T = TypeVar("_T")
ASK_AGAIN_AFTER = 9.0  # seconds without an answer; just short of the default interval
STALE_AFTER = 25.0


class Answer(NamedTuple, Generic[_T]):
    value: _T | None = None
    state: SourceState = SourceState.OK
    detail: str = ""


class Poller(Generic[_T]):
    """One query at a time. `on_late` is called for a changed answer that no reading waited for."""

    def __init__(self, clock: Clock, timeout: float, on_late: Callable[[], None]) -> None:
        self.answer: Answer[_T] = Answer(None, SourceState.STALE, "has not answered yet")
        self._clock = clock
        self._timeout = timeout
        self._on_late = on_late
        self._task: asyncio.Task[None] | None = None
        self._asked_at = 0.0
        self._unanswered_since: float | None = None
        self._was_prompt = True
        self._missed = False

    def ask(self, query: Callable[[], Awaitable[Answer[_T]]]) -> None:
        now = self._clock.monotonic()
        if self._unanswered_since is None:
            self._unanswered_since = now
        elif now - self._unanswered_since >= STALE_AFTER:
            self.answer = Answer(None, SourceState.STALE, f"no answer within {STALE_AFTER:g} s")
        if self._task and not self._task.done():
            if now - self._asked_at < ASK_AGAIN_AFTER:
                return
            self._task.cancel()
        self._asked_at, self._missed = now, False
        self._task = asyncio.create_task(self._run(query))

    async def wait(self, until: float) -> None:
        """Wait for the answer until that time of the loop, unless the last one was slow too."""
        if self._task is None or self._task.done():
            return
        if self._was_prompt:
            await asyncio.wait([self._task], timeout=until - asyncio.get_running_loop().time())
        if not self._task.done():
            self._was_prompt, self._missed = False, True

    async def close(self) -> None:
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])

    async def _run(self, query: Callable[[], Awaitable[Answer[_T]]]) -> None:
        loop = asyncio.get_running_loop()
        started = loop.time()
        try:
            answer = await query()
        except StuckError:
            return
        except NotPresentError as error:
            answer = Answer(None, SourceState.ABSENT, str(error))
        except CollectorError as error:
            answer = Answer(None, SourceState.FAILED, str(error))
        except Exception as error:  # even a bug loses only this source's labels
            answer = Answer(None, SourceState.FAILED, repr(error))
        changed = self._missed and answer != self.answer
        self.answer, self._unanswered_since = answer, None
        self._was_prompt = loop.time() - started <= self._timeout
        if changed:
            self._on_late()
