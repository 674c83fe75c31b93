"""What the Helm chart renders. tests/system/test_chart.py installs and runs it."""

import json

import pytest
import yaml

from railwatch.agent.settings.cluster import ClusterSettings
from railwatch.agent.settings.loading import load
from railwatch.agent.settings.node import Settings
from railwatch.agent.version import VERSION
from support import needs
from support.chart import CHART, CLIENTS, EVERYTHING, NAMESPACE, SECURE, helm, render
from support.prometheus import promtool

ODD = "a: \"b\" 'c' # $(HOME) {{ .Release.Name }} \\ é\n---\n- d"


@pytest.fixture(scope="module")
def plain():
    return render()


@pytest.fixture(scope="module")
def everything(tmp_path_factory):
    """From the archive, which has to hold what the chart only links to."""
    folder = tmp_path_factory.mktemp("package")
    helm("package", CHART, f"--destination={folder}")
    return render(EVERYTHING, chart=folder / f"railwatch-{VERSION}.tgz")


def pod_of(objects, name="DaemonSet/railwatch-agent"):
    return objects[name]["spec"]["template"]["spec"]


def variables(pod):
    return {each["name"]: each.get("value") for each in pod["containers"][0]["env"]}


def settings_of(kind, config_map, folder):
    (folder / "settings.yaml").write_text(config_map["data"]["railwatch.yaml"])
    return load(kind, {}, {}, folder / "settings.yaml")


def rules_of(objects):
    return {name.split("-")[-1]: each["spec"] for name, each in objects.items() if "PrometheusRule" in name}


@pytest.mark.parametrize("values", [{}, EVERYTHING], ids=["plain", "everything"])
def test_lint(values):
    helm("lint", "--strict", CHART, values=values)


def test_the_image_is_this_release(plain):
    assert pod_of(plain)["containers"][0]["image"] == f"railwatch:{VERSION}"


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"agnet": {}}, "agnet"),
        ({"agent": {"privileges": {"hostPid": False}}}, "hostPid"),
        ({"agent": {"resources": {"limits": {"nvidia.com/gpu": 1}}}}, "nvidia.com/gpu"),
        ({"agent": {"maxUnavailable": "0%"}}, "maxUnavailable"),
        ({"agent": {"nodeSelector": {"gpu": True}}}, "nodeSelector"),
        ({"agent": {"hostPaths": {"state": "railwatch"}}}, "state"),
        ({"agent": {"settings": {"state-dir": "/srv"}}}, "state-dir"),
        ({"agent": {"settings": {"listen": ":1"}}}, "agent.settings.listen is set by the chart"),
        ({"agent": {"privileges": {"privileged": False}}}, "agent.driver.source=runtime"),
        ({"image": {"tag": 1.10}}, "tag"),
        ({"cluster": {"publish": ["taints"]}}, "publish"),
        ({"cluster": {"publish": ["verify"]}}, "verify.image"),
        (
            {"cluster": {"settings": {"kubernetes_publish": ["taint"]}}},
            "kubernetes_publish is set by the chart",
        ),
        ({"cluster": {"enabled": False, "publish": ["taint"]}}, "need cluster.enabled"),
        ({"security": {"tokenSecret": "token"}}, "needs security.tlsSecret"),
        ({"security": SECURE | {"agentAdminTokenSecret": SECURE["tokenSecret"]}}, "a Secret of its own"),
        ({"security": SECURE | {"adminTokenSecret": "admin"}}, "only one replica"),
        ({"security": {"clientSecret": "a"}}, "needs security.tlsSecret"),
        ({"security": {"tlsSecret": "a"}}, "needs a security.clientSecret"),
        ({"security": {"tlsSecret": "a", "clientSecret": "a"}}, "another certificate"),
        (
            {"security": {"tlsSecret": "a", "clientSecret": "b", "clientNames": []}},
            "among security.clientNames",
        ),
        (
            {
                "security": {
                    "tlsSecret": "a",
                    "clientSecret": "b",
                    "clientNames": [f"railwatch-release-name.{NAMESPACE}.svc"],
                }
            },
            "every node's key",
        ),
        ({"scheduler": {"enabled": True}}, "networkPolicy.clients"),
        ({"serviceMonitor": {"enabled": True}}, "networkPolicy.clients"),
        ({"serviceMonitor": {"interval": "2m"}}, "interval"),
        ({"prometheusRule": {"runbookUrl": "https://wiki/{{ $value }}'"}}, "runbookUrl"),
    ],
)
def test_bad_values_are_refused_by_name(values, cause):
    done = helm("template", CHART, values=values, check=False)
    assert (done.returncode, done.stdout) == (1, "")
    assert cause in done.stderr.partition("Error:")[2]


