"""Routes for operators. A credential that reads, such as Prometheus's, must not open them."""

import hmac
from collections.abc import Awaitable, Callable
from functools import partial
from http import HTTPStatus
from pathlib import Path

from aiohttp import web

from ...collectors.common.errors import InputError
from ..health.admin import REQUESTS, TOKEN_HEADER, AdminRequest, Results
from .bodies import read_json
from .limits import MAX_BODY_BYTES
from .responses import HttpError, json_response
from .routes import Route

_ERRORS = {
    HTTPStatus.UNAUTHORIZED: f"{TOKEN_HEADER} does not hold an admin token.",
    HTTPStatus.FORBIDDEN: "The service runs without --admin-token-file.",
}


class AdminTokens:
    """Raises InputError if the file is not valid. It is read again for each request, as those are rare."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self.current = read_tokens(path) if path else ()

    def guard(self, route: Route) -> Route:
        async def handle(request: web.Request) -> web.StreamResponse:
            self._check(request.headers.get(TOKEN_HEADER, "").encode(errors="surrogateescape"))
            return await route.handler(request)

        return route._replace(handler=handle, errors={**route.errors, **_ERRORS}, changes_state=True)

    def _check(self, offered: bytes) -> None:
        if not self._path:
            raise HttpError(HTTPStatus.FORBIDDEN, "this service runs without --admin-token-file")
        try:
            self.current = read_tokens(self._path)
        except InputError:  # emptying the file revokes every token
            raise HttpError(HTTPStatus.FORBIDDEN, "this service's --admin-token-file has no token") from None
        if not any(hmac.compare_digest(offered, token) for token in self.current):
            raise HttpError(HTTPStatus.UNAUTHORIZED, f"{TOKEN_HEADER}: not a token of --admin-token-file")


def read_tokens(path: Path) -> tuple[bytes, ...]:
    from ..settings.credentials.reloading import TrackedFiles
    from ..settings.credentials.server import load_tokens

    return load_tokens(path, TrackedFiles())


def admin_routes(
    carry_out: Callable[[AdminRequest], Awaitable[Results]], max_body: int = MAX_BODY_BYTES
) -> list[Route]:
    """Without a token check, for the control socket. AdminTokens.guard adds one."""

    async def handle(kind: type[AdminRequest], request: web.Request) -> web.Response:
        return json_response(await carry_out(await read_json(request, kind)))

    return [
        Route("POST", kind.path, partial(handle, kind), kind.summary, Results, takes=kind, max_body=max_body)
        for kind in REQUESTS
    ]
