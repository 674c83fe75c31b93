"""What an operator can change, as it is sent to an agent or to the cluster service, and how each host did."""

from typing import Annotated, ClassVar

from msgspec import Meta, Struct

from ..common.dates import UnixTime

TOKEN_HEADER = "Railwatch-Admin-Token"  # Authorization may be taken by the service's own password
LONGEST_REASON = 200

_Name = Annotated[str, Meta(min_length=1, max_length=253)]
_Reason = Annotated[str, Meta(pattern=r"\S", max_length=LONGEST_REASON, examples=["ticket 4711"])]
_Seconds = Annotated[float, Meta(gt=0, le=3650 * 86400, description="It ends by itself after so long.")]
_Since = Annotated[UnixTime | None, Meta(description="When it was asked for, if it is handed on later.")]


class AdminRequest(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    path: ClassVar[str]
    summary: ClassVar[str]

    hosts: Annotated[
        tuple[_Name, ...],
        Meta(description="The cluster service needs them. An agent refuses a list that lacks its host."),
    ] = ()


class _OnComponent(AdminRequest, frozen=True, kw_only=True):
    component: Annotated[_Name | None, Meta(description="A device or a link. Null means all.")]


class Accept(_OnComponent, frozen=True, kw_only=True):
    path = "/v1/admin/accept"
    summary = "Accept findings, so that they no longer page."

    reason: _Reason
    seconds: _Seconds | None = None


class UndoAccept(_OnComponent, frozen=True, kw_only=True):
    path = "/v1/admin/undo-accept"
    summary = "Judge accepted faults again."


class StartMaintenance(AdminRequest, frozen=True, kw_only=True):
    path = "/v1/admin/start-maintenance"
    summary = "Start maintenance, or change its reason and end."

    reason: _Reason
    seconds: _Seconds
    since: _Since = None


class EndMaintenance(AdminRequest, frozen=True, kw_only=True):
    path = "/v1/admin/end-maintenance"
    summary = "End maintenance."


class Readmit(AdminRequest, frozen=True, kw_only=True):
    path = "/v1/admin/readmit"
    summary = "Let a repeat offender back into service."

    reason: _Reason
    user: Annotated[str, Meta(max_length=253, description="Who says so, for the history.")] = ""
    since: _Since = None


REQUESTS: tuple[type[AdminRequest], ...] = (Accept, UndoAccept, StartMaintenance, EndMaintenance, Readmit)


class HostResult(Struct, frozen=True):
    host: str
    ok: bool  # all that was asked for is so now
    details: tuple[str, ...]  # for people


class Results(Struct, frozen=True, kw_only=True):
    schema: int = 1
    results: tuple[HostResult, ...]
