"""Cases for `promtool test rules`, told minute by minute."""

import json

import yaml

from support.alertmanager import RULES
from support.prometheus import RELEASES, promtool

MINUTES = 45
ALWAYS = range(MINUTES + 1)
LONG_AGO = -100_000
EXTERNAL_URL = "http://prometheus.example"


def rules_of(name):
    return [rule for group in yaml.safe_load((RULES / name).read_text())["groups"] for rule in group["rules"]]


def selector(name, labels):
    return name + "{" + ", ".join(f"{key}={json.dumps(value)}" for key, value in labels.items()) + "}"


def minutes(*spans):
    """Each span has its first and last minute."""
    return [minute for first, last in spans for minute in range(first, last + 1)]


class Case:
    def __init__(self):
        self.between_scrapes = ()  # minutes at which the rules run on the samples that they saw before
        self._series = {}
        self._queries = []
        self._alerts = []

    def series(self, name, labels, value=1, during=ALWAYS):
        """`value` is a number or a function of the minute. A series goes stale when it stops."""
        samples = self._series.setdefault(selector(name, labels), {})
        samples |= {minute: value(minute) if callable(value) else value for minute in during}

    def agent(self, host, *, down=(), during=ALWAYS, job_on_it=None, restarted=None, frozen=None, **labels):
        """Returns the target's labels."""
        target = {"job": "gpus", "instance": f"{host}:9450"} | labels
        answers = [minute for minute in during if minute not in down]
        self.series("up", target, lambda minute: int(minute not in down), during)
        self.series("railwatch_agent_info", target | {"host": host, "version": "1"}, 1, answers)
        self.series("railwatch_collector_up", target | {"collector": "workloads"}, 1, answers)
        self.series(
            "railwatch_snapshot_timestamp_seconds",
            target,
            lambda minute: 60 * (frozen[0] if frozen and minute in frozen else minute),
            answers,
        )
        self.series(
            "process_start_time_seconds",
            target,
            lambda minute: 60 * restarted - 5 if restarted and minute >= restarted else LONG_AGO,
            answers,
        )
        if job_on_it:
            self.series("railwatch_workload_info", target | {"workload": job_on_it}, 1, answers)
        return target

    def finding(self, target, check, during, *, severity="critical", component="gpu3", **text):
        identity = target | {"check": check, "severity": severity, "component": component}
        described = {"device": component, "summary": "seen", "action": "act"} | text
        self.series("railwatch_finding_info", identity | described, 1, during)
        self.series("railwatch_finding_since_timestamp_seconds", identity, 60 * min(during), during)

    def expect(self, minute, expr, *samples):
        """Each sample is its labels and its value."""
        expected = [{"labels": selector("", labels), "value": value} for labels, value in samples]
        self._queries.append({"expr": expr, "eval_time": f"{minute}m", "exp_samples": expected})

    def firing(self, when, *alerts, among=""):
        """Exactly these label sets fire at each of these minutes."""
        expr = f'sum without (alertstate) (ALERTS{{alertstate="firing", {among}}})'
        for minute in when:
            self.expect(minute, expr, *((labels, 1) for labels in alerts))

    def says(self, minute, labels, **annotations):
        identity = {key: value for key, value in labels.items() if key != "alertname"}
        expected = [{"exp_labels": identity, "exp_annotations": annotations}]
        self._alerts.append(
            {"alertname": labels["alertname"], "eval_time": f"{minute}m", "exp_alerts": expected}
        )

    def run(self, folder, *files):
        assert self._queries or self._alerts
        files = files or [RULES / "health.yml"]
        test = {
            "interval": "1m",
            "external_url": EXTERNAL_URL,
            "input_series": [
                {"series": name, "values": _values(each, self.between_scrapes)}
                for name, each in self._series.items()
            ],
            "promql_expr_test": self._queries,
            "alert_rule_test": self._alerts,
        }
        groups = [group["name"] for file in files for group in yaml.safe_load(file.read_text())["groups"]]
        whole = {"rule_files": list(map(str, files)), "group_eval_order": groups, "tests": [test]}
        (folder / "case.yml").write_text(json.dumps(whole))
        for release, find in RELEASES.items():
            result = promtool("test", "rules", folder / "case.yml", find=find, text=True)
            assert result.returncode == 0, f"{release}: {result.stdout}{result.stderr}"[:6000]


def _values(samples, between_scrapes):
    values, served = [], False
    for minute in ALWAYS:
        if minute in between_scrapes:
            values.append("_")
        else:
            values.append(str(samples.get(minute, "stale" if served else "_")))
            served = minute in samples
    return " ".join(values)
