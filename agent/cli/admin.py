"""What `accept`, `maintenance` and `readmit` share: changing and listing this node, or hosts of the fleet."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from ...collectors.common.errors import CollectorError, InputError
from ..cluster.documents import Hosts, HostSummary
from ..health.admin import LONGEST_REASON, AdminRequest, Readmit, Results
from ..node import state_folder
from ..settings import values
from ..settings.node import HealthSettings, MachineSource, Settings
from ..snapshot import Snapshot
from .fleet import cluster_options, host_list, host_query
from .options import Command, text_or_json, with_settings
from .remote import Remote
from .running_agent import change_agent
from .snapshots import agents_snapshot, current_snapshot, fresh_snapshot
from .terminal import echo_result

if TYPE_CHECKING:
    from ..node.node import Node

duration = values.duration_from("1s")


def reason_text(text: str) -> str:
    if not text.strip() or len(text) > LONGEST_REASON:
        raise ValueError(f"expected 1 to {LONGEST_REASON} characters")
    return values.utf8(text.strip())


def target_options(command: Command) -> Command:
    """The flags that make a Target, except --admin-token-file."""
    return cluster_options(text_or_json(with_settings(HealthSettings, MachineSource)(command)))


class Target(NamedTuple):
    """This node, or with `cluster` the fleet. Its methods take HOSTS as they were typed."""

    settings: Settings
    cluster: str | None
    client_config_file: Path | None
    output: str
    admin_token_file: Path | None = None

    def change(self, request: AdminRequest, hosts: Sequence[str]) -> int:
        """Prints each host's result, and returns the exit status."""
        names = host_list(hosts, self.cluster)
        if self.cluster is None:
            done = _change_node(self.settings, request)
        elif names:
            remote, request = (
                Remote(self.cluster, self.client_config_file),
                replace(request, hosts=tuple(names)),
            )
            done = remote.change(request.path, request, Results, self.admin_token_file)
        else:
            raise InputError("with --cluster, name the hosts, such as gpu[001-004]")
        lines = (
            f"{each.host}: {'' if each.ok else 'FAILED: '}{'; '.join(each.details)}" for each in done.results
        )
        echo_result(self.output, done, lines)
        return 0 if all(each.ok for each in done.results) else 1

    def show(self, hosts: Sequence[str], lines_of: Callable[[HostSummary], list[str]], if_none: str) -> int:
        """Prints the hosts for which there are lines."""
        found = self._summaries(host_list(hosts, self.cluster))
        found = replace(found, hosts=tuple(filter(lines_of, found.hosts)))
        lines = [f"{each.host}: {line}" for each in found.hosts for line in lines_of(each)]
        echo_result(self.output, found, lines or [if_none])
        return 0

    def _summaries(self, hosts: list[str]) -> Hosts:
        if self.cluster is not None:
            return Remote(self.cluster, self.client_config_file).ask("/v1/hosts", Hosts, host_query(hosts))
        own = current_snapshot(self.settings).report
        summary = HostSummary(
            host=own.host,
            status=own.status,
            checks=tuple(dict.fromkeys(each.check for each in own.findings)),
            maintenance=own.maintenance,
            accepted=own.accepted,
        )
        return Hosts(simulated=own.simulated, hosts=(summary,))


def _change_node(settings: Settings, request: AdminRequest) -> Results:
    if agents_snapshot(settings):
        return change_agent(settings, request)
    from ..node.admin import NodeAdmin

    folder = state_folder.locate(settings)
    done: list[Results] = []

    async def carry_out(node: "Node") -> Snapshot:
        if state_folder.is_announced(settings):
            raise CollectorError(
                f"nothing was changed: an agent is running, but does not answer in {folder}; "
                "try again, as the agent's user and with its --state-dir"
            )
        done.append(await NodeAdmin(node).carry_out(request))
        return await node.latest()

    fresh_snapshot(settings, remember=True, then=carry_out, needs_history=isinstance(request, Readmit))
    (result,) = done[0].results
    note = f"no agent is running; the change is saved in {folder}"
    return Results(results=(replace(result, details=(*result.details, note)),))
