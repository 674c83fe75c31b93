"""The ways to inject a fault. Each can be undone whether or not it got as far as doing anything."""

import asyncio
import contextlib
import os
import secrets
import signal
import sys
from collections.abc import Awaitable, Sequence
from http import HTTPStatus
from typing import Protocol

import msgspec

from ...collectors.common.errors import CollectorError
from ..protocol import LONGEST_DRILL, DrillRequest
from .child_process import ChildProcess, run_until_released, run_when_released
from .fleet.fleet import SimulatedFleet
from .observer import Observer, RequestRejectedError
from .scenario import Commands, Synthetic

_STOP_SECONDS = 5.0


class Injection(Protocol):
    """Both raise CollectorError or InputError."""

    async def inject(self) -> None: ...

    async def undo(self) -> None: ...


class SimulatedInjection:
    def __init__(self, fleet: SimulatedFleet, hosts: Sequence[str], fault: str) -> None:
        self._fleet, self._hosts, self._fault = fleet, hosts, fault

    async def inject(self) -> None:
        await self._fleet.inject(self._fault, *self._hosts)

    async def undo(self) -> None:
        await self._fleet.heal(self._fault, *self._hosts)


class SilenceInjection:
    """What a person does about a page that can wait."""

    def __init__(self, observer: Observer, host: str, seconds: float) -> None:
        self._observer, self._host, self._seconds = observer, host, seconds
        self._silences: list[str] = []

    async def inject(self) -> None:
        for alert in (await self._observer.observe()).alerts:
            if alert.host == self._host:
                self._silences.append(await self._observer.silence(alert, self._seconds))

    async def undo(self) -> None:
        while self._silences:
            await self._observer.end_silence(self._silences.pop())


class SyntheticInjection:
    def __init__(self, observer: Observer, host: str, token: str, finding: Synthetic, seconds: float) -> None:
        self._observer, self._host, self._token = observer, host, token
        self._request = DrillRequest(
            check=finding.check,
            component=finding.component,
            seconds=min(seconds, LONGEST_DRILL),
            enforce=finding.enforce,
        )
        self._url: str | None = None

    async def inject(self) -> None:
        self._url = f"{await self._observer.agent_of(self._host)}/v1/drills/{secrets.token_hex(6)}"
        try:
            await self._observer.send_drill("PUT", self._url, self._token, msgspec.json.encode(self._request))
        except RequestRejectedError as error:
            self._url = None
            if error.status == HTTPStatus.NOT_FOUND:
                raise CollectorError(f"the agent of {self._host} runs without --drills") from None
            raise

    async def undo(self) -> None:
        if self._url:
            await self._observer.send_drill("DELETE", self._url, self._token)


class CommandInjection:
    """The undo command waits from before the injection, and so runs even if this process is killed."""

    def __init__(self, commands: Commands, host: str) -> None:
        self._commands = commands
        self._env = os.environ | {"DRILL_HOST": host}
        self._injecting: ChildProcess | None = None
        self._undoing: ChildProcess | None = None

    async def inject(self) -> None:
        output = sys.stderr.fileno()
        self._undoing = run_when_released(["/bin/sh", "-c", self._commands.undo], output, self._env)
        self._injecting = run_until_released(["/bin/sh", "-c", self._commands.inject], output, self._env)
        await self._succeed("inject", self._injecting.ended())

    async def undo(self) -> None:
        if self._injecting:  # else it might inject after the undo
            try:
                async with asyncio.timeout(_STOP_SECONDS):
                    await self._injecting.release()
            except TimeoutError:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(self._injecting.pid, signal.SIGKILL)
                await self._injecting.ended()
        if self._undoing:
            await self._succeed("undo", self._undoing.release())

    async def _succeed(self, name: str, ending: Awaitable[int]) -> None:
        timeout = self._commands.timeout
        try:
            async with asyncio.timeout(timeout):
                status = await ending
        except TimeoutError:
            raise CollectorError(f"the {name} command has not ended after {timeout:g} s") from None
        if status:
            raise CollectorError(f"the {name} command exited with status {status}")
