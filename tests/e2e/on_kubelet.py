"""The image and the chart under a real kubelet, containerd and runc, in QEMU. `make e2e` runs it.

The GPUs are simulated, and so are the device plugin and the DRA driver. The rest is real.
"""

import functools
import json
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from support import needs, qemu
from support.agents import fetch, railwatch
from support.chart import CHART, NAMESPACE, helm
from support.dra import GPUS, add_claiming_pod, add_classes, publish
from support.kubernetes import api_server, write_kubeconfig
from support.waiting import until

NODE, ADDRESS, MACHINE = "node0", "10.0.0.15", "dgx-h100"
AGENT = f"http://{ADDRESS}:9450"
PODS = f"/api/v1/namespaces/{NAMESPACE}/pods"
CONTROLLERS = (
    *("daemonset", "statefulset", "endpointslice", "serviceaccount", "root-ca-cert-publisher"),
    *("persistentvolume-binder", "resource-claim-controller"),
)
SIMULATED = {"simulate": MACHINE, "simulate_load": "idle", "node_name": NODE}
VALUES = {
    "image": {"repository": "localhost/railwatch", "tag": "e2e"},
    "cluster": {
        "replicas": 1,
        "publish": ["condition", "verify"],
        "settings": {"max_excluded": "100%", "readmit_after": "5s"},
    },
    "verify": {"image": "localhost/railwatch:e2e", "args": ["--command=true"], "runtimeClassName": ""},
}


@functools.cache
def uuids():
    """By minor number. A simulated GPU's UUID follows from its host's name."""
    graph = json.loads(
        railwatch("topology", f"--simulate={MACHINE}", f"--node-name={NODE}", "--format=json").stdout
    )
    return {each["minor"]: each["uuid"] for each in graph["nodes"] if each["kind"] == "gpu"}


def plugin_gpus():
    return [uuids()[minor] for minor in range(4)]


def slowly(condition):
    """Polls gently, since emulation needs the CPU."""

    def look():
        time.sleep(2)
        return condition()

    return until(look, timeout=1200)


def boot(folder):
    disk = folder.parent / "disk"
    source = needs.REPOSITORY / "build/e2e/node"
    subprocess.run([needs.program("mkfs.ext4"), "-q", "-d", source, disk, "8G"], check=True)
    # 10.0.0.1 is both the API server's Service and, to the guest, this namespace's loopback.
    network = "user,id=net,net=10.0.0.0/16,host=10.0.0.1,dns=10.0.0.3"
    network += "".join(f",hostfwd=tcp:{ADDRESS}:{port}-{ADDRESS}:{port}" for port in (9450, 10250))
    hardware = (
        *("-m", "4G", "-smp", "2", "-device", "virtio-rng-pci"),
        *("-drive", f"file={disk},format=raw,if=virtio,cache=unsafe"),
        *("-netdev", network, "-device", "virtio-net-pci,netdev=net"),
    )
    modules = ("virtio_blk", "virtio_net", "virtio_rng", "crc32c_generic", "ext4", "overlay", "veth")
    command = [Path(__file__).with_name("guest"), sys.executable, *plugin_gpus()]
    try:
        qemu.run(command, folder, modules=modules, hardware=hardware, timeout=3 * 3600)
    finally:
        disk.unlink()


def add_volume(kube):
    default = {"storageclass.kubernetes.io/is-default-class": "true"}
    storage = {
        "metadata": {"name": "local", "annotations": default},
        "provisioner": "kubernetes.io/no-provisioner",
    }
    kube.request("POST", "/apis/storage.k8s.io/v1/storageclasses", storage)
    here = {"key": "kubernetes.io/hostname", "operator": "In", "values": [NODE]}
    spec = {
        "storageClassName": "local",
        "capacity": {"storage": "2Gi"},
        "accessModes": ["ReadWriteOnce"],
        "local": {"path": "/var/lib/volume"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [here]}]}},
    }
    kube.request("POST", "/api/v1/persistentvolumes", {"metadata": {"name": "volume"}, "spec": spec})


def install(kube, **settings):
    values = VALUES | {"agent": {"settings": SIMULATED | settings}}
    helm(
        "upgrade",
        "--install",
        "--reset-values",
        "railwatch",
        CHART,
        values=values,
        kubeconfig=kube.admin_kubeconfig,
    )


