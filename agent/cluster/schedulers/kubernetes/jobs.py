"""Where each job's pods are, or are about to be."""

import asyncio
import contextlib
from collections import OrderedDict
from collections.abc import Mapping
from typing import NamedTuple

from .....collectors.common.clock import Clock
from ....placement.cluster.request import MOST_JOBS, DeclaredJob
from .pods import JobPod

_GUESS_SECONDS = 60.0
_MOST_GUESSES = 4096
_WATCH_LAG = 0.3  # seconds; kube-scheduler gives up on the extender after one


class _Guess(NamedTuple):
    job: str
    node: str
    until: float


class JobIndex:
    """kube-scheduler asks about a job's next pod before it has bound the last. So until a pod is seen bound,
    it is taken to be on the node that was recommended for it."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._pods: Mapping[str, JobPod] = {}
        self._watching = False
        self._updated = asyncio.Event()
        self._by_job: dict[str, list[JobPod]] | None = None
        self._guesses: OrderedDict[str, _Guess] = OrderedDict()

    def update(self, pods: Mapping[str, JobPod], *, current: bool = True) -> None:
        """By the pods' uids, as the API server shows them."""
        self._pods, self._watching, self._by_job = pods, current, None
        for uid in self._guesses.keys() & pods.keys():
            if pods[uid].node:
                del self._guesses[uid]
        self._updated.set()

    async def is_pending(self, uid: str, job: str) -> bool:
        """Whether the API server shows such a pod. kube-scheduler's watch may be a little ahead of ours."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_WATCH_LAG):
                while self._watching and uid not in self._pods:
                    self._updated.clear()
                    await self._updated.wait()
        pod = self._pods.get(uid)
        return pod is not None and pod.job == job and not pod.node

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

    def _pods_by_job(self) -> dict[str, list[JobPod]]:
        if self._by_job is None:
            self._by_job = {}
            for pod in self._pods.values():
                if pod.node:
                    self._by_job.setdefault(pod.job, []).append(pod)
        return self._by_job
