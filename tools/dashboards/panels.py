"""The few kinds of panel that the dashboards use, so that they all look and behave alike."""

from collections.abc import Mapping
from dataclasses import dataclass
from string import ascii_uppercase
from typing import TypeVar

from grafana_foundation_sdk.builders import common, dashboard, nodegraph, prometheus
from grafana_foundation_sdk.builders import stat as stats
from grafana_foundation_sdk.builders import statetimeline as timelines
from grafana_foundation_sdk.builders import table as tables
from grafana_foundation_sdk.builders import timeseries as graphs
from grafana_foundation_sdk.models import common as style
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

from ..rules import expression

Panel = stats.Panel | graphs.Panel | tables.Panel | timelines.Panel | nodegraph.Panel
_P = TypeVar("_P", bound=Panel)
Words = Mapping[object, tuple[str, str]]  # for a value, its text and its colour

SOURCE = style.DataSourceRef(type_val="prometheus", uid="${datasource}")
_NODE_URL = (
    "/d/railwatch-node?${datasource:queryparam}&${cluster:queryparam}"
    "&var-host=${__value.raw:percentencode}&${__url_time_range}"
)
_RATIO = "percentunit"
_SLOWEST_SCRAPE = "1m"


@dataclass(frozen=True)
class Column:
    title: str
    unit: str | None = None
    width: int | None = None
    words: Words | None = None
    wraps: bool = False


def _query(expr: str, name: str) -> prometheus.Dataquery:
    query = prometheus.Dataquery().datasource(SOURCE).ref_id(name).expr(expression(expr))
    # Grafana makes the rate interval four of these, or else assumes a scrape every 15 s.
    return query.interval(_SLOWEST_SCRAPE) if "$__rate_interval" in expr else query


def _rows(expr: str, name: str) -> prometheus.Dataquery:
    return _query(expr, name).instant().format(PromQueryFormat.TABLE)


def _begin(panel: _P, title: str, about: str, height: int) -> _P:
    panel.title(title).description(about).datasource(SOURCE).height(height)
    return panel


def _add_series(panel: Panel, series: Mapping[str, str]) -> None:
    for name, (text, expr) in zip(ascii_uppercase, series.items(), strict=False):
        panel.with_target(_query(expr, name).range().legend_format(text))


def _mappings(words: Words) -> list[model.ValueMapping]:
    options = {str(key): model.ValueMappingResult(text, colour) for key, (text, colour) in words.items()}
    return [model.ValueMap(options)]


def _steps(*steps: model.Threshold) -> dashboard.ThresholdsConfig:
    return dashboard.ThresholdsConfig().mode(model.ThresholdsMode.ABSOLUTE).steps(list(steps))


def stat(
    title: str, about: str, expr: str, unit: str = "none", *, alarm: str = "", words: Words | None = None
) -> stats.Panel:
    """The value now. It takes the colour `alarm` when it is not 0."""
    steps = (
        [model.Threshold(None, "green"), model.Threshold(1, alarm)]
        if alarm
        else [model.Threshold(None, "text")]
    )
    return (
        _begin(stats.Panel(), title, about, 4)
        .with_target(_query(expr, "A").instant())
        .unit(unit)
        .no_value("No data")
        .mappings(_mappings(words) if words else [])
        .thresholds(_steps(*steps))
        .graph_mode(style.BigValueGraphMode.NONE)
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
    )


def graph(
    title: str, about: str, unit: str, series: Mapping[str, str], *, stacked: bool = False, empty: str = ""
) -> graphs.Panel:
    """`series` has an expression for each legend. `empty` is shown when having none is good news."""
    legend = common.VizLegendOptions().show_legend(True).display_mode(style.LegendDisplayMode.LIST)
    tooltip = common.VizTooltipOptions().mode(style.TooltipDisplayMode.MULTI).sort(style.SortOrder.DESCENDING)
    panel = (
        _begin(graphs.Panel(), title, about, 8)
        .unit(unit)
        .legend(legend.placement(style.LegendPlacement.BOTTOM))
        .tooltip(tooltip)
        .show_points(style.VisibilityMode.AUTO if empty else style.VisibilityMode.NEVER)
    )
    _add_series(panel, series)
    if unit != "celsius":
        panel.min(0)
    if unit == _RATIO:
        panel.axis_soft_max(1)
    if stacked:
        panel.stacking(common.StackingConfig().mode(style.StackingMode.NORMAL)).fill_opacity(40)
    return panel.no_value(empty) if empty else panel


def timeline(
    title: str, about: str, series: Mapping[str, str], words: Words, empty: str = "No data"
) -> timelines.Panel:
    panel = (
        _begin(timelines.Panel(), title, about, 8)
        .unit("none")
        .no_value(empty)
        .mappings(_mappings(words))
        .color_scheme(dashboard.FieldColor().mode(model.FieldColorModeId.FIXED).fixed_color("gray"))
        .merge_values(True)
        .legend(common.VizLegendOptions().show_legend(False))
    )
    _add_series(panel, series)
    return panel


def _properties(label: str, column: Column) -> list[model.DynamicConfigValue]:
    link = {"title": "Open the node", "url": _NODE_URL}
    cell = (
        {"type": "color-text"}
        if column.words
        else {"type": "auto", "wrapText": True}
        if column.wraps
        else None
    )
    settings = {
        "unit": column.unit,
        "custom.width": column.width,
        "custom.cellOptions": cell,
        "custom.wrapText": column.wraps or None,  # newer releases of Grafana look for it here
        "mappings": column.words and _mappings(column.words),
        "links": [link] if label == "host" else None,
    }
    return [model.DynamicConfigValue(key, value) for key, value in settings.items() if value]


def table(
    title: str,
    about: str,
    expr: str,
    columns: Mapping[str, Column | str],
    *,
    sort: str,
    empty: str = "No data",
    height: int = 8,
) -> tables.Panel:
    """One row for each series. `columns` are its labels and its `Value`; `sort` is one, with - to descend."""
    shown = {label: Column(each) if isinstance(each, str) else each for label, each in columns.items()}
    arrangement = {
        "indexByName": {label: index for index, label in enumerate(shown)},
        "renameByName": {label: column.title for label, column in shown.items()},
    }
    order = common.TableSortByFieldState().display_name(shown[sort.lstrip("-")].title).desc(sort[0] == "-")
    panel = (
        _begin(tables.Panel(), title, about, height)
        .with_target(_rows(expr, "A"))
        .with_transformation(
            model.DataTransformerConfig("filterFieldsByName", options={"include": {"names": list(shown)}})
        )
        .with_transformation(model.DataTransformerConfig("organize", options=arrangement))
        .sort_by([order])
        .filterable(True)
        .no_value(empty)
        # Without this, an empty cell would show the text that is meant for an empty table.
        .override_by_regexp("/.*/", [model.DynamicConfigValue("noValue", "-")])
    )
    for label, column in shown.items():
        if properties := _properties(label, column):
            panel.override_by_name(column.title, properties)
    return panel


def node_graph(title: str, about: str, *, nodes: str, edges: str) -> nodegraph.Panel:
    """The panel reads labels: id, title and color; and for an edge source, target and mainstat."""
    panel = _begin(nodegraph.Panel(), title, about, 18)
    return panel.with_target(_rows(nodes, "nodes")).with_target(_rows(edges, "edges"))
