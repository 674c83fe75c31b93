"""Takes people's names out of a reading: for good when they are switched off, and for a capture."""

import hmac
import os
from collections.abc import Callable, Collection, Iterable

from msgspec.structs import replace

from ..readings.workloads import Allocation, Scheduler, Workload, Workloads

_CAPTURE_KEY = os.urandom(16)  # never stored, so a capture's stand-ins cannot be tested against guesses


def _token(key: bytes, name: str) -> str:
    return hmac.digest(key, name.encode(), "sha256").hex()[:10]


def _hide(workload: Workload, what: Collection[str], key: bytes) -> Workload:
    """Without those names. An id that held one gets a token in its place, so that workloads stay apart."""
    if workload.user and workload.scheduler is Scheduler.PROCESS and {"user", "user_id"} & {*what}:
        workload = replace(workload, id=f"user:{_token(key, f'user:{workload.user}')}")
    if workload.user and "user" in what:
        workload = replace(workload, user=None, user_token=_token(key, f"user:{workload.user}"))
    if "pod" in what and workload.pod:
        token = _token(key, workload.id)
        # A claim made from a template is named after its pod, and a container often is.
        allocations = tuple(
            replace(each, container=None, claim=replace(each.claim, name="") if each.claim else None)
            for each in workload.allocations
        )
        workload = replace(
            workload, id=f"pod:{workload.namespace}/{token}", pod=None, allocations=allocations
        )
    return workload


def hide(workloads: Iterable[Workload], what: Collection[str], key: bytes) -> tuple[Workload, ...]:
    """`what` may hold `user`, `pod`, and `user_id`, which takes a user's name out of the id alone."""
    return tuple(sorted((_hide(each, what, key) for each in workloads), key=lambda workload: workload.id))


def blank(workloads: Workloads) -> Workloads:
    """With a stand-in for every name, the same one throughout this process.

    UUIDs become what they do in a blanked NVML recording, so the two can be replayed together.
    """
    from ..nvml.recording import pseudonym

    blanked = (_blank_workload(workload, pseudonym) for workload in workloads.workloads)
    return Workloads(
        workloads=tuple(sorted(blanked, key=lambda workload: workload.id)),
        sources=tuple(replace(status, detail="") for status in workloads.sources),  # paths can name a site
        unmatched=tuple(_named("device", name) for name in workloads.unmatched),
    )


def _named(kind: str, name: str) -> str:
    return f"{kind}-{_token(_CAPTURE_KEY, name)}"


def _maybe(kind: str, name: str | None) -> str | None:
    return _named(kind, name) if name else name


def _blank_workload(workload: Workload, uuid: Callable[[str], str]) -> Workload:
    prefix, _, name = workload.id.partition(":")
    if workload.namespace:
        name = f"{_named('namespace', workload.namespace)}/{_named('pod', name.partition('/')[2])}"
    else:
        name = _named("job" if workload.job else prefix, name)
    return replace(
        workload,
        id=f"{prefix}:{name}",
        namespace=_maybe("namespace", workload.namespace),
        pod=_maybe("pod", workload.pod),
        pod_uid=_maybe("pod", workload.pod_uid),
        container=_maybe("container", workload.container),
        job=_maybe("job", workload.job),
        user=_maybe("user", workload.user),
        user_token=_maybe("user", workload.user_token),
        allocations=tuple(_blank_allocation(each, uuid) for each in workload.allocations),
        bindings=tuple(replace(each, gpus=tuple(map(uuid, each.gpus))) for each in workload.bindings),
    )


def _blank_allocation(allocation: Allocation, uuid: Callable[[str], str]) -> Allocation:
    if claim := allocation.claim:
        claim = replace(
            claim,
            name=_named("claim", claim.name),
            namespace=_named("namespace", claim.namespace),
            pool=_named("pool", claim.pool),  # the node's name
        )
    return replace(
        allocation,
        gpu=uuid(allocation.gpu),
        mig_uuid=uuid(allocation.mig_uuid) if allocation.mig_uuid else None,
        container=_maybe("container", allocation.container),
        claim=claim,
    )
