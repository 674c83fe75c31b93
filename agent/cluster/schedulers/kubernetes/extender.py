"""kube-scheduler's two questions about a pod: which nodes will not do, and how good the others are."""

import math
from collections.abc import Callable, Mapping

import msgspec
from aiohttp import web

from .....collectors.common.errors import InputError
from ....common.http import decode_json
from ....health.maintenance import MaintenanceSource
from ....placement.cluster.node_profile import FULL_MEMBER
from ....settings.cluster import ClusterSettings
from ....settings.schedulers import Action
from ....topology.cluster.model import Level
from ....web.bodies import read_json
from ....web.responses import JSON, json_response
from ....web.routes import AUTHENTICATED, AuthRequirement, Route
from ...state import ClusterState
from ..action_log import ActionLog, Intent
from .claims import ClaimIndex
from .jobs import JobIndex
from .nodes import Nodes
from .objects import LONGEST_NAME, TAINT, Object, Pod
from .pods import PodPreferences, gpus_of, job_of, preferences_of, uses_gpus

MOST_NODES = 16_384
MAX_BODY_BYTES = 32 << 20  # whole Node objects, when the scheduler is not nodeCacheCapable


class NodeList(msgspec.Struct, frozen=True):
    items: list[msgspec.Raw] | None = None


class ExtenderArgs(msgspec.Struct, frozen=True, rename="pascal"):
    """kube-scheduler sends NodeNames if it is nodeCacheCapable, and Nodes if not."""

    pod: Pod
    nodes: NodeList | None = None
    node_names: list[str] | None = None


class ExtenderFilterResult(msgspec.Struct, frozen=True, kw_only=True, rename="pascal"):
    """The nodes that pass, in the form in which they came."""

    nodes: NodeList | None
    node_names: list[str] | None
    failed_and_unresolvable_nodes: dict[str, str]  # evicting a pod would not help


class HostPriority(msgspec.Struct, frozen=True, rename="pascal", gc=False):
    host: str
    score: int


