import time
from pathlib import Path
from typing import Any

import click

from ..history.parameters import parse_query
from ..history.query import PARAMETERS, HistoryReport
from ..settings.node import MachineSource, Settings
from .fleet import cluster_options
from .history_text import csv_text, report_lines
from .options import Command, with_settings
from .terminal import echo_error, echo_result

_METAVARS = {"host": "HOSTS", "since": "TIME", "until": "TIME", "by": "WHAT", "sort": "ORDER", "limit": "N"}


def _filters(command: Command) -> Command:
    for name, meaning in reversed(PARAMETERS.items()):
        command = click.option(f"--{name}", metavar=_METAVARS.get(name, name.upper()), help=meaning)(command)
    return command


@click.command("history")
@_filters
@click.option(
    "--format", "output", type=click.Choice(["text", "json", "csv"]), default="text", show_default=True
)
@cluster_options
@with_settings(MachineSource, only=("state_dir",))
def command(
    settings: Settings, output: str, cluster: str | None, client_config_file: Path | None, **filters: Any
) -> None:
    """List past and present faults, or rank hosts and parts.

    \b
      railwatch history --since 7d
      railwatch history --cluster URL --job 812
      railwatch history --cluster URL --by host --sort out-of-service --since 90d
    """
    given = {name: text for name, text in filters.items() if text is not None}
    query = parse_query(given, time.time(), prefix="--")
    if cluster is None:
        from . import node_history

        report = node_history.query(settings, query)
    else:
        # A time without a zone is local here, and not where the service runs.
        times = {
            name: f"{max(when, 1e9):.3f}" for name in ("since", "until") if (when := getattr(query, name))
        }
        report = from_cluster(cluster, client_config_file, given | times)
    if output == "csv":
        click.echo(csv_text(report, query.by), nl=False)
    else:
        echo_result(output, report, report_lines(report, query, time.time()))
    if report.truncated:
        echo_error(f"more than {query.limit} match; add a filter, or raise --limit")


def from_cluster(url: str, client_config_file: Path | None, parameters: dict[str, str]) -> HistoryReport:
    from .remote import Remote

    return Remote(url, client_config_file).ask("/v1/incidents", HistoryReport, parameters)