def test_text_stays_text(tmp_path):
    own = {"podAnnotations": {"note": ODD}, "podLabels": {"team": "007", "app.kubernetes.io/name": "mine"}}
    own["env"] = [{"name": "NOTE", "value": "no"}]
    settings = {"infiniband_exclude": [ODD, "no"], "xid": {109: "ignore"}, "expect_gpus": 8}
    values = {
        "agent": own | {"settings": settings, "hostPaths": {"state": "/srv/a, b: {c}"}},
        "cluster": own | {"settings": {"max_excluded": "5%"}},
    }
    objects = render(values, release="1.5", namespace="123")
    agent = settings_of(Settings, objects["ConfigMap/railwatch-1-5-agent"], tmp_path)
    assert (agent.infiniband_exclude, agent.xid, agent.expect_gpus) == ((ODD, "no"), ("109=ignore",), 8)
    cluster = settings_of(ClusterSettings, objects["ConfigMap/railwatch-1-5-cluster"], tmp_path)
    assert (cluster.max_excluded * 100, cluster.kubernetes_agents.name) == (5, "railwatch-1-5-agent")
    assert {each["metadata"].get("namespace") for each in objects.values()} == {"123", None}
    for name in ("DaemonSet/railwatch-1-5-agent", "StatefulSet/railwatch-1-5"):
        spec = objects[name]["spec"]
        assert spec["template"]["metadata"]["annotations"]["note"] == ODD
        assert spec["template"]["metadata"]["labels"] == spec["selector"]["matchLabels"] | {"team": "007"}
        assert variables(pod_of(objects, name))["NOTE"] == "no"
    assert (
        pod_of(objects, "DaemonSet/railwatch-1-5-agent")["volumes"][0]["hostPath"]["path"] == "/srv/a, b: {c}"
    )


def test_a_setting_replaces_only_the_pods_that_read_it(plain):
    changed = render({"cluster": {"publish": ["events"]}})
    assert changed["DaemonSet/railwatch-agent"] == plain["DaemonSet/railwatch-agent"]
    assert changed["StatefulSet/railwatch"] != plain["StatefulSet/railwatch"]


def test_nothing_of_nvidias_stands_between_a_node_and_its_agent(plain):
    pod = pod_of(plain)
    assert not {"runtimeClassName", "initContainers"} & set(pod)
    assert variables(pod)["NVIDIA_VISIBLE_DEVICES"] == "void"
    assert {each["hostPath"]["type"] for each in pod["volumes"] if "hostPath" in each} == {
        "DirectoryOrCreate"
    }
    # The GPU Operator waits for the pods that have this key in their nodeSelector, not in their affinity.
    assert pod["nodeSelector"]["nvidia.com/gpu.deploy.client"] == "true"


def test_an_agent_can_do_without_every_privilege(tmp_path):
    agent = {
        "driver": {"source": "runtime"},
        "privileges": {"privileged": False, "capabilities": [], "hostNetwork": False, "hostPID": False},
        "hostPaths": dict.fromkeys(("state", "sysfs", "podResources", "podLogs"), ""),
        "tolerations": [],
    }
    objects = render({"agent": agent, "cluster": {"enabled": False}})
    pod = pod_of(objects)
    assert (pod["runtimeClassName"], pod["hostNetwork"], pod["hostPID"]) == ("nvidia", False, False)
    assert pod["containers"][0]["securityContext"]["capabilities"] == {"drop": ["ALL"], "add": []}
    assert pod["tolerations"] == [{"key": "railwatch.io/fault", "operator": "Exists"}]
    # NVIDIA's runtime refuses the MIG monitor to a container without SYS_ADMIN.
    assert "NVIDIA_MIG_MONITOR_DEVICES" not in variables(pod)
    assert "/host" not in json.dumps(objects)
    assert "Role" not in "".join(objects)


def expressions(rules):
    return {
        name: [rule["expr"] for group in spec["groups"] for rule in group["rules"]]
        for name, spec in rules.items()
    }


def test_the_rules_are_those_of_alerts(everything, tmp_path):
    files = (needs.REPOSITORY / "alerts" / "rules").glob("*.yml")
    rules = rules_of(everything)
    shipped = {path.stem: yaml.load(path.read_text(), yaml.CSafeLoader) for path in files}
    assert expressions(rules) == expressions(shipped) != {}
    for name, groups in rules.items():
        (tmp_path / name).write_text(json.dumps(groups))
    assert promtool("check", "rules", *tmp_path.iterdir()).returncode == 0


def test_the_dashboards_are_those_of_dashboards(everything):
    maps = [
        each for each in everything.values() if each["metadata"]["labels"].get("grafana_dashboard") == "1"
    ]
    rendered = {name: json.loads(text) for each in maps for name, text in each["data"].items()}
    files = (needs.REPOSITORY / "dashboards").glob("*.json")
    assert rendered == {path.name: json.loads(path.read_text()) for path in files} != {}


def test_a_service_and_its_monitor_select_their_own_kind_alone():
    objects = render({"serviceMonitor": {"enabled": True}, "networkPolicy": CLIENTS})

    def selected(selector, labelled):
        return [
            name for name, each in labelled.items() if selector.items() <= each["metadata"]["labels"].items()
        ]

    pods = {
        name: each["spec"]["template"] for name, each in objects.items() if "template" in each.get("spec", ())
    }
    services = {name: each for name, each in objects.items() if each["kind"] == "Service"}
    for monitor, service, workload in (
        ("ServiceMonitor/railwatch-agent", "Service/railwatch-agent", "DaemonSet/railwatch-agent"),
        ("ServiceMonitor/railwatch-cluster", "Service/railwatch", "StatefulSet/railwatch"),
    ):
        assert selected(objects[monitor]["spec"]["selector"]["matchLabels"], services) == [service]
        assert selected(objects[service]["spec"]["selector"], pods) == [workload]
    assert selected(objects["NetworkPolicy/railwatch"]["spec"]["podSelector"]["matchLabels"], pods) == list(
        pods
    )
