"""Which devices a claim names. tests/system/test_dra_claim.py has a real scheduler allocate them."""

import re

import pytest
import yaml

from railwatch.agent.placement import dra_claim
from railwatch.agent.topology.graph import Role
from railwatch.collectors.common.errors import InputError
from support.topologies import shared_graph, simulated_graph


@pytest.mark.parametrize("machine", ["dgx-h100", "gb200", "gb300"])
def test_only_compute_adapters_are_named(machine):
    graph = simulated_graph(machine)
    named = set(re.findall(r"\w{4}:\w\w:\w\w\.\d", dra_claim.write(graph, 1)))
    compute = {adapter.pci_address for adapter in graph.adapters if adapter.role is Role.COMPUTE}
    assert named - {gpu.pci_address for gpu in graph.gpus} == compute


def test_a_sites_own_class_replaces_ours():
    [template] = yaml.safe_load_all(dra_claim.write(simulated_graph("gb200"), adapter_class="dranet.net"))
    classes = {each["exactly"]["deviceClassName"] for each in template["spec"]["spec"]["devices"]["requests"]}
    assert classes == {"gpu.nvidia.com", "dranet.net"}


@pytest.mark.parametrize(
    ("name", "gpus", "why"),
    [
        ("hwloc-aws-p4d.24xl.xml", 9, "has 8 GPUs"),
        ("hwloc-aws-p5.48xl.xml", 8, "40 devices, and a claim holds 32"),
        ("topo-m-dgx1-v100.txt", 1, "PCI addresses"),
        ("hwloc-g4dnmetal.xml", 1, "no compute HCA"),
    ],
)
def test_a_claim_that_could_never_be_met_is_not_written(name, gpus, why):
    with pytest.raises(InputError, match=why):
        dra_claim.write(shared_graph(name), gpus)
