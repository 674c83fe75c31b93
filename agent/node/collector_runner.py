"""One collector, its latest reading and its status. Whatever the collector does, no other fails."""

import asyncio
import logging
import time
from collections.abc import Callable
from typing import Generic, TypeVar

from msgspec.structs import replace

from ...collectors.collector import Collector
from ...collectors.common.clock import Clock, WallSteps
from ...collectors.common.errors import CollectorError, NotPresentError
from ...collectors.readings.node import CollectorState, CollectorStatus

Reading = TypeVar("Reading")
StateAndDetail = tuple[CollectorState, str]

_log = logging.getLogger(__name__)
_FAILING = (CollectorState.FAILED, CollectorState.STALE)


class CollectorRunner(Generic[Reading]):
    """`state_of` gives the state of a collector that reports its trouble inside its reading."""

    def __init__(
        self,
        name: str,
        collector: Collector[Reading],
        clock: Clock,
        timeout: float,
        state_of: Callable[[Reading], StateAndDetail] = lambda _: (CollectorState.OK, ""),
    ) -> None:
        self.name = name
        self.collector = collector
        self.reading: Reading | None = None
        self._status = CollectorStatus(name, CollectorState.STALE, "its first read has not finished")
        self._clock = clock
        self._steps = WallSteps(clock)
        self._timeout = timeout
        self._state_of = state_of

    @property
    def status(self) -> CollectorStatus:
        if (step := self._steps.take()) and self._status.last_success is not None:
            self._status = replace(self._status, last_success=self._status.last_success + step)
        return self._status

    async def read(self) -> None:
        began = time.monotonic()
        reading = None
        try:
            async with asyncio.timeout(self._timeout):
                reading = await self.collector.read()
            result = self._state_of(reading)
        except TimeoutError:
            result = CollectorState.STALE, f"no answer within {self._timeout:g} s"
        except NotPresentError as error:
            result = CollectorState.ABSENT, str(error)
        except CollectorError as error:
            result = CollectorState.FAILED, str(error)
        except Exception as error:
            _log.debug("%s raised", self.name, exc_info=True)
            result = CollectorState.FAILED, f"{type(error).__name__}: {error}"
        self.reading = reading
        self._record(*result, round(time.monotonic() - began, 6))

    def _record(self, state: CollectorState, detail: str, duration: float) -> None:
        last = self.status
        first_success = state is CollectorState.OK and last.duration is None
        if (state is not last.state or last.duration is None) and not first_success:
            level = logging.WARNING if state in _FAILING else logging.INFO
            _log.log(level, "collector %s: %s%s", self.name, state, f": {detail}" if detail else "")
        self._status = CollectorStatus(
            self.name,
            state,
            detail,
            duration,
            last_success=self._clock.wall() if state is CollectorState.OK else last.last_success,
            failures=last.failures + 1 if state in _FAILING else last.failures,
        )
