"""The Helm chart, through the real helm."""

import json
import subprocess
import tempfile

import yaml

from support import needs

CHART = needs.REPOSITORY / "deploy" / "helm" / "railwatch"
NAMESPACE = "railwatch"
WRITES = ["labels", "condition", "events", "taint"]
CLIENTS = {"clients": [{"ipBlock": {"cidr": "10.1.0.0/24"}}]}
SECURE = {"tlsSecret": "railwatch-tls", "clientSecret": "railwatch-client", "tokenSecret": "railwatch-token"}
EVERYTHING = {
    "image": {"repository": "localhost:5000/gpu/railwatch", "tag": "7", "pullSecrets": ["pull"]},
    "agent": {"priorityQuota": True, "maxUnavailable": 50, "settings": {"expect_gpus": 8}},
    "cluster": {
        "publish": [*WRITES, "device-taints", "verify"],
        "dryRun": ["filter"],
        "fabricConfigMap": "fabric",
        "clusterIP": "10.0.0.9",
    },
    "verify": {"image": "localhost:5000/gpu/tests:7", "args": ["--test=dcgm"]},
    "security": SECURE,
    "networkPolicy": CLIENTS,
    "serviceMonitor": {"enabled": True, "relabelings": [{"targetLabel": "cluster", "replacement": "a"}]},
    "prometheusRule": {"enabled": True, "labels": {"release": "prometheus"}},
    "dashboards": {"enabled": True, "namespace": "default", "annotations": {"grafana_folder": "GPUs"}},
    "scheduler": {"enabled": True, "name": "gpus"},
}


def helm(*arguments, values=None, kubeconfig=None, namespace=NAMESPACE, check=True):
    """With none of the user's configuration."""
    command = [needs.program("helm"), *map(str, arguments), f"--namespace={namespace}"]
    with tempfile.TemporaryDirectory() as home:
        done = subprocess.run(
            command + ["--values=-"] * (values is not None),
            input=json.dumps(values),
            env={"HOME": home, "KUBECONFIG": str(kubeconfig or f"{home}/none")},
            capture_output=True,
            text=True,
            timeout=120,
        )
    assert not (check and done.returncode), done.stdout + done.stderr
    return done


def render(values=None, *flags, release="railwatch", chart=CHART, **options):
    """Objects by "Kind/name"."""
    text = helm("template", release, chart, *flags, values=values, **options).stdout
    objects = [each for each in yaml.load_all(text, yaml.CSafeLoader) if each]
    named = {f"{each['kind']}/{each['metadata']['name']}": each for each in objects}
    assert len(named) == len(objects)
    return named


def as_list(objects):
    """For kubectl's standard input."""
    return json.dumps({"apiVersion": "v1", "kind": "List", "items": list(objects.values())})


def scheduler_config(objects):
    return yaml.safe_load(objects["ConfigMap/railwatch-scheduler"]["data"]["kube-scheduler.yaml"])
