"""kube-scheduler's two questions about a pod: which nodes will not do, and how good the others are."""

from collections.abc import Mapping, Sequence

import msgspec
from aiohttp import web

from .....collectors.common.errors import InputError
from ....placement.cluster.node_profile import FULL_MEMBER
from ....settings.cluster import ClusterSettings
from ....settings.schedulers import Action
from ....topology.cluster.model import Level
from ....web.bodies import read_json
from ....web.responses import JSON, json_response
from ....web.routes import AUTHENTICATED, AuthRequirement, Route
from ...view import ClusterView
from ..action_log import ActionLog, Intent
from .jobs import JobIndex
from .nodes import Nodes
from .objects import LONGEST_NAME, Object, Pod
from .pods import PodPreferences, gpus_of, job_of, wishes_of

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
        self, view: ClusterView, nodes: Nodes, jobs: JobIndex, settings: ClusterSettings, ledger: ActionLog
    ) -> None:
        self._view, self._nodes, self._jobs, self._ledger = view, nodes, jobs, ledger
        self._job_labels = settings.kubernetes_job_label
        self._believes_anyone = bool(settings.kubeconfig or settings.accept_jobs)

    def routes(self) -> list[Route]:
        return [
            Route(
                "POST",
                "/v1/kubernetes/filter",
                self._serve_filter,
                "For kube-scheduler: the nodes that a pod must not go to, and why.",
                ExtenderFilterResult,
                takes=ExtenderArgs,
                max_body=MAX_BODY_BYTES,
                admits=AuthRequirement.CERTIFICATE_ALONE,
                changes_state=True,
            ),
            Route(
                "POST",
                "/v1/kubernetes/prioritize",
                self._serve_prioritize,
                "For kube-scheduler: a list of each Host and its Score, from 0 to 10, for a pod.",
                (JSON,),
                takes=ExtenderArgs,
                max_body=MAX_BODY_BYTES,
                admits=AuthRequirement.CERTIFICATE_ALONE,
                changes_state=True,
            ),
        ]

    async def _serve_filter(self, request: web.Request) -> web.Response:
        return json_response(
            self.filter(await read_json(request, ExtenderArgs), remember=self._believes(request))
        )

    async def _serve_prioritize(self, request: web.Request) -> web.Response:
        return json_response(
            self.prioritize(await read_json(request, ExtenderArgs), remember=self._believes(request))
        )

    def _believes(self, request: web.Request) -> bool:
        """What is remembered of one pod sways the answer for the next, so by default no stranger's is."""
        return self._believes_anyone or request.get(AUTHENTICATED, False)

    def filter(self, args: ExtenderArgs, *, remember: bool = True) -> ExtenderFilterResult:
        names, pod = _names(args), args.pod
        hosts, refused = self._hosts(names), {}
        if Action.FILTER not in self._ledger.dry:
            standing = self._nodes.standing()
            faults = {standing.hosts[node]: fault for node, fault in standing.decision.excluded.items()}
            refused = {
                node: f"{node}: {faults[hosts[node]].reason}" for node in names if hosts.get(node) in faults
            }
        refused = self._outside_partition(names, hosts, wishes_of(pod)) | refused
        passed = [node for node in names if node not in refused]
        # The scheduler asks for no priorities when it has no choice.
        if remember and len(passed) == 1 and (job := job_of(pod, self._job_labels)):
            self._jobs.expect(job, _identity(pod), passed[0])
        whole = None
        if args.nodes and args.node_names is None:
            items = zip(names, args.nodes.items or (), strict=True)
            whole = NodeList([item for node, item in items if node not in refused])
        return ExtenderFilterResult(
            nodes=whole,
            node_names=None if whole else passed,
            failed_and_unresolvable_nodes={node: f"railwatch: {why}" for node, why in refused.items()},
        )

    def prioritize(self, args: ExtenderArgs, *, remember: bool = True) -> list[HostPriority]:
        names, pod = _names(args), args.pod
        job, wishes = job_of(pod, self._job_labels), wishes_of(pod)
        for _, mistake in wishes.mistakes:
            whose = job or f"{pod.metadata.namespace}/{pod.metadata.name}"[:LONGEST_NAME]
            self._ledger.complain(f"{whose!r}: {mistake}")
        peers = self._jobs.nodes(job, _identity(pod)) if job else []
        hosts = self._hosts([*names, *peers])
        offered = [hosts.get(node, node) for node in names]
        scores = self._view.placer.preferences(
            offered,
            gpus_of(pod),
            [hosts.get(node, node) for node in peers],
            pods=1 if job is None else wishes.pods and max(1, wishes.pods - len(peers)),
            name=job,
            bandwidth=wishes.bandwidth,
            priority=wishes.priority,
            near=list(self._nodes.translator.pair(wishes.near).values()),
        )
        if job and names:
            best = names[self._settle_on_one_group(offered, scores)]
            if remember:
                self._jobs.expect(job, _identity(pod), best)
        return list(map(HostPriority, names, scores))

    def rehearse(self) -> list[Intent]:
        """Decides as for a pod, so that metrics stay current. Returns what a dry run leaves undone."""
        decision = self._nodes.standing().decision
        excluded = decision.excluded if Action.FILTER in self._ledger.dry else {}
        return [
            Intent(Action.FILTER, f"filter out {node}: {fault.reason}") for node, fault in excluded.items()
        ]

    def _hosts(self, names: Sequence[str]) -> Mapping[str, str]:
        standing = self._nodes.standing()
        return self._nodes.translator.pair(set(names)) if standing.nodes is None else standing.hosts

    def _outside_partition(
        self, names: list[str], hosts: Mapping[str, str], wishes: PodPreferences
    ) -> dict[str, str]:
        """The pod's own demand, so no cap applies, and a node that is not known to meet it does not."""
        if mistake := dict(wishes.mistakes).get("partition"):
            return dict.fromkeys(names, mistake)
        if wishes.partition is None:
            return {}
        key, sites = wishes.partition | FULL_MEMBER, self._view.fabric.hosts
        members = {name for name, site in sites.items() if key in site.partition_keys}
        reason = f"not known to be a full member of InfiniBand partition {wishes.partition:#06x}"
        return {node: reason for node in names if hosts.get(node) not in members}

    def _settle_on_one_group(self, hosts: list[str], scores: list[int]) -> int:
        """The scheduler breaks ties by chance, and the job's next pod could not know where this one went.

        Leaves the top score to one group alone, and returns the place of a host that has it.
        """
        sites, best = self._view.fabric.hosts, max(scores)

        def group(host: str) -> tuple[str, str | None] | None:
            site = sites.get(host)
            return (site.levels[Level.LEAF], site.nvlink_domain) if site and site.placed else None

        tied = [place for place, score in enumerate(scores) if score == best]
        first = min(tied, key=hosts.__getitem__)
        chosen = group(hosts[first])
        for place in tied if best > 1 else ():
            scores[place] -= group(hosts[place]) != chosen
        return first


def _identity(pod: Pod) -> str:
    return (pod.metadata.uid or pod.metadata.name)[:LONGEST_NAME]


def _names(args: ExtenderArgs) -> list[str]:
    if args.node_names is not None:
        field, offered = "NodeNames", len(args.node_names)
    elif args.nodes:
        field, offered = "Nodes.items", len(args.nodes.items or ())
    else:
        raise InputError("bad request body: NodeNames or Nodes is required")
    if offered > MOST_NODES:
        raise InputError(f"bad request body: more than {MOST_NODES} nodes in {field}")
    names = args.node_names
    if names is None:
        try:
            items = (args.nodes and args.nodes.items) or ()
            names = [msgspec.json.decode(item, type=Object).metadata.name for item in items]
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise InputError(f"bad request body: {error} in {field}".replace("`", "'")) from None
    if max(map(len, names), default=0) > LONGEST_NAME:
        raise InputError(f"bad request body: a name of more than {LONGEST_NAME} characters in {field}")
    return names
