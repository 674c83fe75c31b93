"""The routes that serve the page. No file is read until a browser asks for it, and none is kept.

The page shows its control to inject and heal faults if the application that serves it has a route at
/v1/demo. So the demo need only add its routes; there is nothing to switch on.
"""

import asyncio
import functools
from collections.abc import Mapping
from http import HTTPStatus
from pathlib import Path
from string import Template
from typing import Literal

from aiohttp import web

from ...version import VERSION
from ..document import conditional_response, tagged
from ..responses import HttpError
from ..routes import Route

DEMO_PATH = "/v1/demo"

_MEDIA_TYPES = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
# With Trusted Types required and no policy allowed, the browser refuses to make markup from any string.
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
}


def page_routes(service: Literal["agent", "cluster"]) -> list[Route]:
    async def index(request: web.Request) -> web.Response:
        demo = any(resource.canonical == DEMO_PATH for resource in request.app.router.resources())
        template = Template((await asyncio.to_thread(_files()["index.html"].read_bytes)).decode())
        page = template.substitute(service=service, demo=str(demo).lower(), version=VERSION)
        return _response(request, page.encode(), "text/html")

    return [
        Route("GET", "/", index, "The page.", ("text/html",)),
        Route("GET", "/static/{name}", _static, "Its files.", tuple(_MEDIA_TYPES.values()), described=False),
    ]


async def _static(request: web.Request) -> web.Response:
    # The name is only ever looked up, and never joined to a path.
    path = _files().get(request.match_info["name"])
    if not path or path.suffix not in _MEDIA_TYPES:
        raise HttpError(HTTPStatus.NOT_FOUND, "name: the page has no such file")
    return _response(request, await asyncio.to_thread(path.read_bytes), _MEDIA_TYPES[path.suffix])


@functools.cache
def _files() -> Mapping[str, Path]:
    return {path.name: path for path in Path(__file__).with_name("static").iterdir()}


def _response(request: web.Request, body: bytes, media_type: str) -> web.Response:
    response = conditional_response(request, tagged(body))
    response.headers.update(_HEADERS | {"Content-Type": f"{media_type}; charset=utf-8"})
    return response
