"""Keeps a slow source to itself: it is asked in the background, and a reading uses its latest answer."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Generic, NamedTuple, TypeVar

from ..common.clock import Clock
from ..common.errors import CollectorError, NotPresentError
from ..readings.workloads import SourceState
from ..threads import StuckError

_T = TypeVar("_T")
ASK_AGAIN_AFTER = 9.0  # seconds without an answer; just short of the default interval
FORGET_AFTER = 25.0


class Answer(NamedTuple, Generic[_T]):
    value: _T | None = None
    state: SourceState = SourceState.OK
    detail: str = ""


class Feed(Generic[_T]):
    """One question at a time. `on_late` is called when an answer that no reading waited for has news."""

    def __init__(self, clock: Clock, patience: float, on_late: Callable[[], None]) -> None:
        self.answer: Answer[_T] = Answer(None, SourceState.STALE, "has not answered yet")
        self._clock = clock
        self._patience = patience
        self._on_late = on_late
        self._task: asyncio.Task[None] | None = None
        self._asked_at = 0.0
        self._silent_since: float | None = None
        self._punctual = True
        self._missed = False

    def ask(self, question: Callable[[], Awaitable[Answer[_T]]]) -> None:
        now = self._clock.monotonic()
        if self._silent_since is None:
            self._silent_since = now
        elif now - self._silent_since >= FORGET_AFTER:
            self.answer = Answer(None, SourceState.STALE, f"no answer within {FORGET_AFTER:g} s")
        if self._task and not self._task.done():
            if now - self._asked_at < ASK_AGAIN_AFTER:
                return
            self._task.cancel()
        self._asked_at, self._missed = now, False
        self._task = asyncio.create_task(self._hear(question))

    async def wait(self, until: float) -> None:
        """Wait for the answer until that time of the loop, unless the last one was slow too."""
        if self._task is None or self._task.done():
            return
        if self._punctual:
            await asyncio.wait([self._task], timeout=until - asyncio.get_running_loop().time())
        if not self._task.done():
            self._punctual, self._missed = False, True

    async def close(self) -> None:
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])

    async def _hear(self, question: Callable[[], Awaitable[Answer[_T]]]) -> None:
        loop = asyncio.get_running_loop()
        started = loop.time()
        try:
            answer = await question()
        except StuckError:
            return
        except NotPresentError as error:
            answer = Answer(None, SourceState.ABSENT, str(error))
        except CollectorError as error:
            answer = Answer(None, SourceState.FAILED, str(error))
        except Exception as error:  # even a bug loses only this source's labels
            answer = Answer(None, SourceState.FAILED, repr(error))
        news = self._missed and answer != self.answer
        self.answer, self._silent_since = answer, None
        self._punctual = loop.time() - started <= self._patience
        if news:
            self._on_late()
