"""Where each job's pods are, or are about to be."""

from collections import OrderedDict
from collections.abc import Mapping
from typing import NamedTuple

from .....collectors.common.clock import Clock
from ....placement.cluster.request import MOST_JOBS, DeclaredJob
from .pods import BoundPod

_GUESS_SECONDS = 60.0
_MOST_GUESSES = 4096


class _Guess(NamedTuple):
    job: str
    node: str
    until: float


class JobIndex:
    """kube-scheduler asks about a job's next pod before it has bound the last. So until a pod is seen bound,
    it is taken to be on the node that was recommended for it."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._bound: Mapping[str, BoundPod] = {}
        self._by_job: dict[str, list[BoundPod]] | None = None
        self._guesses: OrderedDict[str, _Guess] = OrderedDict()

    def update(self, bound: Mapping[str, BoundPod]) -> None:
        """By the pods' uids."""
        self._bound, self._by_job = bound, None
        for pod in self._guesses.keys() & bound.keys():
            del self._guesses[pod]

    def expect(self, job: str, pod: str, node: str) -> None:
        self._guesses.pop(pod, None)
        self._guesses[pod] = _Guess(job, node, self._clock.monotonic() + _GUESS_SECONDS)
        if len(self._guesses) > _MOST_GUESSES:
            self._guesses.popitem(last=False)

    def nodes(self, job: str, asking: str) -> list[str]:
        """One for each pod of the job but the one that is asking."""
        now = self._clock.monotonic()
        guessed = [
            g.node for pod, g in self._guesses.items() if g.job == job and g.until > now and pod != asking
        ]
        return [*(pod.node for pod in self._pods_by_job().get(job, ())), *guessed]

    def declared(self, hosts: Mapping[str, str]) -> list[DeclaredJob]:
        """`hosts` is by node. Where a job's pods disagree, the greatest claim stands."""
        jobs = [
            DeclaredJob(
                name=name,
                hosts=tuple(sorted({hosts.get(pod.node, pod.node) for pod in pods})),
                bandwidth=max((pod.bandwidth for pod in declaring if pod.bandwidth), default=None),
                priority=max(pod.priority for pod in declaring),
            )
            for name, pods in self._pods_by_job().items()
            if (declaring := [pod for pod in pods if pod.declared])
        ]
        return sorted(jobs, key=lambda job: (-job.priority, job.name))[:MOST_JOBS]

    def _pods_by_job(self) -> dict[str, list[BoundPod]]:
        if self._by_job is None:
            self._by_job = {}
            for pod in self._bound.values():
                self._by_job.setdefault(pod.job, []).append(pod)
        return self._by_job
