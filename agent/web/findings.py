"""/v1/findings, narrowed by its query."""

from collections.abc import Awaitable, Callable, Mapping
from typing import NamedTuple

from aiohttp import web

from ...collectors.common.errors import InputError
from ..health.finding import Finding, Severity
from .document import Document, Encoded

QUERY = {
    "workload": "Only findings that affect this job: slurm:812 or 812, pod:ml/trainer-0 or ml/trainer-0.",
    "severity": "Only those that are critical, or only warnings.",
    "check": "Only those of this check, such as port_down.",
}


class FindingFilter(NamedTuple):
    workload: str | None
    severity: str | None
    check: str | None

    @classmethod
    def of(cls, query: Mapping[str, str]) -> "FindingFilter":
        if empty := next((name for name in QUERY if query.get(name) == ""), None):
            raise InputError(f"{empty}: expected a value")
        wanted = cls(*map(query.get, cls._fields))
        if wanted.severity not in (None, *Severity):
            raise InputError(f"severity: expected {' or '.join(Severity)}")
        return wanted

    def names(self, workload: str) -> bool:
        return self.workload in (workload, workload.partition(":")[2])

    def admits(self, finding: Finding) -> bool:
        return (
            self.severity in (None, finding.severity)
            and self.check in (None, finding.check)
            and (self.workload is None or any(map(self.names, finding.workloads)))
        )


class _Narrowed(Document):
    def __init__(self, whole: Document, encode: Callable[[], Awaitable[Encoded]]) -> None:
        super().__init__()
        self.waiters, self._encode = whole.waiters, encode

    async def current(self) -> Encoded:
        return await self._encode()


async def respond_narrowed(
    request: web.Request, whole: Document, encode: Callable[[], Awaitable[Encoded]]
) -> web.Response:
    """A long poll ends only when the narrowed document changes."""
    narrowed = request.query.keys() - {"wait"}
    return await (_Narrowed(whole, encode) if narrowed else whole).respond(request)
