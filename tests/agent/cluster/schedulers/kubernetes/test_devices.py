"""tests/system/test_kubernetes_dra.py has the rules on a real API server."""

import msgspec
import pytest

from railwatch.agent.cluster.answers import read_update
from railwatch.agent.cluster.schedulers.kubernetes.claims import ClaimIndex, size_of
from railwatch.agent.cluster.schedulers.kubernetes.device_plans import DevicePlanner, ExcludedNode
from railwatch.agent.cluster.schedulers.kubernetes.devices import Device, StoredRule, devices_in, slice_of
from railwatch.agent.cluster.schedulers.kubernetes.objects import Pod, ResourceClaim, ResourceSlice
from railwatch.agent.cluster.schedulers.policy import Decision, ExclusionCause
from railwatch.agent.settings.cluster import ClusterSettings
from support.clusters import answer, documents_of, finding
from support.dra import ADAPTERS, GPUS, captured_devices
from support.fleets import Fleet
from support.schedulers import FedView


def slice_with(devices, driver=GPUS, pool="n"):
    spec = {"driver": driver, "nodeName": "n", "pool": {"name": pool}, "devices": devices}
    return slice_of(msgspec.convert({"spec": spec}, ResourceSlice))


@pytest.mark.parametrize("empty", ["driver", "pool", "name"])
def test_a_selector_cannot_be_incomplete(empty):
    fields = {"driver": GPUS, "pool": "n", "name": "gpu-0", empty: ""}
    with pytest.raises(ValueError, match="needs its driver"):
        Device(**fields)
    published = slice_with([{"name": fields["name"]}], fields["driver"], fields["pool"])
    assert not (published and published.devices)


@pytest.mark.parametrize(
    ("machine", "driver", "identifier", "name"),
    [
        ("aws-p4d", GPUS, "0000:10:1d.0", "gpu-1"),
        ("aws-p4d", ADAPTERS, "0000:20:1b.0", "pci-0000-20-1b-0"),
        ("azure-gb300", GPUS, "gpu-ad11da28-7944-0f37-addf-86beae05fed3", "gpu-0"),
        ("azure-gb300", ADAPTERS, "0103:00:00.0", "pci-0103-00-00-0"),
    ],
)
def test_a_part_is_one_device_of_a_real_node(machine, driver, identifier, name):
    devices = devices_in([slice_with(captured_devices(machine, driver), driver)])
    assert [device.name for device, own in devices.items() if identifier in own] == [name]


def test_one_of_two_bad_gpus_returns_after_the_delay_and_a_restarting_driver_lifts_no_rule():
    def tainted(now, *faulty, published=True):
        findings = [finding("gpu_remap_failed", each) for each in faulty]
        view.update_host(read_update(answer(**documents_of(graph, *findings))))
        planner.update([slice_with(devices)] * published, planner.stored, "")
        (plan,) = planner.plan({"n": ExcludedNode(graph.host, False, False)}, decision, now).values()
        planner.stored = [StoredRule(rule.name, "n", rule) for rule in plan.rules]
        assert not plan.whole_node
        return sorted(rule.device.name for rule in plan.rules)

    view, graph = FedView(fleet := Fleet(1)), fleet.graph("gpu000")
    devices = [{"name": gpu.id, "attributes": {"uuid": {"string": gpu.uuid}}} for gpu in graph.gpus]
    decision = Decision(9, 1, {"n": ExclusionCause("", "", 0)}, frozenset(), {}, frozenset())
    planner = DevicePlanner(view, ClusterSettings())
    assert tainted(0, "gpu1", "gpu2") == tainted(100, "gpu1") == tainted(159, "gpu1") == ["gpu1", "gpu2"]
    assert planner.next_expiry == 160
    assert tainted(160, "gpu1") == tainted(999, "gpu1", published=False) == ["gpu1"]


@pytest.mark.parametrize(
    ("requests", "gpus"),
    [
        ([{"exactly": {"deviceClassName": GPUS}}] * 4 + [{"exactly": {"deviceClassName": ADAPTERS}}], 4),
        ([{"firstAvailable": [{"deviceClassName": GPUS, "count": count} for count in (8, 2)]}], 2),
        ([{"exactly": {"deviceClassName": GPUS, "allocationMode": "All"}}], float("inf")),
    ],
)
def test_the_gpus_of_a_claim_that_was_made_from_a_template(requests, gpus):
    claim = {"metadata": {"namespace": "ml", "name": "w-0-x7"}, "spec": {"devices": {"requests": requests}}}
    pod = {
        "metadata": {"namespace": "ml"},
        "spec": {"resourceClaims": [{"name": "own", "resourceClaimTemplateName": "w"}]},
        "status": {"resourceClaimStatuses": [{"name": "own", "resourceClaimName": "w-0-x7"}]},
    }
    claims = ClaimIndex()
    claims.update({"1": size_of(msgspec.convert(claim, ResourceClaim))})
    assert claims.gpus(msgspec.convert(pod, Pod)) == gpus
