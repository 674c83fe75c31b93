"""JSON answers, and the form of an error."""

from collections.abc import Iterable
from http import HTTPStatus

import msgspec
from aiohttp import web

JSON = "application/json"


class Problem(msgspec.Struct, frozen=True, kw_only=True):
    """Why a request was refused."""

    schema: int = 1
    error: str


class HttpError(Exception):
    def __init__(self, status: HTTPStatus, reason: str, headers: Iterable[tuple[str, str]] = ()) -> None:
        super().__init__(reason)
        self.status, self.headers = status, headers


def as_json(value: object) -> bytes:
    return msgspec.json.encode(value) + b"\n"


def json_response(document: object, status: int = HTTPStatus.OK) -> web.Response:
    return web.Response(body=as_json(document), status=status, content_type=JSON)


def error_response(status: int, reason: str, headers: Iterable[tuple[str, str]] = ()) -> web.Response:
    # A reason may quote a part of the request that is not UTF-8.
    response = json_response(Problem(error=reason.encode(errors="backslashreplace").decode()), status)
    response.headers.extend(headers)
    return response
