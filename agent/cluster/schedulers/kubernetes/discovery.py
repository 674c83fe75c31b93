"""Finding the agents through the EndpointSlices of their Service."""

import asyncio
from collections.abc import AsyncIterator, Iterable

from ....settings.schedulers import ObjectName
from ....settings.values import Address
from ..action_log import ActionLog
from .api import ApiError, KubernetesClient
from .informer import Informer
from .objects import EndpointSlice

_PORT_NAMES = ("railwatch", "http", "https", "metrics")  # where a Service has several ports


def targets_of(slices: Iterable[EndpointSlice], scheme: str = "http") -> list[str]:
    """Readiness is ignored: the agent of a node in trouble is the one that matters most."""
    urls: set[str] = set()
    families: dict[str, str] = {}  # by node; a dual-stack Service lists each pod twice, and IPv4 sorts first
    for each in sorted(slices, key=lambda each: each.address_type):
        if not (ports := {port.name: port.port for port in each.ports or () if port.port}):
            continue
        name = next((name for name in _PORT_NAMES if name in ports), next(iter(ports)))
        own_scheme = "https" if name == "https" else scheme
        for endpoint in each.endpoints or ():
            node = endpoint.node_name
            family = families.setdefault(node, each.address_type) if node else each.address_type
            if endpoint.addresses and family == each.address_type:
                urls.add(f"{own_scheme}://{Address(endpoint.addresses[0], ports[name])}")
    return sorted(urls)


class AgentFinder:
    def __init__(
        self, api: KubernetesClient, service: ObjectName, scheme: str, action_log: ActionLog
    ) -> None:
        self._scheme = scheme
        self._changed = asyncio.Event()
        self.slices = Informer(
            api,
            f"/apis/discovery.k8s.io/v1/namespaces/{service.namespace or api.namespace}/endpointslices",
            EndpointSlice,
            lambda each: each,
            self._changed.set,
            action_log,
            {"labelSelector": f"kubernetes.io/service-name={service.name}"},
        )

    async def targets(self) -> AsyncIterator[list[str]]:
        last = None
        while True:
            self._changed.clear()
            if self.slices.failure:
                raise ApiError(self.slices.failure)
            if self.slices.listed and (found := targets_of(self.slices.items.values(), self._scheme)) != last:
                yield (last := found)
            await self._changed.wait()
