"""ResourceClaimTemplates for GPUs with their own adapters, for NVIDIA's DRA driver and dranet.

A claim can tie two devices together only by an attribute that both have. Where each rail has a PCIe root to
itself, that is the root, and one template gets any free rails. Elsewhere, as on GB200 and GB300, there is no
such attribute, so each set of GPUs has a template that names its devices by address.
"""

import json
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from ...collectors.common.errors import InputError
from ..topology.cluster.writers.common import Quoted, to_yaml
from ..topology.graph import AdapterVertex, Graph, HostBridgeVertex
from ..topology.node.paths import paths_of
from ..topology.words import listing, plural, short_model
from .model.links import links_of, members
from .model.rails import rails_of
from .model.search import best_set

OWN_CLASS = "railwatch-adapters"
_VERSION = "resource.k8s.io/v1"
_MOST_DEVICES = 32  # of one claim
_ROOT = re.compile(r"root-[0-9a-f]{4,}:[0-9a-f]{2}")  # a file without addresses has its roots numbered
# A selector that reads an attribute which some device lacks is an error, and stops the pod's scheduling.
_GPU_ADDRESS = 'device.attributes["resource.kubernetes.io"].?pciBusID.orValue("")'
_ADAPTER_ADDRESS = 'device.attributes["dra.net"].?pciAddress.orValue("")'

_Object = dict[str, object]


class _Rail(NamedTuple):
    gpus: int  # a bit mask
    adapters: int
    addresses: tuple[str, ...]  # to choose them from
    root: str | None  # the PCIe root that all its devices share, if they do


def write(graph: Graph, size: int | None = None, adapter_class: str | None = None) -> str:
    """For `size` GPUs, or all. Without `adapter_class`, a DeviceClass for dranet's devices comes first."""
    total, rails = len(graph.gpus), _rails(graph)
    size = size or total
    if size > total:
        raise InputError(f"--gpus: this node has {plural(total, 'GPU')}, not {size}")
    model = "-".join(re.findall("[a-z0-9]+", short_model(graph.gpus[0]).lower()[:40])) or "gpu"
    name, kind = f"railwatch-{size}x-{model}", adapter_class or OWN_CLASS
    roots = {rail.root for rail in rails}
    alike = len({(rail.gpus.bit_count(), rail.adapters) for rail in rails}) == 1
    if alike and None not in roots and len(roots) == len(rails):
        note = "Each GPU shares a PCIe root with its HCAs, so the claim takes any that are free."
        templates = [_template(name, *_by_root(rails, size, kind))]
    else:
        note = "No attribute pairs these GPUs with their HCAs, so each template names its own by address."
        sets = _disjoint_sets(graph, size)
        templates = [
            _template(f"{name}-{at}" if sets[1:] else name, _by_address(graph, rails, gpus, kind))
            for at, gpus in enumerate(sets)
        ]
    own_class = _object("DeviceClass", OWN_CLASS, {"selectors": _selectors('device.driver == "dra.net"')})
    source = "a simulated node" if graph.simulated else "one node"
    preamble = f"# Written by railwatch from {source}. It holds for nodes of the same layout.\n# {note}\n"
    return preamble + to_yaml(*([] if adapter_class else [own_class]), *templates)


def _rails(graph: Graph) -> list[_Rail]:
    gpus = links_of(graph).gpu
    if not gpus or not all(gpu.pci_address for gpu in gpus.values()):
        raise InputError("a claim needs GPUs and their PCI addresses, and this topology lacks them")
    sharing: dict[tuple[str, ...], int] = defaultdict(int)
    for bit, rail in rails_of(graph).gpu.items():
        sharing[rail.adapters] |= bit
    rails = []
    for names, bits in sharing.items():
        own = [gpus[bit].id for bit in members(bits)]
        choices = {_addresses(graph, adapter) for adapter in graph.adapters if adapter.id in names}
        if not choices or not all(choices):
            raise InputError(f"no compute HCA with a PCI address is known to be beside {listing(own)}")
        roots = {_root(graph, device) for device in (*own, *names)}
        addresses = tuple(sorted({address for choice in choices for address in choice}))
        rails.append(_Rail(bits, len(choices), addresses, roots.pop() if len(roots) == 1 else None))
    return rails


