"""All that needs the API server: watching nodes, pods and agents, and publishing."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from functools import partial
from pathlib import Path

from ....placement.cluster.request import DeclaredJob
from ....settings.schedulers import Action, ObjectName, SchedulerSettings
from ....settings.values import Address
from ....topology.cluster.writers.labels import label_keys
from ...state import ClusterState
from ...view import Discovery, Target, Task
from ..action_log import ActionLog, Intent
from ..trigger import ReconcileTrigger
from .api import ApiError, KubernetesClient
from .claims import ClaimIndex, ClaimSize, size_of
from .device_watch import DeviceWatch
from .informer import Informer
from .jobs import JobIndex
from .lease import Lease
from .nodes import Nodes, state_of
from .objects import RESOURCE_CLAIMS, EndpointSlice, NodeObject, Pod, ResourceClaim
from .pods import job_pod
from .publisher import NodePublisher

_PORT_NAMES = ("railwatch", "http", "https", "metrics")  # where a Service has several ports


def targets_of(slices: Iterable[EndpointSlice], scheme: str = "http") -> list[Target]:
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
    # With no host: an agent may know its node by the short name where Kubernetes has the long one.
    return [Target(url) for url in sorted(urls)]


class AgentFinder:
    """Finds the agents behind a Service."""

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

    async def targets(self) -> AsyncIterator[list[Target]]:
        last = None
        while True:
            self._changed.clear()
            if self.slices.failure:
                raise ApiError(self.slices.failure)
            if self.slices.listed and (found := targets_of(self.slices.items.values(), self._scheme)) != last:
                yield (last := found)
            await self._changed.wait()


_UNFINISHED = {"fieldSelector": "status.phase!=Succeeded,status.phase!=Failed"}


class Controller:
    def __init__(
        self,
        kubeconfig: Path,
        view: ClusterState,
        settings: SchedulerSettings,
        agent_scheme: str,
        nodes: Nodes,
        jobs: JobIndex,
        claims: ClaimIndex,
        trigger: ReconcileTrigger,
        action_log: ActionLog,
    ) -> None:
        self._view, self._nodes, self._jobs = view, nodes, jobs
        self._trigger, self._action_log = trigger, action_log
        self._declared: list[DeclaredJob] = []
        api, keys = KubernetesClient(kubeconfig), label_keys(settings.kubernetes_label)
        of_node = partial(state_of, label_keys=keys)
        of_pod = partial(job_pod, own_labels=settings.kubernetes_job_label)
        self._node_informer = Informer(
            api, "/api/v1/nodes", NodeObject, of_node, self._nodes_changed, action_log
        )
        self._pod_informer = Informer(
            api, "/api/v1/pods", Pod, of_pod, self._pods_changed, action_log, _UNFINISHED
        )
        claim_informer: Informer[ResourceClaim, ClaimSize] = Informer(
            api,
            RESOURCE_CLAIMS,
            ResourceClaim,
            size_of,
            lambda: claims.update(claim_informer.items),
            action_log,
        )
        self.tasks: dict[str, Task] = {
            "kubernetes nodes": self._node_informer.run,
            "kubernetes pods": self._pod_informer.run,
            "kubernetes claims": claim_informer.run,
        }
        self.discoveries: dict[str, Discovery] = {}
        if settings.kubernetes_agents:
            finder = AgentFinder(api, settings.kubernetes_agents, agent_scheme, action_log)
            self.tasks["kubernetes agents"] = finder.slices.run
            self.discoveries["kubernetes"] = finder.targets
        self._devices = None
        if Action.DEVICE_TAINTS in action_log.actions:
            self._devices = DeviceWatch(api, nodes, trigger.notify, action_log)
            self.tasks |= self._devices.tasks
        # The last holder's writes may not have come through the watch yet, and they count against the cap.
        lease = self._lease = Lease(
            api,
            settings.kubernetes_lease,
            settings.kubernetes_lease_duration,
            self._list_again,
            action_log,
        )
        if action_log.actions - action_log.dry:
            self.tasks["kubernetes lease"] = lease.run
        self._publisher = NodePublisher(
            api, self._node_informer, self._devices, keys, lambda: lease.held, action_log
        )
        action_log.up = action_log.writer = False

    async def reconcile(self, dry_run: list[Intent]) -> None:
        self._action_log.up, self._action_log.writer = self._node_informer.current, self._lease.held
        if (
            pod_jobs := {pod.name: pod.job for pod in self._pod_informer.items.values()}
        ) != self._view.pod_jobs:
            self._view.pod_jobs = pod_jobs
        exclusions = self._nodes.exclusions()
        if exclusions.nodes is not None:  # until then, the maintenance from before a restart stands
            self._view.update_scheduler_nodes("kubernetes", self._nodes.states(exclusions))
        if (declared := self._jobs.declared(exclusions.hosts)) != self._declared:
            self._declared = declared
            self._view.declare("kubernetes", declared)
        changes = []
        if exclusions.nodes is not None and self._view.ready and (not self._devices or self._devices.settled):
            await asyncio.sleep(0)  # the scheduler may be waiting
            published = {name: node.levels for name, node in exclusions.nodes.items()}
            await self._nodes.translator.read_back(published, exclusions.hosts)
            changes = await self._publisher.plan(self._nodes.exclusions(), self._view.fabric)
        self._action_log.planned([*dry_run, *(change.intent for change in changes)])
        await self._publisher.apply(changes)

    def _list_again(self) -> None:
        self._node_informer.list_again()
        if self._devices:
            self._devices.list_again()

    def _nodes_changed(self) -> None:
        if self._node_informer.listed:
            self._nodes.update(self._node_informer.items)
        self._trigger.notify()

    def _pods_changed(self) -> None:
        self._jobs.update(self._pod_informer.items, current=self._pod_informer.current)
        self._trigger.notify()
