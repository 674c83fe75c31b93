"""The committed dashboards, and their queries as Grafana would send them."""

import json
import re

import yaml

from support.needs import REPOSITORY

DASHBOARDS = {
    path.stem: json.loads(path.read_text()) for path in sorted((REPOSITORY / "dashboards").glob("*.json"))
}
VARIABLE = re.compile(r"\$([a-z_]+)")


def panels(name):
    return [panel for panel in DASHBOARDS[name]["panels"] if panel["type"] != "row"]


def queries(name):
    return [(panel, target) for panel in panels(name) for target in panel["targets"]]


def query_of(name, title, reference="A"):
    (expr,) = [t["expr"] for panel, t in queries(name) if (panel["title"], t["refId"]) == (title, reference)]
    return expr


def variables(name):
    return DASHBOARDS[name]["templating"]["list"]


def filled(expr, values):
    return VARIABLE.sub(lambda found: values[found[1]], expr)


def shows_data(prometheus, panel, expr):
    """A table must also find each of its columns."""
    found = prometheus.query(expr)
    labels = {"Value", *(label for series in found for label in series["metric"])}
    columns = panel["transformations"][0]["options"]["include"]["names"] if panel["type"] == "table" else ()
    return found and labels >= set(columns)


def rules_at_global_interval(folder):
    """Copies of the rule files, for a test that cannot wait a minute for the dashboards' rules."""
    copies = []
    for file in sorted((REPOSITORY / "alerts" / "rules").iterdir()):
        document = yaml.safe_load(file.read_text())
        for group in document["groups"]:
            group.pop("interval", None)
        (folder / file.name).write_text(yaml.safe_dump(document))
        copies.append(folder / file.name)
    return copies