def _addresses(graph: Graph, adapter: AdapterVertex) -> tuple[str, ...]:
    """A pod reaches an adapter in switchdev mode through any one of its virtual functions."""
    functions = [each for each in graph.adapters if each.physical_function == adapter.pci_address]
    return tuple(
        each.pci_address for each in (functions if adapter.switchdev else [adapter]) if each.pci_address
    )


def _root(graph: Graph, device: str) -> str | None:
    above = (graph.vertex[edge.target] for edge in paths_of(graph).climb(device))
    bridge = next((each for each in above if isinstance(each, HostBridgeVertex)), None)
    return bridge.id if bridge and _ROOT.fullmatch(bridge.id) else None


def _by_root(rails: Sequence[_Rail], size: int, kind: str) -> tuple[list[_Object], list[_Object]]:
    """One constraint asks for one root, so each rail has its own."""
    each = rails[0].gpus.bit_count()
    compute = [address for rail in rails for address in rail.addresses]
    requests: list[_Object] = []
    constraints: list[_Object] = []
    for at, taken in enumerate(range(0, size, each)):
        requests.append(_request(f"gpus-{at}", "gpu.nvidia.com", min(each, size - taken)))
        requests.append(
            _request(f"adapters-{at}", kind, rails[0].adapters, _among(_ADAPTER_ADDRESS, compute))
        )
        pair = [f"gpus-{at}", f"adapters-{at}"]
        constraints.append({"requests": pair, "matchAttribute": "resource.kubernetes.io/pcieRoot"})
    _check_size(size + len(constraints) * rails[0].adapters)
    return requests, constraints


def _by_address(graph: Graph, rails: Sequence[_Rail], gpus: int, kind: str) -> list[_Object]:
    used, requests = [rail for rail in rails if rail.gpus & gpus], []
    for at, rail in enumerate(used):
        own = [links_of(graph).gpu[bit].pci_address or "" for bit in members(rail.gpus & gpus)]
        requests.append(_request(f"gpus-{at}", "gpu.nvidia.com", len(own), _among(_GPU_ADDRESS, own)))
        requests.append(
            _request(f"adapters-{at}", kind, rail.adapters, _among(_ADAPTER_ADDRESS, rail.addresses))
        )
    _check_size(gpus.bit_count() + sum(rail.adapters for rail in used))
    return requests


def _disjoint_sets(graph: Graph, size: int) -> list[int]:
    free, sets = sum(links_of(graph).gpu), []
    while free.bit_count() >= size:
        sets.append(free if free.bit_count() == size else best_set(graph, free, size).gpus)
        free &= ~sets[-1]
    return sorted(sets)


def _check_size(devices: int) -> None:
    if devices > _MOST_DEVICES:
        raise InputError(
            f"that is {devices} devices, and a claim holds {_MOST_DEVICES}; "
            "ask for fewer --gpus, and give a pod several claims"
        )


def _among(attribute: str, addresses: Sequence[str]) -> str:
    return f"{attribute} in {json.dumps(list(addresses))}"


def _selectors(expression: str) -> list[_Object]:
    return [{"cel": {"expression": expression}}]


def _request(name: str, device_class: str, count: int, expression: str = "") -> _Object:
    wanted: _Object = {"deviceClassName": Quoted(device_class), "count": count}
    return {"name": name, "exactly": wanted | ({"selectors": _selectors(expression)} if expression else {})}


def _template(name: str, requests: list[_Object], constraints: Sequence[_Object] = ()) -> _Object:
    devices = {"requests": requests} | ({"constraints": list(constraints)} if constraints else {})
    return _object("ResourceClaimTemplate", name, {"spec": {"devices": devices}})


def _object(kind: str, name: str, spec: _Object) -> _Object:
    metadata = {"name": name, "labels": {"app.kubernetes.io/managed-by": "railwatch"}}
    return {"apiVersion": _VERSION, "kind": kind, "metadata": metadata, "spec": spec}
