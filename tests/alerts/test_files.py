"""The generated files agree with their generators, the catalogue and each other."""

import re
import subprocess
import sys

import pytest

from railwatch.agent.cluster.schedulers.action_log import metrics_of
from railwatch.agent.metrics.cluster.catalogue import METRICS
from railwatch.agent.metrics.node.sections import catalogue
from support.agents import fetch, started
from support.alertmanager import RULES
from support.dashboards import DASHBOARDS, queries, variables
from support.needs import REPOSITORY, program
from support.nodes import settings_of
from support.prometheus import listening_address
from support.rule_cases import rules_of
from support.waiting import until

EVERY_RULE = [rule for path in sorted(RULES.iterdir()) for rule in rules_of(path.name)]
ALERTS = [rule for rule in EVERY_RULE if "alert" in rule]
RECORDED = {rule["record"] for rule in EVERY_RULE if "record" in rule}
ANCHORS = [rule["annotations"]["runbook_url"].partition("#")[2] for rule in ALERTS]


def metric_names(texts):
    return {name for text in texts for name in re.findall(r"(?:\w+:)?\b(?:railwatch|process)_[\w:]+", text)}


def panel_texts():
    for name in DASHBOARDS:
        yield from (target["expr"] for _, target in queries(name))
        yield from (variable["query"] for variable in variables(name))


@pytest.mark.parametrize("generator", ["tools.alerts", "tools.dashboards"])
def test_committed_files_are_current(generator):
    command = [sys.executable, "-m", generator, "--check"]
    result = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True)
    assert result.returncode == 0, f"{result.stderr}run `python -m {generator}`"


@pytest.mark.parametrize("folded", [False, True])
def test_every_metric_in_a_rule_or_panel_is_served_or_recorded(folded):
    of_agent = catalogue(settings_of(fold_nvlinks=folded))
    served = {metric.name for metric in (*of_agent, *METRICS, *metrics_of(()))}
    annotations = [text for rule in ALERTS for text in rule["annotations"].values()]
    used = metric_names([*panel_texts(), *annotations, *(rule["expr"] for rule in EVERY_RULE)])
    assert "railwatch_gpu_up" in used
    assert used - served - RECORDED == set()


def test_every_recorded_series_is_read():
    assert RECORDED - metric_names([*panel_texts(), *(rule["expr"] for rule in EVERY_RULE)]) == set()


def test_each_alert_has_one_entry_in_the_manual():
    headings = re.findall(r"^### (.+)", (REPOSITORY / "docs" / "runbooks.md").read_text(), re.MULTILINE)
    assert sorted(map(str.lower, headings)) == sorted(ANCHORS) == sorted(set(ANCHORS))


def test_prometheus_itself_serves_what_the_runbook_links_point_at(tmp_path):
    (link,) = {rule["annotations"]["runbook_url"].partition("#")[0] for rule in ALERTS}
    (tmp_path / "empty.yml").write_text("{}")
    command = [
        program("prometheus"),
        f"--config.file={tmp_path / 'empty.yml'}",
        f"--storage.tsdb.path={tmp_path / 'data'}",
        "--web.listen-address=127.0.0.1:0",
        f"--web.user-assets={REPOSITORY / 'alerts' / 'site'}",
    ]
    with started(command, tmp_path / "log") as process:
        url = link.replace("{{ $externalURL }}", f"http://{listening_address(process, tmp_path / 'log')}")
        until(lambda: fetch(url).status == 200)
        page = fetch(url).body.decode()
    assert sorted(re.findall(r'<section id="(\w+)"', page)) == sorted(ANCHORS)
    assert "<code>lspci -d 10de: &amp;&amp; nvidia-smi --list-gpus</code>" in page
