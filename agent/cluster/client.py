"""Calling agents, with the service's credentials."""

from collections.abc import Mapping
from http import HTTPStatus

from ..common.http import InvalidResponseError, UnreachableError
from ..common.http_async import HttpClient
from ..settings.credentials.client import ClientCredentials

MAX_ANSWER_BYTES = 1 << 20  # a DGX H100's three documents take 40 kB


class AgentClient:
    def __init__(self, http: HttpClient, credentials: ClientCredentials) -> None:
        self._http, self._credentials = http, credentials

    async def get(self, agent_url: str, path: str, query: Mapping[str, str], seconds: float) -> bytes | None:
        """None for 304. The time covers the body too. Raises UnreachableError or InvalidResponseError."""
        status, _, body = await self._http.request(
            "GET",
            agent_url + path,
            self._credentials.config,
            seconds,
            params=query,
            max_bytes=MAX_ANSWER_BYTES,
        )
        if status == HTTPStatus.OK:
            return body
        if status == HTTPStatus.NOT_MODIFIED:
            return None
        if status >= HTTPStatus.INTERNAL_SERVER_ERROR or status == HTTPStatus.TOO_MANY_REQUESTS:
            raise UnreachableError(f"{path} answered {status}")
        hint = (
            "; check --client-config-file"
            if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)
            else ""
        )
        raise InvalidResponseError(f"{path} answered {status}{hint}")
