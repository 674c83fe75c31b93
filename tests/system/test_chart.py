"""The Helm chart on a real kube-apiserver. Its containers run as processes, from what was installed."""

import contextlib
import json
import ssl
import subprocess
from pathlib import Path

import pytest
import yaml

from support import needs
from support.agents import fetch
from support.chart import (
    CHART,
    CLIENTS,
    EVERYTHING,
    NAMESPACE,
    SECURE,
    WRITES,
    as_list,
    helm,
    render,
    scheduler_config,
)
from support.clusters import finding, stand_ins
from support.credentials import bearer, call
from support.fleets import Fleet
from support.kubernetes import api_server
from support.pods import ACCOUNT, Pod
from support.prometheus import running_prometheus
from support.schedulers import fabric_flag
from support.scrapes import Scrape
from support.waiting import until

CLIENT_NAME = "railwatch-client"
AGENT, CLUSTER = "daemonsets/railwatch-agent", "statefulsets/railwatch"
SERVER_NAME, TOKEN = f"railwatch.{NAMESPACE}.svc", "a-token-for-this-test"
OBJECTS = f"/api/v1/namespaces/{NAMESPACE}"
ADMIN = {"adminTokenSecret": "admin", "agentAdminTokenSecret": "agent-admin"}
CLASSES = "/apis/storage.k8s.io/v1/storageclasses"
DEFAULT_CLASS = {
    "metadata": {"name": "disks", "annotations": {"storageclass.kubernetes.io/is-default-class": "true"}},
    "provisioner": "example.org/disks",
}
READS = {
    *((None, verb, kind) for verb in ("list", "watch") for kind in ("nodes", "pods", "resourceclaims")),
    *((NAMESPACE, verb, "endpointslices") for verb in ("list", "watch")),
}
LEASE = {
    (NAMESPACE, "create", "leases"),
    *((NAMESPACE, verb, "leases=railwatch") for verb in ("get", "update")),
}
GRANTS = {
    "labels": (None, "patch", "nodes"),
    "taint": (None, "patch", "nodes"),
    "condition": (None, "patch", "nodes/status"),
    "events": ("default", "create", "events"),
}


def definition(kind):
    """Stands in for the Prometheus Operator's, and takes any spec."""
    plural, group = f"{kind.lower()}s", "monitoring.coreos.com"
    spec = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    schema = {"openAPIV3Schema": {"type": "object", "properties": {"spec": spec}}}
    version = {"name": "v1", "served": True, "storage": True, "schema": schema}
    names = {"kind": kind, "plural": plural}
    return {
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {"group": group, "scope": "Namespaced", "names": names, "versions": [version]},
    }


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    """Made as docs/kubernetes.md makes it, with a caller's own in client/."""
    folder = tmp_path_factory.mktemp("certificate")
    request = [
        needs.program("openssl"),
        "req",
        "-x509",
        "-newkey",
        "ec",
        "-pkeyopt",
        "ec_paramgen_curve:P-256",
        "-noenc",
    ]
    authority = "-subj /CN=railwatch-ca -addext keyUsage=keyCertSign -keyout ca.key -out ca.crt"
    subprocess.run([*request, *authority.split()], cwd=folder, check=True, capture_output=True)
    for place, name in ((folder, SERVER_NAME), (folder / "client", CLIENT_NAME)):
        place.mkdir(exist_ok=True)
        arguments = (
            f"-subj /CN=railwatch -CA {folder}/ca.crt -CAkey {folder}/ca.key -keyout tls.key -out tls.crt"
            f" -addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:{name}"
        )
        subprocess.run([*request, *arguments.split()], cwd=place, check=True, capture_output=True)
    (folder / "client/ca.crt").symlink_to(folder / "ca.crt")
    return folder


