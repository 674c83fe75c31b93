"""The chart's rules and AlertmanagerConfig, as the Prometheus Operator would hand them on."""

import json

import pytest
import yaml

from support.agents import railwatch
from support.alertmanager import CONFIGURATION, amtool
from support.chart import CHART, NAMESPACE, helm, render

RECEIVERS = {name: {"webhookConfigs": [{"url": f"http://{name}.example/"}]} for name in ("pages", "tickets")}
ENABLED = {
    "prometheusRule": {"enabled": True},
    "alertmanagerConfig": {"enabled": True, "receivers": RECEIVERS},
}
KEYS = {"groupBy": "group_by", "groupWait": "group_wait", "groupInterval": "group_interval"}
KEYS |= {
    "repeatInterval": "repeat_interval",
    "sourceMatch": "source_matchers",
    "targetMatch": "target_matchers",
}


@pytest.fixture(scope="module")
def objects():
    return render(ENABLED)


def alerts_of(objects):
    return [
        rule
        for rule in objects["PrometheusRule/railwatch-health"]["spec"]["groups"][0]["rules"]
        if "alert" in rule
    ]


def native(value):
    """A part of an AlertmanagerConfig in Alertmanager's own form."""
    if isinstance(value, list):
        return list(map(native, value))
    if not isinstance(value, dict):
        return value
    if "matchType" in value:
        return f'{value["name"]}{value["matchType"]}"{value["value"]}"'
    return {KEYS.get(key, key): native(each) for key, each in value.items()}


def test_it_has_the_shipped_routes_and_inhibitions_and_the_sites_receivers(objects):
    spec, shipped = objects["AlertmanagerConfig/railwatch"]["spec"], yaml.safe_load(CONFIGURATION.read_text())
    assert [native(spec["route"])] == shipped["route"]["routes"]
    assert native(spec["inhibitRules"]) == shipped["inhibit_rules"]
    assert {each.pop("name"): each for each in json.loads(json.dumps(spec["receivers"]))} == {
        "railwatch-pages": RECEIVERS["pages"],
        "railwatch-tickets": RECEIVERS["tickets"],
        "railwatch-jobs": RECEIVERS["tickets"],
        "railwatch-nobody": {},
    }


def test_every_alert_gets_past_the_matcher_on_namespace_that_the_operator_adds(objects, tmp_path):
    config = objects["AlertmanagerConfig/railwatch"]
    route = native(config["spec"]["route"])
    route["matchers"].append(f'namespace="{config["metadata"]["namespace"]}"')
    names = ["site", *(each["name"] for each in config["spec"]["receivers"])]
    whole = {
        "route": {"receiver": "site", "routes": [route]},
        "receivers": [{"name": name} for name in names],
    }
    (tmp_path / "config.yml").write_text(json.dumps(whole))
    assert {rule["labels"]["namespace"] for rule in alerts_of(objects)} == {NAMESPACE}
    test = "config", "routes", "test", f"--config.file={tmp_path / 'config.yml'}"
    lost = "alertname=RailwatchGpuLost", "severity=critical", "host=a"
    assert (amtool(*test, *lost, f"namespace={NAMESPACE}"), amtool(*test, *lost)) == (
        "railwatch-pages",
        "site",
    )


def test_routes_that_would_deliver_nothing_are_refused():
    done = helm("template", CHART, values={"alertmanagerConfig": {"enabled": True}}, check=False)
    assert "alertmanagerConfig.receivers needs pages and tickets" in done.stderr


def test_links_are_set_as_export_sets_them(tmp_path):
    runbooks, web = "https://wiki.example.org/gpu/runbooks.html?a=1&b=%20", "https://gpus.example.org/"
    assert railwatch("export", tmp_path, f"--runbook-url={runbooks}", f"--web-url={web}").returncode == 0
    (exported,) = yaml.safe_load((tmp_path / "alerts" / "rules" / "health.yml").read_text())["groups"]
    rendered = alerts_of(render({"prometheusRule": {"enabled": True, "runbookUrl": runbooks, "webUrl": web}}))
    annotations = [rule["annotations"] for rule in rendered]
    assert annotations == [rule["annotations"] for rule in exported["rules"] if "alert" in rule]
    assert all(web in each.get("web_url", web) for each in annotations)


@pytest.mark.parametrize(
    ("values", "page"),
    [
        ({}, "http://railwatch.railwatch.svc:9451/"),
        ({"cluster": {"enabled": False}}, "http://{{ $labels.web }}:9450/"),
    ],
)
def test_alerts_link_to_the_service_or_else_to_the_node(values, page):
    annotations = [rule["annotations"] for rule in alerts_of(render(ENABLED | values))]
    assert {page in each["web_url"] for each in annotations if "web_url" in each} == {True}
