"""Alertmanager's alerts, and which of them have paged."""

import contextlib
import time
from collections.abc import AsyncIterator
from typing import Any, NamedTuple

import msgspec
from aiohttp import web

from ..health.jobs.checks import JOB_CHECKS
from ..settings.values import Address
from ..web.server import listen, serving
from .ports import LOOPBACK


class Alert(msgspec.Struct, frozen=True, rename="camel"):
    labels: dict[str, str]
    fingerprint: str
    starts_at: str
    status: str | dict[str, Any]  # a webhook's is firing or resolved; the API's has a state
    annotations: dict[str, str] = {}

    @property
    def name(self) -> str:
        return self.labels.get("alertname", "")

    @property
    def host(self) -> str | None:
        return self.labels.get("host")

    @property
    def of_job(self) -> bool:
        return self.labels.get("check") in JOB_CHECKS

    @property
    def text(self) -> str:
        return "\n".join(self.annotations.get(name, "") for name in ("summary", "description", "action"))

    @property
    def pages(self) -> bool:
        if isinstance(self.status, str):
            return self.status == "firing"
        return self.status.get("state") == "active" and (
            self.of_job or self.labels.get("severity") == "critical"
        )


class Page(NamedTuple):
    time: float
    alert: Alert


class _Notification(msgspec.Struct):
    alerts: list[Alert]


class Pager:
    """Each alert pages once, however often a notification lists it."""

    def __init__(self) -> None:
        self.pages: list[Page] = []
        self.webhook: str | None = None
        self._seen: set[tuple[str, str]] = set()

    def take(self, alerts: list[Alert]) -> None:
        for alert in alerts:
            if alert.pages and (key := (alert.fingerprint, alert.starts_at)) not in self._seen:
                self._seen.add(key)
                self.pages.append(Page(time.monotonic(), alert))

    @contextlib.asynccontextmanager
    async def receiving(self) -> AsyncIterator[None]:
        """Pages are then what Alertmanager delivers to `webhook`, and not what its API shows."""

        async def receive(request: web.Request) -> web.Response:
            self.take(msgspec.json.decode(await request.read(), type=_Notification).alerts)
            return web.Response()

        application, listener = web.Application(), listen(Address(LOOPBACK, 0))
        application.add_routes([web.post("/", receive)])
        self.webhook = f"http://{Address(*listener.getsockname())}/"
        async with serving(application, listener):
            yield
