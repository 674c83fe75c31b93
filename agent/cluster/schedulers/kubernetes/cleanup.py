"""Removes all that railwatch has published to Kubernetes."""

from collections.abc import AsyncIterator, Collection
from http import HTTPStatus
from typing import Any

from .....collectors.common.errors import CollectorError
from ....settings.schedulers import SchedulerSettings
from ....topology.cluster.writers.labels import DEFAULT_KEYS, label_keys
from .api import ApiError, KubernetesClient
from .nodes import is_ours
from .objects import CONDITION, DEVICE_TAINT_RULES, OUR_RULES, VERIFY_LABEL, NodeObject, Object

_NODES = "/api/v1/nodes"
_ATTEMPTS = 5  # a node's other writers may come between reading its taints and writing them


async def cleanup(settings: SchedulerSettings, dry_run: bool) -> AsyncIterator[str]:
    """Yields what it has removed. Raises CollectorError at the end if something is left."""
    assert settings.kubeconfig
    api, failures = KubernetesClient(settings.kubeconfig), []
    keys = {*DEFAULT_KEYS.values(), *label_keys(settings.kubernetes_label).values(), VERIFY_LABEL}
    try:
        nodes, _ = await api.list(_NODES, NodeObject, lambda node: node)
        for node in nodes:
            try:
                async for line in _clean_node(api, node, keys, dry_run):
                    yield line
            except ApiError as error:
                if error.status != HTTPStatus.NOT_FOUND:
                    failures.append(f"{node.metadata.name}: {error}")
        async for line in _delete_rules(api, dry_run):
            yield line
    except ApiError as error:
        failures.append(str(error))
    if failures:
        more = f" (and {len(failures) - 1} more)" if len(failures) > 1 else ""
        raise CollectorError(f"kubernetes: {failures[0]}{more}")


async def _clean_node(
    api: KubernetesClient, node: NodeObject, keys: Collection[str], dry_run: bool
) -> AsyncIterator[str]:
    name = node.metadata.name

    async def patch(document: dict[str, Any], subresource: str = "") -> None:
        if not dry_run:
            await api.send("PATCH", f"{_NODES}/{name}{subresource}", document, Object)

    for attempts_left in reversed(range(_ATTEMPTS)):
        if not any(map(is_ours, taints := node.spec.taints or ())):
            break
        others = [taint for taint in taints if not is_ours(taint)]
        try:
            await patch(
                {"metadata": {"resourceVersion": node.metadata.resource_version}, "spec": {"taints": others}}
            )
        except ApiError as error:
            if error.status != HTTPStatus.CONFLICT or not attempts_left:
                raise
            node = await api.get(f"{_NODES}/{name}", NodeObject)
        else:
            yield f"remove the taint of {name}"
            break
    if labels := sorted(key for key in node.metadata.labels or () if key in keys):
        await patch({"metadata": {"labels": dict.fromkeys(labels)}})
        yield f"remove the labels of {name}: {', '.join(labels)}"
    if any(each.type == CONDITION for each in node.status.conditions or ()):
        await patch({"status": {"conditions": [{"type": CONDITION, "$patch": "delete"}]}}, "/status")
        yield f"remove the condition {CONDITION} of {name}"


async def _delete_rules(api: KubernetesClient, dry_run: bool) -> AsyncIterator[str]:
    if path := await api.discover(DEVICE_TAINT_RULES):
        names, _ = await api.list(path, Object, lambda rule: rule.metadata.name, OUR_RULES)
        for name in names:
            if not dry_run:
                await api.delete(f"{path}/{name}")
            yield f"delete the DeviceTaintRule {name}"
