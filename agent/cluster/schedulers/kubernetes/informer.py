"""A compact local copy of a collection, kept current by list and watch."""

import asyncio
import contextlib
from collections.abc import Callable, Mapping
from http import HTTPStatus
from typing import Generic, TypeVar

import msgspec

from .....collectors.common.backoff import Backoff, doubling
from ..action_log import ActionLog
from .api import ApiError, ApiStatus, KubernetesClient, decode
from .objects import Object, Wire

_PAGE = "200"  # small enough to decode between two of the scheduler's calls
_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 15.0

Full = TypeVar("Full", bound=Object)
Kept = TypeVar("Kept")


class _PageMetadata(Wire, frozen=True):
    resource_version: str = ""
    next: str = msgspec.field(name="continue", default="")


class _Page(msgspec.Struct):
    metadata: _PageMetadata
    items: list[msgspec.Raw] | None = None


class _Event(msgspec.Struct):
    type: str
    object: msgspec.Raw


class Informer(Generic[Full, Kept]):
    """`keep` boils an object down, or returns None to drop it. `changed` is called when what is kept differs.

    While the API server is away, the items stay as they were and `current` is false.
    """

    def __init__(
        self,
        api: KubernetesClient,
        path: str,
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
        self._api, self._path, self._kind, self._query = api, path, kind, dict(query or {})
        self._keep, self._changed, self._action_log = keep, changed, action_log
        self._subject = path.rpartition("/")[2]
        self._interrupt: asyncio.Timeout | None = None
        self._backoff = Backoff(doubling(_FIRST_PAUSE, _LONGEST_PAUSE))

    async def run(self) -> None:
        while True:
            try:
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(None) as self._interrupt:
                        await self._follow()
            except ApiError as error:
                if error.status != HTTPStatus.GONE:
                    self.failure = str(error)
                    self._action_log.trouble(self._subject, f"cannot follow {self._subject}: {error}")
            finally:
                self._interrupt, self.current = None, False
            self._changed()
            await asyncio.sleep(self._backoff.next_jittered_delay())

    def list_again(self) -> None:
        """For a caller that must not act on a copy that lags."""
        self.current = False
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
        version = await self._list()
        self.listed, self.current, self.failure = True, True, None
        self._changed()
        while True:
            async with contextlib.aclosing(
                self._api.watch(self._path, self._query | {"resourceVersion": version})
            ) as lines:
                async for line in lines:
                    version = self._apply(decode(line, _Event))
                    self._recovered()
            self._recovered()
            await asyncio.sleep(_FIRST_PAUSE)  # a proxy may end every watch at once

    def _recovered(self) -> None:
        self._backoff.reset()
        self._action_log.trouble(self._subject, None)

    def _apply(self, event: _Event) -> str:
        if event.type == "ERROR":
            status = decode(event.object, ApiStatus)
            raise ApiError(status.message or "the watch ended with an error", status.code)
        item = decode(event.object, self._kind)
        if event.type == "DELETED":
            self._drop(item.metadata.uid)
        elif event.type != "BOOKMARK":
            self._put(item)
        return item.metadata.resource_version

    async def _list(self) -> str:
        items, versions, query = {}, {}, self._query | {"limit": _PAGE}
        while True:
            page = await self._api.get(self._path, _Page, query)
            for item in (decode(raw, self._kind) for raw in page.items or ()):
                if (kept := self._keep(item)) is not None:
                    items[item.metadata.uid] = kept
                    versions[item.metadata.uid] = item.metadata.resource_version
            if not page.metadata.next:
                self.items, self.versions = items, versions
                return page.metadata.resource_version
            query["continue"] = page.metadata.next


def _is_older(version: str, other: str) -> bool:
    """The versions of one resource are decimal numbers that rise."""
    return (len(version), version) < (len(other), other)
