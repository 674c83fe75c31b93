"""What `accept` and `maintenance` share: sending a change to this node or to the fleet, and listing hosts."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from ...collectors.common.errors import CollectorError, InputError
from ..cluster.documents import Hosts, HostSummary
from ..health.admin import LONGEST_REASON, AdminRequest, Readmit, Results
from ..node import state_folder
from ..settings import values
from ..settings.node import Settings
from ..snapshot import Snapshot
from .fleet import host_query
from .remote import Remote
from .running_agent import change_agent
from .snapshots import agents_snapshot, current_snapshot, fresh_snapshot
from .terminal import echo_result

if TYPE_CHECKING:
    from ..node.node import Node


def reason_text(text: str) -> str:
    if not text.strip() or len(text) > LONGEST_REASON:
        raise ValueError(f"expected 1 to {LONGEST_REASON} characters")
    return values.utf8(text.strip())


def seconds_of(text: str) -> float:
    return values.duration_from("1s")(text)


def change_fleet(
    remote: Remote, request: AdminRequest, hosts: Sequence[str], token_file: Path | None
) -> Results:
    if not hosts:
        raise InputError("with --cluster, name the hosts, such as gpu[001-004]")
    return remote.change(request.path, replace(request, hosts=tuple(hosts)), Results, token_file)


def change_node(settings: Settings, request: AdminRequest) -> Results:
    if agents_snapshot(settings):
        return change_agent(settings, request)
    from ..node.admin import NodeAdmin

    folder = state_folder.locate(settings)
    done: list[Results] = []

    async def carry_out(node: "Node") -> Snapshot:
        if state_folder.is_announced(settings):
            raise CollectorError(
                f"nothing was changed: an agent runs, but does not answer in {folder}; "
                "try again, as the agent's user and with its --state-dir"
            )
        done.append(await NodeAdmin(node).carry_out(request))
        return await node.latest()

    fresh_snapshot(settings, remember=True, then=carry_out, needs_history=isinstance(request, Readmit))
    (result,) = done[0].results
    note = f"no agent runs; the next to use {folder} will know"
    return Results(results=(replace(result, details=(*result.details, note)),))


def report(results: Results, output: str) -> int:
    """Returns the exit status."""
    lines = (
        f"{each.host}: {'' if each.ok else 'FAILED: '}{'; '.join(each.details)}" for each in results.results
    )
    echo_result(output, results, lines)
    return 0 if all(each.ok for each in results.results) else 1


def summaries(settings: Settings, remote: Remote | None, hosts: list[str]) -> Hosts:
    if remote:
        return remote.ask("/v1/hosts", Hosts, host_query(hosts))
    own = current_snapshot(settings).report
    summary = HostSummary(
        host=own.host,
        status=own.status,
        checks=tuple(dict.fromkeys(each.check for each in own.findings)),
        maintenance=own.maintenance,
        accepted=own.accepted,
    )
    return Hosts(simulated=own.simulated, hosts=(summary,))
