"""Real etcd, kube-apiserver and kube-scheduler on loopback. With no kubelet, pods are bound but never run."""

import contextlib
import copy
import functools
import json
import secrets
import signal
import socket
import ssl
import subprocess
import urllib.error
import urllib.request
from pathlib import Path

from support import needs
from support.agents import started
from support.chart import CLIENTS, NAMESPACE, WRITES, as_list, render, scheduler_config
from support.waiting import until

GPU = "nvidia.com/gpu"
DRA = "/apis/resource.k8s.io/v1"
DEVICE_TAINT_RULES = "/apis/resource.k8s.io/v1alpha3/devicetaintrules"
_DEVICE_TAINTS = "--feature-gates=DRADeviceTaints=true"


@functools.cache
def _shipped():
    """The chart's account with every permission that it can have, and its scheduler configuration."""
    values = {
        "cluster": {"publish": [*WRITES, "device-taints"]},
        "scheduler": {"enabled": True},
        "networkPolicy": CLIENTS,
    }
    return render(values, "--show-only=templates/rbac.yaml", "--show-only=templates/scheduler.yaml")


def free_ports(count):
    """For programs that cannot be given port 0."""
    with contextlib.ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in sockets]


def write_kubeconfig(path, server, token, authority=None):
    cluster = {"server": server} | ({"certificate-authority": str(authority)} if authority else {})
    document = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "test",
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [
            {"name": "test", "context": {"cluster": "test", "user": "test", "namespace": NAMESPACE}}
        ],
    }
    path.write_text(json.dumps(document))
    return path


class Kubernetes:
    """Requests are an administrator's. `kubeconfig` is that of the chart's service account."""

    def __init__(self, folder, process, port, token, account, gates):
        self._gates = gates
        self.url = f"https://127.0.0.1:{port}"
        self._folder, self._process, self.admin_token = folder, process, token
        self.authority = folder / "certs" / "apiserver.crt"
        until(self._ready, timeout=120)
        self.admin_kubeconfig = write_kubeconfig(folder / "admin.conf", self.url, token, self.authority)
        until(lambda: self.request("GET", "/api/v1/namespaces/default", check=False)["kind"] == "Namespace")
        self.request("POST", "/api/v1/namespaces", {"metadata": {"name": NAMESPACE}})
        if account:
            self.kubectl("apply", "--validate=strict", "-f", "-", input=as_list(_shipped()))
            self.kubeconfig = self.kubeconfig_of("railwatch")

    def token_of(self, account):
        path = f"/api/v1/namespaces/{NAMESPACE}/serviceaccounts/{account}/token"
        return self.request("POST", path, {"spec": {}})["status"]["token"]

    def kubeconfig_of(self, account):
        return write_kubeconfig(
            self._folder / f"{account}.conf", self.url, self.token_of(account), self.authority
        )

    def kubectl(self, *arguments, check=True, timeout=60, **options):
        command = [needs.program("kubectl"), f"--kubeconfig={self.admin_kubeconfig}"]
        command += [f"--cache-dir={self._folder / 'cache'}", *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=timeout, **options)
        assert not (check and done.returncode), done.stderr
        return done.stdout

    def request(self, method, path, document=None, *, check=True):
        """A PATCH is a strategic merge, or a JSON patch if it is a list."""
        patch = "json-patch+" if isinstance(document, list) else "strategic-merge-patch+"
        headers = {
            "Authorization": f"Bearer {self.admin_token}",
            "Content-Type": f"application/{patch if method == 'PATCH' else ''}json",
        }
        body = None if document is None else json.dumps(document).encode()
        try:
            response = self._opener.open(
                urllib.request.Request(self.url + path, body, headers, method=method)
            )
        except urllib.error.HTTPError as refusal:
            response = refusal
        with response:
            text = response.read().decode()
        assert not check or response.status < 300, text
        return json.loads(text) if text.startswith("{") else text

    def get(self, name):
        """An object of railwatch's namespace, as in "services/railwatch"."""
        group = "apis/apps" if name.startswith(("daemonsets/", "statefulsets/")) else "api"
        return self.request("GET", f"/{group}/v1/namespaces/{NAMESPACE}/{name}")

    def add_node(self, name, gpus=8):
        resources = {"cpu": "64", "memory": "512Gi", "pods": "110"} | ({GPU: str(gpus)} if gpus else {})
        conditions = [{"type": "Ready", "status": "True"}]
        status = {"capacity": resources, "allocatable": resources, "conditions": conditions}
        self.request("POST", "/api/v1/nodes", {"metadata": {"name": name}, "status": status})

    def node(self, name):
        return self.request("GET", f"/api/v1/nodes/{name}")

    def nodes(self):
        return {node["metadata"]["name"]: node for node in self.request("GET", "/api/v1/nodes")["items"]}

    def add_pod(self, name, gpus=8, *, spec=None, **metadata):
        resources = {"limits": {GPU: str(gpus)} if gpus else {}, "requests": {"cpu": "32", "memory": "256Gi"}}
        containers = [{"name": "main", "image": "none", "resources": resources}]
        pod = {"metadata": {"name": name, **metadata}, "spec": {"containers": containers} | (spec or {})}
        self.request("POST", "/api/v1/namespaces/default/pods", pod)

    def pod(self, name):
        return self.request("GET", f"/api/v1/namespaces/default/pods/{name}")

    def node_of(self, pod):
        """Waits for the scheduler."""
        return until(lambda: self.pod(pod)["spec"].get("nodeName"))

    def events(self):
        return self.request("GET", "/api/v1/namespaces/default/events")["items"]

    def delete_pods(self):
        self.request("DELETE", "/api/v1/namespaces/default/pods?gracePeriodSeconds=0")

    def clear(self):
        """So that tests can share one API server."""
        self.delete_pods()
        for collection in (
            "/api/v1/nodes",
            "/api/v1/namespaces/default/events",
            "/apis/apps/v1/namespaces/default/daemonsets",
            f"/apis/coordination.k8s.io/v1/namespaces/{NAMESPACE}/leases",
            f"/apis/discovery.k8s.io/v1/namespaces/{NAMESPACE}/endpointslices",
        ):
            self.request("DELETE", collection)
        if self._gates:
            claims = f"{DRA}/namespaces/default/resourceclaims"
            for claim in self.request("GET", claims)["items"]:  # no controller manager lets them go
                self.request(
                    "PATCH", f"{claims}/{claim['metadata']['name']}", {"metadata": {"finalizers": None}}
                )
            for collection in (claims, f"{DRA}/resourceslices", DEVICE_TAINT_RULES):
                self.request("DELETE", collection)

    @contextlib.contextmanager
    def frozen(self):
        """The API server keeps its connections, and answers nothing."""
        self._process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._process.send_signal(signal.SIGCONT)

    @contextlib.contextmanager
    def scheduler(self, service_url, *, config=None, **extender):
        """kube-scheduler with the shipped configuration, but for its addresses."""
        config = copy.deepcopy(config) or scheduler_config(_shipped())
        config["clientConnection"]["kubeconfig"] = str(self.admin_kubeconfig)
        config["leaderElection"] = {"leaderElect": False}
        shipped = config["extenders"][0]
        path = shipped["urlPrefix"].split("/", 3)[3]
        # A busy test machine can miss the shipped timeout, and the scheduler would then go on without us.
        shipped.update({"urlPrefix": f"{service_url}/{path}", "httpTimeout": "30s"} | extender)
        if service_url is None:
            del config["extenders"]
        file = self._folder / "scheduler.yaml"
        file.write_text(json.dumps(config))
        command = [needs.program("kube-scheduler"), f"--config={file}", "--secure-port=0", *self._gates]
        with started([*command, "--bind-address=127.0.0.1"], self._folder / "scheduler.log", env={}):
            yield

    @contextlib.contextmanager
    def controllers(self, *names):
        """These controllers of kube-controller-manager."""
        command = [
            Path(needs.program("kube-apiserver")).resolve().with_name("kube-controller-manager"),
            f"--kubeconfig={self.admin_kubeconfig}",
            f"--controllers={','.join(names)}",
            f"--root-ca-file={self.authority}",
            f"--flex-volume-plugin-dir={self._folder / 'plugins'}",
            *("--secure-port=0", "--leader-elect=false", *self._gates),
        ]
        with started(command, self._folder / "controllers.log", env={}):
            yield

    def _ready(self):
        assert self._process.poll() is None, (self._folder / "apiserver.log").read_text()
        try:
            tls = urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=self.authority))
            self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), tls)
            return self.request("GET", "/readyz", check=False) == "ok"
        except OSError:
            return False


