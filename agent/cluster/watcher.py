"""Watching each target by long polling, over one connection, for as long as a source lists it."""

import asyncio
import contextlib
import random
import time
from collections.abc import AsyncIterator, Callable, Collection, Mapping
from typing import NamedTuple

from ...collectors.common.backoff import Backoff, doubling
from ..common.http import InvalidResponseError, UnreachableError
from ..metrics.cluster.snapshot import AgentState
from ..topology.graph import Load
from .answers import read_loads
from .client import AgentClient
from .pacing import FIRST_RETRY, Turns, keep_running
from .registry import Agent, TargetRegistry

# Shares of the timeout: a poll waits for about half, which leaves the rest for an agent that turns slow.
_SHORTEST_WAIT, _LONGEST_WAIT, _LOAD_TIMEOUT, _PENDING_FOR = 0.45, 0.55, 0.15, 0.34
# An agent that never stops changing gets a burst of prompt polls, and then one in each period.
_BURST, _PERIOD = 20, 1.0
_LONGEST_PAUSE = 15.0
_STARTS_PER_SECOND = 500
_SWEEP_PERIOD = 1.0


class WatchContext(NamedTuple):
    """What all watchers share."""

    client: AgentClient
    registry: TargetRegistry
    turns: Turns
    on_load: Callable[[str, Mapping[str, Load]], None]
    timeout: float
    load_interval: float


class AgentWatcher:
    def __init__(self, agent: Agent, context: WatchContext) -> None:
        self._agent = agent
        self._context = context
        self._backoff = Backoff(doubling(FIRST_RETRY, min(_LONGEST_PAUSE, context.timeout / 2)))
        self._last_answer = 0.0  # its silence is counted from here
        self._latency = 0.0  # how long it last took to answer, beyond the wait that it was given
        self._next_allowed = 0.0  # when its hasty answers so far would have come, at one in each period
        self._load_due = time.monotonic() + random.uniform(0, context.load_interval)

    async def run(self) -> None:
        timer = asyncio.get_running_loop().call_later(self._context.timeout * _PENDING_FOR, self._end_pending)
        try:
            await self._follow()
        finally:
            timer.cancel()

    def _end_pending(self) -> None:
        """A dead node must not keep the service unready for a whole timeout. A slow one is still heard."""
        if self._agent.status.state is AgentState.PENDING and not self._last_answer:
            self._context.registry.fail(self._agent, AgentState.SILENT, "no whole answer in time")

    async def _follow(self) -> None:
        agent, registry = self._agent, self._context.registry
        while True:
            try:
                await self._poll()
            except InvalidResponseError as error:
                registry.fail(agent, AgentState.REFUSED, str(error))
            except UnreachableError as error:
                # A proxy may close an idle connection, so one that breaks gets a second chance.
                if agent.up and not self._backoff.failures and self._time_left() > 1:
                    await self._pause()
                    continue
                registry.fail(agent, AgentState.SILENT, str(error))
            if agent.up:
                self._backoff.reset()
                await self._fetch_load_if_due()
            else:
                await self._pause()

    async def _pause(self) -> None:
        """Then it waits its turn: a whole fleet's TLS handshakes at once would hold up every request."""
        await asyncio.sleep(self._backoff.next_jittered_delay())
        async with self._turn():
            pass

    async def _poll(self) -> None:
        agent, context = self._agent, self._context
        if agent.up:
            wait = self._wait()
            query, timeout = agent.tags | {"wait": f"{round(wait * 1000)}ms"}, self._time_left()
        else:
            wait, query, timeout = 0, {}, context.timeout
        began = time.monotonic()
        body = await context.client.get(agent.url, "/v1/changes", query, timeout)
        self._last_answer = time.monotonic()
        if body is None or not wait:  # a change cuts the wait short, by an unknown time
            self._latency = max(0, self._last_answer - began - wait)
        if body is not None:
            async with self._turn():
                context.registry.receive(agent, body)
        elif not query:
            raise InvalidResponseError("it answered 304 to a request with no ETag")
        if body is not None or self._last_answer - began < wait / 2:
            await self._slow_down()

    async def _slow_down(self) -> None:
        period = min(_PERIOD, self._context.timeout * _LOAD_TIMEOUT)
        self._next_allowed = max(self._next_allowed, self._last_answer) + period
        await asyncio.sleep(max(0, self._next_allowed - _BURST * period - self._last_answer))

    def _time_left(self) -> float:
        return self._last_answer + self._context.timeout - time.monotonic()

    def _wait(self) -> float:
        if self._backoff.failures:
            return 0
        wait = (self._time_left() - self._latency) * random.uniform(_SHORTEST_WAIT, _LONGEST_WAIT)
        return max(0, min(wait, self._load_due - time.monotonic()))

    async def _fetch_load_if_due(self) -> None:
        agent, context = self._agent, self._context
        if time.monotonic() < self._load_due:
            return
        self._load_due = time.monotonic() + context.load_interval
        # Load only refines a placement, so a host is not given up for the lack of it.
        with contextlib.suppress(InvalidResponseError, UnreachableError):
            timeout = self._latency + context.timeout * _LOAD_TIMEOUT
            body = await context.client.get(agent.url, "/v1/load", {}, timeout)
            self._last_answer = time.monotonic()
            async with self._turn():
                if body and agent.up and agent.host:
                    context.on_load(agent.host, read_loads(body))

    @contextlib.asynccontextmanager
    async def _turn(self) -> AsyncIterator[None]:
        """The time spent behind other agents is ours, and does not count as this one's silence."""
        asked = time.monotonic()
        async with self._context.turns.take():
            self._last_answer += time.monotonic() - asked
            yield


class AgentWatchers:
    def __init__(self, registry: TargetRegistry, forget_after: float) -> None:
        self._registry = registry
        self._forget_after = forget_after
        self._by_source: dict[str, frozenset[str]] = {}
        self._unstarted: asyncio.Queue[str] = asyncio.Queue()
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._dropped: dict[str, float] = {}  # when the last source stopped naming it

    def set_targets(self, source: str, urls: Collection[str]) -> None:
        """A target that is dropped is watched for one timeout more, in case its list was half written."""
        self._by_source[source] = frozenset(urls)
        wanted = frozenset[str]().union(*self._by_source.values())
        for url in urls:
            if url not in self._registry.agents:
                self._registry.add(url)
                self._unstarted.put_nowait(url)
        for url, agent in self._registry.agents.items():
            agent.listed = url in wanted
            if agent.listed:
                self._dropped.pop(url, None)
            else:
                self._dropped.setdefault(url, time.monotonic())

    async def run(self, context: WatchContext) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._sweep(context.timeout))
            while True:
                url = await self._unstarted.get()
                # Behind the answers that wait their turn, so that a busy service asks for more only slowly.
                async with context.turns.take():
                    if (agent := self._registry.agents.get(url)) and url not in self._tasks:
                        watch = AgentWatcher(agent, context).run
                        self._tasks[url] = tasks.create_task(keep_running(url, watch))
                await asyncio.sleep(1 / _STARTS_PER_SECOND)

    async def _sweep(self, timeout: float) -> None:
        while True:
            await asyncio.sleep(_SWEEP_PERIOD)
            for url, since in list(self._dropped.items()):
                agent = self._registry.agents[url]
                if not agent.up or time.monotonic() - since >= timeout:
                    if task := self._tasks.pop(url, None):
                        task.cancel()
                    del self._dropped[url]
                    self._registry.remove(agent)
            self._registry.forget_orphans(self._forget_after)
