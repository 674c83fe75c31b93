"""The control socket: what the commands ask of the agent. It is its owner's alone, and so needs no token."""

from http import HTTPStatus

from aiohttp import web

from ...collectors.common.errors import CollectorError
from ..history.records import Records
from ..web.bodies import read_json
from ..web.responses import HttpError, json_response
from ..web.routes import Route
from .control_messages import AgentView, Release, roots
from .node import Node
from .privileges import Privileges, own_privileges


def control_routes(node: Node) -> list[Route]:
    async def view(_: web.Request) -> web.Response:
        return json_response(AgentView(roots(node.hardware.settings), await node.latest()))

    async def privileges(_: web.Request) -> web.Response:
        return json_response(own_privileges(node.hardware.settings, (await node.latest()).readings))

    async def release(request: web.Request) -> web.Response:
        try:
            await node.release((await read_json(request, Release)).seconds)
        except CollectorError as error:
            raise HttpError(HTTPStatus.CONFLICT, str(error)) from None
        return await view(request)

    async def attach(request: web.Request) -> web.Response:
        await node.attach()
        return await view(request)

    async def history(request: web.Request) -> web.Response:
        node.history.add(*(await read_json(request, Records)).all)
        await node.history.flush()
        return await view(request)

    return [
        Route(
            "POST", "/control/history", history, "Record a test.", AgentView, takes=Records, max_body=1 << 18
        ),
        Route("GET", "/control/view", view, "The latest snapshot.", AgentView),
        Route("GET", "/control/privileges", privileges, "What the agent may not read.", Privileges),
        Route("POST", "/control/release", release, "Let go of the GPUs.", AgentView, takes=Release),
        Route("POST", "/control/attach", attach, "Take hold of them again.", AgentView),
    ]
