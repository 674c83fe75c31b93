"""Follows the cluster's ResourceSlices and railwatch's DeviceTaintRules, and writes the rules."""

from collections.abc import Callable
from typing import Any

from ...view import Task
from ..action_log import ActionLog
from .api import ApiError, KubernetesClient
from .devices import slice_of, stored_rule
from .informer import Informer
from .nodes import Nodes
from .objects import DEVICE_TAINT_RULES, OUR_RULES, RESOURCE_SLICES, DeviceTaintRule, Object, ResourceSlice

_ABSENT = "the API server serves no DeviceTaintRules"


class DeviceWatch:
    def __init__(
        self, api: KubernetesClient, nodes: Nodes, changed: Callable[[], None], action_log: ActionLog
    ) -> None:
        self._api, self._nodes, self._changed, self._action_log = api, nodes, changed, action_log
        self._slices = Informer(api, RESOURCE_SLICES, ResourceSlice, slice_of, self._update, action_log)
        self._rules = Informer(
            api, DEVICE_TAINT_RULES, DeviceTaintRule, stored_rule, self._update, action_log, OUR_RULES
        )
        self.tasks: dict[str, Task] = {
            "kubernetes slices": self._slices.run,
            "kubernetes device taints": self._rules.run,
        }

    @property
    def settled(self) -> bool:
        """Both are current, or known to be out of reach, which must not keep a node from being tainted."""
        return all(each.current or each.failure for each in (self._slices, self._rules))

    def list_again(self) -> None:
        self._rules.list_again()

    async def create(self, rule: dict[str, Any]) -> None:
        path = self._path()
        kind = {"apiVersion": "/".join(path.split("/")[2:4]), "kind": "DeviceTaintRule"}
        await self._api.send("POST", path, kind | rule, Object)

    async def delete(self, name: str) -> None:
        await self._api.delete(f"{self._path()}/{name}")

    def _path(self) -> str:
        if self._rules.path is None:
            raise ApiError(_ABSENT)
        return self._rules.path

    def _update(self) -> None:
        rules, absent = self._rules, self._rules.listed and self._rules.path is None
        self._action_log.trouble(
            "device taints", f"{_ABSENT}, so whole nodes are tainted" if absent else None
        )
        unreadable = (
            "" if rules.listed and self._slices.listed else "the devices or their rules cannot be listed"
        )
        self._nodes.update_devices(
            self._slices.items.values(), rules.items.values(), _ABSENT if absent else unreadable
        )
        self._changed()