class Extender:
    def __init__(
        self,
        view: ClusterState,
        nodes: Nodes,
        jobs: JobIndex,
        settings: ClusterSettings,
        action_log: ActionLog,
    ) -> None:
        self._view, self._nodes, self._jobs, self._action_log = view, nodes, jobs, action_log
        self._job_labels = settings.kubernetes_job_label
        self._believes_anyone = settings.accept_jobs
        self.claims = ClaimIndex()

    def routes(self) -> list[Route]:
        filtering = "For kube-scheduler: the nodes that a pod must not go to, and why."
        scoring = "For kube-scheduler: a list of each Host and its Score, from 0 to 10, for a pod."
        return [
            self._route("filter", self.filter, filtering, ExtenderFilterResult),
            self._route("prioritize", self.prioritize, scoring, (JSON,)),
        ]

    def _route(
        self, verb: str, answer: Callable[..., object], summary: str, answers: type | tuple[str, ...]
    ) -> Route:
        async def serve(request: web.Request) -> web.Response:
            args = await read_json(request, ExtenderArgs)
            # What is remembered of one pod sways the answer for the next, so a stranger cannot make one up.
            believed = self._believes_anyone or request.get(AUTHENTICATED, False)
            return json_response(answer(args, remember=believed or await self._is_pending(args.pod)))

        return Route(
            "POST",
            f"/v1/kubernetes/{verb}",
            serve,
            summary,
            answers,
            takes=ExtenderArgs,
            max_body=MAX_BODY_BYTES,
            requires=AuthRequirement.CERTIFICATE_ALONE,
            changes_state=True,
        )

    async def _is_pending(self, pod: Pod) -> bool:
        job = job_of(pod, self._job_labels) if uses_gpus(pod) else None
        return job is not None and await self._jobs.is_pending(pod.metadata.uid, job)

    def filter(self, args: ExtenderArgs, *, remember: bool = True) -> ExtenderFilterResult:
        names, pod = _names(args), args.pod
        if _needs_no_gpu(pod):
            return _passing(args, names, {})
        hosts, refused = self._nodes.hosts(names), {}
        # Only by its key: many jobs tolerate every taint, and would not want a broken node.
        is_test = any(each.key == TAINT for each in pod.spec.tolerations or ())
        if Action.FILTER not in self._action_log.dry and not is_test:
            reasons = self._closed_hosts()
            refused = {
                node: f"{node}: {reasons[hosts[node]]}" for node in names if hosts.get(node) in reasons
            }
        refused = self._outside_partition(names, hosts, preferences_of(pod)) | refused
        passed = [node for node in names if node not in refused]
        # The scheduler asks for no priorities when it has no choice.
        if remember and len(passed) == 1 and (job := job_of(pod, self._job_labels)):
            self._jobs.expect(job, _identity(pod), passed[0])
        return _passing(args, names, refused)

    def prioritize(self, args: ExtenderArgs, *, remember: bool = True) -> list[HostPriority]:
        names, pod = _names(args), args.pod
        if _needs_no_gpu(pod):
            return []
        job, preferences = job_of(pod, self._job_labels), preferences_of(pod)
        for _, mistake in preferences.mistakes:
            whose = job or f"{pod.metadata.namespace}/{pod.metadata.name}"[:LONGEST_NAME]
            self._action_log.complain(f"{whose!r}: {mistake}")
        peers = self._jobs.nodes(job, _identity(pod)) if job else []
        hosts = self._nodes.hosts([*names, *peers])
        offered = [hosts.get(node, node) for node in names]
        pods_to_come = max(1, preferences.pods - len(peers)) if preferences.pods else None
        scores = self._view.placer.preferences(
            offered,
            self._gpus(pod, offered),
            [hosts.get(node, node) for node in peers],
            pods=pods_to_come if job else 1,
            name=job,
            bandwidth=preferences.bandwidth,
            priority=preferences.priority,
            near=list(self._nodes.translator.pair(preferences.near).values()),
        )
        if job and names:
            best = names[self._settle_on_one_group(offered, scores)]
            if remember:
                self._jobs.expect(job, _identity(pod), best)
        return list(map(HostPriority, names, scores))

    def dry_run_intents(self) -> list[Intent]:
        """Decides as for a pod, so that metrics stay current. Returns what a dry run leaves undone."""
        decision = self._nodes.exclusions().decision
        excluded = decision.excluded if Action.FILTER in self._action_log.dry else {}
        return [
            Intent(Action.FILTER, f"filter out {node}: {fault.reason}") for node, fault in excluded.items()
        ]

    def _closed_hosts(self) -> dict[str, str]:
        """With the reasons. Maintenance is a person's decision, so the cap does not apply to it."""
        exclusions = self._nodes.exclusions()
        planned = {
            host: f"in maintenance: {each.reason}"
            for host, each in self._view.maintenance.current.items()
            if each.source is MaintenanceSource.OPERATOR  # kube-scheduler knows of cordons by itself
        }
        return planned | {
            exclusions.hosts[node]: fault.reason
            for node, fault in exclusions.decision.excluded.items()
            if not (node in exclusions.devices and exclusions.devices[node].in_force)
        }

    def _gpus(self, pod: Pod, hosts: list[str]) -> int:
        if (claimed := self.claims.gpus(pod)) < math.inf:
            return gpus_of(pod) + int(claimed)
        return max(map(self._view.placer.usable_gpus, hosts), default=1)

    def _outside_partition(
        self, names: list[str], hosts: Mapping[str, str], preferences: PodPreferences
    ) -> dict[str, str]:
        """The pod's own demand, so no cap applies, and a node that is not known to meet it does not."""
        if mistake := dict(preferences.mistakes).get("partition"):
            return dict.fromkeys(names, mistake)
        if preferences.partition is None:
            return {}
        key, sites = preferences.partition | FULL_MEMBER, self._view.fabric.hosts
        members = {name for name, site in sites.items() if key in site.partition_keys}
        reason = f"not known to be a full member of InfiniBand partition {preferences.partition:#06x}"
        return {node: reason for node in names if hosts.get(node) not in members}

    def _settle_on_one_group(self, hosts: list[str], scores: list[int]) -> int:
        """The scheduler breaks ties by chance, and the job's next pod could not know where this one went.

        Leaves the top score to one group alone, and returns the place of a host that has it.
        """
        fabric, best = self._view.fabric, max(scores)

        def group(host: str) -> tuple[str, str | None] | None:
            site = fabric.hosts.get(host)
            return (site.levels[Level.LEAF], site.nvlink_domain) if site and site.placed else None

        tied = [place for place, score in enumerate(scores) if score == best]
        first = min(tied, key=hosts.__getitem__)
        chosen = group(hosts[first])
        nearby = fabric.groups[chosen[0]].hosts if chosen else hosts
        members = {host for host in nearby if group(host) == chosen}
        for place in tied:
            if best > 1 and hosts[place] not in members:
                scores[place] -= 1
        return first


def _needs_no_gpu(pod: Pod) -> bool:
    """kube-scheduler cannot be told to ask only about pods with claims, so it asks about all."""
    return bool(pod.spec.containers) and not uses_gpus(pod)


def _passing(args: ExtenderArgs, names: list[str], refused: Mapping[str, str]) -> ExtenderFilterResult:
    whole = None
    if args.nodes and args.node_names is None:
        items = zip(names, args.nodes.items or (), strict=True)
        whole = NodeList([item for node, item in items if node not in refused])
    return ExtenderFilterResult(
        nodes=whole,
        node_names=None if whole else [node for node in names if node not in refused],
        failed_and_unresolvable_nodes={node: f"railwatch: {why}" for node, why in refused.items()},
    )


def _identity(pod: Pod) -> str:
    return (pod.metadata.uid or pod.metadata.name)[:LONGEST_NAME]


def _names(args: ExtenderArgs) -> list[str]:
    items = (args.nodes.items or []) if args.nodes else []
    if args.node_names is not None:
        field, offered = "NodeNames", len(args.node_names)
    elif args.nodes:
        field, offered = "Nodes.items", len(items)
    else:
        raise InputError("bad request body: NodeNames or Nodes is required")
    if offered > MOST_NODES:
        raise InputError(f"bad request body: more than {MOST_NODES} nodes in {field}")
    names = args.node_names
    if names is None:
        try:
            names = [decode_json(item, Object).metadata.name for item in items]
        except ValueError as error:
            raise InputError(f"bad request body: {error} in {field}".replace("`", "'")) from None
    if max(map(len, names), default=0) > LONGEST_NAME:
        raise InputError(f"bad request body: a name of more than {LONGEST_NAME} characters in {field}")
    return names
