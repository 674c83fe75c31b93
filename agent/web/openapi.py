"""The OpenAPI 3.1 description of a table of routes."""

import re
from collections.abc import Iterator, Sequence
from http import HTTPStatus
from typing import TYPE_CHECKING, Any

import msgspec
from aiohttp import web

from ..protocol import Changes
from ..version import VERSION
from .limits import LONGEST_WAIT
from .responses import JSON, Problem, json_response
from .routes import AUTH, AuthRequirement, Route

if TYPE_CHECKING:
    from .authentication import AuthenticationMiddleware

_TEXT = {"type": "string"}
_IF_NONE_MATCH = {
    "name": "If-None-Match",
    "in": "header",
    "description": "The ETag of the copy that the client has.",
    "schema": _TEXT,
}
_WAIT = {
    "name": "wait",
    "in": "query",
    "description": f"How long to wait for a copy that differs, such as 30s. Cut to {LONGEST_WAIT:g} s.",
    "schema": _TEXT | {"pattern": "^[0-9]{1,6}(ms|s|m)?$"},
}
_LONG_POLL_ERRORS = {
    HTTPStatus.TOO_MANY_REQUESTS: "Too many long polls are waiting.",
}
_BODY_ERRORS = {
    HTTPStatus.BAD_REQUEST: "The body is not valid; the error names the field.",
    HTTPStatus.REQUEST_TIMEOUT: "The body was too slow to come.",
    HTTPStatus.UNSUPPORTED_MEDIA_TYPE: "The body is compressed with neither gzip nor deflate.",
}
_SCHEMES = {
    "password": {"type": "http", "scheme": "basic"},
    "token": {"type": "http", "scheme": "bearer"},
    "certificate": {"type": "mutualTLS"},
}


def description_route(title: str, routes: Sequence[Route]) -> Route:
    """It describes what `routes` holds when it is asked."""

    async def respond(request: web.Request) -> web.Response:
        return json_response(describe(title, routes, request.app.get(AUTH)))

    return Route("GET", "/openapi.json", respond, "This API's description.", (JSON,))


def describe(
    title: str, routes: Sequence[Route], auth: "AuthenticationMiddleware | None" = None
) -> dict[str, Any]:
    routes = [route for route in routes if route.described]
    types = [Problem, *(t for route in routes for t in (route.answers, route.takes) if isinstance(t, type))]
    schemas, components = msgspec.json.schema_components(types, ref_template="#/components/schemas/{name}")
    contents = {kind: {JSON: {"schema": schema}} for kind, schema in zip(types, schemas, strict=True)}
    paths: dict[str, dict[str, Any]] = {}
    schemes: dict[str, Any] = {}
    for route in routes:
        operation = _operation(route, contents, auth)
        paths.setdefault(route.path, {})[route.method.lower()] = operation
        if auth and (security := _security(route, auth)):
            operation["security"] = security
            schemes |= {name: _SCHEMES[name] for way in security for name in way}
    return {
        "openapi": "3.1.0",
        "info": {"title": title, "version": VERSION},
        "paths": paths,
        "components": {"schemas": components} | ({"securitySchemes": schemes} if schemes else {}),
    }


def _operation(
    route: Route, contents: dict[type, Any], auth: "AuthenticationMiddleware | None"
) -> dict[str, Any]:
    answers = route.answers
    content = contents[answers] if isinstance(answers, type) else {media: {} for media in answers}
    responses: dict[str, Any] = {"200": {"description": "OK", "content": content}}
    operation: dict[str, Any] = {"summary": route.summary, "responses": responses}
    if parameters := _parameters(route):
        operation["parameters"] = parameters
    if route.long_poll:
        responses["304"] = {"description": "The client's copy is current."}
    if route.takes:
        operation["requestBody"] = {"required": True, "content": contents[route.takes]}
    for status, reason in _errors(route, auth):
        error = responses.setdefault(str(status.value), {"description": "", "content": contents[Problem]})
        error["description"] = f"{error['description']} {reason}".lstrip()
    return operation


def _errors(route: Route, auth: "AuthenticationMiddleware | None") -> Iterator[tuple[HTTPStatus, str]]:
    yield from route.errors.items()
    yield HTTPStatus.BAD_REQUEST, "A query parameter is unknown, repeated or not valid."
    if route.long_poll:
        yield from _LONG_POLL_ERRORS.items()
    if route.takes:
        yield from _BODY_ERRORS.items()
        yield HTTPStatus.REQUEST_ENTITY_TOO_LARGE, f"The body is larger than {route.max_body} bytes."
    if route.changes_state:
        yield HTTPStatus.FORBIDDEN, "It came from another site's page."
    if auth and route.requires is not AuthRequirement.ANYONE:
        if auth.secrets:
            yield HTTPStatus.UNAUTHORIZED, "The password or token is missing or wrong."
        if auth.config.verifies_certificates:
            yield HTTPStatus.FORBIDDEN, "The client certificate is missing, or has no allowed name."
        if auth.config.users or auth.config.rate_limit:
            yield HTTPStatus.TOO_MANY_REQUESTS, "Too many requests, or passwords to check."


def _security(route: Route, auth: "AuthenticationMiddleware") -> list[dict[str, list[str]]]:
    """Each way in, with all that it takes."""
    if route.requires is AuthRequirement.ANYONE:
        return []
    required = ["certificate"] if auth.asks_certificate else []
    ways = [[*required, secret] for secret in auth.secrets]
    suffices = route.requires is AuthRequirement.CERTIFICATE_ALONE and auth.config.verifies_certificates
    if (ways and suffices) or (required and not ways):
        ways.append(["certificate"])
    return [{name: [] for name in way} for way in ways]


def _parameters(route: Route) -> list[dict[str, Any]]:
    return [
        *(
            {"name": name, "in": "path", "required": True, "schema": _TEXT}
            for name in re.findall(r"\{(\w+)", route.path)
        ),
        *(
            {"name": name, "in": "query", "description": meaning, "schema": _TEXT}
            for name, meaning in route.query.items()
        ),
        *([_WAIT] if route.long_poll else []),
        *(
            [_IF_NONE_MATCH] if route.long_poll and route.answers is not Changes else []
        ),  # its query has the tags
    ]
