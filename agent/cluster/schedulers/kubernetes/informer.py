"""A compact local copy of a collection, kept current by list and watch."""

import asyncio
import contextlib
from collections.abc import Callable, Mapping
from http import HTTPStatus
from typing import Generic, TypeVar

import msgspec

from .....collectors.common.backoff import Backoff, doubling
from ..action_log import ActionLog
from .api import ApiError, ApiStatus, InvalidAnswerError, KubernetesClient, decode
from .objects import Object, OptionalResource

_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 15.0
_REDISCOVERY = 60.0  # seconds between checks for a resource that the server lacks
# The version is too old; it is too new, as after a restore of etcd; the resource has moved to another path.
_CANNOT_RESUME = (HTTPStatus.GONE, HTTPStatus.GATEWAY_TIMEOUT, HTTPStatus.NOT_FOUND)

Full = TypeVar("Full", bound=Object)
Kept = TypeVar("Kept")


class _Event(msgspec.Struct):
    type: str
    object: msgspec.Raw


class Informer(Generic[Full, Kept]):
    """`keep` trims an object, or returns None to drop it. `changed` is called when what is kept differs.

    While the API server is away, the items stay as they were and `current` is false. The watch then resumes
    where it ended, since listing every pod again would load a server that is already in trouble.
    """

    def __init__(
        self,
        api: KubernetesClient,
        source: str | OptionalResource,
        kind: type[Full],
        keep: Callable[[Full], Kept | None],
        changed: Callable[[], None],
        action_log: ActionLog,
        query: Mapping[str, str] | None = None,
    ) -> None:
        self.items: dict[str, Kept] = {}  # by uid
        self.versions: dict[str, str] = {}
        self.listed = self.current = False
        self.failure: str | None = None
        self.path: str | None = None  # None while the server lacks the resource
        self._version: str | None = None  # where the watch resumes
        self._must_list = False
        self._api, self._source, self._kind, self._query = api, source, kind, dict(query or {})
        self._keep, self._changed, self._action_log = keep, changed, action_log
        self._subject = source.rpartition("/")[2] if isinstance(source, str) else source.name
        self._interrupt: asyncio.Timeout | None = None
        self._backoff = Backoff(doubling(_FIRST_PAUSE, _LONGEST_PAUSE))

    async def run(self) -> None:
        while True:
            retry_after = 0
            try:
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(None) as self._interrupt:
                        await self._follow()
            except ApiError as error:
                retry_after = error.retry_after
                if isinstance(error, InvalidAnswerError) or error.status in _CANNOT_RESUME:
                    self._version = None
                if error.status != HTTPStatus.GONE:
                    self.failure = str(error)
                    self._action_log.trouble(self._subject, f"cannot follow {self._subject}: {error}")
            finally:
                self._interrupt, self.current = None, False
            self._changed()
            await asyncio.sleep(retry_after + self._backoff.next_jittered_delay())

    def list_again(self) -> None:
        """For a caller that must not act on a copy that lags."""
        self.current, self._must_list = False, True
        if self._interrupt and not self._interrupt.expired():
            self._interrupt.reschedule(0)

    def written(self, item: Full) -> None:
        """The answer to a write, which usually comes ahead of the watch. The object may be gone by then."""
        if item.metadata.uid in self.items:
            self._put(item)

    def _put(self, item: Full) -> None:
        uid, version = item.metadata.uid, item.metadata.resource_version
        if _is_older(version, self.versions.get(uid, "")):
            return
        if (kept := self._keep(item)) is None:
            self._drop(uid)
            return
        self.versions[uid] = version
        if self.items.get(uid) != kept:
            self.items[uid] = kept
            self._changed()

    def _drop(self, uid: str) -> None:
        if self.versions.pop(uid, None) is not None:
            del self.items[uid]
            self._changed()

    async def _follow(self) -> None:
        while True:
            if self._version is None or self._must_list:
                await self._list()
            if self.path is None or self._version is None:
                await asyncio.sleep(_REDISCOVERY)
                continue
            query = self._query | {"resourceVersion": self._version}
            async with contextlib.aclosing(self._api.watch(self.path, query, self._caught_up)) as lines:
                async for line in lines:
                    self._version = self._apply(decode(line, _Event))
                    self._recovered()
            self._recovered()
            await asyncio.sleep(_FIRST_PAUSE)  # a proxy may end every watch at once

    def _caught_up(self) -> None:
        if not (self.current or self._must_list):
            self.listed, self.current, self.failure = True, True, None
            self._changed()

    def _recovered(self) -> None:
        self._backoff.reset()
        self._action_log.trouble(self._subject, None)

    def _apply(self, event: _Event) -> str:
        if event.type == "ERROR":
            status = decode(event.object, ApiStatus)
            message = status.message or "the watch ended with an error"
            raise ApiError(message, status.code, status.details.retry_after_seconds)
        item = decode(event.object, self._kind)
        if event.type == "DELETED":
            self._drop(item.metadata.uid)
        elif event.type != "BOOKMARK":
            self._put(item)
        return item.metadata.resource_version

    async def _list(self) -> None:
        def keep(item: Full) -> tuple[str, str, Kept] | None:
            kept = self._keep(item)
            return None if kept is None else (item.metadata.uid, item.metadata.resource_version, kept)

        self._version, self._must_list, self.current = None, False, False
        source = self._source
        path = source if isinstance(source, str) else await self._api.discover(source)
        found, version = await self._api.list(path, self._kind, keep, self._query) if path else ([], None)
        self.items = {uid: kept for uid, _, kept in found}
        self.versions = {uid: own for uid, own, _ in found}
        self.path, self._version = path, version
        self._caught_up()


def _is_older(version: str, other: str) -> bool:
    """The versions of one resource are decimal numbers that rise."""
    return (len(version), version) < (len(other), other)
