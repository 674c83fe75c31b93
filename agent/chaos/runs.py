"""Running scenarios: side by side on a simulated fleet, or one after another on a live one."""

import asyncio
import contextlib
import secrets
from collections.abc import AsyncIterator, Sequence

import aiohttp

from ...collectors.common.errors import CollectorError, InputError
from ..cluster.process import tune_interpreter
from ..settings.credentials.client import ClientCredentials
from .child_process import scratch_folder
from .drill import DrillEnvironment, DrillRunner, Progress
from .fleet.fleet import simulated_fleet
from .fleet.host_selection import pushes_otlp, seats_for
from .fleet.plan import Plan
from .injections import ByCommands, Injection, OnAgent, Simulated
from .monitoring import GROUP_INTERVAL, Setup, monitoring, programs
from .observer import Observer, Urls
from .outcome import DrillOutcome
from .pager import Pager
from .ports import reserved_port
from .scenario import Scenario, ScenarioFault
from .scheduler import DrillScheduler

_SIMULATED_PERIOD, _LIVE_PERIOD = 0.1, 0.5
_FIRST_SCRAPES_SECONDS = 60.0


class ScenarioRun:
    """Its outcomes can be had at any time, also after it was cancelled."""

    def __init__(self, scenarios: Sequence[Scenario], patience: float, progress: Progress) -> None:
        self._scenarios, self._patience, self._progress = scenarios, patience, progress
        self._drills: dict[int, DrillRunner] = {}

    def outcomes(self) -> list[DrillOutcome]:
        return [drill.outcome() for _, drill in sorted(self._drills.items())]

    async def live(self, urls: Urls, token: str | None, caller: ClientCredentials | None = None) -> None:
        for scenario in self._scenarios:
            _check_live(scenario, token)

        def injection(fault: ScenarioFault, host: str, seconds: float) -> Injection:
            if fault.finding and token:
                return OnAgent(lookout, host, token, fault.finding, seconds)
            assert fault.commands
            return ByCommands(fault.commands, host)

        async with _lookout(urls, Pager(), _LIVE_PERIOD, caller) as lookout:
            if trouble := (await lookout.look()).trouble:
                raise CollectorError(trouble)
            ground = DrillEnvironment(lookout, injection, lambda host: False, self._patience)
            for number, scenario in enumerate(self._scenarios):
                # A fleet that did not answer one drill as it should is no place for the next.
                if not await self._drill(number, str(scenario.host), ground):
                    return

    async def simulated(self, plan: Plan, setup: Setup | None) -> None:
        """With no `setup`, no Prometheus and Alertmanager are run."""
        seats = [_check_simulated(scenario, plan) for scenario in self._scenarios]
        pushing = {own[0] for each, own in zip(self._scenarios, seats, strict=True) if pushes_otlp(each)}
        if setup:
            programs()
        tune_interpreter()
        pager, token, rota = Pager(), secrets.token_urlsafe(), DrillScheduler()

        def injection(fault: ScenarioFault, host: str, seconds: float) -> Injection:
            if fault.finding:
                return OnAgent(lookout, host, token, fault.finding, seconds)
            return Simulated(fleet, host, str(fault.simulate))

        async def take_turn(number: int, ground: DrillEnvironment) -> None:
            async with rota.turn(self._scenarios[number], seats[number]) as host:
                if not await self._drill(number, host, ground):
                    rota.suspects.add(host)
                if setup and self._scenarios[number].expect.paged.alerts:
                    # Until Alertmanager has dropped the host's group, a new alert there gets no group wait.
                    await asyncio.sleep(2 * GROUP_INTERVAL)

        async with contextlib.AsyncExitStack() as stack:
            folder = await stack.enter_async_context(scratch_folder())
            address = stack.enter_context(reserved_port())
            fleet = await stack.enter_async_context(simulated_fleet(plan, folder, address, pushing, token))
            urls = Urls(f"http://{address}")
            if setup:
                await stack.enter_async_context(pager.receiving())
                watching = await stack.enter_async_context(
                    monitoring(folder, fleet.addresses, setup, pager.webhook)
                )
                urls = urls._replace(alertmanager=watching.alertmanager, prometheus=watching.prometheus)
            await stack.enter_async_context(fleet.running())
            lookout = await stack.enter_async_context(_lookout(urls, pager, _SIMULATED_PERIOD))
            if setup:
                await _first_scrapes(lookout, len(fleet.addresses))
            ground = DrillEnvironment(
                lookout, injection, lambda host: host not in rota.last_turns, self._patience
            )
            async with asyncio.TaskGroup() as group:
                for number in range(len(seats)):
                    group.create_task(take_turn(number, ground))

    async def _drill(self, number: int, host: str, ground: DrillEnvironment) -> bool:
        drill = self._drills[number] = DrillRunner(self._scenarios[number], host, ground, self._progress)
        await drill.run()
        return drill.outcome().passed


def _check_live(scenario: Scenario, token: str | None) -> None:
    if scenario.simulated_faults:
        raise scenario.refusal("its faults are simulated, so run it without --cluster")
    if not scenario.host:
        raise scenario.refusal("it names no host; give --host")
    if not token and any(fault.finding for fault in scenario.faults):
        raise scenario.refusal("a synthetic finding needs --token-file")


def _check_simulated(scenario: Scenario, plan: Plan) -> list[str]:
    if any(fault.commands for fault in scenario.faults):
        raise scenario.refusal("its commands are for a live fleet; give --cluster")
    try:
        return seats_for(scenario, plan)
    except InputError as error:
        raise scenario.refusal(str(error)) from None


@contextlib.asynccontextmanager
async def _lookout(
    urls: Urls, pager: Pager, period: float, caller: ClientCredentials | None = None
) -> AsyncIterator[Observer]:
    caller = caller or ClientCredentials()
    async with aiohttp.ClientSession() as session:
        lookout = Observer(session, urls, pager, period, caller)
        try:
            with caller.watched():
                yield lookout
        finally:
            await lookout.close()


async def _first_scrapes(lookout: Observer, targets: int) -> None:
    try:
        async with asyncio.timeout(_FIRST_SCRAPES_SECONDS):
            while not await lookout.holds(f"count(count_over_time((up == 1)[1m:1s]) >= 2) == {targets}", ""):
                await lookout.look()
    except TimeoutError:
        raise CollectorError(
            f"Prometheus has not scraped every agent in {_FIRST_SCRAPES_SECONDS:g} s"
        ) from None