@pytest.fixture(scope="module")
def server(tmp_path_factory, certificate):
    with api_server(tmp_path_factory.mktemp("kubernetes"), account=False) as running:
        for kind in ("ServiceMonitor", "PrometheusRule"):
            running.request(
                "POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition(kind)
            )
        running.request("POST", CLASSES, DEFAULT_CLASS)
        files = {name: (certificate / name).read_text() for name in ("ca.crt", "tls.crt", "tls.key")}
        secrets = {
            SECURE["tlsSecret"]: files,
            SECURE["tokenSecret"]: {"token": f"{TOKEN}\n"},
            **{name: {"token": f"{name}-{TOKEN}"} for name in ADMIN.values()},
            CLIENT_NAME: {
                name: (certificate / "client" / name).read_text() for name in ("tls.crt", "tls.key")
            },
        }
        for name, data in secrets.items():
            running.request("POST", f"{OBJECTS}/secrets", {"metadata": {"name": name}, "stringData": data})
        yield running


@pytest.fixture
def kube(server):
    server.clear()
    return server


def install(kube, values):
    arguments = ("upgrade", "--install", "--reset-values", "railwatch", CHART)
    helm(*arguments, values=values, kubeconfig=kube.admin_kubeconfig)


def permissions(kube, account="railwatch"):
    """All that the API server allows it, beyond what it allows any account. None is every namespace."""

    def allowed(name, namespace):
        user = f"--as=system:serviceaccount:{NAMESPACE}:{name}"
        path = "/apis/authorization.k8s.io/v1/selfsubjectrulesreviews"
        review = json.dumps({"spec": {"namespace": namespace}})
        status = json.loads(kube.kubectl("create", user, f"--raw={path}", "-f", "-", input=review))["status"]
        return {
            (verb, f"{resource}={name}" if name else resource)
            for rule in status["resourceRules"] + status["nonResourceRules"]
            for verb in rule["verbs"]
            for resource in rule.get("resources") or rule["nonResourceURLs"]
            for name in rule.get("resourceNames", [""])
        }

    everywhere = allowed(account, "any-other")
    granted = {(None, *each) for each in everywhere - allowed("stranger", "any-other")}
    for namespace in (NAMESPACE, "default"):
        granted |= {(namespace, *each) for each in allowed(account, namespace) - everywhere}
    return granted


def pod_from(kube, workload, name):
    spec = kube.get(workload)["spec"]
    template = spec["template"]
    for claim in (each["metadata"]["name"] for each in spec.get("volumeClaimTemplates", ())):
        template["spec"]["volumes"].append({"name": claim, "persistentVolumeClaim": {"claimName": claim}})
    return {"metadata": template["metadata"] | {"name": name}, "spec": template["spec"]}


def list_agent(kube, node, port):
    """As the EndpointSlice controller would, from the installed Service."""
    service = kube.get("services/railwatch-agent")
    document = {
        "metadata": {"name": node, "labels": {"kubernetes.io/service-name": service["metadata"]["name"]}},
        "addressType": "FQDN",  # the one type that may name this machine
        "endpoints": [{"addresses": ["127.0.0.1"], "nodeName": node}],
        "ports": [{"name": each["name"], "port": port} for each in service["spec"]["ports"]],
    }
    kube.request("POST", f"/apis/discovery.k8s.io/v1/namespaces/{NAMESPACE}/endpointslices", document)