@pytest.fixture(scope="module")
def kube(tmp_path_factory):
    guest = tmp_path_factory.mktemp("guest")
    with (
        api_server(tmp_path_factory.mktemp("control"), account=False, for_kubelet=True) as running,
        running.controllers(*CONTROLLERS),
        running.scheduler(None),
        ThreadPoolExecutor(1) as thread,
    ):
        shutil.copy(running.authority, guest / "ca.crt")
        write_kubeconfig(guest / "kubeconfig", "https://10.0.0.1", running.admin_token, "/mnt/ca.crt")
        node = thread.submit(boot, guest)
        try:
            slowly(lambda: node.done() or offers_gpus(running))
            assert not node.done(), node.result()
            add_volume(running)
            install(running)
            yield running
        finally:
            (guest / "stop").touch()
        node.result()


def offers_gpus(kube):
    return kube.nodes().get(NODE, {}).get("status", {}).get("allocatable", {}).get("nvidia.com/gpu") == "4"


def pods(kube, component):
    return kube.request("GET", f"{PODS}?labelSelector=app.kubernetes.io/component={component}")["items"]


def ready(kube, component):
    """Its one pod, which must not have been restarted."""

    def look():
        for pod in pods(kube, component):
            for container in pod["status"].get("containerStatuses", ()):
                assert not container["restartCount"], container
                if container["ready"] and "deletionTimestamp" not in pod["metadata"]:
                    return pod
        return None

    return slowly(look)


def inside(kube, workload, *command):
    return kube.kubectl("--namespace", NAMESPACE, "exec", workload, "--", *command, timeout=900)


def document(path):
    return json.loads(slowly(lambda: (answer := fetch(AGENT + path)).status == 200 and answer.body))


def condition(kube):
    conditions = kube.node(NODE)["status"]["conditions"]
    return next((each["reason"] for each in conditions if each["type"] == "RailwatchFault"), None)


def test_the_agent_names_both_kinds_of_pod_and_finds_nothing_wrong(kube):
    add_classes(kube)
    publish(kube, NODE, GPUS, [{"name": "gpu-7"}])
    container = {"name": "main", "image": "localhost/pause:e2e"}
    plain = container | {"resources": {"limits": {"nvidia.com/gpu": "2"}}}
    kube.add_pod("plain", spec={"containers": [plain]})
    claiming = container | {"resources": {"claims": [{"name": "own"}]}}
    add_claiming_pod(kube, "claiming", 1, spec={"containers": [claiming]})
    ready(kube, "agent")

    slowly(lambda: len(document("/v1/workloads")["workloads"]) == 2)
    allocations = document("/v1/workloads")
    held = {each["id"]: each["gpus"] for each in allocations["workloads"]}
    assert len(set(held["pod:default/plain"]) & set(plugin_gpus())) == 2
    assert held["pod:default/claiming"] == [uuids()[7]]
    assert len(allocations["taken_gpus"]) == 3

    slowly(lambda: document("/v1/findings")["status"] != "unknown")
    assert document("/v1/findings")["findings"] == []
    assert NODE in inside(kube, "daemonset/railwatch-agent", "railwatch", "status")
    log = kube.kubectl("--namespace", NAMESPACE, "logs", "daemonset/railwatch-agent")
    assert "raised" not in log, log


def test_the_cluster_service_hears_its_agent_and_its_state_outlasts_its_pod(kube):
    def files():
        return inside(kube, "service/railwatch", "ls", "--inode", "/var/lib/railwatch")

    first = ready(kube, "cluster")
    slowly(lambda: condition(kube) == "NoCriticalFinding")
    (database,) = (line for line in files().splitlines() if line.endswith((".db", ".sqlite", ".sqlite3")))
    kube.request("DELETE", f"{PODS}/railwatch-0")
    assert ready(kube, "cluster")["metadata"]["uid"] != first["metadata"]["uid"]
    assert database in files().splitlines()


def test_a_mended_node_returns_when_its_verify_pod_has_passed(kube):
    def tainted():
        return bool(kube.node(NODE)["spec"].get("taints"))

    kube.delete_pods()
    install(kube, fault=["ib-down:mlx5_0"])
    slowly(tainted)
    install(kube)
    slowly(lambda: pods(kube, "verify"))
    assert (tainted(), condition(kube)) == (True, "AwaitingVerify")
    slowly(lambda: not tainted() and not pods(kube, "verify"))
    assert {"Tainted", "AwaitingVerify"} <= {event["reason"] for event in kube.events()}
