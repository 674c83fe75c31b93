"""The demo: a simulated fleet whose cluster service also has routes to inject and heal faults."""

import asyncio
import contextlib
import ipaddress
import time
from collections.abc import Awaitable, Callable, Iterator
from http import HTTPStatus
from typing import Annotated, Literal
from urllib.parse import urlsplit

from aiohttp import web
from msgspec import Meta, Struct

from ...collectors.common.errors import InputError
from ..cluster.process import tune_interpreter
from ..cluster.view import Plugin
from ..health.finding import Severity
from ..history.records import Incident, record_id
from ..settings.values import Address
from ..simulator import targets
from ..simulator.faults import ANY_XID, FAULTS, FaultTarget
from ..simulator.machines import MACHINES
from ..web.bodies import read_json
from ..web.responses import JSON, HttpError, json_response
from ..web.routes import Handler, Route
from ..web.server import listen
from .child_process import scratch_folder
from .fleet.faults import AGENT_KILLED, OF_AGENT, OF_FABRIC
from .fleet.fleet import SimulatedFleet, simulated_fleet
from .fleet.plan import DEMO, MIG, WHOLE
from .monitoring import Monitoring, Setup, monitoring, programs
from .ports import reserved_port

_ERRORS = {
    HTTPStatus.FORBIDDEN: "The Host header does not name this machine's loopback.",
    HTTPStatus.UNSUPPORTED_MEDIA_TYPE: f"The body is not {JSON}.",
}
_HOUR = 3600
# Host, check, component, device, and for each incident the hours since it began and that it lasted.
_PAST = (
    ("gpu16", "port_down", "cable:mlx5_4/1", "mlx5_4", ((130, 5), (58, 3), (9, 4))),  # a repeat offender
    ("gpu16", "port_flapping", "cable:mlx5_4/1", "mlx5_4", ((131, 1.5),)),
    ("gpu08", "gpu_lost", "gpu5", "gpu5", ((14, 6),)),  # on probation
    ("gpu11", "gpu_xid_critical", "gpu2", "gpu2", ((290, 1),)),
)


class DemoHost(Struct, frozen=True):
    name: str
    machine: str


class DemoFault(Struct, frozen=True):
    name: str
    description: str
    scope: Literal["host", "fabric"]
    targets: list[str]


class InjectedFault(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    host: Annotated[str, Meta(max_length=253)] | None = None  # null for a fault of the fabric
    fault: Annotated[str, Meta(max_length=253, examples=["ib-slow:mlx5_0"])]


class Demo(Struct, frozen=True, kw_only=True):
    """What can be broken, and what is."""

    schema: int = 1
    hosts: list[DemoHost]
    faults: list[DemoFault]
    active: list[InjectedFault]
    job_hosts: Annotated[list[str], Meta(description="Those of the largest job, while it is judged healthy.")]


async def run(address: Address, monitored: bool, announce: Callable[[str, Monitoring | None], None]) -> None:
    """Until it is cancelled."""
    if not _is_loopback(address.host):
        raise InputError(f"--listen: {address} is not on loopback, and anyone who reaches the demo steers it")
    if monitored:
        programs()
    tune_interpreter()
    async with contextlib.AsyncExitStack() as stack:
        listen(address).close()  # a port that is taken shows now, and not after the agents have started
        address = address if address.port else stack.enter_context(reserved_port())
        folder = await stack.enter_async_context(scratch_folder())
        fleet = await stack.enter_async_context(simulated_fleet(DEMO, folder, address))
        fleet.plugins.append(Plugin(routes=_DemoApi(fleet).routes))
        urls = None
        if monitored:
            urls = await stack.enter_async_context(monitoring(folder, fleet.addresses, Setup()))
        await stack.enter_async_context(fleet.running())
        await fleet.record(*_past_incidents(time.time()))
        announce(f"http://{address}/", urls)
        await asyncio.Event().wait()


class _DemoApi:
    def __init__(self, fleet: SimulatedFleet) -> None:
        self._fleet = fleet
        self._faults = _catalogue(fleet)
        inject, heal = self._changing(fleet.inject), self._changing(fleet.heal)
        self.routes = [
            Route("GET", "/v1/demo", self._describe, "What can be broken in the demo, and what is.", Demo),
            Route("POST", "/v1/demo/inject", inject, "Break it.", Demo, takes=InjectedFault, errors=_ERRORS),
            Route("POST", "/v1/demo/heal", heal, "Mend it.", Demo, takes=InjectedFault, errors=_ERRORS),
        ]

    async def _describe(self, _: web.Request) -> web.Response:
        hosts = self._fleet.hosts.values()
        active = [InjectedFault(host=host.name, fault=fault) for host in hosts for fault in host.active]
        active += [InjectedFault(fault=fault) for fault in self._fleet.subnet.active]
        listed = [DemoHost(host.name, host.machine) for host in hosts]
        job_hosts = self._fleet.largest_job_hosts()
        return json_response(Demo(hosts=listed, faults=self._faults, active=active, job_hosts=job_hosts))

    def _changing(self, change: Callable[[str, str | None], Awaitable[None]]) -> Handler:
        async def handle(request: web.Request) -> web.Response:
            # Another site's page can post a form to loopback, or have its own name resolve there.
            if not _is_loopback(_host_header(request)):
                raise HttpError(HTTPStatus.FORBIDDEN, "Host: the demo answers only on loopback")
            if request.content_type != JSON:
                raise HttpError(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, f"Content-Type: expected {JSON}")
            wanted = await read_json(request, InjectedFault)
            name, known = wanted.fault.partition(":")[0], [fault.name for fault in self._faults]
            if name not in known and not name.startswith("xid-"):
                raise targets.unknown("fault", name, known)
            await asyncio.shield(change(wanted.fault, wanted.host))  # a client that leaves cancels a handler
            return await self._describe(request)

        return handle


def _past_incidents(now: float) -> Iterator[Incident]:
    for host, check, component, device, spans in _PAST:
        for ago, hours in spans:
            yield Incident(
                id=record_id(host, check, ago),
                host=host,
                check=check,
                severity=Severity.CRITICAL,
                component=component,
                device=device,
                opened=now - ago * _HOUR,
                closed=now - (ago - hours) * _HOUR,
                summary="part of the demo's simulated past",
                simulated=True,
            )


def _catalogue(fleet: SimulatedFleet) -> list[DemoFault]:
    def targets_of(kind: FaultTarget) -> list[str]:
        return targets.targets(MACHINES[WHOLE], kind) or targets.targets(MACHINES[MIG], kind)

    return [
        *(
            DemoFault(fault.name, fault.description.replace("`", ""), "host", known)
            for fault in FAULTS.values()
            if fault.name != ANY_XID and (known := targets_of(fault.target))
        ),
        DemoFault(AGENT_KILLED, OF_AGENT[AGENT_KILLED], "host", targets_of(FaultTarget.NODE)),
        *(
            DemoFault(name, fault.description, "fabric", fleet.subnet.targets(name))
            for name, fault in OF_FABRIC.items()
        ),
    ]


def _host_header(request: web.Request) -> str:
    try:
        return urlsplit(f"//{request.headers.get('Host', '')}").hostname or ""
    except ValueError:
        return ""


def _is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
