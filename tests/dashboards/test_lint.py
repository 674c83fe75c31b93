"""What Grafana would accept in silence and then draw badly."""

import itertools
import json
import re

import pytest

from support.dashboards import DASHBOARDS, VARIABLE, panels, queries, variables

PANEL_TYPES = {"stat", "table", "timeseries", "state-timeline", "nodeGraph"}
BUILT_IN = {"__rate_interval", "__range", "__interval", "__interval_ms"}
# Grafana's unit for a metric whose name has this in it. The first match counts.
UNITS = {
    r"bytes_per_second|bytes_total|bytes:i?rate": "Bps",
    r"_bytes": "bytes",
    r"_celsius": "celsius",
    r"_watts": "watt",
    r"_hertz": "hertz",
    r"duration_seconds": "s",
    r"bit_error_ratio": "sci",
    r"[_:]ratio": "percentunit",
}
OTHER_UNITS = {"none", "short", "cps", "watth", "dtdurations", "dateTimeFromNow"}

each_dashboard = pytest.mark.parametrize("name", DASHBOARDS)


def value_unit(panel):
    config = panel.get("fieldConfig", {"defaults": {}})
    settings = [setting for override in config.get("overrides", ()) for setting in override["properties"]]
    return next((each["value"] for each in settings if each["id"] == "unit"), config["defaults"].get("unit"))


def test_the_dashboards_are_those_promised():
    names = ("fleet", "node", "gpus", "links", "fabric", "workloads", "agents")
    assert {name: each["uid"] for name, each in DASHBOARDS.items()}.items() >= {
        f"railwatch-{name}": f"railwatch-{name}" for name in names
    }.items()


@each_dashboard
def test_panels_tile_the_grid_without_gap_or_overlap(name):
    places = [panel["gridPos"] for panel in DASHBOARDS[name]["panels"]]
    cells = [
        cell
        for at in places
        for cell in itertools.product(range(at["x"], at["x"] + at["w"]), range(at["y"], at["y"] + at["h"]))
    ]
    assert sorted(cells) == list(itertools.product(range(24), range(max(y for _, y in cells) + 1)))


@each_dashboard
def test_panels_have_a_known_type_a_description_and_an_id_and_title_of_their_own(name):
    for key, among in (("id", DASHBOARDS[name]["panels"]), ("title", panels(name))):
        assert len({panel[key] for panel in among}) == len(among)
    assert {panel["type"] for panel in panels(name)} <= PANEL_TYPES
    assert all(panel["description"] and panel["targets"] for panel in panels(name))


@each_dashboard
def test_units_are_known_and_agree_with_the_metrics(name):
    for panel, target in queries(name):
        unit, expr = value_unit(panel), target["expr"]
        if panel["type"] in ("stat", "timeseries"):
            assert unit, panel["title"]
        assert unit in {None, *OTHER_UNITS, *UNITS.values()}, panel["title"]
        metric = re.search(r"[\w:]*railwatch_[\w:]+", expr)[0]
        implied = next((each for pattern, each in UNITS.items() if re.search(pattern, metric)), None)
        if implied and " / " not in expr and panel["type"] != "nodeGraph":  # a quotient has its own unit
            assert unit == implied, panel["title"]


@each_dashboard
def test_counters_are_shown_as_rates_over_the_rate_interval(name):
    for panel, target in queries(name):
        if "rate(" in target["expr"] or (value_unit(panel) in ("cps", "Bps") and "_total" in target["expr"]):
            assert "[$__rate_interval]" in target["expr"], panel["title"]


@each_dashboard
def test_every_query_follows_the_data_source_and_the_cluster(name):
    for panel, target in queries(name):
        assert panel["datasource"]["uid"] == target["datasource"]["uid"] == "${datasource}"
        for selector in re.findall(r"railwatch_[\w:]+(\{.*?\})?", target["expr"]):
            assert 'cluster=~"$cluster"' in selector, panel["title"]


@each_dashboard
def test_variables_are_defined_before_they_are_used(name):
    defined = set()
    for variable in variables(name):
        assert set(VARIABLE.findall(variable["query"])) <= defined
        defined.add(variable["name"])
    assert {
        used for _, target in queries(name) for used in VARIABLE.findall(target["expr"])
    } <= defined | BUILT_IN


@each_dashboard
def test_links_lead_to_a_dashboard_and_a_variable_that_exist(name):
    for target, variable in re.findall(r"/d/([\w-]+)\?[^\"]*var-(\w+)=", json.dumps(DASHBOARDS[name])):
        assert variable in [each["name"] for each in variables(target)]


@pytest.mark.parametrize("name", ["railwatch-fleet", "railwatch-workloads", "railwatch-agents"])
def test_views_of_the_whole_fleet_read_only_recorded_series(name):
    selected = {metric for _, target in queries(name) for metric in re.findall(r"([\w:]+)\{", target["expr"])}
    assert selected
    assert [metric for metric in selected if ":" not in metric] == []


def test_the_fleet_view_leads_with_problems_that_link_to_their_node():
    first_table = next(panel for panel in panels("railwatch-fleet") if panel["type"] == "table")
    assert first_table["title"] == "Open problems"
    assert first_table["gridPos"]["y"] <= 5
    assert "/d/railwatch-node?" in json.dumps(first_table)
