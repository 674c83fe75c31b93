"""The templates of `topology --format dra-claim`, on a real kube-scheduler with three real nodes' slices."""

import pytest
import yaml

from railwatch.agent.placement import dra_claim
from railwatch.agent.topology.node.read import read_topology
from support import needs
from support.agents import started
from support.kubernetes import api_server
from support.topologies import shared_graph

API = "/apis/resource.k8s.io/v1"
# From the tables of dranet's examples, whose slices these are: each GPU, and the adapters beside it.
RAILS = {
    "aws-p4d": {
        f"gpu-{at}": {f"pci-0000-{root}-1b-0"}
        for at, root in enumerate(["10", "10", "20", "20", "90", "90", "a0", "a0"])
    },
    "oci-gb200": {
        f"gpu-{at}": {f"pci-{domain}-03-00-{function}" for function in (0, 1)}
        for at, domain in enumerate(["0000", "0002", "0010", "0012"])
    },
    "azure-gb300": {f"gpu-{at}": {f"pci-010{at + 1}-00-00-0"} for at in range(4)},
}


def slices_of(node):
    for driver in ("gpu", "dranet"):
        document = yaml.safe_load(needs.shared(f"dra/resourceslice-{node}-{driver}.yaml").read_text())
        yield from (each["spec"] for each in document.get("items", [document]))


def graph_of(node):
    """The p4d has a capture of its own. The others are known only by their devices and NUMA nodes."""
    if node == "aws-p4d":
        return shared_graph("hwloc-aws-p4d.24xl.xml")
    gpus, adapters = ([device["attributes"] for device in each["devices"]] for each in slices_of(node))
    sides = ["", ""]
    for at, each in enumerate(gpus):
        address = each["resource.kubernetes.io/pciBusID"]["string"]
        sides[at // 2] += f'<pci busid="{address}" class="0x030200"><gpu dev="{at}"/></pci>'
    for at, each in enumerate(adapters):
        address, nic = (
            each["dra.net/pciAddress"]["string"],
            f'<nic><net name="mlx5_{at}" speed="400000"/></nic>',
        )
        sides[each["dra.net/numaNode"]["int"]] += f'<pci busid="{address}" class="0x020700">{nic}</pci>'
    cpus = "".join(f'<cpu numaid="{at}">{devices}</cpu>' for at, devices in enumerate(sides))
    return read_topology(f'<system version="1">{cpus}</system>'.encode(), node)


@pytest.fixture(scope="module")
def kubernetes(tmp_path_factory):
    needs.shared("dra")
    folder = tmp_path_factory.mktemp("dra")
    with api_server(folder, account=False) as kubernetes:
        is_gpu = "device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == 'gpu'"
        gpu_class = {
            "metadata": {"name": "gpu.nvidia.com"},
            "spec": {"selectors": [{"cel": {"expression": is_gpu}}]},
        }
        kubernetes.request("POST", f"{API}/deviceclasses", gpu_class)
        for node in RAILS:
            kubernetes.add_node(node, gpus=0)
            for at, spec in enumerate(slices_of(node)):
                own = spec | {"nodeName": node, "pool": {"name": node, "resourceSliceCount": 1}}
                kubernetes.request(
                    "POST", f"{API}/resourceslices", {"metadata": {"name": f"{node}-{at}"}, "spec": own}
                )
        command = [needs.program("kube-scheduler"), f"--kubeconfig={kubernetes.admin_kubeconfig}"]
        with started([*command, "--secure-port=0", "--leader-elect=false"], folder / "scheduler.log", env={}):
            yield kubernetes


def allocated(kubernetes, name, template):
    """A claim from the stored template, as the controller manager would make it, and a pod that uses it."""
    claims = f"{API}/namespaces/default/resourceclaims"
    kubernetes.request("POST", claims, {"metadata": {"name": name}, "spec": template["spec"]["spec"]})
    spec = {
        "containers": [{"name": "main", "image": "none"}],
        "resourceClaims": [{"name": "devices", "resourceClaimName": name}],
    }
    kubernetes.add_pod(name, spec=spec)
    node = kubernetes.node_of(name)
    return node, kubernetes.request("GET", f"{claims}/{name}")["status"]["allocation"]["devices"]["results"]


def clear(kubernetes):
    kubernetes.delete_pods()
    claims = f"{API}/namespaces/default/resourceclaims"
    for claim in kubernetes.request("GET", claims)["items"]:
        kubernetes.request(
            "PATCH", f"{claims}/{claim['metadata']['name']}", {"metadata": {"finalizers": None}}
        )
    kubernetes.request("DELETE", claims)
    kubernetes.request("DELETE", f"{API}/namespaces/default/resourceclaimtemplates")


@pytest.mark.parametrize(
    ("node", "gpus", "pods"),
    [
        ("aws-p4d", 8, 1),
        ("aws-p4d", 3, 2),
        ("aws-p4d", 2, 4),
        ("oci-gb200", 4, 1),
        ("oci-gb200", 1, 4),
        ("azure-gb300", 4, 1),
        ("azure-gb300", 2, 2),
        ("azure-gb300", 1, 4),
    ],
)
def test_pods_fill_the_node_with_each_gpu_beside_its_own_adapters(kubernetes, node, gpus, pods):
    clear(kubernetes)
    text = dra_claim.write(graph_of(node), gpus)
    kubernetes.kubectl("apply", "--namespace=default", "--validate=strict", "-f", "-", input=text)
    templates = kubernetes.request("GET", f"{API}/namespaces/default/resourceclaimtemplates")["items"]
    assert len(templates) == (1 if node == "aws-p4d" else pods)
    for at in range(pods):
        chosen, results = allocated(kubernetes, f"{node}-{gpus}-{at}", templates[at % len(templates)])
        own = {each["device"] for each in results if each["driver"] == "gpu.nvidia.com"}
        adapters = {each["device"] for each in results} - own
        assert (chosen, len(own)) == (node, gpus)
        assert adapters == set().union(*(RAILS[node][gpu] for gpu in own))