@contextlib.contextmanager
def api_server(folder, *, account=True, device_taints=False, for_kubelet=False):
    """Without `account`, it is left to the test to install the chart.

    `for_kubelet` needs a network namespace of its own: pods look for the API server on port 443.
    """
    gates = [_DEVICE_TAINTS] * device_taints
    folder.mkdir(parents=True, exist_ok=True)
    *etcd_ports, port = free_ports(3)
    port = 443 if for_kubelet else port
    clients, peers = (f"http://127.0.0.1:{each}" for each in etcd_ports)
    token, key = secrets.token_hex(), folder / "accounts.key"
    (folder / "tokens.csv").write_text(f"{token},admin,1,system:masters\n")
    subprocess.run([needs.program("openssl"), "genrsa", "-out", key, "2048"], check=True, capture_output=True)
    etcd = [
        needs.program("etcd"),
        f"--data-dir={folder / 'etcd'}",
        f"--listen-client-urls={clients}",
        f"--advertise-client-urls={clients}",
        f"--listen-peer-urls={peers}",
        f"--initial-advertise-peer-urls={peers}",
        f"--initial-cluster=default={peers}",
    ]
    apiserver = [
        needs.program("kube-apiserver"),
        f"--etcd-servers={clients}",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        f"--secure-port={port}",
        f"--cert-dir={folder / 'certs'}",
        f"--token-auth-file={folder / 'tokens.csv'}",
        "--authorization-mode=RBAC",
        f"--service-account-key-file={key}",
        f"--service-account-signing-key-file={key}",
        f"--service-account-issuer=https://127.0.0.1:{port}",
        "--service-cluster-ip-range=10.0.0.0/24",
        "--endpoint-reconciler-type=none",
        "--allow-privileged",
        *gates,
        *["--runtime-config=resource.k8s.io/v1alpha3=true"] * device_taints,
        # No controller manager makes service accounts, or lifts the taint of a node that is not yet ready.
        f"--disable-admission-plugins={'' if for_kubelet else 'ServiceAccount,'}TaintNodesByCondition",
        "--kubelet-preferred-address-types=InternalIP",
    ]
    with (
        started(etcd, folder / "etcd.log", env={}),
        started(apiserver, folder / "apiserver.log", env={}) as process,
    ):
        try:
            yield Kubernetes(folder, process, port, token, account, gates)
        finally:
            process.kill()  # it would wait for every watch to end
