"""Running scenarios: side by side on a simulated fleet, or one after another on a live one."""

import asyncio
import contextlib
import secrets
import time
from collections.abc import AsyncIterator, Sequence

from ...collectors.common.errors import CollectorError, InputError
from ..cluster.process import tune_interpreter
from ..settings.credentials.client import ClientCredentials
from ..topology.cluster.hostlists import expand
from .child_process import scratch_folder
from .drill import DrillEnvironment, DrillRunner, Progress
from .fleet.faults import SILENCED
from .fleet.fleet import simulated_fleet
from .fleet.host_selection import eligible_hosts, pushes_otlp
from .fleet.plan import Plan
from .injections import CommandInjection, Injection, SilenceInjection, SimulatedInjection, SyntheticInjection
from .monitoring import GROUP_INTERVAL, Setup, monitoring, programs
from .observer import Observer, Urls, observing
from .outcome import DrillOutcome
from .pager import Pager
from .ports import reserved_port
from .scenario import Scenario, ScenarioFault

_SIMULATED_PERIOD, _LIVE_PERIOD = 0.1, 0.5
_FIRST_SCRAPES_SECONDS = 60.0


class _DrillScheduler:
    """Drills run together unless they expect the same alert, which on many hosts is an outbreak."""

    def __init__(self) -> None:
        self.last_used: dict[str, int] = {}  # by host, the number of its latest reservation
        self.tainted: set[str] = set()  # a failed drill may have left a finding there
        self._reservations = 0
        self._running: dict[str, Scenario] = {}  # by host
        self._changed = asyncio.Condition()

    @contextlib.asynccontextmanager
    async def reserve(self, scenario: Scenario, hosts: Sequence[str]) -> AsyncIterator[str]:
        async with self._changed:
            free = await self._changed.wait_for(lambda: self._free(scenario, hosts))
            host = min(free, key=lambda host: self.last_used.get(host, 0))
            self._reservations += 1
            self._running[host], self.last_used[host] = scenario, self._reservations
        try:
            yield host
        finally:
            async with self._changed:
                del self._running[host]
                self._changed.notify_all()

    def _free(self, scenario: Scenario, hosts: Sequence[str]) -> list[str]:
        alerts = set(scenario.expect.paged.alerts)
        for other in self._running.values():
            if "fleet" in (scenario.scope, other.scope) or alerts.intersection(other.expect.paged.alerts):
                return []
        clean = [host for host in hosts if host not in self.tainted] or hosts
        return [host for host in clean if host not in self._running]


class ScenarioRun:
    """Its outcomes can be had at any time, also after it was cancelled."""

    def __init__(self, scenarios: Sequence[Scenario], patience: float, progress: Progress) -> None:
        self._scenarios, self._patience, self._progress = scenarios, patience, progress
        self._drills: dict[int, DrillRunner] = {}

    def outcomes(self) -> list[DrillOutcome]:
        return [drill.outcome() for _, drill in sorted(self._drills.items())]

    async def live(self, urls: Urls, token: str | None, credentials: ClientCredentials | None = None) -> None:
        for scenario in self._scenarios:
            _check_live(scenario, token)

        def injection(fault: ScenarioFault, host: str, seconds: float) -> Injection:
            if fault.finding and token:
                return SyntheticInjection(observer, host, token, fault.finding, seconds)
            assert fault.commands
            return CommandInjection(fault.commands, host)

        async with observing(urls, Pager(), _LIVE_PERIOD, credentials or ClientCredentials()) as observer:
            if error := (await observer.observe()).error:
                raise CollectorError(error)
            environment = DrillEnvironment(observer, injection, lambda host: False, self._patience)
            for number, scenario in enumerate(self._scenarios):
                # A fleet that did not answer one drill as it should is no place for the next.
                if not await self._drill(number, str(scenario.host), environment):
                    return

    async def simulated(self, plan: Plan, setup: Setup | None) -> None:
        """With no `setup`, no Prometheus and Alertmanager are run."""
        candidates = [_check_simulated(scenario, plan) for scenario in self._scenarios]
        pushing = {candidates[n][0] for n, each in enumerate(self._scenarios) if pushes_otlp(each)}
        if setup:
            programs()
        tune_interpreter()
        pager, token, scheduler = Pager(), secrets.token_urlsafe(), _DrillScheduler()

        def injection(fault: ScenarioFault, host: str, seconds: float) -> Injection:
            if fault.finding:
                return SyntheticInjection(observer, host, token, fault.finding, seconds)
            if fault.simulate == SILENCED:
                return SilenceInjection(observer, host, seconds)
            return SimulatedInjection(
                fleet, expand(fault.hosts) if fault.hosts else [host], str(fault.simulate)
            )

        async def run_when_free(number: int, environment: DrillEnvironment) -> None:
            async with scheduler.reserve(self._scenarios[number], candidates[number]) as host:
                if not await self._drill(number, host, environment):
                    scheduler.tainted.add(host)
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
                servers = monitoring(folder, fleet.addresses, setup, pager.webhook)
                monitors = await stack.enter_async_context(servers)
                urls = urls._replace(alertmanager=monitors.alertmanager, prometheus=monitors.prometheus)
            await stack.enter_async_context(fleet.running())
            polling = observing(urls, pager, _SIMULATED_PERIOD, ClientCredentials())
            observer = await stack.enter_async_context(polling)
            if setup:
                await _first_scrapes(observer, len(fleet.addresses))
            environment = DrillEnvironment(
                observer, injection, lambda host: host not in scheduler.last_used, self._patience
            )
            async with asyncio.TaskGroup() as group:
                for number in range(len(candidates)):
                    group.create_task(run_when_free(number, environment))

    async def _drill(self, number: int, host: str, environment: DrillEnvironment) -> bool:
        drill = self._drills[number] = DrillRunner(self._scenarios[number], host, environment, self._progress)
        await drill.run()
        return drill.outcome().passed


def _cannot_run(scenario: Scenario, cause: str) -> InputError:
    return InputError(f"scenario {scenario.name}: {cause}")


def _check_live(scenario: Scenario, token: str | None) -> None:
    if any(fault.simulate for fault in scenario.faults):
        raise _cannot_run(scenario, "its faults are simulated, so run it without --cluster")
    if not scenario.host:
        raise _cannot_run(scenario, "it names no host; give --host")
    if not token and any(fault.finding for fault in scenario.faults):
        raise _cannot_run(scenario, "a synthetic finding needs --token-file")


def _check_simulated(scenario: Scenario, plan: Plan) -> list[str]:
    if any(fault.commands for fault in scenario.faults):
        raise _cannot_run(scenario, "its commands are for a live fleet; give --cluster")
    try:
        return eligible_hosts(scenario, plan)
    except InputError as error:
        raise _cannot_run(scenario, str(error)) from None


async def _first_scrapes(observer: Observer, targets: int) -> None:
    scraped_twice = f"count(count_over_time((up == 1)[1m:1s]) >= 2) == {targets}"
    deadline = time.monotonic() + _FIRST_SCRAPES_SECONDS
    while not await observer.has_result(scraped_twice, ""):
        if (await observer.observe()).time > deadline:
            raise CollectorError(f"Prometheus has not scraped every agent in {_FIRST_SCRAPES_SECONDS:g} s")
