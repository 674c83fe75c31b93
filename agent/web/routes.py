"""A service's routes are one table, which makes both the application and its OpenAPI description."""

import enum
import re
from collections.abc import Awaitable, Callable, Iterable, Mapping
from http import HTTPStatus
from typing import TYPE_CHECKING, NamedTuple

from aiohttp import web

from ...collectors.common.errors import InputError
from ..placement.request import NoFitError
from ..protocol import Changes
from .bodies import check_size
from .limits import MAX_BODY_BYTES
from .responses import HttpError, error_response

if TYPE_CHECKING:
    from .authentication import AuthenticationMiddleware

AUTH: "web.AppKey[AuthenticationMiddleware]" = web.AppKey("auth")
AUTHENTICATED = web.RequestKey("authenticated", bool)

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]

_DENIED = (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)  # a browser shows these to a person


class AuthRequirement(enum.Enum):
    """Whom a route answers when the service asks for credentials."""

    ANYONE = enum.auto()
    CERTIFICATE_ALONE = enum.auto()  # a verified client certificate needs no password beside it
    ALL_CREDENTIALS = enum.auto()


class Route(NamedTuple):
    method: str
    path: str
    handler: Handler
    summary: str
    answers: type | tuple[str, ...]  # a JSON document's type, or media types
    takes: type | None = None
    long_poll: bool = False
    errors: Mapping[HTTPStatus, str] = {}
    query: Mapping[str, str] = {}  # optional parameters, and what each means
    max_body: int = MAX_BODY_BYTES
    described: bool = True  # False for what only the page uses, which may change with any release
    requires: AuthRequirement = AuthRequirement.ALL_CREDENTIALS
    changes_state: bool = False  # so another site's page may not call it through a browser


def application(routes: Iterable[Route], auth: "AuthenticationMiddleware | None" = None) -> web.Application:
    requirements: dict[web.AbstractRoute, AuthRequirement] = {}

    @web.middleware
    async def authenticated(request: web.Request, handler: Handler) -> web.StreamResponse:
        assert auth

        async def authenticate(request: web.Request) -> web.StreamResponse:
            requires = requirements.get(request.match_info.route, AuthRequirement.ALL_CREDENTIALS)
            if requires is not AuthRequirement.ANYONE:
                suffices = requires is AuthRequirement.CERTIFICATE_ALONE
                request[AUTHENTICATED] = await auth.authenticate(request, certificate_suffices=suffices)
            return await handler(request)

        response = await _errors_as_json(request, authenticate)
        auth.finish(request, response)
        return response

    app = web.Application(
        middlewares=[authenticated if auth else _errors_as_json],
        client_max_size=MAX_BODY_BYTES,
        handler_args={"auto_decompress": False},
    )
    if auth:
        app[AUTH] = auth
    for route in routes:
        # By default a part of a path may hold no brace, and a host's name may hold anything.
        resource = app.router.add_resource(re.sub(r"\{(\w+)\}", r"{\1:[^/]+}", route.path))
        methods = ("GET", "HEAD") if route.method == "GET" else (route.method,)
        for method in methods:
            requirements[resource.add_route(method, _checked(route))] = route.requires
    return app


def _checked(route: Route) -> Handler:
    known = [*route.query, *(["wait"] if route.long_poll else [])]
    # A scrape job's or a probe's parameters must not blind monitoring. The page's own routes have no other
    # client, and a later release may ask for more documents.
    is_strict = route.path.startswith("/v1/") and route.described and route.answers is not Changes

    async def handle(request: web.Request) -> web.StreamResponse:
        if is_strict:
            _check_query([name for name, _ in request.query.items()], known)
        if route.method == "GET":
            return await route.handler(request)
        if route.changes_state and _from_another_site(request):
            raise HttpError(HTTPStatus.FORBIDDEN, "Origin: another site's page may not change anything")
        check_size(request.content_length or 0, route.max_body)
        return await route.handler(request.clone(client_max_size=route.max_body))

    return handle


def _check_query(given: list[str], known: list[str]) -> None:
    """A filter that was ignored would pass for one that matched everything."""
    for index, name in enumerate(given):
        if name not in known:
            takes = ", ".join(known) or "none"
            raise InputError(f"unknown query parameter {name[:60]!r}; this route takes {takes}")
        if name in given[:index]:
            raise InputError(f"{name}: given more than once")


def _from_another_site(request: web.Request) -> bool:
    """Only browsers send these headers, and the first only to https or to localhost."""
    if site := request.headers.get("Sec-Fetch-Site"):
        return site not in ("same-origin", "none")
    origin = request.headers.get("Origin")
    return origin is not None and origin.partition("://")[2] != request.headers.get("Host")


@web.middleware
async def _errors_as_json(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except InputError as error:
        return error_response(HTTPStatus.BAD_REQUEST, str(error))
    except NoFitError as error:
        return error_response(HTTPStatus.CONFLICT, str(error))
    except HttpError as error:
        if error.status in _DENIED and "text/html" in request.headers.get("Accept", ""):
            text = f"railwatch refused the sign-in. Reload the page to try again.\n\n{error}\n"
            return web.Response(status=error.status, text=text, headers=list(error.headers))
        return error_response(error.status, str(error), error.headers)
    except web.HTTPClientError as error:
        allowed = [("Allow", methods) for methods in error.headers.getall("Allow", ())]
        return error_response(error.status, error.text or error.reason, allowed)


async def _ok(_: web.Request) -> web.Response:
    return web.Response(text="ok\n")


def probe(path: str, summary: str, handler: Handler = _ok) -> Route:
    return Route("GET", path, handler, summary, ("text/plain",), requires=AuthRequirement.ANYONE)
