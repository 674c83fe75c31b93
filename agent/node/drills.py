"""Synthetic findings, laid over a live agent's snapshots. The checks and the state file never see them."""

import asyncio
import hmac
import logging
import re
from collections.abc import Mapping
from http import HTTPStatus
from typing import NamedTuple

from aiohttp import web
from msgspec.structs import replace

from ...collectors.common.errors import InputError
from ..health.engine.check import Check, Effect
from ..health.finding import Drill, Finding, Status, worst_status
from ..health.node.checks import CHECKS
from ..health.node.parts import with_part
from ..health.overrides import overridden
from ..protocol import TOKEN_HEADER, DrillRequest
from ..settings.drills import Drills, read_token
from ..settings.loading import nearest
from ..snapshot import Snapshot
from ..topology.graph import NODE, AdapterVertex, GpuVertex, Graph, Mark, NvSwitchVertex, State, mark
from ..topology.node.tenancy import affected
from ..web.bodies import read_json
from ..web.responses import HttpError, json_response
from ..web.routes import Route
from .node import Node

_PATH = "/v1/drills/{name}"
_NAME = re.compile(r"[A-Za-z0-9._-]{1,100}")
_MOST_AT_ONCE = 16
_NO_TOKEN = {HTTPStatus.UNAUTHORIZED: f"The drill token is in neither {TOKEN_HEADER} nor Authorization."}

_log = logging.getLogger(__name__)


class _Running(NamedTuple):
    finding: Finding
    expiry: asyncio.TimerHandle


class DrillApi:
    def __init__(self, node: Node, settings: Drills) -> None:
        if not settings.drill_token_file:
            raise InputError("--drills needs --drill-token-file")
        self._token = read_token(settings.drill_token_file).encode()
        self._node = node
        self._checks = overridden(CHECKS, node.hardware.settings.check)
        self._running: dict[str, _Running] = {}
        self.routes = [
            Route(
                "PUT",
                _PATH,
                self._begin,
                "Raise a synthetic finding, labelled as a drill.",
                Finding,
                takes=DrillRequest,
                errors=_NO_TOKEN | {HTTPStatus.TOO_MANY_REQUESTS: "Too many drills are running."},
                changes_state=True,
            ),
            Route(
                "DELETE",
                _PATH,
                self._withdraw,
                "End it, if it runs.",
                ("text/plain",),
                errors=_NO_TOKEN | {HTTPStatus.BAD_REQUEST: "The name is not valid."},
                changes_state=True,
            ),
        ]

    async def _begin(self, request: web.Request) -> web.Response:
        name = self._admit(request)
        wanted, snapshot = await read_json(request, DrillRequest), await self._node.latest()
        finding = _finding(wanted, self._checks, snapshot.graph, self._node.hardware.clock.wall())
        if name in self._running:
            self._running[name].expiry.cancel()
        elif len(self._running) >= _MOST_AT_ONCE:
            raise HttpError(HTTPStatus.TOO_MANY_REQUESTS, f"{_MOST_AT_ONCE} drills are running already")
        expiry = asyncio.get_running_loop().call_later(wanted.seconds, self._end, name)
        self._running[name] = _Running(finding, expiry)
        _log.warning(
            "drill %s (%s) from %s: %s on %s for %g s",
            *(name, finding.drill, request.remote, finding.check, finding.component, wanted.seconds),
        )
        self._node.overlay(self._over)
        return json_response(finding)

    async def _withdraw(self, request: web.Request) -> web.Response:
        self._end(self._admit(request))
        return web.Response(text="ok\n")

    def _admit(self, request: web.Request) -> str:
        """Returns the drill's name."""
        header, prefix = (
            (TOKEN_HEADER, b"") if TOKEN_HEADER in request.headers else ("Authorization", b"Bearer ")
        )
        offered = request.headers.get(header, "").encode(errors="surrogateescape")
        if not hmac.compare_digest(offered, prefix + self._token):
            raise HttpError(HTTPStatus.UNAUTHORIZED, f"{header}: not this agent's drill token")
        if not _NAME.fullmatch(name := request.match_info["name"]):
            raise InputError("name: expected up to 100 letters, digits, dots, dashes and underscores")
        return name

    def _end(self, name: str) -> None:
        if running := self._running.pop(name, None):
            running.expiry.cancel()
            _log.warning("drill %s has ended", name)
            self._node.overlay(self._over if self._running else None)

    def _over(self, snapshot: Snapshot) -> Snapshot:
        """A real finding comes first, and displaces a drill of the same check and component."""
        report, graph, workloads = snapshot.report, snapshot.graph, snapshot.readings.workloads
        findings = {(each.check, each.component): each for each in report.findings}
        statuses, marks = [report.status], []
        for drill, _ in self._running.values():
            if (key := (drill.check, drill.component)) not in findings:
                findings[key] = replace(drill, workloads=affected(graph, workloads, drill.component))
                marks += [Mark(drill.component, drill.check, _state(drill)), Mark(drill.component, "drill")]
                if drill.drill is Drill.ENFORCED:
                    statuses.append(Status(drill.severity))
        report = replace(report, findings=tuple(findings.values()), status=worst_status(statuses))
        return replace(snapshot, report=report, graph=mark(graph, marks))


def _finding(wanted: DrillRequest, checks: Mapping[str, Check], graph: Graph, now: float) -> Finding:
    components = {NODE, *graph.vertex, *graph.edge}
    for field, name, known in (("check", wanted.check, checks), ("component", wanted.component, components)):
        if name not in known:
            raise InputError(f"{field}: there is no {name!r}; did you mean {nearest(name, known)!r}?")
    check = checks[wanted.check]
    finding = Finding(
        check=check.name,
        severity=check.severity,
        component=wanted.component,
        device=_device(graph, wanted.component),
        summary=f"DRILL on {wanted.component}: {check.title}",
        action=f"None: this is a drill, and ends by itself within {wanted.seconds:g} s.",
        since=now,
        drill=Drill.ENFORCED if wanted.enforce else Drill.ADVISORY,
    )
    return with_part(finding, check, graph)


def _device(graph: Graph, component: str) -> str:
    edge = graph.edge.get(component)
    parts = (edge.source, edge.target) if edge else (component,)
    owners = (part.partition("/")[0] for part in parts)
    devices = GpuVertex, AdapterVertex, NvSwitchVertex
    return next((owner for owner in owners if isinstance(graph.vertex.get(owner), devices)), NODE)


def _state(drill: Finding) -> State:
    """A failed GPU would filter its node out for a job of eight, so only an enforced drill fails a part."""
    effect = CHECKS[drill.check].effect
    if effect is Effect.FAILS and drill.drill is Drill.ENFORCED and drill.component != NODE:
        return State.FAILED
    return State.UP if effect is Effect.NONE else State.DEGRADED
