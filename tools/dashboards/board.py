"""A dashboard: its variables, its layout, and the recording rules that it brings."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from grafana_foundation_sdk.builders import dashboard
from grafana_foundation_sdk.cog.builder import Builder
from grafana_foundation_sdk.models import dashboard as model

from ..rules import HOST, LAST_SEEN, REACHABLE, TARGET, Rule
from .panels import SOURCE, Panel

# `.*` also matches a series that has no cluster label.
FLEET = 'cluster=~"$cluster"'
THIS_HOST = f'{FLEET}, host="$host"'
# An agent's own series carry no host, so hidden variables hold the targets that have served this one.
NODE = f'{FLEET}, job=~"$job", instance=~"$instance"'

BANDWIDTH = "railwatch_link_bandwidth_bytes_per_second"
EXPECTED = "railwatch_link_expected_bandwidth_bytes_per_second"
FULL_RATE = 0.99  # the share of its expected bandwidth from which a link counts as healthy

Variable = Builder[model.VariableModel]
_COLUMNS = 24


def deduplicated(metric: str, labels: str, where: str = "", aggregate: str = "max") -> str:
    """Every replica of the cluster service serves the same series."""
    return f"{aggregate} by (cluster, {labels}) (railwatch_{metric}{{{FLEET}{where and ', '}{where}}})"


def rate(counter: str, scope: str) -> str:
    return f"rate({counter}{{{scope}}}[$__rate_interval])"


def with_host(expr: str) -> str:
    return f"{expr} * on ({TARGET}) group_left (host) group by ({TARGET}, host) ({LAST_SEEN})"


def per_host(aggregate: str, expr: str, *labels: str) -> str:
    """A node that is scraped twice counts once."""
    kept = "".join(f", {label}" for label in labels)
    return f"max by ({HOST}{kept}) (\n  {with_host(f'{aggregate} by ({TARGET}{kept}) ({expr})')}\n)"


def choice(label: str, title: str, selector: str) -> dashboard.QueryVariable:
    query = f"label_values({selector}, {label})"
    return (
        dashboard.QueryVariable(label)
        .label(title)
        .datasource(SOURCE)
        .query(query)
        .definition(query)
        .refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(model.VariableSort.ALPHABETICAL_ASC)
    )


def any_of(label: str, title: str, selector: str) -> dashboard.QueryVariable:
    every = model.VariableOption(selected=True, text="All", value="$__all")
    return choice(label, title, selector).multi(True).include_all(True).current(every)


ONE_NODE: tuple[Variable, ...] = (
    choice("host", "Node", f"{REACHABLE}{{{FLEET}}}"),
    *(
        any_of(label, label, f"{LAST_SEEN}{{{THIS_HOST}}}").hide(model.VariableHide.HIDE_VARIABLE)
        for label in ("job", "instance")
    ),
)


@dataclass(frozen=True)
class Board:
    name: str
    title: str
    description: str
    # Each section has lines of panels. A line's panels share its width equally.
    sections: Mapping[str, Sequence[Sequence[Panel]]]
    variables: Sequence[Variable] = ()
    rules: Sequence[Rule] = ()
    span: str = "3h"

    @property
    def uid(self) -> str:
        return f"railwatch-{self.name}"

    def build(self) -> model.Dashboard:
        links = dashboard.DashboardLink("railwatch").type(model.DashboardLinkType.DASHBOARDS)
        # The SDK's default hides the links in a menu, and its types offer no way to leave it out.
        links.build().placement = None  # type: ignore[assignment]
        board = (
            dashboard.Dashboard(f"railwatch / {self.title}")
            .uid(self.uid)
            .description(self.description)
            .tags(["railwatch"])
            .time(f"now-{self.span}", "now")
            .refresh("1m")
            .tooltip(model.DashboardCursorSync.CROSSHAIR)
            .link(links.tags(["railwatch"]).include_vars(True).keep_time(True))
            .with_variable(dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus"))
            .with_variable(any_of("cluster", "Cluster", REACHABLE).all_value(".*"))
        )
        for variable in self.variables:
            board.with_variable(variable)
        ids = itertools.count(1)
        for title, lines in self.sections.items():
            board.with_row(dashboard.Row(title).id(next(ids)))
            for line in lines:
                for panel in line:
                    board.with_panel(panel.id(next(ids)).span(_COLUMNS // len(line)))
        return board.build()
