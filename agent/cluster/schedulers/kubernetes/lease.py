"""Choosing the one replica that writes."""

import asyncio
import contextlib
import logging
import math
import secrets
import socket
import time
from collections.abc import Callable
from http import HTTPStatus
from typing import Any

from ....settings.schedulers import ObjectName
from ..action_log import ActionLog
from .api import ApiError, KubernetesClient, timestamp
from .objects import Wire

_HOLD = 2 / 3  # of the duration; the rest is for a write that is on its way
_ATTEMPTS = 5  # to take or renew it, in one duration
_RELEASE_TIMEOUT = 1.0

_log = logging.getLogger(__name__)


class _Spec(Wire, frozen=True):
    holder_identity: str | None = None
    lease_duration_seconds: int | None = None
    acquire_time: str | None = None
    renew_time: str | None = None
    lease_transitions: int | None = None


class _Record(Wire, frozen=True):
    metadata: dict[str, Any]
    spec: _Spec = _Spec()


class Lease:
    """Replicas' clocks need not agree: a Lease has run out when it has stood still for its duration here."""

    def __init__(
        self,
        api: KubernetesClient,
        name: ObjectName,
        duration: float,
        gained: Callable[[], None],
        action_log: ActionLog,
    ) -> None:
        self.identity = f"{socket.gethostname()}_{secrets.token_hex(4)}"
        self._api, self._name, self._duration = api, name.name, duration
        self._gained, self._action_log = gained, action_log
        self._collection = f"/apis/coordination.k8s.io/v1/namespaces/{name.namespace or api.namespace}/leases"
        self._path = f"{self._collection}/{name.name}"
        self._seen: _Record | None = None
        self._seen_at = self._held_until = -math.inf

    @property
    def held(self) -> bool:
        return time.monotonic() < self._held_until

    async def run(self) -> None:
        try:
            while True:
                try:
                    async with asyncio.timeout(self._duration * _HOLD):
                        await self.take_turn()
                    self._action_log.trouble("lease", None)
                except (ApiError, TimeoutError) as error:
                    self._action_log.trouble("lease", f"cannot reach the Lease: {str(error) or 'no answer'}")
                await asyncio.sleep(self._duration / _ATTEMPTS)
        finally:
            with contextlib.suppress(ApiError, TimeoutError):
                async with asyncio.timeout(_RELEASE_TIMEOUT):
                    await self.release()

    async def take_turn(self) -> None:
        began = time.monotonic()
        record = await self._read()
        if record and record.spec.holder_identity not in (None, "", self.identity):
            self._held_until = -math.inf
        if not self._may_take():
            return
        try:
            self._note(await self._claim(record))
        except ApiError as error:
            if error.status != HTTPStatus.CONFLICT:
                raise
            return
        was_held, self._held_until = self.held, began + self._duration * _HOLD
        if not was_held:
            _log.info("kubernetes: this replica holds the Lease as %s", self.identity)
            self._gained()

    async def release(self) -> None:
        """So that another replica need not wait."""
        was_held, self._held_until = self.held, -math.inf
        if was_held and (record := await self._read()) and record.spec.holder_identity == self.identity:
            spec = _Spec(lease_transitions=record.spec.lease_transitions)
            await self._api.send("PUT", self._path, _Record(record.metadata, spec), _Record)

    async def _read(self) -> _Record | None:
        try:
            record = await self._api.get(self._path, _Record)
        except ApiError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise
            return None
        self._note(record)
        return record

    def _note(self, record: _Record) -> None:
        if self._seen is None or record.spec != self._seen.spec:
            self._seen_at = time.monotonic()
        self._seen = record

    def _may_take(self) -> bool:
        """Goes by the last record seen, since the holder of one that was deleted does not know it yet."""
        if self._seen is None or self._seen.spec.holder_identity in (None, "", self.identity):
            return True
        duration = self._seen.spec.lease_duration_seconds or self._duration
        return time.monotonic() - self._seen_at > duration

    async def _claim(self, record: _Record | None) -> _Record:
        now, old = timestamp(time.time()), record.spec if record else _Spec()
        renewal = old.holder_identity == self.identity
        spec = _Spec(
            holder_identity=self.identity,
            lease_duration_seconds=math.ceil(self._duration),
            acquire_time=old.acquire_time if renewal else now,
            renew_time=now,
            lease_transitions=(old.lease_transitions or 0) + (record is not None and not renewal),
        )
        if record is None:
            return await self._api.send(
                "POST", self._collection, _Record({"name": self._name}, spec), _Record
            )
        return await self._api.send("PUT", self._path, _Record(record.metadata, spec), _Record)