def status_of(url, certificate=None, token=None):
    """Like a kubelet's probe, it takes any certificate from the server."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    if certificate:
        context.load_cert_chain(certificate / "tls.crt", certificate / "tls.key")
    return call(url, context if url.startswith("https") else None, token and bearer(token)).status


def tainted(kube):
    return {name for name, node in kube.nodes().items() if node["spec"].get("taints")}


def test_every_option_installs_upgrades_and_uninstalls_under_strict_validation(kube):
    agent = {"driver": {"source": "runtime"}, "privileges": {"privileged": False, "hostNetwork": False}}
    everything, other = render(EVERYTHING), render({"agent": agent})
    for objects in (as_list(everything), as_list(other)):
        kube.kubectl(
            "apply", "--validate=strict", "--dry-run=server", "--warnings-as-errors", "-f", "-", input=objects
        )

    def present():
        found = kube.kubectl(
            "get", "--ignore-not-found", "--output=json", "-f", "-", input=as_list(everything)
        )
        return (
            {f"{each['kind']}/{each['metadata']['name']}" for each in json.loads(found)["items"]}
            if found
            else set()
        )

    install(kube, EVERYTHING)
    assert present() == set(everything)
    install(kube, {"agent": agent})
    assert present() == set(other)
    helm("uninstall", "railwatch", kubeconfig=kube.admin_kubeconfig)
    assert present() == set()


@pytest.mark.parametrize("write", [None, *WRITES])
def test_the_account_may_do_what_was_asked_for_and_no_more(kube, write):
    rehearsed = [each for each in WRITES if each != write]
    install(kube, {"cluster": {"publish": WRITES, "dryRun": rehearsed} if write else {}})
    expected = READS | {*LEASE, GRANTS[write]} if write else READS
    until(lambda: permissions(kube) == expected)  # the authorizer reads roles from a cache


def test_device_taints_bring_the_taint_and_events_and_a_dry_run_only_reads(kube):
    reads = {
        (None, verb, kind) for verb in ("list", "watch") for kind in ("resourceslices", "devicetaintrules")
    }
    install(kube, {"cluster": {"dryRun": ["device-taints"]}})
    until(lambda: permissions(kube) == READS | reads)
    writes = {(None, verb, "devicetaintrules") for verb in ("create", "delete")}
    install(kube, {"cluster": {"publish": ["device-taints"]}})
    until(lambda: permissions(kube) == READS | reads | writes | LEASE | {GRANTS["taint"], GRANTS["events"]})


def test_the_cluster_pod_is_restricted_and_the_agent_has_no_access(kube):
    install(kube, {"security": SECURE, "cluster": {"fabricConfigMap": "fabric", "publish": WRITES}})
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    kube.request("POST", "/api/v1/namespaces", {"metadata": {"name": "restricted", "labels": labels}})
    pods = "/api/v1/namespaces/restricted/pods?dryRun=All"
    kube.request("POST", pods, pod_from(kube, CLUSTER, "cluster"))
    assert (
        "violates PodSecurity"
        in kube.request("POST", pods, pod_from(kube, AGENT, "agent"), check=False)["message"]
    )
    assert permissions(kube, "railwatch-agent") == set()


def test_a_cluster_without_a_default_storage_class_is_told_so(kube):
    kube.request("DELETE", f"{CLASSES}/disks")
    try:
        arguments = ("upgrade", "--install", "--dry-run=server", "--reset-values", "railwatch", CHART)
        refusal = helm(*arguments, kubeconfig=kube.admin_kubeconfig, check=False)
        assert "no default StorageClass: name one in cluster.persistence.storageClass" in refusal.stderr
        for way in ({"enabled": False}, {"storageClass": "local"}):
            helm(*arguments, values={"cluster": {"persistence": way}}, kubeconfig=kube.admin_kubeconfig)
    finally:
        kube.request("POST", CLASSES, DEFAULT_CLASS)


def test_the_agent_passes_its_probes_while_the_driver_hangs(kube, tmp_path):
    settings = {
        "simulate": "dgx-h100",
        "fault": ["driver-hang"],
        "collector_timeout": "500ms",
        "hang_timeout": "1s",
    }
    install(kube, {"agent": {"settings": settings}})
    with Pod(kube, AGENT, tmp_path, "gpu007").running() as agent:
        until(lambda: status_of(agent.probe_url("readiness")) == 200)
        metrics = f"http://127.0.0.1:{agent.port}/metrics"
        until(lambda: Scrape(fetch(metrics).body.decode()).select("railwatch_gpu_driver_info", state="hung"))
        assert [status_of(agent.probe_url(kind)) for kind in ("liveness", "readiness")] == [200, 200]


def test_the_agent_starts_on_a_node_that_has_no_driver_yet(kube, tmp_path):
    install(kube, {})
    (tmp_path / "kmsg").touch()
    with Pod(kube, AGENT, tmp_path, "gpu007").running(f"--kernel-log={tmp_path / 'kmsg'}") as agent:
        until(lambda: status_of(agent.probe_url("readiness")) == 200)
        # As `kubectl exec` would run it. Only the agent itself can be made to let go.
        for command in ("release", "status"):
            done = subprocess.run(
                agent.command(command), env=agent.env, capture_output=True, text=True, timeout=120
            )
            assert done.returncode == 0, done.stderr
    assert "gpu007" in done.stdout
    assert "released" in done.stdout


def test_the_cluster_service_does_its_work_with_the_pods_own_credentials(kube, tmp_path):
    fleet = Fleet(4, per_leaf=2)
    fabric_flag(tmp_path, fleet)
    fabric = {"metadata": {"name": "fabric"}, "data": {"fabric": (tmp_path / "fabric.txt").read_text()}}
    kube.request("POST", f"{OBJECTS}/configmaps", fabric)
    install(kube, {"cluster": {"publish": WRITES, "fabricConfigMap": "fabric"}})
    until(lambda: permissions(kube) == READS | LEASE | set(GRANTS.values()))
    with stand_ins(fleet) as agents, Pod(kube, CLUSTER, tmp_path, "cpu0").running() as cluster:
        until(lambda: status_of(cluster.probe_url("readiness")) == 200)  # a new cluster has no agent yet
        for host in fleet.names:
            kube.add_node(host)
            list_agent(kube, host, int(agents[host].url.rpartition(":")[2]))
        agents["gpu003"].report(finding())
        until(lambda: {event["reason"] for event in kube.events()} == {"CriticalFinding", "Tainted"})
        until(
            lambda: (
                kube.node("gpu003")["metadata"].get("labels", {}).get("railwatch.io/leaf") == "leaf-gpu002"
            )
        )
        until(
            lambda: "GpuLost" in [each.get("reason") for each in kube.node("gpu003")["status"]["conditions"]]
        )
        assert tainted(kube) == {"gpu003"}
    (volume,) = cluster.persistent
    assert any("gpu003" in file.read_text() for file in cluster.path(volume).glob("cluster-*.json"))
    assert "forbidden" not in cluster.log.read_text()
    token = cluster.path(ACCOUNT).joinpath("token").read_text()
    assert status_of(f"{kube.url}{OBJECTS}/secrets", token=token) == 403


def scrape_config(monitor, pod, secrets, **discovered):
    """What the Prometheus Operator makes of a ServiceMonitor, with one target. `secrets` has the files."""
    (endpoint,) = monitor["spec"]["endpoints"]
    tls, token = endpoint["tlsConfig"], endpoint.get("authorization")
    mounts = {SECURE[f"{name}Secret"]: f"/etc/railwatch/{name}" for name in ("tls", "client", "token")}

    def file(secret):
        return secrets.path(mounts[secret["name"]]) / secret["key"]

    added = dict.fromkeys(("namespace", "service", "pod", "container", "endpoint"), "the operator's")
    labels = added | {f"__meta_kubernetes_{name}": value for name, value in discovered.items()}
    spelling = {"targetLabel": "target_label", "sourceLabels": "source_labels"}
    return {
        "job_name": f"serviceMonitor/{NAMESPACE}/{monitor['metadata']['name']}/0",
        "scheme": endpoint["scheme"],
        "honor_labels": endpoint["honorLabels"],
        "tls_config": {
            "server_name": tls["serverName"],
            "ca_file": file(tls["ca"]["secret"]),
            "cert_file": file(tls["cert"]["secret"]),
            "key_file": file(tls["keySecret"]),
        },
        "authorization": token and {"credentials_file": file(token["credentials"])},
        "static_configs": [{"targets": [f"127.0.0.1:{pod.port}"], "labels": labels}],
        "relabel_configs": [
            {spelling.get(k, k): v for k, v in each.items()} for each in endpoint["relabelings"]
        ],
    }


@contextlib.contextmanager
def secured(kube, folder, values):
    """An agent with a lost GPU, and a replica. A stranger gets only their probes."""
    settings = {"simulate": "dgx-h100", "fault": ["gpu-lost:gpu3"], "node_name": "gpu007"}
    install(
        kube, values | {"agent": {"settings": settings}, "cluster": {"settings": {"max_excluded": "100%"}}}
    )
    with Pod(kube, AGENT, folder / "agent", "gpu007").running() as agent:
        kube.add_node("gpu007")
        list_agent(kube, "gpu007", agent.port)
        with Pod(kube, CLUSTER, folder / "cluster", "cpu0").running() as cluster:
            for pod in (agent, cluster):
                until(lambda pod=pod: status_of(pod.probe_url("readiness")) == 200)
                assert status_of(pod.probe_url("liveness")) == 200
                assert status_of(f"https://127.0.0.1:{pod.port}/v1/findings") in (401, 403)
            yield agent, cluster


@pytest.mark.parametrize("token", [None, TOKEN])
def test_nothing_that_a_node_holds_gets_in(kube, certificate, tmp_path, token):
    values = {
        "security": ADMIN | (SECURE if token else SECURE | {"tokenSecret": ""}),
        "networkPolicy": CLIENTS,
        "serviceMonitor": {"enabled": True},
    }
    with secured(kube, tmp_path, values) as (agent, cluster):
        heard = f"https://127.0.0.1:{cluster.port}/v1/hosts/gpu007/findings"
        until(lambda: status_of(heard, None if token else certificate / "client", token) == 200)
        own = f"https://127.0.0.1:{agent.port}/v1/findings"
        assert status_of(own, certificate / "client") == 200
        assert [status_of(url, agent.path("/etc/railwatch/tls")) for url in (heard, own)] == [403, 403]
        settings = "--client-config-file=/etc/railwatch/settings/client.yaml"
        start = ("maintenance", "start", "--reason=fans", "--for=1h", f"--cluster=127.0.0.1:{cluster.port}")
        for secret, accepted in (("agent-admin", False), ("admin", True)):
            command = cluster.command(
                *start, settings, f"--admin-token-file=/etc/railwatch/{secret}/token", "gpu007"
            )
            done = subprocess.run(command, env=cluster.env, capture_output=True, text=True, timeout=120)
            assert (done.returncode == 0) == accepted, done.stderr
        assert "fans" in agent.log.read_text()
    mounted = [each["secret"]["secretName"] for each in agent.spec["volumes"] if "secret" in each]
    assert mounted == [SECURE["tlsSecret"], "agent-admin"]
    # Nor is the token sent to a node.
    assert SECURE["tokenSecret"] not in json.dumps(render(values)["ServiceMonitor/railwatch-agent"])
    files = kube.get("configmaps/railwatch-cluster")["data"]
    for_agents = Path(yaml.safe_load(files["railwatch.yaml"])["client_config_file"]).name
    assert list(yaml.safe_load(files[for_agents])) == ["tls_config"]


def test_prometheus_and_the_scheduler_get_in_with_what_the_chart_gives_them(kube, certificate, tmp_path):
    values = {
        "security": SECURE,
        "networkPolicy": CLIENTS,
        "serviceMonitor": {"enabled": True},
        "prometheusRule": {"enabled": True},
        "scheduler": {"enabled": True, "tlsFolder": str(certificate / "client")},
    }
    objects, rules = render(values), tmp_path / "rules.yml"
    rules.write_text(json.dumps(objects["PrometheusRule/railwatch-health"]["spec"]))
    with secured(kube, tmp_path, values) as (agent, cluster):
        jobs = [
            scrape_config(
                objects["ServiceMonitor/railwatch-agent"],
                agent,
                cluster,
                pod_node_name="gpu007",
                pod_name="a-x",
            ),
            scrape_config(
                objects["ServiceMonitor/railwatch-cluster"],
                cluster,
                cluster,
                pod_node_name="cpu0",
                pod_name="c-x",
            ),
        ]
        with (
            running_prometheus(
                tmp_path / "prometheus", [], scrape_configs=jobs, rule_files=[rules]
            ) as prometheus,
            kube.scheduler(f"https://127.0.0.1:{cluster.port}", config=scheduler_config(objects)),
        ):
            until(lambda: prometheus.values("count(up == 1)") == [2])
            targets = [each["metric"] for each in prometheus.query("up + 0")]
            assert sorted(targets, key=lambda labels: labels["job"]) == [
                {"job": "railwatch-agent", "instance": "gpu007"},
                {"job": "railwatch-cluster", "instance": "c-x"},
            ]
            until(
                lambda: prometheus.query(
                    "ALERTS{alertname='RailwatchGpuLost', host='gpu007', component='gpu3'}"
                )
            )

            until(lambda: prometheus.values("railwatch_scheduler_excluded_nodes") == [1])
            kube.add_pod("job")
            conditions = until(lambda: kube.pod("job")["status"].get("conditions"))
            assert "railwatch: gpu007: gpu_lost" in conditions[0].get("message", "")
