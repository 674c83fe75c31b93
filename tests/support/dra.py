"""Dynamic Resource Allocation on a test's API server, with the ResourceSlices of real nodes."""

import yaml

from support import needs
from support.kubernetes import DEVICE_TAINT_RULES, DRA
from support.waiting import until

GPUS, ADAPTERS = "gpu.nvidia.com", "dra.net"  # the drivers, and their classes
CLAIMS = f"{DRA}/namespaces/default/resourceclaims"


def captured_devices(machine, driver):
    """`machine` is aws-p4d, azure-gb300 or oci-gb200."""
    file = needs.shared(f"dra/resourceslice-{machine}-{'gpu' if driver == GPUS else 'dranet'}.yaml")
    document = yaml.load(file.read_text(), yaml.CSafeLoader)
    return [device for each in document.get("items", [document]) for device in each["spec"]["devices"]]


def add_classes(kube):
    for driver in (GPUS, ADAPTERS):
        selector = {"cel": {"expression": f"device.driver == '{driver}'"}}
        kube.request(
            "POST", f"{DRA}/deviceclasses", {"metadata": {"name": driver}, "spec": {"selectors": [selector]}}
        )


def publish(kube, node, driver, devices, generation=1):
    pool = {"name": node, "generation": generation, "resourceSliceCount": 1}
    spec = {"driver": driver, "nodeName": node, "pool": pool, "devices": devices}
    document = {"metadata": {"name": f"{node}-{driver}-{generation}"}, "spec": spec}
    kube.request("POST", f"{DRA}/resourceslices", document)


def add_claiming_pod(kube, name, count, driver=GPUS, *, spec=None, **metadata):
    request = {"name": "devices", "exactly": {"deviceClassName": driver, "count": count}}
    kube.request("POST", CLAIMS, {"metadata": {"name": name}, "spec": {"devices": {"requests": [request]}}})
    container = {"name": "main", "image": "none", "resources": {"claims": [{"name": "own"}]}}
    own = {"containers": [container], "resourceClaims": [{"name": "own", "resourceClaimName": name}]}
    kube.add_pod(name, spec=own | (spec or {}), **metadata)


def allocated(kube, claim):
    """The names of its devices. Waits for the scheduler."""
    allocation = until(lambda: kube.request("GET", f"{CLAIMS}/{claim}")["status"].get("allocation"))
    return sorted(each["device"] for each in allocation["devices"]["results"])


def tainted_devices(kube):
    selectors = (rule["spec"]["deviceSelector"] for rule in kube.request("GET", DEVICE_TAINT_RULES)["items"])
    return sorted(f"{each.get('pool')}/{each.get('device')}" for each in selectors)
