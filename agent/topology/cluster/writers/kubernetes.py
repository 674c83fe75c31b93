"""Node labels, Kueue's Topology and Volcano's HyperNodes. All three use the same levels and names."""

from collections.abc import Mapping

from .....collectors.common.errors import InputError
from ..model import Fabric, Level
from ..names import hashed_name
from .common import Quoted, children_of, only_hosts, preamble, to_yaml, workers
from .labels import DEFAULT_KEYS, HOSTNAME, OBJECT_NAME, LabelKeys, node_labels

TIERS = {level: tier for tier, level in enumerate(reversed(Level), 1)}  # Volcano counts from the closest


def write_labels(fabric: Fabric, keys: LabelKeys = DEFAULT_KEYS) -> str:
    """Nodes that hold nothing but labels, for `kubectl apply --server-side`."""
    fabric, text = _listable(fabric)
    return text + to_yaml(
        *(
            {
                "apiVersion": "v1",
                "kind": "Node",
                "metadata": {
                    "name": Quoted(name),
                    "labels": {Quoted(key): Quoted(value) for key, value in node_labels(host, keys).items()},
                },
            }
            for name, host in fabric.hosts.items()
        )
    )


def write_kueue(fabric: Fabric, keys: LabelKeys = DEFAULT_KEYS, version: str = "v1beta1") -> str:
    """The same for every fabric, as it must be: Kueue does not let a Topology's levels change freely.

    Kueue serves v1beta1 from 0.14, and v1beta2 from 0.15.
    """
    levels = [{"nodeLabel": Quoted(key)} for key in (*(keys[level] for level in Level), HOSTNAME)]
    topology = _object(f"kueue.x-k8s.io/{version}", "Topology", "railwatch", {"levels": levels})
    return preamble(fabric, (), "Kubernetes") + to_yaml(topology)


def write_volcano(fabric: Fabric, *, tier_names: bool = False) -> str:
    """Where no NVLink domain spans hosts, that tier is left out, and the others keep their numbers.

    Volcano refuses a tier's name before 1.14.
    """
    fabric, text = _listable(fabric)
    spanning = any(host.nvlink_domain for host in fabric.hosts.values())
    lowest = Level.NVLINK if spanning else Level.LEAF
    names, children = _object_names(fabric), children_of(fabric)
    objects = []
    for group in sorted(fabric.groups.values(), key=lambda group: TIERS[group.level]):
        if group.level is lowest:
            members = [_member("Node", host) for host in group.hosts]
        elif not (members := [_member("HyperNode", names[child.name]) for child in children[group.name]]):
            continue
        name = {"tierName": group.level.value} if tier_names else {}
        spec = {"tier": TIERS[group.level], **name, "members": members}
        objects.append(_object("topology.volcano.sh/v1alpha1", "HyperNode", names[group.name], spec))
    return text + to_yaml(*objects)


def _listable(fabric: Fabric) -> tuple[Fabric, str]:
    """The kubelet registers its host's name in lower case."""
    hosts = workers(fabric)
    owners: dict[str, str] = {}
    for name in sorted(hosts, key=lambda name: name != name.lower()):
        if name.isascii() and OBJECT_NAME.fullmatch(name.lower()):
            owners.setdefault(name.lower(), name)
    if not owners:
        raise InputError("the fabric has no host that Kubernetes could name")
    names = {name: node for node, name in owners.items()}
    return only_hosts(fabric, names), preamble(
        fabric, (name for name in hosts if name not in names), "Kubernetes"
    )


def _object_names(fabric: Fabric) -> dict[str, str]:
    """A label may hold capitals and underscores; an object's name may not."""
    names = {name: name for name in fabric.groups if OBJECT_NAME.fullmatch(name)}
    taken = set(names)
    for name in [name for name in fabric.groups if name not in names]:
        names[name] = hashed_name(name)
        while names[name] in taken:
            names[name] = hashed_name(names[name])
        taken.add(names[name])
    return names


def _member(kind: str, name: str) -> dict[str, object]:
    return {"type": kind, "selector": {"exactMatch": {"name": Quoted(name)}}}


def _object(version: str, kind: str, name: str, spec: Mapping[str, object]) -> dict[str, object]:
    metadata = {"name": Quoted(name), "labels": {"app.kubernetes.io/managed-by": "railwatch"}}
    return {"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec}
